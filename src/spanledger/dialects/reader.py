"""Reads the bytes of a request into Spans. A bad span is rejected alone, and never fails the request."""

import re
from collections import Counter
from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from spanledger.dialects.coding_tools import coding_origin, coding_tool_of, place_in_conversation
from spanledger.dialects.counts import final_usage
from spanledger.dialects.emitters import DIALECTS
from spanledger.dialects.emitters.openai_hosted import TURN_PREFIX, hosted_work
from spanledger.dialects.events import events_in
from spanledger.dialects.facts import Facts
from spanledger.dialects.habits import count_doubts
from spanledger.dialects.names import provider_of_route
from spanledger.dialects.plans import Plan, Planner
from spanledger.dialects.roles import infer_role, named_after
from spanledger.dialects.signs import has_timed_out, note_counts, note_sign
from spanledger.dialects.unbooked import TOKEN_METRICS, read_token_metrics, unread_log_usage
from spanledger.dialects.unread import apply_mapping, is_unread_call, unread_counts, unread_keys, unread_reply
from spanledger.dialects.values import BAD_COUNT, EARLIEST_NS, LATEST_NS, UnusableError, text
from spanledger.model.imported import SOURCE_OF_EXPORT
from spanledger.model.losses import Loss
from spanledger.model.span import Origin, Source, Span
from spanledger.otlp import (
    KIND_CLIENT,
    KINDS_WITH_REMOTE_PARENT,
    STATUS_ERROR,
    STATUS_OK,
    Encoding,
    RawScope,
    RawSpan,
    read_log_scopes,
    read_points,
    read_scopes,
)
from spanledger.protocol.context import Context, inherit
from spanledger.usage.doubts import Doubt
from spanledger.usage.hosts import has_open_weights, other_host, region_in_path
from spanledger.usage.model_names import billed_model, router_of
from spanledger.usage.providers import CLIENT_NAMES, OPENROUTER, is_openrouter_id, is_reply_id

_to_int = int.from_bytes  # looking it up each time costs as much as calling it
_NO_TRACE = bytes(16)
_NO_CONTEXT = Context()
_SAMPLED = re.compile(rb"(?:^|,)\s*ot=(?:[^,;]*;)*th:0*[1-9a-f]")
_NOT_MODEL_USE = ("tool", "retrieval", "other")
_MINUTE_NS = 60 * 10**9
# These words in a scope's or service's name mark a gateway. A bare "gateway" or "proxy" does not, since many ordinary
# services are called that.
_GATEWAY = re.compile(
    r"\b(?:(?:ai|llm|litellm|model|inference)[-_ .]?(?:gateway|proxy|router)|litellm gateway|litellm litellm"
    r"|agentgateway|bifrost|portkey|(?<!hong.)kong|apisix|higress|helicone|tensorzero|openrouter|vllm|sglang)\b",
    re.IGNORECASE,
)
_PROVIDER_SDKS = tuple(scope for dialect in DIALECTS for scope in dialect.provider_sdk_scopes)


class Reading(Struct):
    spans: list[Span]
    rejected: dict[str, int]  # reason -> spans refused
    repaired: dict[str, int]  # reason -> spans kept without a bad field
    other_keys: set[str]  # attribute keys that were not kept; a Reader may name each only once
    losses: dict[Loss, int] = {}  # spans that the sender says it dropped, and usage that is not booked
    unread_keys: dict[str, int] = {}  # usage-like keys that no dialect read -> spans that had it
    size: int = 0  # the number of spans or log records in the request, accepted or not


