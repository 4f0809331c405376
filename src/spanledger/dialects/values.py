"""Converts attribute values to field values. A converter returns None for no value, and raises for a bad one."""

import base64
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from hashlib import sha256
from typing import Any
from zlib import crc32

import msgspec

from spanledger.dialects.names import KINDS, OPERATIONS, provider_name
from spanledger.protocol.context import Context
from spanledger.protocol.keys import MAX_LABEL_LENGTH
from spanledger.usage.counts import MAX_COUNT, Usage
from spanledger.usage.hosts import Host, host_at, is_other_host
from spanledger.usage.model_names import tier_name
from spanledger.usage.money import MAX_STATED_USD, stated_amount
from spanledger.usage.providers import region_name

MAX_RECORD_IDS = 100
MAX_LABELS = 32
BAD_COUNT = "bad token count"
# A time outside this range was not sent in nanoseconds, or came from a broken clock.
EARLIEST_NS, LATEST_NS = (int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) * 10**9 for year in (2000, 2100))

_PLACEHOLDERS = frozenset({"unknown", "none", "null", "undefined", "n/a", "not_given", "unknown_model", "__redacted__"})
_LITELLM_RESPONSE_ID = "resp_bGl0ZWxsbTp"  # base64 of "litellm:...;response_id:ID"
# ASCII only, because a sentence in Chinese or Thai has no spaces.
_IDENTIFIER = re.compile(r"(?=.{1,64}$)[A-Za-z_]\w*+(?:(?:::|--|[.:/-])\w++)*+", re.ASCII)
_CANCELLED = re.compile(r"cancel|abort|generatorexit|disconnect|finishreason")
_READ_TIMEOUT = re.compile(r"^(?!.*(?:connect|pool)[ _]?time).*(?:timeout|timed[ _]?out|deadline)", re.IGNORECASE)
_REFUSED = re.compile(r"\bbudgetexceeded\b")  # an instrumentor may put the name of the module before it
_MOST_DIGITS = 4  # with more, a name holds the number of an order, a card or a phone


class UnusableError(Exception):
    """The message is the reason under which the span is counted as repaired."""


def parse_json(value: object) -> Any:
    """Parse the JSON in a string, or return None if it is not JSON. Return any other value unchanged."""
    if not isinstance(value, str):
        return value
    try:
        return msgspec.json.decode(value)
    except (msgspec.DecodeError, RecursionError):
        return None


def parse_repr(value: object) -> Any:
    """Like `parse_json`, but also accept Python's repr of a dict of numbers and plain words."""
    if isinstance(value, str):
        value = value.replace("'", '"').replace("None", "null").replace("True", "true").replace("False", "false")
    return parse_json(value)


def dig(document: Any, *path: str) -> Any:
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def text(value: object) -> str | None:
    if not isinstance(value, str):
        return str(value).lower()[:MAX_LABEL_LENGTH] if isinstance(value, int | float) else None
    if value and value[0] == '"' and isinstance(unquoted := parse_json(value), str):
        value = unquoted  # MLflow and Langfuse encode every value as JSON
    return value[:MAX_LABEL_LENGTH].replace("\0", "").strip() or None


def name(value: object) -> str | None:
    found = text(value)
    return None if found is None or found.lower() in _PLACEHOLDERS else found


def short_name(part_of_span_name: str) -> str | None:
    """Return the name of a tool, an agent or a workflow, unless the text may be about a person or an order."""
    found = identifier(part_of_span_name)
    return found if found and sum(map(str.isdigit, found)) <= _MOST_DIGITS else None


def identifier(part_of_span_name: str) -> str | None:
    """Return the text only if it looks like an identifier in code, since a span's name may hold a prompt."""
    return name(part_of_span_name) if _IDENTIFIER.fullmatch(part_of_span_name) else None


def response_id(value: object) -> str | None:
    if isinstance(value, str):
        if 16 <= len(value) <= 80 and value[0] != '"' and value.isprintable():
            return value  # as nearly all are: nothing to clean, and too long for a placeholder
        if value.startswith(_LITELLM_RESPONSE_ID):
            with suppress(ValueError):
                value = base64.b64decode(value.removeprefix("resp_") + "==").decode().rpartition("response_id:")[2]
        if len(value) > MAX_LABEL_LENGTH:
            return sha256(value.encode()).hexdigest()  # cutting it could make two ids equal
    return name(value)


