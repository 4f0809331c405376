from spanledger.api.operation import operation
from spanledger.books import Books
from spanledger.reports.agents.history import History, HistoryQuery, agent_history
from spanledger.reports.drift.report import Drift, DriftQuery, find_drift


@operation("/api/drift", "read")
def drift(books: Books, query: DriftQuery) -> Drift:
    return find_drift(books, query)


@operation("/api/agent", "read")
def history(books: Books, query: HistoryQuery) -> History:
    return agent_history(books, query)
