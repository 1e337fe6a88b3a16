"""The three bridges, against the real Inspect and its mock model."""

import inspect_ai
import pytest
import stand_in
from inspect_ai import scorer as theirs
from inspect_ai.dataset import Sample
from inspect_ai.model import (
    ChatMessageAssistant,
    ChatMessageUser,
    ModelOutput,
    ModelUsage,
    get_model,
)
from inspect_ai.solver import generate

import strop

ECHO = strop.module("word -> answer")
SAMPLES = [Sample("oak", target="oak"), Sample("elm", target="ash")]
ROWS = [{"word": "oak", "target": "oak"}, {"word": "elm", "target": "ash"}]


def mock(say, name="model"):
    def answer(messages, tools, tool_choice, config):
        said = say(messages)
        output = ModelOutput.from_content(name, said) if isinstance(said, str) else said
        # With no usage, the mock would download a tokenizer.
        output.usage = ModelUsage(
            input_tokens=7, input_tokens_cache_read=3, output_tokens=2, total_tokens=12
        )
        return output

    return get_model(f"mockllm/{name}", custom_outputs=answer)


def word(text):
    return text.partition(": ")[2]


def as_json(messages):
    return f'{{"answer": "{word(messages[-1].text)}"}}'


def run(samples, solver, scorer, model="none", **options):
    task = inspect_ai.Task(samples, solver=solver, scorer=scorer)
    (log,) = inspect_ai.eval(task, model=model, display="none", log_dir="out", **options)
    assert log.status == "success", log.error.traceback
    return log


def values(log, name):
    return [sample.scores[name].value for sample in log.samples]


def means(log):
    return {score.name: score.metrics["mean"].value for score in log.results.scores}


class Twice(strop.Module):
    step: strop.Module = ECHO

    def forward(self, word: str):
        return self.step(word=self.step(word=word).answer)


def test_a_program_with_no_model_uses_the_tasks_and_inspect_counts_its_usage():
    tokens = strop.metric_with_trace(lambda p, e, trace: trace.metadata.input_tokens, name="tokens")
    scorers = [theirs.match(), strop.as_inspect_scorer(tokens)]
    log = run(SAMPLES, strop.as_inspect_solver(Twice()), scorers, mock(as_json))
    assert values(log, "match") == ["C", "I"]
    assert values(log, "tokens") == [20, 20]  # ours include the cached tokens
    assert log.stats.model_usage["mockllm/model"].total_tokens == 4 * 12
    assert sum(event.event == "model" for event in log.samples[0].events) == 2


def test_an_agent_calls_its_tools_through_the_tasks_model():
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    def say(messages):
        if messages[-1].role == "tool":
            return f'{{"answer": "{messages[-1].text}"}}'
        return ModelOutput.for_tool_call("model", "add", {"a": 2, "b": 3})

    solver = strop.as_inspect_solver(strop.react("question -> answer", tools=[add]))
    log = run([Sample("2 + 3?", target="5")], solver, theirs.match(), mock(say))
    assert values(log, "match") == ["C"]
    first = next(event for event in log.samples[0].events if event.event == "model")
    assert first.tools[0].parameters.required == ["a", "b"]


def test_inputs_come_from_metadata_choices_earlier_turns_and_the_input():
    program = strop.chain_of_thought("question, tone, choices: list[str], past: history -> answer")
    llm = strop.scripted({"reasoning": "It is not B.", "answer": "A"})
    turns = [ChatMessageUser(content="Hi"), ChatMessageAssistant(content="Hello")]
    turns.append(ChatMessageUser(content="Which?"))
    sample = Sample(turns, choices=["x", "y"], target="A", metadata={"tone": "dry"})
    log = run([sample], strop.as_inspect_solver(program, llm=llm), theirs.exact())
    assert [turn.content for turn in llm.requests[0].turns] == [
        "Hi",
        "Hello",
        'question: Which?\ntone: dry\nchoices: ["x", "y"]',
    ]
    assert log.samples[0].output.completion == "A"


