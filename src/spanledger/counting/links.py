"""Links find the traces that must be counted together. The hashes are a stored format.

Whenever a counting rule could match spans of two traces, their links must match too. Extra matches are harmless.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from operator import attrgetter

from xxhash import xxh3_64_intdigest as digest

from spanledger.counting.batch_sums import is_gateway_s_sum, times_of_reports
from spanledger.counting.detached import service_of, services_of, standings_in
from spanledger.counting.exports import slack_of_export
from spanledger.counting.gateways import (
    FEWEST_TELLING_TOKENS,
    WORST_SKEW_NS,
    is_named_like_a_proxy,
    may_be_gateway,
    outcome_of,
    uncached_outcome_of,
)
from spanledger.counting.hosted import turn_links
from spanledger.counting.sources import slack_of
from spanledger.counting.span_ids import repeats_ids, with_unique_ids
from spanledger.counting.tree import Trace
from spanledger.counting.twins import (
    CLOCK_SLACK_NS,
    LONGEST_STREAM_NS,
    awaits_stream_log,
)
from spanledger.counting.union_find import UnionFind
from spanledger.model.coding import conversation_of
from spanledger.model.imported import BATCH_SUM, SOURCE_OF_EXPORT
from spanledger.model.span import (
    CLOCK_SKEW_MS,
    INPUT_KEY_BITS,
    SAME_MOMENT_MS,
    SHORT_KEY_MASK,
    UNCAPPED_EMITTER_KEYS,
    Link,
    Span,
    Standing,
    emitters_of,
)
from spanledger.usage.model_names import bare_model

_STREAM_LOG, _STREAM_REQUEST = 0, 1  # used as emitter keys, so that a log matches only requests
_SUM_OF_RESULTS, _SUM_AT_GATEWAY, _BATCH_KEY = 4, 5, 0  # likewise
_OUTPUT_KEYS = 1023
_middle_of = attrgetter("middle_ms")
_ROUNDING_MS = 3  # the most by which the middle of a link is not that of its span


def links_of(trace: Trace, earlier: Trace | None = None) -> list[Link]:
    """Return the links of a trace, or only those that its `earlier` version lacks."""
    spans = [span for key, span in trace.items() if earlier.get(key) is not span] if earlier else trace.values()
    unique = with_unique_ids(trace)
    standings, lost = standings_in(unique), []
    if earlier and (before := standings_in(old := with_unique_ids(earlier))):
        # A call that is no longer loose may free a roll-up of its doubt.
        lost = [(old[id], was) for id, was in before.items() - standings.items() if was is not Standing.LONE_ROLLUP]
        standings = dict(standings.items() - before.items())
    if not standings and not lost:
        return links_of_spans(spans, standings)
    # A new call's own link carries its standing. Any other needs a link of its own.
    new = () if repeats_ids(trace) else (span for span in spans if span.role == "call" and span.span_id in standings)
    carried = {span.span_id: standings.pop(span.span_id) for span in new if service_of(span) == span.origin.service}
    others = [*((unique[span_id], standing) for span_id, standing in standings.items()), *lost]
    return [*links_of_spans(spans, carried), *(link for each in others for link in _standing_links(*each))]


def _standing_links(span: Span, standing: Standing) -> list[Link]:
    slack_ms = _ROUNDING_MS + (slack_of_export(span) // 10**6 if standing is Standing.EXPORTED else 0)
    slack_ms += CLOCK_SKEW_MS * (standing is Standing.AT_GATEWAY)
    start_ms = span.start_ns // 10**6 - slack_ms
    length_ms = span.end_ns // 10**6 + slack_ms - start_ms
    return [
        Link(span.trace_id, None, None, None, 0, start_ms, length_ms, None, service_key_of(service), None, standing)
        for service in (services_of(span) if standing is Standing.LONE_ROLLUP else [service_of(span)])
    ]


def links_of_spans(spans: Iterable[Span], standings: Mapping[int, Standing]) -> list[Link]:
    links: list[Link] = []
    conversations: set[tuple[str, str]] = set()
    for span in spans:
        if span.origin.coding_tool and (pair := (span.trace_id, conversation_of(span))) not in conversations:
            conversations.add(pair)
            links.append(_conversation_link(span))
        if span.hosted is not None:
            links += turn_links(span)
        usage = span.usage
        if span.role != "call" and usage is None and not span.unmetered:
            continue
        origin, response_id = span.origin, span.response_id
        if origin.emitter == BATCH_SUM:
            start_ms, last_ms = (time_ns // 10**6 for time_ns in times_of_reports(span))
            length_ms = last_ms - start_ms + 1
            links.append(Link(span.trace_id, None, None, _BATCH_KEY, _SUM_OF_RESULTS, start_ms, length_ms))
            continue
        if span.tier and is_gateway_s_sum(span):
            links.append(Link(span.trace_id, None, None, _BATCH_KEY, _SUM_AT_GATEWAY, span.start_ns // 10**6, 0))
        emitter, service, service_key, is_proxy = _origin_keys(origin.emitter, origin.service)
        tokens = 0 if usage is None else (usage.input_tokens or 0) + 1
        response_key = former_key = id_key = shape_key = outcome_key = None
        if response_id is not None:
            encoded = response_id.encode()
            response_key, id_key = response_key_of(response_id), digest(encoded, service) & SHORT_KEY_MASK
            if usage is not None:
                former_key = digest(encoded, tokens * 1_000_003 + (usage.output_tokens or 0)) >> 24
        if origin.coding_tool == "codex":  # its spans name no model, and no conversation until the turn ends
            shape_key = (_model_key(origin.coding_tool, 0) ^ tokens) & SHORT_KEY_MASK
        elif span.model is not None:
            shape_key = (_model_key(span.model, service) ^ tokens) & SHORT_KEY_MASK
        if (outcome := outcome_of(span)) is not None:
            outcome_key = _outcome_key(outcome)
        slack_ns, standing = 0, standings.get(span.span_id) if standings else None
        if span.at_gateway or is_proxy:
            slack_ns = WORST_SKEW_NS
            if usage is not None and usage.output_tokens and may_be_gateway(span):
                standing = Standing.AT_GATEWAY
        if origin.source == "events":  # it may repeat a span of its own emitter, so it counts as another
            emitter, slack_ns = emitter ^ 1, max(slack_ns, slack_of(span))
        elif origin.emitter in SOURCE_OF_EXPORT:  # its twin may be in any service, so its export counts as another
            service_key, slack_ns = emitter >> 1, max(slack_ns, slack_of_export(span))
        start_ms = (span.start_ns - slack_ns) // 10**6
        length_ms = (span.end_ns + slack_ns + CLOCK_SLACK_NS) // 10**6 - start_ms
        links.append(
            Link(
                span.trace_id,
                response_key,
                id_key,
                shape_key,
                emitter,
                start_ms,
                length_ms,
                outcome_key,
                service_key,
                former_key,
                standing,
            )
        )
        if origin.source == "files" and response_id is not None:
            continue  # the id finds a twin that leaves out the cache
        has_cache = usage is not None and (usage.cache_read_tokens or usage.cache_write_tokens)
        if has_cache and shape_key is not None and (uncached := uncached_outcome_of(span)):
            shape_key, outcome_key = (shape_key ^ tokens ^ (uncached[0] + 1)) & SHORT_KEY_MASK, _outcome_key(uncached)
            links.append(
                Link(span.trace_id, None, None, shape_key, emitter, start_ms, length_ms, outcome_key, service_key)
            )
        if not span.parent_id:
            stream = (emitter ^ service) & SHORT_KEY_MASK
            if span.ends_stream:
                before = LONGEST_STREAM_NS // 10**6
                links.append(
                    Link(span.trace_id, None, None, stream, _STREAM_LOG, start_ms - before, before + length_ms)
                )
            elif awaits_stream_log(span):
                links.append(Link(span.trace_id, None, None, stream, _STREAM_REQUEST, start_ms, 0))
    return links


def _conversation_link(span: Span) -> Link:
    """Link a trace to all the others of a coding agent's conversation, however many they are."""
    key = response_key_of(f"conversation {conversation_of(span)}")
    return Link(span.trace_id, key, None, None, UNCAPPED_EMITTER_KEYS[0], span.start_ns // 10**6, 0)


def _outcome_key(outcome: tuple[int, int] | str) -> int:
    """The output's bits are 0 if it is too small to tell anything alone."""
    if isinstance(outcome, str):
        return _name_key(outcome) % (1 << INPUT_KEY_BITS)
    input, output = outcome
    output_key = output % _OUTPUT_KEYS + 1 if output >= FEWEST_TELLING_TOKENS else 0
    return output_key << INPUT_KEY_BITS | (input + output * 1021) % (1 << INPUT_KEY_BITS)


def response_key_of(response_id: str) -> int:
    """With 40 bits, nearly every settlement of a large ledger would match some old trace by chance."""
    return digest(response_id.encode()) >> 16


def service_key_of(service: str | None) -> int:
    return _origin_keys("", service)[2]


def group_linked_traces(links: Sequence[Link]) -> UnionFind[str]:
    """Group the traces whose links would match in the store. A group may be larger than it needs to be."""
    groups = UnionFind[str]()
    owners: dict[int, str] = {}
    for link in links:
        if link.response_key is not None and owners.setdefault(link.response_key, link.trace_id) != link.trace_id:
            groups.join(owners[link.response_key], link.trace_id)
    for side, keys in ("emitter_key", ("id_key", "shape_key")), ("service_key", ("outcome_key",)):
        side_of = attrgetter(side)
        if len(emitters_of(links) if side == "emitter_key" else set(map(side_of, links)) - {None}) > 1:
            for key in keys:
                _join_overlapping(_sharing(links, attrgetter(key)), side_of, groups)
    if standing := [link for link in links if link.standing]:
        _join_lone_rollups(standing, groups)
        if any(link.standing is Standing.AT_GATEWAY for link in standing):
            _join_same_outputs(links, groups)
    return groups


def _join_lone_rollups(links: list[Link], groups: UnionFind[str]) -> None:
    if not (rollups := [link for link in links if link.standing is Standing.LONE_ROLLUP]):
        return
    pools: dict[tuple[int | None, int], list[Link]] = defaultdict(list)  # by service, and by how far times may be off
    for link in sorted(links, key=_middle_of):
        if link.standing is Standing.LOOSE:
            pools[link.service_key, 0].append(link)
        elif link.standing is Standing.AT_GATEWAY:
            pools[None, CLOCK_SKEW_MS].append(link)
        elif link.standing is Standing.EXPORTED:  # rounded up, so that the pools are few
            pools[None, 1 << (link.length_ms // 2).bit_length()].append(link)
    shared = [key for key in pools if key[1]]
    joined: dict[tuple[int | None, int], int] = {}  # by pool, how far its calls are joined, so none is visited twice
    for rollup in sorted(rollups, key=attrgetter("start_ms")):
        for key in *shared, (rollup.service_key, 0):
            first = bisect_left(pools[key], rollup.start_ms - key[1], key=_middle_of)
            last = bisect_right(pools[key], rollup.start_ms + rollup.length_ms + key[1], key=_middle_of)
            if first < last:
                for call in pools[key][first], *pools[key][max(first, joined.get(key, 0)) : last]:
                    groups.join(rollup.trace_id, call.trace_id)
                joined[key] = max(last, joined.get(key, 0))


def _join_same_outputs(links: Sequence[Link], groups: UnionFind[str]) -> None:
    moments = [
        Link(link.trace_id, None, None, output, link.standing is Standing.AT_GATEWAY, link.call_end_ms, SAME_MOMENT_MS)
        for link in links
        if (output := (link.outcome_key or 0) >> INPUT_KEY_BITS)
    ]
    _join_overlapping(_sharing(moments, attrgetter("shape_key")), attrgetter("emitter_key"), groups)


def _sharing(links: Sequence[Link], key_of: Callable[[Link], int | None]) -> list[tuple[int, Link]]:
    """Return (key, link) for each link whose key another link has too, sorted by start."""
    keys = list(map(key_of, links))
    counts = Counter(keys)
    shared = [(key, link) for key, link in zip(keys, links, strict=True) if key is not None and counts[key] > 1]
    return sorted(shared, key=lambda pair: pair[1].start_ms)


def _join_overlapping(in_order: list[tuple[int, Link]], side_of: Callable[[Link], int], groups: UnionFind[str]) -> None:
    """Join each chain of overlapping links with one key, unless all are from one emitter or service."""
    chains: list[list[Link]] = []
    # By key, the open chain: its end, first link, and all links if several.
    latest: dict[int, tuple[int, Link, list[Link] | None]] = {}
    for key, link in in_order:
        end_ms, last = link.start_ms + link.length_ms, latest.get(key)
        if last is None or last[0] < link.start_ms:
            latest[key] = end_ms, link, None
            continue
        if (chain := last[2]) is None:
            chains.append(chain := [last[1]])
        chain.append(link)
        latest[key] = max(end_ms, last[0]), last[1], chain
    for first, *others in chains:
        if any(side_of(link) != side_of(first) for link in others):
            for link in others:
                groups.join(first.trace_id, link.trace_id)


@lru_cache(maxsize=4096)
def _origin_keys(emitter: str, service: str | None) -> tuple[int, int, int, bool]:
    """Return the emitter's key, the service's whole hash, its key, and whether it is named like a proxy."""
    service_hash = _name_key(service or "")
    return _name_key(emitter) >> 32, service_hash, service_hash >> 33, is_named_like_a_proxy(service)


@lru_cache(maxsize=4096)
def _model_key(model: str, service_hash: int) -> int:
    return (_name_key(bare_model(model)) ^ service_hash) & SHORT_KEY_MASK


def _name_key(name: str) -> int:
    return digest(name.encode())
