"""The lines of a log: a `Start`, a `Sample` for each row and epoch, and an `End`."""

from typing import Any, Literal

import msgspec

from strop.runtime.calls.trace import Event, Trace
from strop.runtime.encoding import digest, salvage, to_text
from strop.runtime.errors import Failure
from strop.runtime.score import Grade, Score, grade_of
from strop.runtime.system.formats import JsonFormat
from strop.runtime.usage import JUDGE, NO_USAGE, SOLVER, USER, Spend, Usage
from strop.stats.sequential import Stopping
from strop.stats.statistic import Formula, Labels

FORMAT, VERSION = "strop.log", 2
LOG_FILE = JsonFormat(FORMAT, VERSION, "a log").kind

RunStatus = Literal["complete", "decided", "partial", "running"]


def points_of(identity: dict[str, Any]) -> tuple[float, ...]:
    """The numbers on a rubric's scale."""
    scale = identity.get("scale")
    listed = scale if isinstance(scale, list) else []
    return tuple(float(x) for x in listed if isinstance(x, int | float))


class MetricInfo(msgspec.Struct, frozen=True):
    name: str
    higher_is_better: bool
    identity: dict[str, Any]
    targets: list[str]
    sees_trace: bool = False
    formula: Formula | None = None
    """Its statistic, if that is not the mean."""

    @property
    def points(self) -> tuple[float, ...]:
        return points_of(self.identity)

    @property
    def is_graded(self) -> bool:
        """A score of 1 is not "correct" where lower is better, or on a scale such as 1 to 5."""
        return self.higher_is_better and all(0 <= x <= 1 for x in self.points)


class ModelInfo(msgspec.Struct, frozen=True):
    name: str
    settings: dict[str, Any]
    identity: str | None
    loaded: str | None = None
    """What its server said that it had loaded, if it is one that can load another model."""


class OutputInfo(msgspec.Struct, frozen=True):
    type: str
    choices: list[Any] | None


class DataInfo(msgspec.Struct, frozen=True):
    name: str
    rows: int
    columns: list[str]
    has_ids: bool
    fingerprint: str


class Start(msgspec.Struct, frozen=True, kw_only=True, tag="start"):
    """What was run. A resumed log has another one where the run went on."""

    format: str = FORMAT
    version: int = VERSION
    name: str
    created: str
    models: list[ModelInfo]
    """The solver's."""
    inputs: list[str]
    outputs: dict[str, OutputInfo]
    """For a user's `Module`, the outputs of its predictors, which it may or may not return."""
    program: dict[str, dict[str, Any]]
    """Its `state()`."""
    data: DataInfo
    epochs: int
    metrics: list[MetricInfo]
    demo_rows: int
    """How many of the rows are among the program's demos."""
    judges: list[ModelInfo] | None = None
    """The models that the metrics say they call."""
    regrades: bool = False
    """Whether the marks on earlier lines are void, as they are being given again."""
    cluster: str | None = None
    """The column whose equal values mark related rows."""
    batch: bool = False
    """Whether it used the batch APIs, and so has their prices."""

    @property
    def model(self) -> str:
        return ", ".join(dict.fromkeys(model.name for model in self.models))


class Judging(msgspec.Struct, frozen=True, gc=False):
    """The model calls behind a mark, according to the trace."""

    models: tuple[tuple[str, str | None], ...]
    """Each one's name, with the digest of its settings if that is known."""
    prompt: str
    """The digest of the first call's instructions."""
    replies: str
    """A digest of all that they said."""

    @classmethod
    def of(cls, events: list[Event]) -> "Judging | None":
        if not (calls := [event for event in events if event.kind == "model"]):
            return None
        models = tuple(dict.fromkeys((call.name, call.settings) for call in calls))
        prompt = calls[0].prompt.digest if calls[0].prompt else ""
        said = sorted(call.outputs.content for call in calls if call.outputs)
        return cls(models, prompt[:8], digest(salvage(said))[:8])


