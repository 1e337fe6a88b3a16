"""Metrics that give several scores, or none."""

import pytest

import strop

ROWS = [{"n": n} for n in range(60)]


def run(answer, metric, **options):
    return strop.evaluate(strop.module_fn("n: int -> a: str", answer), ROWS, metric, **options)


def two(prediction, expected):
    polite = strop.not_applicable() if expected.n < 20 else "please" in prediction.a
    return {"right": "yes" in prediction.a, "polite": polite}


def unless_silent(prediction, expected):
    return prediction.a == "yes" if prediction.a else strop.not_applicable("It said nothing.")


def test_each_named_score_is_reported_and_a_failure_fails_them_all():
    result = strop.read_log(run(lambda n: 1 / (n % 30) and "yes please", two).log_path)
    scores = result.to_dict()["scores"]
    assert result.status == "complete"
    assert {name: each["mean"] for name, each in scores.items()} == {
        "two": 58 / 60,
        "two.right": 58 / 60,
        "two.polite": 39 / 41,
    }
    assert scores["two.polite"]["not_applicable"] == 19 and "19 not applicable" in str(result)
    assert result.get_samples()["score_two.polite"].isna().sum() == 19
    assert len(result["two.polite"].stability()) == 41


def test_a_gate_sees_a_named_score_fall():
    change = strop.compare(run(lambda n: "yes please", two), run(lambda n: "yes", two))
    assert change.metrics["two.polite"].difference == -1
    with pytest.raises(strop.CheckError):
        change.assert_not_worse()


def test_rows_that_are_not_applicable_are_left_out_and_have_no_grade():
    metric = strop.metric_threshold(unless_silent, 1)
    result = run(lambda n: ["", "yes", "no"][n % 3], metric, epochs=2)
    assert (result.mean_score, result.n_not_applicable, result.n_metric_errors) == (0.5, 40, 0)
    assert result.get_samples().grade.isna().sum() == 40
    assert strop.compare(result, result).to_dict()["rows"] == 40


@pytest.mark.parametrize("answered", [10, 0])
def test_declaring_rows_not_applicable_gains_nothing(answered):
    metrics = {"any": lambda p, e: 1, "right": unless_silent}
    honest = run(lambda n: "yes" if n < 40 else "no", metrics)
    evasive = run(lambda n: "yes" if n < answered else "", metrics)
    assert evasive["right"].mean_score == (1 if answered else None)
    assert strop.compare(honest, evasive, metric="right").verdict == "worse"
    with pytest.raises(strop.CheckError):
        strop.compare(honest, evasive).assert_not_worse()


def test_returning_nothing_is_still_a_mistake():
    assert run(lambda n: "a", lambda p, e: None if e.n == 7 else 1).n_metric_errors == 1


def test_a_program_that_ducks_nearly_every_row_passes_no_gate():
    with pytest.raises(strop.CheckError, match="Most samples are not applicable"):
        run(lambda n: "yes" * (n < 2), unless_silent).assert_score(0.8)
    run(lambda n: "yes" * (n < 25), unless_silent).assert_score(0.8)


def test_ratings_beyond_1_are_not_grades():
    samples = run(lambda n: str(1 + 4 // n), lambda got, row: int(got.a)).get_samples()
    assert samples.grade.dropna().to_dict() == {0: "I"}
