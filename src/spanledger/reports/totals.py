"""What a group of entries used and cost, and what that figure leaves out."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Literal

from msgspec import Struct

from spanledger.model.money import ZERO, dollars


class Totals(Struct, kw_only=True):
    calls: int = 0  # answered without error, the unpriced and unknown ones included
    input_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    tool_calls: int = 0
    failed_calls: int = 0
    unknown_usage_calls: int = 0
    unpriced_calls: int = 0
    cost_usd: Decimal = ZERO  # of what could be priced
    lower_bound_calls: int = 0
    stated_cost_calls: int = 0  # priced at the gateway's word, for want of a rate
    stated_cost_usd: Decimal = ZERO  # all that gateways stated, to hold against ours
    prompt_cache_saved_usd: Decimal = ZERO
    gateway_cache_hits: int = 0
    response_cache_hits: int = 0
    response_cache_misses: int = 0
    response_cache_saved_usd: Decimal = ZERO
    sampled_calls: int = 0
    possible_gaps: int = 0
    parent_cycles: int = 0
    cost_status: Literal["complete", "lower_bound", "unknown"] = "complete"


MEASURED = Totals.__struct_fields__[:-1]


def totals_of(values: Sequence[Any]) -> Totals:
    """From the values of `MEASURED`."""
    totals = Totals(**dict(zip(MEASURED, values, strict=True)))
    if totals.unpriced_calls or totals.unknown_usage_calls:
        totals.cost_status = "lower_bound" if totals.cost_usd else "unknown"
    elif totals.lower_bound_calls or totals.sampled_calls:
        totals.cost_status = "lower_bound"
    return totals


def add_up(rows: Sequence[Sequence[Any]]) -> Totals:
    """From rows that end with the values of `MEASURED`."""
    if not rows:
        return Totals()
    return totals_of([sum(row[position] for row in rows) for position in range(-len(MEASURED), 0)])


def cost_text(totals: Totals) -> str:
    if totals.cost_status == "unknown":
        return "unpriced" if totals.unpriced_calls else "unknown"
    return ("≥ " if totals.cost_status == "lower_bound" else "") + dollars(totals.cost_usd)
