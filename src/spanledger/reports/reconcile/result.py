"""What a reconciliation says."""

from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal

from msgspec import Struct

from spanledger.model.money import ZERO

# The fields of Figures that add up to the gap, as people are told them.
CAUSES = {
    "untraced_usd": "not traced",
    "unpriced_usd": "unpriced or unknown",
    "rate_usd": "different rate",
    "fees_usd": "other fees",
    "left_usd": "left",
}


class Figures(Struct, kw_only=True):
    ledger_usd: Decimal = ZERO
    bill_usd: Decimal = ZERO
    gap_usd: Decimal = ZERO  # the bill less the ledger
    untraced_usd: Decimal = ZERO
    unpriced_usd: Decimal = ZERO  # calls that the ledger has, with no rate or no usage
    rate_usd: Decimal = ZERO
    fees_usd: Decimal = ZERO
    left_usd: Decimal = ZERO
    unpriced_calls: int = 0
    unknown_usage_calls: int = 0


class Row(Figures, kw_only=True):
    day: date
    model: str | None  # None for the day's fees


class Discount(Struct):
    """An entry for the price table that would close a gap in rates."""

    percent: Decimal  # off the list price; negative for a surcharge
    model: str | None  # None for all the provider's
    since: date
    until: date | None
    toml: str


class Reconciliation(Struct, kw_only=True):
    provider: str
    source: str
    read_at: datetime
    projects: list[str]
    where: list[str]
    first_day: date
    last_day: date
    days: int
    booked_days: int  # those booked with these very figures
    total: Figures
    rows: list[Row]
    fees: dict[str, Decimal]  # the bill's, by its own names
    discounts: list[Discount]
    notes: list[str]

    @property
    def booked(self) -> bool:
        return self.booked_days == self.days

    def differs_by_more_than(self, percent: Decimal) -> bool:
        """Causes that happen to cancel still count. A cent or less never does."""
        size = sum((abs(getattr(self.total, cause)) for cause in CAUSES), ZERO)
        return size > max(abs(self.total.bill_usd) * percent / 100, Decimal("0.01"))


def added_up(rows: Iterable[Figures]) -> Figures:
    total = Figures()
    for row in rows:
        for name in Figures.__struct_fields__:
            setattr(total, name, getattr(total, name) + getattr(row, name))
    return total
