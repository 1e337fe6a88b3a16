"""Assertions for users' tests, whose messages show the rows at fault."""

import heapq
import math
from abc import abstractmethod
from typing import TYPE_CHECKING, Literal

from strop.display.report import Report, Reported, TableSection
from strop.display.text import number
from strop.evaluation import summary
from strop.evaluation.rows import answer_of, pick, scores_of, shown, target_columns
from strop.log.records import Sample
from strop.runtime.errors import StropError

if TYPE_CHECKING:
    from strop.evaluation.result import Evaluation

Gate = Literal["worse", "not-better"]
CANNOT_TELL = "The runs cannot be judged as they are."


class CheckError(StropError, AssertionError):
    """A score or a comparison is not what a test asked for."""


def fails(gate: Gate, verdict: str) -> bool:
    return verdict == "worse" if gate == "worse" else verdict != "better"


class Gated(Reported):
    """A result that a test or a CI job can pass or fail on."""

    @abstractmethod
    def fails(self, gate: Gate) -> bool: ...

    @abstractmethod
    def obstacles(self, gate: Gate) -> list[str]: ...

    def assert_not_worse(self) -> None:
        """Fail a test, showing the report, if a new run is worse or cannot be compared."""
        __tracebackhide__ = True
        self._enforce("worse")

    def assert_better(self) -> None:
        """Fail a test unless every new run is shown to be better."""
        __tracebackhide__ = True
        self._enforce("not-better")

    def _enforce(self, gate: Gate) -> None:
        __tracebackhide__ = True
        if obstacles := self.obstacles(gate):
            raise CheckError(f"{CANNOT_TELL} {' '.join(obstacles)}\n{self}")
        if self.fails(gate):
            raise CheckError(str(self))


def assert_score(evaluation: "Evaluation", limit: float) -> None:
    __tracebackhide__ = True
    higher_is_better, mean = scores_of(evaluation).higher_is_better, evaluation.mean_score
    if evaluation.status != "complete":
        problem = f"The run is {evaluation.status}, so its score proves nothing."
    elif mean is None:
        problem = "No row has a score."
    elif math.isclose(mean, limit) or (mean > limit if higher_is_better else mean < limit):
        return
    else:
        problem = f"The score {number(mean)} is {'below' if higher_is_better else 'above'} {limit}."
    raise CheckError(f"{problem}\n{shortfall(evaluation)}")


def shortfall(evaluation: "Evaluation") -> str:
    """The summary of a run, and its worst samples if it has scores."""
    tables = [] if evaluation.mean_score is None else [_worst(evaluation)]
    return Report(summary.title(evaluation), summary.facts(evaluation), tables).text()


def _worst(evaluation: "Evaluation", most: int = 10) -> TableSection:
    """The worst samples, leaving out any as good as the best unless all of them are."""
    scores, log = scores_of(evaluation), evaluation.log
    sign = 1 if scores.higher_is_better else -1
    counted = {n: x for n in range(evaluation.n_samples) if (x := scores.counted(n)) is not None}
    merit = {n: sign * x for n, x in counted.items()}
    best = max(merit.values(), default=0.0)
    short = [n for n in merit if merit[n] < best] or list(merit)
    targets, rows = target_columns(evaluation), []
    for n, sample in log.read_samples(Sample, heapq.nsmallest(most, short, merit.__getitem__)):
        rows.append(
            [
                f"{sample.id}" + f", epoch {sample.epoch}" * (log.start.epochs > 1),
                shown(pick(sample.data, log.start.inputs)),
                shown(pick(sample.data, targets)),
                shown(answer_of(sample), str(sample.failure or "")),
                f"{counted[n]:.3g}",
            ]
        )
    return TableSection("Worst samples", ["id", "inputs", "target", "output", "score"], rows)
