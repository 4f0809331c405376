"""The index of earlier spans: which batches hold a trace, and which traces may hold a call's twin.

A response key is hot when more than 100 traces share it, as when a cache or a mock repeats one reply. A look-up then
returns only some of those traces. A pin names a trace that the look-up must return all the same.
"""

from bisect import bisect
from collections.abc import Collection, Sequence
from enum import IntEnum
from operator import attrgetter

from msgspec import Struct

from spanledger.model.span import (
    CLOCK_SKEW_MS,
    INPUT_KEY_BITS,
    MOST_LOOSE_TRACES,
    SAME_MOMENT_MS,
    UNCAPPED_EMITTER_KEYS,
    WORST_SKEW_MS,
    Link,
    Standing,
    emitters_of,
)
from spanledger.store.database import Parameters, Transaction
from spanledger.store.entries import TRACE_HEX, TRACE_LIST
from spanledger.store.index_blocks import links_during, links_near, places_near
from spanledger.store.ranges import clustered

PLACE_TYPES = {"trace_id": "UUID", "batch": "BIGINT"}
LINK_TYPES = {
    "trace_id": "UUID",
    "response_key": "BIGINT",
    "id_key": "INTEGER",
    "shape_key": "INTEGER",
    "emitter_key": "UINTEGER",
    "start_ms": "BIGINT",
    "length_ms": "BIGINT",
    "outcome_key": "INTEGER",
    "service_key": "INTEGER",
    "standing": "INTEGER",
}
_PROBE_TYPES = LINK_TYPES | {"former_key": "BIGINT"}

MOST_WITH_ONE_KEY = 100
_HOUR_MS = 3_600_000
_start_of = attrgetter("start_ms")
_BY_TIME, _BY_RESPONSE, _HOT_KEY = range(3)

_OVERLAP = "near.start_ms <= probe.start_ms + probe.length_ms AND probe.start_ms <= near.start_ms + near.length_ms"
_OF_OTHER_EMITTER = f"near.emitter_key != probe.emitter_key AND {_OVERLAP}"
_RESPONSE_KEYS = "(SELECT response_key FROM {probe} UNION ALL SELECT former_key FROM {probe})"
_PROBE_AND_NEAR = """
WITH probe AS MATERIALIZED (SELECT * FROM {probe}),
near AS MATERIALIZED (SELECT * FROM {during} WHERE emitter_key != $only_emitter OR service_key != $only_service)"""
_OF_GATEWAY = f"standing = {Standing.AT_GATEWAY}"
_NEAR_END, _PROBE_END = (  # as Link.call_end_ms
    f"({side}.start_ms + {side}.length_ms - CASE WHEN {side}.{_OF_GATEWAY} THEN {WORST_SKEW_MS} ELSE 0 END)"
    for side in ("near", "probe")
)
_SAME_OUTPUT = f"""ON near.outcome_key >> {INPUT_KEY_BITS} = probe.outcome_key >> {INPUT_KEY_BITS}
    WHERE near.outcome_key >> {INPUT_KEY_BITS} > 0 AND near.service_key != probe.service_key
        AND abs({_NEAR_END} - {_PROBE_END}) <= {SAME_MOMENT_MS}"""
_MATCHES_BY_TIME = (
    f"near JOIN probe USING (id_key) WHERE {_OF_OTHER_EMITTER}",
    f"near JOIN probe USING (shape_key) WHERE {_OF_OTHER_EMITTER}",
    f"near JOIN probe USING (outcome_key) WHERE near.service_key != probe.service_key AND {_OVERLAP}",
    f"near JOIN probe {_SAME_OUTPUT} AND probe.{_OF_GATEWAY}",
    f"near JOIN probe {_SAME_OUTPUT} AND near.{_OF_GATEWAY}",
)
_MIDDLE = "{call}.start_ms + {call}.length_ms // 2"
_SKEW = f"""CASE {{call}}.standing WHEN {Standing.AT_GATEWAY} THEN {CLOCK_SKEW_MS}
    WHEN {Standing.EXPORTED} THEN {{call}}.length_ms // 2 ELSE 0 END"""
# A lone roll-up and a loose call of its time. `{rollup}` and `{call}` are `near` and `probe`, in either order.
_LONE_AND_LOOSE = f"""
(SELECT * FROM {{during}} WHERE standing IS NOT NULL) AS near, {{probe}} AS probe
WHERE {{rollup}}.standing = {Standing.LONE_ROLLUP} AND {{call}}.standing > {Standing.LONE_ROLLUP}
    AND ({{call}}.standing > {Standing.LOOSE} OR near.service_key = probe.service_key)
    AND {_MIDDLE} + {_SKEW} >= {{rollup}}.start_ms
    AND {_MIDDLE} - {_SKEW} <= {{rollup}}.start_ms + {{rollup}}.length_ms"""
