"""The entries are a function of the set of spans: order, batching and repeats change nothing."""

from collections import Counter
from itertools import count
from random import Random
from sys import intern

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import json
from msgspec.structs import replace

from spanledger.books import Books
from spanledger.counting.links import group_linked_traces, links_of
from spanledger.counting.pricing import price_entries
from spanledger.counting.span_ids import add_span
from spanledger.dialects import Reader
from spanledger.model.span import Origin, Span
from spanledger.pipeline import settle
from spanledger.pipeline.settle import count_batches
from spanledger.prices import PriceBook
from spanledger.protocol.context import Context
from spanledger.store.entries import read_entries
from spanledger.usage.counts import Usage
from spanledger.usage.doubts import Doubt
from spanledger.usage.money import plain
from tests.support import CASES, case_requests, count_calls

SECOND = 10**9
encode = json.Encoder(order="sorted", decimal_format=plain).encode


@pytest.fixture(autouse=True)
def only_linked_traces_are_counted_together(monkeypatch):
    monkeypatch.setattr(settle, "_SPANS_IN_CACHE", 1)


def tangle(random, size, traces=3, seconds=6):
    """Spans from so few ids, models and times that twins, roll-ups, cycles and clashing ids are all common."""
    ids = random.choice([12, 12, 40])
    for _ in range(size):
        start = 1_800_000_000 * SECOND + random.randrange(seconds) * SECOND
        role = random.choice(["call"] * 5 + ["agent", "agent", "tool", "workflow", "other"])
        counts = Usage(random.choice([100, 200]), random.choice([10, 20]))
        reply = f"r{counts.input_tokens}-{counts.output_tokens}"  # an id that mostly does identify one reply
        made = Span(
            trace_id=f"{random.randint(1, traces):032x}",
            span_id=random.randint(1, ids),
            parent_id=random.randint(0, ids) if random.random() < 0.7 else 0,
            start_ns=start,
            end_ns=start + random.randrange(6) * SECOND,
            role=role,
            origin=Origin(random.choice("abc"), service=random.choice("sssttu"), provider_sdk=random.random() < 0.2),
            context=Context(agent=random.choice("xy")) if role == "agent" else None,
            usage=counts if role not in ("tool", "other") and random.random() < 0.7 else None,
            model=random.choice(["gpt-4.1", "gpt-4.1-2025-04-14", "gpt-5", None]),
            response_id=random.choice(["r1", "r2", reply, reply, None, None]),
            tool="t" if role == "tool" else None,
            failed=random.random() < 0.1,
            gateway_hit=role == "call" and random.random() < 0.05,
            ends_stream=role == "call" and random.random() < 0.1,
            doubts=Doubt.UNREAD_COUNTS * (role == "call" and random.random() < 0.05),
            tool_call_key=random.randrange(3) if role == "tool" else 0,
            attributed=random.random() < 0.1,
            remote_parent=random.random() < 0.1,
            running_total=random.choice(["continues", "ends", *[None] * 6]) if role == "call" else None,
        )
        made.at_gateway = made.origin.service != "s" and random.random() < 0.5
        made.via_other_host = random.random() < 0.2
        made.unmetered = role == "agent" and made.usage is None and made.model is not None
        yield made


def tangles(random, count):
    """Tangles that have nothing to do with each other."""
    return [
        replace(
            span,
            trace_id=f"{number:016x}{span.trace_id[16:]}",
            response_id=span.response_id and f"{span.response_id}-{number}",
            start_ns=span.start_ns + number * 3600 * SECOND,
            end_ns=span.end_ns + number * 3600 * SECOND,
        )
        for number in range(count)
        for span in tangle(random, random.randint(2, 20))
    ]


