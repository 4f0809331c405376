"""When an agent's prompt, version or model changed, as its model calls tell."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, tzinfo
from itertools import groupby
from typing import Any

from msgspec import Struct

from spanledger.model.periods import from_us
from spanledger.store.invocations import FACETS

Use = Sequence[Any]  # a row of `store.invocations.facets_in_use`

_MOVED_SHARE = 0.3  # of the calls; less comes and goes by chance where an agent uses several models or prompts
_NEW_SHARE = 0.1  # for a value that was not seen before, as in a gradual roll-out
_LEAST_CALLS = 30


class Change(Struct):
    dimension: str  # one of FACETS
    before: str | None
    after: str
    time: datetime  # of the first call with the new value

    def __str__(self) -> str:
        return f"{self.dimension.replace('_', ' ')} {self.before or '(none)'} → {self.after}"


def changes_between(before: Sequence[Use], after: Sequence[Use], zone: tzinfo) -> list[Change]:
    """Both in order of time."""
    changes = []
    for position, dimension in enumerate(FACETS, start=2):
        old, new = _shares(before, position), _shares(after, position)
        gains = {value: new.get(value, 0) - old.get(value, 0) for value in old | new}
        risen = [v for v in new if v is not None and gains[v] >= (_MOVED_SHARE if v in old else _NEW_SHARE)]
        if old and risen:
            winner = max(risen, key=gains.__getitem__)
            arrived = before[0][position] != winner and old.get(winner, 0) < 1 - _MOVED_SHARE
            first_us = next(use[0] for use in (*(before if arrived else ()), *after) if use[position] == winner)
            changes.append(Change(dimension, min(old, key=gains.__getitem__), winner, from_us(first_us, zone)))
    return changes


def changes_over_time(uses: Sequence[Use], slot_us: int, origin_us: int, zone: tzinfo) -> list[Change]:
    """A value's first appearance, and its return to the lead after a roll-back."""
    slots = [list(slot) for _, slot in groupby(uses, lambda use: (use[0] - origin_us) // slot_us)]
    changes = [change for dimension in FACETS if slots for change in _marks(slots, dimension, zone)]
    return sorted(changes, key=lambda change: change.time)


def _marks(slots: list[list[Use]], dimension: str, zone: tzinfo) -> Iterator[Change]:
    position = 2 + FACETS.index(dimension)
    # An agent has one version at a time, but may use several models and prompts from the start.
    opening = _shares(slots[0][:1] if dimension == "version" else slots[0], position)
    leader = marked = next(iter(opening))
    seen = {*opening, None}
    for stretch in _stretches(slots):
        shares = _shares(stretch, position)
        top = max(shares, key=shares.__getitem__)
        took_over = top != leader and leader not in shares
        for value in shares:
            if value not in seen or (took_over and value == top and value not in (marked, None)):
                first_us = next(use[0] for use in stretch if use[position] == value)
                yield Change(dimension, leader, value, from_us(first_us, zone))
                marked = value
        seen.update(shares)
        leader = top if took_over else leader


def _stretches(slots: Iterable[list[Use]]) -> Iterator[list[Use]]:
    """Slots joined until they hold enough calls for shares to mean something."""
    stretch: list[Use] = []
    for slot in slots:
        stretch += slot
        if sum(use[1] for use in stretch) >= _LEAST_CALLS:
            yield stretch
            stretch = []
    if stretch:
        yield stretch


def _shares(uses: Iterable[Use], position: int) -> dict[Any, float]:
    calls: Counter[Any] = Counter()
    for use in uses:
        calls[use[position]] += use[1]
    total = calls.total()
    return {value: count / total for value, count in calls.items()}
