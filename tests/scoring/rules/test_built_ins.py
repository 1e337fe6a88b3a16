import datetime
import enum
import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

import strop

RULES = [
    strop.detect_match(),
    strop.detect_match("any"),
    strop.detect_includes(),
    strop.detect_exact(),
    strop.detect_pattern(r"(.+)"),
    strop.detect_answer(),
    strop.metric_exact_match(),
    strop.metric_contains(),
    strop.metric_f1(),
    strop.metric_field_match(),
]
every_rule = pytest.mark.parametrize("metric", RULES, ids=lambda metric: metric.name)


class Level(enum.Enum):
    LOW = 1
    HIGH = 2


class Mood(enum.StrEnum):
    GLAD = "very positive"


class Place(BaseModel):
    city: str
    people: int
    note: str | None = None


def value(metric, answer, target):
    return float(metric({"answer": answer}, {"target": target}))


def typed(outputs, **values):
    return strop.signature(f"question -> {outputs}").check_outputs(values)


EQUAL = [
    (4, "4"),
    (4, " 4.0 "),
    (4, np.int64(4)),
    (1000, "1,000"),
    (-4, "−4"),
    (0, "0"),
    (0, 0),
    (0.1 + 0.2, "0.3"),
    (1e-7, "0.0000001"),
    (Decimal("2.50"), 2.5),
    (True, "true"),
    (True, "Yes"),
    (True, 1),
    (False, "no"),
    (False, "0"),
    (False, np.False_),
    (4, [3, 4]),
    (None, None),
    (None, ""),
    (None, float("nan")),
    (None, pd.NA),
    (Level.HIGH, 2),
    (Level.HIGH, "HIGH"),
    (Level.HIGH, Level.HIGH),
    (datetime.date(2024, 1, 5), "2024-01-05"),
    ([1, 2], "[1, 2]"),
    ([1, 2], np.array([1, 2])),
    ((1, 2), ["1", "2"]),
    ({"a", "b"}, ["b", "a"]),
    ([], []),
]
UNEQUAL = [
    (14, "4"),
    (-4, 4),
    (4, "four or 4"),
    (2**53 + 1, 2**53),
    (12345678901.0, "12345678902"),
    (1e-20, 0),
    (1.0, "1e9999"),
    (2, True),
    (True, "false"),
    (False, "maybe"),
    (False, None),
    (0, ""),
    (None, "None of them"),
    (None, 0),
    (Level.HIGH, Level.LOW),
    (Mood.GLAD, "positive"),
    (["a"], ["b"]),
    ([1, 2], None),
]


@every_rule
def test_an_answer_that_is_not_text_is_compared_as_a_value(metric):
    assert [pair for pair in EQUAL if value(metric, *pair) != 1] == []
    assert [pair for pair in UNEQUAL if value(metric, *pair) != 0] == []


@every_rule
def test_an_enum_is_compared_as_a_value(metric):
    answer = typed("mood: enum('positive', 'very positive', 'a', 'A')", mood="very positive")
    assert metric(answer, {"target": "positive"}) == 0
    assert metric(answer, {"target": "very positive"}) == 1
    assert metric(typed("mood: enum('a', 'A')", mood="a"), {"target": "A"}) == 0


@every_rule
@pytest.mark.parametrize("target", ["", " ", None, [], [""], float("nan"), "\u200b"])
def test_an_empty_target_passes_no_answer(metric, target):
    assert value(metric, "ANSWER: Lisbon.", target) == 0


def test_a_text_answer_is_read_against_a_typed_target():
    match = strop.detect_match()
    assert value(match, "So it is yes.", True) == value(match, "It is 4", 4.0) == 1
    assert value(match, "So it is no.", True) == value(match, "It is 14", 4.0) == 0
    assert value(strop.metric_exact_match(), "4.0", 4) == 1
    assert value(strop.detect_answer(), "4", 4) == 0


def test_a_list_is_compared_whole_and_in_order():
    match = strop.detect_match()
    assert value(match, ["a", "B"], ["a", "b"]) == 1
    assert value(match, ["a"], ["a", "b"]) == value(match, ["b", "a"], ["a", "b"]) == 0
    assert value(match, ["a", "b"], "b") == 0


def test_a_nested_model_is_compared_field_by_field():
    match, place = strop.detect_match(), Place(city="Lisbon", people=5)
    assert value(match, place, {"city": "lisbon", "people": "5"}) == 1
    assert value(match, [place], '[{"people": 5, "city": "Lisbon"}]') == 1
    assert value(match, place, {"city": "Lisbon", "people": 15}) == 0
    assert value(match, place, {"city": "Lisbon"}) == 0


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(JSON, JSON)
def test_any_value_equals_itself_and_compares_with_any_other(a, b):
    for metric in (strop.detect_exact(), strop.metric_exact_match(), strop.metric_f1()):
        assert value(metric, a, a) == 1
        assert 0 <= value(metric, a, b) <= 1


def test_reasoning_is_not_the_answer():
    prediction = {"reasoning": "It might be 5", "total": 4}
    assert strop.detect_includes()(prediction, {"target": "5"}) == 0
    assert strop.detect_includes()(prediction, {"target": "4"}) == 1


def test_the_target_column_comes_before_the_one_named_like_the_output():
    assert strop.detect_match()({"city": "Rome"}, {"city": "Rome"}) == 1
    assert strop.detect_match()({"city": "Rome"}, {"city": "Rome", "target": "Oslo"}) == 0


def test_output_and_target_choose_what_is_compared():
    metric = strop.detect_match(output="items", target="keys")
    assert metric({"items": "a", "other": "b"}, {"keys": "a", "target": "b"}) == 1
    assert metric.field == "keys"


