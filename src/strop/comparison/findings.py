"""What differs between two paired runs: in score, in rows, in usage and in the program."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal, Self

from strop.comparison.diff import Change, diff_fields, diff_states
from strop.comparison.pairing import Pairing
from strop.comparison.sides import Side
from strop.evaluation.result import Evaluation
from strop.evaluation.rows import answer_of, groups_of, pick
from strop.log.records import Sample
from strop.stats.mean import Mean
from strop.stats.paired import PairedTest, Verdict
from strop.stats.statistic import Interval, corrected_level, take

ComparisonVerdict = Literal[Verdict, "incomparable"]
_VERDICT = attrgetter("verdict")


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
    verdict: ComparisonVerdict


class Findings:
    """The figures of a `Comparison`, which its report is written from."""

    def __init__(self, pairing: Pairing, a: Side, b: Side, pairs: int = 1) -> None:
        """The intervals allow for this being one of several `pairs` of runs."""
        self.pairing, self.sides, self.pairs = pairing, (a, b), pairs
        self.level = corrected_level(pairing.level, pairs)
        self.a, self.b = a.evaluation, b.evaluation
        self.metric, self.higher_is_better = self.a.metric, self.a.higher_is_better
        self.notes = [note.text for note in pairing.notes]
        self.test = test = pairing.test(a, b, self.level)
        self.n_rows, self.mean_a, self.mean_b = test.rows, test.before, test.after
        self.difference, self.ci = test.difference.estimate, test.ci
        self.provisional = self.a.provisional or self.b.provisional

    @property
    def verdict(self) -> ComparisonVerdict:
        return "incomparable" if self.reason else self.test.verdict

    @cached_property
    def reason(self) -> str | None:
        """Why the runs are incomparable, if they are."""
        blocks = " ".join(note.text for note in self.pairing.notes if note.blocks)
        return blocks or self.doubt(_VERDICT) or self._hidden_failures()

    def doubt(self, finding: Callable[[PairedTest], Any]) -> str | None:
        """Why something that the test finds may be owed to rows that prove nothing."""
        test, sides = self.test, self.sides
        shown = {
            n for s in sides if s.shown for n, row in enumerate(s.rows) if row.index in s.shown
        }
        for rows, what in (
            (test.lost, "lost to timeouts, the provider or the judge. Rerun them."),
            (shown, "among a program's demos, answers and all. Evaluate on other rows."),
        ):
            if test.hangs_on(rows, finding):
                return f"The outcome hangs on {len(rows):,} of the {test.rows:,} rows, {what}"
        return None

    def _hidden_failures(self) -> str | None:
        """With no known worst score, counting failures as the worst seen may flatter `b`."""
        test, scale = self.test, self.test.statistic.scale
        if (scale.higher_is_better and scale.worst == 0) or test.verdict == "worse":
            return None
        old, new = ([float(row.failed) for row in side.rows] for side in self.sides)
        if sum(new) <= sum(old):
            return None
        counted = "Failures count as the worst score seen, which here"
        if len(set(map(test.statistic.score, (*test.a, *test.b)))) == 1:
            return f"{counted} is as good as every other."
        if PairedTest(Mean(), new, old, test.clusters, level=self.level).shows_loss():
            return f"{counted} hides that they rose from {sum(old):,.0f} rows to {sum(new):,.0f}."
        return None

    @cached_property
    def metrics(self) -> dict[str, Self]:
        """The comparison on each metric, starting with this one."""
        a, b = (side.index for side in self.sides)
        others = (type(self)(p, p.sides[a], p.sides[b], self.pairs) for p in self.pairing.others)
        return {str(found.metric): found for found in (self, *others)}

    @cached_property
    def rows_needed(self) -> int | None:
        """About how many rows in all would settle an inconclusive result."""
        if self.verdict != "inconclusive":
            return None
        rows = self.n_rows * self.test.difference.times_to_settle(self.level)
        step: int = 10 ** max(0, len(str(int(rows))) - 2)
        return max(self.n_rows + 1, math.ceil(rows / step) * step)

    @property
    def resolution(self) -> float | None:
        """If the means are equal, the size of difference that `rows_needed` would rule out."""
        return self.test.difference.resolution(self.level)

    @property
    def n_fixed(self) -> int:
        return len(self.test.fixed)

    @property
    def n_broken(self) -> int:
        return len(self.test.broken)

    @cached_property
    def fixed(self) -> list[ChangedRow]:
        """The rows on which `b` scores better, the greatest change first."""
        return self.changed_rows("fixed")

    @cached_property
    def broken(self) -> list[ChangedRow]:
        """The rows on which `b` scores worse, the greatest change first."""
        return self.changed_rows("broken")

    def changed_rows(
        self, kind: Literal["fixed", "broken"], limit: int | None = None
    ) -> list[ChangedRow]:
        """The start of `fixed` or `broken`, for which no other rows are read."""
        moved = self.test.fixed if kind == "fixed" else self.test.broken
        (a, b), positions = self.sides, moved[:limit]
        olds = a.samples(take(a.rows, positions), best=kind == "broken")
        news = b.samples(take(b.rows, positions), best=kind == "fixed")
        inputs, targets = self.b.log.start.inputs, self.b.target_columns
        return [
            ChangedRow(
                old.id,
                {name: new.data[name] for name in inputs if name in new.data},
                pick(new.data, targets),
                *self.test.row_scores(position),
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
    def usage(self) -> dict[str, tuple[float | None, float | None]]:
        """The solver's mean `cost`, `tokens` and `latency_ms` for an answer, in `a` and in `b`."""
        a, b = (side.per_answer() for side in self.sides)
        return {name: (a[name], b[name]) for name in a}

    @cached_property
    def changes(self) -> list[Change]:
        """What differs in the model, instructions, demos and settings."""
        old, new = self.a.log.start, self.b.log.start
        changes = diff_states(old.program, new.program)
        # The run's models include the predictors' own, whose changes would show twice.
        said = [(change.before, change.after) for change in changes if "model." in change.field]
        of_run = diff_fields(_setup(self.a), _setup(self.b))
        return [change for change in of_run if (change.before, change.after) not in said] + changes

    @cached_property
    def group_tests(self) -> list[tuple[Any, PairedTest]]:
        found = groups_of(self.pairing.groups or ())
        level = corrected_level(self.level, len(found))
        return [(cell, self.test.within(positions, level)) for cell, positions in found]

    @cached_property
    def groups(self) -> list[Group]:
        """With `by=`, each group's result, corrected for the number of groups."""

        def verdict(test: PairedTest) -> ComparisonVerdict:
            unsound = self.reason or test.hangs_on(test.lost, _VERDICT)
            return "incomparable" if unsound else test.verdict

        return [
            Group(cell, t.rows, t.before, t.after, t.difference.estimate, t.ci, verdict(t))
            for cell, t in self.group_tests
        ]


def _setup(run: Evaluation) -> dict[str, Any]:
    start, called = run.log.start, run.log.model
    used = (model for model in start.models if model.name in called)
    settings = {key: value for model in used for key, value in model.settings.items()}
    return {"model": called, "model.settings": settings, "epochs": start.epochs}


def _error(sample: Sample, metric: str | None) -> str | None:
    mark = sample.mark(metric)
    failure = sample.error or (mark and mark.error)
    return str(failure) if failure else None
