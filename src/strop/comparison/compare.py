"""Whether one run is really better than another."""

import os
from typing import overload

from strop.comparison.comparison import Comparison
from strop.comparison.pairing import pair_rows
from strop.comparison.ranking import Ranking
from strop.evaluation.result import Evaluation, find_run
from strop.evaluation.task import Task
from strop.runtime.errors import ConfigError

Comparable = Evaluation | Task | str | os.PathLike[str]


@overload
def compare(
    a: Comparable,
    b: Comparable,
    *,
    metric: str | None = ...,
    cluster: str | None = ...,
    by: str | None = ...,
) -> Comparison: ...
@overload
def compare(
    a: Comparable,
    b: Comparable,
    c: Comparable,
    /,
    *more: Comparable,
    metric: str | None = ...,
    cluster: str | None = ...,
    by: str | None = ...,
) -> Ranking: ...
def compare(
    a: Comparable,
    b: Comparable,
    *more: Comparable,
    metric: str | None = None,
    cluster: str | None = None,
    by: str | None = None,
) -> Comparison | Ranking:
    """Tell whether `b` is better than `a`, on the rows they share. More runs give a ranking.

    A run is an evaluation, the path of its log, or its name for the newest of that name. `metric`
    keeps to one of several scores, `cluster` is a column whose equal values mark related rows, and
    `by` a column to break the result down by.

    >>> change = compare(before, after)
    >>> change.verdict, change.difference, change.ci, change.broken
    """
    pairing = pair_rows([as_evaluation(run) for run in (a, b, *more)], metric, cluster, by)
    if more:
        return Ranking(pairing)
    return Comparison(pairing, pairing.sides[0], pairing.sides[1])


def as_evaluation(run: Comparable) -> Evaluation:
    if isinstance(run, str | os.PathLike):
        return find_run(run)
    found = run.evaluation if isinstance(run, Task) else run
    if not isinstance(found, Evaluation):
        what = "a task that has not been run" if found is None and run else type(run).__name__
        raise ConfigError(f"Runs are evaluations or the paths of their logs, not {what}.")
    return found
