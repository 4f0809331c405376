"""The results of OpenAI's and Anthropic's batches."""

from collections.abc import Iterator
from pathlib import Path

from spanledger.dialects.values import dig
from spanledger.errors import BadInputError
from spanledger.features.imports.exported import ExportedSpan, Record, lone_span, text_in, time_in, usage_attributes
from spanledger.features.imports.options import BatchObject, ReadingOptions
from spanledger.model.imported import BATCH, BATCH_SUM
from spanledger.protocol import keys
from spanledger.usage.counts import Usage, added
from spanledger.usage.replies import ReplyReader

_DAY_NS = 86400 * 10**9


def is_result(record: Record) -> bool:
    return "customid" in record and any(key in record for key in ("response", "result", "error"))


def is_request(record: Record) -> bool:
    return "customid" in record and ("body" in record or "params" in record)


def is_batch_object(record: Record) -> bool:
    return record.get("type") == "message_batch" or record.get("object") == "batch"


def batch_object(record: Record, path: Path) -> BatchObject | None:
    """Take the time at which the batch was created. Most requests run soon after, however late the last one ends."""
    names = [name for key in ("id", "outputfileid") if (name := text_in(record, key))]
    time_ns = time_in(record, "createdat")
    return None if time_ns is None else BatchObject(names, time_ns, path)


class ResultsSum:
    """This adds up one file's results, so that counting can know a gateway's sum of the same batch."""

    def __init__(self) -> None:
        self._usage = Usage()
        self._times_ns: dict[str, int] = {}  # by trace id, so that a repeated line is added once
        self._models: set[str | None] = set()

    def add(self, span: ExportedSpan, usage: Usage) -> None:
        if span.trace_id not in self._times_ns:
            self._times_ns[span.trace_id] = span.start_ns
            self._usage = added(self._usage, usage)
            self._models.add(span.attributes["gen_ai.response.model"])

    def spans(self, options: ReadingOptions) -> Iterator[ExportedSpan]:
        if times := self._times_ns:
            counts = usage_attributes(self._usage)
            model = {"gen_ai.response.model": min(self._models, key=str) if len(self._models) == 1 else None}
            options.sums += 1
            yield lone_span(BATCH_SUM, (min(times), counts), min(times.values()), max(times.values()), model | counts)


def result_spans(record: Record, path: Path, options: ReadingOptions, total: ResultsSum) -> Iterator[ExportedSpan]:
    reader = ReplyReader()
    reader.read({"custom_id": None, **record})
    is_anthropic = "result" in record
    reply = reader.reply("anthropic" if is_anthropic else None)
    if reply.bad_count:
        raise ValueError(f"{reply.bad_count} is not a count of tokens")
    if reader.error and reply.usage is None:
        options.passed_over["failed or unrun request"] += 1
        return
    body = dig(record, "response", "body")
    if reply.usage is None and "moderation" in (reply.model or ""):
        options.passed_over["moderation"] += 1
        return
    time_ns = time_in(body if isinstance(body, dict) else {}, "created", "created_at") or _batch_time(path, options)
    attributes = {
        "gen_ai.operation.name": "embeddings" if reader.is_embedding else "chat",
        "gen_ai.provider.name": "anthropic" if is_anthropic else None,
        "gen_ai.response.model": reply.model,
        "gen_ai.response.id": reply.id,
        "gen_ai.response.service_tier": "batch",
        "anthropic.inference_geo": reply.region,
        keys.UNPRICED_FEE: reply.has_unpriced_fee or None,
        **{f"gen_ai.usage.{key}": count for key, count in reply.unread.items()},
        **(usage_attributes(reply.usage) if reply.usage else {}),
    }
    # Only a reply's own id is unique. `custom_id` repeats from batch to batch, and some compatible servers repeat ids.
    identity = reply.id, text_in(record, "id"), text_in(record, "customid"), None if reply.id else time_ns
    span = lone_span(BATCH, identity, time_ns, time_ns, attributes)
    span.failed = reader.error is not None
    if reply.usage and not span.failed:
        total.add(span, reply.usage)
    yield span


def _batch_time(path: Path, options: ReadingOptions) -> int:
    """Find the file's batch by an id in its name, by the same name, or as the only day in its folder."""
    beside = [batch for batch in options.batches if batch.path.parent == path.parent]
    for found in (
        [batch for batch in options.batches if any(name in path.name for name in batch.names)],
        [batch for batch in beside if batch.path.name.partition(".")[0] == path.name.partition(".")[0]],
        beside,
    ):
        if len({batch.time_ns // _DAY_NS for batch in found}) == 1:
            return min(batch.time_ns for batch in found)
    if options.batch_time_ns is None:
        raise BadInputError(
            "these batch results have no time. Give their day with --date, or import the batch's own JSON object with "
            "them: in the same folder, and with the batch's id in the results' file name if there are several"
        )
    return options.batch_time_ns
