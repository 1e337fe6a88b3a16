import functools
import json
import os
import subprocess
import sys
import threading

import cloudpickle
import numpy as np
import pytest

import strop
from strop.scoring.custom import to_metric

PREDICTION, ROW = {"answer": "4"}, {"answer": "4", "items": 3}
TRACE = strop.Trace([])


def right(prediction, expected, bonus=0):
    return (prediction.answer == expected["answer"]) + bonus


async def right_async(prediction, expected):
    return right(prediction, expected)


class Right:
    higher_is_better = False

    async def __call__(self, prediction, expected):
        return right(prediction, expected)


@pytest.mark.parametrize("function", [right, right_async, Right(), functools.partial(right)])
async def test_any_callable_is_a_metric(function):
    assert await to_metric(function).acall(PREDICTION, ROW) == 1
    assert to_metric(function)(PREDICTION, ROW) == 1


@pytest.mark.parametrize(
    ("result", "value"),
    [(True, 1), (-2.5, -2.5), ("P", 0.5), (np.True_, 1), ({"score": 7}, 7), (strop.Score(3), 3)],
)
def test_every_kind_of_result_is_read_and_none_is_clipped(result, value):
    assert strop.metric_custom(lambda p, e: result)(PREDICTION, ROW) == value


@pytest.mark.parametrize("result", [None, "good", float("nan"), {"feedback": "x"}, [1]])
def test_a_result_that_is_no_score_is_an_error(result):
    with pytest.raises(strop.MetricError, match="A metric returns"):
        to_metric(lambda p, e: result)(PREDICTION, ROW)


def test_feedback_is_kept():
    metric = strop.metric_with_feedback(lambda p, e: {"score": 0, "feedback": e.items}, "answer")
    assert (metric(PREDICTION, ROW).feedback, metric.field) == ("3", "answer")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda prediction: 1, "cannot be called as"),
        (lambda p, e, weight: 1, "needs a default"),
        (lambda p, e, program_trace: 1, "metric_with_trace"),
        (lambda example, pred, trace=None: 1, "Swap"),
        (strop.detect_match, r"pass detect_match\(\)"),
        (strop.model_graded_qa, r"pass model_graded_qa\(\)"),
        (Right, r"pass Right\(\)"),
        ("match", "A metric is a function"),
    ],
)
def test_what_cannot_be_called_as_a_metric_is_refused(given, message):
    with pytest.raises(strop.MetricError, match=message):
        to_metric(given)


def test_direction_and_name_come_from_the_function_or_the_wrapper():
    assert (to_metric(Right()).name, to_metric(Right()).higher_is_better) == ("Right", False)
    cost = strop.metric_custom(right, "cost", higher_is_better=False)
    assert (cost.name, cost.higher_is_better) == ("cost", False)
    assert not strop.metric_custom(cost, "renamed").higher_is_better


async def test_sync_functions_leave_the_loop_and_rules_stay_on_it():
    here = threading.get_ident()
    assert await to_metric(lambda p, e: threading.get_ident() == here).acall({}, {}) == 0

    async def uses_rules(prediction, expected):
        return strop.metric_threshold(strop.metric_f1(), 1)(prediction, expected)

    assert to_metric(uses_rules)(PREDICTION, ROW) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda p, e, t: t is TRACE,
        lambda p, e, t, weight=1: t is TRACE,
        lambda p, e, program_trace, /: program_trace is TRACE,
        lambda p, e, *, program_trace: program_trace is TRACE,
        lambda p, e, weight=1, program_trace=None: program_trace is TRACE and weight == 1,
        lambda *args, program_trace: len(args) == 2 and program_trace is TRACE,
        lambda *args: args[2] is TRACE,
    ],
)
def test_the_trace_goes_by_name_or_else_third(function):
    assert strop.metric_with_trace(function)(PREDICTION, ROW, TRACE) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda p, e: 1,
        lambda p, e, **options: 1,
        lambda p, e, t, weight: 1,
        lambda p, e, weight, program_trace: 1,
        lambda program_trace, p, e: 1,
    ],
)
def test_a_function_that_cannot_take_the_trace_is_refused_when_wrapped(function):
    with pytest.raises(strop.MetricError, match="cannot be called"):
        strop.metric_with_trace(function)


