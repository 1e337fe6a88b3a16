"""The same request reaches a server from strop and from each provider's own SDK.

The SDKs' types also accept the replies that the other tests use.
"""

import base64

import anthropic
import canned
import openai
import pytest
from canned import KEY, serve
from google import genai
from google.genai import types
from pydantic import BaseModel, TypeAdapter

import strop
from strop.models.protocol import Request
from strop.runtime.messages import Attachment, Message, Prompt, ToolCall, ToolSpec


class Place(BaseModel):
    city: str
    country: str | None


class outputs(BaseModel):  # the SDKs name a schema after its class
    places: list[Place]
    certain: bool


SCHEMA = strop.signature(inputs=Place, outputs=outputs).schema
STRICT = openai.pydantic_function_tool(outputs)["function"]["parameters"]
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
FUNCTION = {"name": "weather", "description": "Now", "parameters": PARAMETERS}
CALLS = [("a", "weather", {"city": "Rome"})]
CALL = ToolCall("a", "weather", '{"city":"Rome"}')
PNG, PDF = b"\x89PNG", b"%PDF-"
PNG64, PDF64 = (base64.b64encode(data).decode() for data in (PNG, PDF))
REQUEST = Request(
    Prompt(
        (Message("system", "S"), Message("user", "Q"), Message("assistant", "A")),
        SCHEMA,
        (ToolSpec(**FUNCTION),),
    ),
    (
        Message("user", "Hi", (Attachment(PNG, "image/png"), Attachment(PDF, "application/pdf"))),
        Message("assistant", "", tool_calls=(CALL,)),
        Message("tool", "sunny", call=CALL),
    ),
)
SETTINGS = {"max_tokens": 50, "reasoning_effort": "low"}
PREFIX = [{"role": m.role, "content": m.content} for m in REQUEST.prompt.messages]
streamed_or_not = pytest.mark.parametrize("stream", [False, True])


def assert_same(server, *headers):
    ours, theirs = server.seen
    assert (ours.path, ours.body) == (theirs.path, theirs.body)
    assert [ours.headers[h] for h in headers] == [theirs.headers[h] for h in headers]


async def drain(call, stream):
    result = await call
    return [event async for event in result] if stream else result


@streamed_or_not
async def test_responses(stream, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "org-1")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    files = [
        {"type": "input_image", "image_url": f"data:image/png;base64,{PNG64}", "detail": "auto"},
        {
            "type": "input_file",
            "filename": "document.pdf",
            "file_data": f"data:application/pdf;base64,{PDF64}",
        },
    ]
    items = [
        *PREFIX,
        {"role": "user", "content": [*files, {"type": "input_text", "text": "Hi"}]},
        {"type": "function_call", "call_id": "a", "name": "weather", "arguments": CALL.arguments},
        {"type": "function_call_output", "call_id": "a", "output": "sunny"},
    ]
    async with serve(canned.response("Hello")[stream]) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
        await strop.chat("openai/m", **SETTINGS).complete(REQUEST, len if stream else None)
        async with openai.AsyncOpenAI(_strict_response_validation=True) as sdk:
            call = sdk.responses.create(
                model="m",
                input=items,
                store=False,
                max_output_tokens=50,
                reasoning={"effort": "low"},
                include=["reasoning.encrypted_content"],
                tools=[{"type": "function", **FUNCTION, "strict": False}],
                text={
                    "format": {
                        "type": "json_schema",
                        "name": "outputs",
                        "schema": STRICT,
                        "strict": True,
                    }
                },
                stream=stream or openai.omit,
            )
            await drain(call, stream)
    assert_same(server, "authorization", "openai-organization")
    assert TypeAdapter(list[openai.types.responses.ResponseInputItemParam]).validate_python(items)


@streamed_or_not
@pytest.mark.parametrize("provider", ["openai", "azure"])
async def test_chat_completions(provider, stream):
    files = [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG64}"}},
        {
            "type": "file",
            "file": {
                "filename": "document.pdf",
                "file_data": f"data:application/pdf;base64,{PDF64}",
            },
        },
    ]
    called = {
        "id": "a",
        "type": "function",
        "function": {"name": "weather", "arguments": CALL.arguments},
    }
    async with serve(canned.chat_completion("Hello", CALLS)[stream]) as server:
        shared = {"api_key": KEY, "_strict_response_validation": True}
        if provider == "azure":
            llm = server.llm("azure", api_version="2024-10-21", **SETTINGS)
            sdk = openai.AsyncAzureOpenAI(
                azure_endpoint=server.url, api_version="2024-10-21", **shared
            )
        else:
            llm = server.llm("openai", api="chat", **SETTINGS)
            sdk = openai.AsyncOpenAI(base_url=server.url, **shared)
        await llm.complete(REQUEST, len if stream else None)
        async with sdk:
            call = sdk.chat.completions.create(
                model="m",
                messages=[
                    *PREFIX,
                    {"role": "user", "content": [*files, {"type": "text", "text": "Hi"}]},
                    {"role": "assistant", "content": "", "tool_calls": [called]},
                    {"role": "tool", "content": "sunny", "tool_call_id": "a"},
                ],
                max_completion_tokens=50,
                reasoning_effort="low",
                tools=[{"type": "function", "function": FUNCTION}],
                response_format=openai.lib._parsing.type_to_response_format_param(outputs),
                **({"stream": True, "stream_options": {"include_usage": True}} if stream else {}),
            )
            await drain(call, stream)
    assert_same(server, "api-key" if provider == "azure" else "authorization")


