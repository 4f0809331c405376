"""Service tiers: their names, and what to charge where one has no rate."""

from decimal import Decimal

from spanledger.prices.card import RateCard
from spanledger.prices.rates import EXACT, LongContext, Rates, Tariff, is_fee, rounded

_STANDARD = {"", "auto", "default", "standard", "standard_only", "on_demand", "unspecified", "traffic_type_unspecified"}
_REDUCED = {"batch", "flex", "offpeak"}
_MAX_LENGTH = 40

PREPAID = {"scale", "reserved", "provisioned_throughput"}  # paid for as capacity, so no list rate applies


def tier_name(spelling: str | None) -> str | None:
    """The tier in lower case, or None for the standard one."""
    name = (spelling or "").strip()[:_MAX_LENGTH].lower().replace("-", "_")
    return None if name in _STANDARD else name.removeprefix("on_demand_")


def floor_for(tier: str, standard: Tariff) -> tuple[Tariff, str]:
    """The least that a tier with no rate can be expected to cost, and the reason to show with it."""
    if tier not in _REDUCED:
        return standard, f"{_no_rate(tier)}, so the standard rate is used"
    # The large providers take at most half off tokens, and none off fees. The full rate would double the bill.
    steps = tuple(LongContext(step.above, _halved(step.rates)) for step in standard.long_context)
    reason = f"{_no_rate(tier)}, so half the standard rate is used"
    return Tariff(_halved(standard.rates), steps, standard.uncounted), reason


def is_floor(card: RateCard) -> bool:
    """Whether the card stands in for a tier that has no rate."""
    return any(caveat.startswith(_no_rate(card.tier)) for caveat in card.caveats)


def _no_rate(tier: str | None) -> str:
    return f"there is no {tier} rate for this date"


def _halved(rates: Rates) -> Rates:
    halved: dict[str, Decimal] = {
        kind: rate if is_fee(kind) else rounded(kind, EXACT.divide(rate, 2)) for kind, rate in rates.given().items()
    }
    return Rates(**halved)
