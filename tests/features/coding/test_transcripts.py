"""Each tool's files give each call once."""

import json
from decimal import Decimal
from functools import partial

import pytest

from spanledger.model.coding import conversation_trace
from spanledger.model.span import Origin, Span
from spanledger.pipeline.delivery import Delivery, Receipt
from spanledger.protocol.time import to_us
from spanledger.usage.counts import Usage
from tests.events import api_request, deliver, event, logs
from tests.features.coding.homes import (
    SONNET,
    START,
    at,
    codex,
    cost_state,
    counts,
    prompt,
    reasons,
    reply,
    token_count,
)
from tests.support import agent, attributes, chat, send

pytestmark = pytest.mark.one_store


def route(credential):
    return {"type": "api-request-route", "provider": "firstParty", "credential": credential}


def failure(seconds, code=None):
    error = {"connection": {"code": code}} if code else {"status": 529}
    return {
        "type": "system",
        "subtype": "api_error",
        "uuid": f"error-{seconds}",
        "timestamp": at(seconds),
        "error": error,
    }


def test_a_reply_that_grows_between_reads_is_one_call_with_its_final_output(home):
    home.claude("main", reply("a", 1, output=1, stop=None))
    assert reasons(home.total()) == ["count_left_out"]
    home.claude("main", reply("a", 1, output=200, tool="toolu_1"), reply("a", 2, output=1, stop=None))
    total = home.total()
    assert (counts(total), total.tool_calls, total.cost_usd, reasons(total)) == (
        (1, 1000, 200),
        1,
        Decimal("0.006"),
        [],
    )


@pytest.mark.parametrize("mark", [{"requestSessionId": "main"}, {"forkedFrom": {"sessionId": "main"}}, {}])
def test_a_fork_adds_only_its_own_calls_and_tools(home, mark):
    home.claude("zfork", prompt(0), reply("a", 1, tool="toolu_1", **mark), prompt(9), reply("b", 10))
    home.load()
    home.claude("main", prompt(0), reply("a", 1, tool="toolu_1"))
    total = home.total()
    assert (counts(total), total.tool_calls, reasons(total)) == ((2, 2000, 200), 1, [])
    assert not mark or home.calls_by("conversation") == {"main": 1, "zfork": 1}


def test_a_fork_does_not_repeat_its_parents_failures(home):
    home.claude("main", prompt(0), failure(1), reply("a", 2), failure(3), reply("b", 4))
    copies = prompt(0), failure(1), reply("a", 2, requestSessionId="main"), failure(3)
    home.claude("fork", {"type": "queue-operation", "timestamp": at(9)}, *copies, {"type": "api-request"}, failure(10))
    assert home.total().failed_calls == 3


def test_a_subagent_has_its_type_and_its_parents_conversation_project_and_plan(home):
    home.claude("main", route("login"), reply("a", 1), reply("b", 2, isSidechain=True))
    home.claude("main/subagents/agent-1", reply("b", 2, cwd="/tmp"), reply("c", 3, cwd="/tmp"))
    home.append(".claude/projects/-shop/main/subagents/agent-1.meta.json", {"agentType": "Explore"})
    assert home.calls_by("agent")["Explore"] >= 1
    assert [home.calls_by(name) for name in ("conversation", "project")] == [{"main": 3}, {"shop": 3}]
    assert home.total().subscription_usd == Decimal("0.0135")


def test_a_title_is_booked_once_through_resumes_and_forks(home):
    home.claude("main", prompt(0), reply("a", 1), cost_state(sonnet=(1000, 100), haiku=(300, 10)))
    assert counts(home.total()) == (2, 1300, 110)
    home.claude("main", prompt(20), reply("b", 21))
    assert counts(home.total()) == (3, 2300, 210)
    home.claude("main", cost_state(sonnet=(2000, 200), haiku=(300, 10)))
    copies = (reply(id, seconds, requestSessionId="main") for id, seconds in (("a", 1), ("b", 21)))
    home.claude("fork", *copies, prompt(30), reply("c", 31), cost_state(sonnet=(3000, 300), haiku=(700, 30)))
    total = home.total()
    assert (counts(total), reasons(total)) == ((5, 3700, 330), [])
    assert home.calls_by("conversation") == {"main": 3, "fork": 2}


