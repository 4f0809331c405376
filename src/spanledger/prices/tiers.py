"""Service tiers: their names, and what to charge where one has no rate."""

from decimal import Decimal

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
        return standard, f"there is no {tier} rate for this date, so the standard rate is used"
    # Providers take at most half off tokens, and nothing off fees. The standard rate would be about double the bill.
    steps = tuple(LongContext(step.above, _halved(step.rates)) for step in standard.long_context)
    reason = f"there is no {tier} rate for this date, so half the standard rate is used"
    return Tariff(_halved(standard.rates), steps, standard.uncounted), reason


def _halved(rates: Rates) -> Rates:
    halved: dict[str, Decimal] = {
        kind: rate if is_fee(kind) else rounded(kind, EXACT.divide(rate, 2)) for kind, rate in rates.given().items()
    }
    return Rates(**halved)
