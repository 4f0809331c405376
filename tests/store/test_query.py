import pytest

from spanledger.model.selection import Condition, Selection
from spanledger.store.query import aggregate
from tests.support import chat, send

RUNS = [f"{number:032x}" for number in range(5)]


@pytest.mark.parametrize(
    ("dimension", "values", "expected"),
    [
        ("label.team", ("a", "o'neil", "nobody"), {1, 2}),
        ("label.team", ("a", None), {1, 4}),
        ("label.team", (None,), {4}),
        ("run", (RUNS[1], "no id", RUNS[4]), {1, 4}),
        ("run", ("no id",), set()),
        ("task", ("T1", RUNS[2], RUNS[4]), {1, 4}),
    ],
)
def test_a_condition_takes_any_of_its_values_and_its_negation_the_rest(books, dimension, values, expected):
    for number, team in enumerate(["a", "o'neil", "c"], 1):
        labels = {"com.acme.label.region": "a", "com.acme.label.team": team}
        send(books, chat(values=labels | {"com.acme.task.id": f"T{number}"}, trace=number))
    send(books, chat(values={"com.acme.label.region": "a"}, trace=4))
    with books.reading() as transaction:
        for negated, numbers in (False, expected), (True, {1, 2, 3, 4} - expected):
            selection = Selection(conditions=(Condition(dimension, values, negated),))
            assert {int(run, 16) for (run,) in aggregate(transaction, selection, ["run"], [])} == numbers
