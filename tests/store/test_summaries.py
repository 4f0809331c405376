"""Every answer from the summaries equals the scan's, whatever has happened to the entries."""

import time
from collections import Counter
from datetime import UTC, datetime
from random import Random
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from spanledger.api.operation import Nothing
from spanledger.books import Books
from spanledger.cli.options import call
from spanledger.features.admin.status import build_status
from spanledger.features.admin.verification import VerifyQuery, verify_ledger
from spanledger.features.rates.rates_in_use import reprice_entries
from spanledger.model.selection import Condition, Selection, Subset
from spanledger.model.span import Origin, Span
from spanledger.pipeline import upkeep
from spanledger.protocol.context import Context
from spanledger.store import query, summarising
from spanledger.store.doubted import doubted, might_belong
from spanledger.store.measures import COUNTED, OF_ENTRIES
from spanledger.store.ranges import FIRST, LAST, between, widened
from spanledger.store.summaries import segments
from spanledger.store.task_summaries import summarised_tasks
from spanledger.store.tasks import count_tasks
from spanledger.totals.filters import Filter
from spanledger.usage.counts import Usage
from spanledger.usage.doubts import Doubt
from tests.support import report

pytestmark = pytest.mark.one_store

MINUTE = 60 * 10**9
START = int(datetime(2026, 10, 22, tzinfo=UTC).timestamp()) * 10**9  # Europe's clocks change three days later
MINUTES = 6 * 24 * 60
ZONES = [UTC, *map(ZoneInfo, ["Europe/Paris", "Asia/Kathmandu", "America/St_Johns"])]
VALUES = {
    "agent": ["triage", "billing", "it's"],
    "workflow": ["nightly", "chat"],
    "service": ["web", "worker"],
    "model": ["gpt-4.1", "claude-sonnet-4-5", "heron"],
    "tool": ["search", "lookup"],
    "outcome": ["success", "failure"],
    "user": [f"u-{number}" for number in range(8)],
    "billing": ["api", "subscription"],
    "label.team": ["red", "blue"],
    "label.customer": [f"c-{number}" for number in range(9)],
    "label.absent": ["x"],
    "failure": ["yes"],
    "task": [f"T-{number}" for number in range(25)],
}


@pytest.fixture(autouse=True)
def small_ledgers_are_summarised(monkeypatch):
    monkeypatch.setattr(upkeep, "LEAST_ENTRIES", 1)
    monkeypatch.setattr(upkeep, "LEAST_AT_FIRST", 1)
    monkeypatch.setattr(summarising, "MOST_ENTRIES", 150)
    monkeypatch.setattr(summarising, "_FEW_VALUES", 4)


def run_of(random, minute=None):
    """A run that may last past midnight, name a task in some spans or none, and have calls that are in doubt."""

    def some(dimension, share=0.8):
        return random.choice(VALUES[dimension]) if random.random() < share else None

    trace_id, start = f"{random.getrandbits(128):032x}", START + (minute or random.randrange(MINUTES)) * MINUTE
    origin = Origin("app", service=some("service"), billing=some("billing", 0.2))
    labels = {name: value for name in ("team", "customer") if (value := some(f"label.{name}"))}
    context = Context(
        workflow=some("workflow"), task=some("task", 0.3), outcome=some("outcome", 0.5), user=some("user")
    )
    spans = [Span(trace_id, 1, 0, start, start + MINUTE, "workflow", origin, replace(context, labels=labels or None))]
    for number in range(2, random.randint(4, 9)):
        start += random.choice([0, 1, 1, 20, 600]) * MINUTE
        role, parent = random.choice(["agent", "call", "call", "call", "tool", "other"]), random.randint(1, number - 1)
        made = Span(trace_id, number, parent, start, start + MINUTE, role, origin, failed=random.random() < 0.1)
        if role == "agent":
            made.context = Context(agent=some("agent"), task=some("task", 0.2), outcome=some("outcome", 0.2))
        elif role == "call":
            counts = Usage(random.choice([None, 900, 4000]), random.randint(1, 500), random.choice([None, 0, 800]))
            made.model, made.usage = some("model", 0.95), counts if random.random() < 0.9 else None
            made.doubts = random.choice([0] * 6 + [Doubt.CACHE_COUNT_MISSING, Doubt.COUNT_GARBLED])
            made.sampled, made.gateway_hit = random.random() < 0.05, random.random() < 0.05
            made.stated_usd = random.choice([None] * 5 + [random.randint(1, 9)])
        elif role == "tool":
            made.tool = some("tool")
        else:
            made.cache_result, made.cache_saved_usd = random.choice(["hit", "miss"]), random.choice([None, 1])
        spans.append(made)
    return spans


