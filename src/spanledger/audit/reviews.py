"""The time that people spent on reviews, for the statement."""

from decimal import Decimal

from msgspec import Struct, json

from spanledger.audit.entries import commitment
from spanledger.audit.file import DamagedLogError
from spanledger.audit.log import reading_log
from spanledger.books import Books
from spanledger.model.record import AgentId

_STANDING_REVIEWS = """
SELECT review.reviewed_us, entry.envelope, entry.salt, entry.body, first.envelope, first.salt, first.body
FROM search AS review
JOIN entries AS entry ON entry.idx = review.idx
LEFT JOIN entries AS first ON first.idx = review.amends
WHERE review.reviewed_us >= ? AND review.reviewed_us < ? AND NOT EXISTS (
    SELECT 1 FROM search AS later
    WHERE later.amends = coalesce(review.amends, review.idx) AND later.idx > review.idx AND +later.reviewed_us NOT NULL
)
ORDER BY review.reviewed_us"""


class Review(Struct, gc=False):
    record_id: str  # of the decision, also when the review came in a later entry
    trace_id: str | None
    task: str | None
    agent: str
    version: str | None
    reviewer: str
    minutes: Decimal | None  # None where the review does not say
    time_us: int


class _Spent(Struct, gc=False):
    reviewer: str
    minutes: Decimal | None = None


class _Body(Struct, rename="camel", gc=False):
    """Only the fields that are needed, which halves the time."""

    record_id: str
    agent_id: AgentId | None = None
    task_ref: str | None = None
    trace_id: str | None = None
    human_review: _Spent | None = None


_decode = json.Decoder(_Body).decode


def reviews_between(books: Books, since_us: int | None, until_us: int | None) -> list[Review]:
    """Each record's standing review, that of its latest entry with one, if it took place in the range. Oldest first."""
    with reading_log(books) as file:
        bounds = since_us or 0, 2**62 if until_us is None else until_us
        try:
            return [_review(*row) for row in file.run(_STANDING_REVIEWS, *bounds)] if file else []
        except (ValueError, TypeError) as error:
            raise DamagedLogError("a review in the audit log is damaged. Run `spanledger audit verify`") from error


def _opened(envelope: bytes, salt: bytes, body: bytes) -> _Body:
    """A proof for each would be too slow for a month's reviews, so an envelope that was forged too is for `verify`."""
    if f'"commitment":"{commitment(salt, body)}"'.encode() not in envelope:
        raise ValueError("its body was altered")
    return _decode(body)


def _review(time_us: int, *stored: bytes) -> Review:
    entry = _opened(*stored[:3])
    first = entry if stored[3] is None else _opened(*stored[3:])
    agent, spent = first.agent_id, entry.human_review
    if agent is None or spent is None:
        raise ValueError("the search table points at an entry without a review")
    trace_id = first.trace_id and first.trace_id.lower()
    return Review(
        first.record_id, trace_id, first.task_ref, agent.name, agent.version, spent.reviewer, spent.minutes, time_us
    )
