import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from strop.stats.calibrated import CalibratedMean, Correction, Judged
from strop.stats.mean import Mean

SCORE = st.sampled_from([0.0, 0.5, 1.0]) | st.floats(0, 1, width=16)
ROWS = st.lists(
    st.lists(st.builds(Judged, SCORE, st.none() | SCORE), min_size=1, max_size=2),
    min_size=1,
    max_size=30,
)


def rows_of(*counts):
    return [[Judged(grade, label)] for grade, label, count in counts for _ in range(count)]


def test_each_grade_is_corrected_by_its_own_labels_however_many_it_has():
    rows = rows_of((1, 1, 8), (1, 0, 2), (1, None, 70), (0, 1, 5), (0, 0, 15))
    assert Correction(rows).estimate == pytest.approx(0.8 * 0.8 + 0.2 * 0.25)


def test_a_judge_that_says_nothing_leaves_wilsons_interval():
    rows = rows_of((1, 1, 30), (1, 0, 10), (1, None, 20_000))
    assert Correction(rows).interval() == pytest.approx((0.598, 0.858), abs=0.003)


def test_labels_that_all_agree_with_the_judge_are_not_certainty():
    low, high = Correction(rows_of((1, 1, 10), (0, 0, 10), (1, None, 90), (0, None, 90))).interval()
    assert low < 0.4 < 0.6 < high


def test_with_every_answer_labelled_it_is_the_mean_of_the_labels():
    labels = [1.0] * 14 + [0.0] * 6
    rows = [[Judged(n % 2, label)] for n, label in enumerate(labels)]
    assert Correction(rows).interval() == pytest.approx((0.7, 0.7))
    assert CalibratedMean().interval(rows) == pytest.approx(Mean().interval(labels))


def test_the_labels_that_it_asks_for_halve_the_interval():
    def labelled(share):
        counts = (1, 1, 480), (1, 0, 120), (0, 1, 80), (0, 0, 320)
        shown = [(g, y, round(n * share)) for g, y, n in counts]
        return Correction(rows_of(*shown, *((g, None, round(n - n * share)) for g, _, n in counts)))

    few = labelled(0.1)
    (low, high), (start, end) = (
        few.interval(),
        labelled(0.1 + few.labels_to_halve() / 1e3).interval(),
    )
    assert (end - start) / (high - low) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("size", [1, 8])
def test_it_covers_when_labels_favour_failed_rows_and_come_in_clusters(size):
    rng, held = random.Random(0), 0
    clusters = [n // size for n in range(240)]
    for _ in range(150):
        rows, truth = [], 0
        for _ in range(240 // size):
            grade = rng.random() < 0.7
            label, shown = rng.random() < (0.75 if grade else 0.2), rng.random() < 0.7 - grade / 2.5
            rows += [[Judged(grade, label if shown else None)]] * size
            truth += label * size / 240
        low, high = Correction(rows, clusters).interval()
        held += low <= truth <= high
    assert held / 150 >= 0.92


@settings(max_examples=60, derandomize=True, deadline=None)
@given(ROWS)
def test_the_interval_holds_the_estimate_and_lies_inside_that_for_new_rows(rows):
    correction = Correction(rows)
    (low, high), (least, most) = correction.interval(), CalibratedMean().interval(rows)
    assert least - 1e-9 <= low <= correction.estimate + 1e-9
    assert correction.estimate - 1e-9 <= high <= most + 1e-9
