"""Users' functions as metrics, and metrics made from other metrics."""

import inspect
import math
import numbers
import operator
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, Literal

from strop.models.protocol import Model
from strop.runtime.calls.trace import Trace
from strop.runtime.checks import name_of
from strop.runtime.concurrency.bridge import call_user, run_sync
from strop.runtime.errors import MetricError
from strop.runtime.score import Score
from strop.scoring.columns import need_column
from strop.scoring.metric import Metric, arguments_for, check_metric
from strop.signatures.field import answer_names
from strop.signatures.record import Prediction, Row
from strop.signatures.signature import Signature
from strop.stats.statistic import Labels

MetricLike = Metric | Callable[..., Any]

_TRACE = "program_trace"
_COMPARISONS = {
    ">=": operator.ge,
    ">": operator.gt,
    "<=": operator.le,
    "<": operator.lt,
    "==": operator.eq,
}


def to_metric(given: MetricLike) -> Metric:
    """A metric as it is, or a function `(prediction, expected)` as a metric."""
    return check_metric(given) if isinstance(given, Metric) else metric_custom(given)


def metric_custom(
    fn: MetricLike,
    name: str | None = None,
    *,
    field: str | None = None,
    higher_is_better: bool | None = None,
) -> Metric:
    """Give a function or a metric a name, a direction or a label column.

    Any function `(prediction, expected)` is a metric without this.

    >>> metric_custom(lambda p, e: abs(p.price - e.target), "error", higher_is_better=False)
    """
    return _wrap(fn, name, field, higher_is_better, sees_trace=False)


def metric_with_feedback(
    fn: MetricLike,
    field: str | None = None,
    *,
    name: str | None = None,
    higher_is_better: bool | None = None,
) -> Metric:
    """A metric whose function also says what went wrong, for optimizers that reflect on it.

    >>> metric_with_feedback(lambda p, e: Score(p.city == e.city, f"It is {e.city}."), "city")
    """
    return _wrap(fn, name, field, higher_is_better, sees_trace=False)


def metric_with_trace(
    fn: Callable[..., Any],
    field: str | None = None,
    *,
    name: str | None = None,
    higher_is_better: bool | None = None,
) -> Metric:
    """A metric of `fn(prediction, expected, program_trace)`, which also sees the rows that failed.

    A parameter named `program_trace` gets the trace; otherwise the third does. `field` names the
    label column.

    >>> def frugal(prediction, expected, program_trace):
    ...     tokens = program_trace.metadata.total_tokens or 0
    ...     return (prediction.answer == expected.answer) - min(tokens / 10_000, 0.1)
    >>> metric_with_trace(frugal, field="answer")
    """
    return _wrap(fn, name, field, higher_is_better, sees_trace=True)


def metric_threshold(
    metric: MetricLike,
    threshold: float = 0.5,
    comparison: Literal[">=", ">", "<=", "<", "=="] | None = None,
    *,
    name: str | None = None,
    higher_is_better: bool = True,
) -> Metric:
    """1 where `metric` is at least as good as `threshold`, else 0.

    That is `>=`, or `<=` where lower is better, unless `comparison` says otherwise.

    >>> metric_threshold(metric_f1(), 0.8)
    """
    inner = to_metric(metric)
    if not isinstance(threshold, numbers.Real) or not math.isfinite(threshold):
        raise MetricError(f"A threshold is a finite number, not {threshold!r:.40}.")
    comparison = comparison or (">=" if inner.higher_is_better else "<=")
    if comparison not in _COMPARISONS:
        raise MetricError(f"`comparison` is one of {', '.join(_COMPARISONS)}, not {comparison!r}.")
    return _Threshold(
        inner=inner,
        name=name or f"{inner.name}{comparison}{float(threshold):g}",
        field=inner.field,
        higher_is_better=higher_is_better,
        sees_trace=inner.sees_trace,
        runs_user_code=inner.runs_user_code,
        threshold=float(threshold),
        comparison=comparison,
    )


@dataclass(frozen=True, kw_only=True, repr=False)
class _Labelled(Metric):
    """A metric whose name, direction and label column the user chose."""

    name: str
    field: str | None
    higher_is_better: bool
    sees_trace: bool

    def targets(self, signature: Signature[Any], columns: Collection[str]) -> dict[str, str | None]:
        if (field := self.field) is None:
            return {}
        need_column(field, columns, signature.inputs, keyword="field")
        answers = [field] if field in signature.outputs else answer_names(signature.outputs)
        return {field: answers[0] if len(answers) == 1 else None}


