"""A cost file into rows, whole or not at all."""

import codecs
import re
import unicodedata
from collections.abc import Callable, Sequence
from datetime import timedelta, tzinfo
from decimal import Context, Decimal
from functools import cache, partial
from itertools import chain
from typing import Any, Literal

from msgspec import Struct

from spanledger.model.costs import CostRow, FileLine
from spanledger.model.errors import BadInputError
from spanledger.settings.costs import CostSettings
from spanledger.sources import focus
from spanledger.sources.costs.cloud_bill import read_cloud_bill
from spanledger.sources.costs.columns import JOIN_FIELDS, LONGEST_NAME, TIME_FIELDS, BadCellError, ColumnFinder
from spanledger.sources.costs.currency import CurrencyFinder
from spanledger.sources.costs.dates import LONGEST_RANGE, Days, Order, day_order, read_days
from spanledger.sources.costs.numbers import (
    KNOWN_CURRENCIES,
    MINUTES_IN,
    SCALED,
    Mark,
    decimal_mark,
    read_amount,
    read_currency,
    read_minutes,
    tidy,
)
from spanledger.sources.costs.totals import is_total_word, names_a_total, totals_among
from spanledger.sources.tables import Cell, Table, read_table, refuse

_ESCAPES = re.compile(r"\x1b\[[0-9;]*m|[\x00\u200b\ufeff]")
_MONEY_FIELDS = ("amount", "hourly_rate")
_PLACES = Decimal("1e-12")
_WIDE = Context(prec=60)
_ENOUGH_FAULTS = 1000
_TOTALS_NAMED = 5
_FIRST_ROWS = 20
MARKS: dict[str | None, Mark] = {"point": ".", "comma": ","}


class ReadOptions(Struct, kw_only=True, forbid_unknown_fields=True):
    columns: dict[str, str] = {}  # a field, to its column's name or number
    values: dict[str, str] = {}  # a field, to its value in every row
    currency: str | None = None  # of the rows that name none
    date_order: Order | None = None
    decimal: Literal["point", "comma"] | None = None
    sheet: str | None = None
    encoding: str | None = None
    keep_model_use: bool = False  # in a FOCUS bill


class CostFile(Struct):
    rows: list[CostRow]
    columns: dict[str, str]  # the column that each field was read from
    notes: list[str]


def read_cost_file(body: bytes, line: FileLine, options: ReadOptions, settings: CostSettings, zone: tzinfo) -> CostFile:
    finder = ColumnFinder(line, options.columns, options.values)
    table = open_table(body, lambda header: max(finder.count_known(header), focus.known_columns(header)), options)
    if focus.is_focus(table.header) and line in ("platform", "data") and "date" not in options.columns:
        file = CostFile(*read_cloud_bill(table, JOIN_FIELDS[line][0], finder, settings, options.keep_model_use))
    else:
        file = _Reader(table, line, finder, options, settings, zone).read()
    if not file.rows:
        raise BadInputError(" ".join([f"it has a header, and no rows of {line} costs below it.", *file.notes]))
    return file


def open_table(body: bytes, known: Callable[[Sequence[str]], int], options: ReadOptions) -> Table:
    try:
        codecs.lookup(options.encoding or "utf-8")
    except (LookupError, ValueError):
        raise BadInputError(f"--encoding: {options.encoding!r} is not known. Try cp1250 or shift_jis") from None
    return read_table(body, known, sheet=options.sheet, encoding=options.encoding)


