"""A client and a gateway report one call from two services and two traces."""

import time

import pytest

from spanledger.usage.doubts import Doubt
from tests.support import agent, chat, doubts_of, report, send, span

pytestmark = pytest.mark.one_store

GATEWAY = {"scope": "litellm", "service": "llm-gateway"}
NO_USAGE = {"input": None, "output": None}


def served(**fields):
    return chat(**{"trace": 2, "after": 0.1, "seconds": 0.8} | fields)


def outcome(books):
    return report(books).total.calls, doubts_of(books)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("client", "gateway"),
    [
        ({}, {}),
        ({"model": "smart"}, {}),
        ({"response": "chatcmpl-1"}, {"response": "79ced979-10cd-469b-b4bd-a6e4e684f532"}),
        ({"response": "chatcmpl-1", **NO_USAGE}, {"response": "chatcmpl-1"}),
        ({"response": "chatcmpl-1", "input": 1200}, {"response": "chatcmpl-1"}),
        ({}, {"after": -0.1}),
    ],
    ids=["no ids", "an alias", "its own id", "a stream without usage", "other counts", "a clock that is behind"],
)
def test_a_gateway_s_span_is_the_client_s_call(books, client, gateway, order):
    run = agent()
    for spans, origin in [([run, chat(**client, parent=run)], {}), ([served(**gateway)], GATEWAY)][::order]:
        send(books, *spans, **origin)
    assert [(row["service"], row["agent"], row["input_tokens"]) for row in report(books, "service,agent").rows] == [
        ("back-office", "recon-agent", 9200)
    ]
    assert outcome(books) == (1, [])


def test_a_client_a_gateway_and_a_model_server_report_one_call(books):
    send(books, served(trace=3, after=0.2, seconds=0.6), scope="vllm.llm_engine", service="vllm")
    send(books, chat())
    send(books, served(), **GATEWAY)
    assert outcome(books) == (1, [])


def test_a_failure_is_reported_at_both_ends(books):
    send(books, chat(**NO_USAGE, failed=True))
    send(books, served(**NO_USAGE, failed=True), **GATEWAY)
    assert report(books).total.failed_calls == 1


def test_a_gateway_s_cache_hit_is_not_billed_at_the_client(books):
    send(books, chat())
    send(books, served(values={"litellm.cache_hit": True}), **GATEWAY)
    assert (report(books).total.calls, report(books).total.gateway_cache_hits) == (0, 1)


def test_two_services_that_send_one_prompt_through_the_gateway_make_two_calls(books):
    send(books, chat(seconds=3), service="one")
    send(books, chat(trace=3, after=0.5, seconds=2), service="two")
    send(books, served(seconds=2.8), served(trace=4, after=0.6, seconds=1.8), **GATEWAY)
    assert outcome(books) == (2, [])


def test_a_burst_through_a_gateway_pairs_off(books):
    send(books, *(chat(trace=n, after=n / 1000, seconds=30) for n in range(1, 501)))
    send(books, *(chat(trace=n + 5000, after=n / 1000 + 1, seconds=20) for n in range(1, 501)), **GATEWAY)
    assert outcome(books) == (500, [])


@pytest.mark.parametrize(
    ("gateway", "doubts"),
    [
        ({"output": 5}, []),
        ({"after": 60}, []),
        ({"after": 1.5}, [Doubt.MAYBE_DOUBLED]),
        ({"response": "chatcmpl-2"}, [Doubt.MAYBE_DOUBLED]),
    ],
    ids=["other counts", "another time", "perhaps a clock that is ahead", "another reply's id"],
)
def test_a_gateway_s_other_call_is_counted(books, gateway, doubts):
    send(books, chat(response="chatcmpl-1"))
    send(books, served(**gateway), **GATEWAY)
    assert outcome(books) == (2, doubts)


@pytest.mark.parametrize(
    "other", [{"response": "chatcmpl-2"}, {"model": "gpt-4.1"}, {"output": 5}, {"after": 0.7}], ids=str
)
def test_two_ordinary_services_that_send_one_prompt_make_two_calls(books, other):
    send(books, chat(response="chatcmpl-1"))
    send(books, served(**other), service="elsewhere")
    assert outcome(books) == (2, [])


