"""A real model in this process. The first run downloads it (270 MB)."""

import json
import math
import os

import huggingface_hub
import pytest
from canned import ask

import strop
from strop.runtime.errors import AccessError, ContextOverflowError
from strop.runtime.messages import Message, Prompt, ToolSpec

NAME = "local/HuggingFaceTB/SmolLM2-135M-Instruct"
llm = strop.chat(NAME, temperature=0)
SCHEMA = strop.signature("q -> sure: bool, answer: enum('yes', 'no')").schema


async def test_a_reply_fits_its_schema_in_order_with_no_stray_blanks(capfd):
    await llm.profile()
    capfd.readouterr()  # a download shows its progress
    pieces = []
    reply = await llm.complete(ask(Prompt(schema=SCHEMA), "Is ice cold?"), pieces.append)
    outputs = json.loads(reply.message.content)
    assert list(outputs) == ["sure", "answer"] and outputs["answer"] in ("yes", "no")
    assert reply.message.content == "".join(pieces) == json.dumps(outputs)
    assert reply.finish == "stop" and reply.usage.input_tokens > 5
    assert capfd.readouterr() == ("", "")


async def test_it_leaves_the_environment_as_it_was(monkeypatch):
    monkeypatch.setenv("RUST_LOG", "error")
    monkeypatch.delenv("CANDLE_BARRIER_POOL_SPIN_LIMIT", raising=False)
    before = dict(os.environ)
    await llm.complete(ask(Prompt(settings={"max_tokens": 1})))
    assert dict(os.environ) == before


async def test_a_reply_that_is_cut_off_names_the_limit():
    reply = await llm.complete(ask(Prompt(schema=SCHEMA, settings={"max_tokens": 2})))
    assert reply.finish == "truncated" and "max_tokens=2" in reply.detail


async def test_a_prompt_that_does_not_fit_is_refused():
    with pytest.raises(ContextOverflowError, match="8,192"):
        await llm.complete(ask(text="word " * 9000))


async def test_separate_draws_differ():
    sampling = Prompt(settings={"temperature": 2.0, "max_tokens": 6})
    drawn = {(await llm.complete(ask(sampling, "Name a cat."))).message.content for _ in range(3)}
    assert len(drawn) > 1


async def test_it_can_call_a_tool():
    parameters = strop.signature("q -> city: enum('Paris')").schema
    system = Message("system", "Always call the weather tool.")
    tools = (ToolSpec("weather", "Get weather", parameters),)
    call = '<tool_call>{"name": "weather", "arguments": {"city": "Paris"}}</tool_call>'
    shown = (Message("user", "Weather in Paris?"), Message("assistant", call))
    request = ask(Prompt((system, *shown), SCHEMA, tools), "Weather in Paris?")
    (made,) = (await llm.complete(request)).message.tool_calls
    assert (made.name, made.arguments) == ("weather", '{"city": "Paris"}')


async def test_once_downloaded_it_needs_no_network(monkeypatch):
    profile = await llm.profile()
    monkeypatch.setattr(huggingface_hub, "snapshot_download", None)
    assert await strop.chat(NAME, temperature=0).profile() == profile
    assert (profile.max_limit, profile.timeout) == (1, math.inf)


async def test_a_folders_identity_follows_its_files(tmp_path):
    name = f"local/{tmp_path}"
    for file in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        (tmp_path / file).write_text("{}")
    with pytest.raises(AccessError, match="has no model.safetensors"):
        await strop.chat(name).profile()
    identities = set()
    for weights in ("1", "22"):
        (tmp_path / "model.safetensors").write_text(weights)
        identities.add((await strop.chat(name).profile()).identity)
    assert len(identities) == 2
    with pytest.raises(AccessError, match="Cannot load"):
        await strop.chat(name).complete(ask())
    with pytest.raises(AccessError, match="no folder"):
        await strop.chat(f"{name}/absent").profile()
