"""Exported logs, read back by the real Inspect."""

import subprocess
import sys

import pytest
from inspect_ai.log import (
    list_eval_logs,
    read_eval_log,
    read_eval_log_sample,
    read_eval_log_sample_summaries,
    recompute_metrics,
)

import strop

ECHO = strop.module("word -> answer")
ROWS = [
    {"word": "oak", "target": "oak"},
    {"word": "elm", "target": "ash"},
    {"word": "boom", "target": "boom"},
    {"word": "yew", "target": ["fir", "yew"]},
]


def echo(request):
    word = request.text.partition(": ")[2]
    return strop.ProviderError("down") if word == "boom" else word


def exported(*arguments, **options):
    evaluation = strop.evaluate(*arguments, **{"llm": strop.scripted(echo), **options})
    return evaluation, read_eval_log(strop.export_inspect(evaluation, "out"))


def figures(log):
    return {
        score.name: {name: metric.value for name, metric in score.metrics.items()}
        for score in log.results.scores
    }


def test_scores_are_the_same_with_failures_epochs_and_several_metrics():
    metrics = {
        "match": strop.detect_match(),
        "length": strop.metric_custom(lambda p, e: len(p.answer) + 0.5, higher_is_better=False),
        "penalty": lambda p, e: -2 if p.answer == "elm" else 1 / (p.answer == "oak"),
    }
    evaluation, log = exported(ECHO, ROWS, metrics, epochs=2)
    shown = figures(log)
    assert log.status == "success"
    assert (log.results.total_samples, log.results.completed_samples) == (8, 8)
    assert shown["match"]["accuracy"] == evaluation.mean_score == 0.5
    assert (shown["match"]["ci_low"], shown["match"]["ci_high"]) == evaluation.ci
    assert shown["length"]["mean"] == evaluation["length"].mean_score == 3.5
    assert shown["penalty"]["mean"] == evaluation["penalty"].mean_score == -1.25

    recompute_metrics(log)  # Inspect's own arithmetic, from the samples
    assert {name: each["mean"] for name, each in figures(log).items()} == {
        name: evaluation[name].mean_score for name in metrics
    }


def test_a_sample_has_its_input_target_answer_and_cause_of_failure():
    evaluation, log = exported(ECHO, ROWS, strop.detect_match())
    _, elm, boom, yew = log.samples
    assert (elm.id, elm.input, elm.target, elm.output.completion) == (2, "elm", "ash", "elm")
    assert elm.scores["detect_match"].explanation == evaluation.get_samples().explanation[1]
    assert [(m.role, m.text) for m in elm.messages] == [
        (m.role, m.content) for m in evaluation.trace(2).messages
    ]
    assert yew.target == ["fir", "yew"]
    assert boom.error.message == "provider error: down"
    assert boom.scores["detect_match"].value == 0


def test_every_way_that_inspect_reads_a_log_works_whatever_the_ids():
    rows = [
        {"id": id, "word": "oak", "n": 1, "target": 7, "extra": {"deep": [None, float("nan")]}}
        for id in ("a/b", "é ü", 3)
    ]
    program = strop.module_fn("word, n: int -> answer: int, why", lambda word, n: (7, word))
    evaluation = strop.evaluate(program, rows, strop.detect_exact(output="answer"))
    path = strop.export_inspect(evaluation.log_path, "out")
    assert [info.name.rpartition("/")[2] for info in list_eval_logs("out")] == [path.name]
    assert read_eval_log(path, header_only=True).eval.dataset.sample_ids == ["a/b", "é ü", 3]
    assert [each.id for each in read_eval_log_sample_summaries(path)] == ["a/b", "é ü", 3]
    sample = read_eval_log_sample(path, "a/b")
    assert (sample.input, sample.target) == ("word: oak\nn: 1", "7")
    assert sample.output.completion == '{"answer": 7, "why": "oak"}'
    assert path.stat().st_mode & 0o077 == 0