class Reader:
    """`label_keys` maps attribute keys to label names; `key_map` maps them onto the keys that the ledger reads."""

    def __init__(self, label_keys: Mapping[str, str] = {}, key_map: Mapping[str, str] = {}) -> None:
        self._settings = (dict(label_keys), dict(key_map))
        self._planner = Planner(label_keys, key_map)

    def use_settings(self, label_keys: dict[str, str], key_map: dict[str, str]) -> None:
        """Use these settings from the next request on."""
        if (label_keys, key_map) != self._settings:
            self._settings, self._planner = (label_keys, key_map), Planner(label_keys, key_map)

    def __reduce__(self) -> tuple[type["Reader"], tuple[dict[str, str], dict[str, str]]]:
        return Reader, self._settings

    def read_spans(self, body: bytes, encoding: Encoding) -> Reading:
        """Read a trace request. Raise BadInputError only if the whole body cannot be decoded."""
        return self._read(read_scopes(body, encoding), "spans")

    def read_logs(self, body: bytes, encoding: Encoding) -> Reading:
        """Read the events that report a call or a tool's use, as spans. Every other record is dropped."""
        events, unknown = events_in(scopes := read_log_scopes(body, encoding))
        reading = self._read(events, "events")
        reading.losses |= unread_log_usage(unknown)
        reading.size = _size(scopes)
        return reading

    def read_metrics(self, body: bytes, encoding: Encoding) -> Reading:
        """Read the metrics that count tokens, as evidence of calls. The spans that this returns are never booked."""

        def origin_of(scope: RawScope) -> Origin:
            return _origin(scope, self._planner.plan(scope.resource, "", set()).read(scope.resource), "events")

        spans, losses = read_token_metrics(read_points(body, encoding, TOKEN_METRICS), origin_of)
        return Reading(spans, {}, {}, set(), dict(losses))

    def _read(self, scopes: list[RawScope], source: Source) -> Reading:
        spans: list[Span] = []
        rejected: list[str] = []
        repaired: list[str] = []
        other_keys: set[str] = set()
        losses: Counter[Loss] = Counter()
        unread: Counter[str] = Counter()
        find_plan, resource = self._planner.plan, None
        for scope in scopes:
            if scope.resource is not resource:
                resource = scope.resource
                shared = find_plan(resource, "", other_keys).read(resource)
            origin = _origin(scope, shared, source)
            tool = origin.coding_tool
            is_gateway = _GATEWAY.search(f"{origin.emitter} {origin.service}") is not None
            rejected += ["malformed span"] * scope.unreadable
            for raw in scope.spans:
                span = _identify(raw, origin, repaired)
                if isinstance(span, str):
                    rejected.append(span)
                    continue
                plan = find_plan(raw, origin.emitter, other_keys)
                facts = plan.read(raw)
                if facts.dropped_spans:
                    losses[_reported_loss(span)] += facts.dropped_spans
                    continue
                if is_gateway:
                    facts.at_gateway = True
                if raw.status_code:
                    facts.failed = raw.status_code == STATUS_ERROR or (facts.failed and raw.status_code != STATUS_OK)
                for refine in plan.refiners:
                    try:
                        refine(facts, raw, scope)
                    except UnusableError as error:
                        facts.repairs += (str(error),)
                        facts.bad_counts |= str(error) == BAD_COUNT
                if facts.unread:
                    apply_mapping(facts, self._planner.mapped)
                if plan.unread:
                    facts.unread += tuple(unread_counts(raw, plan.unread))
                _describe(span, facts, raw, plan)
                if facts.unread and (keys := _mark_unread(span, facts)):
                    unread.update(keys)
                if facts.billing:
                    span.origin = replace(span.origin, billing=facts.billing)
                if tool:
                    place_in_conversation(span, tool, facts)
                if facts.repairs:
                    repaired += set(facts.repairs)
                spans.append(span)
        size = _size(scopes)
        return Reading(spans, _tally(rejected), _tally(repaired), other_keys, dict(losses), dict(unread), size)


def _size(scopes: list[RawScope]) -> int:
    return sum(len(scope.spans) + scope.unreadable for scope in scopes)


def _reported_loss(notice: Span) -> Loss:
    """Round the period out to whole minutes, to keep the number of distinct losses small."""
    first, last = notice.start_ns // _MINUTE_NS, notice.end_ns // _MINUTE_NS
    minute_us = _MINUTE_NS // 1000
    return Loss(
        "dropped",
        "the SDK gave them up, or was killed",
        first * minute_us,
        (last + 1) * minute_us,
        notice.origin.service,
    )


def _tally(reasons: list[str]) -> dict[str, int]:
    return dict(Counter(reasons)) if reasons else {}


