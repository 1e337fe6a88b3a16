"""Running rows in a random order, until their comparison with a baseline is settled."""

import random
from collections.abc import Iterable, Iterator

from strop.engine.job import Job
from strop.evaluation.rows import RowNames, cluster_labels, is_lost, pick
from strop.evaluation.scored import ScoredLog
from strop.log.records import Sample, Start
from strop.log.totals import Totals, shared_statistic, unit_of
from strop.runtime.encoding import to_text
from strop.runtime.errors import ConfigError, DataError
from strop.stats.margins import Margin, margins_by_metric
from strop.stats.paired import PairedTest
from strop.stats.sequential import Stopping, can_stop
from strop.stats.statistic import take
from strop.stats.stopping import FIRST_UNITS, units_to_add
from strop.stats.units import members, units_of


class Stopper:
    """Hands out a run's jobs in rounds. `stopping` says afterwards how it went.

    It looks only between rounds, when every row that was begun has finished. So neither the verdict
    nor where the run stops depends on which rows are quick.
    """

    def __init__(
        self, baseline: ScoredLog, start: Start, jobs: Iterable[Job], margin: Margin, early: bool
    ) -> None:
        if baseline.status != "complete":
            raise ConfigError(
                f"The baseline {baseline.name!r} is {baseline.status}. Resume it first."
            )
        self.baseline, self.start, self.totals = baseline, start, Totals.empty(start)
        self.margins = margins_by_metric(margin, list(baseline.totals.scores))
        self.early = early
        """Whether it may stop before the last row."""
        self.stopping: Stopping | None = None
        self._jobs: list[list[Job]] = [[] for _ in range(start.data.rows)]
        for job in jobs:
            self._jobs[job.example.index].append(job)
        rows = [jobs[0].blank() for jobs in self._jobs]
        self._partners, self._same_data = self._pair(rows)
        """For each row that the baseline has too, its place there; and whether none changed."""
        self._lost = {name: set[int]() for name in baseline.totals.scores}
        """For each metric, the rows that were lost in either run."""
        self._note_lost_in_baseline()
        inputs, paired = self.totals.inputs, take(rows, self._partners)
        same = [unit_of(row.data, inputs) if inputs else row.row for row in paired]
        cluster = start.cluster or baseline.log.start.cluster or ""
        related = cluster_labels(row.data.get(cluster) for row in paired)
        places = list(self._partners)
        self._units = [take(places, unit) for unit in members(units_of(same, related) or places)]
        random.Random(0).shuffle(self._units)

    def add(self, sample: Sample) -> None:
        self.totals.add(sample.row * self.start.epochs + sample.epoch - 1, sample)
        self._note_lost(sample, sample.row)

    def rounds(self) -> Iterator[Iterator[Job]]:
        """Each round's jobs, whose samples must be added before the next is asked for."""
        stopping, seen = Stopping(len(self._units), max(map(len, self._units))), 0
        more = FIRST_UNITS if self.early and self._may_stop() else stopping.units
        while seen + more < stopping.units:
            yield self._take(self._units[seen : seen + more])
            seen += more
            early = Stopping(stopping.units, stopping.largest, self.totals.finished)
            tests = list(self._tests(seen, early))
            if not (tests and all(can_stop(test.statistic, test.a, test.b) for test, _ in tests)):
                break
            if not (more := units_to_add(tests, seen)):
                self.stopping = early
                return
        self.stopping = stopping if seen else None
        unpaired = [row for row in range(len(self._jobs)) if row not in self._partners]
        yield self._take([*self._units[seen:], unpaired])

    def _pair(self, rows: Iterable[Sample]) -> tuple[dict[int, int], bool]:
        baseline, starts = self.baseline, [self.baseline.log.start, self.start]
        read = {
            column for name in baseline.totals.scores for column in baseline[name].target_columns
        }
        targets = sorted(read.intersection(self.start.data.columns))

        def by_name(samples: Iterable[Sample]) -> Iterator[tuple[str, tuple[int, int]]]:
            names = RowNames(starts)
            for sample in samples:
                name, inputs = names.of(sample)
                yield name, (sample.row, hash((inputs, to_text(pick(sample.data, targets)))))

        known = dict(by_name(each for each in baseline.samples() if each.epoch == 1))
        found = [(new, known[name]) for name, new in by_name(rows) if name in known]
        if not found:
            raise DataError(f"The baseline {baseline.name!r} has none of these rows.")
        return {new[0]: old[0] for new, old in found}, all(new[1] == old[1] for new, old in found)

    def _may_stop(self) -> bool:
        """Whether a sample of the rows can show what `compare` would say of them all."""
        runs = [self.baseline[name] for name in self.baseline.totals.scores]
        shown = self.start.demo_rows or self.baseline.log.start.demo_rows
        mostly_paired = 2 * len(self._partners) >= max(self.baseline.n_rows, len(self._jobs))
        bounded = all(can_stop(r.statistic, r.row_values) and not r.n_not_applicable for r in runs)
        alike = self._same_data and any(run.metric in self.totals.scores for run in runs)
        return bounded and mostly_paired and alike and not shown

    def _note_lost_in_baseline(self) -> None:
        rows = {old: new for new, old in self._partners.items()}
        for sample in self.baseline.samples() if self.baseline.totals.causes else ():
            if sample.row in rows:
                self._note_lost(sample, rows[sample.row])

    def _note_lost(self, sample: Sample, row: int) -> None:
        for name, lost in self._lost.items():
            if is_lost([sample], name):
                lost.add(row)

    def _take(self, units: list[list[int]]) -> Iterator[Job]:
        return (job for unit in units for row in unit for job in self._jobs[row])

    def _tests(self, seen: int, stopping: Stopping) -> Iterator[tuple[PairedTest, float]]:
        """For each metric, the test that `compare` would make now, and the margin."""
        theirs, ours = self.baseline.totals.scores, self.totals.scores
        names = [name for name in ours if name in theirs]
        units = {row: n for n, unit in enumerate(self._units[:seen]) for row in unit}
        for name in names:
            statistic = shared_statistic([theirs[name], ours[name]])
            old, new = (
                list(scores[name].compared().by_row(statistic)) for scores in (theirs, ours)
            )
            rows = [row for row in units if None not in (old[self._partners[row]], new[row])]
            test = PairedTest(
                statistic,
                [old[self._partners[row]] for row in rows],
                take(new, rows),
                [units[row] for row in rows],
                [n for n, row in enumerate(rows) if row in self._lost[name]],
                self.baseline.totals.level(name, names),
                stopping,
            )
            yield test, self.margins.get(name, 0.0)
