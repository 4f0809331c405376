"""Google's Agent Development Kit."""

import re

from spanledger.dialects.facts import Dialect, Facts
from spanledger.dialects.replies import add_reply
from spanledger.dialects.values import short_name
from spanledger.otlp import RawScope, RawSpan

_REASONING_APART = "gen_ai.usage.experimental.reasoning_tokens"
# The models that ADK calls itself. Any other name, such as `openai/gpt-5`, goes through LiteLLM.
_NATIVE_MODEL = re.compile(r"(?:models|tunedModels|projects|publishers|apigee)/|(?:gemini|gemma|claude)[^/]*$")
_EARLY_NAME = re.compile(r"(agent_run|tool_call) \[(.+)\]")


def is_native_model(model: str | None) -> bool:
    return model is None or _NATIVE_MODEL.match(model) is not None


def refine(facts: Facts, span: RawSpan, scope: RawScope) -> None:
    if span.name == "call_llm":
        facts.role = "call"
    elif facts.tool == "(merged tools)":  # one more span for tools that ran in parallel, beside their own
        facts.role = "other"
    elif early := _EARLY_NAME.fullmatch(span.name):
        if early[1] == "agent_run":
            facts.role, facts.context.agent = "agent", facts.context.agent or short_name(early[2])
        else:
            facts.role, facts.tool = "tool", facts.tool or short_name(early[2])
    if not facts.is_call:
        return
    # ADK takes output and reasoning for separate counts, as Gemini's are. LiteLLM's output already holds both.
    through_litellm = not is_native_model(facts.request_model)
    if span.get("gen_ai.usage.reasoning.output_tokens") is not None:
        facts.reasoning_in_output = "twice" if through_litellm else None
    elif span.get(_REASONING_APART) is not None and not through_litellm:
        facts.reasoning_in_output = "left out"
    if facts.usage.cache_read_tokens is None:
        add_reply(facts, span.get("gcp.vertex.agent.llm_response"))


DIALECT = Dialect(
    keys={"reasoning_tokens": (_REASONING_APART,), "conversation": ("gcp.vertex.agent.session_id",)},
    scopes=("gcp.vertex.agent", "openinference.instrumentation.google_adk"),
    refine=refine,
)
