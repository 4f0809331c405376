"""One model's gap on one day, split by its causes.

Each token that the bill counts is in a priced call, in an unpriced one, or not in the ledger. The three are valued at
list rates, and the bill's amount is shared among them in that proportion, kind by kind where the bill goes by kind.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Literal, NamedTuple

from spanledger.model.bill import TOKEN_KINDS, Charge, Metered, TokenKind
from spanledger.model.money import ZERO
from spanledger.prices import RateCard
from spanledger.prices.meter import Meter
from spanledger.prices.tiers import tier_name
from spanledger.store.billable import Billable

Doubt = Literal["no_counts", "not_billed", "other_kinds", "unknown_share", "uneven_rates"]

_Cell = tuple[str | None, TokenKind]  # a service tier, and a kind of token
_ByKind = defaultdict[TokenKind, Decimal]
_ONE, _MILLION = Decimal(1), 10**6


class Split(NamedTuple):
    untraced: Decimal = ZERO
    unpriced: Decimal = ZERO
    rate: Decimal = ZERO
    # The priced calls that the bill has too: what they come to at list rates, and on the bill.
    listed: Decimal = ZERO
    billed: Decimal = ZERO
    doubts: frozenset[Doubt] = frozenset()


class _ListRates:
    """Dollars for a token before discounts: as the ledger priced that tier, else as it would."""

    def __init__(self, groups: Sequence[Billable], card_for: Callable[[str | None], RateCard | None]) -> None:
        self._cards = {group.tier: group.card for group in groups if group.card}
        self._card_for = card_for
        self._rates: dict[str | None, Mapping[str, Decimal]] = {}
        # With no rates all tokens weigh the same, on the scale of any costs that the spans stated.
        priced = [group for group in groups if group.priced and any(group.tokens.values())]
        tokens = sum(sum(group.tokens.values()) for group in priced)
        self._flat = sum(group.token_usd for group in priced) / Decimal(tokens or 1) or _ONE

    def value(self, tier: str | None, kind: TokenKind, tokens: int | Decimal) -> Decimal:
        if tier not in self._rates:
            card = self._cards.get(tier) or self._card_for(tier)
            self._rates[tier] = Meter(card.rates).rates if card else {}
        rates = self._rates[tier]
        return tokens * (rates.get(kind, ZERO) / _MILLION if rates else self._flat)


def split_gap(
    groups: Sequence[Billable],
    charges: Sequence[Charge],
    metered: Sequence[Metered],
    card_for: Callable[[str | None], RateCard | None],
) -> Split:
    bill = sum((charge.usd for charge in charges), ZERO)
    if not charges or bill < 0:
        return Split(doubts=frozenset(["not_billed"] if groups else []))
    if not groups:
        return Split(untraced=bill)
    rates = _ListRates(groups, card_for)
    listed = _at_list_rates(groups, rates)
    ledger, listed_total = sum((group.token_usd for group in groups), ZERO), sum(listed.values(), ZERO)
    if not (metered := metered or _counted_on(charges)):
        return _without_counts(groups, charges, ledger, listed_total)

    doubts: set[Doubt] = set()
    unpriced, absent, misfit = _compare_tokens(groups, metered, rates, doubts)
    shared = {kind: listed[kind] + misfit[kind] for kind in TOKEN_KINDS}
    counted = {kind for each in metered for kind, tokens in each.tokens.items() if tokens}
    weights = {kind: shared[kind] + unpriced[kind] + absent[kind] for kind in counted}
    paid = _shares_paid(charges, weights)

    def on_bill(values: Mapping[TokenKind, Decimal]) -> Decimal:
        return sum((share * values[kind] for kind, share in paid.items()), ZERO)

    unknown = on_bill(absent) * _unknown_share(groups, metered, listed, unpriced, absent, doubts)
    matched, billed = sum((shared[kind] for kind in paid), ZERO), on_bill(shared)
    if matched > 0 and sum(abs(paid[kind] - billed / matched) * shared[kind] for kind in paid) > _slack(matched):
        doubts.add("uneven_rates")
    return Split(
        untraced=on_bill(absent) - unknown,
        unpriced=on_bill(unpriced) + unknown,
        rate=billed - matched * ledger / listed_total if listed_total else ZERO,
        listed=matched if listed_total else ZERO,
        billed=billed,
        doubts=frozenset(doubts),
    )


def _slack(amount: Decimal) -> Decimal:
    """Lines rounded to the cent, and long-context premiums that are spread evenly over the kinds."""
    return Decimal("0.02") + amount / 50


def _at_list_rates(groups: Sequence[Billable], rates: _ListRates) -> _ByKind:
    """From each group's own cost, which holds what sums cannot tell: long-context and audio rates."""
    listed: _ByKind = defaultdict(Decimal)
    for group in groups:
        values = {kind: rates.value(group.tier, kind, tokens) for kind, tokens in group.tokens.items()}
        if group.priced and (total := sum(values.values())):
            share_paid = 1 - ((group.card and group.card.discount_percent) or ZERO) / 100
            for kind, value in values.items():
                listed[kind] += value * group.token_usd / share_paid / total if share_paid else value
    return listed


