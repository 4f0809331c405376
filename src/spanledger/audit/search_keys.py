"""The search table: what a body puts in it, and how a question is asked of it. It only ever points at entries."""

from msgspec import Struct
from xxhash import xxh3_64_intdigest

from spanledger.audit.entries import Envelope
from spanledger.model.record import Amendment, Record, reviewed_us

COLUMNS = "amends decision reviewer reviewed_us occurred_us trace task agent version class".split()  # noqa: SIM905

_IN_EACH_STRETCH = """
WITH stretches (number) AS (
    SELECT 0 UNION ALL SELECT number + 1 FROM stretches WHERE number < (SELECT min(max(idx) >> 14, 1000000) FROM search)
)
SELECT idx FROM stretches CROSS JOIN search WHERE idx >> 14 = number"""

Keys = tuple[int | None, ...]


class Criteria(Struct, kw_only=True, omit_defaults=True):
    """All must hold. A decision or a reviewer may be that of the record, or of any of its amendments."""

    task: str | None = None
    agent: str | None = None
    version: str | None = None
    decision: str | None = None
    reviewer: str | None = None
    trace_id: str | None = None
    retention_class: str | None = None
    since_us: int | None = None
    until_us: int | None = None  # not included

    def covers(self, time_us: int | None) -> bool:
        since, until = self.since_us, self.until_us
        return time_us is not None and (since is None or since <= time_us) and (until is None or time_us < until)


def text_key(text: str | None) -> int | None:
    """Spaces around it and the case of ASCII letters do not count. Other letters' cases vary by Unicode version."""
    return None if text is None else xxh3_64_intdigest(text.encode(errors="surrogatepass").strip().lower()) >> 1


def keys_of(record: Record, envelope: Envelope) -> Keys:
    """In the order of `COLUMNS`."""
    review = record.human_review
    reviewed = (text_key(review.reviewer), reviewed_us(record)) if review else (None, None)
    if isinstance(record, Amendment):
        return envelope.target, text_key(record.decision), *reviewed, None, None, None, None, None, None
    return (
        None,
        text_key(record.decision),
        *reviewed,
        envelope.occurred_us,
        text_key(record.trace_id),
        text_key(record.task_ref),
        text_key(record.agent_id.name),
        text_key(record.agent_id.version),
        text_key(record.retention_class),
    )


def condition(criteria: Criteria) -> tuple[str, list[int | None]]:
    """SQL on `search` that picks records, and its parameters."""
    since, until = criteria.since_us, criteria.until_us
    reviewed = "SELECT coalesce(amends, idx) FROM search WHERE reviewed_us IS NOT NULL AND reviewer = ?"
    corrected = "SELECT amends FROM search WHERE amends IS NOT NULL AND decision = ?"
    clauses = {
        "occurred_us >= ?": since,
        "occurred_us < ?": until,
        f"idx IN ({_IN_EACH_STRETCH} AND task = ?)": text_key(criteria.task),
        f"idx IN ({_IN_EACH_STRETCH} AND trace = ?)": text_key(criteria.trace_id),
        "agent = ?": text_key(criteria.agent),
        "version = ?": text_key(criteria.version),
        "class = ?": text_key(criteria.retention_class),
        f"idx IN ({reviewed})": text_key(criteria.reviewer),
        f"(decision = ? OR idx IN ({corrected}))": text_key(criteria.decision),
    }
    used = {clause: value for clause, value in clauses.items() if value is not None}
    parameters: list[int | None] = [value for clause, value in used.items() for _ in range(clause.count("?"))]
    return " AND ".join(["+amends IS NULL", *used]), parameters
