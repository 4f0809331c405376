"""The usage objects that many emitters copy into an attribute as JSON."""

from spanledger.dialects import values
from spanledger.dialects.facts import Facts
from spanledger.model.inclusive import inclusive
from spanledger.model.span import Context
from spanledger.model.usage_objects import parse_usage_object


def add_usage_object(facts: Facts, document: object) -> None:
    """Take the counts and the tier from a usage object that is known to be this span's."""
    try:
        if found := read_usage_object(document):
            adopt(facts, found)
    except values.UnusableError as error:
        facts.repairs += (str(error),)


def adopt(facts: Facts, found: Facts) -> None:
    found.provider, found.request_model = facts.provider, facts.response_model or facts.request_model
    facts.other_counts += (inclusive(found),)
    facts.tier = facts.tier or found.tier
    facts.fast = facts.fast or found.fast


def read_usage_object(document: object) -> Facts | None:
    """The counts as they stand, with what their shape says about them. None if this is no usage object."""
    found = parse_usage_object(document, values.count) if isinstance(document, dict) else None
    if found is None:
        return None
    return Facts(
        found.usage,
        Context(),
        total_tokens=found.total_tokens,
        tier=None if found.tier is None else values.tier(found.tier),
        fast=found.fast,
        cache_outside_input=found.cache_outside_input,
        reasoning_in_output=found.reasoning_in_output,
    )
