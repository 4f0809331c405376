"""Narrows a look-up in the index to the few blocks that can match, so that it does not read all history.

A block is the rows of `links` and `trace_batches` for a range of settled batches. `store.key_files` says which blocks
have a response key or a trace, and `index_blocks` has the times of each. Rows after the last block are always read.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from xxhash import xxh3_64_intdigest as digest

from spanledger.store.database import Transaction, once_per_snapshot
from spanledger.store.entries import TRACE_HEX
from spanledger.store.key_files import KeyFiles
from spanledger.store.ranges import FIRST, LAST, Range, widened, within

BLOCK_ROWS = 400_000  # some 700,000 spans, and 2 ms to read
_MOST_SCANS = 6


class _Block(NamedTuple):
    until_batch: int  # not included
    first_ms: int | None  # these two bound the links that can match by time
    last_ms: int | None
    file: str


@once_per_snapshot
def _blocks(transaction: Transaction) -> list[_Block]:
    if transaction.key_files is None:
        return []
    return list(map(_Block._make, transaction.run("FROM index_blocks ORDER BY until_batch")))


@once_per_snapshot
def _has_links_of_format_7(transaction: Transaction) -> bool:
    return bool(transaction.run("SELECT 1 FROM links WHERE batch < 0 LIMIT 1"))


def _key_of_trace(trace_id: str) -> int:
    return digest(trace_id.encode()) >> 24


def places_near(transaction: Transaction, traces: Collection[str]) -> str:
    """Return a part of `trace_batches` that has all the rows of these traces."""
    return _with_keys(transaction, "trace_batches", lambda _: list(map(_key_of_trace, traces)))


def links_near(transaction: Transaction, keys: Callable[[bool], Collection[int]]) -> str:
    """Return a part of `links` that has all the rows with some response keys.

    `keys` is told whether the ledger has links of format 7, and is called only if there are blocks to search.
    """
    return _with_keys(transaction, "links", keys)


def links_during(transaction: Transaction, periods_ms: Sequence[Range]) -> tuple[str, dict[str, int]]:
    """Return the rows of `links` that can match by time in these periods, with the parameters that the SQL needs."""
    blocks = _blocks(transaction)
    overlapping = {
        number
        for number, (_, first, last, _) in enumerate(blocks)
        if first is not None and any(first < until and since <= (last or 0) for since, until in periods_ms)
    }
    tests, bounds = [], dict[str, int]()
    for number, (since, until) in enumerate(periods_ms):
        tests.append(f"start_ms < $until{number} AND start_ms + length_ms >= $since{number}")
        bounds |= {f"since{number}": since, f"until{number}": until}
    return f"(SELECT * FROM {_part('links', blocks, overlapping)} WHERE {' OR '.join(tests)})", bounds


def _with_keys(transaction: Transaction, table: str, keys: Callable[[bool], Collection[int]]) -> str:
    if not (blocks := _blocks(transaction)) or transaction.key_files is None:
        return table
    has_former = table == "links" and _has_links_of_format_7(transaction)
    found, unread = transaction.key_files.blocks_with({block.file for block in blocks}, keys(has_former))
    return _part(table, blocks, found | {number for number, block in enumerate(blocks) if block.file in unread})


def _part(table: str, blocks: Sequence[_Block], chosen: Collection[int]) -> str:
    if not blocks:
        return table
    bounds = [FIRST, *(block.until_batch for block in blocks), LAST]
    ranges = [(bounds[number], bounds[number + 1]) for number in sorted({*chosen, len(blocks)})]
    return within(table, "batch", widened(ranges, _MOST_SCANS))


def drop_unusable_blocks(transaction: Transaction, files: KeyFiles) -> None:
    """Drop the blocks from the first whose file is lost or damaged, so that they are made again."""
    blocks = _blocks(transaction)
    sound = {name for name in {block.file for block in blocks} if files.is_sound(name)}
    if lost := [block.until_batch for block in blocks if block.file not in sound]:
        transaction.run(f"DELETE FROM index_blocks WHERE until_batch >= {min(lost)}")


def files_in_use(transaction: Transaction) -> set[str]:
    return {block.file for block in _blocks(transaction)}


def add_block(transaction: Transaction, files: KeyFiles) -> bool:
    """Make a block of the next settled rows, if there are enough. Return whether there were."""
    blocks = _blocks(transaction)
    since = blocks[-1].until_batch if blocks else FIRST
    rest = [
        within(name, "batch", [(since, transaction.settled_batch() + 1)], "batch")
        for name in ("links", "trace_batches")
    ]
    [(until,)] = transaction.run(f"""SELECT min(batch) + 1 FROM (
        SELECT batch, sum(count(*)) OVER (ORDER BY batch) AS so_far FROM ({" UNION ALL ".join(rest)}) GROUP BY batch
        ) WHERE so_far >= {BLOCK_ROWS}""")
    if until is None:
        return False
    import numpy

    links, places = (within(name, "batch", [(since, until)]) for name in ("links", "trace_batches"))
    traces = transaction.column(f"SELECT DISTINCT {TRACE_HEX} FROM {places}")
    responses = transaction.column(f"SELECT response_key FROM {links} WHERE response_key IS NOT NULL")
    keys = numpy.concatenate([responses, numpy.fromiter(map(_key_of_trace, traces), numpy.int64)])
    earlier = blocks[-1].file if blocks and files.has_room(blocks[-1].file) else None
    name = files.write(keys, len(blocks), earlier)
    transaction.run("UPDATE index_blocks SET file = ? WHERE file = ?", [name, earlier])
    transaction.run(
        f"""INSERT INTO index_blocks SELECT {until}, min(start_ms), max(start_ms + length_ms), ? FROM {links}
            WHERE coalesce(id_key, shape_key, outcome_key, standing) IS NOT NULL""",
        [name],
    )
    return True
