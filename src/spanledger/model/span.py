"""A span as the ledger keeps it. These fields are the allow-list: nothing else of a span reaches the disk.

Span and Origin are stored by position, so a new field goes last. The structs inside them are stored by field name.
Treat instances as immutable: they are shared, and are left unfrozen only for speed.
"""

from collections.abc import Sequence
from decimal import Decimal
from enum import IntEnum
from typing import Literal, get_args

from msgspec import Struct

from spanledger.model.coding import Billing
from spanledger.model.hosted import Hosted
from spanledger.protocol.context import Context
from spanledger.usage.counts import Usage

Role = Literal["call", "tool", "retrieval", "agent", "workflow", "other"]
RunningTotal = Literal["continues", "ends"]  # whether the reply asked for a tool, and so the loop went on
Sign = Literal[
    "request",  # a model was called at this time, as an HTTP request to its endpoint shows
    "counts",  # it names a model, and has the input tokens that are in `reported_usage`
    "model",  # it only names a model
]
StatedAs = Literal[
    "price",  # a gateway's own calculation
    "charge",  # what the seller says that it charged
    "estimate",  # a tool's own guess
]
# The way in which a call reached the ledger. A call that came in several ways takes the first of them in this list.
Source = Literal[
    "spans",  # OTLP spans, and the records of hosted agents
    "events",  # OTLP logs
    "files",  # a coding agent's own files
    "litellm",  # this and the rest are what `import` reads
    "langfuse",
    "batch",
    "table",
]
SOURCES: tuple[Source, ...] = get_args(Source)


class Origin(Struct, array_like=True, omit_defaults=True, gc=False):
    """An origin says where a span comes from. All spans of one scope and run in one request share it."""

    emitter: str = ""  # the instrumentation scope's name
    emitter_version: str | None = None
    service: str | None = None
    environment: str | None = None
    provider_sdk: bool = False  # the provider's own client, whose counts beat a twin's
    context: Context | None = None  # from the resource, and from our SDK's run; any span's own value beats it
    source: Source = "spans"
    # These two do not pass down the trace, because a program that a coding agent starts pays for its own calls.
    coding_tool: str | None = None  # one of model.coding.CodingTool
    billing: Billing | None = None  # None where the input does not say


class MetricSum(Struct, array_like=True, gc=False):
    """What one point of a coding agent's metric, or its span of a whole turn, has counted. It is never booked."""

    series: int  # a hash of the point's attributes and start
    output_tokens: int  # since the start of the series


