from spanledger.api.operation import Nothing, operation
from spanledger.books import Books
from spanledger.reports.budgets.alerts import OpenAlerts, open_alerts
from spanledger.reports.budgets.forecast import Forecast, ForecastQuery, month_forecast
from spanledger.reports.budgets.report import Budgets, BudgetsQuery, check_budgets


@operation("/api/budgets", "read")
def budgets(books: Books, query: BudgetsQuery) -> Budgets:
    return check_budgets(books, query)


@operation("/api/forecast", "read")
def forecast(books: Books, query: ForecastQuery) -> Forecast:
    return month_forecast(books, query)


@operation("/api/alerts", "read")
def alerts(books: Books, query: Nothing) -> OpenAlerts:
    return open_alerts(books)
