from spanledger.api.operation import operation
from spanledger.books import Books
from spanledger.reports.statement.issuing import Closed, CloseQuery, StatementQuery, build_statement, close_month
from spanledger.reports.statement.shapes import Statement


@operation("/api/statement", "read")
def statement(books: Books, query: StatementQuery) -> Statement:
    return build_statement(books, query)


@operation("/api/statement/close", "admin")
def close(books: Books, query: CloseQuery) -> Closed:
    return close_month(books, query)
