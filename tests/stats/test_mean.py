import math
import runpy
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import strop
from strop.stats.mean import Mean
from strop.stats.scale import Scale

simulation = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "interval_coverage.py"))

score = st.one_of(st.sampled_from([0.0, 0.5, 1.0]), st.floats(0, 1), st.floats(-1e6, 1e6))
scores = st.lists(score, min_size=1, max_size=30)
pairs = st.lists(st.tuples(score, score, st.integers(0, 5)), min_size=1, max_size=30)


def interval(values, higher_is_better=True, **options):
    return Mean(Scale(higher_is_better)).interval(values, **options)


def paired_interval(a, b, higher_is_better=True, clusters=None):
    return Mean(Scale(higher_is_better)).difference(a, b, clusters).interval()


def worst_score(seen, higher_is_better):
    return Scale(higher_is_better).including(seen).counted(None)


@pytest.mark.parametrize(("right", "rows"), [(0, 25), (25, 25), (1, 1), (7, 10), (431, 1000)])
@pytest.mark.parametrize("level", [0.8, 0.95])
def test_zeros_and_ones_get_wilsons_interval(right, rows, level):
    wilson = stats.binomtest(right, rows).proportion_ci(level, method="wilson")
    values = [1.0] * right + [0.0] * (rows - right)
    assert interval(values, level=level) == pytest.approx(tuple(wilson))


def test_many_spread_scores_get_students_interval():
    values = np.random.default_rng(0).normal(50, 20, 1000)
    low, high = interval(values.tolist())
    student = stats.ttest_1samp(values, 0).confidence_interval()
    assert (low, high) == pytest.approx(tuple(student), abs=0.02 * (high - low))


@pytest.mark.parametrize("right", [0, 1, 12, 25])
def test_nearly_binary_scores_get_nearly_the_same_interval(right):
    a = [1.0] * right + [0.0] * (25 - right)
    b = [1.0, 1.0, *a[2:]]
    noise = np.random.default_rng(0).uniform(-0.002, 0.002, (2, 25))
    near_a, near_b = (noise + np.array([a, b])).tolist()
    assert interval(near_a) == pytest.approx(interval(a), abs=0.005)
    assert paired_interval(near_a, near_b) == pytest.approx(paired_interval(a, b), abs=0.005)


@pytest.mark.parametrize("value", [0.0, 0.1, 0.5, 1.0, 4.0, -2.0])
def test_a_few_identical_values_leave_room_for_doubt(value):
    low, high = interval([value] * 3)
    assert high - low > 0.5
    low, high = paired_interval([value] * 3, [value] * 3)
    assert low < -0.25 and high > 0.25


@pytest.mark.parametrize(("fixed", "rows"), [(2, 2), (3, 3), (4, 10), (3, 1000)])
def test_a_few_fixed_rows_prove_nothing(fixed, rows):
    assert paired_interval([0] * fixed + [1] * (rows - fixed), [1] * rows)[0] < 0


def test_pairing_finds_a_small_steady_gain_among_rows_that_vary_a_lot():
    rng = np.random.default_rng(0)
    a = rng.uniform(0.1, 0.8, 30)
    b = a + rng.normal(0.04, 0.01, 30)
    low, high = paired_interval(a.tolist(), b.tolist())
    assert 0.02 < low < 0.04 < high < 0.06


def test_a_cost_is_compared_alike_in_dollars_and_in_cents():
    rng = np.random.default_rng(0)
    a = rng.uniform(1e-4, 5e-4, 30)
    b = a * rng.uniform(0.5, 0.9, 30)
    dollars = paired_interval(a.tolist(), b.tolist(), higher_is_better=False)
    cents = paired_interval((a * 100).tolist(), (b * 100).tolist(), higher_is_better=False)
    assert dollars[1] < 0
    assert cents == pytest.approx((dollars[0] * 100, dollars[1] * 100))


def test_copies_of_a_row_in_one_cluster_add_no_certainty():
    a, b = [1, 0, 1, 1, 0, 1, 0, 1], [1, 1, 1, 1, 0, 0, 1, 1]
    labels = list(range(8)) * 20
    assert interval(a * 20, clusters=labels) == pytest.approx(interval(a))
    assert paired_interval(a * 20, b * 20, clusters=labels) == pytest.approx(paired_interval(a, b))


