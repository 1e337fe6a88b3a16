import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics

import strop
from strop.stats.confusion import ConfusionStatistic
from strop.stats.statistic import Formula

RECALL = ConfusionStatistic(Formula("tp / (tp + fn)", "a"))
PRECISION = ConfusionStatistic(Formula("tp / (tp + fp)", "a"))
MACRO_F1 = ConfusionStatistic(Formula("2 * tp / (2 * tp + fp + fn)"))
MCC = ConfusionStatistic(Formula("(tp*tn - fp*fn) / sqrt((tp+fp)*(tp+fn)*(tn+fp)*(tn+fn))", "a"))
PAIRS = st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abcd")), max_size=30)
quick = settings(max_examples=25, derandomize=True, deadline=None)


def rows(pairs=(), **counts):
    """`ab=3` is three rows with the target a and the answer b."""
    return [(tuple(pair),) for pair in [*pairs, *(p for p, n in counts.items() for _ in range(n))]]


@quick
@given(PAIRS)
def test_the_figures_are_scikit_learns(pairs):
    pairs += [("a", "a"), ("b", "b")]
    targets, answers = zip(*pairs, strict=True)
    is_a = [[label == "a" for label in side] for side in (targets, answers)]
    macro = metrics.f1_score(targets, answers, labels=sorted(set(targets)), average="macro")
    assert MACRO_F1.estimate(rows(pairs)) == pytest.approx(macro)
    assert RECALL.estimate(rows(pairs)) == pytest.approx(metrics.recall_score(*is_a))
    assert PRECISION.estimate(rows(pairs)) == pytest.approx(metrics.precision_score(*is_a))
    assert MCC.estimate(rows(pairs)) == pytest.approx(metrics.matthews_corrcoef(*is_a))


@quick
@given(PAIRS, st.lists(st.sampled_from("abc"), min_size=1, max_size=2))
def test_no_answers_would_have_scored_worse_than_failing(pairs, failed):
    answered = rows(pairs, aa=1)
    for statistic in (RECALL, PRECISION, MACRO_F1):
        failing = statistic.estimate(answered + rows((target, None) for target in failed))
        others = [
            statistic.estimate(answered + rows(zip(failed, answers, strict=True)))
            for answers in itertools.product("abcd", repeat=len(failed))
        ]
        assert failing == pytest.approx(min(others))


@pytest.mark.parametrize("found", [0, 3, 10])
def test_recall_has_the_exact_binomial_interval_also_with_no_errors(found):
    exact = binomtest(found, 10).proportion_ci()
    assert RECALL.interval(rows(aa=found, ab=10 - found, bb=90)) == pytest.approx(exact, abs=0.02)


@pytest.mark.parametrize(("fixed", "clear"), [(4, False), (7, True)])
def test_a_gain_in_recall_is_as_clear_as_the_sign_test_says(fixed, clear):
    before, after = rows(ab=10, bb=90), rows(aa=fixed, ab=10 - fixed, bb=90)
    low, high = RECALL.difference(before, after).interval()
    assert (low > 0) == clear and high > fixed / 10


def test_one_flagged_row_in_each_run_says_nothing_of_precision():
    low, high = PRECISION.difference(rows(aa=1, bb=99), rows(ab=1, ba=1, bb=98)).interval()
    assert low < -0.5 and high > 0.5


def test_copies_and_epochs_add_no_certainty():
    once = rows(aa=7, ab=3, ba=4, bb=86)
    expected = pytest.approx(MACRO_F1.interval(once))
    assert MACRO_F1.interval(once * 5, clusters=list(range(100)) * 5) == expected
    assert MACRO_F1.interval([row * 3 for row in once]) == expected
    assert MACRO_F1.interval(once[::-1]) == expected


def test_a_lead_needs_rows_that_the_figure_rests_on():
    assert RECALL.lead(rows(ba=8), rows(bb=8)) == 0
    assert RECALL.lead(rows(ab=9, bb=50), rows(aa=9, bb=50)) == pytest.approx(3)


@pytest.mark.parametrize(
    "text", ["tp +", "__import__('os')", "tp.real", "TP", "n", "fp - fn", "9**9**9", "-" * 999, 3]
)
def test_a_formula_is_only_arithmetic_on_the_counts(text):
    with pytest.raises(strop.MetricError, match="formula"):
        strop.metric_confusion(text)