def test_a_subagent_that_outlasts_its_parents_last_line_is_inside_the_total(home):
    home.claude("main", prompt(0), reply("a", 1), cost_state(sonnet=(2000, 200)))
    home.claude("main/subagents/agent-1", reply("b", 500))
    assert counts(home.total()) == (2, 2000, 200)


def test_a_fork_whose_parent_is_gone_does_not_book_the_inherited_total(home):
    home.claude("fork", reply("a", 1, requestSessionId="main"), reply("b", 9), cost_state(sonnet=(2000, 200)))
    assert counts(home.total()) == (2, 2000, 200)


def test_a_total_under_an_alias_is_never_booked_but_shows_what_is_missing(home):
    home.claude("whole", reply("a", 1), cost_state(1, alias=(1000, 100)))
    assert reasons(home.total()) == []
    home.claude("short", reply("b", 2), cost_state(2, alias=(1300, 110)))
    assert (counts(home.total()), reasons(home.total())) == ((2, 2000, 200), ["call_not_reported"])


def test_a_cut_stream_is_a_lower_bound_until_the_total_gives_its_usage(home):
    home.claude("main", prompt(0), failure(1, "ECONNREFUSED"), failure(2, "ECONNRESET"), reply("a", 3))
    assert reasons(home.total()) == ["count_left_out"]
    home.claude("main", cost_state(sonnet=(1500, 101, 4000)))
    total = home.total()
    assert (counts(total), total.failed_calls, reasons(total)) == ((1, 5500, 101), 2, [])


def test_expired_conversations_are_not_booked_again(home):
    home.claude("main", prompt(0), reply("a", 1, cached=50), cost_state(sonnet=(1000, 100, 50), haiku=(300, 10)))
    home.load()
    home.books.expire_spans(2**40)
    home.job.bookmarks.unlink()
    home.claude("main", prompt(20), reply("b", 21), cost_state(sonnet=(2000, 200, 50), haiku=(300, 10)))
    total = home.total()
    assert (counts(total), reasons(total)) == ((3, 2350, 210), [])


@pytest.mark.parametrize("later", [[], [reply("b", 9)]])
def test_compaction_that_an_older_version_does_not_record_marks_the_total(home, later):
    home.claude("main", reply("a", 1))
    home.load()
    home.claude("main", {"type": "system", "subtype": "compact_boundary"}, *later)
    assert (home.total().calls, reasons(home.total())) == (1 + len(later), ["side_calls_missing"])


@pytest.mark.parametrize(("lines", "marks"), [([], ["side_calls_missing"]), ([route("key")], [])])
def test_a_version_that_records_no_side_calls_is_never_complete_by_its_files_alone(home, lines, marks):
    home.claude("main", *lines, reply("a", 1, version="2.1.92"), reply("b", 2, version="2.1.92"))
    assert reasons(home.total()) == marks


def web_search(line):
    line["message"]["content"][0]["name"] = "WebSearch"
    return line


TITLE = {"type": "ai-title"}


@pytest.mark.parametrize(
    "lines", [[TITLE, reply("a", 1)], [reply("a", 1), TITLE], [web_search(reply("a", 1, tool="toolu_1"))]]
)
def test_a_side_call_marks_the_total_until_its_process_ends(home, lines):
    home.claude("main", route("key"), prompt(0), *lines)
    assert reasons(home.total()) == ["side_calls_missing"]
    home.claude("main", cost_state(sonnet=(1000, 100), haiku=(300, 10)))
    assert (counts(home.total()), reasons(home.total())) == ((2, 1300, 110), [])


def test_a_title_that_is_written_again_is_no_new_call(home):
    home.claude("main", route("key"), TITLE, reply("a", 1), cost_state(sonnet=(1000, 100), haiku=(300, 10)))
    home.claude("main", prompt(20), TITLE, reply("b", 21))
    assert reasons(home.total()) == []


