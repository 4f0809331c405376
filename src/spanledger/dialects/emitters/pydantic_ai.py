"""Pydantic AI. Its `gen_ai.aggregated_usage.*` sums are not read: every call in them has a span of its own."""

from spanledger.dialects.facts import Dialect, Facts
from spanledger.dialects.values import name
from spanledger.otlp import RawScope, RawSpan


def _details(*endings: str) -> tuple[str, ...]:
    return tuple(f"gen_ai.usage.details.{ending}" for ending in endings)


def refine(facts: Facts, span: RawSpan, scope: RawScope) -> None:
    if facts.role is not None:
        return
    if span.name.startswith("model request attempt"):  # a model that was tried before its fallback
        facts.role = "call" if facts.failed else "other"
    elif agent := name(span.get("agent_name")):  # early versions have no operation
        facts.role, facts.context.agent = "agent", agent


DIALECT = Dialect(
    keys={
        "cache_read_tokens": _details(
            "cache_read_tokens", "cache_read_input_tokens", "cached_tokens", "cached_content_tokens"
        ),
        "cache_write_tokens": _details("cache_write_tokens", "cache_creation_input_tokens"),
        "cache_write_1h_tokens": _details("ephemeral_1h_input_tokens"),
        "reasoning_tokens": _details("reasoning_tokens", "thoughts_tokens", "thinking_tokens"),
        "input_audio_tokens": _details("input_audio_tokens"),
        "output_audio_tokens": _details("output_audio_tokens"),
        "cache_read_audio_tokens": _details("cache_audio_read_tokens"),
        "web_searches": _details("web_searches", "web_search_requests"),
    },
    scopes=("pydantic-ai",),
    refine=refine,
)