@dataclass(frozen=True, kw_only=True, repr=False)
class _Function(_Labelled):
    function: Callable[..., Any]
    trace_by_name: bool

    async def score(self, prediction: Prediction | None, row: Row, trace: Trace | None) -> Score:
        args, kwargs = self._call(prediction, row, trace)
        return Score.of(await call_user(self.function, *args, **kwargs))

    def __call__(self, prediction: Any, expected: Any, program_trace: Trace | None = None) -> Score:
        # A sync function runs right here, so that an async metric can call this one.
        args, kwargs = self._call(*arguments_for(self, prediction, expected, program_trace))
        result = self.function(*args, **kwargs)
        return Score.of(run_sync(_awaited(result)) if inspect.isawaitable(result) else result)

    def _call(
        self, prediction: Prediction | None, row: Row, trace: Trace | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if self.trace_by_name:
            return (prediction, row), {_TRACE: trace}
        return (prediction, row, trace) if self.sees_trace else (prediction, row), {}

    def identity(self) -> dict[str, Any]:
        return {
            "function": name_of(self.function, "__qualname__"),
            "higher_is_better": self.higher_is_better,
            "sees_trace": self.sees_trace,
        }


@dataclass(frozen=True, kw_only=True, repr=False)
class _Relabelled(_Labelled):
    """Another metric's scores, under this one's name and direction."""

    inner: Metric
    runs_user_code: bool

    def __post_init__(self) -> None:
        if (formula := self.inner.__formula__) is None:
            return
        if isinstance(self, _Threshold) or self.higher_is_better != self.inner.higher_is_better:
            raise MetricError(
                f"{self.inner.name} is a figure over all the rows, so it can only be renamed. "
                "To require a score of it, use assert_score."
            )
        vars(self)["__formula__"] = formula

    def __labels__(
        self, signature: Signature[Any], row: Row, prediction: Prediction | None
    ) -> Labels:
        return self.inner.__labels__(signature, row, prediction)

    async def score(self, prediction: Prediction | None, row: Row, trace: Trace | None) -> Score:
        return self._convert(Score.of(await self.inner.score(prediction, row, trace)))

    def __call__(self, prediction: Any, expected: Any, program_trace: Trace | None = None) -> Score:
        return self._convert(self.inner(prediction, expected, program_trace))

    def _convert(self, score: Score) -> Score:
        return score

    def identity(self) -> dict[str, Any]:
        if self.higher_is_better == self.inner.higher_is_better:
            return self.inner.identity()
        return {"of": self.inner.identity(), "higher_is_better": self.higher_is_better}

    def targets(self, signature: Signature[Any], columns: Collection[str]) -> dict[str, str | None]:
        needed = self.inner.targets(signature, columns)
        return super().targets(signature, columns) | needed

    def judges(self) -> list[Model | None]:
        return self.inner.judges()

    def with_judge(self, model: Model) -> Metric:
        return replace(self, inner=self.inner.with_judge(model))


@dataclass(frozen=True, kw_only=True, repr=False)
class _Threshold(_Relabelled):
    threshold: float
    comparison: str

    def _convert(self, score: Score) -> Score:
        if not score.applicable:
            return score
        # An F1 of 4/5 must reach 0.8, whichever way its last bit was rounded.
        level = math.isclose(score.value, self.threshold, rel_tol=1e-14)
        passed = _COMPARISONS[self.comparison](
            self.threshold if level else score.value, self.threshold
        )
        needs = f"{self.inner.name} is {score.value:g}; a pass is {self.comparison}"
        return Score(passed, f"{needs} {self.threshold:g}. {score.feedback or ''}".rstrip())

    def identity(self) -> dict[str, Any]:
        return {
            "of": self.inner.identity(),
            "passes": f"{self.comparison} {self.threshold!r}",
            "higher_is_better": self.higher_is_better,
        }


async def _awaited(result: Awaitable[Any]) -> Any:
    return await result


def _wrap(
    given: MetricLike,
    name: str | None,
    field: str | None,
    higher_is_better: bool | None,
    sees_trace: bool,
) -> Metric:
    if higher_is_better is None:
        higher_is_better = bool(getattr(given, "higher_is_better", True))
    if field is not None and not isinstance(field, str):
        raise MetricError(f"`field` is the name of a column, not {field!r:.40}.")
    if isinstance(given, Metric):
        return _Relabelled(
            inner=check_metric(given),
            name=name or given.name,
            field=field or given.field,
            higher_is_better=higher_is_better,
            sees_trace=given.sees_trace,
            runs_user_code=given.runs_user_code,
        )
    trace_by_name = _check_parameters(given, sees_trace)
    return _Function(
        function=given,
        trace_by_name=trace_by_name,
        name=name or name_of(given).replace("<lambda>", "metric"),
        field=field,
        higher_is_better=higher_is_better,
        sees_trace=sees_trace,
    )


def _check_parameters(function: object, sees_trace: bool) -> bool:
    """Refuse what cannot be called as a metric. Says whether the trace is passed by name."""
    wanted = f"(prediction, expected{', program_trace' * sees_trace})"
    if not callable(function):
        raise MetricError(
            f"A metric is a function {wanted} or a built-in such as strop.detect_match(), "
            f"not {function!r:.60}."
        )
    name = name_of(function)
    try:
        # A decorator's own parameters count, unless it only passes them on.
        declared = inspect.signature(function, follow_wrapped=False)
        if all(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in declared.parameters.values()):
            declared = inspect.signature(function)
    except ValueError:  # written in C
        return False
    returned = declared.return_annotation
    makes_one = returned == "Metric" or (inspect.isclass(returned) and issubclass(returned, Metric))
    if isinstance(function, type) or makes_one:
        raise MetricError(f"{name} makes a metric. Call it: pass {name}(), not {name}.")

    names = list(declared.parameters)
    if names[1:2] in (["pred"], ["prediction"]) and names[0] in ("example", "gold", "expected"):
        raise MetricError(
            f"{name} takes ({names[0]}, {names[1]}), but a metric is called as {wanted}. "
            "Swap the two."
        )
    trace = declared.parameters.get(_TRACE)
    by_name = bool(
        sees_trace and trace and trace.kind in (trace.POSITIONAL_OR_KEYWORD, trace.KEYWORD_ONLY)
    )
    try:
        if by_name:
            declared.bind(None, None, **{_TRACE: None})
        else:
            declared.bind(*[None] * (2 + sees_trace))
    except TypeError as error:
        wants_trace = not sees_trace and (trace or "trace" in names)
        fix = (
            "For the trace, wrap it in strop.metric_with_trace."
            if wants_trace
            else "Any other parameter needs a default."
        )
        raise MetricError(
            f"{name}({', '.join(names)}) cannot be called as {wanted}: {error}. {fix}"
        ) from None
    return by_name