def test_a_tool_with_an_argument_called_tokens_is_no_call(home):
    shape = {"type": "api-request-shape", "shape": {"tools": [{"input_schema": {"tokens": {"type": "number"}}}]}}
    blob = {"type": "api-request-blob", "message": {"content": [{"type": "tool_use", "input": {"tokens": 5000}}]}}
    home.claude("main", shape, blob, reply("a", 1))
    assert (home.load().faults, reasons(home.total())) == ({}, [])


def test_a_reply_that_was_cut_in_the_middle_is_one_call_with_its_total_and_its_event(home):
    home.claude("main", prompt(0), reply("a", 1, output=1), reply("b", 3, 1200), cost_state(sonnet=(2200, 109)))
    assert counts(home.total()) == (2, 2200, 109)
    cut = api_request(1000, 9, "main", 1.5, model="claude-sonnet-4-5", request_status="failed")
    deliver(home.books, "logs", logs(cut))
    assert (counts(home.total()), home.total().failed_calls) == ((2, 2200, 109), 0)


@pytest.mark.parametrize("files_first", [True, False])
def test_events_with_no_session_id_count_once_with_the_files_and_their_total(home, files_first):
    home.claude("main", prompt(0), reply("a", 1, tool="toolu_1"), cost_state(sonnet=(1000, 100), haiku=(300, 10)))
    if files_first:
        home.total()
    turn = {"prompt.id": "p1"}
    title, call = api_request(300, 10, None, **turn), api_request(1000, 100, None, 1.5, model=SONNET, **turn)
    for each in title, call, event("tool_result", turn | {"tool_name": "Bash", "tool_use_id": "toolu_1"}, after=2):
        deliver(home.books, "logs", logs(each))
    total = home.total()
    assert (counts(total), total.tool_calls, reasons(total)) == ((2, 1300, 110), 1, [])


def test_a_span_that_adds_up_a_cut_stream_and_its_retry_leaves_the_cut_to_the_total(home):
    total = cost_state(sonnet=(1500, 101, 4000))
    total["modelUsage"]["claude-sonnet-4-5[1m]"] |= {
        "cacheCreationInputTokens": 800,
        "cacheCreationEphemeral1hInputTokens": 800,
    }
    home.claude("main", prompt(0), failure(2, "ECONNRESET"), reply("a", 3), total)
    before = home.total()
    start_ns, usage = to_us(START) * 1000, Usage(6300, 101, 4000, 800)
    origin = Origin("claude", service="claude-code", coding_tool="claude-code")
    span = Span("ab" * 16, 1, 0, start_ns, start_ns + 4 * 10**9, "call", origin, usage=usage, response_id="a")
    span.model, span.conversation_trace = "claude-sonnet-4-5", conversation_trace("claude-code", "main")
    home.books.record([Delivery(Receipt(1), [span])])
    assert (counts(home.total()), home.total().cost_usd) == (counts(before), before.cost_usd)
    assert home.total(where=["source=spans"]).input_tokens == 1000


def test_fast_mode_the_region_and_the_seller_reach_the_entry(home):
    home.claude("main", reply("a", 1, usage={"speed": "fast"}), reply("msg_bdrk_1", 2))
    assert home.calls_by("tier") == {"fast": 1, None: 1}
    assert home.calls_by("provider") == {"anthropic": 1, "aws.bedrock": 1}


def session(id, seconds=0, **more):
    return codex("session_meta", seconds, id=id, cwd="/srv/shop", **more)


def turn(id, seconds):
    return codex("turn_context", seconds, turn_id=id, model="gpt-5.4")


def thought(seconds):
    return codex("response_item", seconds, type="reasoning")


@pytest.mark.parametrize(
    ("parent", "first_turn", "child", "second_turn", "pause"),
    [
        (*(f"01a2d75c-{time}-7000-8000-000000000000" for time in ("1000", "2000", "3000", "4000")), 0.01),
        ("parent", "0", "child", "1", 3),
    ],
    ids=["ids with times", "plain ids"],
)
def test_codex_does_not_count_a_replay(home, parent, first_turn, child, second_turn, pause):
    def history(seconds):
        return turn(first_turn, seconds), thought(seconds), token_count(seconds, (1000, 100), (1000, 100))

    home.codex("a", session(parent), *history(1), token_count(2, (1000, 100), (1000, 100)))
    home.codex("b", session(child, 5, forked_from_id=parent), session(parent, 5), *history(5))
    home.load()
    now = 5 + pause
    repeat, own = token_count(now, (1000, 100), (1000, 100)), token_count(now, (2000, 200), (1000, 100))
    home.codex("b", turn(second_turn, now), repeat, thought(now), own)
    assert home.calls_by("conversation") == {parent: 1, child: 1}


