"""Which entries a question is about, and by what it can be grouped."""

from datetime import UTC, tzinfo

from msgspec import Struct

from spanledger.model.entry import Kind

# Beside these, the periods and `label.NAME`.
DIMENSIONS = (
    "service",
    "environment",
    "workflow",
    "agent",
    "version",
    "prompt",
    "prompt_version",
    "provider",
    "model",
    "tier",
    "tool",
    "data_source",
    "task",
    "outcome",
    "run",
    "user",
    "conversation",
)


class Condition(Struct, frozen=True):
    dimension: str
    values: tuple[str | None, ...]  # any one of them; None is an entry without this dimension
    negated: bool = False


class Selection(Struct, frozen=True):
    since_us: int | None = None
    until_us: int | None = None  # not included
    conditions: tuple[Condition, ...] = ()
    kinds: tuple[Kind, ...] = ()  # none is all
    zone: tzinfo = UTC  # where a day starts