class Mark(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One metric's score for one sample. There is no `value` if the row or the metric failed."""

    value: float | None = None
    feedback: str | None = None
    error: Failure | None = None
    judging: Judging | None = None
    applicable: bool = True
    """If not, there is no `value` either, and nothing failed."""
    parts: dict[str, float | None] | None = None
    """The metric's named scores. One that is `None`, or left out, is not applicable."""
    labels: Labels | None = None
    hint: str | None = None

    @classmethod
    def of(cls, score: Score, judging: Judging | None) -> "Mark":
        value, parts = score.value if score.applicable else None, None
        if score.parts:
            parts = {name: x.value if x.applicable else None for name, x in score.parts.items()}
        return cls(value, score.feedback, None, judging, value is not None, parts, None, score.hint)

    def part(self, name: str) -> "Mark":
        """The mark for one of the named scores. A failure is a failure of each."""
        if self.value is None and self.applicable:
            return self
        value = (self.parts or {}).get(name)
        return Mark(value, self.feedback, None, self.judging, value is not None)

    def grade(self, is_graded: bool) -> Grade | None:
        """Where a metric's scores are not grades, only a failure has one."""
        if self.value is None:
            return "I" if self.applicable else None
        return grade_of(self.value) if is_graded else None


class Sample(msgspec.Struct, omit_defaults=True, tag="sample"):
    """One row in one epoch. `row` counts from 0, and `key` stands for its inputs.

    `marks` is empty until it is scored. Read what its calls used from `spend`.
    """

    row: int
    epoch: int
    id: int | str
    key: str
    data: dict[str, Any]
    outputs: dict[str, Any] | None = None
    types: dict[str, str] = {}
    """The type of each output that JSON does not give back as it was."""
    error: Failure | None = None
    marks: dict[str, Mark] = {}
    usage: Usage = NO_USAGE
    spent: Usage = NO_USAGE
    judge_usage: Usage = NO_USAGE
    judge_spent: Usage = NO_USAGE
    user_usage: Usage = NO_USAGE
    user_spent: Usage = NO_USAGE
    replayed: bool = False
    """Whether the whole answer came from the cache."""
    latency_ms: float | None = None
    tool_errors: tuple[str, ...] = ()
    """What each of the program's tool calls that failed said."""
    escalated: bool | None = None
    """Whether a cascade called its strong program, if there was a cascade."""
    redacted: bool = False
    """Whether a key was taken out of its line, which therefore cannot be scored again."""

    def mark(self, name: str | None) -> Mark | None:
        """The mark of a metric, or for `metric.name`, of one of its named scores."""
        if name is None or name in self.marks:
            return self.marks.get(name or "")
        metric = max((each for each in self.marks if name.startswith(f"{each}.")), default=None)
        return None if metric is None else self.marks[metric].part(name[len(metric) + 1 :])

    @property
    def failure(self) -> Failure | None:
        """Why the program failed, or else why the first metric to fail did."""
        if self.error:
            return self.error
        for mark in self.marks.values():
            if mark.error:
                return mark.error
        return None

    @property
    def provider_failed(self) -> bool:
        """Whether it was lost to the provider, and so says nothing of the program."""
        failures = [self.error] if self.error else [mark.error for mark in self.marks.values()]
        return any(failure and failure.provider_failed for failure in failures)

    @property
    def spend(self) -> dict[str, Spend]:
        """By role. Only the solver is listed even if it made no call."""
        spend = {SOLVER: Spend(self.usage, self.spent)}
        if self.judge_usage.calls or self.judge_spent.calls:
            spend[JUDGE] = Spend(self.judge_usage, self.judge_spent)
        if self.user_usage.calls or self.user_spent.calls:
            spend[USER] = Spend(self.user_usage, self.user_spent)
        return spend

    @property
    def result(self) -> Any:
        """The bare value of a single output, else all the outputs as JSON."""
        if self.outputs is None:
            return None
        return (
            next(iter(self.outputs.values())) if len(self.outputs) == 1 else to_text(self.outputs)
        )


class TracedSample(Sample, tag="sample"):
    """A sample with its calls, which are most of a log and so are read only when asked for."""

    events: list[Event] = []
    judge_events: list[Event] = []
    user_events: list[Event] = []
    turns: list[tuple[int, Any]] = []
    """Only in a log's line: each turn of the events' conversations, after the index of the last."""

    @property
    def all_events(self) -> list[Event]:
        return [*self.events, *self.user_events, *self.judge_events]

    @property
    def trace(self) -> Trace:
        others = self.judge_events, self.user_events
        return Trace(self.events, self.latency_ms, self.error, self.row + 1, self.epoch, *others)


class Shared(msgspec.Struct, frozen=True, tag="shared"):
    """A prompt, message or attachment that other lines refer to by its digest."""

    digest: str
    value: Any


class End(msgspec.Struct, frozen=True, tag="end"):
    ended: str
    stopped: str | None
    """Why the run did not reach its last row."""
    abandoned: Usage = NO_USAGE
    """What was spent on rows that were stopped before they had an answer."""
    resent: int = 0
    """How many requests were sent again after a fault."""
    stopping: Stopping | None = None
    """If the run was looked at against a baseline as it went."""
    called: list[str] | None = None
    """The models that the program called, if it has no predictor that would say so beforehand."""
    unsent: list[str] = []
    """The paths of an app's prompts that were in no request."""