def test_codex_counts_calls_from_before_and_after_an_upgrade_under_their_plan(home):
    usage = {"input_tokens": 2000, "output_tokens": 50}
    record = codex("token_usage_record", 9, thread_id="a", response_id="resp_1", model="gpt-5.4", usage=usage)
    home.codex("a", session("a"), turn("1", 1), thought(1), token_count(2, (1000, 100), (1000, 100)), record)
    assert home.total().subscription_usd == 0
    home.codex("a", token_count(10, (3000, 150), (2000, 50), plan="pro"))
    total = home.total()
    assert (counts(total), total.subscription_usd) == ((2, 3000, 150), Decimal("0.00575"))


@pytest.mark.parametrize(("program", "marks"), [("codex-tui", ["side_calls_missing"]), ("codex_exec", [])])
def test_codexs_terminal_interface_writes_nothing_of_its_title(home, program, marks):
    first = session("a", originator=program) | {"ordinal": 0}
    home.codex("a", first, turn("1", 1), thought(1), token_count(2, (1000, 100), (1000, 100)))
    assert reasons(home.total()) == marks


def test_the_result_of_codexs_review_is_no_reply_without_counts(home):
    result = codex("response_item", 1, type="message", role="assistant")
    home.codex("a", session("a"), result)
    assert home.load().faults == {}
    home.codex("a", turn("1", 2), result)
    assert list(home.load().faults.values()) == ["it has replies without token counts"]


def test_gemini_counts_a_session_once_as_a_document_and_as_lines(home):
    tokens = {"input": 1000, "output": 100, "cached": 0, "thoughts": 50, "tool": 7}
    message = {"id": "m", "timestamp": at(1), "type": "gemini", "model": "gemini-2.5-pro", "tokens": tokens}
    document = json.dumps({"sessionId": "s", "messages": [message]}, indent=2).encode()
    home.append(f".gemini/tmp/{'a' * 64}/chats/session-1.json", document)
    assert home.calls_by("label.project") == {None: 1}
    with_tool = message | {"toolCalls": [{"id": "call_1", "name": "read_file"}]}
    home.append(".gemini/tmp/shop/chats/session-1.jsonl", {"sessionId": "s"}, message, with_tool)
    total = home.total()
    assert (counts(total), total.tool_calls, reasons(total)) == ((1, 1007, 150), 1, ["side_calls_missing"])


def copilot(home, session, *events):
    lines = ({"type": kind, "timestamp": at(seconds), "data": data} for kind, seconds, data in events)
    home.append(f".copilot/session-state/{session}/events.jsonl", *lines)


def metrics(input, output):
    return {"modelMetrics": {"gpt-5.4": {"usage": {"inputTokens": input, "outputTokens": output}}}}


def copilot_call(id, seconds):
    usage = {"model": "gpt-5.4", "apiCallId": id, "inputTokens": 1000, "outputTokens": 100}
    return "session.usage_record", seconds, {"usage": usage}


def shutdown(seconds, input, output):
    return "session.shutdown", seconds, metrics(input, output) | {"accountingSnapshot": {}}


def test_copilots_fork_adds_only_its_own_calls(home):
    history = copilot_call("a", 1), shutdown(2, 1300, 110), ("session.resume", 3, {}), copilot_call("b", 4)
    copilot(home, "main", ("session.start", 0, {}), *history)
    own = ("session.resume", 10, {}), copilot_call("c", 11), shutdown(12, 3300, 310)
    copilot(home, "fork", ("session.start", 9, {}), *history, *own)
    assert counts(home.total()) == (4, 3300, 310)
    assert home.calls_by("conversation") == {"main": 3, "fork": 1}


