"""Our programs and metrics in an Inspect task, and Inspect's scorers in our runs."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from strop.data.dataset import Dataset
from strop.interop.inspect import format as as_json
from strop.interop.inspect.format import NO_MODEL
from strop.interop.inspect.metric import InspectScorer
from strop.interop.inspect.models import FromInspect
from strop.interop.inspect.transcript import GRADER
from strop.models.defaults import as_model
from strop.models.protocol import Model
from strop.programs.module import Module
from strop.runtime.calls.scope import scoped
from strop.runtime.calls.trace import Branch, Recorder, Trace
from strop.runtime.checks import name_of
from strop.runtime.encoding import digest, salvage
from strop.runtime.errors import CallError, ConfigError, DataError, Failure, InputError, MetricError
from strop.runtime.messages import Message
from strop.runtime.score import Score
from strop.runtime.system.extras import needs_extra
from strop.scoring.custom import MetricLike, to_metric
from strop.scoring.metric import Metric
from strop.signatures.field import TARGET
from strop.signatures.media import Document, History, Image
from strop.signatures.record import Prediction, Row, fields_of, row_with_inputs
from strop.signatures.signature import Signature, as_prediction
from strop.stats.mean import Mean
from strop.stats.scale import Scale

with needs_extra("inspect", "The bridge to Inspect"):
    from inspect_ai import scorer as theirs
    from inspect_ai._util._async import is_callable_coroutine
    from inspect_ai._util.registry import is_registry_object, registry_params
    from inspect_ai.model import ModelOutput, get_model
    from inspect_ai.solver import Generate, Solver, TaskState, solver
    from inspect_ai.util import registry_info

_FAILURE = "failure"


@dataclass(frozen=True)
class _Answer:
    """What our solver hands to our scorer, which Inspect's state could hold only as JSON."""

    output: ModelOutput
    inputs: dict[str, Any]
    prediction: Prediction | None
    trace: Trace


_answers: WeakKeyDictionary[TaskState, _Answer] = WeakKeyDictionary()


def as_inspect_solver(program: Module, *, llm: Model | str | None = None) -> Solver:
    """A program as an Inspect solver. Its predictors use their own model, `llm`, or the task's.

    Inputs come from the sample's metadata, by name. The one that is left gets the sample's input.

    >>> inspect_ai.Task(dataset, as_inspect_solver(triage), inspect_ai.scorer.match())
    """
    if not isinstance(program, Module):
        raise ConfigError(f"as_inspect_solver takes a module, not a {type(program).__name__}.")
    given = None if llm is None else as_model(llm)

    async def solve(state: TaskState, generate: Generate) -> TaskState:
        inputs = _inputs(program.interface, state)
        recorder, branch = Recorder(), Branch()
        prediction = failure = None
        with scoped(recorder=recorder, branch=branch, **_model_scope(given, role=None)):
            try:
                prediction = as_prediction(await program.acall(**inputs))
            except CallError as error:  # as an error of Inspect's, it would leave the denominator
                failure = Failure.of(error)
        answer = "" if prediction is None else as_json.completion(prediction)
        state.output = ModelOutput.from_content(str(state.model), answer)
        state.output.error = str(failure) if failure else None
        state.output.metadata = {
            "strop": {
                "inputs": salvage(inputs),
                "outputs": salvage(prediction),
                _FAILURE: salvage(failure),
            }
        }
        state.messages.append(state.output.message)
        trace = Trace(recorder.events, branch.clock, failure, state.sample_id, state.epoch)
        _answers[state] = _Answer(state.output, inputs, prediction, trace)
        return state

    return solver("program")(lambda: solve)()


def as_inspect_scorer(metric: MetricLike, *, output: str = "answer") -> theirs.Scorer:
    """A metric as an Inspect scorer. A judge with no model uses the task's grader.

    `expected` has the sample's metadata, its inputs and `target`. After a solver that is not a
    strop program, `prediction` has one field, named by `output`, with the completion.

    >>> inspect_ai.Task(dataset, generate(), as_inspect_scorer(strop.detect_match()))
    """
    ours = to_metric(metric)
    if ours.__formula__:
        raise MetricError(
            f"{ours.name} is not a mean over rows, so it cannot be an Inspect scorer."
        )

    async def score(state: TaskState, target: theirs.Target) -> theirs.Score:
        answer = _answer(state, output)
        prediction, failure = answer.prediction, answer.trace.error
        row = _expected(ours, answer, state, target)
        if prediction is not None or ours.sees_trace:
            trace = answer.trace if ours.sees_trace else None
            try:
                with scoped(recorder=Recorder(), branch=Branch(), **_model_scope(None, GRADER)):
                    got = Score.of(await ours.score(prediction, row, trace))
            except Exception as error:
                if getattr(error, "stops_run", False):
                    raise
                failure = failure or Failure(MetricError.cause, Failure.of(error).message)
            else:
                said = state.output.completion
                return theirs.Score(value=got.value, answer=said, explanation=got.feedback)
        assert failure is not None
        return theirs.Score(value=0.0, explanation=str(failure), metadata={_FAILURE: failure.cause})

    figures = [_mean(ours.higher_is_better), _stderr(ours.higher_is_better)]
    return theirs.scorer(figures, name=ours.name)(lambda: score)()


