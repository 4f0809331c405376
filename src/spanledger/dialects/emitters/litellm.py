"""LiteLLM's SDK and gateway."""

import re

from spanledger.dialects.facts import Dialect, Facts
from spanledger.dialects.usage_objects import add_usage_object
from spanledger.dialects.values import dig, parse_json
from spanledger.otlp import RawScope, RawSpan

_PYTHON_WORDS = {"'": '"', "None": "null", "True": "true", "False": "false"}
_PYTHON_WORD = re.compile("|".join(_PYTHON_WORDS))


def refine(facts: Facts, span: RawSpan, scope: RawScope) -> None:
    if span.name == "raw_gen_ai_request":  # repeats its parent in the provider's words
        facts.role = "other"
    elif span.name == "litellm_request" and facts.role is None:
        facts.role = "call"
    usage = span.get("metadata.usage_object")
    if isinstance(usage, str):  # a Python repr, of numbers and plain words only
        usage = parse_json(_PYTHON_WORD.sub(lambda word: _PYTHON_WORDS[word[0]], usage))
    add_usage_object(facts, usage)
    if facts.is_call and span.get("litellm.cache_hit") is None:
        facts.gateway_hit = dig(parse_json(span.get("hidden_params")), "cache_hit") is True
    if not facts.gateway_hit and facts.cache_result is None:
        facts.cache_saved_usd = None


DIALECT = Dialect(
    keys={
        "stated_usd": ("litellm.cost.total", "gen_ai.cost.total_cost"),
        "gateway_hit": ("litellm.cache_hit",),
        "cache_saved_usd": ("litellm.saved_cache_cost",),
        "user": ("metadata.user_api_key_end_user_id", "metadata.user_api_key_user_id"),
    },
    scopes=("litellm",),
    markers=("metadata.usage_object",),
    refine=refine,
)