def test_copilots_compaction_is_a_call_that_its_total_leaves_out(home):
    usage = {"prompt_tokens": 6500, "completion_tokens": 135, "prompt_tokens_details": {"cached_tokens": 4000}}
    compaction = (
        "model.model_call_success",
        2,
        {"modelCall": {"model": "gpt-5.4", "api_id": "b"}, "responseUsage": usage},
    )
    copilot(home, "main", ("session.start", 0, {}), copilot_call("a", 1), compaction, shutdown(3, 1000, 100))
    total = home.total()
    assert (counts(total), total.cache_read_tokens, reasons(total)) == ((2, 7500, 235), 4000, [])


@pytest.mark.parametrize(("input", "marks"), [(40_000, []), (9000, ["call_not_reported"])])
def test_copilots_spans_are_a_lower_bound_where_a_context_shrinks_until_its_files_are_read(home, input, marks):
    calls = [copilot_call("a", 1), copilot_call("b", 60)]
    for (_, seconds, call), tokens in zip(calls, (30_000, input), strict=True):
        call["usage"]["inputTokens"] = tokens
        made = chat(call["usage"]["model"], tokens, 100, 0, call["usage"]["apiCallId"], trace=seconds, after=seconds)
        made["attributes"] += attributes({"gen_ai.conversation.id": "main"})
        send(home.books, made, scope="github.copilot", service="github-copilot")
    assert reasons(home.total()) == marks
    copilot(home, "main", ("session.start", 0, {}), *calls)
    assert (home.total().calls, reasons(home.total())) == (2, [])


def test_copilots_context_is_followed_across_turns_and_models_but_not_into_a_subagent(home):
    def turn(number, model, tokens, parent=None):
        named = {"gen_ai.conversation.id": "main"}
        above = agent("helper" if parent else "main", named, trace=number, parent=parent, after=number * 20)
        call = chat(model, tokens, 100, 0, values=named, parent=above, after=number * 20)
        send(home.books, call, above, scope="github.copilot", service="github-copilot")
        return above

    turn(2, "gpt-5.4", 2000, parent=turn(1, "gpt-5.4", 30_000))
    assert reasons(home.total()) == []
    turn(3, "gpt-5-mini", 9000)
    assert reasons(home.total()) == ["call_not_reported"]


def test_older_copilot_is_booked_from_the_totals_of_each_process(home):
    write = partial(copilot, home, "s")
    write(("session.start", 0, {"sessionId": "s"}), ("assistant.message", 1, {}))
    assert reasons(home.total()) == ["lost_unread"]
    write(
        ("session.shutdown", 2, metrics(1000, 100)), ("session.resume", 9, {}), ("session.shutdown", 11, metrics(5, 1))
    )
    total = home.total()
    assert (counts(total), reasons(total)) == ((2, 1005, 101), [])


def test_geminis_default_endpoint_has_the_rates_of_its_model(home):
    for name in "gemini-3.1-pro-preview", "gemini-3.1-pro-preview-customtools":
        message = {"id": name, "timestamp": at(1), "type": "gemini", "model": name, "tokens": {"input": 1000}}
        home.append(f".gemini/tmp/shop/chats/{name}.jsonl", {"sessionId": name}, message)
    assert (home.total().cost_usd, home.total().unpriced_calls) == (Decimal("0.004"), 0)


def test_a_title_that_also_came_as_an_event_is_counted_once(home):
    home.claude("main", prompt(0), reply("a", 2), cost_state(sonnet=(1000, 100), haiku=(300, 10)))
    before = home.total()
    start_ns, usage = to_us(START) * 1000, Usage(300, 10)
    origin = Origin("claude", service="claude-code", source="events", coding_tool="claude-code")
    event = Span(conversation_trace("claude-code", "main"), 1, 0, start_ns, start_ns, "call", origin, usage=usage)
    event.model = "claude-haiku-4-5-20251001"
    home.books.record([Delivery(Receipt(1), [event])])
    assert (counts(home.total()), home.total().cost_usd) == (counts(before), before.cost_usd)
    assert home.calls_by("source") == {"files": 1, "events": 1}
