"""What holds for every module type, alone and inside every other."""

import itertools
import json
import re

import cloudpickle
import pytest
from pydantic import BaseModel
from stand_in import completion, serve

import strop
from strop.runtime.encoding import plain
from strop.viewer import details

QA = "question -> answer"
ROWS = [{"question": f"q{n}", "target": "yes"} for n in range(3)]


def look(word: str) -> str:
    """Look a word up."""
    return f"{word} is a word"


class Both(strop.Module):
    first: strop.Module
    second: strop.Module

    def forward(self, question: str):
        asked = {"question": question}
        return strop.parallel((self.first, asked), (self.second, asked))[1]


class Awaiting(strop.Module):
    inner: strop.Module

    async def forward(self, question: str):
        return await self.inner.acall(question=question)


def rephrase():
    return strop.module("question -> query")


WRAPPERS = {
    "pipeline": lambda inner: strop.pipeline(rephrase(), (inner, {"query": "question"})),
    "best_of_n": lambda inner: strop.best_of_n(inner, 2, lambda prediction: 0.5),
    "best_of_n at once": lambda inner: strop.best_of_n(inner, 2, lambda prediction: 0.5, None),
    "refine": lambda inner: strop.refine(inner, 2, lambda prediction: 0.5),
    "ensemble": lambda inner: strop.ensemble([inner, inner]),
    "with_assertions": lambda inner: strop.with_assertions(
        inner, soft={"Never": lambda prediction: False}, max_retries=1
    ),
    "tool": lambda inner: strop.react(QA, tools={"ask": inner}),
    "parallel": lambda inner: Both(inner, inner),
    "async forward": Awaiting,
}
LEAVES = {
    "module": strop.module,
    "chain_of_thought": strop.chain_of_thought,
    "react": lambda signature: strop.react(signature, tools=[look]),
    "multi_chain_comparison": lambda signature: strop.multi_chain_comparison(signature, m=2),
    "rag_module": lambda signature: strop.rag_module(signature, lambda query: [query, "more"]),
    "program_of_thought": strop.program_of_thought,
}
CALLS = dict.fromkeys([*LEAVES, *WRAPPERS], 2) | {
    **dict.fromkeys(["module", "chain_of_thought", "rag_module"], 1),
    **dict.fromkeys(["program_of_thought", "async forward"], 1),
    **dict.fromkeys(["multi_chain_comparison", "tool"], 3),
}
every_type = pytest.mark.parametrize("kind", CALLS)


def build(kind, signature=QA):
    return LEAVES[kind](signature) if kind in LEAVES else WRAPPERS[kind](strop.module(signature))


def outputs_for(schema, text):
    return {
        name: json.dumps({"answer": text}) if name == "code" else text
        for name in schema["properties"]
    }


def tool_arguments(parameters):
    return json.dumps(dict.fromkeys(parameters["properties"], "it"))


def agreeable(request):
    """Calls the first tool once, and puts "yes" in every output."""
    if request.prompt.tools and request.turns[-1].role == "user":
        tool = request.prompt.tools[0]
        return strop.ToolCall("call", tool.name, tool_arguments(tool.parameters))
    return outputs_for(request.schema, "yes")


def never_twice(call):
    """Like `agreeable`, over HTTP, with another answer to every request."""
    body = call.body
    if "tools" in body and body["messages"][-1]["role"] == "user":
        tool, reply = body["tools"][0]["function"], completion("", "tool_calls")
        function = {"name": tool["name"], "arguments": tool_arguments(tool["parameters"])}
        made = {"id": f"call_{call.number}", "type": "function", "function": function}
        reply["choices"][0]["message"]["tool_calls"] = [made]
        return reply
    asked = body.get("response_format", {}).get("json_schema", {}).get("schema")
    return outputs_for(asked or {"properties": ["answer"]}, f"reply {call.number}")


@pytest.fixture
def llm():
    with strop.using(strop.scripted(agreeable)) as model:
        yield model


def shape(trace):
    return [(e.kind, e.name, e.path, e.parent, e.outputs, e.usage) for e in trace.events]


