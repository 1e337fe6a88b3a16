"""A second model answers when the first one's provider fails."""

import json

import canned
import pytest
import stand_in

import strop

PROGRAM = strop.module("q -> answer")
ROWS = [{"q": str(n), "target": str(n)} for n in range(4)]


def run(llm, **options):
    return strop.evaluate(PROGRAM, ROWS, strop.detect_match(), llm=llm, **options)


@pytest.mark.parametrize("status", [503, 402])
def test_a_call_is_traced_priced_and_cached_as_the_model_that_answered(status):
    def answer(call):
        down = call.body["model"] == "first" and call.text.endswith("0")
        return stand_in.fault(status) if down else stand_in.echo(call)

    with stand_in.serve(answer) as server:
        first, second = server.llm("first", price=(1, 0)), server.llm("second", price=(100, 0))
        result = run(strop.fallback(first, second), budget=strop.Budget(max_cost=1))
        assert len(server.calls) == 5
        assert run(second).spent.calls == 3
        assert run(strop.fallback(first, second)).spent.calls == 0
    assert (result.mean_score, result.spent.cost) == (1, pytest.approx(1030e-6))
    calls = [(e.name, bool(e.error)) for e in result.trace("1").events if e.kind == "model"]
    assert calls == [("compatible/first", True), ("compatible/second", False)]


def test_a_run_with_a_fallback_resumes():
    down = lambda call: call.body["model"] == "first"  # noqa: E731
    with stand_in.serve(lambda c: stand_in.fault(503) if down(c) else stand_in.echo(c)) as server:
        llm = strop.fallback(server.llm("first"), server.llm("second"))
        part = run(llm, cache=False, budget=strop.Budget(max_calls=2))
        assert run(llm, cache=False, resume=part).mean_score == 1
    assert len(server.calls) == 8


def test_a_refusal_is_an_answer_and_the_last_models_failure_is_raised():
    spare = strop.scripted(strop.ProviderError("also down"))
    for error, words in [(strop.RefusedError("no"), "no"), (strop.ProviderError("x"), "also down")]:
        with pytest.raises(type(error), match=words):
            strop.module("q -> a", llm=strop.fallback(strop.scripted([error]), spare))(q="1")


async def test_an_agents_turn_goes_back_as_it_came_only_to_the_provider_that_gave_it():
    def weather(city: str) -> str:
        """The weather."""
        return "sunny"

    called = canned.saying("anthropic", "", [("a", "weather", {"city": "Rome"})])
    async with (
        canned.serve(called, (529, {})) as first,
        canned.serve(canned.saying("openai", '{"answer": "sunny"}')) as second,
    ):
        llm = strop.fallback(first.llm("anthropic"), second.llm("openai"))
        agent = strop.react("q -> answer", tools=[weather], llm=llm)
        assert (await agent.acall(q="Rome?"))["answer"] == "sunny"
    assert "sealed" in json.dumps(first.seen[1].body)
    sent = second.seen[0].body["input"]
    assert [item.get("type") for item in sent[-2:]] == ["function_call", "function_call_output"]
    assert "sealed" not in json.dumps(sent)


def test_it_can_be_recorded(tmp_path):
    llm = strop.fallback(strop.scripted([strop.ProviderError("down")]), strop.scripted(["b"]))
    for record in (True, False):
        replaying = strop.recorded(llm, tmp_path / "calls.jsonl", record=record)
        assert strop.module("q -> a", llm=replaying)(q="1")["a"] == "b"


def test_a_ray_worker_gets_a_proxy_for_each_model_and_no_key():
    from strop.engine.ray.pickling import Serializer

    driver, worker = Serializer(on_driver=True), Serializer(on_driver=False)
    llm = strop.fallback(*(strop.chat(f"openai/{name}", api_key=canned.KEY) for name in "ab"))
    sent = driver.dumps(llm)
    assert canned.KEY.encode() not in sent
    assert driver.loads(worker.dumps(worker.loads(sent).models)) == llm.models


def test_a_plain_calls_trace_has_the_wait_for_the_model_that_failed():
    down = strop.scripted(lambda request: strop.ProviderError("down"))
    with strop.using(strop.fallback(down, strop.scripted("a"))), strop.tracing() as traces:
        PROGRAM(q="a")
    failed, answered = (event for event in traces[0].events if event.kind == "model")
    assert answered.start_ms == failed.duration_ms != 0
