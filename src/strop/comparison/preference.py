"""Which of two runs' answers a judge prefers, when it sees them side by side."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace as changed
from typing import Any, Literal, Unpack

from msgspec.structs import replace

from strop.comparison.compare import Comparable, as_evaluation, compare
from strop.comparison.comparison import Comparison
from strop.display.report import Report
from strop.engine.options import RunOptions, check_options, lists_options
from strop.evaluation.evaluate import aevaluate
from strop.evaluation.result import Evaluation
from strop.log.reader import Log
from strop.log.records import Judging, Mark, MetricInfo, Sample, TracedSample
from strop.log.writer import LogWriter
from strop.models.protocol import Model
from strop.programs.module import Module
from strop.runtime.concurrency.bridge import call_user, run_sync
from strop.runtime.errors import ConfigError, DataError
from strop.runtime.usage import NO_USAGE
from strop.scoring.judges.case import logged_row, readable, tagged, task_of, with_transcripts
from strop.scoring.judges.judge import REASONS, Grader, make_grader
from strop.signatures.field import Field, answer_of
from strop.signatures.record import Prediction, Row

_STANDARD = (
    "You compare two submissions to a task by a criterion. Neither their order nor their length "
    "makes one better. Call it a tie only if the criterion cannot tell them apart."
)
_ASK = "In your reasoning, say how each submission meets the criterion, and then which does better."
_METRIC = "preferred"
_WORTH = {"a": 0.0, "tie": 0.5, "b": 1.0}


class PreferOptions(RunOptions, total=False):
    """What `prefer` takes for the run of its judge."""

    resume: bool | str | os.PathLike[str] | Evaluation | None
    """The judge's log to continue, or true for the newest of this name."""
    batch: bool
    """Whether to use the provider's batch API."""


class SideBySide(Module):
    """Asks in both orders, since judges favour a position."""

    grader: Grader
    criterion: str

    __saved__ = ("criterion",)

    async def forward(self, task: str, a: str, b: str, attachments: Any = None) -> dict[str, Any]:
        if a == b:
            return {"reasoning": "The answers are the same.", "winner": "tie", "flipped": False}
        answers, winners, reasons = {"a": a, "b": b}, set(), []
        for first, second in (("a", "b"), ("b", "a")):
            parts = {"task": task, "first": answers[first], "second": answers[second]}
            case = tagged(parts | {"criterion": self.criterion})
            graded = await self.grader.acall(case=case, attachments=attachments)
            winners.add({"first": first, "second": second, "tie": "tie"}[graded.verdict])
            reasons.append(f"With {first} first: {graded.reasoning}")
        flipped = len(winners) > 1
        winner = "tie" if flipped else winners.pop()
        return {"reasoning": "\n".join(reasons), "winner": winner, "flipped": flipped}


class Preference(Comparison):
    """A comparison in which each run's score is its share of the wins, with a tie as half.

    `judging` is the judge's own run, with its reasons, cost and log. `flip_rate` is the share of
    the `n_judged` pairs whose verdict changed with their order, which count as ties.
    """

    def __init__(self, comparison: Comparison, judging: Evaluation) -> None:
        vars(self).update(vars(comparison))
        self.judging = judging
        flips = [s.outputs["flipped"] for s in judging.samples() if s.outputs and s.usage.calls]
        self.n_judged, self.n_flipped = len(flips), sum(flips)
        self.flip_rate = self.n_flipped / self.n_judged if flips else None

    def to_dict(self, limit: int | None = None) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("n_judged", "n_flipped", "flip_rate")}
        return super().to_dict(limit) | own | {"judging": self.judging.to_dict()}

    def report(self) -> Report:
        report, share = super().report(), f" ({self.flip_rate or 0:.0%})"
        facts = [
            ("flipped", f"{self.n_flipped:,} of {self.n_judged:,} verdicts{share}, taken as ties"),
            ("judge", str(self.judging.usage)),
            *([("log", str(path))] if (path := self.judging.log_path) else []),
        ]
        return changed(report, facts=[*report.facts, *facts])


@lists_options
def prefer(
    a: Comparable,
    b: Comparable,
    criterion: str,
    *,
    scorer_chat: Model | str | None = None,
    by: str | None = None,
    **options: Unpack[PreferOptions],
) -> Preference:
    """Have a judge choose between two runs' answers to each row, shown in both orders.

    The runs need no scores. An answer beats a failure, and equal answers tie without a call.

    >>> prefer(before, after, "Which is more helpful?", scorer_chat=judge).verdict
    """
    return run_sync(aprefer(a, b, criterion, scorer_chat=scorer_chat, by=by, **options))


