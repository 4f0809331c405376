"""Sharing amounts among groups, so that the parts add up to the cent."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from decimal import ROUND_FLOOR, ROUND_HALF_UP, Decimal
from typing import Any

from spanledger.model.money import ZERO

Group = tuple[str | None, ...]
Usage = dict[Group, Sequence[Any]]  # each group's measures, the one to split by first

CENT = Decimal("0.01")
_NOISE = Decimal("1e-20")  # what division leaves behind must not decide a rounding


class Split:
    """One line on its way to the groups. Its total never depends on them."""

    def __init__(self) -> None:
        self.total: Decimal | None = None
        self.parts: dict[Group, Decimal] = defaultdict(Decimal)
        self.unallocated: dict[str | None, Decimal] = defaultdict(Decimal)

    def add(self, amount: Decimal, usage: Usage | None, key: str | None = None) -> None:
        """Shared by the first measure that is not 0 in all groups, else evenly. With no usage, it joins nothing."""
        self.total = (self.total or ZERO) + amount
        if not usage:
            self.unallocated[key] += amount
        elif len(usage) == 1:
            self.parts[next(iter(usage))] += amount
        else:
            weights = next((column for column in zip(*usage.values(), strict=True) if any(column)), [1] * len(usage))
            each = amount / sum(weights)
            for group, weight in zip(usage, weights, strict=True):
                if weight:
                    self.parts[group] += each * weight

    def rounded(self, *, fine: bool = False) -> tuple[Decimal | None, dict[Group | None, Decimal]]:
        """The total and its parts, with what joins nothing under None.

        Each part is rounded down, and the cents that are left go to the largest remainders. With `fine`, a total
        below 1 keeps four significant digits, so that a few calls never seem free.
        """
        if self.total is None:
            return None, {}
        exact = self.total.quantize(_NOISE)
        step = Decimal(1).scaleb(max(exact.adjusted() - 3, -12)) if fine and 0 < abs(exact) < 1 else CENT
        total = exact.quantize(step, ROUND_HALF_UP) + 0
        parts: dict[Group | None, Decimal] = {group: part.quantize(_NOISE) for group, part in self.parts.items()}
        if self.unallocated:
            parts[None] = sum(self.unallocated.values(), ZERO).quantize(_NOISE)
        floors = {group: part.quantize(step, ROUND_FLOOR) + 0 for group, part in parts.items()}
        left = int((total - sum(floors.values())) / step)
        for group in sorted(parts, key=lambda group: (floors[group] - parts[group], repr(group)))[:left]:
            floors[group] += step
        return total, floors


def usage_by_key(rows: Iterable[Sequence[Any]], dimensions: int) -> dict[str, Usage]:
    """From rows of a key, the groups' dimensions and the measures."""
    found: dict[str, Usage] = defaultdict(dict)
    for row in rows:
        if row[0] is not None:
            add_usage(found[row[0]], tuple(row[1 : dimensions + 1]), row[dimensions + 1 :])
    return dict(found)


def add_usage(usage: Usage, group: Group, measures: Sequence[Any]) -> None:
    known = usage.get(group)
    usage[group] = measures if known is None else [a + b for a, b in zip(known, measures, strict=True)]


class Names:
    """Finds a name as spans have it, else the only one that differs from it in nothing but case."""

    def __init__(self, usages: Mapping[str, Usage]) -> None:
        self._usages = usages
        self._alike: dict[str, list[str]] = defaultdict(list)
        for name in usages:
            self._alike[folded(name)].append(name)

    def usage(self, name: str | None) -> Usage | None:
        if name is None or name in self._usages:
            return None if name is None else self._usages[name]
        alike = self._alike.get(folded(name), [])
        return self._usages[alike[0]] if len(alike) == 1 else None


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
