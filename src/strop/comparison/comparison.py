"""Whether one run is really better than another, and what changed between them."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import TYPE_CHECKING, Any, Literal, overload

from strop.comparison import report as comparison_report
from strop.comparison.diff import Change, diff_fields, diff_states
from strop.comparison.pairing import Lineup, Side, line_up
from strop.display.report import Report
from strop.evaluation.checks import Gate, Gated, fails
from strop.evaluation.result import Evaluation, read_log
from strop.evaluation.rows import answer_of, groups_of, pick, take, target_columns
from strop.evaluation.task import Task
from strop.log.records import Sample
from strop.runtime.errors import ConfigError
from strop.stats.intervals import Interval, Paired, corrected_level

if TYPE_CHECKING:
    import pandas as pd

    from strop.comparison.ranking import Ranking

Verdict = Literal["better", "worse", "inconclusive"]
Comparable = Evaluation | Task | str | os.PathLike[str]


@overload
def compare(
    a: Comparable,
    b: Comparable,
    *,
    metric: str | None = ...,
    cluster: str | None = ...,
    by: str | None = ...,
) -> "Comparison": ...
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
) -> "Ranking": ...
def compare(
    a: Comparable,
    b: Comparable,
    *more: Comparable,
    metric: str | None = None,
    cluster: str | None = None,
    by: str | None = None,
) -> "Comparison | Ranking":
    """Tell whether `b` is better than `a`, on the rows they share. More runs give a ranking.

    A run is an evaluation or the path of its log. `metric` names one of several scores, `cluster`
    a column whose equal values mark related rows, and `by` a column to break the result down by.

    >>> change = compare(before, after)
    >>> change.verdict, change.difference, change.ci, change.broken
    """
    lineup = line_up([_evaluation(run) for run in (a, b, *more)], metric, cluster, by)
    if more:
        from strop.comparison.ranking import Ranking

        return Ranking(lineup)
    return Comparison(lineup, lineup.sides[0], lineup.sides[1])


@dataclass(frozen=True)
class ChangedRow:
    """A row whose score moved. With epochs, the outputs are from the two that differ most."""

    id: int | str
    inputs: dict[str, Any]
    target: Any
    score_a: float
    score_b: float
    output_a: Any
    output_b: Any
    error_a: str | None
    error_b: str | None
    epoch_a: int
    epoch_b: int
    id_b: int | str
    """Its id in `b`, which is another if the data has no ids and was reordered."""


@dataclass(frozen=True)
class Group:
    """The comparison within the rows that have one `value` in the `by` column."""

    value: Any
    rows: int
    mean_a: float
    mean_b: float
    difference: float
    ci: Interval
    verdict: Verdict


class Comparison(Gated):
    """`b` against `a`. Print it for the whole story.

    `difference` is b's mean minus a's over the `n_rows` that they share, and `ci` is its interval.
    The `verdict` is `"inconclusive"` while that interval holds 0.
    """

    def __init__(self, lineup: Lineup, a: Side, b: Side, level: float = 0.95) -> None:
        self.lineup, self.sides, self.level = lineup, (a, b), level
        self.a, self.b = a.evaluation, b.evaluation
        self.metric = self.a.metric
        self.higher_is_better = self.a.higher_is_better
        self.n_rows = len(a.rows)
        self.mean_a, self.mean_b = a.mean, b.mean
        self.notes = [note.text for note in lineup.notes]
        self._paired = Paired.of(a.scores, b.scores, lineup.clusters, self.higher_is_better)
        self.difference = self._paired.difference
        self.ci = self._paired.interval(level)
        self.verdict = verdict_of(self.ci, self.higher_is_better)

    @cached_property
    def rows_needed(self) -> int | None:
        """About how many rows in all would settle an inconclusive result."""
        if self.verdict != "inconclusive":
            return None
        rows = self.n_rows * self._paired.times_to_settle(self.level)
        step: int = 10 ** max(0, len(str(int(rows))) - 2)
        return max(self.n_rows + 1, math.ceil(rows / step) * step)

    @property
    def resolution(self) -> float | None:
        """If the means are equal, the size of difference that `rows_needed` would rule out."""
        return self._paired.resolution(self.level)

    @property
    def n_fixed(self) -> int:
        return len(self._moved["fixed"])

    @property
    def n_broken(self) -> int:
        return len(self._moved["broken"])

    @cached_property
    def fixed(self) -> list[ChangedRow]:
        """The rows on which `b` scores better, the greatest change first."""
        return self.changed_rows("fixed")

    @cached_property
    def broken(self) -> list[ChangedRow]:
        """The rows on which `b` scores worse, the greatest change first."""
        return self.changed_rows("broken")

    def changed_rows(
        self, kind: Literal["fixed", "broken"], limit: int | None = None, offset: int = 0
    ) -> list[ChangedRow]:
        """A page of `fixed` or `broken`, for which no other rows are read."""
        (a, b), positions = self.sides, self._moved[kind][offset:][:limit]
        olds = a.samples(take(a.rows, positions), best=kind == "broken")
        news = b.samples(take(b.rows, positions), best=kind == "fixed")
        inputs, targets = self.b.log.start.inputs, target_columns(self.b)
        return [
            ChangedRow(
                old.id,
                {name: new.data[name] for name in inputs if name in new.data},
                pick(new.data, targets),
                a.scores[position],
                b.scores[position],
                answer_of(old),
                answer_of(new),
                _error(old, self.a.metric),
                _error(new, self.b.metric),
                old.epoch,
                new.epoch,
                new.id,
            )
            for position, old, new in zip(positions, olds, news, strict=True)
        ]

    @cached_property
    def _moved(self) -> dict[str, list[int]]:
        a, b = (side.scores for side in self.sides)
        moved = [n for n in range(self.n_rows) if not math.isclose(a[n], b[n])]
        moved.sort(key=lambda n: -abs(b[n] - a[n]))
        return {
            "fixed": [n for n in moved if (b[n] > a[n]) == self.higher_is_better],
            "broken": [n for n in moved if (b[n] > a[n]) != self.higher_is_better],
        }

    @cached_property
    def usage(self) -> dict[str, tuple[float | None, float | None]]:
        """The solver's mean `cost`, `tokens` and `latency_ms` for an answer, in `a` and in `b`."""
        a, b = (side.per_answer() for side in self.sides)
        return {name: (a[name], b[name]) for name in a}

    @cached_property
    def changes(self) -> list[Change]:
        """What differs in the model, instructions, demos and settings."""
        old, new = self.a.log.start, self.b.log.start
        changes = diff_states(old.program, new.program)
        if not changes and old.fingerprint != new.fingerprint:
            changes = [Change("", "code or schema", old.fingerprint[:8], new.fingerprint[:8])]
        # The run's models include the predictors' own, whose changes would show twice.
        said = [(change.before, change.after) for change in changes if "model." in change.field]
        of_run = diff_fields(_setup(self.a), _setup(self.b))
        return [change for change in of_run if (change.before, change.after) not in said] + changes

    @cached_property
    def groups(self) -> list[Group]:
        """With `by=`, each group's result, corrected for the number of groups."""
        found = groups_of(self.lineup.groups or ())
        level = corrected_level(self.level, len(found))
        return [self._within(positions, level, value) for value, positions in found]

    def _within(self, positions: list[int], level: float, value: Any = None) -> Group:
        a, b = (take(side.scores, positions) for side in self.sides)
        paired = Paired.of(a, b, take(self.lineup.clusters, positions), self.higher_is_better)
        ci = paired.interval(level)
        verdict = verdict_of(ci, self.higher_is_better)
        return Group(value, len(a), fmean(a), fmean(b), paired.difference, ci, verdict)

    def get_changed_rows(self) -> "pd.DataFrame":
        """The broken rows and then the fixed ones, with `change` saying which."""
        import pandas as pd

        kinds = {"broken": self.broken, "fixed": self.fixed}
        lines = [{"change": kind, **vars(row)} for kind, rows in kinds.items() for row in rows]
        frame = pd.DataFrame(lines, columns=["change", *ChangedRow.__annotations__], dtype=object)
        return frame.astype({"score_a": float, "score_b": float, "epoch_a": int, "epoch_b": int})

    def obstacles(self, gate: Gate) -> list[str]:
        """Why the gate cannot be judged: a partial run, another scorer or targets, or an outage."""
        found = [note.text for note in self.lineup.notes if note.blocks]
        a, b = self.sides
        spared = [n for n in range(self.n_rows) if not (a.rows[n].let_down or b.rows[n].let_down)]
        if len(spared) < self.n_rows and (
            not spared or self.fails(gate) != fails(gate, self._within(spared, self.level).verdict)
        ):
            found.append("The outcome hangs on rows lost to timeouts or the provider. Rerun them.")
        return found

    def fails(self, gate: Gate) -> bool:
        """Whether the verdict is `"worse"`, or `"not-better"`."""
        return fails(gate, self.verdict)

    def to_dict(self, limit: int | None = None) -> dict[str, Any]:
        """Everything as JSON data, with at most `limit` fixed and `limit` broken rows."""
        return comparison_report.as_data(self, limit)

    def report(self) -> Report:
        return comparison_report.as_report(self)


def verdict_of(ci: Sequence[float], higher_is_better: bool = True) -> Verdict:
    """What an interval for b minus a says of b."""
    low, high = ci
    if low > 0 or high < 0:
        return "better" if (low > 0) == higher_is_better else "worse"
    return "inconclusive"


def _evaluation(run: Comparable) -> Evaluation:
    if isinstance(run, str | os.PathLike):
        return read_log(run)
    found = run.evaluation if isinstance(run, Task) else run
    if not isinstance(found, Evaluation):
        what = "a task that has not been run" if found is None and run else type(run).__name__
        raise ConfigError(f"compare takes evaluations or the paths of their logs, not {what}.")
    return found


def _setup(run: Evaluation) -> dict[str, Any]:
    start = run.log.start
    settings = {key: value for model in start.models for key, value in model.settings.items()}
    return {"model": start.model, "model.settings": settings, "epochs": start.epochs}


def _error(sample: Sample, metric: str | None) -> str | None:
    mark = sample.marks.get(metric or "")
    failure = sample.error or (mark and mark.error)
    return str(failure) if failure else None
