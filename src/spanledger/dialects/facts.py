"""`Facts` is what a span says, in one vocabulary. A `Dialect` translates one family of emitters into it."""

from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Literal

from msgspec import Struct

from spanledger.model.coding import Billing, CodingTool
from spanledger.model.hosted import Hosted
from spanledger.model.span import Role, RunningTotal
from spanledger.otlp import RawScope, RawSpan
from spanledger.protocol.context import Context
from spanledger.usage.counts import Usage
from spanledger.usage.hosts import Host

EmittedRole = Role | Literal["embedding"]  # an embedding is a call that has no output


class Facts(Struct, gc=False):
    """Facts are filled from the attributes, refined by the dialects that apply, and then turned into a Span."""

    usage: Usage  # as reported
    context: Context
    role: EmittedRole | None = None  # from the operation's name
    kind: EmittedRole | None = None  # from the emitter's own word for the kind of span
    provider: str | None = None
    host: Host | None = None  # the seller and region of the address that was called
    via_other_host: bool = False
    request_model: str | None = None
    response_model: str | None = None
    response_id: str | None = None
    tool: str | None = None
    data_source: str | None = None
    tier: str | None = None
    fast: bool = False
    failed: bool = False
    cancelled: bool = False  # the client broke the call off
    refused: bool = False  # a cap or an enforced budget stopped the call
    total_tokens: int | None = None
    cache_write_5m_tokens: int | None = None
    cache_outside_input: bool = False
    has_anthropic_cache_keys: bool = False  # if so, the input may exclude the cache, as Anthropic's does
    reasoning_in_output: Literal["left out", "twice"] | None = None  # None: once, unless the counts show otherwise
    estimated: bool = False  # the emitter made the counts up
    bad_counts: bool = False
    other_counts: tuple[Usage, ...] = ()  # inclusive counts of the same call, read out of JSON
    has_providers_counts: bool = False  # one of `other_counts` is the provider's own, so a missing count is zero
    unread: tuple[tuple[str, int], ...] = ()  # counts under keys that no dialect knows
    unread_model_key: str | None = None
    has_unpriced_fee: bool = False
    region: str | None = None
    router: str | None = None
    charge_usd: Decimal | None = None  # what the seller says that it charged
    stated_is_estimate: bool = False
    stated_usd: Decimal | None = None
    foreign_currency: bool = False
    gateway_hit: bool = False
    ends_stream: bool = False
    cache_result: Literal["hit", "miss"] | None = None
    cache_saved_usd: Decimal | None = None
    record_ids: tuple[str, ...] = ()
    hosted: Hosted | None = None
    runs_locally: bool = False  # the agent runs here, although its span's kind is CLIENT
    tool_call_key: int = 0
    at_gateway: bool = False
    attributed: bool = False
    run: Context | None = None  # what our SDK says that the span inherits
    running_total: RunningTotal | None = None
    dropped_spans: int | None = None  # set only on our SDK's notice that it dropped spans
    service: str | None = None
    environment: str | None = None
    repairs: tuple[str, ...] = ()
    billing: Billing | None = None
    sums_results: bool = False  # it is no call, but has the sum of a file of batch results
    lends_model: bool = False  # it is no call, but names the model of the calls beneath it
    summed_output: int | None = None  # the output of several calls, which is checked as a metric is

    @property
    def is_call(self) -> bool:
        return (self.role or self.kind) in ("call", "embedding")


Refiner = Callable[[Facts, RawSpan, RawScope], None]


def always(record: RawSpan) -> bool:
    return True


class Dialect(Struct, frozen=True, kw_only=True):
    """One family of emitters.

    `keys` maps a field of Facts, Usage or Context to the attributes that may hold it, best first. They are read on
    every span, because emitters mix vocabularies. `refine` runs only on the family's own spans: those whose scope
    starts with one of `scopes`, or that have one of the attributes in `markers`. It may raise
    UnusableError, and the span is then kept as repaired.

    `own_keys` maps attributes to fields on the family's own spans only, and beats `keys` there. `events` names the log
    records that are read as spans, each with a test that a record must pass.
    """

    keys: Mapping[str, tuple[str, ...]] = {}
    other_usage_keys: tuple[str, ...] = ()  # keys that look like usage, but that `refine` reads or that repeat others
    scopes: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()
    refine: Refiner | None = None
    provider_sdk_scopes: tuple[str, ...] = ()  # the scopes of a provider's own client
    own_keys: Mapping[str, str] = {}
    events: Mapping[str, Callable[[RawSpan], bool]] = {}
    coding_tool: CodingTool | None = None  # the coding agent whose scopes these are
