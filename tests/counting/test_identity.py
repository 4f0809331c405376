"""Ids that do not identify what they should, and spans of one thing that share no id."""

import time
from decimal import Decimal
from random import Random

import pytest

from spanledger.counting import links
from spanledger.features.runs.explain import ExplainQuery, explain_trace
from spanledger.pipeline import changes, settle, settler
from spanledger.usage.doubts import Doubt
from tests.support import agent, chat, doubts_of, report, send, span, tool, usage


def calls(books):
    return report(books).total.calls


def expire(books):
    books.expire_spans(time.time() + 10)


def seeded_run(name, hour):
    """A job that seeds its generator has these ids every time. Its agent also sums up its calls."""
    run = agent(name, usage(300, 20), id=1, after=hour * 3600)
    return [*(chat(input=n * 100, output=10, id=n + 1, parent=run, after=hour * 3600 + n) for n in (1, 2)), run]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.one_store
def test_runs_that_repeat_their_ids_are_each_counted_under_their_own_agent(books, seed):
    spans = [each for hour, name in enumerate("abc") for each in seeded_run(name, hour)] * 2
    Random(seed).shuffle(spans)
    for first in range(0, len(spans), 4):
        send(books, *spans[first : first + 4])
    found = report(books, "agent")
    assert {row["agent"]: (row["calls"], row["input_tokens"]) for row in found.rows} == dict.fromkeys("abc", (2, 300))
    assert found.total.cost_status == "complete"
    assert len(explain_trace(books, ExplainQuery(spans[0]["traceId"])).spans) == 9


def test_runs_that_repeat_their_ids_stay_counted_once_through_expiry(books):
    for name, hour in ("b", 5), ("a", 1), ("c", 9):
        send(books, *seeded_run(name, hour))
        expire(books)
    send(books, *seeded_run("a", 1), *seeded_run("d", 0))
    assert {row["agent"]: row["calls"] for row in report(books, "agent").rows} == dict.fromkeys("abcd", 2)


@pytest.mark.one_store
def test_the_calls_of_an_open_run_do_not_go_to_an_earlier_run_with_its_ids(books):
    send(books, *seeded_run("a", 0), *seeded_run("b", 1)[:2])
    assert {row["agent"]: row["calls"] for row in report(books, "agent").rows} == {"a": 2, None: 2}


@pytest.mark.one_store
def test_spans_that_share_an_id_and_a_start_are_one_unless_they_name_two_responses(books):
    send(books, chat(id=1, input=None, output=None), chat(id=1, response="a", after=0.0005, seconds=2))
    assert (calls(books), report(books).total.input_tokens) == (1, 9200)
    send(books, chat(id=1, response="b"))
    assert calls(books) == 2


@pytest.mark.parametrize("other", [{"output": 5}, {"input": 7}, {"model": "gpt-4.1"}], ids=str)
@pytest.mark.parametrize("service", ["back-office", "elsewhere"])
@pytest.mark.one_store
def test_a_response_id_that_is_seen_on_another_reply_identifies_nothing(books, other, service):
    looks_real = "chatcmpl-9f8e7d6c5b4a39281706f5e4"
    send(books, chat(response=looks_real, trace=1), chat(response=looks_real, trace=2, after=60))
    assert calls(books) == 1
    send(books, chat(**other, response=looks_real, trace=3, after=86400), service=service)
    assert (calls(books), report(books).total.cost_status) == (3, "complete")
    assert "identifies nothing" in explain_trace(books, ExplainQuery(f"{1:032x}")).spans[0].notes[0]


@pytest.mark.one_store
def test_a_reply_that_is_polled_again_is_one_call_though_a_twin_has_other_counts(books):
    send(books, chat(input=20, output=6, response="r", seconds=3), scope="framework")
    send(books, chat(response="r", values={"gen_ai.response.model": "claude-haiku-4-5"}, after=1))
    send(books, chat(input=0, output=0, response="r", trace=2, after=60, failed=True))
    send(books, chat(response="r", values={"gen_ai.response.model": "claude-haiku-4-5"}, trace=3, after=600))
    assert calls(books) == 1


def test_a_constant_id_on_hundreds_of_calls_frees_them_all_and_is_not_recounted_again(books, monkeypatch):
    def batch(first, size, output=310):
        return [chat(output=output, response="constant", trace=n, after=n * 5) for n in range(first, first + size)]

    send(books, *batch(1, 300))
    assert calls(books) == 1
    send(books, *batch(301, 1, output=2))
    assert calls(books) == 301

    restated = []
    monkeypatch.setattr(
        settler, "post", lambda store, done: (restated.append(len(done.restated)), settle.post(store, done))
    )
    send(books, *batch(302, 5))
    assert calls(books) == 306
    assert max(restated) < 110


