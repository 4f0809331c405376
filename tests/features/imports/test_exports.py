"""Other tools' exports, against what really happened. See tests/cases/README.md for `truth.json`."""

import gzip
import json
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from spanledger.errors import BadInputError
from spanledger.features.imports.json_records import read_objects
from spanledger.otlp.files import TornFileError
from tests.support import agent, chat, doubts_of, report, run, run_json, send

CASES = Path(__file__).parent / "samples"
LANGFUSE_TRACE = 0x4BF92F3577B34DA6A3CE929D0E0E4701


def exported(case):
    return sorted((CASES / case / "export").iterdir())


def assert_is_true(books, case):
    truth, total = json.loads((CASES / case / "truth.json").read_text()), report(books).total
    wanted = {key if key == "calls" else f"{key}_tokens": count for key, count in truth["totals"].items()}
    wanted |= {
        key: Decimal(truth[key]) for key in ("tool_calls", "failed_calls", "cost_usd") if key not in truth["lost"]
    }
    assert {key: getattr(total, key) for key in wanted} == wanted
    # One of Langfuse's calls does not say how long its cache write lasts.
    assert total.cost_status == ("lower_bound" if case.startswith("langfuse") else "complete")


def calls_by(books, by):
    return {tuple(row[name] for name in by.split(",")): row["calls"] for row in report(books, by).rows}


@pytest.mark.parametrize("case", sorted(path.name for path in CASES.iterdir()))
def test_an_export_gives_the_true_totals_however_often_it_is_loaded_and_no_content_is_sent(case, books, load):
    sent = load(*exported(case))
    assert_is_true(books, case)
    sent += load(*reversed(exported(case)))
    assert_is_true(books, case)
    assert not [body for body in sent if b"CANARY" in body]


@pytest.mark.parametrize("spans_first", [True, False])
def test_litellm_s_spans_payloads_and_spend_logs_count_once(spans_first, books, load):
    ways = [sorted((CASES / "litellm-generic-api").glob("traces-*")), exported("litellm-generic-api")]
    for files in (*(ways if spans_first else ways[::-1]), exported("litellm-spend-logs")):
        load(*files)
    assert_is_true(books, "litellm-generic-api")
    assert report(books).total.gateway_cache_hits == 1
    assert calls_by(books, "source,team,user,model") == {
        ("spans", "support", "customer-a", "gpt-5-mini"): 3,
        ("spans", "support", "customer-b", "claude-sonnet-4-5-20250929"): 4,
    }


@pytest.mark.parametrize("spans_first", [True, False])
@pytest.mark.parametrize("has_same_ids", [True, False])
def test_a_call_in_langfuse_and_in_a_span_counts_once_and_keeps_the_span_s_facts(
    has_same_ids, spans_first, books, load
):
    at, trace = "2026-11-03T10:00:00Z", LANGFUSE_TRACE if has_same_ids else 7
    root = agent("support", {"acme.label.customer": "northwind"}, trace=trace, id=0xA000000000000001, at=at, seconds=20)
    call = chat("gpt-5-mini", 4984, 669, 4736, parent=root, id=0xB000000000000001, at=at, after=1.0004, seconds=1.9)
    steps = [lambda: send(books, root, call), lambda: load(*exported("langfuse-api"))]
    for step in steps if spans_first else steps[::-1]:
        step()
    rows = {row["source"]: row for row in report(books, "source,service,customer").rows}
    assert (rows["spans"]["calls"], rows["spans"]["service"], rows["spans"]["customer"]) == (
        1,
        "back-office",
        "northwind",
    )
    assert (report(books).total.calls, report(books).total.cost_usd) == (3, Decimal("0.03847705"))


def test_langfuse_s_older_blob_export_takes_the_user_from_the_traces(books, load):
    observation = {
        "id": "gen-1",
        "trace_id": "run-1",
        "type": "GENERATION",
        "start_time": "2026-11-03 10:00:01.000000",
        "provided_model_name": "gpt-5-mini",
        "usage_details": {"input": "200", "output": "30", "total": "230"},
    }
    trace = {"id": "run-1", "timestamp": "2026-11-03 10:00:00", "name": "desk", "user_id": "ada", "public": False}
    score = {"id": "s", "timestamp": "2026-11-03 10:00:00", "trace_id": "run-1", "value": 1, "data_type": "NUMERIC"}
    load(*(gzip.compress(json.dumps(each).encode()) for each in (observation, trace, score)))
    assert calls_by(books, "workflow,user") == {("desk", "ada"): 1}
    assert (report(books).total.input_tokens, report(books).total.unattributed_calls) == (200, 0)


def test_a_batch_s_call_that_also_came_as_a_span_counts_once_at_the_batch_rate(books, load):
    send(books, chat("gpt-5-mini-2025-08-07", 900, 120, response="chatcmpl-ob2"))
    load(*exported("openai-batch"))
    assert_is_true(books, "openai-batch")


