"""The spans that `import` makes of other tools' exports."""

from spanledger.dialects.facts import Dialect, Facts
from spanledger.model.coding import BILLING_KEY
from spanledger.model.imported import BATCH_SUM, LANGFUSE, LITELLM, SOURCE_OF_EXPORT, TABLE
from spanledger.otlp import RawScope, RawSpan
from spanledger.protocol.context import Context


def refine(facts: Facts, span: RawSpan, scope: RawScope) -> None:
    if span.get(BILLING_KEY) == "subscription":
        facts.billing = "subscription"
    if scope.name == LITELLM:
        facts.at_gateway = True
    elif scope.name == BATCH_SUM:
        facts.role, facts.sums_results = "other", True
    elif scope.name == LANGFUSE:  # an export may leave a parent out for good, so nothing waits for it
        facts.run, facts.attributed = Context(), True
    elif scope.name.startswith(TABLE):  # a table's cost may be rounded, and nobody knows who worked it out
        facts.stated_is_estimate = True


DIALECT = Dialect(scopes=tuple(SOURCE_OF_EXPORT), refine=refine)
