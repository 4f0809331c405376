from decimal import Decimal

from tests.costs_support import column, load, statement
from tests.openai_stand_in import tokens
from tests.sources.openai.test_sync import nested


def test_hosted_turns_subagents_and_fees_are_in_the_statement(openai, sync, books):
    session, root, _, _ = nested(openai)
    session.item(root, "web_search_call")
    session.turn(None)
    sync()
    load(books, "platform", "date,service,amount", "2026-12,openai-hosted,8")
    load(books, "engineering", "date,agent,amount", "2026-12,reader,10")
    result = statement(books)
    assert column(result, "total") == {
        "researcher": Decimal("0.03") + Decimal("0.01") + 4,
        "reader": Decimal("0.00428") + 2 + 10,
        "checker": Decimal("0.0012") + 2,
    }
    assert (result.tasks, result.left_out.unknown_usage_calls) == (2, 1)
    session.turn(tokens())
    sync()
    later = statement(books, "customer")
    assert column(later, "total") == {"northwind": later.total}
    assert later.total == Decimal("18.0681")
