"""The reasons for which an entry's cost may be wrong. They are stored as bits, so a value never changes."""

from enum import IntEnum


class Doubt(IntEnum):
    # Something billed is left out, so the true cost cannot be lower.
    UNREAD_COUNTS = 1 << 0  # the span names a model and has token-like counts, and no dialect read them
    UNPRICED_FEE = 1 << 1  # the call used something that is billed beside its tokens, and we have no rate for it
    COUNT_LEFT_OUT = 1 << 2  # the emitter is known to drop a count that adds to the cost
    MAYBE_MERGED = 1 << 3  # spans that were taken for one call may have been several
    CACHE_WRITES_MISSING = 1 << 4  # the emitter sent no count of cache writes, which cost more than fresh input
    CALL_NOT_REPORTED = 1 << 5  # a span shows that a model was called, and no span reports that call
    ONLY_IN_METRICS = 1 << 6  # a coding agent's metrics count more tokens than the conversation's calls
    SIDE_CALLS_MISSING = 1 << 7  # it is known only from a coding agent's files, which leave out some calls around it

    # The true cost may be lower or higher.
    UNKNOWN_USAGE_KEY = 1 << 8  # the call has a usage key that no dialect knows
    CACHE_COUNT_MISSING = 1 << 9  # the emitter is known to drop the cache counts, or left out one that it always sends
    COUNT_GARBLED = 1 << 10  # the counts contradict each other, or the emitter is known to miscount
    GATEWAY_DIFFERS = 1 << 11  # a gateway's own cost is not our list price
    BORROWED_RATE = 1 << 12  # the rate is another seller's, region's or tier's
    FLOATING_NAME = 1 << 13  # the model is named `-latest`, which the seller moves from one model to the next
    TOOL_ESTIMATE = 1 << 14  # the counts are incomplete, and the cost is the emitter's own estimate
    MAYBE_DOUBLED = 1 << 15  # spans that were taken for several calls may have been one
    BATCH_MAYBE_DOUBLED = 1 << 16  # a gateway's sum of a batch and a file of results may be the same batch

    # The cost is right, but the call may belong to an agent, user, task or label that it does not have yet.
    NOT_YET_ATTRIBUTED = 1 << 24  # a span above it has not arrived
    LABELS_LEFT_OFF = 1 << 25  # it inherits more labels than an entry keeps


LEAVES_OUT = (1 << 8) - 1
EITHER_WAY = (1 << 24) - 1 - LEAVES_OUT
OF_PRICING = Doubt.GATEWAY_DIFFERS | Doubt.BORROWED_RATE | Doubt.FLOATING_NAME | Doubt.TOOL_ESTIMATE
OF_UNREAD_KEYS = Doubt.UNREAD_COUNTS | Doubt.UNKNOWN_USAGE_KEY
OF_COUNTS = (
    OF_UNREAD_KEYS
    | Doubt.UNPRICED_FEE
    | Doubt.COUNT_LEFT_OUT
    | Doubt.CACHE_WRITES_MISSING
    | Doubt.CACHE_COUNT_MISSING
    | Doubt.COUNT_GARBLED
)


def doubts_in(bits: int) -> list[Doubt]:
    return [doubt for doubt in Doubt if bits & doubt]
