"""OTLP over gRPC. Messages stay bytes, because intake decodes them faster than the generated classes."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import grpc

from spanledger.ledger.intake import Intake
from spanledger.model.errors import BadInputError
from spanledger.otlp import MAX_BODY_BYTES, Signal
from spanledger.server.access import has_token
from spanledger.server.exports import export_response
from spanledger.server.listeners import authority
from spanledger.server.responses import describe

_SERVICES: dict[Signal, str] = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
}
_CODES = {400: grpc.StatusCode.INVALID_ARGUMENT, 413: grpc.StatusCode.RESOURCE_EXHAUSTED}
_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_BODY_BYTES),
    ("grpc.so_reuseport", 0),  # or a second server on the port would take half of the spans in silence
]


@contextmanager
def serving_grpc(intake: Intake, hosts: list[str], port: int, token: str | None) -> Iterator[int]:
    """Yields the port."""

    def export(signal: Signal, body: bytes, context: grpc.ServicerContext) -> bytes:
        if token and not has_token(str(dict(context.invocation_metadata()).get("authorization", "")), token):
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "this server needs `authorization: Bearer TOKEN`")
        try:
            receipt = intake.receive(signal, body, "protobuf")
        except Exception as error:
            status, message = describe(error)
            context.abort(_CODES.get(status, grpc.StatusCode.UNAVAILABLE), message)
        return export_response(receipt, "protobuf")

    handlers = [
        grpc.method_handlers_generic_handler(
            service, {"Export": grpc.unary_unary_rpc_method_handler(partial(export, signal))}
        )
        for signal, service in _SERVICES.items()
    ]
    with ThreadPoolExecutor(8, "grpc") as threads:
        server = grpc.server(threads, handlers, options=_OPTIONS)
        for host in hosts:
            try:
                port = server.add_insecure_port(authority(host, port))
            except RuntimeError as error:
                raise BadInputError(f"cannot listen on {authority(host, port)}: choose another --grpc-port") from error
        server.start()
        try:
            yield port
        finally:
            server.stop(grace=5).wait()
