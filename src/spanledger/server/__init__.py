"""The network's way in: OTLP over HTTP and gRPC, the JSON API, and who may use them."""