def _counted_on(charges: Sequence[Charge]) -> list[Metered]:
    counted = [
        Metered("", {charge.kind: charge.tokens}, charge.tier)
        for charge in charges
        if charge.kind and charge.tokens is not None and charge.tokens >= 0
    ]
    return counted if len(counted) == len(charges) else []


def _without_counts(groups: Sequence[Billable], charges: Sequence[Charge], ledger: Decimal, listed: Decimal) -> Split:
    bill, doubts = sum((charge.usd for charge in charges), ZERO), frozenset[Doubt](["no_counts"])
    if not any(group.priced for group in groups):
        return Split(unpriced=bill, doubts=doubts)
    list_usd = sum((charge.list_usd or ZERO for charge in charges), ZERO)
    if list_usd <= 0 or any(charge.list_usd is None for charge in charges):
        return Split(doubts=doubts)
    billed = listed * bill / list_usd
    return Split(rate=billed - ledger, listed=listed, billed=billed, doubts=doubts)


def _compare_tokens(
    groups: Sequence[Billable], metered: Sequence[Metered], rates: _ListRates, doubts: set[Doubt]
) -> tuple[_ByKind, _ByKind, _ByKind]:
    """At list rates: the ledger's unpriced tokens, those that it lacks, and what fits its own to the bill's."""
    by_tier = all(each.tier for each in metered)
    extra: Counter[_Cell] = Counter()
    unpriced_tokens: Counter[_Cell] = Counter()
    for each in metered:
        extra.update({(tier_name(each.tier) if by_tier else None, kind): n for kind, n in each.tokens.items()})
    for group in groups:
        cells = {(group.tier if by_tier else None, kind): tokens for kind, tokens in group.tokens.items()}
        extra.subtract(cells)
        if not group.priced:
            unpriced_tokens.update(cells)

    unpriced: _ByKind = defaultdict(Decimal)
    absent: _ByKind = defaultdict(Decimal)
    misfit: _ByKind = defaultdict(Decimal)
    for is_output in (False, True):
        side = {cell: tokens for cell, tokens in extra.items() if (cell[1] == "output") == is_output}
        more, fewer = sum(n for n in side.values() if n > 0), -sum(n for n in side.values() if n < 0)
        # Tokens that the ledger has under another kind or tier, as when spans omit the cache, were traced.
        really_absent = Decimal(max(more - fewer, 0)) / (more or 1)
        if more and fewer:
            doubts.add("other_kinds")
        if fewer > more:
            doubts.add("not_billed")
        ledger_tokens = sum(n for g in groups for kind, n in g.tokens.items() if (kind == "output") == is_output)
        unpriced_share = Decimal(sum(unpriced_tokens[cell] for cell in side)) / (ledger_tokens or 1)
        for (tier, kind), tokens in side.items():
            lacking = max(tokens, 0) * really_absent
            moved = tokens - lacking
            absent[kind] += rates.value(tier, kind, lacking)
            unpriced[kind] += rates.value(tier, kind, unpriced_tokens[tier, kind] + moved * unpriced_share)
            misfit[kind] += rates.value(tier, kind, moved * (1 - unpriced_share))
    return unpriced, absent, misfit


def _shares_paid(charges: Sequence[Charge], weights: Mapping[TokenKind, Decimal]) -> dict[TokenKind, Decimal]:
    """What the bill charges for each dollar of list price."""
    amounts: dict[TokenKind | None, Decimal] = defaultdict(Decimal)
    for charge in charges:
        if charge.usd:
            amounts[charge.kind] += charge.usd
    if amounts.keys() == weights.keys() and all(weight > 0 for weight in weights.values()):
        return {kind: amounts[kind] / weight for kind, weight in weights.items()}
    total = sum(weights.values(), ZERO)
    return dict.fromkeys(weights, sum(amounts.values(), ZERO) / total) if total > 0 else {}


def _unknown_share(
    groups: Sequence[Billable],
    metered: Sequence[Metered],
    listed: _ByKind,
    unpriced: _ByKind,
    absent: _ByKind,
    doubts: set[Doubt],
) -> Decimal:
    """How much of the tokens that the ledger lacks belongs to its calls of unknown usage."""
    calls, unknown = sum(group.calls for group in groups), sum(group.unknown_calls for group in groups)
    if not unknown or not (lacking := sum(absent.values(), ZERO)):
        return ZERO
    if all(each.requests is not None for each in metered):
        untraced = max(sum(each.requests or 0 for each in metered) - calls, 0)
        if not untraced:
            return _ONE
        doubts.add("unknown_share")
        return Decimal(unknown) / (unknown + untraced)
    doubts.add("unknown_share")
    known = sum(listed.values(), ZERO) + sum(unpriced.values(), ZERO)
    return min(known / (calls - unknown) * unknown / lacking, _ONE) if calls > unknown else _ONE
