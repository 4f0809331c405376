"""Builds requests with the official protobuf classes and as plain JSON."""

import json

from google.protobuf.json_format import ParseDict
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

START = 1_790_000_000 * 10**9
TRACE_ID = "ab" * 16
ID_FIELDS = {"traceId": "trace_id", "spanId": "span_id", "parentSpanId": "parent_span_id"}

POINT = {"timeUnixNano": str(START)}
METRICS = {
    "resourceMetrics": [
        {
            "scopeMetrics": [
                {
                    "metrics": [
                        {"name": "sixteen.letters.", "description": "8 bytes.", "gauge": {"dataPoints": [POINT] * 2}},
                        {"name": "b", "histogram": {"dataPoints": [POINT]}},
                    ]
                }
            ]
        }
    ]
}
LOGS = {"resourceLogs": [{"scopeLogs": [{"logRecords": [{**POINT, "body": {"stringValue": "hello"}}] * 2}]}]}
METRICS_PROTOBUF = ParseDict(METRICS, ExportMetricsServiceRequest()).SerializeToString()
LOGS_PROTOBUF = ParseDict(LOGS, ExportLogsServiceRequest()).SerializeToString()


def any_value(value):
    if isinstance(value, list):
        return {"arrayValue": {"values": [any_value(item) for item in value]}}
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    return {{str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}[type(value)]: value}


def pairs(attributes):
    return [{"key": key, "value": any_value(value)} for key, value in attributes.items()]


def span(attributes=None, **fields):
    times = {"startTimeUnixNano": str(START), "endTimeUnixNano": str(START + 1000)}
    return {"traceId": TRACE_ID, "spanId": "0" * 15 + "1", **times, "attributes": pairs(attributes or {}), **fields}


def request(*spans, scope="app", resource=None):
    group = {"scope": {"name": scope, "version": "1.0"}, "spans": list(spans)}
    return {"resourceSpans": [{"resource": {"attributes": pairs(resource or {})}, "scopeSpans": [group]}]}


def message(document):
    built = ParseDict(document, ExportTraceServiceRequest())
    spans = document["resourceSpans"][0]["scopeSpans"][0]["spans"]
    for given, parsed in zip(spans, built.resource_spans[0].scope_spans[0].spans, strict=True):
        for json_name, name in ID_FIELDS.items():  # ParseDict takes hex for base64
            setattr(parsed, name, bytes.fromhex(given.get(json_name, "")))
    return built


def encode(document, encoding):
    return json.dumps(document).encode() if encoding == "json" else message(document).SerializeToString()


def field(number, content):
    """One length-delimited protobuf field, for bodies that the official classes refuse to build."""
    size, length = len(content), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content
