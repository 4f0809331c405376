"""A phone company's support assistant: cached answers to questions, and an agent that can look up a line."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import Annotated

import stand_in
from fastapi import FastAPI, HTTPException, Response
from google import genai
from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.runners import InMemoryRunner
from google.genai import types
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, StringConstraints

import spanledger
from spanledger.sdk.adk import SpanledgerPlugin

VERSION = "1.0.0"
MODEL = os.environ.get("SUPPORT_MODEL", "gemini-3.5-flash")
INSTRUCTION = "You support the customers of a phone company. Answer in two sentences at most."

spanledger.configure(service="support-assistant", namespace="com.example", prometheus=True)
cache = spanledger.ResponseCache("questions")


class Question(BaseModel):
    question: Annotated[str, StringConstraints(strip_whitespace=True, min_length=3, max_length=2000)]
    # A real service takes this from its login, never from the request: it decides who shares cached answers.
    customer: Annotated[str, StringConstraints(min_length=1, max_length=100)] = "guest"


class Answer(BaseModel):
    answer: str
    cached: bool = False


def line_status(line: str) -> dict[str, str]:
    """Look up whether a phone line is working, by its number."""
    return {"line": line, "status": "down for repairs" if line.endswith("0") else "working"}


def has_credentials() -> bool:
    names = ("GOOGLE_GENAI_USE_VERTEXAI", "GOOGLE_GENAI_USE_ENTERPRISE")
    on_vertex = any(os.environ.get(name, "").lower() in ("1", "true") for name in names)
    return on_vertex or bool(os.environ.get("GOOGLE_API_KEY") or os.environ.get("GEMINI_API_KEY"))


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    with ExitStack() as stack:
        if not has_credentials():
            os.environ.update(GOOGLE_GEMINI_BASE_URL=stack.enter_context(stand_in.serving()), GOOGLE_API_KEY="none")
        app.state.client = genai.Client()
        agent = LlmAgent(name="line_agent", model=MODEL, instruction=INSTRUCTION, tools=[line_status])
        app.state.runner = InMemoryRunner(
            app=App(name="support", root_agent=agent, plugins=[SpanledgerPlugin(VERSION)])
        )
        yield
        await app.state.runner.close()
    await asyncio.to_thread(spanledger.flush)  # after SIGTERM, uvicorn ends without running Python's exit handlers


app = FastAPI(title="Support assistant", lifespan=lifespan)


@app.post("/question")
async def answer_question(asked: Question) -> Answer:
    client, cached = app.state.client, True

    async def ask_model() -> str | None:
        nonlocal cached
        cached = False
        provider = "gcp.vertex_ai" if client.vertexai else "gcp.gemini"
        config = types.GenerateContentConfig(system_instruction=INSTRUCTION)
        with spanledger.model_call(
            provider, MODEL, operation="generate_content", prompt="support", template=INSTRUCTION
        ) as call:
            response = await client.aio.models.generate_content(model=MODEL, contents=asked.question, config=config)
            return call.record(response).text

    with spanledger.agent("faq", version=VERSION, labels={"customer": asked.customer}):
        text = await cache.get_async(asked.question, ask_model, scope=(asked.customer, MODEL, INSTRUCTION))
    return answered(text, cached)


@app.post("/agent")
async def run_agent(asked: Question) -> Answer:
    runner, text = app.state.runner, None
    owner = {"app_name": runner.app_name, "user_id": asked.customer}
    session = await runner.session_service.create_session(**owner)
    message = types.Content(role="user", parts=[types.Part(text=asked.question)])
    try:
        with spanledger.workflow("line-support", labels={"customer": asked.customer}):
            async for event in runner.run_async(user_id=asked.customer, session_id=session.id, new_message=message):
                if event.is_final_response() and event.content:
                    text = "".join(part.text or "" for part in event.content.parts or () if not part.thought)
    finally:
        await runner.session_service.delete_session(**owner, session_id=session.id)
    return answered(text)


def answered(text: str | None, cached: bool = False) -> Answer:
    if not text:
        raise HTTPException(502, "The model gave no answer.")
    return Answer(answer=text, cached=cached)


@app.get("/metrics")
def metrics() -> Response:
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
