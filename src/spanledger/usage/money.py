"""Parses amounts, and writes them for other programs. `present` writes them for people."""

from decimal import Context, Decimal, InvalidOperation

ZERO = Decimal(0)
MAX_STATED_USD = 10**6  # for one call; more is a fault
_STRICT = Context(traps=[InvalidOperation])  # raise, whatever the application's own decimal context allows


def parse_decimal(text: str) -> Decimal:
    """Parse a JSON or TOML number without going through a float. Raise ValueError if it is not one."""
    try:
        return Decimal(text, _STRICT)
    except InvalidOperation:
        raise ValueError(f"cannot read {text[:40]!r} as a number") from None


def bounded(amount: Decimal, limit: int) -> Decimal:
    """Raise ValueError beyond the limit.

    Return zero for a tiny amount: written out, `1e-999999999` fills a gigabyte.
    """
    if not amount.is_finite() or amount.copy_abs() >= limit:
        raise ValueError(f"{str(amount)[:40]} is not an amount")
    return amount if amount and amount.adjusted() > -20 else ZERO


def plain(amount: Decimal) -> str:
    """Write every digit, with no exponent and no trailing zeros."""
    text = format(amount, "f")
    return text.rstrip("0").rstrip(".") if "." in text else text


def stated_amount(amount: Decimal) -> Decimal | None:
    """Round a cost that was sent as a float to the places that are stored. A stated 0 does not mean free."""
    return amount.quantize(Decimal("1e-12")).normalize() + 0 or None
