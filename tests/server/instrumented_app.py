"""An application that knows nothing of spanledger: the real OpenAI client, a real instrumentor, a real exporter."""

import sys
from importlib import import_module

from openai import OpenAI
from openinference.instrumentation.openai import OpenAIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

transport, provider_url = sys.argv[1:]
exporter = import_module(f"opentelemetry.exporter.otlp.proto.{transport}.trace_exporter").OTLPSpanExporter()
provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(exporter))
OpenAIInstrumentor().instrument(tracer_provider=provider)

client = OpenAI(base_url=provider_url, api_key="stand-in")
with provider.get_tracer("app").start_as_current_span(
    "invoke_agent helper", attributes={"gen_ai.agent.name": "helper"}
):
    for _ in range(2):
        client.chat.completions.create(model="gpt-4o-mini", messages=[{"role": "user", "content": "CANARY-PROMPT"}])
provider.shutdown()
