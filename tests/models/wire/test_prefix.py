"""The part of a prompt that all rows share is written to the provider's cache once."""

import json

import openai
import pytest
from canned import ask, saying, serve
from pydantic import TypeAdapter

import strop
from strop.runtime.messages import Message, Prompt, ToolSpec

PREFIX = (Message("system", "S"), Message("user", "Q"), Message("assistant", "A"))
TOOLS = (ToolSpec("go", "", {"type": "object", "properties": {}}),)
MARK = {"prompt_cache_breakpoint": {"mode": "explicit"}}


async def bodies(provider, model, *requests, **options):
    async with serve(saying("compatible" if options.get("api") else provider)) as server:
        for request in requests:
            await server.llm(provider, model, **options).complete(request)
    return [seen.body for seen in server.seen]


@pytest.mark.parametrize(
    ("api", "key", "kind", "theirs"),
    [
        (None, "input", "input_text", openai.types.responses.ResponseInputTextParam),
        ("chat", "messages", "text", openai.types.chat.ChatCompletionContentPartTextParam),
    ],
)
async def test_gpt_caches_up_to_the_last_input_of_the_prefix(api, key, kind, theirs):
    asked = [ask(Prompt(PREFIX), "1"), ask(Prompt(PREFIX), "2"), ask(Prompt(PREFIX[:1]))]
    first, second, other = await bodies("openai", "gpt-6-luna", *asked, api=api)
    marked = {"type": kind, "text": "Q", **MARK}
    assert [turn["content"] for turn in first[key]] == ["S", [marked], "A", "1"]
    assert TypeAdapter(theirs).validate_python(marked) == marked
    assert other[key][0]["content"] == [marked | {"text": "S"}]
    assert first["prompt_cache_key"] == second["prompt_cache_key"] != other["prompt_cache_key"]
    assert first["prompt_cache_options"] == {"mode": "explicit"}


async def test_a_conversation_that_may_grow_keeps_the_implicit_breakpoint():
    talk = strop.Request(Prompt(PREFIX), (*PREFIX[1:], Message("user", "And?")))
    for body in await bodies("openai", "gpt-5.6-luna", ask(Prompt(PREFIX, tools=TOOLS)), talk):
        assert "prompt_cache_breakpoint" in json.dumps(body) and "prompt_cache_options" not in body


@pytest.mark.parametrize("name", ["openai/gpt-5.5", "azure/gpt-35-turbo", "compatible/gpt-6-luna"])
async def test_other_models_get_no_breakpoint(name):
    assert "prompt_cache" not in json.dumps(await bodies(*name.split("/"), ask(Prompt(PREFIX))))


async def test_claude_caches_an_agents_conversation_too():
    plain, agent = await bodies(
        "anthropic", "m", ask(Prompt(PREFIX)), ask(Prompt(PREFIX, tools=TOOLS))
    )
    assert "cache_control" not in plain and agent["cache_control"] == {"type": "ephemeral"}
    assert agent["messages"] == plain["messages"]


@pytest.mark.parametrize(
    ("options", "per_million"),
    [
        ({"price": (2, 10)}, 2.5),
        ({"price": (2, 10, 0.2, 3)}, 3),
        ({}, 2.5),
        ({"cache_control": {"type": "ephemeral", "ttl": "1h"}}, 4),
    ],
)
def test_a_write_to_the_cache_has_its_own_price(options, per_million):
    llm = strop.chat("anthropic/claude-sonnet-5-5", **options)
    assert llm.cost(strop.Usage(1, 1000, 0, 0, 1000)) == pytest.approx(per_million / 1000)


def test_usage_shows_the_share_that_was_cached():
    assert "4,100 tokens (75% of input cached)" in str(strop.Usage(1, 4000, 100, 3000))
