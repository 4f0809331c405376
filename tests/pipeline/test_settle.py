"""What a settlement has to take in hand stays in proportion to what arrived."""

import time
from collections import Counter
from contextlib import suppress
from decimal import Decimal

import pytest

from spanledger.dialects import Reader
from spanledger.dialects.emitters.openai_hosted import SUBAGENT_KEY, TURN_KEY
from spanledger.errors import UnavailableError
from spanledger.model.imported import TABLE
from spanledger.pipeline import settle, settler
from spanledger.store import journal
from tests.support import agent, chat, report, request, send, usage


def test_a_reply_that_is_repeated_without_end_is_one_call_and_recounts_only_the_first_hundred(books, monkeypatch):
    restated = []

    def post(store, settlement):
        restated.append(len(settlement.restated))
        settle.post(store, settlement)

    monkeypatch.setattr(settler, "post", post)
    for first in 1, 301, 601:
        send(books, *(chat(response="canned", trace=n, after=n * 5) for n in range(first, first + 300)))
    assert report(books).total.calls == 1
    assert restated == [0, 100, 100]


def test_a_late_span_beside_a_current_one_has_only_their_own_days_read(books, monkeypatch):
    periods = []

    def post(store, settlement):
        periods.append([(until - since) / 10**6 for since, until in settlement.restated_periods_us])
        settle.post(store, settlement)

    monkeypatch.setattr(settler, "post", post)
    runs = [agent(trace=1 + days, after=-days * 86400) for days in (0, 30, 60)]
    send(books, *(chat(parent=run, after=-days * 86400) for run, days in zip(runs, (0, 30, 60), strict=True)))
    send(books, runs[0], runs[2])
    assert (len(periods[1]), max(periods[1]) < 1) == (2, True)
    assert (report(books).total.calls, report(books).total.unattributed_calls) == (3, 1)


@pytest.mark.one_store
def test_large_spans_are_settled_fewer_at_a_time(books, monkeypatch):
    monkeypatch.setattr(journal, "_MOST_UNPACKED_BYTES", 100_000)
    books._engine.settler.stop()
    labels = {f"com.acme.label.l{n}": "x" * 200 for n in range(30)}
    for values in [labels] * 4 + [{}] * 4:
        spans = Reader().read_spans(request(*(chat(values=values) for _ in range(10))), "json").spans
        books._engine.store.journal.append(spans, Counter())
    assert [len(books._engine.store.journal.batches_after(batch, 1000)) for batch in (0, 4)] == [2, 4]


def canned(trace, **more):
    return chat(response="canned", trace=trace, after=trace * 5, **more)


def in_a_run(trace):
    run = agent(trace=trace, after=trace * 5)
    return run, canned(trace, parent=run)


def fail_once(monkeypatch, name):
    """Returns a list that holds the error, and so its traceback, as a log handler may."""
    errors, real = [], getattr(settle, name)

    def failing(*arguments):
        if not errors:
            errors.append(UnavailableError("the disk is full"))
            raise errors[0]
        return real(*arguments)

    monkeypatch.setattr(settle, name, failing)
    return errors


def send_through_a_fault(books, *spans):
    with suppress(UnavailableError):
        send(books, *spans)
    books.catch_up()


def test_a_repeated_reply_is_one_call_when_a_late_report_holds_its_entry(books):
    send(books, *map(canned, range(1, 121)))
    for trace in 200, 201, 202:
        send(books, *in_a_run(trace))
    send(books, canned(300))
    assert [(row["agent"], row["calls"]) for row in report(books, "agent").rows] == [("recon-agent", 1)]


def test_a_repeated_reply_is_one_call_behind_a_hundred_cache_hits(books):
    send(books, *(canned(trace, values={"litellm.cache_hit": True}) for trace in range(1, 121)), scope="litellm")
    for trace in 200, 201, 202:
        send(books, canned(trace))
    total = report(books).total
    assert (total.calls, total.gateway_cache_hits) == (1, 120)


def test_a_repeated_reply_is_one_call_when_earlier_reports_follow_its_expiry(books):
    send(books, canned(500))
    books.expire_spans(time.time() + 10)
    send(books, *map(canned, range(1, 121)))
    send(books, canned(600))
    assert report(books).total.calls == 1


def test_a_repeated_reply_is_one_call_when_posting_is_tried_again(books, monkeypatch):
    send(books, canned(500))
    errors = fail_once(monkeypatch, "insert_entries")
    send_through_a_fault(books, *map(canned, range(1, 121)))
    assert errors
    assert report(books).total.calls == 1


def test_a_hosted_turn_that_is_polled_hundreds_of_times_is_booked_once(books):
    def poll(trace, counts):
        return chat(
            "gpt-5.4", *counts, response="turn_1", values={"gen_ai.provider.name": "openai"}, trace=trace, after=trace
        )

    send(books, *(poll(trace, (None, None)) for trace in range(1, 121)))
    send(books, poll(200, (1000, 10)))
    send(books, poll(201, (2000, 20)))
    assert report(books).total.input_tokens == 2000


@pytest.mark.parametrize("together", [True, False])
def test_a_subagent_that_names_no_session_is_no_part_of_another_trace_s_turn(books, together):
    turn = agent("main", {TURN_KEY: "turn_1"} | usage(1000, 10), trace=1)
    parts = (
        [turn, chat(input=None, output=None, parent=turn)],
        [agent("sub", {SUBAGENT_KEY: "sub_1"} | usage(70, 7), trace=2)],
    )
    for spans in [[*parts[0], *parts[1]]] if together else parts:
        send(books, *spans)
    assert report(books).total.input_tokens == 1070


@pytest.mark.one_store
@pytest.mark.parametrize("step", ["count_traces", "insert_entries"])
def test_a_failed_settlement_leaves_no_scratch_file(books, monkeypatch, step):
    monkeypatch.setattr(books._engine.settler, "spans_at_once", 1000)
    errors = fail_once(monkeypatch, step)
    send_through_a_fault(books, *(chat(trace=n, values={"user.id": "ada"}) for n in range(1, 3000)))
    assert errors
    assert report(books).total.calls == 2999
    assert list(books.folder.glob("scratch/*.jsonl")) == []


@pytest.mark.one_store
def test_calls_are_stored_side_by_side_however_they_are_counted(books, monkeypatch):
    monkeypatch.setattr(settle, "_SPANS_IN_CACHE", 1)
    runs = [agent(trace=number) for number in (1, 2, 3)]
    send(books, *runs, *(chat(parent=run) for run in runs))
    with books.reading() as transaction:
        assert transaction.run("SELECT kind FROM entries") == [("call",)] * 3 + [("agent",)] * 3


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("scope", ["app", TABLE])
def test_a_reply_that_is_polled_after_a_price_change_has_the_rate_of_the_day_it_was_made(books, order, scope):
    reply = {"model": "o3", "input": 100_000, "output": 10_000, "response": "resp_1"}
    made, polled = chat(**reply, at="2025-06-08T12:00:00Z"), chat(**reply, trace=2, at="2025-06-12T12:00:00Z")
    for each, emitter in [(made, scope), (polled, "app")][::order]:
        send(books, each, scope=emitter)
    assert (report(books).total.calls, report(books).total.cost_usd) == (1, Decimal("1.4"))