class Span(Struct, array_like=True, omit_defaults=True, gc=False):
    """The span's name is not kept, because some emitters put the prompt in it."""

    trace_id: str  # 32 lowercase hex digits
    span_id: int  # the 8 bytes, big-endian
    parent_id: int  # 0 for a root
    start_ns: int
    end_ns: int  # never before start_ns
    role: Role
    origin: Origin
    context: Context | None = None  # only what this span itself says
    usage: Usage | None = None  # None when neither input nor output is known
    provider: str | None = None  # the conventions' name; None where the span names a framework or nothing
    model: str | None = None  # the model that answered, else the one asked for
    response_id: str | None = None
    tool: str | None = None
    data_source: str | None = None
    tier: str | None = None  # as served, in lower case: batch, flex, priority, fast...; None is standard
    failed: bool = False
    model_is_requested: bool = False  # no response model, so `model` may be a deployment or an alias
    reported_usage: Usage | None = None  # the emitter's own counts, where they differ from `usage`
    stated_usd: Decimal | None = None  # the emitter's or gateway's own price; a stated 0 is None
    gateway_hit: bool = False  # a gateway answered from its cache, and the provider was not called
    ends_stream: bool = False  # a log record that holds the usage of an earlier request span
    cache_result: Literal["hit", "miss"] | None = None  # of the application's response cache
    cache_saved_usd: Decimal | None = None  # what a hit avoided, in that cache or a gateway's
    record_ids: tuple[str, ...] = ()  # decision records
    sampled: bool = False  # its trace state says that only a share of such traces is kept
    sealed: bool = False  # expired: only what tells a repeat or a twin from a new call is left
    revisable: bool = False  # sealed, but with what is needed to book a hosted turn's late revision
    hosted: Hosted | None = None  # it reports work that an agent did at OpenAI
    unmetered: bool = False  # it invokes an agent that runs at a provider, and reports no usage
    doubts: int = 0  # bits of usage.doubts.Doubt
    tool_call_key: int = 0  # a hash of the id that the model gave this use of a tool; 0 where the span names none
    at_gateway: bool = False  # a gateway's or model server's report of a call that a client may report too
    attributed: bool = False  # our SDK wrote its run's dimensions on it, so it need not wait for its parent
    running_total: RunningTotal | None = None  # its usage includes that of the earlier calls of its tool loop
    stated_as: StatedAs = "price"  # what `stated_usd` is
    region: str | None = None  # where the seller was asked to serve it, if that can change the rate
    router: str | None = None  # a router that chose the model, and charges for that
    remote_parent: bool = False  # it serves a request or a message, so its parent is another process's span
    refused: bool = False  # it failed with BudgetExceeded, so the provider was not called
    sign: Sign | None = None  # it is no call, but shows that one was made
    conversation_trace: str | None = None  # for a coding agent's OTLP span: see model.coding.conversation_trace
    metric_sum: MetricSum | None = None
    conversation_total: bool = False  # its usage is all that a coding agent's conversation has used of this model
    via_other_host: bool = False  # the client called an address that is no known seller's, and may be a proxy's


# A link with one of these in place of an emitter's key is always followed, even if its key is hot.
UNCAPPED_EMITTER_KEYS = 2, 3
SHORT_KEY_MASK = 2**20 - 1  # 20 bits are enough among calls that overlap in time, and each bit is stored for good
INPUT_KEY_BITS = 14  # an outcome's key has its input in these low bits, and its output above them
MOST_LOOSE_TRACES = 32  # a lone roll-up with loose calls of more traces in its time is doubted without a look at them
SAME_MOMENT_MS = 510  # how far apart the links of a gateway and its client may end, if their inputs differ
CLOCK_SKEW_MS = 2000  # the most by which two hosts' clocks are taken to differ
WORST_SKEW_MS = 30_000  # a gateway's span that is further than this from a client's is another call


class Standing(IntEnum):
    """See counting/detached.py. The values are stored."""

    LONE_ROLLUP = 1
    LOOSE = 2  # a call that a lone roll-up of its service may repeat
    AT_GATEWAY = 3  # these two may be repeated by a lone roll-up of any service
    EXPORTED = 4


class Link(Struct, gc=False):
    """A link is what the index keeps of a call's span, to find the traces that may hold its twins.

    The keys are short hashes. A false match is harmless: it only loads another trace, and counting then decides.
    """

    trace_id: str
    response_key: int | None  # of the response id; equal keys match at any time
    id_key: int | None  # these two match between different emitters, where the times overlap
    shape_key: int | None
    emitter_key: int
    start_ms: int
    length_ms: int
    outcome_key: int | None = None  # of the token counts; matches between services where the times overlap
    service_key: int | None = None
    # This key is looked up and never stored. Format 7 used it, a hash of the response id and counts, as `response_key`.
    former_key: int | None = None
    standing: Standing | None = None

    @property
    def middle_ms(self) -> int:
        return self.start_ms + self.length_ms // 2

    @property
    def call_end_ms(self) -> int:
        """A gateway's link lasts longer than its call."""
        return self.start_ms + self.length_ms - WORST_SKEW_MS * (self.standing is Standing.AT_GATEWAY)


def emitters_of(links: Sequence[Link]) -> set[int]:
    """Return the emitters of the links that can match another emitter's. With only one, no two of them do."""
    return {link.emitter_key for link in links if link.shape_key is not None or link.id_key is not None}
