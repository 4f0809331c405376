"""Where spans and metrics are sent: the ledger, and whatever the OTEL_* variables say."""

import os
from importlib import import_module
from typing import Any, Literal

from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, MetricReader, PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter, SpanExporter
from opentelemetry.util.re import parse_env_headers

from spanledger.sdk import lifecycle
from spanledger.sdk.guard import log
from spanledger.sdk.state import DEFAULT_URL, base_url

Signal = Literal["TRACES", "METRICS"]

# OpenTelemetry's own 2,048 spans and 5 seconds drop spans in a burst, and each lost span is a lost cost.
_QUEUED_SPANS, _DELAY_MS = 32_768, 1000
_GRPC_URL = "http://localhost:4317"


def chosen(signal: Signal, default: str = "otlp") -> set[str]:
    names = {name.strip().lower() for name in (os.environ.get(f"OTEL_{signal}_EXPORTER") or default).split(",")}
    if unknown := names - {"otlp", "console", "none", "", *(["prometheus"] if signal == "METRICS" else [])}:
        log.warning("OTEL_%s_EXPORTER names %s, which needs a provider of your own", signal, ", ".join(unknown))
    return names


def add_span_exporters(provider: TracerProvider, ledger: str | None, token: str | None) -> None:
    """`ledger` is a URL that was named, and then gets the spans as well as any other OTLP endpoint."""
    names, endpoint = chosen("TRACES"), _setting("TRACES", "ENDPOINT")
    exporters: list[SpanExporter] = []
    by_variables = "otlp" in names and not _exports_otlp(provider) and (endpoint or not ledger)
    is_ledger = not ledger or base_url(endpoint) == ledger
    if by_variables:
        exporters.append(_otlp_exporter("TRACES", token if is_ledger else None))
    if ledger and not (by_variables and is_ledger):
        exporters.append(_ledger_exporter(ledger, token))
    if "console" in names:
        exporters.append(ConsoleSpanExporter())
    for exporter in exporters:
        processor = BatchSpanProcessor(
            exporter,
            max_queue_size=None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _QUEUED_SPANS,
            schedule_delay_millis=None if "OTEL_BSP_SCHEDULE_DELAY" in os.environ else _DELAY_MS,
        )
        provider.add_span_processor(processor)


def metric_readers(names: set[str], ledger: str | None, token: str | None) -> list[MetricReader]:
    """The ledger keeps no metrics, so they go by OTLP only to an endpoint that the variables ask for."""
    exporters = [ConsoleMetricExporter()] if "console" in names else []
    endpoint = _setting("METRICS", "ENDPOINT")
    if "otlp" in names and (endpoint or not ledger):
        goes_to_ledger = base_url(endpoint) == (ledger or base_url(_setting("TRACES", "ENDPOINT")))
        exporters.append(_otlp_exporter("METRICS", token if goes_to_ledger else None))
    return [PeriodicExportingMetricReader(exporter) for exporter in exporters]


def _setting(signal: Signal, name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def _otlp_exporter(signal: Signal, token: str | None) -> Any:
    is_grpc = _setting(signal, "PROTOCOL").strip() == "grpc"
    module, name = ("trace", "OTLPSpanExporter") if signal == "TRACES" else ("metric", "OTLPMetricExporter")
    exporters = import_module(f"opentelemetry.exporter.otlp.proto.{'grpc' if is_grpc else 'http'}.{module}_exporter")
    headers = _authorization(token) | dict(parse_env_headers(_setting(signal, "HEADERS"), liberal=True))
    exporter = getattr(exporters, name)(headers=headers or None)
    lifecycle.skip_if_down(exporter, _setting(signal, "ENDPOINT") or (_GRPC_URL if is_grpc else DEFAULT_URL))
    return exporter


def _ledger_exporter(url: str, token: str | None) -> SpanExporter:
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    # The exporter would add the variables' headers, which may hold the key to another service.
    blanked = dict.fromkeys(parse_env_headers(_setting("TRACES", "HEADERS"), liberal=True), "")
    exporter = OTLPSpanExporter(f"{url}/v1/traces", headers=blanked | _authorization(token))
    lifecycle.skip_if_down(exporter, url)
    return exporter


def _authorization(token: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {token}"} if token else {}


def _exports_otlp(provider: TracerProvider) -> bool:
    """A second exporter would show every span twice in the application's trace viewer."""
    processors = getattr(provider._active_span_processor, "_span_processors", ())
    return any("otlp" in type(getattr(processor, "span_exporter", None)).__module__ for processor in processors)
