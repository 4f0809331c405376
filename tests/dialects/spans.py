"""Reads hand-built spans through the public Reader."""

from spanledger.dialects import Reader
from tests.otlp.bodies import encode, request, span

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "gpt-4.1"}


def counts(**tokens):
    """`counts(input_tokens=1)` gives `gen_ai.usage.input_tokens`; two underscores stand for a dot."""
    return {f"gen_ai.usage.{key.replace('__', '.')}": value for key, value in tokens.items()}


def read(attributes, scope="app", resource=None, reader=None, **fields):
    """The one span, which must be the same in both encodings."""
    document = request(span(attributes, **fields), scope=scope, resource=resource)
    first, second = ((reader or Reader()).read_spans(encode(document, kind), kind) for kind in ("protobuf", "json"))
    assert first.spans == second.spans
    return first.spans[0]
