"""Rows that add up other rows, and so must not count again."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import accumulate

from spanledger.model.costs import CostRow
from spanledger.model.money import ZERO
from spanledger.sources.tables import Cell, simplified

_TOTAL = re.compile(
    r"(grand|sub|sous|zwischen|gesamt|end|teil)?(totals?|totaux|sum|somme|summe|ergebnis|gesamt(betrag)?)(general|ht)?"
)


def is_total_word(cell: Cell) -> bool:
    return _TOTAL.fullmatch(simplified(cell)) is not None


def names_a_total(cell: Cell) -> bool:
    """Also as a spreadsheet labels a subtotal: `back-office Total`, `Total back-office`."""
    words = str(cell).split()
    return any(map(is_total_word, (cell, *words[:1], *words[-1:])))


def totals_among(rows: Sequence[CostRow]) -> list[int]:
    """The positions of rows that are named as totals, and are the sum of all the others or of those beside them."""
    names = {key for key in {row.key for row in rows} if key and names_a_total(key)}
    if not names:
        return []
    named = [position for position, row in enumerate(rows) if row.key in names]
    sums = [ZERO, *accumulate(ZERO if row.key in names else _figure(row) for row in rows)]
    edges = [0, *named, len(rows)]
    return [
        position
        for above, position, below in zip(edges, named, edges[2:], strict=False)
        if (figure := _figure(rows[position]))
        and figure in (sums[-1], sums[position] - sums[above], sums[below] - sums[position])
    ]


def _figure(row: CostRow) -> Decimal:
    return (row.minutes or ZERO) if row.amount is None else row.amount
