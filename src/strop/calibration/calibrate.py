"""What people would have said of a run that a judge scored."""

import copy
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from strop.calibration.labels import LabelFile, answer_part
from strop.comparison.compare import Comparable, as_evaluation, compare
from strop.comparison.comparison import Comparison
from strop.display.report import Report, TableSection, first_of
from strop.display.text import number, numbers, one_line
from strop.evaluation.result import Evaluation
from strop.evaluation.rows import answer_of, pick, shown
from strop.log.records import Mark, Sample
from strop.log.totals import Scores
from strop.runtime.encoding import plain
from strop.runtime.errors import ConfigError, DataError, StropError
from strop.stats.calibrated import CalibratedMean, Correction, Judged
from strop.stats.mean import Mean
from strop.stats.statistic import Interval, Statistic

_FEWEST_LABELS, _MOST_UNKNOWN = 10, 0.1
_SHORTEST_START = 30  # A shorter run of unchanged answers may well be luck.
_UNGRADED, _KNOWN = "ungraded", "known"


def calibrate(
    run: Comparable, labels: Any = None, *, metric: str | None = None, cluster: str | None = None
) -> "Calibration":
    """Check a run's judge against people's labels of some answers, and correct its score.

    `labels` has the columns `id` and `label`, and is by default the file that the viewer or
    `label_sheet` wrote, for this run or else for one with the same answers. Among answers with the
    same grade, those labelled must be drawn at random. `cluster` names a column of related rows.

    >>> checked = calibrate(run, "labels.csv")
    >>> checked.mean_score, checked.ci, checked.agreement, checked.disagreements
    """
    run = as_evaluation(run)
    return Calibration(LabelFile(run[metric] if metric else run, labels), cluster)


def by_labels(a: Evaluation, b: Evaluation) -> Iterator[Comparison]:
    """The comparison of the two by people's labels, on each metric that has enough of those."""
    if all(run.log_path and any(run.log_path.parent.glob("*.labels.csv")) for run in (a, b)):
        for metric in a.totals.scores:
            with suppress(StropError):
                yield compare(calibrate(a, metric=metric), calibrate(b, metric=metric))


@dataclass(frozen=True)
class Disagreement:
    """An answer that the judge and a person scored differently, with the reasons that each gave."""

    id: int | str
    epoch: int
    inputs: Any
    output: Any
    grade: float
    label: float
    feedback: str | None
    note: str


def _fair_length(changed: list[bool]) -> int:
    """How much of the draw to use, given which of its answers changed after they were labelled.

    Labels that outlive a change speak only for unchanged answers, whereas the start of the draw, up
    to the first change, is a random sample. Whichever has about the narrower interval is taken.
    """
    size, stale = len(changed), sum(changed)
    if not stale or (start := changed.index(True)) < _SHORTEST_START:
        return size
    width = (size - stale) ** -0.5 + stale / size
    return size if stale <= _MOST_UNKNOWN * size and width < start**-0.5 else start


class _LabelledScores(Scores):
    """A judge's scores with people's labels beside them."""

    def __init__(self, labels: LabelFile) -> None:
        vars(self).update(vars(labels.run.metric_scores))
        vars(self).pop("statistic", None)
        self.file, (self.found, self.changed) = labels, labels.read()
        self.tuned = {n for n in self.found if answer_part(labels.keys[n]) in labels.tuned_on}
        drawn = sorted(self.found.keys() - self.tuned | self.changed, key=labels.keys.__getitem__)
        fair = set(drawn[: _fair_length([n in self.changed for n in drawn])])
        self.used, self.stale = fair - self.changed, fair & self.changed

    def by_row(self, statistic: Statistic[Any]) -> Iterator[Any]:
        for first in range(0, len(self.values), self.epochs):
            scores = {
                n: self.counted(n, statistic.scale) for n in range(first, first + self.epochs)
            }
            yield [self.judged(n, x) for n, x in scores.items() if x is not None] or None

    def judged(self, position: int, score: float) -> Judged:
        if position not in self.file.keys:  # There is no answer, whoever judges.
            return Judged(score, score, _KNOWN)
        if position in self.tuned:  # The judge has seen it, so it speaks for no other.
            return Judged(score, self.found[position].value, _KNOWN)
        label = self.found[position].value if position in self.used else None
        group = "" if math.isfinite(self.values[position]) else _UNGRADED
        return Judged(score, label, group, position in self.stale)

    def statistic_among(self, runs: Sequence[Scores]) -> Statistic[Any]:
        for other in runs:
            if isinstance(other, _LabelledScores) and self._borrows_from(other):
                raise DataError(
                    "Both runs were calibrated with the same labels, which name only the rows, "
                    "but their answers differ. Label each run's own answers: see label_sheet."
                )
        return CalibratedMean(super().statistic_among(runs).scale)

    def _borrows_from(self, other: "_LabelledScores") -> bool:
        ours, theirs = self.file.source, other.file.source
        same = ours is theirs or (hasattr(ours, "suffix") and str(ours) == str(theirs))
        return same and self._untied() != other._untied()

    def _untied(self) -> set[str]:
        return {self.file.keys[n] for n, label in self.found.items() if not label.tied}