def as_metric(
    scorer: theirs.Scorer,
    *,
    scorer_chat: Model | str | None = None,
    output: str | None = None,
    target: str | None = None,
    key: str | None = None,
    higher_is_better: bool = True,
) -> Metric:
    """An Inspect scorer as a metric, with C, P and I as 1, 0.5 and 0.

    A model-graded scorer that has no `model=` grades with `scorer_chat`, else the solver's model.
    `key` picks one value where the scorer gives a dict of them.

    >>> evaluate(program, data, as_metric(inspect_ai.scorer.model_graded_fact()), llm=llm)
    """
    if not is_callable_coroutine(scorer):
        raise MetricError(
            f"as_metric takes an Inspect scorer, such as match(), not {scorer!r:.60}. "
            "If that makes one, call it first."
        )
    registered = is_registry_object(scorer)
    origin = registry_info(scorer).name if registered else name_of(scorer)
    options = registry_params(scorer) if registered else {}
    return InspectScorer(
        scorer=scorer,
        name=origin.rpartition("/")[2] + (f".{key}" if key else ""),
        digest=digest([origin, salvage(options), True]),  # as in logs of version 1
        grades=bool(scorer_chat) or ("model_graded" in origin and not options.get("model")),
        llm=None if scorer_chat is None else as_model(scorer_chat),
        output=output,
        field=target,
        key=key,
        higher_is_better=higher_is_better,
    )


def _model_scope(llm: Model | None, role: str | None) -> dict[str, Any]:
    """What to put in scope so that calls go to `llm`, else the task's model if it has one."""
    if llm is None and str(tasks := get_model(role=role)) != NO_MODEL:
        llm = FromInspect(tasks)
    return {"llm": llm} if llm else {}


def _inputs(interface: Signature[Any], state: TaskState) -> dict[str, Any]:
    asked = state.user_prompt
    earlier = state.messages[: state.messages.index(asked)]
    inputs: dict[str, Any] = {}
    for name, field in interface.inputs.items():
        kind = "image" if field.core is Image else "document" if field.core is Document else None
        files = [getattr(part, part.type) for part in asked.content_list if part.type == kind]
        if name in state.metadata:
            inputs[name] = state.metadata[name]
        elif name == "choices" and state.choices:
            inputs[name] = [choice.value for choice in state.choices]
        elif field.core is History:
            spoken = (turn for turn in earlier if turn.role in ("user", "assistant"))
            inputs[name] = History(Message(turn.role, turn.text) for turn in spoken)
        elif files:
            inputs[name] = files[0]
    left = [name for name in interface.inputs if name not in inputs]
    needed = [name for name in left if interface.inputs[name].required]
    if len(needed) > 1:
        raise InputError(
            f"The sample's input can fill only one of {', '.join(needed)}. Put the others in its "
            f"metadata (found: {', '.join(state.metadata) or 'none'})."
        )
    return inputs | dict.fromkeys(needed or left[:1] * (not inputs), asked.text)


def _answer(state: TaskState, output: str) -> _Answer:
    """The answer as our solver left it, else as a log keeps it, else as any solver gives it."""
    if (live := _answers.get(state)) and live.output is state.output:
        return live
    plain = {"inputs": {"input": state.input_text}, "outputs": {output: state.output.completion}}
    kept = (state.output.metadata or {}).get("strop", plain)
    failure = Failure(**kept[_FAILURE]) if kept.get(_FAILURE) else None
    trace = Trace([], None, failure, state.sample_id, state.epoch)
    prediction = None if failure else Prediction(kept["outputs"])
    return _Answer(state.output, kept["inputs"], prediction, trace)


def _expected(metric: Metric, answer: _Answer, state: TaskState, target: theirs.Target) -> Row:
    label: Any = target[0] if len(target) == 1 else list(target)
    if label and (fields := fields_of(answer.prediction)):
        # Inspect's targets are text, so they are read as a CSV file's would be.
        try:
            (example,) = Dataset([{TARGET: label}], Signature({}, fields))
            label = example.row[TARGET]
        except DataError:
            pass
    labels = dict.fromkeys([metric.field or TARGET, TARGET], label) if label != "" else {}
    cells = {"id": state.sample_id, **labels, **state.metadata, **answer.inputs}
    return row_with_inputs(
        cells | ({TARGET: label} if labels else {}), dict.fromkeys(answer.inputs)
    )


def _row_means(scores: list[theirs.SampleScore], higher_is_better: bool) -> list[float]:
    """Each sample's mean over its epochs, with a failure as the worst score seen."""
    values = [
        None if _FAILURE in (each.score.metadata or {}) else each.score.as_float()
        for each in scores
    ]
    mean = Mean(Scale(higher_is_better).including(values))
    rows = defaultdict(list)
    for each, value in zip(scores, values, strict=True):
        rows[each.sample_id].append(value)
    return list(map(mean.row, rows.values()))


@theirs.metric("mean", scores="unreduced")
def _mean(higher_is_better: bool) -> theirs.Metric:
    def mean(scores: list[theirs.SampleScore]) -> float:
        return Mean().estimate(_row_means(scores, higher_is_better))

    return mean


@theirs.metric("stderr", scores="unreduced")
def _stderr(higher_is_better: bool) -> theirs.Metric:
    def stderr(scores: list[theirs.SampleScore]) -> float:
        return as_json.stderr(_row_means(scores, higher_is_better))

    return stderr
