"""Pairing runs on the rows that they share."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from strop.comparison.notes import Note, notes_on
from strop.comparison.sides import ScoredRow, Side, total_latency
from strop.display.text import one_line
from strop.evaluation.result import Evaluation
from strop.evaluation.rows import RowNames, check_column, cluster_labels, has_failed, is_lost, pick
from strop.log.totals import shared_statistic
from strop.models.prices import BATCH_SHARE
from strop.runtime.encoding import to_text
from strop.runtime.errors import ConfigError, DataError
from strop.runtime.usage import total
from strop.stats.paired import PairedTest
from strop.stats.statistic import LEVEL, Clusters, Statistic
from strop.stats.units import units_of


@dataclass(frozen=True)
class Pairing:
    """Runs whose rows are in the same order. `clusters` and `groups` follow that order."""

    sides: list[Side]
    notes: list[Note]
    cluster: str | None
    clusters: Clusters
    by: str | None
    groups: list[Any] | None
    others: list["Pairing"] = field(default_factory=list)
    """The same runs on each of their other metrics."""
    level: float = LEVEL
    """The level of this metric's intervals, so that those of all the metrics hold together."""
    dropped: list[str] = field(default_factory=list)
    """The metrics that the first run has scores for, and another does not."""

    def test(self, a: Side, b: Side, level: float) -> PairedTest:
        lost = sorted(a.lost | b.lost)
        # The rows are those that all the runs share, so the run that stopped first chose them.
        looked = filter(None, (side.evaluation.stopping for side in self.sides))
        stopping = min(looked, key=lambda each: each.stopped_at or math.inf, default=None)
        return PairedTest(a.statistic, a.values, b.values, self.clusters, lost, level, stopping)


def pair_rows(
    runs: Sequence[Evaluation], metric: str | None, cluster: str | None, by: str | None
) -> Pairing:
    """The runs on the `metric` that is named, or else on every metric that they all have."""
    cluster = cluster or next(filter(None, (run.log.start.cluster for run in runs)), None)
    first = _pair(_on_one_metric(runs, metric), cluster, by)
    others, dropped, notes = {}, [], list(first.notes)
    names = dict.fromkeys(name for run in runs for name in run.totals.scores if not metric)
    for name in [name for name in names if all(name != s.evaluation.metric for s in first.sides)]:
        if all(name in run.totals.scores for run in runs) and any(r[name].row_values for r in runs):
            others[name] = _pair(_on_one_metric(runs, name), cluster, by)
        else:
            notes.append(Note(f"Not every run has scores for {name}, so it is not compared."))
            if name in runs[0].totals.scores and runs[0][name].row_values:
                dropped.append(name)
    found = {str(first.sides[0].evaluation.metric): first} | others
    first, *rest = (replace(found[name], level=runs[0].totals.level(name, found)) for name in found)
    return replace(first, notes=notes, others=rest, dropped=dropped)


def _pair(runs: Sequence[Evaluation], cluster: str | None, by: str | None) -> Pairing:
    labels = _labels(runs)
    columns = [column for run in runs for column in run.log.start.data.columns]
    check_column("cluster", cluster, columns)
    check_column("by", by, columns)
    statistic = shared_statistic([run.metric_scores for run in runs])
    starts = [run.log.start for run in runs]

    cells: dict[str, dict[str, Any]] = {column: {} for column in (cluster, by) if column}
    targets = sorted(set(columns).intersection(*(run.target_columns for run in runs)))
    found = [dict(_read(run, statistic, RowNames(starts), targets, cells)) for run in runs]
    shared = list(found[0])
    for rows in found[1:]:
        shared = [identity for identity in shared if identity in rows]
    if any(run.n_not_applicable for run in runs):
        applies = [
            (run.metric_scores.applies_to, rows) for run, rows in zip(runs, found, strict=True)
        ]
        shared = [each for each in shared if any(to(rows[each].index) for to, rows in applies)]
    if not shared:
        raise _nothing_shared(runs, labels, found, RowNames(starts).by_id)

    sides, mixed = [], not all(start.batch for start in starts)
    for index, (run, label, rows) in enumerate(zip(runs, labels, found, strict=True)):
        kept = [rows[identity] for identity in shared]
        share = BATCH_SHARE if mixed and run.log.start.batch else 1
        sides.append(Side(index, run, label, kept, [row.value for row in kept], statistic, share))
    ordered = {column: list(map(known.get, shared)) for column, known in cells.items()}
    units = ([side.evaluation.totals.units[row.index] for row in side.rows] for side in sides)
    same = list(zip(*units, strict=True))
    return Pairing(
        sides,
        notes=notes_on(sides),
        cluster=cluster,
        clusters=units_of(same, cluster_labels(ordered[cluster])) if cluster else units_of(same),
        by=by,
        groups=ordered[by] if by else None,
    )


def _on_one_metric(runs: Sequence[Evaluation], metric: str | None) -> list[Evaluation]:
    """The metric that was named, else the first that all have, else each run's own."""
    names = [runs[0].metric, *runs[0].totals.scores]
    common = (name for name in names if all(name in run.totals.scores for run in runs))
    metric = metric or next(common, None)
    chosen = [run[metric] if metric else run for run in runs]
    if len({run.higher_is_better for run in chosen}) > 1:
        listed = ", ".join(
            f"{'higher' if run.higher_is_better else 'lower'} for {run.metric}" for run in chosen
        )
        raise ConfigError(
            f"The runs disagree on which scores are better ({listed}). Score them with one metric."
        )
    return chosen


def _labels(runs: Sequence[Evaluation]) -> list[str]:
    """The shortest names that tell the runs apart."""
    names = [one_line(run.name, 40) for run in runs]
    models = [one_line(run.log.model, 60) for run in runs]
    for labels in (names, models):
        if all(labels) and len(set(labels)) == len(runs):
            return labels
    return [f"{name} ({n})" for n, name in enumerate(names, 1)]


def _read(
    run: Evaluation,
    statistic: Statistic[Any],
    names: RowNames,
    targets: list[str],
    cells: dict[str, dict[str, Any]],
) -> Iterator[tuple[str, ScoredRow]]:
    """Each scored row by its identity. It adds to `cells` what no earlier run had."""
    failures = bool(run.totals.causes)
    for value, samples in run.scored_rows(statistic):
        first = samples[0]
        identity, given = names.of(first)
        for column, known in cells.items():
            if column in first.data:
                known.setdefault(identity, first.data[column])
        yield (
            identity,
            ScoredRow(
                first.row,
                first.id,
                inputs=given,
                target=hash(to_text(pick(first.data, targets))),
                value=value,
                answers=len(samples),
                usage=total([sample.usage for sample in samples]),
                latency_ms=total_latency(samples),
                failed=failures and has_failed(samples, run.metric),
                lost=failures and is_lost(samples, run.metric),
            ),
        )


def _nothing_shared(
    runs: Sequence[Evaluation], labels: list[str], found: list[dict[str, ScoredRow]], by_id: bool
) -> DataError:
    for run, label, rows in zip(runs, labels, found, strict=True):
        if not (rows and run.row_values):
            error = DataError(f"The run {label} has no scored rows. Run it again, or resume it.")
            error.evaluation = run
            return error
    fix = "" if by_id else ", or give both datasets an id column"
    return DataError(
        f"The runs {' and '.join(labels)} share no rows, going by their "
        f"{'ids' if by_id else 'inputs'}. Evaluate them on the same data{fix}."
    )