def test_a_trace_metric_needs_a_trace_and_its_label_column():
    metric = strop.metric_with_trace(lambda p, e, t: 1, field="answer")
    with pytest.raises(strop.MetricError, match="needs a trace"):
        metric(PREDICTION, ROW)
    with pytest.raises(strop.DataError, match='Pass field="label"'):
        metric.targets(strop.signature("q -> a"), ["q", "label"])
    assert metric.targets(strop.signature("q -> a"), ["q", "answer"]) == {"answer": "a"}


def test_a_threshold_follows_the_direction_of_its_metric():
    gain = strop.metric_custom(lambda p, e: e.items)
    loss = strop.metric_custom(gain, higher_is_better=False)
    limits = (2, 3, 4)
    assert [strop.metric_threshold(gain, n)(PREDICTION, ROW) for n in limits] == [1, 1, 0]
    assert [strop.metric_threshold(loss, n)(PREDICTION, ROW) for n in limits] == [0, 1, 1]
    assert strop.metric_threshold(loss, 3).higher_is_better
    assert strop.metric_threshold(gain, 3, ">")(PREDICTION, ROW) == 0
    assert strop.metric_threshold(lambda p, e: 0.7 + 0.1, 0.8)(PREDICTION, ROW) == 1


async def test_a_threshold_passes_on_the_trace_the_field_and_the_feedback():
    inner = strop.metric_with_trace(lambda p, e, t: strop.Score(p is None, t.status), "answer")
    metric = strop.metric_threshold(inner)
    score = await metric.acall(None, ROW, TRACE)
    assert (score.value, metric.field, metric.sees_trace) == (1, "answer", True)
    assert score.feedback.endswith("untraced")


def within(tolerance):
    return lambda p, e: abs(p.answer - e.target) <= tolerance


def test_metrics_that_are_declared_differently_have_different_identities():
    metrics = [
        *(right, within(1)),
        strop.metric_custom(right, higher_is_better=False),
        *(strop.metric_threshold(right, limit) for limit in (0.5, 0.6)),
        *(strop.detect_match(), strop.detect_match("any"), strop.detect_match(target="label")),
        *(strop.detect_pattern("a"), strop.detect_pattern("b"), strop.metric_f1()),
        *(strop.model_graded_qa(), strop.model_graded_qa(partial_credit=True)),
    ]
    identities = {json.dumps(to_metric(metric).identity()) for metric in metrics}
    assert len(identities) == len(metrics)


def test_running_or_renaming_a_metric_leaves_its_identity():
    calls, seen = 0, []

    def counting(prediction, expected):
        nonlocal calls
        calls += 1
        seen.append(prediction)
        return 1

    before = to_metric(counting)
    before(PREDICTION, ROW)
    assert strop.metric_custom(to_metric(counting), "renamed").identity() == before.identity()


def test_identity_is_the_same_in_another_process():
    script = (
        "import strop\n"
        "match = strop.detect_match()\n"
        "def f(p, e, among={'x', 'y', 'z'}): return p.a in {'a', 'b', 'c'} and match(p, e)\n"
        "print(strop.metric_custom(f).identity(), strop.model_graded_qa().identity())"
    )
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", "\n" * seed + script],
            env={**os.environ, "PYTHONHASHSEED": str(seed)},
        )
        for seed in (1, 2)
    }
    assert len(printed) == 1


@pytest.mark.parametrize(
    "metric",
    [
        strop.detect_pattern(r"\d"),
        strop.metric_field_match(),
        strop.metric_threshold(lambda p, e: p.answer == e.answer),
        strop.model_graded_qa(),
    ],
)
def test_a_metric_survives_cloudpickle(metric):
    copy = cloudpickle.loads(cloudpickle.dumps(metric))
    with strop.using(strop.scripted({"reasoning": "Same.", "verdict": "correct"})):
        assert copy(PREDICTION, ROW) == 1
    assert copy.identity() == metric.identity()


@pytest.mark.parametrize("other", [lambda row: row, lambda row: row.target, lambda row: 4])
def test_comparing_a_whole_prediction_with_a_value_is_an_error_not_a_score_of_0(other):
    rows = [{"question": "2 + 2", "target": "4"}]
    run = strop.evaluate(
        strop.module("question -> answer"),
        rows,
        lambda prediction, expected: prediction == other(expected),
        llm=strop.scripted(lambda request: "4"),
    )
    assert "Compare one of its fields: answer" in str(run)