def test_results_with_no_time_need_their_batch_or_a_date(books, load):
    results = (CASES / "anthropic-batch/export/results.jsonl").read_bytes()
    with pytest.raises(BadInputError, match="Give their day with --date"):
        load(results)
    load(results, batch_time_ns=1_790_000_000 * 10**9)
    assert calls_by(books, "day,tier") == {("2026-09-21", "batch"): 2}


def test_each_file_of_results_takes_the_time_of_its_own_batch(books, load, tmp_path):
    batch, lines = (path.read_text() for path in exported("anthropic-batch"))
    for number, line in enumerate(lines.splitlines()[:2], 1):
        own = json.loads(batch) | {"id": f"msgbatch_{number}", "created_at": f"2026-11-0{number}T10:00:00Z"}
        (tmp_path / f"about-{number}.json").write_text(json.dumps(own))
        (tmp_path / f"msgbatch_{number}_results.jsonl").write_text(line)
    load(*tmp_path.glob("*.json*"))
    assert calls_by(books, "day") == {("2026-11-01",): 1, ("2026-11-02",): 1}


def test_a_damaged_line_is_named_and_the_other_lines_are_loaded(books, load):
    first, second = (CASES / "openai-batch/export/chat-output.jsonl").read_text().splitlines()
    with pytest.raises(TornFileError, match="line 2: the JSON that starts here is cut short or damaged"):
        load(f"{first}\n{second[:100]}\n{second}\n")
    assert report(books).total.calls == 2


def test_litellm_s_daily_sums_are_refused(load):
    with pytest.raises(BadInputError, match="summarize=false"):
        load('[{"startTime": "2026-11-03", "spend": 1.5, "users": {}, "models": {}}]')


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize(
    "text", ['{"a": "x]"}\n{"a": -1.5e3}\n', '[\n{"a": "x]"},\n{"a": -1.5e3}]', '[{"a":"x]"}][{"a":-1500}]']
)
def test_json_is_read_alike_wherever_its_chunks_end(text, size):
    chunks = (text[start : start + size] for start in range(0, len(text), size))
    assert [value for _, value in read_objects(chunks, [])] == [{"a": "x]"}, {"a": -1500}]


def test_a_list_that_is_cut_between_two_objects_is_a_fault():
    with pytest.raises(BadInputError, match="cut short"):
        list(read_objects(iter(['[{"a": 1},\n']), []))


@pytest.mark.slow
def test_the_command_reads_folders_and_names_what_it_cannot_place(data, tmp_path):
    (folder := tmp_path / "more").mkdir()
    for name, text in {
        "notes.txt": "Ask Ada.\n",
        "other.json": '{"a": 1}',
        ".DS_Store": "x",
        "empty.jsonl": "",
    }.items():
        (folder / name).write_text(text)
    done = run("import", folder, CASES / "anthropic-batch/export", "--data", data, status=2)
    faults = " ".join(done.stderr.split())
    assert ("notes.txt" in faults, "other.json" in faults, faults.count("Langfuse's exports")) == (True, True, 2)
    total = run_json("report", "--data", data)["total"]
    assert (total["calls"], total["cost_status"]) == (2, "complete")


def test_a_call_that_litellm_passed_on_with_the_caller_s_own_sign_in_is_under_a_subscription(books, load):
    payloads = json.loads(exported("litellm-generic-api")[1].read_text())
    payloads[-1]["metadata"]["used_client_oauth_token"] = True
    load(json.dumps(payloads))
    assert report(books).total.subscription_usd == Decimal("0.0067683")


def spend_log(call_type, model, tokens, spend, **fields):
    counts = {"prompt_tokens": tokens, "completion_tokens": tokens // 10, "spend": spend}
    row = {"request_id": call_type, "startTime": "2026-12-10T10:00:00Z", "call_type": call_type, "model": model}
    return json.dumps(row | counts | fields)


@pytest.mark.parametrize(
    ("model", "usd", "status"), [("gpt-5-mini", "0.225", "complete"), ("claude-sonnet-4-5", "2.25", "lower_bound")]
)
def test_litellm_s_sum_of_a_batch_counts_once_at_the_batch_rate_of_short_prompts(model, usd, status, books, load):
    id = "batch_6a9d11a4a3688190abb50aa75c49a8dd"
    load(spend_log("aretrieve_batch", model, 10**6, usd, request_id=f"{id}_batch_cost"))
    for hour in 11, 12:  # each poll of a finished batch has a payload
        poll = {"request_id": id, "litellm_call_id": f"poll-{hour}", "startTime": f"2026-12-10T{hour}:00:00Z"}
        load(spend_log("aretrieve_batch", model, 10**6, usd, **poll))
    assert (report(books).total.cost_usd, report(books).total.cost_status) == (Decimal(usd), status)


RESULTS = CASES / "openai-batch/export/chat-output.jsonl"


def sum_of_results(lines=slice(None), days=1, **fields):
    """LiteLLM's row for the batch of these results."""
    bodies = [json.loads(line)["response"]["body"] for line in RESULTS.read_text().splitlines()[lines]]
    counts = {key: sum(body["usage"][key] for body in bodies) for key in ("prompt_tokens", "completion_tokens")}
    fetched = datetime.fromtimestamp(bodies[0]["created"], UTC) + timedelta(days=days)
    named = {"request_id": "batch_1_batch_cost", "startTime": fetched.isoformat()}
    return spend_log("aretrieve_batch", bodies[0]["model"], 0, 0, **counts | named | fields)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("days", [0, 20])
def test_litellm_s_sum_of_a_batch_and_the_batch_s_results_count_once(books, load, order, days):
    for file in [sum_of_results(days=days), RESULTS][::order] * 2:
        load(file)
    assert (calls_by(books, "source"), report(books).total.cost_status) == ({("batch",): 2}, "complete")
    books.expire_spans(time.time() + 10)
    load(sum_of_results(days=days, request_id="batch_2_batch_cost", prompt_tokens=50), RESULTS)
    assert (calls_by(books, "source"), doubts_of(books)) == ({("batch",): 2, ("litellm",): 1}, [])


def test_results_stand_for_only_one_of_two_equal_batches(books, load):
    load(sum_of_results(), sum_of_results(days=2, request_id="batch_2_batch_cost"), RESULTS)
    assert calls_by(books, "source") == {("batch",): 2, ("litellm",): 1}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("days", "status"), [(1, "estimate"), (10, "estimate"), (40, "complete"), (-5, "complete")])