def test_inputs_that_the_sample_cannot_fill_are_named():
    solver = strop.as_inspect_solver(strop.module("a, b -> c"), llm=strop.scripted("x"))
    log = run(SAMPLES[:1], solver, theirs.match(), fail_on_error=False)
    assert "only one of a, b" in log.samples[0].error.message


def test_our_metrics_score_in_inspect_as_in_evaluate_failures_included():
    program = strop.module("word -> n: int")
    llm = strop.scripted(lambda request: {"one": 1, "four": 4}.get(word(request.text), "junk"))
    rows = [{"word": "one", "target": "1"}, {"word": "four", "target": "9"}]
    rows.append({"word": "bad", "target": "2"})
    metrics = [
        strop.metric_custom(lambda p, e: p.n == e.target, "equal"),
        strop.metric_custom(lambda p, e: abs(p.n - e.target), "error", higher_is_better=False),
        strop.metric_custom(lambda p, e: -1 / (e.word == "one"), "raises"),
    ]
    ours = strop.evaluate(program, rows, {m.name: m for m in metrics}, llm=llm, epochs=2)
    log = run(
        [Sample(row["word"], target=row["target"]) for row in rows],
        strop.as_inspect_solver(program, llm=llm),
        list(map(strop.as_inspect_scorer, metrics)),
        epochs=2,
    )
    assert means(log) == pytest.approx({m.name: ours[m.name].mean_score for m in metrics})
    assert means(log) == pytest.approx({"equal": 1 / 3, "error": 10 / 3, "raises": -1})
    assert log.samples[2].scores["equal"].metadata == {"failure": "invalid output"}

    again = inspect_ai.score(log, strop.as_inspect_scorer(lambda p, e: p.n), action="overwrite")
    assert values(again, "metric")[:3] == [1, 4, 0]


def test_a_choice_is_compared_whole_in_inspect_too():
    program = strop.module("word -> level: enum('high', 'very high')")
    solver = strop.as_inspect_solver(program, llm=strop.scripted("very high"))
    log = run([Sample("x", target="high")], solver, strop.as_inspect_scorer(strop.detect_match()))
    assert values(log, "detect_match") == [0]


def test_our_judge_grades_any_solvers_answer_with_the_tasks_grader():
    seen = []

    def grade(messages):
        seen.append(messages[-1].text)
        return '{"reasoning": "It is.", "verdict": "correct"}'

    log = run(
        [Sample("Name a tree.", target="an oak", metadata={"secret": "hidden"})],
        generate(),
        strop.as_inspect_scorer(strop.model_graded_qa()),
        mock(lambda _: "Quercus"),
        model_roles={"grader": mock(grade, "judge")},
    )
    assert log.samples[0].scores["model_graded_qa"].explanation == "It is."
    assert all(text in seen[0] for text in ("Name a tree.", "an oak", "Quercus"))
    assert "hidden" not in seen[0]
    assert set(log.stats.model_usage) == {"mockllm/model", "mockllm/judge"}


def test_inspects_text_scorers_are_metrics():
    scorers = [theirs.match(), theirs.includes(), theirs.f1()]
    metrics = {metric.name: metric for metric in map(strop.as_metric, scorers)}
    program = strop.module_fn("word -> reasoning, answer", lambda word: ("not ash", f"{word} tree"))
    rows = [*ROWS, {"word": "yew", "target": ["fir", "tree"]}]
    result = strop.evaluate(program, rows, metrics)
    assert result["match"].scores == [0, 0, 1]
    assert result["includes"].scores == [1, 0, 1]
    assert result["f1"].scores == pytest.approx([0.67, 0, 0.67], abs=0.01)


