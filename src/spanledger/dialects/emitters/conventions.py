"""OpenTelemetry's GenAI conventions, old and new, and the spellings that several emitters share."""

from spanledger.dialects.facts import Dialect
from spanledger.otlp import RawSpan

_OF_A_RESPONSE = (b"gen_ai.usage.", b"gen_ai.response.id", b"gen_ai.response.finish_reasons", b"error.type")


def usage_keys(*endings: str) -> tuple[str, ...]:
    return tuple(f"gen_ai.usage.{ending}" for ending in endings)


def _has_ended(record: RawSpan) -> bool:
    """An emitter may log the request first, in an event of the same name."""
    return any(key.startswith(_OF_A_RESPONSE) for key in record.keys)


_ADDRESSES = ("server.address", "gen_ai.openai.api_base", "openai.api_base")

DIALECT = Dialect(
    events={"gen_ai.client.inference.operation.details": _has_ended},
    keys={
        "role": ("gen_ai.operation.name",),
        "provider": ("gen_ai.provider.name", "gen_ai.system"),
        "host": _ADDRESSES,
        "via_other_host": _ADDRESSES,
        "request_model": ("gen_ai.request.model",),
        "response_model": ("gen_ai.response.model",),
        "response_id": ("gen_ai.response.id",),
        "tier": ("openai.response.service_tier", "gen_ai.openai.response.service_tier", "gen_ai.response.service_tier"),
        "failed": ("error.type",),
        "cancelled": ("error.type",),
        "refused": ("error.type",),
        "has_anthropic_cache_keys": usage_keys("cache_read_input_tokens", "cache_creation_input_tokens"),
        "input_tokens": (*usage_keys("input_tokens", "prompt_tokens"), "gen_ai.response.input_tokens"),
        "output_tokens": (*usage_keys("output_tokens", "completion_tokens"), "gen_ai.response.output_tokens"),
        "total_tokens": usage_keys("total_tokens"),
        "cache_read_tokens": usage_keys(
            "cache_read.input_tokens",
            "cache_read_input_tokens",
            "input_tokens.cached",
            "cached_tokens",
            "input_cached_tokens",
            "cache_read_tokens",
            "cached_input_tokens",
            "prompt_token_details.cached_read_tokens",
        ),
        "cache_write_tokens": usage_keys(
            "cache_write.input_tokens",
            "cache_creation.input_tokens",
            "cache_creation_input_tokens",
            "cache_write_input_tokens",
            "input_tokens.cache_write",
            "cache_write_tokens",
            "prompt_token_details.cached_write_tokens",
        ),
        "cache_write_5m_tokens": usage_keys("cache_creation.5m_input_tokens", "cache_write.5m_input_tokens"),
        "cache_write_1h_tokens": usage_keys("cache_creation.1h_input_tokens", "cache_write.1h_input_tokens"),
        "reasoning_tokens": usage_keys("reasoning.output_tokens", "reasoning_tokens", "output_tokens.reasoning"),
        "input_audio_tokens": usage_keys("audio.input_tokens", "input_audio_tokens"),
        "output_audio_tokens": usage_keys("audio.output_tokens", "output_audio_tokens"),
        "cache_read_audio_tokens": usage_keys("audio.cache_read.input_tokens"),
        "input_image_tokens": usage_keys("image.input_tokens"),
        "output_image_tokens": usage_keys("image.output_tokens"),
        "cache_read_image_tokens": usage_keys("image.cache_read.input_tokens"),
        "web_searches": usage_keys("server_tool_use.web_search_requests", "web_search_requests"),
        "file_searches": ("openai.usage.file_search_requests",),
        "search_units": usage_keys("search_units"),
        "stated_usd": usage_keys("cost.amount", "cost", "total_cost"),
        "foreign_currency": usage_keys("cost.currency"),
        "tool": ("gen_ai.tool.name",),
        "tool_call_key": ("gen_ai.tool.call.id",),
        "data_source": ("gen_ai.data_source.id",),
        "agent": ("gen_ai.agent.name",),
        "agent_version": ("gen_ai.agent.version",),
        "workflow": ("gen_ai.workflow.name",),
        "prompt": ("gen_ai.prompt.name",),
        "prompt_version": ("gen_ai.prompt.version",),
        "conversation": ("gen_ai.conversation.id", "session.id"),
        "user": ("user.id", "enduser.id", "enduser.pseudo.id"),
        "service": ("service.name",),
        "environment": ("deployment.environment.name", "deployment.environment"),
    },
)
