"""The usage objects of providers and frameworks, which many emitters copy into an attribute as JSON."""

from typing import Any

from spanledger.dialects import values
from spanledger.dialects.counts import inclusive
from spanledger.dialects.facts import Facts
from spanledger.model.span import Context
from spanledger.model.usage import Usage

# Paths are written without case or underscores, so that one serves `input_tokens` and `inputTokens`. All the usual
# names for the details of the input are shortened to `in`, and those of the output to `out`.
_PATHS = {
    "input_tokens": "inputtokens prompttokens prompttokencount input",
    "output_tokens": "outputtokens completiontokens candidatestokencount output",
    "total_tokens": "totaltokens totaltokencount total",
    "cache_read_tokens": """in.cachedtokens in.cacheread in.prioritycacheread in.flexcacheread cachereadinputtokens
        cachedcontenttokencount promptcachehittokens cachedtokens""",
    "cache_write_tokens": """in.cachewritetokens in.cachecreationtokens in.cachecreation cachecreationinputtokens
        cachewriteinputtokens""",
    "cache_write_1h_tokens": """cachecreation.ephemeral1hinputtokens in.ephemeral1hinputtokens cachedetails.1h
        in.cachecreationtokendetails.ephemeral1hinputtokens cachecreationinputtokensabove1hr""",
    "cache_write_5m_tokens": "cachecreation.ephemeral5minputtokens in.ephemeral5minputtokens",
    "reasoning_tokens": """out.reasoningtokens out.reasoning out.priorityreasoning out.flexreasoning out.thinkingtokens
        thoughtstokencount reasoningtokens""",
    "input_audio_tokens": "in.audiotokens in.audio",
    "output_audio_tokens": "out.audiotokens out.audio",
    "cache_read_audio_tokens": "cachetokensdetails.audio in.cachedtokensdetails.audiotokens",
    "input_image_tokens": "in.imagetokens in.image",
    "output_image_tokens": "out.imagetokens out.image",
    "cache_read_image_tokens": "cachetokensdetails.image in.cachedtokensdetails.imagetokens",
    "web_searches": "servertooluse.websearchrequests in.websearchrequests",
    "tool_prompt_tokens": "tooluseprompttokencount",
    "tier": "servicetier traffictype",
    "speed": "speed",
}
_FIELDS = {path: field for field, paths in _PATHS.items() for path in paths.split()}
_DETAILS = {
    **dict.fromkeys(("prompttokensdetails", "inputtokensdetails", "inputtokendetails"), "in"),
    **dict.fromkeys(("completiontokensdetails", "outputtokensdetails", "outputtokendetails"), "out"),
    "candidatestokensdetails": "out",
}
_MAX_DEPTH = 3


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
    _collect(document, "", fields, _MAX_DEPTH)
    tier, speed = values.tier(fields.pop("tier", None)), fields.pop("speed", None)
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


def _collect(document: dict[str, Any], prefix: str, fields: dict[str, Any], depth: int) -> None:
    for key, value in document.items():
        if value is None:
            continue
        word = str(key).replace("_", "").lower()
        if isinstance(value, list):
            value = _by_label(value)
        if isinstance(value, dict):
            if depth > 1:
                _collect(value, f"{prefix}{_DETAILS.get(word, word)}.", fields, depth - 1)
        elif (field := _FIELDS.get(prefix + word)) and not fields.get(field):
            fields[field] = value


def _by_label(items: list[Any]) -> dict[str, Any]:
    """Gemini lists counts by modality, and Bedrock by lifetime."""
    return {
        str(item.get("modality") or item.get("ttl")): item.get("token_count")
        or item.get("tokenCount")
        or item.get("inputTokens")
        for item in items
        if isinstance(item, dict)
    }
