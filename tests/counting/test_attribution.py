"""Calls whose ancestors have not arrived, or bring too much."""

import time

import pytest

from spanledger.features.runs.explain import ExplainQuery, explain_trace
from spanledger.usage.doubts import Doubt
from tests.support import agent, chat, doubts_of, report, send, span, tool

pytestmark = pytest.mark.one_store

WAITING = [Doubt.NOT_YET_ATTRIBUTED]
STAMP = {"spanledger.run": '{"agent": "a"}', "spanledger.attributed": True}
SERVER = {"kind": 2}


def test_a_call_is_not_yet_attributed_until_every_ancestor_has_arrived(books):
    send(books, chat(parent=3), tool(parent=3))
    assert doubts_of(books) == WAITING * 2
    send(books, agent(id=3, parent=2))
    assert doubts_of(books) == WAITING * 2
    assert report(books).total.cost_status == "complete"
    send(books, span("invoke_workflow", id=2))
    assert doubts_of(books) == []


def test_a_call_that_our_sdk_has_attributed_does_not_wait(books):
    step = span(None, STAMP, parent=2)
    send(books, step, chat(parent=step), chat(parent=2, after=5, values=STAMP))
    run = agent(trace=2, parent=2)
    send(books, run, chat(parent=run), scope="spanledger")
    assert doubts_of(books) == []


def test_only_a_gateway_waits_for_a_caller_in_another_process(books):
    request = span(None, parent=2) | SERVER
    send(books, request, chat(parent=request))
    assert doubts_of(books) == []
    request = span(None, trace=2, parent=2) | SERVER
    send(books, request, chat(input=5, output=7, parent=request), service="llm-gateway")
    assert doubts_of(books) == WAITING


def test_a_client_s_whole_trace_attributes_the_call_whatever_its_gateway_lacks(books):
    send(books, chat(response="r", trace=2, parent=2, after=0.1, seconds=0.5), service="llm-gateway")
    send(books, chat(response="r"))
    assert doubts_of(books) == []


def test_expiry_does_not_attribute_a_call(books):
    send(books, chat(parent=2))
    books.expire_spans(time.time() + 10)
    assert doubts_of(books) == WAITING


def test_a_call_keeps_its_own_labels_and_the_outermost_of_too_many(books):
    def labels(level):
        return {f"com.acme.label.l{level}_{n}": "x" for n in range(32)}

    chain = [span(None, labels(level), id=level, parent=level - 1) for level in range(1, 200)]
    send(books, *chain, chat(parent=199, values={"com.acme.label.own": "y"}), chat(parent=2, input=5))
    with books.reading() as transaction:
        whole, cut = (kept for (kept,) in transaction.run("SELECT labels FROM entries ORDER BY input_tokens"))
    assert (len(whole), len(cut)) == (64, 64)
    assert {"own", *(f"l1_{n}" for n in range(32))} <= cut.keys()
    assert doubts_of(books) == [Doubt.LABELS_LEFT_OFF]
    charges = [each.charge for each in explain_trace(books, ExplainQuery(chain[0]["traceId"])).spans]
    assert [doubt.code for charge in charges for doubt in charge.doubts] == ["labels_left_off"]
