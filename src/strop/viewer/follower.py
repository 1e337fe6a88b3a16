"""One log, read a piece at a time as it grows, with its totals kept up to date."""

import contextlib
import itertools
import math
import os
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from strop.evaluation.confusion import FAILED, Labelling
from strop.evaluation.result import Evaluation
from strop.log.reader import MISSING, Log, read_start
from strop.log.records import Sample
from strop.log.totals import Totals
from strop.runtime.encoding import digest
from strop.runtime.errors import DataError, StropError
from strop.runtime.usage import SOLVER, Spend
from strop.viewer.figures import estimate_text, money, score_text, spend_data

PIECE = 5_000
"""How many samples are read at once, which keeps every request short."""


class Piece(NamedTuple):
    """Some samples, and for each confusion matrix, the cell that each is in."""

    positions: list[int]
    samples: list[Sample]
    cells: dict[str, list[tuple[str, str]]]


class Follower:
    """Each line is read once. Only a resumed run, which replaces samples, is counted afresh."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.log = Log(path, read_start(path))
        self.caught_up = False
        """Whether the last look reached the end of the file."""
        self._was_running = False
        self._birth = time.monotonic_ns()
        self._opened_with = self._opening()
        self._summary: tuple[tuple[int, bool], dict[str, Any]] | None = None
        self._begin_count()

    @property
    def edition(self) -> str:
        """Changes when the samples read so far may no longer stand, as when a run is resumed."""
        return f"{self._birth} {self.log.start.created} {digest(self.log.start.metrics)}"

    def is_replaced(self) -> bool:
        """Whether the file is no longer what has been read, with perhaps more at its end."""
        return self.path.stat().st_size < self.log.size or self._opening() != self._opened_with

    def advance(self) -> Piece:
        """Read and count the next piece."""
        # Asked first, or a run that ended just after the reading would look cut off.
        self._was_running = self.log.is_being_written()
        piece = self._take(self.log.follow())
        self.caught_up = len(piece.samples) < PIECE
        if self.log.start == self._counted_for:
            self._count(piece)
        return piece

    def since(self, offset: int) -> tuple[Piece, int, bool]:
        """A piece of the samples from a byte offset on, the next offset, and if more are there."""
        offsets = self.log.offsets
        if offset >= self.log.size:
            return self.advance(), self.log.size, not self.caught_up
        known = (position for position, at in enumerate(offsets) if at >= offset)
        positions = sorted(known, key=offsets.__getitem__)
        following = offsets[positions[PIECE]] if len(positions) > PIECE else self.log.size
        return self._take(self.log.read_samples(Sample, positions[:PIECE])), following, True

    def catch_up(self) -> None:
        self.advance()
        while not self.caught_up:
            self.advance()

    def evaluation(self) -> Evaluation:
        """The run as far as it has been read."""
        log = self.log
        present = len(log.offsets) - log.offsets.count(MISSING)
        if log.start != self._counted_for or present != self._totals.answered:
            self._begin_count()
            samples = log.read_samples(Sample)
            while (piece := self._take(samples)).samples:
                self._count(piece)
        evaluation = Evaluation(log)
        evaluation.totals = self._totals.snapshot(log.abandoned)
        if self._was_running and not log.end:
            evaluation.status = "running"
        return evaluation

    def summary(self) -> dict[str, Any] | None:
        """The totals as JSON data, or `None` until the log has been read to its end."""
        if self.caught_up:
            state = (self.log.size, self._was_running)
            if not self._summary or self._summary[0] != state:
                self._summary = state, self._summarize()
        return self._summary[1] if self._summary else None

    def confusion(self) -> Iterator[dict[str, Any]]:
        """The matrix of each closed-choice output whose labels the data has."""
        for labelling in self._labellings:
            with contextlib.suppress(DataError):
                matrix = labelling.matrix(self._cells[labelling.output])
                yield {  # as lists, because JavaScript reorders keys that look like numbers
                    "output": matrix.output,
                    "labels": list(matrix.counts),
                    "failed": FAILED,
                    "counts": [list(row.values()) for row in matrix.counts.values()],
                    "precision": list(matrix.precision.values()),
                    "recall": list(matrix.recall.values()),
                }

    def _opening(self) -> tuple[int, bytes]:
        with self.log.open() as file:
            return os.fstat(file.fileno()).st_ino, file.readline(512)

    def _summarize(self) -> dict[str, Any]:
        evaluation = self.evaluation()
        data = evaluation.to_dict()
        # Pages are shared, and the user's folders are not part of them.
        del data["log_path"], data["data"]
        for metric, score in data["scores"].items():
            run = evaluation[metric]
            worst = run.statistic.scale.worst
            score |= estimate_text(run.mean_score, run.ci)
            score["flattered"] = run.flattered
            score["worst"] = None if math.isnan(worst) else score_text(worst)
        spend, answered = evaluation.totals.spend, evaluation.totals.answered
        return data | {
            "usage": spend_data(sum(spend.values(), Spend())),
            "roles": {role: spend_data(each) for role, each in spend.items()},
            "per_thousand": money(spend[SOLVER].used.cost, 1000 / max(1, answered)),
            "answered": answered,
            "damaged": self.log.damaged,
        }

    def _begin_count(self) -> None:
        self._counted_for = self.log.start
        self._totals = Totals.empty(self.log.start)
        self._cells: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        self._labellings: list[Labelling] = []
        for output in self.log.start.outputs:
            with contextlib.suppress(StropError):  # most outputs are not a closed choice
                self._labellings.append(Labelling.of(Evaluation(self.log), output))

    def _take(self, source: Iterator[tuple[int, Sample]]) -> Piece:
        found = list(itertools.islice(source, PIECE))
        samples = [sample for _, sample in found]
        cells = {each.output: list(map(each.cell, samples)) for each in self._labellings}
        return Piece([position for position, _ in found], samples, cells)

    def _count(self, piece: Piece) -> None:
        for position, sample in zip(piece.positions, piece.samples, strict=True):
            self._totals.add(position, sample)
        for output, cells in piece.cells.items():
            self._cells[output].update(cells)