@given(scores, st.booleans())
def test_an_interval_holds_the_mean_and_grows_with_its_level(values, higher_is_better):
    low, high = interval(values, higher_is_better=higher_is_better)
    lower, higher = interval(values, level=0.99, higher_is_better=higher_is_better)
    slack = 1e-9 * max(1, *map(abs, values))
    assert low - slack <= fmean(values) <= high + slack
    assert lower <= low + slack and high <= higher + slack


@given(pairs, st.booleans())
def test_swapping_the_runs_mirrors_the_interval(rows, clustered):
    a, b, labels = zip(*rows, strict=True)
    clusters = labels if clustered else None
    low, high = paired_interval(a, b, clusters=clusters)
    assert low < high
    assert low - 1e-6 <= fmean(b) - fmean(a) <= high + 1e-6
    assert paired_interval(b, a, clusters=clusters) == pytest.approx((-high, -low), abs=1e-9)


@pytest.mark.parametrize("rows", [10, 30, 100])
@pytest.mark.parametrize("kind", simulation["WORLDS"])
def test_simulated_intervals_cover_and_equal_programs_are_rarely_called_different(kind, rows):
    cells = [
        simulation["simulate"](kind, world, rows, design, trials=30)
        for world in simulation["WORLDS"][kind]
        for design in simulation["DESIGNS"]
    ]
    assert fmean(cell.single for cell in cells) >= 0.93
    assert fmean(cell.paired for cell in cells) >= 0.93
    assert fmean(cell.false_alarms for cell in cells) <= 0.06


@pytest.mark.parametrize("rows", [*range(1, 13), 17, 21, 22, 27, 30, 44, 50, 60])
@pytest.mark.parametrize(("bad", "good", "most"), [(0, 1, 0.055), (0.1, 0.9, 0.06), (1, 5, 0.06)])
def test_equal_programs_are_rarely_called_different_at_any_flip_rate(rows, bad, good, most):
    def alarm_rate(flips):
        """Exact: between equal programs, a flip is as likely a gain as a loss."""
        for gains in range(flips // 2 + 1, flips + 1):
            a = [bad] * gains + [good] * (rows - gains)
            b = [good] * gains + [bad] * (flips - gains) + [good] * (rows - flips)
            if paired_interval(a, b)[0] > 0:
                return 2 * stats.binom.sf(gains - 1, flips, 0.5)
        return 0

    chances = stats.binom.pmf(range(rows + 1), rows, np.linspace(0, 1, 101)[:, None])
    assert max(chances @ [alarm_rate(flips) for flips in range(rows + 1)]) <= most


@pytest.mark.parametrize(
    ("kind", "world"),
    [("binary", "20%"), ("partial", "mostly P")]
    + [("continuous", world) for world in ("narrow", "near 1", "uniform")],
)
def test_twenty_scores_have_the_power_of_the_t_test(kind, world):
    ours, students = simulation["simulate"](kind, world, 20, "plain", trials=100).power
    assert ours >= 0.9 * students > 0.25


def test_a_slight_penalty_on_passes_does_not_rule_out_a_flip():
    assert simulation["simulate"]("continuous", "nearly binary", 20, "plain", 200).paired >= 0.94
    assert paired_interval([0.99] * 20, [0.96] * 20)[1] < 0


def test_one_huge_change_does_not_hide_a_steady_one():
    low, high = paired_interval([1] * 40, [1000] + [3] * 39, higher_is_better=False)
    assert 0 < low < 2 and high > 27
    assert paired_interval([1] * 40, [-1000] + [3] * 39)[1] > 0


def test_no_values_have_no_interval():
    for result in (interval([]), interval([math.nan]), paired_interval([], [])):
        assert all(map(math.isnan, result))


def test_a_level_given_as_a_percentage_is_an_error():
    with pytest.raises(strop.ConfigError, match="such as 0.95, not 95"):
        interval([1.0], level=95)


def test_a_failure_never_counts_as_better_than_a_score_that_was_seen():
    assert worst_score([0.4, 1.0], True) == worst_score([], True) == 0
    assert worst_score(iter([0.4, -2.0]), True) == -2
    assert worst_score([3.0, 7.0], False) == 7
    assert math.isnan(worst_score([], False))
