import random

import pytest
from weighing import weighing

import strop

FRAUD = strop.with_decisions(strop.module("text -> fraud: bool"))


def payments(count, chance, seed=0):
    """A row's text is the model's probability of fraud, and `chance` gives the true one."""
    rng = random.Random(seed)
    stated = [rng.uniform(0.001, 0.999) for _ in range(count)]
    return [{"text": str(p), "fraud": rng.random() < chance(p)} for p in stated]


def model():
    return weighing("fraud", lambda text: {True: float(text), False: 1 - float(text)})


def fit(rows, metric, program=FRAUD, llm=None):
    options = {"llm": llm or model(), "testset": [*payments(1, bool, seed=9)], "progress": False}
    return strop.compile(program, strop.ReAnchor(), rows, metric, **options)


def threshold(program):
    return program.weights["false"] / sum(program.weights.values())


@pytest.mark.parametrize(
    "metric",
    [
        strop.detect_match(),
        strop.metric_macro_f1(),
        strop.metric_confusion("(5 * fn + fp) / n", True, name="cost"),
        lambda prediction, expected: prediction.fraud == expected.fraud,
    ],
)
def test_it_finds_the_threshold_from_one_call_a_row(metric):
    tuned = fit(payments(120, lambda p: p > 0.2), metric, llm=(llm := model()))
    assert threshold(tuned) == pytest.approx(0.2, abs=0.08)  # it errs to the cheaper side
    assert len(llm.requests) == 120 + 2  # and the held-out row, for both programs
    assert strop.optimization_result(tuned).record.spend["solver"].used.calls == 120


def test_a_model_that_is_already_right_is_left_alone():
    tuned = fit(payments(120, lambda p: p), strop.detect_match())
    assert tuned.weights == FRAUD.weights
    assert "no clear gain" in str(strop.optimization_result(tuned))


def test_it_learns_when_to_abstain():
    def payoff(prediction, expected):
        return 0 if prediction.fraud is None else 1 if prediction.fraud == expected.fraud else -9

    rows = payments(150, lambda p: 0.5 if 0.2 < p < 0.8 else p > 0.5)
    tuned = fit(rows, payoff, FRAUD.update({"abstain_below": 0}))
    with strop.using(model()):
        assert [tuned(text=p).fraud for p in ("0.02", "0.5", "0.98")] == [False, None, True]


def test_it_fits_a_step_of_a_program_in_spite_of_rows_that_fail_or_do_not_apply():
    def right(prediction, expected):
        return (
            strop.not_applicable() if "77" in expected.text else prediction.fraud == expected.fraud
        )

    rows = [*payments(120, lambda p: p > 0.8), {"text": "no number", "fraud": True}]
    tuned = fit(rows, right, strop.pipeline(FRAUD))
    assert threshold(tuned.steps[0]) == pytest.approx(0.8, abs=0.05)


def test_it_says_when_there_is_nothing_to_fit():
    class Hidden(strop.Module):
        decide: strop.Module = FRAUD

        def forward(self, text):
            return {"fraud": self.decide(text=text).fraud}

    rows = payments(10, bool)
    with pytest.raises(strop.ConfigError, match="with_decisions"):
        fit(rows, strop.detect_match(), strop.frozen(FRAUD))
    result = strop.optimization_result(fit(rows, strop.detect_match(), Hidden()))
    assert "No run had fraud_probabilities" in str(result)


def test_a_budget_that_runs_out_leaves_a_fit_on_the_rows_that_it_paid_for():
    rows, budget = payments(200, lambda p: p > 0.2), strop.Budget(max_calls=120)
    tuned = strop.compile(
        FRAUD, strop.ReAnchor(), rows, strop.detect_match(), llm=(llm := model()), budget=budget
    )
    assert threshold(tuned) == pytest.approx(0.2, abs=0.08)
    assert len(llm.requests) <= 120


def test_omni_fits_the_threshold_too():
    omni = strop.Omni(strop.scripted(lambda _: {"diagnosis": "", "revised_instructions": "Look."}))
    rows = payments(150, lambda p: p > 0.2)
    tuned = strop.compile(FRAUD, omni, rows, strop.metric_macro_f1(), llm=model())
    assert threshold(tuned) == pytest.approx(0.2, abs=0.08)
