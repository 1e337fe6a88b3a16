"""Whether an agent called the tools that it should have."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from strop.runtime.calls.trace import Trace
from strop.runtime.errors import MetricError
from strop.runtime.score import Score
from strop.scoring.columns import need_column
from strop.scoring.metric import Metric
from strop.scoring.rules.rule import CORRECT, show
from strop.scoring.values import decoded, is_empty, pair_off, same, simple
from strop.signatures.field import TARGET
from strop.signatures.record import Prediction, Row
from strop.signatures.signature import Signature

_ARGUMENTS = ("arguments", "args", "kwargs", "input", "parameters")


def metric_tool_calls(
    *,
    ordered: bool = False,
    extra_calls: bool = False,
    extra_arguments: bool = False,
    ignore: str | Iterable[str] = (),
    target: str | None = None,
) -> Metric:
    """Whether the program made the calls that the target column lists, and no others.

    Each is a tool's name, or `{"name": ..., "arguments": {...}}`. `extra_calls` allows other calls,
    and `extra_arguments` other arguments. `ignore` names tools that do not count on either side.

    >>> evaluate(agent, rows, metric_tool_calls(ordered=True, ignore=["search"]))
    """
    if not isinstance(extra_calls, bool):
        raise MetricError("`extra_calls` is True or False. Name tools with ignore=.")
    ignored = [ignore] if isinstance(ignore, str) else sorted(ignore)
    return _ToolCalls(target, ordered, extra_calls, extra_arguments, ignored)


class _Call(NamedTuple):
    name: str
    arguments: Any
    """In an expected call, `None` stands for any."""

    def __str__(self) -> str:
        return self.name + ("" if self.arguments is None else f"({show(self.arguments)})")


@dataclass(frozen=True, repr=False)
class _ToolCalls(Metric):
    field: str | None
    ordered: bool = False
    extra_calls: bool = False
    extra_arguments: bool = False
    ignore: Collection[str] = ()

    name = "metric_tool_calls"
    sees_trace = True
    runs_user_code = False

    async def score(self, prediction: Prediction | None, row: Row, trace: Trace | None) -> Score:
        if prediction is None or trace is None or trace.status == "untraced":
            raise MetricError(
                "The row has no trace, so its tool calls are not known. "
                "For a stored conversation, use strop.score."
            )
        both = _wanted(row[need_column(self.field or TARGET, vars(row))]), _made(trace)
        wanted, made = ([call for call in calls if call.name not in self.ignore] for calls in both)
        pairs = pair_off(wanted, made, self._fits)
        missing = [call for n, call in enumerate(wanted) if n not in pairs]
        others = [call for n, call in enumerate(made) if n not in pairs.values()]
        faults = [self._why_missing(call, others) for call in missing]
        if not self.extra_calls:
            told = {call.name for call in missing}
            faults += [f"Did not expect {call}." for call in others if call.name not in told]
        rest = iter(made)
        in_order = (any(self._fits(call, got) for got in rest) for call in wanted)
        if self.ordered and not missing and not all(in_order):
            orders = (", ".join(call.name for call in calls) for calls in (wanted, made))
            faults.append("Expected the order {}, got {}.".format(*orders))
        return Score(0.0, " ".join(faults[:8])) if faults else CORRECT

    def _fits(self, wanted: _Call, made: _Call) -> bool:
        return wanted.name == made.name and not self._differences(wanted, made)

    def _differences(self, wanted: _Call, made: _Call) -> list[str]:
        want, got = wanted.arguments, made.arguments
        if want is None:
            return []
        if not isinstance(got, Mapping):
            return [f"its arguments were {show(got)}"]
        return [
            f"{name} was {show(got.get(name))}, not {show(want.get(name))}"
            for name in (want if self.extra_arguments else {**want, **got})
            if not same(got.get(name), want.get(name), str)
        ]

    def _why_missing(self, wanted: _Call, others: list[_Call]) -> str:
        near = [self._differences(wanted, call) for call in others if call.name == wanted.name]
        if not near:
            return f"Expected a call of {wanted}."
        return f"In the call of {wanted.name}, {'; '.join(min(near, key=len)[:4])}."

    def targets(self, signature: Signature[Any], columns: Collection[str]) -> dict[str, str | None]:
        return {need_column(self.field or TARGET, columns, signature.inputs): None}

    def identity(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}


def _made(trace: Trace) -> list[_Call]:
    """The tools that ran, and those that a model asked for but that left no event."""
    calls: dict[object, _Call] = {}
    asked: dict[str, list[object]] = {}
    for event in trace.events:
        if event.kind == "tool":
            if asked.get(event.name):
                del calls[asked[event.name].pop(0)]
            calls[object()] = _Call(event.name, event.inputs or {})
        elif event.kind == "model" and event.outputs:
            for call in event.outputs.tool_calls:
                calls[place := object()] = _Call(call.name, decoded(call.arguments or "{}"))
                asked.setdefault(call.name, []).append(place)
    return list(calls.values())


def _wanted(cell: Any) -> list[_Call]:
    cell = decoded(simple(cell))
    calls = []
    for given in [] if is_empty(cell) else cell if isinstance(cell, list) else [cell]:
        call = {"name": given} if isinstance(given, str) else simple(given)
        call = call.get("function", call) if isinstance(call, dict) else None
        if isinstance(call, dict) and isinstance(call.get("name"), str):
            arguments = decoded(next((call[key] for key in _ARGUMENTS if key in call), None))
            unread = arguments is None and call.keys() - {"name", "id", "type", *_ARGUMENTS}
            if isinstance(arguments, dict | None) and not unread:
                calls.append(_Call(call["name"], arguments))
                continue
        raise MetricError(
            f"A call is a name or {{'name': ..., 'arguments': {{...}}}}, not {show(given)}."
        )
    return calls
