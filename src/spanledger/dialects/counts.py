"""A span's usage, from all the counts that it reports."""

from msgspec.structs import astuple, replace

from spanledger.dialects.facts import Facts
from spanledger.model.inclusive import inclusive
from spanledger.model.usage import Usage

_CACHED_MODALITIES = {"cache_read_audio_tokens": "input_audio_tokens", "cache_read_image_tokens": "input_image_tokens"}


def final_usage(facts: Facts) -> Usage | None:
    """The span's own Usage object where that is already right. Counts that are all zero stand for unknown."""
    if facts.bad_counts or facts.estimated:
        return None
    usage = inclusive(facts)
    for other in facts.other_counts:
        usage = _merge(usage, other)
    if not (usage.input_tokens or usage.output_tokens):
        return None
    if (
        facts.other_counts
        or usage.input_tokens is None
        or usage.cache_write_1h_tokens
        or usage.input_audio_tokens
        or usage.input_image_tokens
        or usage.output_audio_tokens
        or usage.output_image_tokens
        or usage.cache_read_audio_tokens
        or usage.cache_read_image_tokens
    ):
        return _within_wholes(usage)
    return usage


def _merge(usage: Usage, other: Usage) -> Usage:
    """Either may be incomplete, so the larger count wins. Of two ways to split one total, the usage object's does."""
    pairs = zip(astuple(usage), astuple(other), strict=True)
    if (other.input_tokens or 0) + (other.output_tokens or 0) == (usage.input_tokens or 0) + (usage.output_tokens or 0):
        return Usage(*[theirs or (theirs if ours is None else ours) for ours, theirs in pairs])
    return Usage(*[theirs if ours is None else max(ours, theirs or 0) for ours, theirs in pairs])


def _within_wholes(usage: Usage) -> Usage:
    """A copy in which each part has a whole, and no parts add up to more than theirs."""
    usage = replace(usage)
    if usage.input_tokens is None:
        usage.cache_read_tokens = usage.cache_write_tokens = usage.cache_write_1h_tokens = None
        usage.input_audio_tokens = usage.input_image_tokens = None
    if usage.output_tokens is None:
        usage.output_audio_tokens = usage.output_image_tokens = None
    if usage.cache_write_tokens is None:
        usage.cache_write_tokens = usage.cache_write_1h_tokens
    usage = usage.within_totals()
    for cached, modality in _CACHED_MODALITIES.items():
        if tokens := getattr(usage, cached):
            setattr(usage, cached, min(tokens, getattr(usage, modality) or 0, usage.cache_read_tokens or 0))
    return usage