class _Reader:
    """Reads a column at a time, and each distinct cell of it once."""

    def __init__(
        self,
        table: Table,
        line: FileLine,
        finder: ColumnFinder,
        options: ReadOptions,
        settings: CostSettings,
        zone: tzinfo,
    ) -> None:
        self._table, self._options, self._zone = table, options, zone
        self._key_field = JOIN_FIELDS[line][0]
        self._columns = finder.find(table)
        self._notes: list[str] = []
        self._lines: list[int] = []
        self._total_lines: list[int] = []
        self._cells: dict[str, list[Cell]] = {field: [] for field in self._columns.positions}
        self._first_rows: list[Sequence[Cell]] = []
        _refuse_scaled(table.title, "the title")
        self._take_cells(dated="date" not in finder.fixed and "from" not in finder.fixed)
        self._cells |= {field: [value] * len(self._lines) for field, value in finder.fixed.items()}
        self._faults: dict[tuple[int, str], str] = {}
        self._marks = self._decimal_marks()
        currencies = CurrencyFinder(
            table,
            self._columns,
            self._first_rows,
            given=options.currency,
            usual=settings.currency and settings.currency.upper(),
            has_column="currency" in self._cells,
            has_decimal_commas="," in self._marks.values(),
            notes=self._notes,
        )
        self._currency = cache(currencies.find)

    def read(self) -> CostFile:
        dates = [self._cells[field] for field in ("date", "from", "to") if field in self._cells]
        order = self._options.date_order or day_order(dict.fromkeys(chain(*dates)))
        read_day = partial(read_days, order=order, zone=self._zone)
        columns = [
            *(self._column(field, partial(read_day, is_end=field == "to")) for field in ("date", "from", "to")),
            *(self._column(field, partial(read_amount, mark=self._marks.get(field))) for field in _MONEY_FIELDS),
            self._minutes(),
            self._column("currency", read_currency),
            *(self._column(field, _name) for field in (self._key_field, "task")),
            self._column("trace", _trace_id),
            *(self._column(field, _name) for field in ("record", "reference")),
        ]
        rows, spoiled = [], {line for line, _ in self._faults}
        for line, values in zip(self._lines, zip(*columns, strict=True), strict=True):
            try:
                if line not in spoiled:
                    rows.append(self._row(*values))
            except BadCellError as fault:
                self._faults[line, fault.field] = fault.cause
                if len(self._faults) > _ENOUGH_FAULTS:
                    break
        positions = self._columns.positions
        if faults := sorted(self._faults.items()):
            raise refuse(
                [f"{self._table.place(line, positions.get(field))}: {cause}" for (line, field), cause in faults]
            )
        if totals := set(totals_among(rows)):
            self._total_lines += (self._lines[position] for position in totals)
            rows = [row for position, row in enumerate(rows) if position not in totals]
        for line in sorted(self._total_lines)[:_TOTALS_NAMED]:
            self._notes.append(f"{self._table.place(line).capitalize()} is a total, and is left out.")
        if (more := len(self._total_lines) - _TOTALS_NAMED) > 0:
            self._notes.append(f"So are {more:,} more.")
        return CostFile(rows, {field: self._table.header[at] for field, at in positions.items()}, self._notes)

    def _take_cells(self, dated: bool) -> None:
        positions = self._columns.positions
        appends = [(self._cells[field].append, position) for field, position in positions.items()]
        date_at = [positions[field] for field in ("date", "from") if field in positions]
        has_digit = cache(lambda cell: any(map(str.isdigit, str(cell))))
        for line, cells in self._table.rows:
            undated = not (dated and (has_digit(cells[date_at[0]]) or has_digit(cells[date_at[-1]])))
            if undated and self._is_no_cost(line, cells, dated):
                continue
            self._lines.append(line)
            if len(self._first_rows) < _FIRST_ROWS:
                self._first_rows.append(cells)
            for append, position in appends:
                append(cells[position])

    def _is_no_cost(self, line: int, cells: Sequence[Cell], dated: bool) -> bool:
        """Whether a row with no date is a total, or the units below the header."""
        first_words = [word for cell in cells for word in str(cell).split()[:1]] if dated else []
        key_at = self._columns.positions.get(self._key_field) if dated else None
        if any(map(is_total_word, (*cells, *first_words))) or (key_at is not None and names_a_total(cells[key_at])):
            self._total_lines.append(line)
            return True
        if line != self._table.header_line + 1 or any(char.isdigit() for cell in cells for char in str(cell)):
            return False
        for field, position in self._columns.positions.items():
            unit, place = tidy(cells[position]).strip("()[]"), self._table.place(line, position)
            _refuse_scaled(unit, place)
            if field in MINUTES_IN and MINUTES_IN.get(unit.lower(), MINUTES_IN[field]) != MINUTES_IN[field]:
                raise BadInputError(f"{place}: the heading says {field}, and this says {unit}: make them agree")
            if currency := KNOWN_CURRENCIES.get(unit.upper().split("/")[0]):
                self._columns.currencies[field] = currency
        self._notes.append(f"{self._table.place(line).capitalize()} has no figures, and is left out.")
        return True

    def _decimal_marks(self) -> dict[str, Mark | None]:
        """Each column's own, else that of another column."""
        fields = [field for field in (*_MONEY_FIELDS, *TIME_FIELDS) if field in self._cells]
        own = {field: MARKS.get(self._options.decimal) or decimal_mark(self._cells[field]) for field in fields}
        shown = set(filter(None, own.values()))
        shared = shown.pop() if len(shown) == 1 else None
        return {field: mark or shared for field, mark in own.items()}

    def _column(self, field: str, read: Callable[[Cell], Any]) -> list[Any]:
        """None for an empty cell, and for a bad one, whose fault is kept."""
        if (cells := self._cells.get(field)) is None:
            return [None] * len(self._lines)
        values: dict[Cell, Any] = dict.fromkeys(cells)
        causes: dict[Cell, str] = {}
        for cell in values:
            try:
                if isinstance(cell, Decimal) or cell.strip():
                    values[cell] = read(cell)
            except ValueError as error:
                causes[cell] = str(error)
                if len(causes) > _ENOUGH_FAULTS:
                    break
        if causes:
            self._faults |= {(n, field): causes[c] for n, c in zip(self._lines, cells, strict=True) if c in causes}
        return list(map(values.__getitem__, cells))

    def _minutes(self) -> list[Decimal | None]:
        fields = [field for field in TIME_FIELDS if field in self._cells]
        if len(fields := [field for field in fields if field != "duration"] or fields) > 1:
            raise BadInputError(
                f"{self._table.place(self._table.header_line)}: it has both {' and '.join(fields)}, which may be one "
                f"time or parts of it: choose with --column {fields[0]}=NAME"
            )
        field = fields[0] if fields else "minutes"
        mark, unit = self._marks.get(field), None if field == "duration" else field
        return self._column(field, lambda cell: _WIDE.quantize(read_minutes(cell, mark, unit), _PLACES))

    def _row(
        self,
        day: Days | None,
        start: Days | None,
        end: Days | None,
        amount: tuple[Decimal, str | None] | None,
        rate: tuple[Decimal, str | None] | None,
        minutes: Decimal | None,
        currency: str | None,
        *names: str | None,
    ) -> CostRow:
        if start and end:
            day = start[0], end[1]
            if not timedelta() <= end[1] - start[0] <= LONGEST_RANGE:
                raise BadCellError("to", f"{end[1]} is not in the ten years from the row's start, {start[0]}")
        elif start and not day and "to" not in self._cells:
            day = start
        elif start and not day:
            raise BadCellError("to", "the row has a from date, and no to date")
        if day is None:
            raise BadCellError("date" if "date" in self._cells else "from", "the date is empty")
        if amount is not None:
            return CostRow(*day, amount[0], self._currency("amount", amount[1], currency), minutes, *names)
        if minutes is None:
            field = next(field for field in (*TIME_FIELDS, "amount") if field in self._cells)
            raise BadCellError(field, "it is empty, or an error. Write 0 for no cost, or take the row out")
        if rate is None:
            return CostRow(*day, None, None, minutes, *names)
        cost = _WIDE.quantize(_WIDE.divide(_WIDE.multiply(minutes, rate[0]), 60), _PLACES)
        if cost.adjusted() >= 15:
            raise BadCellError("hourly_rate", f"the cost, {cost:.0f}, is past the limit of 10^15")
        return CostRow(*day, cost, self._currency("hourly_rate", rate[1], currency), minutes, *names)


def _refuse_scaled(text: str, place: str) -> None:
    if scale := SCALED.search(tidy(text)):
        raise BadInputError(f"{place}: {scale[0]!r} says that amounts are scaled. Write them in whole units")


def _name(cell: Cell) -> str | None:
    text = format(cell, "f") if isinstance(cell, Decimal) else cell
    if not (text.isascii() and text.isprintable()):
        text = " ".join(unicodedata.normalize("NFC", _ESCAPES.sub("", text)).split())
    if len(text) > LONGEST_NAME:
        raise ValueError(f"it is longer than the limit of {LONGEST_NAME} characters")
    return text.strip() or None


def _trace_id(cell: Cell) -> str:
    digits = str(cell).strip().lower().replace("-", "").removeprefix("0x")
    if not re.fullmatch("[0-9a-f]{16}|[0-9a-f]{32}", digits):
        raise ValueError(f"{str(cell)[:40]!r} is not a trace id of 32 hexadecimal digits")
    return digits.zfill(32)