@pytest.mark.parametrize("order", [1, -1])
def test_a_gateway_may_leave_claude_s_cache_out_of_the_input(books, order):
    client = chat(model="claude-sonnet-4-5", input=9200, cached=8000)
    gateway = served(model="claude-sonnet-4-5", input=1200, cached=None)
    for each, origin in [(client, {}), (gateway, GATEWAY)][::order]:
        send(books, each, **origin)
    total = report(books).total
    assert (total.calls, total.input_tokens) == (1, 9200)


@pytest.mark.parametrize(
    ("address", "after", "doubts"),
    [
        (None, 0.1, []),
        ("api.anthropic.com", 0.1, []),
        ("models.internal", 0.1, [Doubt.MAYBE_DOUBLED]),
        (None, 0.48, [Doubt.MAYBE_DOUBLED]),
    ],
    ids=["two clients", "two clients of the seller", "a client of another host", "a reply that is passed on"],
)
def test_a_brief_call_of_the_same_emitter_in_another_service_is_doubted_on_a_sign_of_a_proxy(
    books, address, after, doubts
):
    send(books, chat(values={"server.address": address}))
    send(books, served(after=after, seconds=0.5), service="elsewhere")
    assert outcome(books) == (2, doubts)


@pytest.mark.parametrize(("tokens", "doubts"), [(12, []), (4000, [Doubt.MAYBE_DOUBLED])])
def test_equal_embeddings_in_two_services_are_doubted_unless_they_are_small(books, tokens, doubts):
    counts = {"model": "text-embedding-3-small", "input": tokens, "output": 0}
    send(books, chat(**counts))
    send(books, served(**counts, seconds=0.85), service="elsewhere")
    assert outcome(books) == (2, doubts)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("service", ["llm-gateway", "openai-proxy"])
@pytest.mark.parametrize(
    ("after", "seconds", "doubts"), [(0.1, 9.8, [Doubt.MAYBE_DOUBLED]), (3, 6.9, [Doubt.MAYBE_DOUBLED]), (0.1, 3, [])]
)
def test_a_gateway_that_adds_to_the_prompt_is_doubted(books, order, service, after, seconds, doubts):
    changed = served(input=9650, after=after, seconds=seconds)
    for each, origin in [(chat(seconds=10), {}), (changed, {"service": service})][::order]:
        send(books, each, **origin)
    assert outcome(books) == (2, doubts)


@pytest.mark.one_store
@pytest.mark.parametrize(
    ("client", "proxy"),
    [({"response": "chatcmpl-1"}, {}), ({"model": "fast"}, {}), ({}, {"after": 0.9})],
    ids=["only the client has an id", "the client names an alias", "the proxy's clock is ahead"],
)
def test_a_proxy_at_the_client_s_address_is_doubted(books, client, proxy):
    send(books, chat(values={"server.address": "models.internal"}, **client))
    send(books, served(**{"after": 0.1, "seconds": 0.5} | proxy), service="elsewhere")
    assert Doubt.MAYBE_DOUBLED in doubts_of(books)


@pytest.mark.one_store
def test_the_client_takes_the_doubt_if_the_proxy_s_span_has_expired(books):
    send(books, served(), service="openai-proxy")
    books.expire_spans(time.time() + 10)
    send(books, chat())
    assert outcome(books) == (2, [Doubt.MAYBE_DOUBLED])


def test_a_reply_on_the_request_beneath_a_call_is_that_call(books):
    call = chat()
    body = {"gen_ai.operation.name": None, "http.response": '{"usage": {"input_tokens": 9200, "output_tokens": 310}}'}
    send(books, call, span("POST", body, parent=call))
    assert outcome(books) == (1, [])


@pytest.mark.one_store
@pytest.mark.parametrize("service", ["back-office", "poller"])
def test_a_later_poll_of_the_reply_is_not_taken_for_the_gateway_s_client(books, service):
    send(books, chat())
    send(books, served(response="resp_1"), **GATEWAY)
    send(books, chat(response="resp_1", trace=9, after=5 * 86400), service=service)
    assert outcome(books) == (1, [])