def _origin(scope: RawScope, resource: Facts, source: Source) -> Origin:
    emitter = text(scope.name) or ""
    context = None if resource.context == _NO_CONTEXT else resource.context
    provider_sdk = emitter.startswith(_PROVIDER_SDKS)
    source = SOURCE_OF_EXPORT.get(emitter, source)
    origin = Origin(emitter, text(scope.version), resource.service, resource.environment, provider_sdk, context, source)
    return coding_origin(origin, tool, scope.resource) if (tool := coding_tool_of(emitter)) else origin


def _identify(raw: RawSpan, origin: Origin, repaired: list[str]) -> Span | str:
    """Return a Span with only its ids and times, or the reason to reject it."""
    if len(trace_id := raw.trace_id) != 16 or trace_id == _NO_TRACE:
        return "missing or malformed trace id"
    if len(raw.span_id) != 8 or not (span_id := _to_int(raw.span_id)):
        return "missing or malformed span id"
    start_ns, end_ns = raw.start_ns, raw.end_ns
    if not EARLIEST_NS <= start_ns <= end_ns < LATEST_NS:
        start_ns = end_ns = start_ns if EARLIEST_NS <= start_ns < LATEST_NS else end_ns
        if not EARLIEST_NS <= start_ns < LATEST_NS:
            return "missing or absurd time"
        repaired.append("bad start or end time")
    parent_id = _to_int(raw.parent_id)
    if parent_id and (len(raw.parent_id) != 8 or parent_id == span_id):
        parent_id = 0
        repaired.append("bad parent id")
    return Span(trace_id.hex(), span_id, parent_id, start_ns, end_ns, "other", origin)


def _describe(span: Span, facts: Facts, raw: RawSpan, plan: Plan) -> None:
    """Give the span its role, and the facts that mean something in that role."""
    role, context = facts.role or facts.kind or infer_role(facts, raw), facts.context
    if role == "other" and facts.role is None:
        if plan.reply_keys and facts.kind is None:
            facts.unread += tuple(unread_reply(raw, plan.reply_keys))
        if facts.unread and is_unread_call(facts, raw, plan.model_keys):
            role = "call"
        elif facts.usage.input_tokens and (facts.request_model or facts.response_model):
            # A step with a model and counts may repeat a call or be its only report. So doubt its counts, and do not
            # book them.
            role, facts.estimated, span.doubts = "call", True, Doubt.UNREAD_COUNTS
        else:
            note_sign(span, facts, raw, plan.clue, plan.model_keys)
    elif role in _NOT_MODEL_USE and facts.usage.input_tokens:
        (_describe_model_use if facts.sums_results else note_counts)(span, facts, raw)
    span.role = "call" if role == "embedding" else role
    if plan.hints and span.role == "call":
        for position, hint in plan.hints:
            hint(facts, raw, position)
    if role == "call":
        _describe_model_use(span, facts, raw)
    elif role == "tool":
        span.tool, span.stated_usd = facts.tool or named_after(raw, role), facts.stated_usd
        span.tool_call_key = facts.tool_call_key
    elif role == "embedding":
        facts.usage.input_tokens = facts.usage.input_tokens or facts.total_tokens
        facts.usage.output_tokens = facts.usage.output_tokens or 0
        _describe_model_use(span, facts, raw)
    elif role == "retrieval":
        span.data_source = facts.data_source  # never from the name, which may be the query
    elif role != "other":
        if role == "workflow":
            context.workflow = context.workflow or context.agent or named_after(raw, role)
            context.agent = None if context.agent == context.workflow else context.agent
        elif context.agent is None and (named := named_after(raw, role)) != facts.request_model:
            context.agent = named  # Vercel names the span after the model
        if plan.may_use_model or facts.at_gateway:
            _describe_model_use(span, facts, raw)
        if raw.kind == KIND_CLIENT and role == "agent" and span.usage is None and not facts.runs_locally:
            span.unmetered = bool(span.provider or span.model)
    if context != _NO_CONTEXT:
        span.context = context
    response_id = facts.response_id
    if (
        facts.hosted
        or (response_id and response_id.startswith(TURN_PREFIX))
        or (role == "agent" and context.conversation)
    ):
        span.hosted = hosted_work(facts, role, raw)
    if facts.failed or facts.record_ids or facts.cache_result:
        span.failed, span.record_ids, span.cache_result = facts.failed, facts.record_ids, facts.cache_result
    # `attributed` counts only with a readable run, which an attribute limit may have truncated.
    if facts.run is not None:
        shared = span.origin.context
        span.origin = replace(span.origin, context=inherit(facts.run, shared) if shared else facts.run)
        span.attributed = facts.attributed
    if facts.cache_saved_usd and facts.cache_result != "miss":
        span.cache_saved_usd = facts.cache_saved_usd
    if raw.kind in KINDS_WITH_REMOTE_PARENT and span.parent_id:
        span.remote_parent = True
    if raw.trace_state:
        span.sampled = _SAMPLED.search(raw.trace_state) is not None


