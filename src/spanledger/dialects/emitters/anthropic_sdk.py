"""The spans of Anthropic's own client."""

from msgspec.structs import replace

from spanledger.dialects.facts import Dialect, Facts
from spanledger.dialects.usage_objects import read_usage_object
from spanledger.otlp import RawScope, RawSpan

_COMPACTION = {field: f"anthropic.usage.compaction.{field}" for field in ("input_tokens", "output_tokens")}


def add_compaction(facts: Facts, span: RawSpan, scope: RawScope) -> None:
    """Summarising a long context is billed, and left out of the response's totals."""
    if extra := read_usage_object({field: span.get(key) for field, key in _COMPACTION.items()}):
        sums = {field: (getattr(facts.usage, field) or 0) + (getattr(extra.usage, field) or 0) for field in _COMPACTION}
        facts.other_counts += (replace(facts.usage, **sums),)


DIALECT = Dialect(
    keys={
        "cache_write_1h_tokens": ("anthropic.usage.cache_creation.ephemeral_1h_input_tokens",),
        "web_searches": ("anthropic.usage.server_tool_use.web_search_requests",),
        "tier": ("anthropic.response.service_tier",),
        "fast": ("anthropic.response.speed", "anthropic.usage.speed"),
    },
    markers=tuple(_COMPACTION.values()),
    refine=add_compaction,
    provider_sdk_scopes=("com.anthropic.sdk",),
)
