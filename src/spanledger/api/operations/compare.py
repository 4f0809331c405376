from spanledger.api.operation import operation
from spanledger.books import Books
from spanledger.reports.compare.other_model import OtherModel, OtherModelQuery, at_other_model
from spanledger.reports.compare.report import CompareQuery, compare
from spanledger.reports.compare.results import Comparison


@operation("/api/compare", "read")
def comparison(books: Books, query: CompareQuery) -> Comparison:
    return compare(books, query)


@operation("/api/compare/model", "read")
def other_model(books: Books, query: OtherModelQuery) -> OtherModel:
    return at_other_model(books, query)
