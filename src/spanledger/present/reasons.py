"""Why an amount is not complete, and what the user can do about it."""

from collections.abc import Iterable
from decimal import Decimal
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from spanledger.present.figures import dollars
from spanledger.present.wording import counted
from spanledger.usage.doubts import EITHER_WAY, LEAVES_OUT, doubts_in

Effect = Literal["lower_bound", "estimate"]


class Reason(Struct, frozen=True):
    code: str  # a key of WORDS
    effect: Effect  # the status that this reason alone would give
    calls: int | None  # None for lost telemetry, where the number of calls is unknown
    usd: Decimal | None  # what those calls are booked at; None where they have no cost
    text: str
    remedy: str
    lost: int = 0  # spans, or requests where the spans were never read

    @property
    def label(self) -> str:
        return WORDS[self.code].label if self.code in WORDS else self.code

    def extent(self) -> str:
        """Say how much the reason affects, as in `4 calls, $3.00`."""
        if self.calls is None:
            return counted(self.lost, "sum") if self.code == "lost_unbooked" else f"{self.lost:,} lost"
        return counted(self.calls, "call") + ("" if self.usd is None else f", {dollars(self.usd)}")

    def brief(self) -> str:
        """Name the reason in a few words, as in `4 calls at a borrowed rate`."""
        if self.calls is None:
            return f"telemetry {self.label}"
        if self.code == "unpriced":
            return counted(self.calls, "unpriced call")
        return f"{counted(self.calls, 'call')} {self.label}"

    def note(self) -> str:
        """Return the reason and its remedy in one short line, for a terminal."""
        size = self.extent() if self.calls is None else None if self.usd is None else dollars(self.usd)
        return f"{self.brief()}{f' ({size})' if size else ''}. {self.remedy}"

    def sentence(self) -> str:
        return f"{self.extent()}: {self.text}"


class CallDoubt(Struct, frozen=True):
    code: str  # a key of WORDS
    text: str
    remedy: str


class Words(NamedTuple):
    label: str  # follows a count of calls, where there is no room for the text
    text: str
    remedy: str


_MAP_KEYS = "`spanledger status` names the keys, and [keys] in spanledger.toml maps them."
_ADD_RATE = "Add the rate to prices.toml, then run `spanledger prices reprice`."
_FIX_EMITTER = "`spanledger check` names the emitter. Upgrade it, or record these calls with the spanledger SDK."
_SEND_IDS = "Have the emitter send gen_ai.response.id. `spanledger explain` shows how a run was counted."
_AWAIT_PARENT = "Wait for the run to end, or have the sender put the agent and labels on every span."

