from hypothesis import given
from hypothesis import strategies as st

from strop.stats.mean import Mean
from strop.stats.paired import PairedTest
from strop.stats.scale import Scale

grade = st.sampled_from([0.0, 0.5, 1.0])


@given(st.lists(st.tuples(grade, grade), min_size=1, max_size=40), st.booleans())
def test_swapping_the_runs_turns_the_verdict_and_the_rows_around(rows, higher_is_better):
    a, b = zip(*rows, strict=True)
    mean = Mean(Scale(higher_is_better))
    there, back = PairedTest(mean, a, b), PairedTest(mean, b, a)
    assert (there.fixed, there.broken) == (back.broken, back.fixed)
    assert {there.verdict, back.verdict} in ({"inconclusive"}, {"better", "worse"})
    assert all((b[n] > a[n]) == higher_is_better for n in there.fixed)


def test_scores_that_differ_by_rounding_tie():
    test = PairedTest(Mean(), [0.3, 0.0, 0.0], [0.1 + 0.2, 0.5, 1.0])
    assert (test.fixed, test.broken) == ([2, 1], [])


def test_lost_rows_count_as_failures_and_can_be_left_out_of_any_group():
    test = PairedTest(Mean(), [1.0] * 30, [0.0] * 20 + [1.0] * 10, lost=range(20))
    assert (test.verdict, test.without_lost.verdict) == ("worse", "inconclusive")
    assert test.within(range(15, 25)).without_lost.b == [1.0] * 5
    assert test.within(range(20)).without_lost is None