# Twice as many as counting needs, since a call's link stays when its standing changes.
_SOME_OF_EACH = f"""SELECT own, other FROM (
    SELECT own, other, row_number() OVER (PARTITION BY own, since_ms, service ORDER BY other) AS place FROM (
        SELECT DISTINCT probe.trace_id AS own, near.trace_id AS other, probe.start_ms AS since_ms,
            probe.service_key AS service FROM {{pairs}}
    )) WHERE place <= {2 * MOST_LOOSE_TRACES}"""
_LINKED_TRACES = f"""{_PROBE_AND_NEAR}
SELECT {TRACE_HEX}, way FROM (
    SELECT trace_id, CASE WHEN place > {MOST_WITH_ONE_KEY} THEN {_HOT_KEY} ELSE {_BY_RESPONSE} END AS way FROM (
        SELECT trace_id, row_number() OVER (PARTITION BY response_key) AS place
        FROM {{keyed}} WHERE response_key IN {_RESPONSE_KEYS.format(probe="probe")}
    ) WHERE place <= {MOST_WITH_ONE_KEY + 1}
    {" ".join(f"UNION SELECT near.trace_id, {_BY_TIME} FROM {match}" for match in _MATCHES_BY_TIME)}
)"""
_OF_OTHER_TRACE = "near.trace_id != probe.trace_id"
_MATCHES = (
    *(
        f"{{keyed}} AS near JOIN probe ON near.response_key = probe.{key} WHERE true"
        for key in ("response_key", "former_key")
    ),
    *_MATCHES_BY_TIME,
)
_MATCHED = " UNION ALL ".join(f"SELECT probe.trace_id AS trace_id FROM {m} AND {_OF_OTHER_TRACE}" for m in _MATCHES)
_LINKED_TO_OTHERS = f"{_PROBE_AND_NEAR} SELECT DISTINCT {TRACE_HEX} FROM ({_MATCHED})"

# For each key, return its earliest traces and its latest pins, up to the cap. Uncapped links are exempt from the cap.
# So are the traces that a failed settlement left in the index, which cannot be loaded yet.
_FEW_OF_EACH_RESPONSE = f"""
SELECT {TRACE_HEX} FROM (
    SELECT trace_id, is_exempt,
        row_number() OVER (PARTITION BY response_key, is_exempt, is_pin ORDER BY first_ms, trace_id) AS place
    FROM (
        SELECT response_key, trace_id, start_ms < 0 AS is_pin, min(start_ms) AS first_ms,
            emitter_key IN {UNCAPPED_EMITTER_KEYS}
                OR trace_id IN (SELECT trace_id FROM trace_batches WHERE batch > $last) AS is_exempt
        FROM {{keyed}} WHERE response_key IN {_RESPONSE_KEYS}
        GROUP BY response_key, trace_id, is_pin, is_exempt
    )
) WHERE is_exempt OR place <= {MOST_WITH_ONE_KEY}"""


class Verdict(IntEnum):
    """What a hot response id stands for. A pin stores it in `emitter_key`, where 2 and 3 have another meaning."""

    ONE_CALL = 0
    REUSED = 1  # different calls have it, so it does not identify one
    ONLY_HITS = 4  # all its spans are answers from a gateway's cache


class Pin(Struct, frozen=True):
    """A pin makes look-ups return this trace even though the response key is hot."""

    response_key: int
    trace_id: str
    verdict: Verdict


class TraceInBatch(Struct, gc=False):
    trace_id: str
    batch: int


def places_of(transaction: Transaction, traces: Collection[str], last_batch: int | None = None) -> dict[int, set[str]]:
    """Return the batches that hold these traces, each with the traces that it holds.

    The search ends at `last_batch`. That is by default the last one settled, as the index may be ahead of the entries.
    """
    if not traces:
        return {}
    last = transaction.settled_batch() if last_batch is None else last_batch
    chosen = f"{places_near(transaction, traces)} WHERE trace_id IN {TRACE_LIST} AND batch <= {last}"
    return _places(transaction, chosen, {"traces": ",".join(traces)})


def count_places(transaction: Transaction, traces: Collection[str], last_batch: int) -> dict[str, int]:
    """Return how many batches hold each of these traces."""
    query = f"""SELECT {TRACE_HEX}, count(DISTINCT batch) FROM {places_near(transaction, traces)}
        WHERE trace_id IN {TRACE_LIST} AND batch <= {last_batch} GROUP BY trace_id"""
    return dict(transaction.run(query, {"traces": ",".join(traces)}))


