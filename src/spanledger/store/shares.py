"""Sharing agents' costs among groups too many to fetch for each agent."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from spanledger.model.selection import Selection
from spanledger.store.database import Transaction, quote
from spanledger.store.query import column, where

MOST_AGENTS = 200  # each call is compared with every name


def sum_over_calls(
    transaction: Transaction, selection: Selection, per_call: Mapping[str, Decimal], by: Sequence[str]
) -> list[tuple[Any, ...]]:
    """Each group's dimensions, and the sum of what its calls' agents give a call. No sum may reach 100."""
    condition, parameters = where(selection)
    cases = " ".join(f"WHEN {quote(agent)} THEN '{each:.36f}'::DECIMAL(38, 36)" for agent, each in per_call.items())
    keys = ", ".join(map(column, by))
    query = f"""SELECT {keys}, sum(CASE agent {cases} END) FROM entries
        WHERE {condition} AND kind = 'call' AND agent IN ({", ".join(map(quote, per_call))}) GROUP BY {keys}"""
    return transaction.run(query, parameters)
