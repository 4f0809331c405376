from decimal import Decimal

import pytest

from spanledger.model.selection import Condition, Selection
from spanledger.store.tasks import TaskCounts, count_tasks, task_costs
from tests.support import agent, chat, send, span

CALL = Decimal("0.01075")


def task(id=None, outcome=None):
    return {"com.acme.task.id": id, "com.acme.task.outcome": outcome}


def run_of(books, name, values, **place):
    top = agent(name, values, **place)
    send(books, top, chat(parent=top, after=place.get("after", 0)))


def counts(books, by=(), **selection):
    with books.reading() as transaction:
        return count_tasks(transaction, Selection(**selection), by)


def test_a_task_gathers_its_retries_and_failures(books):
    run_of(books, "a", task("T1", "failure"), trace=1)
    run_of(books, "b", task("T1", "success"), trace=2, after=60)
    run_of(books, "a", task("T2", "failure"), trace=3)
    run_of(books, "a", {}, trace=4)
    with books.reading() as transaction:
        costs = task_costs(transaction, Selection(), ["agent"])
    assert {group: cost.counts for group, cost in costs.items()} == {
        (): TaskCounts(3, 1, 1),
        ("a",): TaskCounts(3, 1, 1),
        ("b",): TaskCounts(1, 1, 0),
    }
    assert (costs[()].per_successful_task_usd, costs["a",].per_task_usd) == (4 * CALL, CALL)
    assert counts(books, conditions=(Condition("agent", ("a",)),)) == {(): TaskCounts(3, 1, 1)}
    assert counts(books, ["day"])["2026-12-15",] == TaskCounts(3, 1, 1)


def test_a_workflow_belongs_to_the_task_of_its_agent_and_has_the_last_word(books):
    workflow = span("invoke_workflow", task(outcome="failure"), seconds=30)
    named, helper = agent("a", task("T1", "success"), parent=workflow), agent("b", parent=workflow)
    send(books, workflow, named, helper, chat(parent=named), chat(parent=helper, after=2))
    assert set(counts(books, ["agent"]).values()) == {TaskCounts(1, 0, 1)}


def test_one_run_can_hold_several_tasks(books):
    top = agent("batch")
    send(books, top, *(chat(values=task(f"T{n}"), parent=top, after=n) for n in range(3)))
    assert counts(books, ["agent"]) == {(): TaskCounts(3), ("batch",): TaskCounts(3)}


def test_no_entries_and_no_price_are_not_a_cost_of_zero(books):
    assert counts(books, ["agent"]) == {(): TaskCounts()}
    send(books, chat("no-such-model"))
    with books.reading() as transaction:
        cost = task_costs(transaction, Selection())[()]
    assert (cost.counts.tasks, cost.per_task_usd, cost.calls_left_out) == (1, None, 1)


@pytest.mark.parametrize("agents", [63, 64])
def test_few_and_many_groups_are_counted_alike(books, agents):
    spans = [
        agent(f"a{n}", task(f"T{n // 2}", ("failure", "success")[n % 2]), trace=n + 1, after=n) for n in range(agents)
    ]
    send(books, *spans, agent("a0", trace=999))
    found = counts(books, ["agent"])
    assert found[()] == TaskCounts(33, agents // 2, agents % 2)
    assert (found["a0",], found["a1",], len(found)) == (TaskCounts(2, 1, 0), TaskCounts(1, 1, 0), agents + 1)
    assert counts(books, ["run"], conditions=(Condition("task", ("T0",)),))[()] == TaskCounts(1, 1, 0)
