import dataclasses
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import strop
from strop import Score

NUMBERS = st.floats(-2, 2) | st.integers(-2, 2)


@pytest.mark.parametrize("value", [True, np.True_, "C", False, "P", "I", 1, 1.0, np.float64(1)])
def test_only_true_and_c_are_a_pass_however_they_are_read(value):
    scores = [
        Score(value),
        Score(Score(value), "Why."),
        Score.of(value),
        Score.of({"score": value}),
        strop.metric_custom(lambda p, e: value)({}, {}),
    ]
    wanted = value is True or value is np.True_ or value == "C"
    assert {score.passed for score in scores} == {wanted}


@settings(derandomize=True, max_examples=50)
@given(NUMBERS, NUMBERS)
def test_a_score_is_ordered_like_its_number(a, b):
    for compare in (operator.lt, operator.le, operator.gt, operator.ge):
        pairs = [(Score(a), b), (a, Score(b)), (Score(a, "One."), Score(b, "Two."))]
        assert {compare(*pair) for pair in pairs} == {compare(a, b)}
    assert (Score(a) == b, a != Score(b)) == (a == b, a != b)


def test_a_metrics_result_can_be_held_to_a_threshold():
    score = strop.metric_f1()({"answer": "Paris"}, {"target": "in Paris, France"})
    assert 0.4 <= score < 0.8


@pytest.mark.parametrize("search", [strop.best_of_n, strop.refine])
def test_a_custom_metric_that_passes_ends_the_search(search):
    reward = strop.metric_custom(lambda prediction, inputs: prediction.a == inputs.q)
    with strop.using(strop.scripted("x")) as llm:
        search(strop.module("q -> a"), 5, reward)(q="x")
    assert len(llm.requests) == 1


def test_a_replaced_score_stays_a_pass_only_while_its_value_stays():
    reworded = dataclasses.replace(Score(True, "Yes."), feedback="Right.")
    assert (reworded.value, reworded.feedback, reworded.passed) == (1, "Right.", True)
    assert not dataclasses.replace(reworded, value=0).passed
    assert not dataclasses.replace(Score(1), feedback="The worst of five.").passed