def places_between(transaction: Transaction, after_batch: int, last_batch: int) -> dict[int, set[str]]:
    return _places(transaction, f"trace_batches WHERE batch > {after_batch} AND batch <= {last_batch}")


def count_unindexed_traces(transaction: Transaction) -> int:
    query = "SELECT count(DISTINCT trace_id) FROM entries ANTI JOIN trace_batches USING (trace_id)"
    return int(transaction.run(query)[0][0])


def _places(transaction: Transaction, chosen: str, parameters: Parameters = ()) -> dict[int, set[str]]:
    places: dict[int, set[str]] = {}
    for batch, trace_id in transaction.run(f"SELECT batch, {TRACE_HEX} FROM {chosen}", parameters):
        places.setdefault(batch, set()).add(trace_id)
    return places


def booked_spans(transaction: Transaction, traces: Collection[str]) -> list[tuple[str, int]]:
    """Return the trace id and span id of each of these traces' entries."""
    query = f"SELECT {TRACE_HEX}, span_id FROM entries WHERE trace_id IN {TRACE_LIST}"
    return transaction.run(query, {"traces": ",".join(traces)}) if traces else []


def batches_with_entries(transaction: Transaction, batches: Collection[int]) -> list[int]:
    """Return those of the batches that hold a trace which has entries."""
    if not batches:
        return []
    query = f"""SELECT DISTINCT batch FROM trace_batches WHERE batch IN ({", ".join(map(str, batches))})
        AND trace_id IN (SELECT trace_id FROM entries) ORDER BY batch"""
    return [batch for (batch,) in transaction.run(query)]


def hours_with_calls(
    transaction: Transaction, service_keys: Collection[int], since_ms: int, until_ms: int
) -> list[tuple[int, int]]:
    """Return each service's key with each hour, counted from 1970, in which one of its calls ended."""
    query = f"""SELECT DISTINCT service_key, (start_ms + length_ms) // {_HOUR_MS} FROM links
        WHERE service_key IN ({", ".join(map(str, service_keys))})
            AND start_ms < $until AND start_ms + length_ms >= $since"""
    return transaction.run(query, {"since": since_ms, "until": until_ms})


def add_places(transaction: Transaction, places: Sequence[TraceInBatch]) -> None:
    if places:
        with transaction.rows(places, PLACE_TYPES) as table:
            transaction.run(f"INSERT INTO trace_batches SELECT * FROM {table}")


def drop_traces(transaction: Transaction, traces: Collection[str], after_batch: int = 0) -> None:
    if traces:
        query = f"DELETE FROM trace_batches WHERE trace_id IN {TRACE_LIST} AND batch > {after_batch}"
        transaction.run(query, {"traces": ",".join(traces)})


def add_pins(transaction: Transaction, pins: Collection[Pin], batch: int) -> None:
    """Store each pin as a link with `start_ms = -batch`, which no real link has."""
    links = [Link(pin.trace_id, pin.response_key, None, None, pin.verdict, -batch, 0) for pin in pins]
    add_links(transaction, links, batch)


def add_links(transaction: Transaction, links: Sequence[Link], batch: int) -> None:
    if links:
        with transaction.rows(links, LINK_TYPES) as table:
            _add_links(transaction, table, batch)


def _add_links(transaction: Transaction, table: str, batch: int) -> None:
    columns = {name: name for name in LINK_TYPES} | ({"batch": str(batch)} if transaction.key_files else {})
    transaction.run(f"INSERT INTO links ({', '.join(columns)}) SELECT {', '.join(columns.values())} FROM {table}")


def _with_responses(transaction: Transaction, links: Sequence[Link]) -> str:
    def keys(with_former: bool) -> list[int]:
        found = [link.response_key for link in links] + ([link.former_key for link in links] if with_former else [])
        return [key for key in found if key is not None]

    return links_near(transaction, keys)


def _during(transaction: Transaction, links: Sequence[Link]) -> tuple[str, dict[str, int]]:
    """Return the stored links of these links' times, which are taken an hour at a time."""
    in_order, hours, first = sorted(links, key=_start_of), [], 0
    while first < len(in_order):
        since = in_order[first].start_ms
        end = bisect(in_order, since + _HOUR_MS, first, key=_start_of)
        hours.append((since, max([link.start_ms + link.length_ms for link in in_order[first:end]]) + 1))
        first = end
    return links_during(transaction, clustered(hours, _HOUR_MS))