def test_a_missing_column_is_named_with_the_fix():
    signature = strop.signature("ticket -> priority")
    message = """has no column 'target' (found: ticket, label). Pass target="label"."""
    for metric in (strop.detect_match(), strop.model_graded_qa()):
        with pytest.raises(strop.DataError, match=f"^{re.escape(message)}$"):
            metric.targets(signature, ["ticket", "label"])
        with pytest.raises(strop.DataError, match="^The row has no column 'target'"):
            metric({"priority": "low"}, {"ticket": "x", "label": "low"})


def test_several_outputs_need_a_choice_unless_one_has_a_column():
    signature = strop.signature("question -> answer, confidence: float")
    with pytest.raises(strop.MetricError, match='output="answer"'):
        strop.detect_match().targets(signature, ["question", "target"])
    with pytest.raises(strop.MetricError, match="Did you mean 'answer'"):
        strop.detect_match(output="anser").targets(signature, ["question", "target"])
    assert strop.detect_match().targets(signature, ["question", "answer"]) == {"answer": "answer"}


def test_a_module_with_undeclared_outputs_is_checked_as_far_as_it_can_be():
    class Echo(strop.Module):
        def forward(self, question):
            return {"answer": question}

    check, signature = strop.detect_match().targets, Echo().interface
    assert check(signature, ["question", "target"]) == {"target": None}
    assert check(signature, ["question", "answer"]) == {}
    with pytest.raises(strop.DataError, match="has no column 'target'"):
        check(signature, ["id", "question"])


@pytest.mark.parametrize(
    "make",
    [
        lambda: strop.detect_match("start"),
        lambda: strop.detect_answer("lines"),
        lambda: strop.detect_pattern("("),
        lambda: strop.detect_includes("label"),
        lambda: strop.detect_exact(target=3),
        lambda: strop.metric_contains(""),
        lambda: strop.metric_contains("x", target="label"),
        lambda: strop.metric_field_match([]),
    ],
)
def test_a_bad_option_is_refused_at_once(make):
    with pytest.raises(strop.MetricError):
        make()


@every_rule
def test_feedback_is_short_and_says_what_was_expected_and_what_came(metric):
    feedback = metric({"answer": "porto " * 10_000}, {"target": "Lisbon"}).feedback
    assert "Lisbon" in feedback
    assert "porto" in feedback
    assert len(feedback) < 400


def test_exact_match_minds_case_and_punctuation_but_not_spacing():
    exact = strop.metric_exact_match
    assert value(exact(), " New  York", "New York") == value(exact(), "cafe\u0301", "café") == 1
    assert value(exact(), "paris", "Paris") == value(exact(), "Paris.", "Paris") == 0
    assert value(exact(ignore_case=True), "paris", "Paris") == 1
    assert value(exact(normalize=False), "Paris ", "Paris") == 0


def test_field_names_an_output_and_its_column():
    prediction, row = {"city": "Rome", "country": "Peru"}, {"city": "Rome", "country": "Italy"}
    assert strop.metric_exact_match("city")(prediction, row) == 1
    assert strop.metric_f1(field="country")(prediction, row) == 0


@pytest.mark.parametrize(
    ("answer", "target", "f1"),
    [
        ("Paris Paris Paris Paris Paris", "Paris", 1 / 3),
        ("It is in PARIS, France.", "in Paris France", 3 / 4),
        ("New York", ["York", "New York City"], 4 / 5),
        ("-4", "4", 0),
        ("3.14", "3 14", 0),
        ("C++", "C#", 0),
        ("$1,000.00", "1000", 1),
        ("北京市", "北京", 4 / 5),
        ("किताब", "कि ताब", 0),
        (") ]", ") }", 1 / 2),
        ("", "Paris", 0),
        (["a", "b c"], ["b c", "d", "e"], 2 / 5),
    ],
)
def test_f1_counts_words_or_items(answer, target, f1):
    assert value(strop.metric_f1(), answer, target) == pytest.approx(f1)


def test_contains_looks_for_its_pattern_in_every_row():
    assert strop.metric_contains("[source]")({"answer": "Paris [source]"}, {}) == 1
    assert strop.metric_contains("[source]")({"answer": "Paris [SOURCE]"}, {}) == 0
    assert strop.metric_contains("a.c", ignore_case=True)({"answer": "A.C"}, {}) == 1
    assert strop.metric_contains(r"\d+", "b", fixed=False)({"a": "x", "b": "42"}, {}) == 1
    assert strop.metric_contains("x").targets(strop.signature("q -> a"), ["q"]) == {}


def test_field_match_needs_all_fields_or_any():
    prediction, row = {"city": "Rome", "people": 3}, {"city": "Rome", "people": "30"}
    score = strop.metric_field_match(["city", "people"])(prediction, row)
    assert (score.value, score.feedback) == (0, "people: Expected '30', got 3.")
    assert strop.metric_field_match(require_all=False)(prediction, row) == 1
    assert strop.metric_field_match("city")(prediction, row) == 1
    with pytest.raises(strop.DataError, match="has no column 'people'"):
        strop.metric_field_match().targets(strop.signature("q -> city, people"), ["q", "city"])


def test_field_match_reads_nested_outputs_and_columns_of_objects():
    metric = strop.metric_field_match(["city", "people"], output="place", target="gold")
    prediction = {"place": Place(city="Rome", people=3, note="old")}
    assert metric(prediction, {"gold": '{"city": "Rome", "people": 3}'}) == 1
    assert metric(prediction, {"gold": {"city": "Oslo", "people": 3}}) == 0
    with pytest.raises(strop.MetricError, match="should hold an object"):
        metric(prediction, {"gold": "Rome"})
