"""OpenTelemetry's own instrumentors, where they depart from the conventions."""

from spanledger.dialects.facts import Dialect, Facts
from spanledger.otlp import RawScope, RawSpan

_BEDROCK = (
    "opentelemetry.instrumentation.botocore",
    "opentelemetry.instrumentation.aiobotocore",
    "opentelemetry.instrumentation.genai.bedrock",
    "@opentelemetry/instrumentation-aws-sdk",
)


def refine(facts: Facts, span: RawSpan, scope: RawScope) -> None:
    if scope.name.startswith(_BEDROCK):
        facts.cache_outside_input = True
        return
    facts.runs_locally = True
    if facts.context.agent == "OpenAI Agent":  # a placeholder
        facts.context.agent = None
    if facts.role == "agent" and facts.context.agent is None and not span.name.startswith("invoke_agent"):
        facts.role = "workflow"  # the span of the whole trace


DIALECT = Dialect(scopes=(*_BEDROCK, "opentelemetry.instrumentation.openai_agents"), refine=refine)
