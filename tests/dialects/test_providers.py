"""Who bills a call, and emitters with providers that no case has."""

import pytest

from tests.dialects.spans import CHAT, counts, read


@pytest.mark.parametrize(
    ("named", "host", "provider"),
    [
        ("openai", "api.groq.com", "groq"),
        ("openai", "acme.openai.azure.com", "azure.ai.openai"),
        ("gcp.gen_ai", "us-central1-aiplatform.googleapis.com", "gcp.vertex_ai"),
        ("anthropic", "bedrock-runtime.eu-west-1.amazonaws.com", "aws.bedrock"),
        ("openai", "api.groq.com.example.org", "openai"),
        ("deepseek", "openrouter.ai", "deepseek"),
    ],
)
def test_the_address_tells_whom_a_client_called(named, host, provider):
    assert read(CHAT | {"gen_ai.provider.name": named, "server.address": host}).provider == provider


@pytest.mark.parametrize(
    ("named", "provider"),
    [("mistral_ai", "mistral"), ("aws.sagemaker", "sagemaker"), ("openai.responses", "openai"), ("LangChain", None)],
)
def test_a_provider_has_one_name(named, provider):
    assert read(CHAT | {"gen_ai.provider.name": named}).provider == provider


@pytest.mark.parametrize("route", ["vertex_ai/", "google-vertex:"])
def test_a_route_that_the_response_drops_names_the_provider(route):
    models = {"gen_ai.request.model": f"{route}gemini-2.5-pro", "gen_ai.response.model": "gemini-2.5-pro"}
    assert read(CHAT | models).provider == "gcp.vertex_ai"


@pytest.mark.parametrize(("written", "whole"), [({"cache_creation__input_tokens": 0}, 1400), ({}, 1000)])
def test_openllmetry_copies_anthropics_input_in_llamaindex(written, whole):
    values = CHAT | counts(input_tokens=1000, output_tokens=5, cache_read__input_tokens=400, **written)
    assert read(values, "opentelemetry.instrumentation.llamaindex").usage.input_tokens == whole


@pytest.mark.parametrize(("model", "output"), [("gemini-3.8-flash", 130), ("openai/gpt-5.4", 100)])
def test_openlit_leaves_geminis_thoughts_out_in_adk(model, output):
    values = counts(input_tokens=10, output_tokens=100, completion_tokens_details__reasoning_tokens=30)
    usage = read(CHAT | values | {"gen_ai.request.model": model}, "openlit.instrumentation.google_adk").usage
    assert (usage.output_tokens, usage.reasoning_tokens) == (output, 30)


def test_openlit_guesses_the_tokens_of_langchains_embeddings():
    values = {"gen_ai.operation.name": "embeddings", **counts(input_tokens=10)}
    assert read(values, "openlit.instrumentation.langchain").usage is None


@pytest.mark.parametrize(("name", "whole"), [("bedrock.invoke_model", 1400), ("bedrock.converse", 1000)])
def test_openinference_copies_novas_input(name, whole):
    values = {
        "openinference.span.kind": "LLM",
        "llm.model_name": "amazon.nova-lite-v1:0",
        "llm.token_count.prompt": 1000,
        "llm.token_count.completion": 5,
        "llm.token_count.prompt_details.cache_read": 400,
    }
    assert read(values, "openinference.instrumentation.bedrock", name=name).usage.input_tokens == whole


def test_early_vercel_copies_anthropics_input_on_vertex():
    values = {
        "ai.operationId": "ai.generateText.doGenerate",
        "ai.model.provider": "vertex.anthropic.messages",
        "ai.usage.inputTokens": 1000,
        "ai.usage.cachedInputTokens": 400,
    }
    assert read(values, "ai").usage.input_tokens == 1400


@pytest.mark.parametrize(("provider", "whole"), [("Anthropic", 1400), ("AwsBedrock", 1400), ("OpenAI", 1000)])
def test_agno_copies_each_providers_input(provider, whole):
    values = {
        "openinference.span.kind": "LLM",
        "llm.provider": provider,
        "llm.token_count.prompt": 1000,
        "llm.token_count.prompt_details.cache_read": 400,
    }
    assert read(values, "openinference.instrumentation.agno").usage.input_tokens == whole


@pytest.mark.parametrize(("name", "role"), [("OpenAI._prepare_chat_with_tools", "other"), ("OpenAI.chat", "call")])
def test_mlflow_marks_llamaindex_helpers_as_calls(name, role):
    values = {"mlflow.spanType": '"LLM"', "mlflow.message.format": '"llamaindex"'}
    assert read(values, "mlflow", name=name).role == role


def test_an_image_without_usage_is_a_call_of_unknown_cost():
    by_operation = read({"gen_ai.operation.name": "image", "gen_ai.request.model": "dall-e-3"}, "openlit.openai")
    by_name = read({}, "logfire.openai", name="Image Generation with {request_data[model]!r}")
    assert (by_operation.role, by_name.role) == ("call", "call")