def deliver(books, spans, random, requests):
    """Shuffled, a third of them twice, and settled at random moments."""
    spans = spans + random.sample(spans, len(spans) // 3)
    random.shuffle(spans)
    for part in range(requests):
        books._engine.store.journal.append(spans[part::requests], Counter())
        books._engine.settler.note_arrival(len(spans[part::requests]))
        if random.random() < 0.8:
            books.catch_up()


def stored(books):
    with books.reading() as transaction:
        entries = [entry for piece in read_entries(transaction, "true", ()) for entry in piece]
    # The encoder leaves a default text out only if it is the very same object.
    return Counter(encode(replace(e, source=intern(e.source), billing=intern(e.billing))) for e in entries)


def counted_at_once(spans):
    entries = count_calls(spans)
    price_entries(entries, PriceBook.load(None))
    return Counter(map(encode, entries))


@pytest.mark.slow
@settings(max_examples=400)
@given(st.integers(0, 2**32), st.integers(1, 30))
def test_counting_ignores_order_and_repeats(seed, size):
    random = Random(seed)
    spans = list(tangle(random, size))
    again = spans + random.choices(spans, k=5)
    random.shuffle(again)
    assert counted_at_once(again) == counted_at_once(spans)


@pytest.mark.slow
@settings(max_examples=600)
@given(st.integers(0, 2**32), st.integers(2, 40), st.integers(2, 12), st.sampled_from([2, 6, 30]))
def test_traces_that_are_not_linked_may_be_counted_apart(seed, size, traces, seconds):
    spans = list(tangle(Random(seed), size, traces, seconds))
    links, traces = [], {}
    for span in spans:  # one at a time, since a span's standing changes as its trace arrives
        trace = traces.setdefault(span.trace_id, {})
        earlier = dict(trace)
        add_span(trace, span)
        links += links_of(trace, earlier)
    sets = group_linked_traces(links)
    firsts = {sets.first(span.trace_id) for span in spans}
    apart = [counted_at_once([span for span in spans if sets.first(span.trace_id) == first]) for first in firsts]
    assert sum(apart, Counter()) == counted_at_once(spans)


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "requests"), [(0, 12), (1, 12), (2, 12), (3, 1), (4, 1)])
def test_settling_tangles_piece_by_piece_equals_counting_them_at_once(books, store, seed, requests):
    if store == "clickhouse" and seed:
        pytest.skip("one seed is enough for the slower store")
    spans = tangles(random := Random(seed), 150)
    deliver(books, spans, random, requests)
    assert stored(books) == counted_at_once(spans)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_settling_the_cases_piece_by_piece_equals_counting_them_at_once(books, store, seed):
    if store == "clickhouse" and seed:
        pytest.skip("one seed is enough for the slower store")
    reader, days, spans = Reader(), count(), []
    for case in CASES:
        # Some cases were written for the same moment, and would be each other's twins.
        shift = next(days) * 2 * 86400 * SECOND
        read = [span for body, encoding in case_requests(case) for span in reader.read_spans(body, encoding).spans]
        spans += [replace(span, start_ns=span.start_ns + shift, end_ns=span.end_ns + shift) for span in read]
    deliver(books, spans, Random(seed), requests=15)
    assert stored(books) == counted_at_once(spans)


@pytest.mark.slow
@pytest.mark.one_store
@pytest.mark.parametrize("odd_one", [None, Usage(100, 2)])
def test_a_response_id_on_hundreds_of_spans_is_judged_alike_in_any_order(books, odd_one):
    """Until its calls arrive, each agent's sum looks like another reply with the same id."""
    spans = []
    for number in range(1, 251):
        start = (1_800_000_000 + number * 60) * SECOND
        call = Span(
            f"{number:032x}", 2, 1, start, start + SECOND, "call", Origin("a"), model="gpt-4.1", response_id="r"
        )
        call.usage = odd_one if odd_one and number == 200 else Usage(100, 1)
        spans += [call, replace(call, span_id=1, parent_id=0, role="other", usage=None, response_id=None)]
    late = replace(spans[-2], span_id=3, usage=Usage(50, 1), response_id="s")
    spans[-1] = replace(spans[-1], role="agent", usage=Usage(150, 2), response_id="r")
    deliver(books, [*spans[:-2], spans[-1]], Random(0), requests=5)
    deliver(books, [spans[-2], late], Random(0), requests=1)
    assert stored(books) == counted_at_once([*spans, late])


@pytest.mark.one_store
def test_a_crash_between_counting_and_posting_changes_nothing(data):
    spans = list(tangle(Random(1), 200))
    with Books(data) as books:
        books._engine.settler.stop()
        books._engine.store.journal.append(spans, Counter())
        assert count_batches(
            books._engine.store, books.prices.book(), books._engine.store.journal.batches_after(0, 1000)
        ).calls
    with Books(data) as books:
        assert stored(books) == counted_at_once(spans)
