"""Whether a trial stays within a margin of the original, and what it saves."""

import math
from collections.abc import Sequence
from functools import partial
from statistics import NormalDist, fmean

from strop.search.objective import Objective
from strop.search.record import Saving
from strop.search.rows import SearchRow
from strop.search.search import Search
from strop.search.trial import Trial, scored_by_all
from strop.stats.margins import Margin, margins_by_metric
from strop.stats.mean import Mean
from strop.stats.paired import PairedTest
from strop.stats.scale import Scale
from strop.stats.statistic import LEVEL
from strop.stats.stopping import shortfall
from strop.stats.units import units_of

_NORMAL = NormalDist()
_ONE_SIDED = 2 * LEVEL - 1  # only a loss is at issue, so one end of the interval has all the risk
_Z = _NORMAL.inv_cdf(LEVEL)
_FOR_POWER = (1 + _NORMAL.inv_cdf(0.8) / _Z) ** 2  # times the rows, to pass four times in five


def answered(rows: Sequence[SearchRow], *trials: Trial) -> list[SearchRow]:
    """The rows that all the trials ran on, and that the provider failed for none."""
    ran = scored_by_all(trials, rows)
    return [row for row in ran if not any(each.outcomes[row].provider_failures for each in trials)]


def paired_test(
    objective: Objective, a: Trial, b: Trial, rows: Sequence[SearchRow], level: float = LEVEL
) -> PairedTest:
    """`b` against `a`, on those of the rows that both ran on."""
    rows = objective.counted(scored_by_all((a, b), rows))
    before, after = objective.values(a, rows), objective.values(b, rows)
    clusters = units_of([row.unit for row in rows])
    kept = set(answered(rows, a, b))
    lost = [n for n, row in enumerate(rows) if row not in kept]
    return PairedTest(objective.statistic, before, after, clusters, lost, level)


def margin_tests(
    search: Search, trial: Trial, rows: Sequence[SearchRow], margin: Margin
) -> dict[str, tuple[PairedTest, float]]:
    """For each metric that has a margin, the trial against the original, and that margin.

    All of them have to pass, so they need no correction for their number.
    """
    objectives = {objective.name: objective for objective in search.objectives}
    return {
        name: (paired_test(objectives[name], search.original, trial, rows, _ONE_SIDED), size)
        for name, size in margins_by_metric(margin, list(objectives)).items()
    }


def void_margins(search: Search, margin: Margin) -> list[str]:
    """The metrics on which the original's whole score is within the margin, so that all pass."""
    sizes = margins_by_metric(margin, [each.name for each in search.objectives])
    rows = answered(search.val, search.original)
    return [
        each.name
        for each in search.objectives
        if each.name in sizes and each.scale.higher_is_better and min(each.extremes or [0]) >= 0
        if rows and (score := each.score(search.original, rows)) is not None
        if score < sizes[each.name]
    ]


def chance_to_hold(test: PairedTest, margin: float, rows: int) -> float:
    """About how likely `rows` new rows are to rule out the loss. It only steers a search."""
    if not (room := _room(test, margin)) > 0:
        return 0.0
    error, ratio = (room - margin - test.gain[0]) / _Z or 1e-12, test.rows / rows
    return _NORMAL.cdf((room / error - _Z * math.sqrt(ratio)) / math.sqrt(1 + ratio))


def share_saved(search: Search, trial: Trial, rows: Sequence[SearchRow]) -> float:
    """The share of the original's cost that the trial is known to save on the rows, or else 0."""
    _, before, after = _costs(search.original, trial, rows)
    return max(0.0, 1 - sum(after) / sum(before)) if before else 0.0


def saving_of(
    search: Search, test: Sequence[SearchRow], margin: Margin, spent: float | None
) -> Saving | None:
    """What the search's winner saves on held-out rows, and whether it holds there."""
    rows, before, after = _costs(search.original, search.best, test)
    if not rows:
        return None
    old, new = fmean(before), fmean(after)
    # A ratio's interval is that of what the ratio leaves unexplained (the delta method).
    expected, units = [cost * new / old for cost in before], units_of([row.unit for row in rows])
    low, high = PairedTest(Mean(Scale(higher_is_better=False)), expected, after, units).gain
    share = 1 - new / old
    tests = margin_tests(search, search.best, test, margin)
    unshown = [pair for pair in tests.values() if not _holds(*pair)]
    holds, needed = not unshown and share + low / old > 0, None
    if unshown and all(_room(*pair) > 1e-9 for pair in unshown):
        times = _FOR_POWER * max(1 + shortfall(*pair) for pair in unshown)
        needed = 10 * math.ceil(len(rows) * max(1.0, times) / 10)
    return Saving(
        holds=holds,
        margin={name: size for name, (_, size) in tests.items()},
        worst_loss={name: _worst_loss(each) for name, (each, _) in tests.items()},
        before=old,
        after=new,
        share=share,
        ci=(share + low / old, min(1.0, share + high / old)),
        payback=math.ceil(spent / (old - new)) if holds and spent is not None else None,
        rows_needed=needed,
    )


def _holds(test: PairedTest, margin: float) -> bool:
    passes = partial(PairedTest.rules_out_loss, margin=margin)
    return bool(test.rows) and passes(test) and not test.hangs_on(test.lost, passes)


def _room(test: PairedTest, margin: float) -> float:
    """How far within the margin the estimate is."""
    return margin + test.statistic.scale.sign * (test.after - test.before)


def _worst_loss(test: PairedTest) -> float:
    """A row that the provider failed for the original looks like a gain, so it is tried without."""
    return -min(each.gain[0] for each in (test, test.without_lost or test))


def _costs(
    a: Trial, b: Trial, rows: Sequence[SearchRow]
) -> tuple[list[SearchRow], list[float], list[float]]:
    """The rows that both answered, and their costs. None count if any cost is unknown."""
    rows = answered(rows, a, b)
    usages = [[trial.outcomes[row].usage for row in rows] for trial in (a, b)]
    before, after = ([usage.cost or 0.0 for usage in each] for each in usages)
    unknown = any(usage.calls and usage.cost is None for each in usages for usage in each)
    return ([], [], []) if unknown or not any(before) else (rows, before, after)
