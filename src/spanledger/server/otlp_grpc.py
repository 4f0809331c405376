"""OTLP over gRPC. Messages stay bytes, because intake decodes them faster than the generated classes."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import grpc

from spanledger.ledger.intake import Intake
from spanledger.model.errors import BadInputError
from spanledger.otlp import MAX_BODY_BYTES, Signal
from spanledger.server.access import NEEDS_TOKEN, Gate
from spanledger.server.exports import export_response
from spanledger.server.listeners import Certificate, authority
from spanledger.server.responses import describe

_SERVICES: dict[Signal, str] = {
    "traces": "opentelemetry.proto.collector.trace.v1.TraceService",
    "metrics": "opentelemetry.proto.collector.metrics.v1.MetricsService",
    "logs": "opentelemetry.proto.collector.logs.v1.LogsService",
}
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
}
_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_BODY_BYTES),
    ("grpc.so_reuseport", 0),  # or a second server on the port would take half of the spans in silence
]


@contextmanager
def serving_grpc(
    intake: Intake, hosts: list[str], port: int, gate: Gate, certificate: Certificate | None
) -> Iterator[int]:
    """Yields the port."""

    def export(signal: Signal, body: bytes, context: grpc.ServicerContext) -> bytes:
        try:
            caller = gate.identify(str(dict(context.invocation_metadata()).get("authorization", "")))
            if caller is not None and caller.may("ingest"):
                return export_response(intake.receive(signal, body, "protobuf"), "protobuf")
            status, message = (403, caller.refusal("ingest")) if caller else (401, NEEDS_TOKEN)
        except Exception as error:
            status, message = describe(error)
        intake.refused_requests[status] += 1
        return context.abort(_CODES.get(status, grpc.StatusCode.UNAVAILABLE), message)

    handlers = [
        grpc.method_handlers_generic_handler(
            service, {"Export": grpc.unary_unary_rpc_method_handler(partial(export, signal))}
        )
        for signal, service in _SERVICES.items()
    ]
    with ThreadPoolExecutor(8, "grpc") as threads:
        server = grpc.server(threads, handlers, options=_OPTIONS)
        add_port: Callable[[str], int] = server.add_insecure_port
        if certificate is not None:
            pair = certificate.key.read_bytes(), certificate.chain.read_bytes()
            add_port = partial(server.add_secure_port, server_credentials=grpc.ssl_server_credentials([pair]))
        for host in hosts:
            try:
                port = add_port(authority(host, port))
            except RuntimeError as error:
                raise BadInputError(f"cannot listen on {authority(host, port)}: choose another --grpc-port") from error
        server.start()
        try:
            yield port
        finally:
            server.stop(grace=5).wait()
