"""The bridge, with pydantic-ai's own models on a loopback server."""

import json

import pytest
from anthropic import AsyncAnthropic
from canned import KEY, Events, ask, chat_completion, saying, serve
from openai import AsyncOpenAI
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

import strop
from strop.models.protocol import Request
from strop.runtime.errors import AccessError, ConfigError, ContextOverflowError, ProviderError
from strop.runtime.messages import Message, Prompt, ToolSpec


def bridged(server, **settings):
    client = AsyncOpenAI(base_url=server.url, api_key=KEY, max_retries=0)
    model = OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(openai_client=client))
    return strop.from_pydantic_ai(model, **settings)


async def test_a_module_runs_on_it_with_a_native_schema():
    async with serve(saying("compatible", '{"answer": 4}')) as server:
        module = strop.module("question -> answer: int", llm=bridged(server, temperature=0.5))
        assert (await module.acall(question="2 + 2?")).answer == 4
    body = server.seen[0].body
    assert (body["response_format"]["type"], body["temperature"]) == ("json_schema", 0.5)


async def test_a_stream_gives_the_reply_of_a_plain_call_with_usage_and_cost():
    pieces = []
    body, events = chat_completion("Hello", stop="length")
    async with serve(body, events, Events(events[:2])) as server:
        llm = bridged(server, max_tokens=20)
        reply = await llm.complete(ask())
        assert reply == await llm.complete(ask(), pieces.append)
        with pytest.raises(ProviderError):
            await llm.complete(ask(), len)
    assert pieces == ["He", "llo"]
    assert reply.finish == "truncated" and "max_tokens=20" in reply.detail
    assert (reply.usage.total_tokens, reply.usage.cached_input_tokens) == (30, 5)
    assert reply.usage.cost == pytest.approx((5 * 0.15 + 5 * 0.075 + 20 * 0.6) / 1e6)


async def test_reasoning_goes_back_with_a_tools_result():
    prompt = Prompt(tools=(ToolSpec("now", "The time", {"type": "object", "properties": {}}),))
    async with serve(saying("anthropic", "Looking", [("a", "now", {})])) as server:
        provider = AnthropicProvider(
            anthropic_client=AsyncAnthropic(base_url=server.url, api_key=KEY)
        )
        llm = strop.from_pydantic_ai(AnthropicModel("m", provider=provider), max_tokens=50)
        turn = (await llm.complete(ask(prompt))).message
        result = Message("tool", "noon", call=turn.tool_calls[0])
        await llm.complete(Request(prompt, (*ask().turns, turn, result)))
    sent = json.dumps(server.seen[1].body)
    assert "sealed" in sent and "noon" in sent and json.dumps(turn.raw)


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (401, "invalid_api_key", AccessError),
        (429, "insufficient_quota", AccessError),
        (400, "context_length_exceeded", ContextOverflowError),
        (429, "rate_limit_exceeded", ProviderError),
    ],
)
async def test_its_errors_become_strops(status, code, kind):
    async with serve((status, {"error": {"message": f"No {KEY}", "code": code}})) as server:
        with pytest.raises(kind) as raised:
            await bridged(server).complete(ask())
    assert KEY not in str(raised.value) and getattr(raised.value, "retryable", True)


async def test_a_function_is_never_cached():
    llm = strop.from_pydantic_ai(FunctionModel(lambda *_: ModelResponse([TextPart("Hello")])))
    assert (await llm.complete(ask())).message.content == "Hello"
    assert (await llm.profile()).identity is None


def test_an_unknown_name_is_a_clear_error():
    with pytest.raises(ConfigError, match="nowhere"):
        strop.from_pydantic_ai("nowhere:model")