def test_usage_is_the_same_with_cached_tokens_taken_out_of_the_input():
    usage = strop.Usage(1, 100, 20, 60, 10, 5, 0.25)
    llm = strop.scripted(lambda _: strop.Reply(strop.Message("assistant", '{"answer":"x"}'), usage))
    judge = strop.scripted({"reasoning": "Fine.", "verdict": "correct"})
    judge.name = "judge"
    evaluation, log = exported(ECHO, ROWS, strop.model_graded_qa(scorer_chat=judge), llm=llm)
    used = log.stats.model_usage["scripted"]
    assert (used.input_tokens, used.input_tokens_cache_read, used.input_tokens_cache_write) == (
        120,
        240,
        40,
    )
    assert (used.output_tokens, used.reasoning_tokens, used.total_cost) == (80, 20, 1.0)
    assert sum(u.total_tokens for u in log.stats.model_usage.values()) == (
        evaluation.usage.total_tokens
    )
    calls = [(e.model, e.role) for e in log.samples[0].events if e.event == "model"]
    assert calls == [("scripted", None), ("judge", "grader")]


def test_unknown_usage_is_left_out_rather_than_shown_as_zero():
    reply = strop.Reply(strop.Message("assistant", '{"answer":"x"}'), strop.Usage(1))
    _, log = exported(ECHO, ROWS, strop.detect_match(), llm=strop.scripted(lambda _: reply))
    assert log.stats.model_usage == {}
    assert log.samples[0].output.usage is None


def test_tool_calls_and_nested_modules_become_nested_spans():
    def look_up(word: str) -> str:
        """Find a word."""
        return ECHO(word=word).answer

    llm = strop.scripted([strop.ToolCall("c1", "look_up", '{"word":"oak"}'), "a tree", "oak"])
    agent = strop.react("word -> answer", tools=[look_up])
    _, log = exported(agent, ROWS[:1], strop.detect_match(), llm=llm)
    (sample,) = log.samples
    spans = {e.id: e for e in sample.events if e.event == "span_begin"}

    def place(span_id):
        return (*place(spans[span_id].parent_id), spans[span_id].name) if span_id else ()

    assert [
        (e.event, *place(e.span_id)) for e in sample.events if e.event in ("model", "tool")
    ] == [
        ("model", "solvers", "react"),
        ("tool", "solvers", "react", "look_up"),
        ("model", "solvers", "react", "look_up", "? (module)"),
        ("model", "solvers", "react"),
    ]
    (tool,) = [e for e in sample.events if e.event == "tool"]
    assert (tool.id, tool.arguments, tool.result) == ("c1", {"word": "oak"}, "a tree")
    assert sample.messages[2].tool_calls[0].arguments == {"word": "oak"}
    assert (sample.messages[-2].role, sample.messages[-2].tool_call_id) == ("tool", "c1")


def test_an_image_and_a_truncated_reply_are_kept():
    cut = strop.Reply(strop.Message("assistant", '{"ans'), strop.Usage(1, 5, 5), "truncated")
    rows = [{"photo": strop.Image(b"\x89PNG data"), "target": "oak"}]
    program = strop.module("photo: image -> answer")
    _, log = exported(program, rows, strop.detect_match(), llm=strop.scripted(lambda _: cut))
    (call,) = [e for e in log.samples[0].events if e.event == "model"]
    assert call.output.stop_reason == "max_tokens"
    assert call.input[-1].content[0].image == "data:image/png;base64,iVBORyBkYXRh"


def test_a_partial_run_is_cancelled_and_has_the_rows_that_finished():
    budget = strop.Budget(max_calls=2)
    evaluation, log = exported(ECHO, ROWS, strop.detect_match(), budget=budget, concurrency=1)
    assert (log.status, len(log.samples), log.results.total_samples) == ("cancelled", 2, 4)
    assert figures(log)["detect_match"]["accuracy"] == evaluation.mean_score
    assert "max_calls" in log.eval.metadata["strop"]["stop_reason"]


def test_answers_with_no_scores_are_exported_without_any():
    solved = strop.Task(ECHO, ROWS, llm=strop.scripted(echo)).solve()
    log = read_eval_log(strop.export_inspect(solved, "out"))
    assert log.results.scores == []
    assert (log.samples[0].output.completion, log.samples[0].scores) == ("oak", {})


def test_exporting_does_not_import_inspect():
    code = "import strop, sys; strop.export_inspect; sys.exit('inspect_ai' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_what_is_not_an_evaluation_is_refused():
    with pytest.raises(strop.ConfigError, match="task.eval()"):
        strop.export_inspect(strop.Task(ECHO, ROWS), "out")
