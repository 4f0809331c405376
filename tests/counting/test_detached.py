"""A roll-up whose calls are in other traces is doubted, in any order of arrival."""

import time
from itertools import permutations

import pytest

from spanledger.model.imported import TABLE_OF_DAYS
from spanledger.model.span import MOST_LOOSE_TRACES
from spanledger.pipeline import settle
from spanledger.usage.doubts import Doubt
from tests.events import api_request, deliver, logs
from tests.support import agent, chat, doubts_of, report, send, span, usage

DOUBLED = [Doubt.MAYBE_DOUBLED]


@pytest.fixture(autouse=True)
def only_linked_traces_are_counted_together(monkeypatch):
    monkeypatch.setattr(settle, "_SPANS_IN_CACHE", 1)


def rollup(input=3000, output=300, **values):
    return agent(values=usage(input, output) | {"gen_ai.request.model": "claude-haiku-4-5"} | values)


def two_calls(**place):
    return [chat(input=n * 1000, output=n * 100, trace=1 + n, after=4 * n - 3, **place) for n in (1, 2)]


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_a_rollup_of_calls_that_lost_their_context_is_doubted(books, order):
    spans = rollup(**{"gen_ai.conversation.id": "c"}), *two_calls()
    send(books, chat(input=700, output=30, trace=4, after=2))
    for number in order:
        send(books, spans[number])
    assert (doubts_of(books), report(books).total.cost_status) == (DOUBLED, "estimate")


@pytest.mark.one_store
@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("service", "doubts"), [("llm-gateway", DOUBLED), ("openai-proxy", DOUBLED), ("elsewhere", [])]
)
def test_of_other_services_only_a_gateway_may_have_made_a_rollup_s_calls(books, order, service, doubts):
    for spans, origin in [([rollup()], {}), (two_calls(), {"service": service})][::order]:
        send(books, *spans, **origin)
    assert doubts_of(books) == doubts


@pytest.mark.one_store
@pytest.mark.parametrize(("operation", "doubts"), [(None, DOUBLED), ("invoke_agent", [])])
def test_a_call_whose_parent_arrives_last_is_loose_unless_that_is_an_agent(books, operation, doubts):
    parent = span(operation, trace=2)
    for each in rollup(), *two_calls(parent=parent), parent:
        send(books, each)
    assert doubts_of(books) == doubts


@pytest.mark.one_store
@pytest.mark.parametrize("other", [{"output": 301}, {"output": 299}], ids=str)
def test_a_rollup_that_a_gateway_s_calls_do_not_add_up_to_is_not_doubted(books, other):
    send(books, rollup(**other))
    send(books, *two_calls(), chat(input=1, output=1, trace=4, after=60), service="llm-gateway")
    assert (report(books).total.calls, doubts_of(books)) == (4, [])


@pytest.mark.one_store
@pytest.mark.parametrize(
    ("call", "doubts"),
    [
        ({}, DOUBLED),
        ({"output": 301}, []),
        ({"model": "gpt-4.1"}, []),
        ({"output": 0}, []),
        ({"values": {"gen_ai.conversation.id": "another"}}, []),
    ],
    ids=str,
)
def test_one_loose_call_of_a_rollup_s_own_service_is_enough_if_it_fits(books, call, doubts):
    send(books, rollup(**{"gen_ai.conversation.id": "c"}))
    send(books, chat(**{"input": 1000, "output": 100, "trace": 2, "after": 1} | call))
    assert doubts_of(books) == doubts


@pytest.mark.one_store
@pytest.mark.parametrize(("counts", "conversation"), [({"input": 2900}, None), ({"output": 350}, "c")], ids=str)
def test_a_gateway_s_calls_may_have_other_inputs_or_be_only_some_of_a_conversation(books, counts, conversation):
    named = {"gen_ai.conversation.id": conversation}
    send(books, rollup(**counts, **named))
    send(books, *two_calls(values=named), service="llm-gateway")
    assert doubts_of(books) == DOUBLED


@pytest.mark.one_store
def test_many_small_calls_of_another_model_at_a_gateway_raise_no_doubt(books):
    send(books, rollup(30_001, 3001))
    calls = (chat("gpt-4.1", 4000 + 2**n, 400 + 2 * n, trace=2 + n, after=2) for n in range(1, 15))
    send(books, *calls, service="llm-gateway")
    assert doubts_of(books) == []


@pytest.mark.one_store
@pytest.mark.parametrize(("output", "is_doubted"), [(300, True), (400, False)])
def test_any_emitter_s_sum_of_claude_code_s_calls_is_doubted(books, output, is_doubted):
    send(books, rollup(output=output))
    deliver(books, "logs", logs(*(api_request(input=1500, output=150, after=after) for after in (2, 6))))
    assert (Doubt.MAYBE_DOUBLED in doubts_of(books)) == is_doubted


@pytest.mark.parametrize("order", [1, -1])
def test_a_gateway_s_clock_may_be_a_second_off(books, order):
    calls = chat(input=1000, output=100, trace=2, after=-1.2), chat(input=2000, output=200, trace=3, after=5)
    for spans, origin in [([rollup()], {}), (calls, {"service": "llm-gateway"})][::order]:
        send(books, *spans, **origin)
    assert doubts_of(books) == DOUBLED


@pytest.mark.parametrize("order", [1, -1])
def test_a_table_s_rows_may_give_only_the_day(books, order):
    rows = [chat(input=n * 1000, output=n * 100, trace=1 + n, after=3600, seconds=0) for n in (1, 2)]
    for spans, origin in [([rollup()], {}), (rows, {"scope": TABLE_OF_DAYS, "service": "sheet"})][::order]:
        send(books, *spans, **origin)
    assert Doubt.MAYBE_DOUBLED in doubts_of(books)


@pytest.mark.one_store
def test_the_doubt_goes_when_the_calls_turn_out_to_be_another_agent_s(books):
    other = agent("other", trace=2)
    server = span(None, parent=other) | {"kind": 2}
    send(books, rollup(), server, *two_calls(parent=server))
    assert doubts_of(books) == DOUBLED
    send(books, other)
    assert doubts_of(books) == []


@pytest.mark.one_store
def test_a_call_takes_the_doubt_if_the_rollup_has_expired(books):
    send(books, rollup())
    books.expire_spans(time.time() + 10)
    send(books, *two_calls())
    assert doubts_of(books) == DOUBLED


@pytest.mark.parametrize("order", [1, -1])
def test_a_rollup_among_very_many_loose_calls_is_doubted_without_loading_them_all(books, order):
    calls = [chat(input=n, output=1, trace=n, after=n / 100) for n in range(2, 10 * MOST_LOOSE_TRACES)]
    for spans in [[rollup()], calls][::order]:
        send(books, *spans)
    assert doubts_of(books) == DOUBLED


@pytest.mark.one_store
@pytest.mark.parametrize("service", ["claude-code", "support-bot"])
@pytest.mark.parametrize("input", [3000, 12], ids=["with the cache", "without it"])
def test_the_claude_agent_sdk_s_sum_is_doubted_beside_claude_code_s_own_calls(books, service, input):
    events = (api_request(input=1500, output=150, after=after) for after in (2, 6))
    deliver(books, "logs", logs(*events, service=service))
    send(books, rollup(input), scope="openinference.instrumentation.claude_agent_sdk")
    assert Doubt.MAYBE_DOUBLED in doubts_of(books)