@streamed_or_not
async def test_anthropic_messages(stream):
    def text(words):
        return {"type": "text", "text": words}

    def file(kind, media_type, data):
        return {"type": kind, "source": {"type": "base64", "media_type": media_type, "data": data}}

    files = [file("image", "image/png", PNG64), file("document", "application/pdf", PDF64)]
    used = {"type": "tool_use", "id": "a", "name": "weather", "input": {"city": "Rome"}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "sunny", "is_error": False}
    async with serve(canned.anthropic_message("Hello", CALLS)[stream]) as server:
        await server.llm("anthropic", **SETTINGS).complete(REQUEST, len if stream else None)
        async with anthropic.AsyncAnthropic(
            base_url=server.url, api_key=KEY, _strict_response_validation=True
        ) as sdk:
            call = sdk.messages.create(
                model="m",
                max_tokens=50,
                cache_control={"type": "ephemeral"},
                system=[text("S")],
                messages=[
                    {"role": "user", "content": [text("Q")]},
                    {
                        "role": "assistant",
                        "content": [text("A") | {"cache_control": {"type": "ephemeral"}}],
                    },
                    {"role": "user", "content": [*files, text("Hi")]},
                    {"role": "assistant", "content": [used]},
                    {"role": "user", "content": [result]},
                ],
                thinking={"type": "adaptive"},
                output_config={
                    "effort": "low",
                    "format": {
                        "type": "json_schema",
                        "schema": anthropic.transform_schema(outputs),
                    },
                },
                tools=[{"name": "weather", "description": "Now", "input_schema": PARAMETERS}],
                **({"stream": True} if stream else {}),
            )
            await drain(call, stream)
    assert_same(server)
    headers = server.seen[0].headers
    assert (headers["x-api-key"], headers["anthropic-version"]) == (KEY, "2023-06-01")


def gemini_sdk(server):
    options = types.HttpOptions(base_url=server.url, api_version="v1beta")
    return genai.Client(api_key=KEY, http_options=options).aio


def snakeless(value):
    """Gemini's API takes either spelling of a field, and its SDK sends some of each."""
    if isinstance(value, dict):
        return {key.replace("_", "").lower(): snakeless(each) for key, each in value.items()}
    return [snakeless(each) for each in value] if isinstance(value, list) else value


@streamed_or_not
async def test_gemini(stream):
    part = types.Part
    files = [
        part.from_bytes(data=f.data, mime_type=f.media_type) for f in REQUEST.turns[0].attachments
    ]
    unsigned = base64.urlsafe_b64decode("skip_thought_signature_validator")  # the SDK encodes it
    called = types.FunctionCall(id="a", name="weather", args={"city": "Rome"})
    result = types.FunctionResponse(id="a", name="weather", response={"output": "sunny"})
    declared = types.FunctionDeclaration(
        name="weather", description="Now", parameters_json_schema=PARAMETERS
    )
    body, events = canned.gemini_content("Hello", CALLS)
    async with serve(events if stream else body) as server:
        await server.llm("gemini", top_p=0.5, **SETTINGS).complete(REQUEST, len if stream else None)
        async with gemini_sdk(server) as sdk:
            generate = sdk.models.generate_content_stream if stream else sdk.models.generate_content
            call = generate(
                model="m",
                contents=[
                    types.UserContent("Q"),
                    types.ModelContent("A"),
                    types.UserContent([*files, "Hi"]),
                    types.ModelContent(part(function_call=called, thought_signature=unsigned)),
                    types.UserContent(part(function_response=result)),
                ],
                config=types.GenerateContentConfig(
                    system_instruction="S",
                    max_output_tokens=50,
                    top_p=0.5,
                    thinking_config=types.ThinkingConfig(thinking_level="LOW"),
                    tools=[types.Tool(function_declarations=[declared])],
                    response_mime_type="application/json",
                    response_json_schema=STRICT,
                ),
            )
            await drain(call, stream)
    for seen in server.seen:
        seen.body = snakeless(seen.body)
    assert_same(server, "x-goog-api-key")
    assert all(types.GenerateContentResponse.model_validate(each) for each in (body, *events))


async def test_openai_embeddings():
    data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
    usage = {"prompt_tokens": 1, "total_tokens": 1}
    async with serve({"object": "list", "model": "m", "data": data, "usage": usage}) as server:
        reach = {"base_url": server.url, "api_key": KEY}
        assert await strop.embedder("openai/m", dimensions=1, **reach).embed(["a"]) == [[0.5]]
        async with openai.AsyncOpenAI(**reach, _strict_response_validation=True) as sdk:
            await sdk.embeddings.create(
                model="m", input=["a"], dimensions=1, encoding_format="float"
            )
    assert_same(server, "authorization")


async def test_gemini_embeddings():
    async with serve({"embeddings": [{"values": [0.5]}]}) as server:
        model = strop.embedder("gemini/m", dimensions=1, base_url=server.url, api_key=KEY)
        assert await model.embed(["a"]) == [[0.5]]
        async with gemini_sdk(server) as sdk:
            config = {"output_dimensionality": 1}
            answer = await sdk.models.embed_content(model="m", contents=["a"], config=config)
    assert answer.embeddings[0].values == [0.5]
    assert_same(server, "x-goog-api-key")
