"""Reads the id, model, tier and usage out of providers' responses and the chunks of their streams."""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from spanledger.model.inclusive import inclusive, within_wholes
from spanledger.model.model_names import MAX_NAME_LENGTH
from spanledger.model.usage import MAX_COUNT, Usage
from spanledger.model.usage_objects import UsageObject, count_searches, fields_of, parse_usage_object, word_of
from spanledger.prices.tiers import tier_name
from spanledger.sdk.guard import text, warn_once

_MAX_ID_LENGTH = 4096
_BARE_USAGE = frozenset(
    {"input_tokens", "prompt_tokens", "inputTokens", "prompt_token_count", "promptTokenCount", "output_tokens"}
)


class Reply(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    tier: str | None = None
    usage: Usage | None = None  # inclusive; None is unknown
    text_tokens: tuple[int | None, int | None, int | None] = (None, None, None)  # of input, output and cache reads

    def tokens_by_modality(self) -> Iterator[tuple[str, str, int]]:
        """The field of Usage, the modality and the count. A field's counts add up to its total."""
        if (usage := self.usage) is None:
            return
        text_in, text_out, text_cached = self.text_tokens
        for field, left, parts in (
            ("input_tokens", usage.input_tokens, (usage.input_audio_tokens, usage.input_image_tokens, text_in)),
            ("output_tokens", usage.output_tokens, (usage.output_audio_tokens, usage.output_image_tokens, text_out)),
            (
                "cache_read_tokens",
                usage.cache_read_tokens,
                (usage.cache_read_audio_tokens, usage.cache_read_image_tokens, text_cached),
            ),
            ("cache_write_tokens", usage.cache_write_tokens, ()),
        ):
            if left and any(parts):
                for modality, part in zip(("audio", "image", "text"), parts, strict=True):
                    if count := min(part or 0, left):
                        left -= count
                        yield field, modality, count
            if left:
                yield field, "unknown", left
        if usage.reasoning_tokens:
            yield "reasoning_tokens", "", usage.reasoning_tokens


class ReplyReader:
    """Takes one response, or the chunks of one stream in their order."""

    def __init__(self) -> None:
        self.id: object = None
        self.model: object = None
        self.counts: dict[str, Any] = {}
        self.error: str | None = None
        self.streamed = False
        self.is_embedding = False
        self._embeddings: object = None
        self._tier: object = None
        self._searches: tuple[int | None, int | None] = (None, None)

    def read(self, response: object) -> None:
        fields = fields_of(response)
        kind = fields.get("type")
        if kind == "message_start":
            self.read_snapshot(fields.get("message"))
        elif isinstance(kind, str) and kind.startswith("response."):
            self._read_body(fields_of(fields.get("response")))
            self.streamed = True
        elif kind == "chunk":  # from OpenAI's `chat.completions.stream`
            self._read_body(fields_of(fields.get("chunk")))
        elif kind == "error":
            self.error = "stream_error"
        elif "metadata" in fields and "usage" not in fields and "id" not in fields:  # the last event of Bedrock's
            self._read_body(fields_of(fields["metadata"]))
            self.streamed = True
        else:
            self._read_body(fields)
            self._embeddings = response if self.is_embedding else None

    def read_snapshot(self, message: object) -> None:
        """An Anthropic message as far as its stream has come."""
        self._read_body(fields := fields_of(message))
        self.streamed = True
        if not fields.get("stop_reason"):
            self.counts.pop("output_tokens", None)  # a placeholder, which a cut stream must not pass off as the count

    def is_another_reply(self, response: object) -> bool:
        """Whether this answers a further request, and is not more of the one in hand."""
        if not self.counts:
            return False
        fields = fields_of(response)
        kind = fields.get("object")
        if kind == "list":  # embeddings have no id
            return response is not self._embeddings
        if kind == "chat.completion.chunk" and self.streamed and (fields.get("usage") or not fields.get("choices")):
            return False  # some proxies give each chunk an id of its own
        id = _id_in(fields) or _id_in(fields_of(fields.get("message") or fields.get("response")))
        return self.id is not None and id not in (None, self.id)

    def _read_body(self, fields: Mapping[str, Any]) -> None:
        get = fields.get
        self.id = _id_in(fields) or self.id
        self.model = get("model") or get("model_version") or get("modelVersion") or self.model
        kind = get("object")
        self.streamed |= kind == "chat.completion.chunk"
        self.is_embedding |= kind == "list"
        if get("status") == "failed":
            self.error = text(fields_of(get("error")).get("code") or "failed")
        if tier := get("service_tier") or get("serviceTier"):
            self._tier = tier if isinstance(tier, str) else fields_of(tier).get("type")
        usage = get("usage") or get("usage_metadata") or get("usageMetadata")
        if usage is not None or not _BARE_USAGE.isdisjoint(fields):
            self.add_counts(fields if usage is None else fields_of(usage))
            if isinstance(output := get("output"), list):
                items = map(fields_of, output)
                self._searches = count_searches((item.get("type"), item.get("action")) for item in items)

    def add_counts(self, usage: Mapping[str, Any]) -> None:
        """A stream's counts are cumulative, and a later chunk may leave some out."""
        if self.counts:
            self.counts.update((key, value) for key, value in usage.items() if value or self.counts.get(key) is None)
        else:
            self.counts = dict(usage)

    def reply(self, provider: str | None = None, request_model: str | None = None) -> Reply:
        reply = Reply(
            text(self.id, _MAX_ID_LENGTH) if self.id else None,
            text(self.model, MAX_NAME_LENGTH) if self.model else None,
        )
        try:
            found = parse_usage_object(self.counts, _count) if self.counts else None
            if found is not None:
                found.provider, found.request_model, found.response_model = provider, request_model, reply.model
            usage = self._billed(found) if found else None
        except _BadCountError as error:
            warn_once("A response's token count is %s, so its usage counts as unknown", error)
            found = usage = None
        if found is not None and usage is not None and (usage.input_tokens or usage.output_tokens):
            reply.usage = usage
            reply.text_tokens = found.input_text_tokens, found.output_text_tokens, found.cache_read_text_tokens
        if tier := (found and ("fast" if found.fast else found.tier)) or self._tier:
            reply.tier = tier_name(word_of(tier).removeprefix("service_tier_"))
        return reply

    def _billed(self, found: UsageObject) -> Usage:
        found.cache_outside_input |= "inputTokens" in self.counts  # Bedrock's, whatever its total holds
        usage = inclusive(found)
        for step in map(fields_of, self.counts.get("iterations") or ()):
            # Anthropic bills the summarising of a long context, and leaves it out of the totals.
            if step.get("type") == "compaction" and (extra := parse_usage_object(step, _count)):
                for field, count in asdict(inclusive(extra)).items():
                    if count:
                        setattr(usage, field, (getattr(usage, field) or 0) + count)
        if self.is_embedding:
            usage.output_tokens = usage.output_tokens or 0
        web, files = self._searches
        usage.web_searches, usage.file_searches = usage.web_searches or web, files
        has_parts = usage.input_audio_tokens or usage.input_image_tokens or usage.cache_write_1h_tokens
        return within_wholes(usage) if has_parts or usage.input_tokens is None else usage


def _id_in(fields: Mapping[str, Any]) -> object:
    get = fields.get
    return get("id") or get("response_id") or get("responseId") or _aws_request_id(fields)


def _aws_request_id(fields: Mapping[str, Any]) -> object:
    return fields_of(fields.get("ResponseMetadata")).get("RequestId")


class _BadCountError(Exception):
    pass


def _count(value: object) -> int:
    if type(value) is int and 0 <= value <= MAX_COUNT:
        return value
    written = str(value).removesuffix(".0")
    if len(written) <= 10 and written.isdecimal():
        return int(written)
    raise _BadCountError(repr(written[:40]))
