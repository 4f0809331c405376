"""A month's statement from the books as they are now."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from decimal import ROUND_HALF_EVEN, Context, Decimal, localcontext
from functools import cache, partial
from typing import Any

from msgspec.structs import replace

from spanledger.books import Books
from spanledger.model.costs import LINES, USD, FileLine, Line, money
from spanledger.model.keys import LABEL_PREFIX
from spanledger.model.money import ZERO, plain
from spanledger.model.selection import Selection
from spanledger.reports.statement.month import Month
from spanledger.reports.statement.reviews import reviews_around, runs_awaiting_review, split_reviews
from spanledger.reports.statement.shapes import Figures, LeftOut, Lines, Row, Statement, Unallocated, row_of, total_of
from spanledger.reports.statement.splitting import CENT, Group, Split, Users, Weighed, by_weight
from spanledger.store.bookings import booked_between, estimated_providers, reconciled_days
from spanledger.store.costs import summed_rows
from spanledger.store.database import Transaction
from spanledger.store.query import aggregate
from spanledger.store.shares import MOST_AGENTS, sum_over_calls
from spanledger.store.tasks import TaskCounts, count_tasks

_EXACT = Context(prec=80, rounding=ROUND_HALF_EVEN)
_SIX_DIGITS = Context(prec=6)
_SPLIT_BY = {"calls": ("calls", "model calls"), "cost": ("cost_usd", "inference cost")}
_LEFT_OUT = ("unpriced_calls", "unknown_usage_calls", "lower_bound_calls", "sampled_calls")
_MOST_UNALLOCATED = 20


def draft(books: Books, transaction: Transaction, month: Month, by: Sequence[str]) -> Statement:
    with localcontext(_EXACT):
        return _Draft(books, transaction, month, by).statement()


class _Draft:
    def __init__(self, books: Books, transaction: Transaction, month: Month, by: Sequence[str]) -> None:
        self._books, self._transaction, self._month, self._by = books, transaction, month, by
        split_by = books.settings.costs.split_by
        measure, self._basis = _SPLIT_BY.get(split_by, (split_by, split_by))
        self._weights = list(dict.fromkeys([measure, "calls", "invocations"]))
        self._left_out: Counter[str] = Counter()
        self._calls_left_out: Counter[Group] = Counter()
        # A label may have so many values that agents are better left to a scan of their own, and only when needed.
        has_label = any(name.startswith(LABEL_PREFIX) for name in by)
        self._keys = ["service"] if has_label and "agent" not in by else ["service", "agent"]
        self._usage: list[tuple[Any, ...]] = []  # the keys, a group and its weights
        self._booked: Decimal | None = None

    def statement(self) -> Statement:
        transaction, month, by = self._transaction, self._month, self._by
        reviews, agents = reviews_around(self._books, transaction, month), cache(lambda: self._users_of("agent"))
        splits: dict[Line, Split] = {
            "inference": self._inference(),
            "platform": self._shared("platform", lambda: self._users_of("service")),
            "data": self._shared("data", self._data_sources),
            "review": split_reviews(transaction, month, reviews, by, self._weights, agents),
            "engineering": self._shared("engineering", agents),
        }
        rounded = {line: split.rounded(fine=line == "inference") for line, split in splits.items()}
        lines: Lines = {line: amount for line, (amount, _) in rounded.items()}
        total, tasks = total_of(lines.values()), count_tasks(transaction, month.selection(), by)
        overall = tasks[()]
        statement = Statement(
            month=month.name,
            currency=month.currency,
            lines=lines,
            total=total,
            tasks=overall.tasks,
            successful_tasks=overall.successful,
            cost_per_task=_ratio(overall.per_task(total)),
            cost_per_successful_task=_ratio(overall.per_successful_task(total)),
            by=list(by),
            time_zone=str(month.zone),
            shares={line: None if a is None or not total else round(a / total, 4) for line, a in lines.items()},
            rows=self._rows(lines, {line: parts for line, (_, parts) in rounded.items()}, tasks),
            inference_status="reconciled" if self._is_reconciled() else "estimate",
            booked=self._booked and self._booked.quantize(CENT),
            left_out=LeftOut(
                **{name: self._left_out[name] for name in _LEFT_OUT},
                runs_awaiting_review=runs_awaiting_review(transaction, month, reviews),
                minutes_without_rate={line: round(sum_, 2) for line, sum_ in month.minutes_without_rate.items()},
            ),
            unallocated=_largest_unallocated(splits),
            rules=_rules(self._basis),
            notes=[],
        )
        statement.notes = list(_notes(statement, overall))
        return statement

    def _inference(self) -> Split:
        """Also gathers the usage of services and agents, and what is left out, to save a scan."""
        month, split, by = self._month, Split(), [*self._keys, *self._by]
        start, width = len(self._keys), len(by)
        measures = ["cost_usd", "priced_entries", *_LEFT_OUT, *self._weights]
        for days in month.stretches():
            rows = aggregate(self._transaction, month.selection(days[0], days[-1]), by, measures)
            costs: dict[Group, Decimal] = defaultdict(Decimal)
            for row in rows:
                cost, priced, unpriced, unknown, _, _, *weights = row[width:]
                self._usage.append((*row[:width], *weights))
                if priced:
                    costs[row[start:width]] += cost
                if unpriced or unknown:
                    self._calls_left_out[row[start:width]] += unpriced + unknown
            for position, name in enumerate(_LEFT_OUT, width + 2):
                self._left_out[name] += sum(row[position] for row in rows)
            if costs:
                rate = month.rates.exchange(USD, month.currency, days[0])
                split.total = (split.total or ZERO) + sum(costs.values()) * rate
                for group, cost in costs.items():
                    split.parts[group] += cost * rate
        if split.total is None and self._usage and not self._calls_left_out:
            split.total = ZERO  # there were spans, and no call that anyone bills
        for booking in booked_between(self._transaction, *month.times_us()):
            day = min(max(booking.day, month.first), month.last)
            amount = booking.amount_usd * month.rates.exchange(USD, month.currency, day)
            split.add(amount, None, f"{booking.provider}'s bill")
            self._booked = (self._booked or ZERO) + amount
        return split

    def _is_reconciled(self) -> bool:
        times = self._month.times_us()
        booked = any(day.booked for day in reconciled_days(self._transaction, *times))
        return booked and not estimated_providers(self._transaction, *times)

    def _shared(self, line: FileLine, users: Callable[[], Users]) -> Split:
        amounts: dict[str | None, Decimal] = defaultdict(Decimal)
        for row in summed_rows(self._transaction, line, self._month.first, self._month.last):
            if (amount := self._month.accrue(line, row)) is not None:
                amounts[row.key] += amount
        split = Split()
        if amounts:
            users().share(amounts, split)
        return split

    def _users_of(self, key: str) -> Users:
        """Weighed by each measure in turn, and then evenly."""
        if key not in self._keys:
            return self._users_in_ledger(key, self._month.selection(), self._weights)
        at, start, usage = self._keys.index(key), len(self._keys), self._usage
        end = start + len(self._by)

        def weighed(measure: int) -> list[Weighed]:
            return [(row[at], *row[start:end], row[end + measure]) for row in usage]

        def evenly() -> list[Weighed]:
            return list(dict.fromkeys((row[at], *row[start:end], 1) for row in usage))

        rules = [by_weight(partial(weighed, measure)) for measure in range(len(self._weights))]
        return Users((row[at] for row in usage), [*rules, by_weight(evenly)])

    def _data_sources(self) -> Users:
        retrievals = replace(self._month.selection(), kinds=("retrieval",))
        return self._users_in_ledger("data_source", retrievals, ["retrievals"])

    def _users_in_ledger(self, key: str, selection: Selection, measures: Sequence[str]) -> Users:
        query = partial(aggregate, self._transaction, selection)
        totals = dict(query([key], measures[:1]))
        rules = [partial(self._by_calls_in_store, totals)] if (key, measures[0]) == ("agent", "calls") else []
        weighed = [by_weight(partial(query, [key, *self._by], [measure])) for measure in measures]
        evenly = by_weight(lambda: [(*row, 1) for row in query([key, *self._by], [])])
        return Users(totals, [*rules, *weighed, evenly])

    def _by_calls_in_store(self, calls: dict[str, int], owed: dict[str, Decimal], parts: dict[Group, Decimal]) -> None:
        """The same split as by weight, without a row for each agent and customer: those run to millions."""
        agents = [agent for agent in owed if calls[agent]]
        if 0 < len(agents) <= MOST_AGENTS:
            scale = sum(abs(owed[agent]) for agent in agents) or 1
            per_call = {agent: owed.pop(agent) / scale / calls[agent] for agent in agents}
            for row in sum_over_calls(self._transaction, self._month.selection(), per_call, self._by):
                parts[row[:-1]] += row[-1] * scale

    def _rows(
        self, lines: Lines, parts: dict[Line, dict[Group | None, Decimal]], tasks: dict[Group, TaskCounts]
    ) -> list[Row]:
        groups: set[Group | None] = {*self._calls_left_out, *(group for each in parts.values() for group in each)}
        blank = {line: None if amount is None else ZERO for line, amount in lines.items()}
        rows, no_tasks = [], TaskCounts()
        for group in sorted(groups, key=repr):
            cells = {line: parts[line].get(group, blank[line]) for line in LINES}
            left_out = 0 if group is None else self._calls_left_out[group]
            if left_out and group not in parts["inference"]:
                cells["inference"] = None
            total = total_of(cells.values())
            counts = no_tasks if group is None else tasks.get(group, no_tasks)
            known = None if left_out and cells["inference"] is None and not total else total
            figures = Figures(
                kind="unallocated" if group is None else "group",
                total=known,
                tasks=counts.tasks,
                successful_tasks=counts.successful,
                cost_per_task=_ratio(counts.per_task(known)),
                cost_per_successful_task=_ratio(counts.per_successful_task(known)),
                calls_left_out=left_out,
            )
            names = dict.fromkeys(self._by, "unallocated") if group is None else dict(zip(self._by, group, strict=True))
            rows.append(row_of(names, figures, cells))
        return sorted(rows, key=lambda row: (row["kind"] != "group", -(row["total"] or 0)))


def _ratio(amount: Decimal | None) -> Decimal | None:
    if amount is None:
        return None
    return amount.quantize(CENT) if abs(amount) >= 10_000 else _SIX_DIGITS.plus(amount)


def _largest_unallocated(splits: dict[Line, Split]) -> list[Unallocated]:
    parts = [(line, key, amount) for line, split in splits.items() for key, amount in split.unallocated.items()]
    parts.sort(key=lambda part: (-abs(part[2]), part[0], part[1] or ""))
    return [Unallocated(line, key, amount.quantize(CENT)) for line, key, amount in parts[:_MOST_UNALLOCATED]]


def _rules(basis: str) -> dict[Line, str]:
    return {
        "inference": "each call and tool use, to the one that made it",
        "platform": f"each service's cost, by {basis} in that service",
        "data": "each data source's cost, by retrievals from it",
        "review": f"each review, to its run, else its task, else its agent, by {basis}",
        "engineering": f"each agent's cost, by that agent's {basis}",
    }


def _notes(statement: Statement, tasks: TaskCounts) -> Iterator[str]:
    left_out = statement.left_out
    if statement.booked:
        yield f"Inference includes {money(statement.booked, statement.currency)} booked from providers' bills."
    if statement.inference_status == "reconciled":
        yield "Inference is reconciled: model calls cost what the providers' bills say."
        if statement.time_zone != "UTC":
            yield "Bills go by UTC days, so calls in the hours between the two midnights are on another month's bill."
    else:
        if statement.lines["inference"] is not None:
            yield "Inference is an estimate until every provider's bill is booked: see `spanledger reconcile`."
        unless = ", unless a booked bill covers them" if statement.booked else ""
        if left_out.unpriced_calls:
            yield f"Inference leaves out {_counted(left_out.unpriced_calls, 'call')} to models with no rate{unless}."
        if left_out.unknown_usage_calls:
            yield f"Inference leaves out {_counted(left_out.unknown_usage_calls, 'call')} with no usage{unless}."
        if left_out.lower_bound_calls:
            yield f"The cost of {_counted(left_out.lower_bound_calls, 'call')} is a lower bound."
        if left_out.sampled_calls:
            yield "Traces are sampled: the calls of those that were dropped are left out."
    if left_out.runs_awaiting_review:
        runs = _counted(left_out.runs_awaiting_review, "run")
        yield f"Review leaves out {runs} handed to a human, with no minutes yet."
    for line, minutes in left_out.minutes_without_rate.items():
        yield (
            f"{line.capitalize()} leaves out {plain(minutes)} minutes with no hourly rate: "
            f"spanledger costs rates set {line} RATE --from {statement.month}-01"
        )
    if unknown := tasks.tasks - tasks.successful - tasks.failed:
        yield f"Tasks that state no outcome ({unknown:,} of {tasks.tasks:,}) do not count as successful."


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
