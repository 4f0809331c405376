"""Reads the id, model, tier and counts out of a provider's response that an emitter recorded as content."""

import re
from typing import Any

import msgspec
from msgspec import Raw, Struct

from spanledger.dialects import values
from spanledger.dialects.facts import Facts
from spanledger.dialects.usage_objects import adopt, read_usage_object
from spanledger.dialects.values import dig
from spanledger.model.inclusive import inclusive
from spanledger.model.usage_objects import count_searches

_IDENTIFIER = re.compile(r"(?=\D*\d)[\w.:/@=+-]+")


class _Reply(Struct, gc=False):
    """The fields that are worth building objects for. The decoder passes over the rest."""

    id: Any = None
    response_id: Any = None
    model: Any = None
    model_name: Any = None
    model_version: Any = None
    service_tier: Any = None
    usage: Any = None
    token_usage: Any = None
    usage_metadata: Any = None
    output: Raw = Raw()
    llm_output: Any = None
    generations: Any = None


class _OutputItem(Struct, gc=False):
    type: Any = None
    action: Any = None


_REPLY = msgspec.json.Decoder(_Reply)
_OUTPUT = msgspec.json.Decoder(list[_OutputItem])


def add_reply(facts: Facts, content: object) -> None:
    """Fill in what the attributes lack. The content may as well be the model's own words, so it has to fit the span."""
    if not isinstance(content, str) or not content.startswith("{"):
        return
    try:
        reply = _REPLY.decode(content)
        _add_response(facts, _langchain_response(reply) if reply.generations else reply)
    except (msgspec.DecodeError, RecursionError, values.UnusableError):
        return


def _add_response(facts: Facts, reply: _Reply) -> None:
    found = read_usage_object(reply.usage or reply.token_usage or reply.usage_metadata)
    model = _identifier(reply.model or reply.model_name or reply.model_version)
    if found is None or not _fits(facts, found, model):
        return
    if b"_search_call" in (output := bytes(reply.output)):
        items = ((item.type, item.action) for item in _OUTPUT.decode(output))
        found.usage.web_searches, found.usage.file_searches = count_searches(items)
    found.tier = found.tier or values.tier(reply.service_tier)
    adopt(facts, found)
    facts.response_id = facts.response_id or values.response_id(_identifier(reply.id or reply.response_id))
    facts.response_model = facts.response_model or values.name(model)


def _fits(facts: Facts, found: Facts, model: str | None) -> bool:
    ours = facts.other_counts[0] if facts.other_counts else facts.usage
    if not (ours.input_tokens or ours.output_tokens):
        return model is not None
    return any(
        (ours.input_tokens and ours.input_tokens == theirs.input_tokens)
        or (ours.output_tokens and ours.output_tokens == theirs.output_tokens)
        for theirs in (found.usage, inclusive(found))
    )


def _identifier(value: object) -> str | None:
    return value if isinstance(value, str) and _IDENTIFIER.fullmatch(value) else None


def _langchain_response(result: _Reply) -> _Reply:
    """LangChain keeps the provider's fields in `llm_output` or, for a stream, on the message."""
    generation = result.generations
    while isinstance(generation, list) and generation:
        generation = generation[0]
    message = dig(generation, "message", "kwargs") or dig(generation, "message")
    fields = {"usage_metadata": dig(message, "usage_metadata")}
    for part in (dig(message, "response_metadata"), result.llm_output):
        if isinstance(part, dict):
            fields |= {key: part[key] for key in _Reply.__struct_fields__ if key != "output" and part.get(key)}
    return _Reply(**fields)
