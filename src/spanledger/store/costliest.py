"""The costliest few of very many groups."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from spanledger.model.periods import PERIODS
from spanledger.model.selection import Selection
from spanledger.store.database import Transaction
from spanledger.store.query import COUNTED, aggregate, among, has_more_groups

MANY = 5000  # values of one dimension
_RANKED = "(cost_usd IS NOT NULL OR input_tokens IS NOT NULL)"


def costliest_groups(
    transaction: Transaction,
    selection: Selection,
    by: Sequence[str],
    measures: Sequence[str],
    count: int | None,
    having: Sequence[str],
) -> list[tuple[Any, ...]]:
    """What `aggregate` gives, where `having` are counts that between them cover every entry with a cost or tokens.

    Many groups with all their measures would spill to disk. So they are ranked first, and only the winners measured.
    """
    period, only = Selection(selection.since_us, selection.until_us), "true"
    dimensions = [name for name in by if name not in PERIODS] if count and count <= MANY else []
    if many := [name for name in dimensions if has_more_groups(transaction, period, [name], MANY)]:
        rank = partial(aggregate, transaction, selection, by, [], costliest=count)
        # Entries with neither cost nor tokens matter only among few groups, such as a filter may leave.
        winners = [] if selection.conditions else rank(only=_RANKED)
        if len(winners) != count:
            winners = rank(only=f"({' OR '.join(COUNTED[name] for name in having)})")
        only = " AND ".join(among(name, {row[by.index(name)] for row in winners}) for name in many)
    return aggregate(transaction, selection, by, measures, costliest=count, only=only, having=having)