# A doubt's code is its name in lower case.
WORDS = {
    "unpriced": Words("unpriced", "The model has no rate, so the cost is left out.", _ADD_RATE),
    "no_usage": Words(
        "with no usage",
        "No usage was reported, so the cost is left out unless a gateway stated it.",
        "Have the client report usage: a stream may need include_usage. `spanledger check` names the emitter.",
    ),
    "partly_priced": Words(
        "partly priced",
        "A count or a rate is missing, so only part of the cost is known.",
        "`spanledger explain` says what a run's calls lack. A missing rate goes in prices.toml.",
    ),
    "sampled": Words(
        "from sampled traces",
        "Traces are sampled, and the calls of those that were dropped are in no total.",
        "Send every trace that has a model call, or read the full cost from the bill with `spanledger reconcile`.",
    ),
    "unread_counts": Words(
        "with unread counts",
        "The span has token counts under keys that were not read, or is not marked as a model call.",
        _MAP_KEYS,
    ),
    "unpriced_fee": Words(
        "with an unpriced fee", "Something that is billed beside the tokens, such as a search, has no rate.", _ADD_RATE
    ),
    "count_left_out": Words(
        "with a count left out", "The emitter leaves out a count that adds to the cost.", _FIX_EMITTER
    ),
    "cache_writes_missing": Words(
        "with no count of cache writes",
        "The emitter sent no count of cache writes, so any are priced as fresh input, which costs less.",
        _FIX_EMITTER,
    ),
    "call_not_reported": Words(
        "or more not reported",
        "A span, or a hosted session's own total, shows that a model was called, but no span reports that call.",
        "Instrument the model's client, and keep its spans in the run's trace. `spanledger explain` shows the span.",
    ),
    "only_in_metrics": Words(
        "or more seen only in metrics",
        "A coding agent's metrics count tokens that no call reports. Metrics are sums, and are never booked.",
        "`spanledger status` says what to turn on.",
    ),
    "side_calls_missing": Words(
        "without the tool's side calls",
        "The coding agent's files leave out calls that it makes on the side, such as for routing or compaction.",
        "Turn on the tool's telemetry, whose events have every call.",
    ),
    "maybe_merged": Words("perhaps merged", "Spans that were counted as one call may have been several.", _SEND_IDS),
    "unknown_usage_key": Words(
        "with an unknown usage key", "The call has a usage key that is not known, and may change its cost.", _MAP_KEYS
    ),
    "cache_count_missing": Words(
        "with no cache count",
        "The emitter sent no cache count, so any cached input is priced as fresh input.",
        _FIX_EMITTER,
    ),
    "count_garbled": Words(
        "with unreliable counts", "The counts contradict each other, or the emitter is known to miscount.", _FIX_EMITTER
    ),
    "gateway_differs": Words(
        "priced otherwise by a gateway",
        "A gateway's own cost differs from the list price, which is the one booked.",
        "If you pay the gateway's price, put your rate or discount in prices.toml and run `spanledger prices reprice`.",
    ),
    "borrowed_rate": Words(
        "at a borrowed rate",
        "The rate is another seller's, region's or tier's.",
        "Add this seller's own rate to prices.toml, then run `spanledger prices reprice`.",
    ),
    "floating_name": Words(
        "with a floating model name",
        "The model's name, such as one that ends in -latest, moves from one model to the next.",
        "Say which model it was with an [[alias]] in prices.toml, then run `spanledger prices reprice`.",
    ),
    "tool_estimate": Words(
        "at the emitter's estimate",
        "The counts are incomplete, so the cost is the emitter's own estimate.",
        "Compare it with the provider's bill by running `spanledger reconcile`.",
    ),
    "maybe_doubled": Words(
        "perhaps counted twice",
        "Spans that were counted as several calls may have been one.",
        f"If one is a gateway's, put llm-gateway in its service.name. If one is an agent's sum, pass the trace's "
        f"context on to its calls. {_SEND_IDS}",
    ),
    "batch_maybe_doubled": Words(
        "in a batch that is perhaps counted twice",
        "A gateway's sum of a batch and imported batch results are both counted, and may be the same batch.",
        "Import each batch's results whole and as a file of its own, before the gateway's record of it expires.",
    ),
    "not_yet_attributed": Words(
        "not yet attributed",
        "A parent span has not arrived, so these calls are not in this total and may belong to it.",
        _AWAIT_PARENT,
    ),
    "labels_left_off": Words(
        "with labels left off",
        "The call has more than 64 labels with those that it inherits. It keeps its own, and then the outermost.",
        "Put what varies in a label's value, and not in its name.",
    ),
    "may_belong_elsewhere": Words(
        "that may belong elsewhere",
        "A parent span has not arrived, so these calls are in this total and may not belong to it.",
        _AWAIT_PARENT,
    ),
    "lost_refused": Words(
        "refused",
        "The server refused requests or spans in this period.",
        "`spanledger status` says why. Correct the sender, and send or import those spans again.",
    ),
    "lost_dropped": Words(
        "dropped by a sender",
        "A sender dropped spans in this period, before they reached the server.",
        "Keep the server within the sender's reach. `spanledger reconcile` finds the missing cost in the bill.",
    ),
    "lost_unread": Words(
        "in unread files",
        "A coding agent's file of this period is damaged, or has a format that is not known.",
        "`spanledger coding` names the file. Upgrade spanledger, or accept the loss with `spanledger dismiss`.",
    ),
    "lost_set_aside": Words(
        "set aside",
        "Spans of this period were received, but are damaged or could not be counted.",
        "`spanledger status` says which. Import them again, or restore a backup.",
    ),
    "lost_unbooked": Words(
        "with tokens but no calls",
        "A service's metrics or logs count tokens in this period, and it reported no call. Sums are never booked.",
        "`spanledger status` says what to turn on.",
    ),
}
_OF_ONE_CALL = {
    "not_yet_attributed": "A span above it has not arrived, so it may lack its agent, user, task or labels.",
    "maybe_doubled": "Another span of the same time is counted too, and may report the same usage.",
}
_ORDER = {code: position for position, code in enumerate(WORDS)}
_ESTIMATES = {doubt.name.lower() for doubt in doubts_in(EITHER_WAY)} | {"may_belong_elsewhere"}


def reason(code: str, calls: int | None, usd: Decimal | None = None, *, lost: int = 0) -> Reason:
    """Calls with no cost add nothing to a total, so whatever is wrong with them cannot make it too high."""
    has_cost = usd is not None or code == "batch_maybe_doubled"  # that may be on an entry which stands for the results
    effect: Effect = "estimate" if code in _ESTIMATES and has_cost else "lower_bound"
    return Reason(code, effect, calls, usd, WORDS[code].text, WORDS[code].remedy, lost)


def reasons_of_doubts(doubts: int, usd: Decimal | None, calls: int = 1) -> list[Reason]:
    """Return a reason for each doubt that affects the cost. Missing attribution does not affect it."""
    return [reason(doubt.name.lower(), calls, usd) for doubt in doubts_in(doubts & (LEAVES_OUT | EITHER_WAY))]


def doubts_of_call(doubts: int) -> list[CallDoubt]:
    """Return all of one call's doubts, worded for that call and not for a total."""
    codes = (doubt.name.lower() for doubt in doubts_in(doubts))
    return [CallDoubt(code, _OF_ONE_CALL.get(code, WORDS[code].text), WORDS[code].remedy) for code in codes]


def merged(reasons: Iterable[Reason]) -> list[Reason]:
    """Merge the reasons by code, in a fixed order. Rows may share one loss, so losses are not added up."""
    found: dict[str, Reason] = {}
    for each in reasons:
        if (known := found.setdefault(each.code, each)) is not each:
            found[each.code] = replace(
                known,
                effect="estimate" if "estimate" in (known.effect, each.effect) else "lower_bound",
                calls=None if known.calls is None else known.calls + (each.calls or 0),
                usd=each.usd if known.usd is None else known.usd + (each.usd or 0),
                lost=max(known.lost, each.lost),
            )
    return sorted(found.values(), key=lambda each: _ORDER.get(each.code, len(_ORDER)))


def codes(reasons: Iterable[Reason]) -> str:
    """Join the reasons' codes for one cell of a CSV file or a workbook."""
    return " ".join(each.code for each in reasons)


def not_yet_attributed(calls: int) -> str:
    """Word the note on calls that await a parent span. Their cost is right, so they are not a Reason."""
    cause = "A parent span has not arrived, and may bring an agent, user, task or label."
    return f"Not yet attributed: {counted(calls, 'call')}. {cause}"