@pytest.mark.parametrize(("answer", "score"), [("B", 1), ("(B)", 1), ("elm", 1), ("A", 0)])
def test_choice_reads_a_letter_or_the_choice_itself(answer, score):
    row = {"choices": ["oak", "elm"], "target": "B"}
    assert strop.as_metric(theirs.choice())({"answer": answer}, row) == score


def giving(value):
    @theirs.scorer(metrics=[theirs.accuracy()])
    def fixed():
        async def score(state, target):
            return theirs.Score(value=value, explanation="Why.")

        return score

    return fixed()


@pytest.mark.parametrize(
    ("value", "number"),
    [("C", 1), ("P", 0.5), ("I", 0), ("N", 0), (True, 1), ("No", 0), ("0.25", 0.25), (-3, -3)],
)
def test_inspects_values_become_numbers(value, number):
    score = strop.as_metric(giving(value))({"answer": "x"}, {"target": "x"})
    assert score == strop.Score(number, "Why.")


@pytest.mark.parametrize("value", ["maybe", float("nan"), [1, 0], {"a": 1, "b": 0}])
def test_a_value_that_is_no_score_is_an_error_and_not_zero(value):
    with pytest.raises(strop.MetricError, match="fixed"):
        strop.as_metric(giving(value))({"answer": "x"}, {"target": "x"})


def test_key_picks_one_of_several_values():
    assert strop.as_metric(giving({"a": 1, "b": "P"}), key="b")({"x": 1}, {"target": 1}) == 0.5


def test_a_model_graded_scorer_uses_our_model_with_its_cache_and_trace():
    def answer(call):
        if "SUBMISSION" not in call.text:
            return stand_in.echo(call)
        return stand_in.completion("GRADE: I" if "ash" in call.text.split() else "Yes. GRADE: C")

    metric = strop.as_metric(theirs.model_graded_qa())
    with stand_in.serve(answer) as server:
        first, again = (strop.evaluate(ECHO, ROWS, metric, llm=server.llm()) for _ in range(2))
    assert first.scores == again.scores == [1, 0]
    assert (first.spent.calls, again.spent.calls, len(server.calls)) == (4, 0, 4)
    assert first.trace(1).judge_messages[-1].content == "Yes. GRADE: C"
    assert first.log.start.metrics[0].identity["judge"]["model"] == "compatible/test"


def test_a_model_graded_scorer_keeps_to_the_budget_and_to_how_failures_are_filed():
    program = strop.module_fn("word -> answer", lambda word: word)

    def graded(replies, **options):
        metric = strop.as_metric(theirs.model_graded_fact(), scorer_chat=strop.scripted(replies))
        return strop.evaluate(program, ROWS, metric, concurrency=1, **options)

    stopped = graded("GRADE: C", budget=strop.Budget(max_calls=1))
    assert (stopped.status, stopped.scores) == ("partial", [1, None])
    failed = graded([strop.ProviderError("down"), "No idea."])
    assert (failed.n_metric_errors, failed.totals.lost) == (2, 1)


def test_a_model_graded_scorer_with_its_own_model_needs_none_of_ours():
    metric = strop.as_metric(theirs.model_graded_qa(model=mock(lambda _: "GRADE: C")))
    program = strop.module_fn("word -> answer", lambda word: word)
    assert strop.evaluate(program, ROWS, metric).scores == [1, 1]


def test_scorers_with_other_options_are_other_metrics():
    end, same, begin = (
        strop.as_metric(theirs.match(location)).identity() for location in ("end", "end", "begin")
    )
    assert end == same != begin


def test_mistakes_show_before_any_call():
    with pytest.raises(strop.MetricError, match="call it first"):
        strop.as_metric(theirs.match)
    llm = strop.scripted("x")
    with pytest.raises(strop.DataError, match="no column 'target'"):
        strop.evaluate(ECHO, [{"word": "a", "b": 1}], strop.as_metric(theirs.match()), llm=llm)
    assert llm.requests == []