class Calibration(Evaluation):
    """A run whose score is corrected by people's labels. It is compared and gated like any other.

    `mean_score` and `ci` are what people would have given all of these rows, and `assert_score`
    goes by `ci`. `interval()` is for other rows like them, as comparisons and their gates are.
    `uncorrected` is the run as the judge scored it.
    """

    def __init__(self, labels: LabelFile, cluster: str | None) -> None:
        self.uncorrected = run = labels.run
        if not isinstance(run.statistic, Mean):
            raise ConfigError(f"Only a judge's mean score can be calibrated, not {run.metric}.")
        super().__init__(run.log, run.metric)
        self._scores, self._cluster = _LabelledScores(labels), cluster
        self.totals, self.status = copy.copy(run.totals), run.status
        self.totals.scores = {labels.metric.name: self._scores}
        self.n_labels = len(self._scores.used)
        if problem := self._why_not():
            raise DataError(f"These labels cannot correct the score. {problem}")

    @cached_property
    def ci(self) -> Interval:
        """The 95% interval of `mean_score`. It closes once every answer has a label."""
        return self._correction.interval()

    @cached_property
    def labels_to_halve(self) -> int:
        """About how many more labels, drawn at random, would halve `ci`."""
        return self._correction.labels_to_halve()

    @cached_property
    def agreement(self) -> float | None:
        """The share of all graded answers on which the judge and people would agree."""
        same = [
            share for (grade, label), share in self._table.items() if math.isclose(grade, label)
        ]
        return sum(same) if self._table else None

    @cached_property
    def kappa(self) -> float | None:
        """Cohen's kappa, weighted by distance on a scale. `None` if all scores are the same."""
        grades, labels = Counter[float](), Counter[float]()
        for (grade, label), share in self._table.items():
            grades[grade] += share  # type: ignore[assignment]
            labels[label] += share  # type: ignore[assignment]
        by_chance = sum(grades[g] * labels[y] * abs(g - y) for g in grades for y in labels)
        found = sum(share * abs(g - y) for (g, y), share in self._table.items())
        return 1 - found / by_chance if by_chance else None

    @cached_property
    def disagreements(self) -> list[Disagreement]:
        """The labelled answers that are in dispute, the widest gap first."""
        found = []
        for position, sample in self.log.read_samples(Sample, sorted(self._scores.used)):
            label, mark = self._scores.found[position], sample.mark(self.metric) or Mark()
            if mark.value is not None and not math.isclose(mark.value, label.value):
                inputs, output = pick(sample.data, self.log.start.inputs), answer_of(sample)
                scores = mark.value, label.value, mark.feedback, label.note
                found.append(Disagreement(sample.id, sample.epoch, inputs, output, *scores))
        return sorted(found, key=lambda each: -abs(each.grade - each.label))

    @property
    def misses(self) -> list[Disagreement]:
        """The answers that the judge scored worse than a person did."""
        return [d for d in self.disagreements if self.statistic.scale.gain(d.label, d.grade) < 0]

    @property
    def false_passes(self) -> list[Disagreement]:
        """The answers that the judge scored better than a person did."""
        return [d for d in self.disagreements if self.statistic.scale.gain(d.label, d.grade) > 0]

    def to_dict(self) -> dict[str, Any]:
        names = "name metric status mean_score ci n_labels labels_to_halve agreement kappa"
        data = {name: getattr(self, name) for name in [*names.split(), "misses", "false_passes"]}
        beyond = self.interval(cluster=self._cluster)
        return dict(plain(data | {"interval": beyond, "uncorrected": self.uncorrected.mean_score}))

    def report(self, disputes: int = 10) -> Report:
        beyond = self.interval(cluster=self._cluster)
        mean, low, high, least, most = numbers(self.mean_score, *self.ci, *beyond)
        scores = self._scores
        unused = {
            "for answers that have changed": len(scores.changed),
            "left out to keep the sample fair": len(
                scores.found.keys() - scores.used - scores.tuned
            ),
            "that tuned the judge, and correct no other answer": len(scores.tuned),
        }
        besides = "".join(f"; also {n:,} {what}" for what, n in unused.items() if n)
        facts = [
            ("people", f"{mean} (95% interval {low} to {high}, for these rows)"),
            ("new rows", f"{least} to {most}, for others like them, as in comparisons"),
            ("judge", number(self.uncorrected.mean_score)),
            ("labels", f"{self.n_labels:,} of {len(scores.file.keys):,} answers{besides}"),
            ("agreement", f"{number(self.agreement)} (kappa {number(self.kappa)})"),
            ("misses", f"{len(self.misses):,} scored worse than people did"),
            ("false passes", f"{len(self.false_passes):,} scored better than people did"),
        ]
        if (origin := scores.file.origin) is not scores.file.source:
            facts.insert(4, ("carried from", origin.name))
        if more := self.labels_to_halve:
            facts.append(("to halve it", f"about {more:,} more labels, for these rows"))
        if self.provisional:
            facts.insert(0, (self.status.upper(), "only the finished rows are covered"))
        rows = [
            [str(d.id), shown(d.inputs), shown(d.output), d.note, f"{d.grade:g}", f"{d.label:g}"]
            for d in self.disagreements[:disputes]
        ]
        title = first_of("In dispute", disputes, len(self.disagreements))
        header = ["id", "inputs", "output", "note", "judge", "people"]
        tables = [TableSection(title, header, rows, quoted=range(4))] if rows else []
        return Report(
            f"{one_line(self.name)}: {self.metric}, checked against people", facts, tables
        )

    @cached_property
    def _correction(self) -> Correction:
        return Correction(self.row_values, self.units(self._cluster))

    @cached_property
    def _table(self) -> dict[tuple[float, float], float]:
        """The share of graded answers with each grade and label, however the labels were spread."""
        weights: dict[tuple[float, float], float] = {}
        for (grade, label, group, _), weight in self._correction.labelled:
            if label is not None and not group:
                weights[grade, label] = weights.get((grade, label), 0.0) + weight
        total = sum(weights.values())
        return {pair: weight / total for pair, weight in weights.items()}

    def _why_not(self) -> str | None:
        labels, stale = self.n_labels, len(self._scores.stale)
        if stale > _MOST_UNKNOWN * (stale + labels):
            return (
                f"{stale:,} are for answers that this run did not give, and the {labels:,} that "
                "carry over are no fair sample. Label the changed answers: see label_sheet."
            )
        if labels < min(_FEWEST_LABELS, len(self._scores.file.keys) or 1):
            tuned = " Those that tuned the judge do not count." * bool(self._scores.tuned)
            more = "Label some in the viewer, or see label_sheet."
            more += "" if self._scores.found else self._scores.file.hint
            return f"It takes at least {_FEWEST_LABELS}, and {labels} fit this run.{tuned} {more}"
        bare = [s for s in self._correction.strata if s.labels < min(2, s.size)]
        if (share := sum(s.share for s in bare)) > _MOST_UNKNOWN:
            grades = ", ".join(s.group or f"graded {s.grade:.3g}" for s in bare)
            return f"Too few are of answers {grades}, which are {share:.0%} of the run. Label some."
        return None