def _mark_unread(span: Span, facts: Facts) -> set[str]:
    """Return the unknown keys that leave the span's usage in doubt."""
    if span.role not in ("call", "agent", "workflow") or not (keys := unread_keys(facts, span)):
        return set()
    span.doubts |= Doubt.UNREAD_COUNTS if span.usage is None else Doubt.UNKNOWN_USAGE_KEY
    span.unmetered |= span.usage is None and span.role != "call"
    return keys | {facts.unread_model_key} if facts.unread_model_key else keys


def _describe_model_use(span: Span, facts: Facts, raw: RawSpan) -> None:
    reported, usage = facts.usage, final_usage(facts)
    span.usage = usage
    if usage is not reported and usage != reported and (reported.input_tokens or reported.output_tokens):
        span.reported_usage = reported
    asked, answered = facts.request_model, facts.response_model
    span.model, span.model_is_requested = billed_model(asked, answered), answered is None and asked is not None
    span.provider, span.response_id = facts.provider, facts.response_id
    if facts.provider is None or facts.provider in CLIENT_NAMES:
        span.provider = _seller(facts, raw) or facts.provider
    # Most spans lack the fields below, and a test costs less than an assignment.
    if (
        region := facts.region
        or (facts.host and facts.host.region)
        or (asked and "/" in asked and region_in_path(asked))
    ):
        span.region = region
    if facts.via_other_host and facts.response_id is None:  # an id says more
        span.via_other_host = True
    if router := facts.router or router_of(asked):
        span.router = router
    if usage is not None:
        span.doubts = count_doubts(span, usage, facts)
    elif facts.failed and facts.refused:
        span.refused = True
    elif facts.failed and (facts.cancelled or is_reply_id(facts.response_id) or has_timed_out(raw)):
        span.doubts |= Doubt.COUNT_LEFT_OUT  # the provider may have begun to answer, and bills what it generated
    if facts.fast or facts.tier:
        span.tier = "fast" if facts.fast else facts.tier
    if facts.gateway_hit or facts.ends_stream or facts.at_gateway or facts.running_total:
        span.gateway_hit, span.ends_stream = facts.gateway_hit, facts.ends_stream
        span.at_gateway, span.running_total = facts.at_gateway, facts.running_total
    if facts.charge_usd:
        span.stated_usd, span.stated_as = facts.charge_usd, "charge"
    elif facts.stated_usd and not (facts.foreign_currency or facts.estimated):
        span.stated_usd, span.stated_as = facts.stated_usd, "estimate" if facts.stated_is_estimate else "price"


def _seller(facts: Facts, raw: RawSpan) -> str | None:
    """Return who billed a call whose span names no provider, or only the client that made it."""
    if facts.host:
        return facts.host.provider
    if is_openrouter_id(facts.response_id):
        return OPENROUTER
    if has_open_weights(facts.response_model or facts.request_model) and (
        host := other_host(raw.get("server.address"), raw.get("server.port"))
    ):
        return host
    if facts.provider is None and facts.request_model and facts.response_model:  # the response leaves the route out
        return provider_of_route(facts.request_model)
    return None
