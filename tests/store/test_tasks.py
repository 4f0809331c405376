import random
from decimal import Decimal

import pytest

from spanledger.model.selection import Condition, Selection
from spanledger.store.tasks import TaskCounts, count_tasks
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
    found = counts(books, ["agent"])
    assert found == {
        (): TaskCounts(3, 1, 1),
        ("a",): TaskCounts(3, 1, 1),
        ("b",): TaskCounts(1, 1, 0),
    }
    assert (found[()].per_successful_task(4 * CALL), found["a",].per_task(3 * CALL)) == (4 * CALL, CALL)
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
    found = counts(books)[()]
    assert (found.tasks, found.per_task(None), found.per_successful_task(CALL)) == (1, None, None)


@pytest.mark.parametrize("customers", [5, 500])
@pytest.mark.parametrize("share_named", [0, 0.5, 1])
def test_counts_by_a_label_are_those_of_a_plain_count(books, customers, share_named):
    dice, spans, outcomes, tasks = random.Random(1), [], {}, {}
    for run in range(1, 200):
        name = f"T{dice.randrange(60)}" if dice.random() < share_named else None
        outcome, customer = dice.choice(["success", "failure", None]), dice.choice([None, *range(customers)])
        label, own = {"com.acme.label.customer": f"C{customer}" if customer else None}, dice.choice("ab")
        spans.append(agent(own, task(name, outcome) | label, trace=run, after=run))
        outcomes[name or run] = outcome or outcomes.get(name or run)
        if own == "a":
            for group in (), tuple(label.values()):
                tasks.setdefault(group, set()).add(name or run)
    send(books, *spans)
    ends = {group: [outcomes[each] for each in own] for group, own in tasks.items()}
    assert counts(books, ["label.customer"], conditions=(Condition("agent", ("a",)),)) == {
        group: TaskCounts(len(own), own.count("success"), own.count("failure")) for group, own in ends.items()
    }
    assert (len(tasks) > 64) == (customers == 500)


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
