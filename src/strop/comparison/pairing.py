"""Pairing runs on the rows that they share, and saying what makes them hard to compare."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from strop.comparison.diff import diff_fields
from strop.display.text import one_line
from strop.evaluation.result import Evaluation
from strop.evaluation.rows import check_column, cluster_labels, pick
from strop.log.records import Sample
from strop.log.totals import shared_statistic
from strop.runtime.encoding import digest, to_text
from strop.runtime.errors import ConfigError, DataError
from strop.runtime.usage import Usage, total
from strop.stats.paired import PairedTest
from strop.stats.statistic import Clusters, Statistic


class ScoredRow(msgspec.Struct, frozen=True, gc=False):
    """As much of one run's row as a comparison keeps in memory."""

    index: int
    id: int | str
    inputs: str
    target: int
    """A hash, since a target may be long."""
    value: Any
    """What the statistic takes of it."""
    answers: int
    usage: Usage
    latency_ms: float
    provider_failed: bool


@dataclass(frozen=True)
class Side:
    """One run, cut down to the shared rows."""

    evaluation: Evaluation
    label: str
    rows: list[ScoredRow]
    values: list[Any]
    statistic: Statistic[Any]
    """The same for all the runs, so that a failure counts the same in each."""

    @property
    def mean(self) -> float:
        return self.statistic.estimate(self.values)

    def per_answer(self) -> dict[str, float | None]:
        """The solver's mean cost, tokens and latency. Unknown is `None`."""
        answers = sum(row.answers for row in self.rows)
        usage = total(row.usage for row in self.rows)
        totals = {
            "cost": usage.cost,
            "tokens": usage.total_tokens,
            "latency_ms": sum(row.latency_ms for row in self.rows),
        }
        return {name: None if x is None else x / answers for name, x in totals.items()}

    def samples(self, rows: Sequence[ScoredRow], best: bool) -> Iterator[Sample]:
        """Each row's best or worst epoch, read from the log."""
        log, scores, scale = (
            self.evaluation.log,
            self.evaluation.metric_scores,
            self.statistic.scale,
        )
        epochs, choose = log.start.epochs, max if best == scale.higher_is_better else min

        def position(row: ScoredRow) -> int:
            own = range(row.index * epochs, (row.index + 1) * epochs)
            counted = {at: x for at in own if (x := scores.counted(at, scale)) is not None}
            return choose(counted, key=counted.__getitem__)

        return (sample for _, sample in log.read_samples(Sample, list(map(position, rows))))


@dataclass(frozen=True)
class Note:
    text: str
    blocks: bool = False
    """Whether a gate cannot rely on the comparison."""


@dataclass(frozen=True)
class Pairing:
    """Runs whose rows are in the same order. `clusters` and `groups` follow that order."""

    sides: list[Side]
    notes: list[Note]
    cluster: str | None
    clusters: Clusters
    by: str | None
    groups: list[Any] | None

    def test(self, a: Side, b: Side, level: float) -> PairedTest:
        rows = enumerate(zip(a.rows, b.rows, strict=True))
        lost = [n for n, (old, new) in rows if old.provider_failed or new.provider_failed]
        return PairedTest(a.statistic, a.values, b.values, self.clusters, lost, level)


def pair_rows(
    runs: Sequence[Evaluation], metric: str | None, cluster: str | None, by: str | None
) -> Pairing:
    runs, labels = _on_one_metric(runs, metric), _labels(runs)
    columns = [column for run in runs for column in run.log.start.data.columns]
    check_column("cluster", cluster, columns)
    check_column("by", by, columns)
    statistic = shared_statistic([run.metric_scores for run in runs])
    by_id = all(run.log.start.data.has_ids for run in runs)

    cells: dict[str, dict[str, Any]] = {column: {} for column in (cluster, by) if column}
    targets = sorted(set(columns).intersection(*(run.target_columns for run in runs)))
    inputs = _common_inputs(runs)
    found = [dict(_read(run, statistic, by_id, inputs, targets, cells)) for run in runs]
    shared = list(found[0])
    for rows in found[1:]:
        shared = [identity for identity in shared if identity in rows]
    if not shared:
        raise _nothing_shared(runs, labels, found, by_id)

    sides = []
    for run, label, rows in zip(runs, labels, found, strict=True):
        kept = [rows[identity] for identity in shared]
        sides.append(Side(run, label, kept, [row.value for row in kept], statistic))
    ordered = {column: list(map(known.get, shared)) for column, known in cells.items()}
    return Pairing(
        sides,
        notes=[*_run_notes(sides), *_scorer_notes(sides), *_data_notes(sides)],
        cluster=cluster,
        clusters=cluster_labels(ordered[cluster]) if cluster else None,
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
    models = [one_line(run.log.start.model, 60) for run in runs]
    for labels in (names, models):
        if all(labels) and len(set(labels)) == len(runs):
            return labels
    return [f"{name} ({n})" for n, name in enumerate(names, 1)]


def _common_inputs(runs: Sequence[Evaluation]) -> list[str] | None:
    """The columns to know a row by, if the programs take different inputs and so key it apart."""
    starts = [run.log.start for run in runs]
    taken = {frozenset(start.inputs) & frozenset(start.data.columns) for start in starts}
    common = frozenset().union(*taken).intersection(*(start.data.columns for start in starts))
    # With less than all of one program's inputs, pairing would come down to position.
    whole = any(own and own <= common for own in taken)
    return sorted(common) if len(taken) > 1 and whole else None


def _read(
    run: Evaluation,
    statistic: Statistic[Any],
    by_id: bool,
    inputs: list[str] | None,
    targets: list[str],
    cells: dict[str, dict[str, Any]],
) -> Iterator[tuple[str, ScoredRow]]:
    """Each scored row by its identity. It adds to `cells` what no earlier run had."""
    outages = run.totals.lost > 0
    met: Counter[str] = Counter()
    for value, samples in run.scored_rows(statistic):
        first = samples[0]
        given, _, occurrence = first.key.partition("#")
        if inputs:
            given = digest([to_text(first.data.get(name)) for name in inputs])
            met[given] += 1
            occurrence = str(met[given])
        identity = str(first.id) if by_id else f"{given}#{occurrence}"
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
                latency_ms=sum([sample.latency_ms or 0.0 for sample in samples]),
                provider_failed=outages and any(sample.provider_failed for sample in samples),
            ),
        )


