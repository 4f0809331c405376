"""Microsoft's Agent Framework."""

from spanledger.dialects.facts import Dialect, Facts
from spanledger.otlp import RawScope, RawSpan


def refine(facts: Facts, span: RawSpan, scope: RawScope) -> None:
    if (facts.context.conversation or "").startswith("resp_"):  # the previous response, which differs for every call
        facts.context.conversation = None
    if (facts.provider or "").startswith("gcp."):  # its Gemini client copies the provider's two counts
        facts.reasoning_in_output = "left out"


DIALECT = Dialect(scopes=("agent_framework",), refine=refine)
