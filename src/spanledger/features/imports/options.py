"""What the readers of all formats share: the user's options, and the list of formats for messages."""

from collections import Counter
from datetime import UTC, tzinfo
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

KNOWN_FORMATS = (
    "OTLP requests and the Collector's files, LiteLLM's logging payloads and spend logs, Langfuse's exports, OpenAI's "
    "and Anthropic's batch results, and a CSV, xlsx or Parquet table with a time, a model and token counts"
)


class BatchObject(Struct):
    """The provider's description of a batch, which has the time that its results may lack."""

    names: list[str]  # its own id, and those of its files
    time_ns: int
    path: Path


class ReadingOptions(Struct):
    """What the user says about the files, and what reading them has found."""

    columns: dict[str, str] = {}  # by field
    date_order: Literal["dmy", "mdy"] | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    encoding: str | None = None
    zone: tzinfo = UTC
    batch_time_ns: int | None = None
    batches: list[BatchObject] = []
    passed_over: Counter[str] = field(default_factory=Counter)  # records that are no calls, by what they are
    sums: int = 0  # spans that were sent only as the sum of a file of batch results
    notes: list[str] = []