def test_the_billed_call_of_a_hot_id_is_found_when_its_earlier_spans_turn_out_to_be_cache_hits(books):
    clients = [chat(response="r", trace=n, after=n * 100) for n in range(1, 251)]
    send(books, *clients)
    for first in range(0, 240, 60):
        hits = [
            chat(
                response="r", after=n * 100 + 100.1, seconds=0.8, parent=clients[n], values={"litellm.cache_hit": True}
            )
            for n in range(first, first + 60)
        ]
        send(books, *hits, scope="litellm", service="llm-gateway")
        assert (calls(books), report(books).total.gateway_cache_hits) == (1, first + 60)


def test_a_reply_that_format_7_indexed_is_still_known_when_it_is_polled_again(books, monkeypatch):
    def as_format_7(*traces):
        found = links.links_of(*traces)
        for link in found:
            link.response_key, link.outcome_key, link.service_key = link.former_key, None, None
        return found

    with monkeypatch.context() as earlier:
        earlier.setattr(changes, "links_of", as_format_7)
        send(books, chat(response="r"))
    with books.reading() as transaction:
        assert transaction.run("SELECT response_key FROM links") == [(254871501652,)]
    send(books, chat(response="r", trace=2, after=86400))
    assert calls(books) == 1


@pytest.mark.parametrize(("seconds", "doubts"), [(1, []), (4.9, [Doubt.MAYBE_DOUBLED])])
@pytest.mark.one_store
def test_calls_with_different_outputs_are_two_though_one_lies_within_the_other(books, seconds, doubts):
    send(books, chat(output=500, seconds=5), scope="framework")
    send(books, chat(output=20, trace=2, after=0.05, seconds=seconds))
    assert (calls(books), doubts_of(books)) == (2, doubts)


@pytest.mark.one_store
def test_a_twin_may_leave_the_reasoning_out_of_its_output(books):
    send(books, chat(output=500, values={"gen_ai.usage.reasoning.output_tokens": 480}, seconds=5), scope="framework")
    send(books, chat(output=20, trace=2, after=1))
    assert (calls(books), doubts_of(books)) == (1, [])


@pytest.mark.one_store
def test_a_call_with_other_counts_inside_another_may_be_a_second_call(books):
    outer = chat(seconds=5)
    send(books, outer, chat(input=50, output=1, parent=outer))
    assert (calls(books), doubts_of(books)) == (1, [Doubt.MAYBE_MERGED])


def use(call_id, **place):
    return span("execute_tool", {"gen_ai.tool.name": "lookup", "gen_ai.tool.call.id": call_id}, **place)


@pytest.mark.parametrize(
    ("call_id", "scope", "place", "uses"),
    [
        ("call_1", "other", {"parent": 9, "after": 0.01}, 1),
        ("call_1", "other", {"parent": 8, "after": 2}, 1),
        ("call_1", "app", {"parent": 9, "after": 0.01}, 1),
        ("call_2", "other", {"parent": 9}, 2),
        ("call_1", "app", {"parent": 9, "after": 2}, 2),
        ("call_1", "app", {"parent": 8}, 2),
        ("call_1", "other", {"parent": 9, "trace": 2}, 2),
    ],
)
@pytest.mark.one_store
def test_tool_spans_with_one_call_id_are_one_use_unless_the_id_was_used_again(books, call_id, scope, place, uses):
    send(books, use("call_1", parent=9))
    send(books, use(call_id, **place), scope=scope)
    assert report(books).total.tool_calls == uses


@pytest.mark.one_store
def test_a_late_span_of_an_expired_tool_use_adds_nothing(books):
    send(books, tool(parent=7, after=0.1), use("call_1", trace=2, after=0.1))
    expire(books)
    send(books, tool(id=7, seconds=2), use("call_1", trace=2), scope="other")
    assert report(books).total.tool_calls == 2


def set_prices(books, text):
    (books.folder / "prices.toml").write_text(text)


@pytest.mark.slow
def test_a_late_span_leaves_the_stored_rates_and_a_late_call_takes_today_s(books):
    set_prices(books, '[[tool]]\nname = "lookup"\nper_use = 1\n')
    send(books, chat(response="r", parent=7, after=1), tool(parent=7), chat("home-made", parent=7, after=3))
    assert report(books).total.cost_usd == Decimal("1.01075")
    set_prices(
        books,
        '[[tool]]\nname = "lookup"\nper_use = 5\n[[discount]]\nprovider = "anthropic"\npercent = 50\n'
        '[[model]]\nname = "home-made"\ninput = 1\noutput = 1\n',
    )
    send(books, span(None, id=7))
    assert (report(books).total.cost_usd, report(books).total.unpriced_calls) == (Decimal("1.01075"), 1)

    send(books, chat("claude-haiku-4-5-20251001", cached=8000, response="r", trace=2, seconds=3), scope="other")
    assert report(books).total.cost_usd == Decimal("1.00355")
    send(books, chat(parent=7, after=9))
    assert report(books).total.cost_usd == Decimal("1.00355") + Decimal("0.01075") / 2