@lists_options
async def aprefer(
    a: Comparable,
    b: Comparable,
    criterion: str,
    *,
    scorer_chat: Model | str | None = None,
    by: str | None = None,
    **options: Unpack[PreferOptions],
) -> Preference:
    """`prefer`, on the caller's event loop."""
    check_options(options, PreferOptions, owner="prefer")
    if not (isinstance(criterion, str) and criterion.strip()):
        raise ConfigError(f"The criterion is text, as in 'Which is clearer?': {criterion!r:.60}.")
    cluster = options.pop("cluster", None)  # a column of the runs' data, and not of the judge's
    runs = await call_user(as_evaluation, a), await call_user(as_evaluation, b)
    epochs = min(run.log.start.epochs for run in runs)

    def compared(marks: tuple[Mapping[int, Mark | None], ...]) -> Comparison:
        old, new = (_marked(*each, epochs, criterion) for each in zip(runs, marks, strict=True))
        return compare(old, new, cluster=cluster, by=by)

    # Calling every row a tie pairs the rows, and shows any fault before the judge is paid.
    pairs = await call_user(lambda: list(_pairs(compared(({}, {})), runs, epochs)))
    marks: tuple[dict[int, Mark | None], ...] = {}, {}
    rows, places = [], []
    for (at_a, old), (at_b, new) in pairs:
        if old.outputs is None or new.outputs is None:
            marks[0][at_a] = marks[1][at_b] = Mark(1.0, judging=Judging((), "", "unopposed"))
        else:
            marks[0][at_a] = marks[1][at_b] = None
            places.append((at_a, at_b))
            rows.append(_row(old, new, runs[0], epochs))
    if not rows:
        raise DataError("There is no row that both runs answered, so there is nothing to judge.")

    verdict = Field("verdict", Literal["first", "second", "tie"])
    judge = SideBySide(make_grader(_STANDARD, _ASK, [REASONS, verdict], scorer_chat), criterion)
    options["name"] = options.get("name") or f"{runs[0].name} or {runs[1].name}"
    judging = await aevaluate(judge, rows, {"b preferred": _worth}, **options)
    for sample in judging.samples():
        for side, position in enumerate(places[sample.row]):
            marks[side][position] = _mark(sample, side)
    return Preference(await call_user(compared, marks), judging)


def _worth(prediction: Prediction, expected: Row) -> float:
    return _WORTH[prediction.winner]


def _pairs(tied: Comparison, runs: tuple[Evaluation, ...], epochs: int) -> Iterator[Any]:
    """The two runs' samples of each shared row and epoch, with their positions."""
    if blocks := [note.text for note in tied.pairing.notes if note.blocks]:
        raise DataError(f"The runs' answers cannot be set side by side. {' '.join(blocks)}")
    found = []
    for run, side in zip(runs, tied.sides, strict=True):
        step = run.log.start.epochs
        wanted = [row.index * step + epoch for row in side.rows for epoch in range(epochs)]
        samples = dict(run.log.read_samples(TracedSample, wanted))
        found.append([(at, samples.get(at)) for at in wanted])
    return (pair for pair in zip(*found, strict=True) if pair[0][1] and pair[1][1])


def _row(old: TracedSample, new: TracedSample, run: Evaluation, epochs: int) -> dict[str, Any]:
    task, attachments = task_of(logged_row(old.data, run.log.start.inputs, old.trace))
    a, b = (readable(with_transcripts(answer_of(each.outputs or {}))) for each in (old, new))
    id = f"{old.id}, epoch {old.epoch}" if epochs > 1 else old.id
    # A blank cell would be a missing input.
    a, b = (text if text.strip() else "(nothing)" for text in (a, b))
    return {"id": id, "task": task, "a": a, "b": b, "attachments": attachments or None}


def _mark(judged: Sample, side: int) -> Mark:
    if judged.outputs is None:
        return Mark(error=judged.error and judged.error.in_metric())
    worth = _WORTH[judged.outputs["winner"]]
    # The same answer may win one epoch and lose another, which is no change of scorer.
    judging = Judging((), "", f"pair {judged.row}")
    return Mark(worth if side else 1 - worth, judged.outputs["reasoning"], judging=judging)


def _marked(
    run: Evaluation, marks: Mapping[int, Mark | None], epochs: int, criterion: str
) -> Evaluation:
    """A copy of the run in memory, with these marks. `None` is no mark, and the default a tie."""
    metric = MetricInfo(_METRIC, True, {"criterion": criterion}, [])
    start = replace(run.log.start, epochs=epochs, metrics=[metric])
    writer = LogWriter(Log(None, start), None, start)
    for position, sample in run.log.read_samples(TracedSample):
        mark = Mark() if sample.outputs is None else marks.get(position, Mark(0.5))
        if sample.epoch <= epochs:
            own = {_METRIC: mark} if mark else {}
            writer.append(replace(sample, marks=own, events=[], judge_events=[]))
    writer.close(None, NO_USAGE)
    return Evaluation(writer.log)
