"""The operations that return a month's statement, and that close a month."""

from typing import Annotated

from msgspec import Meta, Struct, field, json

from spanledger.api.change_log import log_change
from spanledger.api.operation import operation
from spanledger.books import Books
from spanledger.errors import BadInputError, ConflictError
from spanledger.features.audit.log_file import damaged
from spanledger.features.cost_files.costs import LINES, currency_code
from spanledger.features.statement.closed import closed_views, insert_closed
from spanledger.features.statement.contents import Statement
from spanledger.features.statement.drafting import draft_from
from spanledger.features.statement.figures import amount_text
from spanledger.features.statement.issuer import Issuer
from spanledger.features.statement.margins import losing
from spanledger.features.statement.snapshots import snapshot_earlier_months, take_snapshots
from spanledger.features.statement.view import StatementView, view_of
from spanledger.model.dimensions import PERSONAL
from spanledger.model.periods import first_day_of
from spanledger.protocol.time import to_us
from spanledger.store.gaps import gaps_in
from spanledger.totals.filters import parse_sort, split_names

ALWAYS_FROZEN = ("agent", "workflow", "service")
_SORTED_BY = {name: name for name in (*LINES, "total", "tasks", "revenue", "margin", "margin_percent")} | {
    "cost": "total",
    "per_task": "cost_per_task",
    "per_success": "cost_per_successful_task",
}


class StatementQuery(Struct, kw_only=True, forbid_unknown_fields=True):
    month: str | None = None  # 2026-12, this-month or last-month; the default is this month
    by: list[str] = field(default_factory=lambda: ["agent"])
    currency: str | None = None
    live: bool = False  # show a closed month as it would be now
    where: list[str] = []  # `key=value` or `key!=value`; the statement then has no figure of anything else
    margin: bool = False  # show revenue and margin although the statement is filtered
    sort: str | None = None  # a dimension or a figure, with :asc or :desc; margin:asc puts the largest losses first


class CloseQuery(Struct, kw_only=True, forbid_unknown_fields=True):
    month: str
    # Every grouping is frozen. These, each as `a` or `a,b`, are also stored whole, so `forget` leaves their names.
    by: Annotated[list[str], Meta(max_length=20)] = []
    currencies: list[str] = []
    early: bool = False  # close the month although it has not ended


class Closed(Struct):
    already: bool
    frozen: list[tuple[str, list[str]]]  # the currency and the grouping of each statement that is stored whole
    statement: Statement


@operation("/api/statement", "read")
def build_statement(books: Books, query: StatementQuery) -> Statement:
    """Return a month's statement, with all five cost lines, and with revenue and margin if there is revenue."""
    snapshot_earlier_months(books)
    names = split_names(query.by) or ["agent"]
    with books.reading() as transaction:
        issuer = Issuer(books, transaction)
        first, view = (
            first_day_of(query.month, issuer.zone),
            view_of(transaction, names, query.where, margin=query.margin),
        )
        currency = query.currency and currency_code(query.currency)
        statement = issuer.with_previous(issuer.issue(first, view, currency, live=query.live), view)
    statement.where, statement.notes = list(filter(None, query.where)), list(dict.fromkeys(statement.notes))
    if statement.rows_have_margins:
        statement.rows_losing_money = len(losing(statement.rows))
    if names != view.by:
        _rename(statement, names)
    if query.sort:
        _sort_rows(statement, query.sort)
    return statement


@operation("/api/statement/close", "finance")
def close_month(books: Books, query: CloseQuery) -> Closed:
    """Close a month, which freezes its statement under every grouping and filter."""
    with books.writing() as transaction:
        issuer = Issuer(books, transaction)
        first = first_day_of(query.month, issuer.zone)
        currencies = list(dict.fromkeys(map(currency_code, query.currencies))) or [issuer.usual_currency]
        views = [StatementView([name]) for name in ALWAYS_FROZEN]
        for names in filter(None, (split_names([text]) for text in query.by)):
            if (view := view_of(transaction, names)) not in views:
                views.append(view)
            if people := [name for name in view.by if name in PERSONAL]:
                raise BadInputError(f"by: `forget` must be able to remove a {people[0]}, so close the month without it")
        month = issuer.month(first, currencies[0])
        if not (already := bool(closed_views(transaction, month.name))):
            if gaps := gaps_in(books.folder):
                raise ConflictError(f"{month.name} was not closed, since closing cannot be undone. {gaps[0].notice}")
            if month.times_us()[1] > to_us(issuer.now) and not query.early:
                raise ConflictError(f"{month.name} has not ended, and closing cannot be undone. To insist, add --early")
            if (inputs := issuer.inputs(first, str(issuer.zone))).log_is_damaged:
                raise damaged(f"the reviews of {month.name} cannot be proved, so it was not closed")
            for position, (currency, view) in enumerate((c, view) for c in currencies for view in views):
                statement = issuer.with_previous(
                    draft_from(transaction, inputs, issuer.month(first, currency), view), view
                )
                if statement.total is None and not statement.rows:
                    raise ConflictError(f"{month.name} has no spans and no costs, so there is nothing to close")
                statement.closed_at = issuer.now
                insert_closed(transaction, month.name, position, currency, view.by, json.encode(statement))
            if not books.is_rehearsing:  # the copy takes most of the time, and a preview shows none of it
                take_snapshots(books, transaction, month, inputs, issuer.now)
        sent = issuer.frozen(month.name, 0)
        if not already:
            total = amount_text(sent.total, sent.currency, sent.cost_status)
            log_change(transaction, f"Close {first:%B %Y} in {' and '.join(currencies)}", f"Its total is {total}.")
        return Closed(already, closed_views(transaction, month.name), sent)


def _rename(statement: Statement, names: list[str]) -> None:
    """Give each dimension the name that was asked for, such as `customer` for `label.customer`."""
    for rows in (statement.rows, statement.adjustments.rows if statement.adjustments else []):
        for position, row in enumerate(rows):
            rows[position] = dict(zip(names, map(row.pop, statement.by), strict=True)) | row
    statement.by = names


def _sort_rows(statement: Statement, sort: str) -> None:
    """Sort the groups. Those that lack the figure come next, and the unallocated and adjustment rows last."""
    key, descending = parse_sort(sort, statement.by, _SORTED_BY)
    is_name = key in statement.by
    statement.rows.sort(key=lambda row: (row[key] or "").casefold() if is_name else row[key] or 0, reverse=descending)
    statement.rows.sort(key=lambda row: (row["kind"] != "group", row[key] is None and not is_name))
