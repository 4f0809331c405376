"""How amounts are written."""

from decimal import ROUND_HALF_EVEN, Decimal

ZERO = Decimal(0)
_CENT = Decimal("0.01")


def plain(amount: Decimal) -> str:
    """Every digit, with no exponent and no padding."""
    text = format(amount, "f")
    return text.rstrip("0").rstrip(".") if "." in text else text


def dollars(amount: Decimal) -> str:
    """For people: cents from a dollar up, and four significant digits below, so that a small sum is never $0.00."""
    size = abs(amount)
    step = _CENT if size >= 1 or not size else Decimal(1).scaleb(size.adjusted() - 3)
    whole, _, fraction = format(size.quantize(step, ROUND_HALF_EVEN), ",f").partition(".")
    return f"{'-' if amount < 0 else ''}${whole}.{fraction.rstrip('0'):0<2}"


def signed(amount: Decimal) -> str:
    return ("+" if amount > 0 else "") + dollars(amount)
