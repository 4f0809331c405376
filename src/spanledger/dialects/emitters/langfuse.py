"""Langfuse's SDK, which keeps counts and costs in JSON."""

from typing import Any

from spanledger.dialects.facts import Dialect, Facts
from spanledger.dialects.roles import name_from_span
from spanledger.dialects.usage_objects import add_usage_object
from spanledger.dialects.values import UnusableError, count, dig, money, parse_json, response_id, text, tier
from spanledger.otlp import RawScope, RawSpan

_PREFIX = "langfuse.observation."


def refine(facts: Facts, span: RawSpan, scope: RawScope) -> None:
    facts.failed |= text(span.get(_PREFIX + "level")) == "ERROR"
    name_from_span(facts, span)
    if not facts.is_call:
        return
    if facts.response_id is None and text(span.get(_PREFIX + "metadata.object")) == "response":
        facts.response_id = response_id(span.get(_PREFIX + "metadata.id"))
    facts.tier = facts.tier or tier(span.get(_PREFIX + "metadata.service_tier"))
    try:
        add_usage_object(facts, _from_buckets(parse_json(span.get(_PREFIX + "usage_details"))))
        facts.stated_usd = facts.stated_usd or money(dig(parse_json(span.get(_PREFIX + "cost_details")), "total"))
    except UnusableError as error:
        facts.repairs += (str(error),)


def _from_buckets(details: Any) -> Any:
    """In Langfuse's own shape no token is in two buckets: `input` is what `input_cache_read` and the like leave."""
    if not isinstance(details, dict) or not ("input" in details or "output" in details):
        return details
    usage = dict(details)
    for side in ("input", "output"):
        parts = {key.removeprefix(f"{side}_"): value for key, value in details.items() if key.startswith(f"{side}_")}
        # A tier's bucket repeats tokens of the others, and the lifetimes of a cache write may repeat its sum.
        repeats = ("tokens", "priority", "ephemeral") if parts.get("cache_creation") else ("tokens", "priority")
        buckets = [details.get(side), *(value for key, value in parts.items() if not key.startswith(repeats))]
        if side == "input":
            buckets += [details.get("cache_read_input_tokens"), details.get("cache_creation_input_tokens")]
        if side in details:
            usage[side] = sum(count(bucket) or 0 for bucket in buckets)
            usage[f"{side}_token_details"] = parts
    summed, total = usage.get("input", 0) + usage.get("output", 0), count(details.get("total"))
    if total and total == (count(details.get("input")) or 0) + (count(details.get("output")) or 0) < summed:
        usage |= {side: details.get(side) for side in ("input", "output")}  # early versions did not subtract
    return usage | {"total": total or summed}


DIALECT = Dialect(
    keys={
        "kind": (_PREFIX + "type",),
        "request_model": (_PREFIX + "model.name", _PREFIX + "model"),
        "prompt": (_PREFIX + "prompt.name",),
        "prompt_version": (_PREFIX + "prompt.version",),
        "agent": (_PREFIX + "metadata.lc_agent_name",),
        "user": ("langfuse.user.id",),
        "conversation": ("langfuse.session.id",),
        "environment": ("langfuse.environment",),
    },
    markers=(_PREFIX + "type",),
    refine=refine,
)