def _senders(links: Sequence[Link]) -> dict[str, int]:
    emitters, services = emitters_of(links), {link.service_key for link in links if link.service_key is not None}
    return {
        "only_emitter": emitters.pop() if len(emitters) == 1 else -1,
        "only_service": services.pop() if len(services) == 1 else -1,
    }


def verdicts_of(transaction: Transaction, keys: Collection[int], last_batch: int) -> dict[int, Verdict]:
    """Return what each hot key's latest pin says, up to this batch."""
    query = f"""SELECT response_key, emitter_key FROM {links_near(transaction, lambda _: keys)}
        WHERE start_ms < 0 AND start_ms >= $since AND response_key IN ({", ".join(map(str, keys))})
        GROUP BY response_key, emitter_key ORDER BY min(start_ms) DESC"""
    return {key: Verdict(verdict) for key, verdict in transaction.run(query, {"since": -last_batch})}


def traces_with_response(transaction: Transaction, links: Sequence[Link]) -> set[str]:
    """Return every trace that has one of these links' response keys, even a hot one."""
    with transaction.rows(links, _PROBE_TYPES) as table:
        query = f"""SELECT DISTINCT {TRACE_HEX} FROM {_with_responses(transaction, links)}
            WHERE response_key IN {_RESPONSE_KEYS.format(probe=table)}"""
        return {trace_id for (trace_id,) in transaction.run(query)}


def linked_traces(
    transaction: Transaction,
    links: Sequence[Link],
    last_batch: int | None = None,
    *,
    add_to: int | None = None,
    are_new: bool = True,
) -> set[str]:
    """Return the traces with a stored link that matches one of these. `last_batch` is as for `places_of`.

    With `add_to`, also store the links as those of that batch. Only new loose calls lead to the roll-ups of their time,
    since a roll-up is what they change.
    """
    if not links:
        return set()
    keyed, (during, times) = _with_responses(transaction, links), _during(transaction, links)
    with transaction.rows(links, _PROBE_TYPES) as table:
        rows = transaction.run(_LINKED_TRACES.format(probe=table, keyed=keyed, during=during), times | _senders(links))
        if any(way == _HOT_KEY for _, way in rows):
            last = transaction.settled_batch() if last_batch is None else last_batch
            rows = [row for row in rows if row[1] == _BY_TIME]
            rows += transaction.run(_FEW_OF_EACH_RESPONSE.format(probe=table, keyed=keyed), {"last": last})
        rows += _by_standing(transaction, links, "other", to_rollups=are_new)
        if add_to is not None:
            _add_links(transaction, table, add_to)
    return {row[0] for row in rows}


def _by_standing(transaction: Transaction, links: Sequence[Link], side: str, *, to_rollups: bool) -> list[tuple[str]]:
    """Match lone roll-ups with loose calls. Return the traces of one side: the links' `own`, or the `other`."""
    standing = [link for link in links if link.standing]
    rollups = [link for link in standing if link.standing is Standing.LONE_ROLLUP]
    calls = [link for link in standing if link.standing is not Standing.LONE_ROLLUP] if to_rollups else []
    found = []
    for probe, sides in (rollups, {"rollup": "probe", "call": "near"}), (calls, {"rollup": "near", "call": "probe"}):
        if not probe:
            continue
        during, times = _during(transaction, probe)
        wanted = f"standing {'>' if probe is rollups else '='} {Standing.LONE_ROLLUP}"
        if not transaction.run(f"SELECT 1 FROM {during} WHERE {wanted} LIMIT 1", times):
            continue
        with transaction.rows(probe, LINK_TYPES) as table:
            pairs = _LONE_AND_LOOSE.format(during=during, probe=table, **sides)
            every = f"SELECT probe.trace_id AS own, near.trace_id AS other FROM {pairs}"
            matches = _SOME_OF_EACH.format(pairs=pairs) if probe is rollups else every
            query = f"SELECT DISTINCT {TRACE_HEX} FROM (SELECT {side} AS trace_id FROM ({matches}) WHERE own != other)"
            found += transaction.run(query, times)
    return found


def linked_to_others(transaction: Transaction, links: Sequence[Link]) -> set[str]:
    """Return the traces of those of these links that match a stored link of another trace."""
    if not links:
        return set()
    keyed, (during, times) = _with_responses(transaction, links), _during(transaction, links)
    with transaction.rows(links, _PROBE_TYPES) as table:
        query = _LINKED_TO_OTHERS.format(probe=table, keyed=keyed, during=during)
        rows = transaction.run(query, times | _senders(links))
    return {trace_id for (trace_id,) in rows + _by_standing(transaction, links, "own", to_rollups=True)}
