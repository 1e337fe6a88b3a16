"""Agents and streams through each provider's wire format, on loopback."""

import json

import pytest
from canned import FORMATS, serve

import strop

every = pytest.mark.parametrize("provider", FORMATS)
CALLS = [("a", "weather", {"city": "Rome"}), ("b", "weather", {"city": "Atlantis"})]
ANSWER = '{"answer": "It is sunny in Rome, and nothing is known of Atlantis."}'


def weather(city: str) -> str:
    """The weather now."""
    return {"Rome": "sunny"}[city]


def agent(llm, **options):
    return strop.react("question -> answer", tools=[weather], llm=llm, **options)


def turns(provider):
    """Two plain replies, and the same two as streams."""
    return zip(FORMATS[provider]("Looking.", CALLS), FORMATS[provider](ANSWER), strict=True)


@every
async def test_an_agent_sends_back_results_errors_and_reasoning_also_from_the_cache(provider):
    (calling, answering), _ = turns(provider)
    async with serve(calling, (400, {"error": {"message": "no"}}), answering) as server:
        with strop.using(server.llm(provider), cache=True), strop.tracing() as traces:
            with pytest.raises(strop.StropError):
                await agent(None).acall(question="q")
            result = await agent(None).acall(question="q")
    assert result == json.loads(ANSWER)
    assert (traces[1].metadata.iterations, traces[1].metadata.tool_calls) == (2, 2)
    _, fresh, after_replay = (json.dumps(seen.body) for seen in server.seen)
    assert after_replay == fresh
    assert "sunny" in fresh
    assert "KeyError" in fresh
    sealed = {"openai": "sealed", "azure": "sealed", "anthropic": "sealed", "gemini": "c2VhbGVk"}
    assert sealed.get(provider, "Looking.") in fresh


@every
async def test_at_the_limit_tools_are_forbidden_and_the_schema_is_enforced(provider):
    plain, _ = turns(provider)
    async with serve(*plain) as server:
        await agent(server.llm(provider), max_iterations=1).acall(question="q")
    first, last = (seen.body for seen in server.seen)
    assert '"none"' not in json.dumps(first).lower()
    assert "tools" not in last if provider == "ollama" else '"none"' in json.dumps(last).lower()
    assert '"required": ["answer"]' in json.dumps(last)


@every
async def test_a_streamed_agent_ends_with_the_result_trace_and_usage_of_a_plain_call(provider):
    plain, streamed = turns(provider)
    async with serve(*plain, *streamed) as server:
        program = agent(server.llm(provider, price=(1, 2)))
        with strop.tracing() as traces:
            result = await program.acall(question="q")
        *updates, final = [update async for update in program.astream(question="q")]
    assert (final.kind, final.outputs, final.trace.usage) == ("final", result, traces[0].usage)
    said = [
        [(turn.role, turn.content, [call.name for call in turn.tool_calls]) for turn in t.messages]
        for t in (final.trace, traces[0])
    ]
    assert said[0] == said[1]
    assert sorted(update.kind for update in updates[:4]) == ["tool_end"] * 2 + ["tool_start"] * 2
    assert [update.outputs.answer for update in updates[4:]] == [
        "It is sunny in Rome, a",
        result.answer,
    ]


@every
async def test_a_stream_that_ends_early_is_an_error_though_its_json_is_whole(provider):
    _, events = FORMATS[provider](ANSWER)
    last_text = max(n for n, event in enumerate(events[:-1]) if "Atlantis" in json.dumps(event))
    kinds = []
    async with serve(type(events)(events[: last_text + 1])) as server:
        program = strop.module("question -> answer", llm=server.llm(provider, max_retries=0))
        with pytest.raises(strop.ProviderError):
            async for update in program.astream(question="q"):
                kinds.append(update.kind)
    assert kinds == ["partial", "partial"]
