"""What the words of a bill's line say about its model and its kind of token."""

import re
from collections.abc import Iterable

from spanledger.model.bill import TokenKind

_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SNAPSHOT = re.compile(r"20\d\d-?\d\d-?\d\d|(?<![\d.])\d{4}(?![\d.])")
_VERSION_DASH = re.compile(r"(?<=\d)-(?=\d(?![\da-z]))")
_WORD = re.compile(r"\d+(?:\.\d+)*|[a-z]+")
# A line with one of these is about another model than the one whose name lacks it.
_VARIANTS = frozenset({"mini", "nano", "lite", "pro", "turbo", "codex", "audio", "realtime", "micro", "max"})


def words_of(text: str) -> frozenset[str]:
    """`Claude4.5Haiku` and `claude-haiku-4-5-20251001` have the same."""
    text = _VERSION_DASH.sub(".", _SNAPSHOT.sub(" ", _CAMEL.sub(" ", text).lower()))
    return frozenset(word.removesuffix(".0") for word in _WORD.findall(text))


def token_kind(text: str) -> TokenKind | None:
    words = words_of(text)
    if words & {"cache", "cached", "caching", "cchd", "cd"}:
        if not words & {"write", "writes", "creation"}:
            return "cache_read"
        return "cache_write_1h" if re.search(r"(?<!\d)12?[ _-]?h", text.lower()) else "cache_write"
    if words & {"output", "outp", "outpt", "opt", "response", "completion"}:
        return "output"
    return "input" if words & {"input", "inp", "inpt", "prompt", "embedding", "embeddings"} else None


class ModelFinder:
    def __init__(self, models: Iterable[str]) -> None:
        self._models = [(words, model) for model in dict.fromkeys(models) if (words := words_of(model))]

    def named_in(self, text: str) -> str | None:
        """The model with the most words that are all in the text; of equals, the first."""
        said = words_of(text)
        fitting = [(words, model) for words, model in self._models if said & _VARIANTS <= words <= said]
        return max(fitting, key=lambda each: len(each[0]))[1] if fitting else None