def _nothing_shared(
    runs: Sequence[Evaluation], labels: list[str], found: list[dict[str, ScoredRow]], by_id: bool
) -> DataError:
    for run, label, rows in zip(runs, labels, found, strict=True):
        if not rows:
            error = DataError(f"The run {label} has no scored rows. Run it again, or resume it.")
            error.evaluation = run
            return error
    fix = "" if by_id else ", or give both datasets an id column"
    return DataError(
        f"The runs {' and '.join(labels)} share no rows, going by their "
        f"{'ids' if by_id else 'inputs'}. Evaluate them on the same data{fix}."
    )


def _run_notes(sides: list[Side]) -> Iterator[Note]:
    runs = [side.evaluation for side in sides]
    failed = any(run.totals.causes for run in runs)
    scores = (side.statistic.score(value) for side in sides for value in side.values)
    if failed and not runs[0].higher_is_better and len(set(scores)) == 1:
        text = "Failures count as the worst score seen, which here is as good as every other."
        yield Note(text, blocks=True)
    for side in sides:
        run = side.evaluation
        if run.status != "complete":
            why = f" ({one_line(run.stop_reason, 200)})" if run.stop_reason else ""
            done = f"{run.totals.finished:,} of {run.n_samples:,} samples finished"
            yield Note(f"{side.label} is {run.status}: {done}{why}.", blocks=True)
        if outages := run.totals.lost:
            yield Note(f"{side.label} lost {outages:,} of its samples to timeouts or the provider.")
        if shown := run.log.start.demo_rows:
            yield Note(f"{side.label} has {shown:,} of its rows among its demos, answers and all.")


def _scorer_notes(sides: list[Side]) -> Iterator[Note]:
    first = sides[0].evaluation.metric_scores.metric
    for side in sides[1:]:
        other = side.evaluation.metric_scores.metric
        if first.identity == other.identity:
            continue
        changes = list(diff_fields(first.identity, other.identity))
        if first.name != other.name:
            what = f"The scorers differ: {first.name} in {sides[0].label}, {other.name} in"
        else:
            judges = all("judge" in change.field.split(".") for change in changes)
            how = "; ".join(map(str, changes[:3]))
            what = f"The {'judge models' if judges else 'scorers'} differ ({how}) in"
        text = f"{what} {side.label}. Score the runs alike, or the change may be the scorer's."
        yield Note(text, blocks=True)


def _data_notes(sides: list[Side]) -> Iterator[Note]:
    shared = len(sides[0].rows)
    if any(side.evaluation.n_rows != shared for side in sides):
        sizes = ", ".join(f"{side.evaluation.n_rows:,} in {side.label}" for side in sides)
        same = len({side.evaluation.log.start.data.fingerprint for side in sides}) == 1
        yield Note(
            f"{'' if same else 'The data differs. '}Only the rows scored in every run are "
            f"compared: {shared:,}, out of {sizes}."
        )
    paired = list(zip(*(side.rows for side in sides), strict=True))
    inputs = [rows[0].id for rows in paired if len({row.inputs for row in rows}) > 1]
    targets = [rows[0].id for rows in paired if len({row.target for row in rows}) > 1]
    for what, ids in (("inputs", inputs), ("targets", targets)):
        if ids:
            yield Note(
                f"The data differs: other {what} in {len(ids):,} of the {shared:,} paired rows, "
                f"such as id {one_line(str(ids[0]), 40)}.",
                blocks=what == "targets",
            )
