from typing import Annotated

import typer

from spanledger.cli.options import TOKEN_VARIABLE, Data, command_app, data_folder
from spanledger.cli.output import say
from spanledger.cli.signals import stop_signal

app = command_app()


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="Where to listen. Beyond loopback it needs a token.")] = "localhost",
    port: Annotated[int, typer.Option(min=0, max=65535, help="For OTLP over HTTP, and the API.")] = 4318,
    grpc_port: Annotated[int, typer.Option(min=0, max=65535, help="For OTLP over gRPC.")] = 4317,
    grpc: Annotated[bool, typer.Option(help="Whether to listen for gRPC.")] = True,
    token: Annotated[str | None, typer.Option(envvar=TOKEN_VARIABLE, help="What every request must carry.")] = None,
    data: Data = None,
) -> None:
    """Receive OTLP over HTTP and gRPC, and answer the API."""
    from spanledger.server.running import serving

    folder = data_folder(data)
    with stop_signal() as stopped, serving(folder, host, port, grpc_port if grpc else None, token) as server:
        say(f"spanledger keeps the books in {folder}", "bold")
        say(f"  OTLP over HTTP  {server.url}/v1/traces")
        if server.grpc_port is not None:
            say(f"  OTLP over gRPC  {server.url.rpartition(':')[0]}:{server.grpc_port}")
        say(f"  Report          {server.url}/api/report?by=agent")
        stopped.wait()
