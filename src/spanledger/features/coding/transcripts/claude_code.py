"""Claude Code writes a line for each block of a reply, with the usage so far, and a file for each subagent."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, Self

from msgspec import DecodeError, Raw, Struct, field, json
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest as digest

from spanledger.features.coding.records import Record, Thread
from spanledger.features.coding.transcripts.claude_usage import describe_usage
from spanledger.features.coding.transcripts.transcript import (
    HAS_COUNTS,
    Count,
    Moment,
    Transcript,
    UnknownLineError,
    microseconds,
    moved_to,
)
from spanledger.model.coding import Billing, project_name
from spanledger.usage.counts import Usage, added, at_least_zero
from spanledger.usage.doubts import Doubt
from spanledger.usage.providers import ANTHROPIC, AZURE_INFERENCE, BEDROCK, VERTEX

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_SIDE_CALLS = "subagents/model-calls"
_BILLING: dict[str | None, Billing] = {"key": "api", "login": "subscription"}
_ROUTES = {"bedrock": BEDROCK, "vertex": VERTEX, "foundry": AZURE_INFERENCE}
_SELLER_OF_ID = {"msg_bdrk_": BEDROCK, "msg_vrtx_": VERTEX}
_NEVER_CONNECTED = re.compile("refused|notfound|unreach|eai_again|cert|ssl", re.IGNORECASE)
# What looks like counts on these lines repeats a subagent's own file, or is a tool's schema or arguments.
_NEVER_A_CALL = frozenset(
    {"user", "progress", "queue-operation", "attachment", "system", "api-request-shape", "api-request-blob"}
)
_TOOLS_THAT_CALL_A_MODEL = frozenset({"WebFetch", "WebSearch"})
_WITHOUT_SESSION = frozenset({"summary", "file-history-snapshot"})
_OPEN_CALLS = 4  # the lines of calls that run side by side may alternate


class _Block(Struct, gc=False):
    type: str = ""
    id: str | None = None
    name: str | None = None


class _Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    content: list[_Block | str] | str | None = None
    usage: Raw = Raw(b"null")
    stop_reason: str | None = None


class _Attachment(Struct, gc=False):
    type: str = ""
    sent: Raw = Raw(b"null")
    came: Raw = Raw(b"null")


class _ModelTotal(Struct, rename="camel"):
    input_tokens: Count
    output_tokens: Count
    cache_read_input_tokens: Count = 0
    cache_creation_input_tokens: Count = 0
    one_hour_tokens: Count | None = field(default=None, name="cacheCreationEphemeral1hInputTokens")
    thinking_tokens: Count | None = None
    web_search_requests: Count = 0

    def usage(self) -> Usage:
        reads, writes = self.cache_read_input_tokens, self.cache_creation_input_tokens
        counts = self.input_tokens + reads + writes, self.output_tokens, reads, writes, self.one_hour_tokens
        return Usage(*counts, reasoning_tokens=self.thinking_tokens, web_searches=self.web_search_requests or None)


class _Line(Struct, rename="camel", gc=False):
    type: str = ""
    subtype: str | None = None
    uuid: str | None = None
    timestamp: Moment | None = None
    session_id: str | None = None
    request_session_id: str | None = None  # on a line that a fork copied, the conversation that made the call
    forked_from: Any = None
    cwd: str | None = None
    version: Any = None
    request_id: str | None = None
    message: _Message | str | None = None
    attachment: _Attachment | None = None
    is_api_error_message: bool = False
    error: Any = None
    provider: Any = None
    credential: Any = None
    start_time: Any = None
    model_usage: dict[str, _ModelTotal] | None = None


class _Total(Struct):
    """A `cost-state` line has the usage since `epoch`. A resume continues that, and a fork inherits it."""

    epoch: str
    start_us: int  # the first and last times of the process that wrote it
    end_us: int
    usage: dict[str, Usage]


class _OpenCall(Struct, array_like=True, gc=False):
    record: Record
    counts_key: int  # a hash of the counts as they were written
    has_ended: bool


_decode_object = json.Decoder(dict[str, Any] | None).decode


class ClaudeCodeTranscript(Transcript):
    tool = "claude-code"
    pattern = re.compile(
        rf"[^/]+/(?:[^/]+\.jsonl[^/]*|{_UUID}\.\w+"
        rf"|[^/]+/subagents/(?:.+/)?agent-[^/]+\.jsonl[^/]*|[^/]+/{_SIDE_CALLS}/[^/]+\.jsonl[^/]*)"
    )
    decoder: ClassVar[json.Decoder[Any]] = json.Decoder(_Line)
    shows_call = re.compile(HAS_COUNTS.pattern + rb'|"(?:role|type)":\s*"(?:assistant|cost-state)"')

    open_calls: dict[str, _OpenCall] = field(default_factory=dict)
    side_model: str | None = None  # the model of the side call that awaits its answer
    records_side_calls: bool = False  # older versions write nothing about compaction
    misses_side_call: bool = False  # the next reply is to say so
    has_title: bool = False
    first_us: int = 0
    last_us: int = 0
    process_start_us: int = 0  # 0 between two processes
    is_copying: bool = False  # the lines at hand are a fork's copy of its parent's
    parent: str | None = None
    copied_until_us: int = 0
    totals: list[_Total] = field(default_factory=list)
    totals_sent: int = 0

    @classmethod
    def folders(cls, home: Path, environment: Mapping[str, str]) -> Iterator[Path]:
        configuration = [home / ".config", *moved_to(environment, "XDG_CONFIG_HOME")]
        roots = home / ".claude", *(each / "claude" for each in configuration)
        return (root / "projects" for root in (*roots, *moved_to(environment, "CLAUDE_CONFIG_DIR")))

    def begin(self, path: Path, other: Callable[[Path], Self | None]) -> None:
        name = path.name.partition(".")[0]
        session = next((folder.parent for folder in path.parents[:4] if folder.name == "subagents"), None)
        if session is None:
            self.thread = Thread(name, provider=ANTHROPIC)
            self.records_side_calls = (path.parent / name / _SIDE_CALLS).is_dir()
            return
        main = other(session.with_name(f"{session.name}.jsonl"))
        self.thread = main.thread if main else Thread(session.name, provider=ANTHROPIC)
        self.records_side_calls = main is not None and main.records_side_calls
        if name.startswith("agent-"):
            self.thread = replace(self.thread, agent=_agent_type(path.with_name(f"{name}.meta.json")))

    def read(self, line: _Line, raw: bytes) -> None:
        kind = line.type
        if line.session_id != self.thread.conversation or not self.is_recognised:
            self._note_session(line)
        if self.thread.project is None and line.cwd:
            self.thread = replace(self.thread, project=project_name(line.cwd) or "")
        time_us = microseconds(line.timestamp) if line.timestamp or kind == "assistant" else 0
        if time_us > self.last_us:
            self.last_us = time_us
            if not self.process_start_us:
                self._begin_process(time_us)
        if kind == "assistant":
            self._read_reply(line, time_us)
        elif kind == "attachment" and line.attachment and line.attachment.type == "model_call":
            self._read_side_call(line, line.attachment)
        elif kind == "system" and line.subtype == "api_error":
            self._read_failure(line)
        elif line.subtype == "compact_boundary" and not self.records_side_calls:
            self._note_missing_call()
        elif kind == "ai-title" and not self.has_title:  # the line is written again and again
            self.has_title = True
            self._note_missing_call()
        elif kind == "api-request":
            self.is_copying = False
        elif kind == "api-request-route":
            self.records_side_calls = True
            provider = _ROUTES.get(str(line.provider).lower(), ANTHROPIC)
            billing = _BILLING.get(str(line.credential)) if provider == ANTHROPIC else "api"
            self.thread = replace(self.thread, billing=billing, provider=provider)
        elif kind == "cost-state":
            self._read_total(line)
        elif kind not in _NEVER_A_CALL and HAS_COUNTS.search(raw):
            raise UnknownLineError("it has token counts, and a type that is not known")

    def _note_session(self, line: _Line) -> None:
        self.is_recognised |= bool(line.type and line.session_id) or line.type in _WITHOUT_SESSION
        if line.session_id:
            self.thread = replace(self.thread, conversation=line.session_id)

    def _begin_process(self, time_us: int) -> None:
        self.first_us, self.process_start_us = self.first_us or time_us, time_us
        if self.totals:  # so that the calls of this process are not held against the last total
            self.add("total", str(time_us), time_us)

    def _read_reply(self, line: _Line, time_us: int) -> None:
        message = line.message
        if not isinstance(message, _Message) or not (id := message.id or line.request_id or line.uuid):
            raise UnknownLineError("the reply has no message")
        if message.model == "<synthetic>":  # Claude Code wrote it itself
            if line.is_api_error_message:
                self._read_failure(line)
            return
        if (known := self.open_calls.get(id)) is None:
            thread = self._thread_of(line, id, time_us)
            # A version that records no side calls may leave no sign of a title or a cut stream either.
            self.misses_side_call |= bool(line.version) and not self.records_side_calls and not self.open_calls
        else:
            thread = known.record.thread
        if known is None or known.counts_key != digest(message.usage) or (message.stop_reason and not known.has_ended):
            self._note_counts(id, message, thread, time_us)
        if isinstance(message.content, list):
            for block in message.content:
                if isinstance(block, _Block) and block.type == "tool_use" and block.id:
                    self.add("tool", block.id, time_us, thread).tool = block.name
                    if block.name in _TOOLS_THAT_CALL_A_MODEL and not self.is_copying:
                        self._note_missing_call()

    def _note_missing_call(self) -> None:
        """Mark this process's latest reply, or else its next. The total that the process leaves clears the mark."""
        latest = next(reversed(self.open_calls.values()), None)
        if latest is not None and 0 < self.process_start_us <= latest.record.start_us:
            latest.record = self.revise(latest.record, doubts=latest.record.doubts | Doubt.SIDE_CALLS_MISSING)
        else:
            self.misses_side_call = True

    def _thread_of(self, line: _Line, id: str, time_us: int) -> Thread:
        """Return the thread that made a call. A copied line then gives the same record as its original."""
        thread, original = self.thread, line.request_session_id
        if original is None and isinstance(line.forked_from, dict):
            original = str(line.forked_from.get("sessionId") or thread.conversation)
        self.is_copying = original not in (None, thread.conversation)
        if original and self.is_copying:
            self.parent, self.copied_until_us, thread = original, time_us, replace(thread, conversation=original)
        if seller := _SELLER_OF_ID.get(id[:9]):
            thread = replace(thread, provider=seller, billing="api")
        return thread

    def _note_counts(self, id: str, message: _Message, thread: Thread, time_us: int) -> None:
        counts, known = bytes(message.usage), self.open_calls.get(id)
        has_ended = bool(message.stop_reason) or (known is not None and known.has_ended)
        record = Record("call", id, thread, time_us, time_us, message.model, response_id=message.id)
        describe_usage(record, counts)
        if known is not None and _output_of(known.record) > _output_of(record):
            record = replace(known.record, doubts=known.record.doubts & ~Doubt.COUNT_LEFT_OUT)
        if not has_ended:  # the final count of the output comes with the reason to stop
            record.doubts |= Doubt.COUNT_LEFT_OUT
        if self.misses_side_call or (known is not None and known.record.doubts & Doubt.SIDE_CALLS_MISSING):
            record.doubts, self.misses_side_call = record.doubts | Doubt.SIDE_CALLS_MISSING, False
        if known is not None:
            record.start_us, record.end_us = known.record.start_us, max(time_us, known.record.end_us + 1)
        elif len(self.open_calls) >= _OPEN_CALLS:
            del self.open_calls[next(iter(self.open_calls))]
        self.open_calls[id] = _OpenCall(self.keep(record), digest(counts), has_ended)

    def _read_side_call(self, line: _Line, call: _Attachment) -> None:
        """Read a call that is no part of the conversation, such as compaction. Its request and answer are two lines."""
        if sent := _decode_object(call.sent):
            self.side_model = _model_named(str(sent.get("model") or "")) or None
        if (came := _decode_object(call.came)) and isinstance(counts := came.get("usage"), dict):
            time_us = microseconds(line.timestamp)
            record = self.add("failed" if came.get("isAnswered") is False else "call", line.uuid or "", time_us)
            record.model = self.side_model
            describe_usage(record, json.encode(counts))

    def _read_failure(self, line: _Line) -> None:
        time_us = microseconds(line.timestamp)
        if self.is_copying or time_us < self.first_us:
            return
        record = self.add("failed", line.uuid or str(time_us), time_us)
        connection = line.error.get("connection") if isinstance(line.error, dict) else None
        if isinstance(connection, dict) and not _NEVER_CONNECTED.search(str(connection.get("code"))):
            record.doubts = Doubt.COUNT_LEFT_OUT  # the stream was cut, and what it had used is only in the total

    def _read_total(self, line: _Line) -> None:
        if line.model_usage is None:
            raise UnknownLineError("the running total has no counts")
        usage: dict[str, Usage] = {}
        for name, total in line.model_usage.items():
            usage[_model_named(name)] = added(usage.get(_model_named(name), Usage()), total.usage())
        if start_us := self.process_start_us or (self.totals and self.totals[-1].start_us):
            self.totals.append(_Total(str(line.start_time), start_us, self.last_us, usage))
        self.process_start_us, self.misses_side_call = 0, False

    @classmethod
    def finish(cls, changed: list[Self], everything: Callable[[], Iterable[Self]]) -> None:
        if not (waiting := [each for each in changed if len(each.totals) > each.totals_sent]):
            return
        by_epoch: dict[str, list[tuple[str, _Total]]] = defaultdict(list)
        for transcript in everything():
            for total in transcript.totals:
                by_epoch[total.epoch].append((transcript.thread.conversation, total))
        for transcript in waiting:
            if (inherited := transcript._inherited(by_epoch[transcript.totals[0].epoch])) is not None:
                transcript._add_totals(inherited)
            transcript.totals_sent = len(transcript.totals)

    def _inherited(self, family: list[tuple[str, _Total]]) -> dict[str, Usage] | None:
        """Return the usage that the running total began with. Return None for a fork whose parent's is not known."""
        began_us = self.first_us if self.first_us > self.copied_until_us else self.totals[0].end_us
        earlier = [
            total
            for conversation, total in family
            if conversation != self.thread.conversation
            and self.parent in (None, conversation)
            and self.copied_until_us <= total.end_us <= began_us
        ]
        if not earlier:
            return None if self.parent else {}
        return max(earlier, key=lambda total: total.end_us).usage

    def _add_totals(self, inherited: dict[str, Usage]) -> None:
        for number, total in enumerate(self.totals[self.totals_sent :], self.totals_sent):
            for model, usage in total.usage.items():
                record = self.add("total", f"{total.start_us}:{model}", total.start_us)
                record.model, record.end_us = model, total.end_us + number
                record.usage = at_least_zero(added(usage, inherited.get(model, Usage()), times=-1))


def _output_of(record: Record) -> int:
    return -1 if record.usage is None else record.usage.output_tokens or 0


def _model_named(asked: str) -> str:
    """Drop the size of context that was asked for, as in `claude-opus-4-6[1m]`."""
    return asked.partition("[")[0]


def _agent_type(metadata: Path) -> str:
    with suppress(OSError, DecodeError, UnicodeError):
        if isinstance(found := (_decode_object(metadata.read_bytes()) or {}).get("agentType"), str):
            return found
    return "subagent"