def arrive(books, spans):
    books._engine.store.journal.append(spans, Counter())
    books._engine.settler.note_arrival(len(spans))
    books.catch_up()


def question(random):
    def moment():
        minute = random.choice([random.randrange(MINUTES), random.randrange(7) * 24 * 60 - random.choice([0, 60, 120])])
        return random.choice([None, (START + minute * MINUTE) // 1000])

    def condition():
        if random.random() < 0.15:
            return Condition("day", (f"2026-10-{random.randint(22, 27)}",), random.random() < 0.3)
        name = random.choice(list(VALUES))
        return Condition(name, (random.choice([*VALUES[name], None]),), random.random() < 0.3)

    by = random.sample([*VALUES, "hour", "day", "day", "week", "month", "agent", "model"], random.randint(0, 2))
    conditions = tuple(condition() for _ in range(random.choice([0, 0, 1, 2])))
    kinds, is_billed = random.choice([(), (), ("call", "failed")]), random.random() < 0.2
    only = Subset(counted_by=tuple(random.sample(list(COUNTED), random.choice([0, 0, 2]))))
    return Selection(moment(), moment(), conditions, kinds, random.choice(ZONES), (), is_billed), list(set(by)), only


def answers(transaction, selection, by, only, dimension):
    period = Selection(selection.since_us, selection.until_us)
    return [
        Counter(query.aggregate(transaction, selection, by, list(OF_ENTRIES), only=only)),
        query.aggregate(transaction, selection, by, ["calls"], costliest=3, having=["calls", "tool_calls"]),
        Counter(doubted(transaction, selection, by, only)),
        Counter(might_belong(transaction, selection, [])),
        count_tasks(transaction, period, dimension),
        query.has_entries(transaction, selection),
        query.time_range(transaction),
        query.label_names(transaction),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(2, 6))])
