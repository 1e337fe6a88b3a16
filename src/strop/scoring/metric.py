"""The one contract that every scorer and metric meets."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any

from strop.models.protocol import Model
from strop.runtime.calls.trace import Trace
from strop.runtime.concurrency.bridge import run_sync
from strop.runtime.errors import MetricError
from strop.runtime.score import Score as Score
from strop.signatures.record import Prediction, Row
from strop.signatures.signature import Signature, as_prediction
from strop.stats.statistic import Formula, Labels


class Metric(ABC):
    """A metric, with what a run needs to know of it. Any function will do in place of one.

    A subclass sets `name`, and writes `score` and `identity`. The rest is optional.
    """

    name: str
    higher_is_better: bool = True
    field: str | None = None
    """The column that holds the label, if the user named one."""
    sees_trace: bool = False
    """Whether it is given the trace, and so also the rows that failed."""
    runs_user_code: bool = True
    """Whether it may call models that `judges` does not list."""
    __formula__: Formula | None = None
    """Its statistic, if that is not the mean. It is computed from the `__labels__`."""

    @abstractmethod
    async def score(self, prediction: Prediction | None, row: Row, trace: Trace | None) -> Score:
        """Score one answer. Only a metric that `sees_trace` gets `None` or a trace."""

    @abstractmethod
    def identity(self) -> dict[str, Any]:
        """JSON that differs whenever the metric might score differently. It is logged."""

    def targets(self, signature: Signature[Any], columns: Collection[str]) -> dict[str, str | None]:
        """The columns it needs filled, each with the output it is compared to, if that is known.

        Raises a `StropError` if it cannot work on this program and these columns.
        """
        return {}

    def judges(self) -> list[Model | None]:
        """The models it calls, with `None` for the solver's."""
        return []

    def with_judge(self, model: Model) -> "Metric":
        """This metric, with `model` wherever it would have used the solver's."""
        return self

    def __labels__(
        self, signature: Signature[Any], row: Row, prediction: Prediction | None
    ) -> Labels:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<Metric {self.name}>"

    def __call__(self, prediction: Any, expected: Any, program_trace: Trace | None = None) -> Score:
        return run_sync(self.acall(prediction, expected, program_trace))

    async def acall(
        self, prediction: Any, expected: Any, program_trace: Trace | None = None
    ) -> Score:
        arguments = arguments_for(self, prediction, expected, program_trace)
        return Score.of(await self.score(*arguments))


def arguments_for(
    metric: Metric, prediction: Any, expected: Any, trace: Trace | None
) -> tuple[Prediction | None, Row, Trace | None]:
    """What `score` takes, from what a user passed in a direct call."""
    if metric.sees_trace and trace is None:
        raise MetricError(
            f"{metric.name} needs a trace. Use it in evaluate, Task or compile, "
            "or pass program_trace=."
        )
    if not isinstance(expected, Mapping):
        raise MetricError(
            f"`expected` is a whole row, such as {{'target': {expected!r:.40}}}, "
            f"not a {type(expected).__name__}."
        )
    row = expected if isinstance(expected, Row) else Row(expected)
    failed = prediction is None and metric.sees_trace
    return None if failed else as_prediction(prediction), row, trace


def check_metric(metric: Metric) -> Metric:
    """Refuse a subclass that has put one of the contract's names to another use."""
    kinds: dict[str, Any] = {"name": str, "field": str | None, "sees_trace": bool}
    misused = [name for name in kinds if not isinstance(getattr(metric, name, None), kinds[name])]
    for name in ("score", "identity", "targets", "judges", "with_judge", "acall"):
        arguments = list(inspect.signature(getattr(Metric, name)).parameters)[1:]
        try:
            inspect.signature(getattr(metric, name)).bind(*arguments)
        except TypeError:
            misused.append(name)
    if not inspect.iscoroutinefunction(metric.score):
        misused.append("score")
    if misused:
        raise MetricError(
            f"{type(metric).__name__}.{misused[0]} is not what strop expects of a metric's "
            f"`{misused[0]}`: see help(strop.Metric). If it is for your own use, rename it."
        )
    return metric