def calls_in(trace):
    """The events in an order that does not depend on how parallel calls interleaved."""
    return sorted(repr((e.kind, e.name, e.path, e.outputs, e.usage)) for e in trace.events)


@every_type
async def test_sync_async_and_streamed_calls_agree(kind, llm):
    program = build(kind)
    with strop.tracing() as traces:
        results = [
            program(question="q"),
            await program.acall(question="q"),
            list(program.stream(question="q"))[-1].outputs,
            [update async for update in program.astream(question="q")][-1].outputs,
        ]
    assert [result.answer for result in results] == ["yes"] * 4
    assert [trace.usage.calls for trace in traces] == [CALLS[kind]] * 4
    assert [calls_in(trace) for trace in traces] == [calls_in(traces[0])] * 4


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(WRAPPERS, CALLS)))
def test_each_type_works_inside_each_other_and_is_addressable(outer, inner, llm):
    program = WRAPPERS[outer](build(inner))
    with strop.tracing() as traces:
        assert program(question="q").answer == "yes"
    events, predictors = traces[0].events, program.predictors()
    assert {event.path for event in events if event.kind == "model"} == set(predictors)
    for event in events:
        if event.kind == "module" and event.path in predictors:  # it would do as a demo
            demo = {**event.inputs, **event.outputs}
            (kept,) = predictors[event.path].update({"demos": [demo]}).demos
            assert kept == demo


@every_type
def test_every_request_is_a_separate_draw_and_a_rerun_replays_them_all(kind):
    program, rows = build(kind), [ROWS[0], ROWS[0]]
    with serve(never_twice) as server:
        first, again = (
            strop.evaluate(program, rows, strop.detect_match(), epochs=2, llm=server.llm())
            for _ in range(2)
        )
    assert len(server.calls) == 4 * CALLS[kind]
    assert first.n_run_errors == 0
    assert first.get_samples().result.nunique() == 4
    assert list(again.get_samples().result) == list(first.get_samples().result)
    for sample in itertools.product([1, 2], [1, 2]):
        assert calls_in(again.trace(*sample)) == calls_in(first.trace(*sample))


@every_type
def test_a_budget_stops_the_run_and_fails_no_row(kind, llm):
    budget = strop.Budget(max_calls=2 * CALLS[kind] - 1)
    result = strop.evaluate(build(kind), ROWS, strop.detect_match(), budget=budget, concurrency=1)
    assert len(llm.requests) == budget.max_calls
    assert (result.status, result.n_run_errors) == ("partial", 0)


@every_type
@pytest.mark.parametrize("error", [strop.ProviderError("down"), strop.AccessError("bad key")])
def test_a_fault_in_any_one_request_is_never_hidden(kind, error):
    for faulty in range(CALLS[kind]):
        numbers = itertools.count()
        llm = strop.scripted(lambda r: error if next(numbers) == faulty else agreeable(r))  # noqa: B023
        with strop.using(llm), pytest.raises(type(error)):
            build(kind)(question="q")


def requests_of(program):
    with serve(never_twice) as server:
        strop.run_dataset(program, ROWS[:1], llm=server.llm(), cache=False, concurrency=1)
    return sorted(json.dumps(call.body) for call in server.calls)


@every_type
def test_a_loaded_program_sends_the_same_bytes(kind):
    tuned = build(kind)
    for path, predictor in tuned.predictors().items():
        demo = {name: "é" for name, field in predictor.signature.inputs.items() if field.required}
        demo |= dict.fromkeys(predictor.signature.outputs, "ü")
        tuned = tuned.update({f"{path}.instructions": f"Be {path}.", f"{path}.demos": [demo]})
    tuned.save("tuned.json")
    sent = requests_of(tuned)
    assert requests_of(build(kind).load("tuned.json")) == sent
    assert len(sent) == CALLS[kind]
    assert all("Be " in body for body in sent)


