import runpy
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from strop.stats.sequential import Stopping
from strop.stats.units import units_of

replay = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "stopping.py"))["replay"]
score = st.one_of(st.sampled_from([0.0, 1.0]), st.floats(0, 1))


@given(st.lists(st.tuples(score, score, st.integers(0, 9)), min_size=1, max_size=40))
def test_the_interval_holds_the_difference_and_mirrors_when_the_runs_are_swapped(rows):
    a, b, clusters = zip(*rows, strict=True)
    low, high = Stopping(100, 1).difference(a, b, clusters, 0.95)
    assert -1 <= low <= np.mean(b) - np.mean(a) <= high <= 1
    assert Stopping(100, 1).difference(b, a, clusters, 0.95) == pytest.approx(
        (-high, -low), abs=1e-5
    )


def test_the_interval_holds_the_truth_at_every_look_at_once():
    runs = np.random.default_rng(0).beta(0.1, 0.4, (100, 120)).tolist()
    looks = [
        [Stopping(120, 1).interval(run[:n], None, 0.8) for n in range(5, 121, 12)] for run in runs
    ]
    assert 0 < sum(any(not low <= 0.2 <= high for low, high in run) for run in looks) <= 20


def test_small_steady_gains_do_not_settle_it_before_a_rare_large_loss_shows():
    rng = np.random.default_rng(0)
    verdicts = {
        replay([0.9] * 400, np.where(rng.random(400) < 0.06, 0.0, 0.92).tolist())[0]
        for _ in range(15)
    }
    assert "worse" in verdicts and "better" not in verdicts


@given(st.lists(st.tuples(st.integers(0, 8), st.integers(0, 8)), min_size=1, max_size=12))
def test_units_are_the_rows_that_are_linked_by_either_label(rows):
    linked = np.array([[x[0] == y[0] or x[1] == y[1] for y in rows] for x in rows])
    units = np.array(units_of(*zip(*rows, strict=True)) or range(len(rows)))
    assert ((units[:, None] == units) == np.linalg.matrix_power(linked, len(rows))).all()
