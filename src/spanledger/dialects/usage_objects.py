"""The usage objects of providers and frameworks, which many emitters copy into an attribute as JSON."""

import re
from functools import reduce
from itertools import product
from typing import Any

from spanledger.dialects import values
from spanledger.dialects.counts import inclusive
from spanledger.dialects.facts import Facts
from spanledger.model.span import Context
from spanledger.model.usage import Usage

# Where each field may be found, in snake case or camel case. `in` and `out` stand for the details of either side.
_PATHS = {
    "input_tokens": "input_tokens prompt_tokens prompt_token_count input",
    "output_tokens": "output_tokens completion_tokens candidates_token_count output",
    "total_tokens": "total_tokens total_token_count total",
    "cache_read_tokens": """in.cached_tokens in.cache_read in.priority_cache_read in.flex_cache_read
        cache_read_input_tokens cached_content_token_count prompt_cache_hit_tokens cached_tokens""",
    "cache_write_tokens": """in.cache_write_tokens in.cache_creation_tokens in.cache_creation
        cache_creation_input_tokens cache_write_input_tokens""",
    "cache_write_1h_tokens": """cache_creation.ephemeral_1h_input_tokens in.ephemeral_1h_input_tokens cache_details.1h
        in.cache_creation_token_details.ephemeral_1h_input_tokens cache_creation_input_tokens_above_1hr""",
    "cache_write_5m_tokens": "cache_creation.ephemeral_5m_input_tokens in.ephemeral_5m_input_tokens",
    "reasoning_tokens": """out.reasoning_tokens out.reasoning out.priority_reasoning out.flex_reasoning
        out.thinking_tokens thoughts_token_count reasoning_tokens""",
    "input_audio_tokens": "in.audio_tokens in.audio",
    "output_audio_tokens": "out.audio_tokens out.audio",
    "cache_read_audio_tokens": "cache_tokens_details.audio in.cached_tokens_details.audio_tokens",
    "input_image_tokens": "in.image_tokens in.image",
    "output_image_tokens": "out.image_tokens out.image",
    "cache_read_image_tokens": "cache_tokens_details.image in.cached_tokens_details.image_tokens",
    "web_searches": "server_tool_use.web_search_requests in.web_search_requests",
    "tool_prompt_tokens": "tool_use_prompt_token_count",
    "tier": "service_tier traffic_type",
    "speed": "speed",
}
_DETAILS = {
    "in": ("prompt_tokens_details", "input_tokens_details", "input_token_details"),
    "out": ("completion_tokens_details", "output_tokens_details", "output_token_details", "candidates_tokens_details"),
}


def _spellings(step: str) -> list[str]:
    words = _DETAILS.get(step, (step,))
    return [*words, *(re.sub(r"_(.)", lambda match: match[1].upper(), word) for word in words)]


def _path_tree() -> dict[str, Any]:
    """Nested like the objects themselves, with a field's name at each leaf."""
    tree: dict[str, Any] = {}
    for field, paths in _PATHS.items():
        for path in paths.split():
            for *branches, leaf in product(*map(_spellings, path.split("."))):
                reduce(lambda node, branch: node.setdefault(branch, {}), branches, tree)[leaf] = field
    return tree


_TREE = _path_tree()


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
    if not isinstance(document, dict):
        return None
    fields: dict[str, Any] = {}
    _collect(document, _TREE, fields)
    tier = values.tier(fields.pop("tier")) if "tier" in fields else None
    speed = fields.pop("speed", None)
    counts = {field: values.count(value) for field, value in fields.items()}
    if counts.get("input_tokens") is None and counts.get("output_tokens") is None:
        return None
    total, tool_prompt = counts.pop("total_tokens", None), counts.pop("tool_prompt_tokens", None)
    five_minutes = counts.pop("cache_write_5m_tokens", None)
    usage = Usage(**counts)
    if by_lifetime := (five_minutes or 0) + (usage.cache_write_1h_tokens or 0):
        usage.cache_write_tokens = max(usage.cache_write_tokens or 0, by_lifetime)  # LangChain zeroes their sum
    if tool_prompt:
        usage.input_tokens = (usage.input_tokens or 0) + tool_prompt
    found = Facts(usage, Context(), total_tokens=total, tier=tier, fast=speed == "fast")
    if not total:  # nothing to check against, so the provider's own habit holds
        found.cache_outside_input = "prompt_tokens" not in document and (
            "cache_read_input_tokens" in document or "cacheReadInputTokens" in document
        )
        if "thoughts_token_count" in document or "thoughtsTokenCount" in document:
            found.reasoning_in_output = "left out"
    return found


def _collect(document: dict[str, Any], tree: dict[str, Any], fields: dict[str, Any]) -> None:
    for key, value in document.items():
        if value is None or (place := tree.get(key)) is None:
            continue
        if isinstance(place, str):
            if not fields.get(place):
                fields[place] = value
        elif isinstance(value, dict):
            _collect(value, place, fields)
        elif isinstance(value, list):
            _collect(_by_label(value), place, fields)


def _by_label(items: list[Any]) -> dict[str, Any]:
    """Gemini lists counts by modality, and Bedrock by lifetime."""
    return {
        str(item.get("modality") or item.get("ttl")).lower(): item.get(key)
        for item in items
        if isinstance(item, dict)
        for key in ("token_count", "tokenCount", "inputTokens")
        if key in item
    }