@every_type
def test_a_log_gives_back_the_trace_that_the_metric_saw(kind, llm):
    seen = []

    def keep(prediction, expected, program_trace):
        seen.append(program_trace)
        return True

    result = strop.evaluate(build(kind), ROWS[:1], strop.metric_with_trace(keep))
    stored = strop.read_log(result.log_path).trace(1)
    assert shape(stored) == shape(seen[0])
    assert [e.notes for e in stored.events] == [e.notes for e in seen[0].events]
    assert stored.messages == seen[0].messages
    assert stored.metadata == seen[0].metadata


@every_type
def test_the_viewer_is_given_every_event_and_reply(kind, llm):
    result = strop.evaluate(build(kind), ROWS[:1], strop.detect_match())
    shown = plain(details.group(result.log, 0, 1))["samples"]["0"]["events"]
    events = result.trace(1).events
    assert [(e["kind"], e["path"]) for e in shown] == [(e.kind, e.path) for e in events]
    assert sum(len(e["outputs"]) for e in shown if e["kind"] == "model") == CALLS[kind]


@every_type
def test_a_program_survives_cloudpickle_also_after_use(kind, llm):
    program = build(kind)
    program(question="q")
    copy = cloudpickle.loads(cloudpickle.dumps(program))
    with strop.tracing() as traces:
        assert copy(question="q") == program(question="q")
    assert calls_in(traces[0]) == calls_in(traces[1])


class Question(BaseModel):
    question: str


class Answer(BaseModel):
    answer: str


@pytest.mark.parametrize("kind", [kind for kind in CALLS if kind != "tool"])
def test_a_pydantic_output_keeps_its_type(kind, llm):
    result = build(kind, strop.signature(inputs=Question, outputs=Answer))(question="q")
    assert isinstance(result, Answer)
    assert result.answer == "yes"


def optimizers():
    """Every public optimizer that tunes prompts, so that a new one is tested here unasked."""
    public = [getattr(strop, name) for name in strop.__all__]
    classes = [each for each in public if isinstance(each, type) and each is not strop.Optimizer]
    others = (strop.Cheaper, strop.ReAnchor)  # they lower the cost, and fit thresholds
    return [each for each in classes if issubclass(each, strop.Optimizer) and each not in others]


def teachable(request):
    """Right on even questions, and on all of them once it has a demo or advice. Gives advice."""
    system, *rest = request.prompt.messages or [strop.Message("system", "")]
    fields = (request.schema or {}).get("properties", {})
    if not fields.keys() & {"answer", "query", "code"}:
        advice = {"array": ["ADVICE"], "integer": 1, "boolean": True}
        return {name: advice.get(f.get("type"), "ADVICE") for name, f in fields.items()} or "ADVICE"
    if isinstance(reply := agreeable(request), strop.ToolCall):
        return reply
    number = re.search(r"q(\d+)", request.turns[0].content)
    if "query" in fields:
        return request.turns[0].content
    taught = rest or "ADVICE" in system.content or not number or int(number[1]) % 2 == 0
    return reply if taught else outputs_for(request.schema, "no")


NEEDS = {strop.KNNFewShot: {"vectorizer": lambda texts: [[1, len(text)] for text in texts]}}


@every_type
@pytest.mark.parametrize("optimizer", optimizers())
def test_every_optimizer_improves_every_type(kind, optimizer):
    rows = [{"question": f"q{n}", "target": "yes"} for n in range(28)]
    train, val, test = rows[:16], rows[16:24], rows[24:]
    program, metric, chosen = (
        build(kind),
        strop.detect_match(),
        optimizer(**NEEDS.get(optimizer, {})),
    )
    if kind == "program_of_thought" and optimizer in (strop.LabeledFewShot, strop.KNNFewShot):
        with pytest.raises(strop.DataError, match="BootstrapFewShot"):  # no row holds any code
            strop.compile(program, chosen, train)
        return
    with strop.using(strop.scripted(teachable)):
        tuned = strop.compile(program, chosen, train, metric, valset=val)
        tuned.save("tuned.json")
        loaded = getattr(chosen, "load", strop.Module.load)(program, "tuned.json")
        scores = [strop.evaluate(p, test, metric).mean_score for p in (program, tuned, loaded)]
    assert scores == [0.5, 1, 1]