def test_summaries_answer_as_a_scan_does(data, seed):
    random, late, used = Random(seed), [], Counter()
    data.mkdir(exist_ok=True)
    (data / "spanledger.toml").write_text(f'time_zone = "{ZONES[seed % 3]}"\n')

    def load(books, runs=6):
        minute = random.choice([None, random.randrange(MINUTES)]) if runs < 10 else None
        spans = [span for _ in range(runs) for span in run_of(random, minute)]
        random.shuffle(spans)
        late.extend(spans[: len(spans) // 10])
        arrive(books, spans[len(spans) // 10 :])

    def deliver_late(books):
        arrive(books, [late.pop() for _ in range(2)])

    def reprice(books):
        books.prices.path.write_text(f'[[model]]\nname = "heron"\ninput = {random.randint(1, 999)}\noutput = 2\n')
        reprice_entries.run(books, Filter(since=f"2026-10-{random.randint(24, 27)}"))

    def forget(books):
        dimension = random.choice(["user", "task", "label.customer"])
        books.forget([(dimension, random.choice(VALUES[dimension]))])

    def expire(books):
        books.expire_spans(time.time() + 10)

    with Books(data) as books:
        load(books, runs=120)
        for change in random.sample([load, load, deliver_late, deliver_late, reprice, forget, expire], 7):
            books.finish_upkeep()
            change(books)
            for number in range(12):
                if number == 6:
                    books.finish_upkeep()
                selection, by, only = question(random)
                dimension = random.choice([[], ["agent"], ["workflow"], ["service"]])
                with books.reading() as transaction:
                    found = answers(transaction, selection, by, only, dimension)
                    assert found == answers(transaction.without_summaries(), selection, by, only, dimension), (
                        selection,
                        by,
                    )
                    used["rows"] += query.source(transaction, selection, by).measures is not OF_ENTRIES
                    period = Selection(selection.since_us, selection.until_us)
                    used["tasks"] += summarised_tasks(transaction, period, dimension) is not None
    assert min(used.values()) > 20


def summarised_entries(books):
    with books.reading() as transaction:
        return sum(each.entries for each in segments(transaction)), transaction.run("SELECT count(*) FROM entries")[0][
            0
        ]


@pytest.fixture
def summarised(books):
    random = Random(0)
    arrive(books, [span for _ in range(40) for span in run_of(random)])
    books.finish_upkeep()
    return books


@pytest.mark.slow
def test_a_late_run_drops_no_segment_and_the_settler_takes_it_in(summarised, monkeypatch):
    covered, entries = summarised_entries(summarised)
    assert covered == entries
    with summarised._engine.settler.writing:
        summarised._engine.settler._upkeep._plan_at = 0
    monkeypatch.setattr(upkeep, "QUIET_SECONDS", 0.5)
    arrive(summarised, run_of(Random(1), minute=3000)[:1])
    assert summarised_entries(summarised) == (entries, entries + 1)
    deadline = time.monotonic() + 30
    while summarised_entries(summarised) != (entries + 1,) * 2:
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.slow
def test_a_forgotten_name_is_in_no_summary(summarised):
    summarised.forget([("user", "u-3"), ("label.customer", "c-4"), ("task", "T-5")])
    summarised.finish_upkeep()
    with summarised.reading() as transaction:
        tables = [transaction.run(f"FROM {table}") for table in ("summary_rows", "task_runs", "shared_tasks")]
    assert ["'u-2'" in str(tables), *(f"'{name}'" in str(tables) for name in ("u-3", "c-4", "T-5"))] == [1, 0, 0, 0]


@pytest.mark.slow
def test_a_dry_run_of_forget_does_not_say_that_a_name_would_stay_in_the_summaries(summarised):
    named = [("user", "u-3"), ("task", "T-5")]
    assert summarised.forget(named, dry_run=True).still_in == summarised.forget(named).still_in


@pytest.mark.slow
def test_a_step_that_fails_leaves_no_trace_and_a_command_finishes_the_work(data, monkeypatch):
    def fail(*_):
        raise KeyboardInterrupt

    with Books(data) as books, monkeypatch.context() as patch:
        arrive(books, [span for number in range(20) for span in run_of(Random(number))])
        books._engine.settler.stop()
        patch.setattr(summarising, "summarise_tasks", fail)
        with pytest.raises(KeyboardInterrupt):
            books.finish_upkeep()
        before = report(books, "day,agent").rows
        assert summarised_entries(books)[0] == 0
    call(build_status, Nothing(), data, None)
    with Books(data) as books:
        covered, entries = summarised_entries(books)
        assert (covered, report(books, "day,agent").rows) == (entries, before)


@pytest.mark.slow
@pytest.mark.parametrize("edit", ["summary_rows SET cost_usd = cost_usd + 1", "task_counts SET tasks = tasks + 1"])
def test_verify_finds_a_wrong_summary_and_a_repair_drops_it(summarised, edit):
    before = report(summarised, "agent").rows
    assert verify_ledger.run(summarised, VerifyQuery()).ok
    with summarised.writing() as transaction:
        transaction.run(f"UPDATE {edit}")
    [finding] = verify_ledger.run(summarised, VerifyQuery()).findings
    assert "summaries" in finding.problem
    assert verify_ledger.run(summarised, VerifyQuery(repair=True)).ok
    assert report(summarised, "agent").rows == before


@pytest.mark.slow
def test_a_new_time_zone_gets_its_own_days_from_the_old_summaries(data):
    with Books(data) as books:
        arrive(books, [span for number in range(30) for span in run_of(Random(number))])
        expected = report(books, "day", tz="Asia/Kathmandu").rows
        books.finish_upkeep()
    (data / "spanledger.toml").write_text('time_zone = "Asia/Kathmandu"\n')
    with Books(data) as books:
        assert report(books, "day").rows == expected
        assert summarised_entries(books)[0] > 0


def test_ranges():
    ranges = [(0, 2), (2, 3), (5, 6), (20, 21), (22, 23)]
    assert between(ranges) == [(FIRST, 0), (3, 5), (6, 20), (21, 22), (23, LAST)]
    assert between(ranges, (1, 10)) == [(3, 5), (6, 10)]
    assert (widened(ranges, 2), widened(ranges, 1)) == ([(0, 6), (20, 23)], [(0, 23)])
