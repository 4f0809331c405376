"""What a settlement has to take in hand stays in proportion to what arrived."""

from collections import Counter

import pytest

from spanledger.dialects import Reader
from spanledger.ledger import settle, settler
from spanledger.store import journal
from tests.support import chat, report, request, send


def test_a_reply_that_is_repeated_without_end_is_one_call_and_recounts_only_the_first_hundred(books, monkeypatch):
    restated = []

    def post(store, settlement):
        restated.append(len(settlement.restated))
        settle.post(store, settlement)

    monkeypatch.setattr(settler, "post", post)
    for first in 1, 301, 601:
        send(books, *(chat(response="canned", trace=n, after=n * 5) for n in range(first, first + 300)))
    assert report(books).total.calls == 1
    assert restated == [0, 100, 100]


@pytest.mark.one_store
def test_large_spans_are_settled_fewer_at_a_time(books, monkeypatch):
    monkeypatch.setattr(journal, "_MOST_UNPACKED_BYTES", 100_000)
    books.settler.stop()
    labels = {f"com.acme.label.l{n}": "x" * 200 for n in range(30)}
    for values in [labels] * 4 + [{}] * 4:
        spans = Reader().read_spans(request(*(chat(values=values) for _ in range(10))), "json").spans
        books.store.journal.append(spans, Counter())
    assert [len(books.store.journal.batches_after(batch, 1000)) for batch in (0, 4)] == [2, 4]