def tool_call_key(value: object) -> int | None:
    is_clean = isinstance(value, str) and 16 <= len(value) <= 80 and value.isidentifier()  # as nearly all ids are
    found = str(value) if is_clean else name(value)
    return crc32(found.encode()) if found else None


def count(value: object) -> int | None:
    if type(value) is int and 0 <= value <= MAX_COUNT:
        return value
    number = _number(value, MAX_COUNT, BAD_COUNT)
    if number is not None and number != int(number):
        raise UnusableError(BAD_COUNT)
    return None if number is None else int(number)


def money(value: object) -> Decimal | None:
    """Parse a cost. Return None for 0, which emitters send when they have no price."""
    number = _number(value, MAX_STATED_USD, "bad cost")
    return stated_amount(number) if number else None


def flag(value: object) -> bool | None:
    return {"true": True, "1": True, "false": False, "0": False}.get(_word(value))


def tier(value: object) -> str | None:
    found = tier_name(_word(value))
    return found if found and found.isidentifier() else None


def provider(value: object) -> str | None:
    return provider_name(_word(value))


def host(value: object) -> Host | None:
    return host_at(_word(value))


def is_read_timeout(error: str) -> bool:
    """Return whether the client gave up after it may have sent the request, which the provider then still bills."""
    return _READ_TIMEOUT.search(error[:MAX_LABEL_LENGTH]) is not None


def _word(value: object) -> str:
    return (name(value) or "").lower()[:MAX_LABEL_LENGTH]


def _one_of(*words: str) -> Callable[[object], str | None]:
    return lambda value: word if (word := _word(value)) in words else None


def _number(value: object, limit: int, reason: str) -> Decimal | None:
    if value is None or value in ("", "None", "null"):
        return None
    if isinstance(value, str | int | float):
        with suppress(InvalidOperation, ValueError):
            if 0 <= (number := Decimal(str(value))) <= limit:
                return number
    raise UnusableError(reason)


def _record_ids(value: object) -> tuple[str, ...]:
    found = map(text, value[:MAX_RECORD_IDS] if isinstance(value, list) else [value])
    return tuple(dict.fromkeys(filter(None, found)))


def _run(value: object) -> Context | None:
    """Parse the dimensions that our SDK wrote, cleaning each as on the run's own span."""
    run = parse_json(value) if isinstance(value, str) else None
    if not isinstance(run, dict):
        return None
    written = run["labels"].items() if isinstance(run.get("labels"), dict) else ()
    labels = [(label, found) for key, given in written if (label := text(key)) and (found := text(given))]
    return Context(
        workflow=name(run.get("workflow")),
        agent=name(run.get("agent")),
        agent_version=text(run.get("agent_version")),
        task=text(run.get("task")),
        user=name(run.get("user")),
        conversation=name(run.get("conversation")),
        labels=dict(sorted(labels)[:MAX_LABELS]) or None,
    )


# This maps each field to its converter. A field that is not listed is text.
CONVERTERS: dict[str, Callable[[object], object]] = {
    **dict.fromkeys((*Usage.__struct_fields__, "total_tokens", "cache_write_5m_tokens", "dropped_spans"), count),
    **dict.fromkeys(("stated_usd", "charge_usd", "cache_saved_usd"), money),
    **dict.fromkeys(("escalated", "gateway_hit", "attributed", "has_unpriced_fee"), flag),
    **dict.fromkeys(("request_model", "response_model", "agent", "workflow", "tool", "user", "conversation"), name),
    "response_id": response_id,
    "tool_call_key": tool_call_key,
    "at_gateway": lambda value: name(value) is not None or None,
    "provider": provider,
    "host": host,
    "via_other_host": lambda value: is_other_host(_word(value)),
    "region": lambda value: region_name(_word(value)),
    "tier": tier,
    "role": lambda value: OPERATIONS.get(_word(value)),
    "kind": lambda value: KINDS.get(word, "other") if (word := _word(value)) else None,
    "fast": lambda value: _word(value) == "fast",
    "failed": lambda value: text(value) is not None,
    "cancelled": lambda value: _CANCELLED.search(_word(value)) is not None or is_read_timeout(_word(value)),
    "refused": lambda value: _REFUSED.search(_word(value)) is not None,
    "has_anthropic_cache_keys": lambda _: True,
    "foreign_currency": lambda value: _word(value) not in ("", "usd"),
    "outcome": _one_of("success", "failure"),
    "cache_result": _one_of("hit", "miss"),
    "record_ids": _record_ids,
    "run": _run,
}
