"""Runs of an agent, for the tests of drift, comparisons and budgets."""

from itertools import count
from random import Random

from tests.support import agent, chat, span, tool

START = "2025-11-03T00:00:00Z"  # a Monday
MODEL = "claude-haiku-4-5"  # $1 for a million tokens in, $0.10 from the cache, $5 out

_traces = count(1)


def invocation(
    calls=1,
    *,
    name="recon-agent",
    after=0.0,
    at=START,
    version=None,
    prompt=None,
    model=MODEL,
    input=10_000,
    cached=None,
    tools=0,
    seconds=5,
    task=None,
    outcome=None,
    escalated=None,
    has_span=True,
    parent=None,
):
    """The spans of one invocation, the outermost first. Each call costs a cent unless told otherwise."""
    values = {
        "com.acme.agent.version": version,
        "com.acme.task.id": task,
        "com.acme.task.outcome": outcome,
        "com.acme.review.escalated": escalated,
    }
    place = {"trace": next(_traces), "parent": parent, "at": at, "after": after, "seconds": seconds}
    top = agent(name, values, **place) if has_span else span(None, values | {"gen_ai.agent.name": name}, **place)
    inner = {"parent": top, "at": at, "seconds": 0.01}
    named = {"gen_ai.prompt.version": prompt}
    return [
        top,
        *(chat(model, input, 0, cached, values=named, after=after + 0.1 * (n + 1), **inner) for n in range(calls)),
        *(tool(after=after + 0.05, **inner) for _ in range(tools)),
    ]


def stretch(invocations, mean=3, *, first=0, every=600, seed=1, **same):
    """Invocations `first` and on of a series, one `every` so many seconds, with a spread of 1.5 calls."""
    random = Random(seed + first)
    return [
        each
        for number in range(first, first + invocations)
        for each in invocation(max(round(random.gauss(mean, 1.5)), 1), after=number * every, **same)
    ]
