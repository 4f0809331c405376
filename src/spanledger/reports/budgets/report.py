"""Each budget of the settings against its spend."""

from datetime import datetime
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from spanledger.books import Books
from spanledger.model.errors import BadInputError
from spanledger.model.money import dollars
from spanledger.reports.budgets.forecast import Forecast, Spend, forecast, moment_of
from spanledger.reports.filters import Filter, select
from spanledger.settings import load_settings
from spanledger.settings.alerts import Budget
from spanledger.store.alerts import undelivered

Status = Literal["ok", "unknown", "forecast_over", "warning", "over"]


class BudgetsQuery(Struct, forbid_unknown_fields=True):
    at: str | None = None  # as things stood then; with none, now


class Standing(Struct):
    name: str
    where: list[str]
    period: str  # 2026-12 or 2026-12-15
    budget_usd: Decimal
    spent_usd: Decimal | None  # None where no call could be priced
    used_percent: float | None
    forecast_usd: Decimal | None  # at the period's end
    month_forecast_usd: Decimal | None  # the same, for a monthly budget
    calls_left_out: int
    lower_bound: bool
    status: Status

    def amount(self, usd: Decimal | None) -> str:
        return "unknown" if usd is None else "≥ " * self.lower_bound + dollars(usd)


class Fault(Struct):
    name: str
    message: str


class Budgets(Struct):
    at: datetime
    budgets: list[Standing]
    faults: list[Fault]  # budgets whose filter cannot be used; the others are still checked
    undelivered_alerts: int  # that the webhook has refused so far
    webhook_fault: str | None


def check_budgets(books: Books, query: BudgetsQuery) -> Budgets:
    """The settings are read again, so that an edited budget needs no restart."""
    try:
        settings, faults = load_settings(books.folder), []
    except BadInputError as error:
        settings, faults = books.settings, [Fault("settings", f"{error}. Those read at the start are in use")]
    forecasts: dict[tuple[str, ...], Forecast] = {}
    with books.reading() as transaction:
        now = moment_of(query.at, select(transaction, settings, Filter()))
        result = Budgets(now, [], faults, *undelivered(transaction))
        for budget in settings.budgets:
            where = (budget.where,) if isinstance(budget.where, str) else tuple(budget.where)
            try:
                if where not in forecasts:
                    selection = select(transaction, settings, Filter(where=list(where)))
                    forecasts[where] = forecast(transaction, selection, result.at)
                result.budgets.append(_standing(budget, list(where), forecasts[where]))
            except BadInputError as error:
                result.faults.append(Fault(budget.name, str(error)))
    return result


def _standing(budget: Budget, where: list[str], expected: Forecast) -> Standing:
    spend = expected.day if budget.period == "day" else expected.month
    spent = None if spend.cost_status == "unknown" else spend.spent_usd
    return Standing(
        budget.name,
        where,
        spend.period,
        budget.usd,
        spent,
        None if spent is None else float(round(100 * spent / budget.usd, 1)),
        spend.forecast_usd,
        expected.month.forecast_usd,
        spend.calls_left_out,
        spend.cost_status != "complete",
        _status(budget, spend),
    )


def _status(budget: Budget, spend: Spend) -> Status:
    if spend.spent_usd > budget.usd:
        return "over"
    if 100 * spend.spent_usd >= budget.warn_at * budget.usd:
        return "warning"
    # A day's traffic is too uneven for its forecast to be worth an alert.
    if budget.period == "month" and spend.forecast_usd is not None and spend.forecast_usd > budget.usd:
        return "forecast_over"
    return "unknown" if spend.cost_status == "unknown" else "ok"
