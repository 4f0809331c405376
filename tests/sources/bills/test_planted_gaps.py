"""Gaps of each kind are planted between a ledger and two bills, and must be found at their true size."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from openai.types.admin.organization import UsageCompletionsResponse, UsageCostsResponse

from spanledger.books import Books
from tests.sources.bills.stand_in import CACHED, INPUT, KEY, OUTPUT, Fee, Use, providers, reply
from tests.support import chat, run, run_json, send

GPT = "gpt-4.1-2025-04-14", ("2", "0.5", "8")  # $0.22 a call
MINI_LESS_20 = "gpt-5-mini", ("0.2", "0.02", "1.6")  # $0.036 at list price
HAIKU_LESS_10 = "claude-haiku-4-5-20251001", ("0.9", "0.09", "4.5")  # $0.114 at list price
HERON = "heron", ("5", "1", "16")  # $0.50

BILLS = {
    "openai": [
        Use(1, GPT[0], 10, GPT[1]),
        Use(1, GPT[0], 500, GPT[1], project="other"),
        Use(2, GPT[0], 13, GPT[1]),  # three were not traced
        Use(2, MINI_LESS_20[0], 50, MINI_LESS_20[1]),
        Use(4, GPT[0], 11, GPT[1]),  # one reported no usage
        Use(4, HERON[0], 2, HERON[1]),
        Fee(5, "web search tool calls", "1.25"),
    ],
    "anthropic": [
        Use(1, HAIKU_LESS_10[0], 20, HAIKU_LESS_10[1]),
        Use(5, HAIKU_LESS_10[0], 25, HAIKU_LESS_10[1]),  # five were not traced
        Fee(5, "Web Search Usage", "2.505"),
    ],
}
FIGURES = "ledger", "bill", "untraced", "unpriced", "rate", "fees", "left"
TRUE = {
    "openai": ["8.4", "11.17", "0.66", "1.22", "-0.36", "1.25", "0"],
    "anthropic": ["4.56", "7.122", "0.513", "0", "-0.456", "2.505", "0"],
}
PERIOD = "--since", "2026-12-01", "--until", "2026-12-06", "--project", "main"


def calls(provider, model, day, count, known=True):
    counts = (INPUT, OUTPUT, CACHED) if known else (None, None)
    named = {"gen_ai.provider.name": provider}
    return [chat(model, *counts, values=named, at=f"2026-12-{day:02}T23:59:00Z") for _ in range(count)]


@pytest.fixture(autouse=True)
def _ledger(data):
    with Books(data) as books:
        send(
            books,
            *(call for day in (1, 2, 4) for call in calls("openai", "gpt-4.1", day, 10)),
            *calls("openai", MINI_LESS_20[0], 2, 50),
            *calls("openai", "gpt-4.1", 4, 1, known=False),
            *calls("openai", "heron", 4, 2),
            *(call for day in (1, 5) for call in calls("anthropic", "claude-haiku-4-5", day, 20)),
        )


@pytest.fixture
def statuses(monkeypatch):
    with providers(BILLS) as (url, answered):
        for provider in "OPENAI", "ANTHROPIC":
            monkeypatch.setenv(f"{provider}_BASE_URL", url)
            monkeypatch.setenv(f"{provider}_ADMIN_KEY", KEY)
        yield answered


def figures(found):
    return {bill["provider"]: [bill["total"][f"{name}_usd"] for name in FIGURES] for bill in found["bills"]}


def inference():
    return Decimal(run_json("statement", "--month", "2026-12")["lines"]["inference"])


def test_each_gap_is_found_at_its_size_and_the_key_is_kept_nowhere(statuses, data):
    found = run_json("reconcile", *PERIOD, status=1)
    assert figures(found) == TRUE
    assert (statuses.count(200), statuses.count(429)) == (15, 8)
    assert [(row["day"][-1], row["model"], row["gap_usd"]) for row in found["bills"][0]["rows"]] == [
        ("1", "gpt-4.1", "0"),
        ("2", "gpt-4.1", "0.66"),
        ("2", "gpt-5-mini", "-0.36"),
        ("4", "gpt-4.1", "0.22"),
        ("4", "heron", "1"),
        ("5", None, "1.25"),
    ]
    assert not any(b"CANARY" in path.read_bytes() for path in data.iterdir() if path.is_file())

    (data / "prices.toml").write_text("\n".join(each["toml"] for bill in found["bills"] for each in bill["discounts"]))
    run("prices", "reprice", "--yes")
    assert [bill["total"]["rate_usd"] for bill in run_json("reconcile", *PERIOD, status=1)["bills"]] == ["0", "0"]


def test_booking_makes_the_statement_the_bill_whatever_comes_later(statuses, data):
    assert inference() == Decimal("12.96")
    for _ in range(2):
        assert "Booked" in run("reconcile", *PERIOD, "--book").stdout
    assert inference() == Decimal("18.29")
    with Books(data) as books:
        send(books, *calls("openai", "gpt-4.1", 2, 3))
    assert inference() == Decimal("18.29")
    run("reconcile", "--unbook", "--month", "2026-12")
    assert inference() == Decimal("13.62")


def test_saved_replies_give_the_same_in_any_order_and_twice(tmp_path):
    start, end = (datetime(2026, 12, day, tzinfo=UTC) for day in (1, 6))
    paths = {
        "/v1/organization/usage/completions": UsageCompletionsResponse,
        "/v1/organization/costs": UsageCostsResponse,
        "/v1/organizations/usage_report/messages": None,
        "/v1/organizations/cost_report": None,
    }
    files = []
    for number, (path, sdk_type) in enumerate(paths.items()):
        saved = reply(path, BILLS, start, end, days=31) | {"object": "page"}
        if sdk_type:
            sdk_type.model_validate(saved)
        files.append(tmp_path / f"{number}.json")
        files[-1].write_text(json.dumps(saved, indent=1))
    assert figures(run_json("reconcile", *files, files[1], "--project", "main", status=1)) == TRUE


def test_a_focus_file(tmp_path):
    header = (
        "ProviderName,ServiceName,ServiceCategory,ChargeCategory,ChargeDescription,ChargePeriodStart,ChargePeriodEnd,"
        "BilledCost,ListCost,BillingCurrency,ConsumedQuantity,ConsumedUnit"
    )
    lines = zip(("Input", "Cache Read", "Output"), Use(1, "", 24, HAIKU_LESS_10[1]).lines(), strict=True)
    rows = [
        f"Anthropic,Claude API,AI and Machine Learning,Usage,Claude Haiku 4.5 {kind} Tokens,"
        f"2026-12-01T00:00:00Z,2026-12-02T00:00:00Z,{usd},{usd / Decimal('0.9')},USD,{count},Tokens"
        for kind, (count, usd) in lines
    ]
    (tmp_path / "bill.csv").write_text("\n".join([header, *rows]))
    assert figures(run_json("reconcile", tmp_path / "bill.csv", status=1)) == {
        "anthropic": ["2.28", "2.4624", "0.4104", "0", "-0.228", "0", "0"]
    }


def test_a_refused_key_and_a_mistyped_project_are_named(statuses, monkeypatch):
    assert "It has main, other" in run("reconcile", *PERIOD[:-1], "mian", status=2).stderr
    monkeypatch.setenv("OPENAI_ADMIN_KEY", "sk-admin-CANARY-WRONG")
    refusal = run("reconcile", "openai", *PERIOD, status=2).stderr
    assert "OPENAI_ADMIN_KEY" in refusal
    assert "CANARY" not in refusal
