"""What the terminal and the pages both say of a statement's figures."""

from decimal import Decimal

from spanledger.model.costs import LINES, Line, money
from spanledger.reports.statement.shapes import Summary


def is_partial(statement: Summary, line: Line) -> bool:
    """Whether the line is only a lower bound."""
    left_out = statement.left_out
    if line == "inference":
        calls = (
            left_out.unpriced_calls,
            left_out.unknown_usage_calls,
            left_out.lower_bound_calls,
            left_out.sampled_calls,
        )
        return statement.inference_status == "estimate" and any(calls)
    return line in left_out.minutes_without_rate or (line == "review" and left_out.runs_awaiting_review > 0)


def partial_lines(statement: Summary | None) -> list[Line]:
    """With any of them, the total and the costs per task are lower bounds too."""
    return [line for line in LINES if statement and is_partial(statement, line)]


def per_task_text(amount: Decimal | None, currency: str) -> str:
    """Cents from 1 up, and three significant digits below."""
    return "" if amount is None else money(round(amount, max(2, 2 - amount.adjusted()) if amount else 2), currency)
