"""Passing or failing a test or a CI job on a comparison."""

from abc import abstractmethod
from typing import Literal

from strop.display.report import Reported
from strop.runtime.errors import CheckError
from strop.stats.paired import Verdict

Gate = Literal["worse", "not-better"]
CANNOT_TELL = "The runs cannot be judged as they are."


def fails(gate: Gate, verdict: Verdict) -> bool:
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