def test_litellm_s_sum_of_a_batch_is_doubted_beside_a_part_of_its_results(books, load, order, days, status):
    for file in [sum_of_results(days=days), RESULTS.read_text().splitlines()[0]][::order]:
        load(file)
    assert (report(books).total.calls, report(books).total.cost_status) == (2, status)


@pytest.mark.parametrize(("counts", "status"), [({}, "estimate"), ({"prompt_tokens": 50}, "complete")])
def test_results_do_not_stand_for_a_batch_of_another_model(books, load, counts, status):
    load(sum_of_results(**counts).replace("gpt-5-mini-2025-08-07", "gpt-4.1"), RESULTS)
    assert (calls_by(books, "source"), report(books).total.cost_status) == ({("batch",): 2, ("litellm",): 1}, status)


def test_a_repeated_line_of_results_is_added_once(books, load):
    load(sum_of_results(), RESULTS.read_text() * 2)
    assert (calls_by(books, "source"), doubts_of(books)) == ({("batch",): 2}, [])


def test_an_expired_sum_keeps_its_results_from_an_equal_batch(books, load):
    load(sum_of_results(days=5), RESULTS)
    books.expire_spans(time.time() + 10)
    load(sum_of_results(request_id="batch_2_batch_cost"))
    assert calls_by(books, "source") == {("batch",): 2, ("litellm",): 1}


def test_results_are_doubted_if_their_batch_s_sum_has_expired(books, load):
    load(sum_of_results())
    books.expire_spans(time.time() + 10)
    load(RESULTS)
    total = report(books).total
    assert (total.cost_status, [each.code for each in total.cost_reasons]) == ("estimate", ["batch_maybe_doubled"])


def test_litellm_s_tool_costs_what_it_states_and_its_moderation_nothing(books, load):
    tags = ["project:/home/ada/work/shop"]
    load(spend_log("call_mcp_tool", "MCP: list", 0, 0.01, mcp_namespaced_tool_name="github/list", request_tags=tags))
    load(spend_log("amoderation", "omni-moderation-latest", 0, 0))
    [row] = report(books, "tool,project").rows
    assert (row["tool"], row["project"], row["cost_usd"]) == ("github/list", "shop", Decimal("0.01"))
    assert report(books).total.cost_status == "complete"


WRITTEN = {"output": 100, "cache_read_input_tokens": 10_000, "cache_creation_input_tokens": 2000}


@pytest.mark.parametrize(
    "details",
    [
        WRITTEN | {"input": 1000, "total": 13_100},
        WRITTEN | {"input": 1000, "total": 1100},
        WRITTEN | {"input": 3000, "total": 13_100},  # as LiteLLM sends it
        {"total": 26_200, "input": 13_000, "output": 100, "total_tokens": 13_100},
        {"total": 26_200, "input_tokens": 13_000, "output_tokens": 100, "total_tokens": 13_100},
        {"total": 26_200, "prompt_token_count": 13_000, "candidates_token_count": 100, "total_token_count": 13_100},
    ],
)
def test_no_token_in_langfuse_s_buckets_counts_twice(details, books, load):
    observation = {"id": "gen-1", "start_time": "2026-11-03 10:00:01", "model": "claude-haiku-4-5"}
    load(json.dumps(observation | {"usage_details": details}))
    assert (report(books).total.input_tokens, report(books).total.output_tokens) == (13_000, 100)


def test_manifests_empty_periods_and_moderations_are_passed_over(load):
    body = {"id": "modr-1", "model": "omni-moderation-latest", "results": []}
    moderation = {"id": "batch_req_1", "custom_id": "a", "response": {"status_code": 200, "body": body}, "error": None}
    manifest = {"version": 1, "projectId": "p", "files": []}
    assert load(json.dumps(manifest), gzip.compress(b""), json.dumps(moderation)) == []
    with pytest.raises(BadInputError):
        load(gzip.compress(b"")[:-4])
