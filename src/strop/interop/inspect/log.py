"""An evaluation as a `.eval` file, which Inspect reads but is not needed to write."""

import math
import os
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path

from strop.evaluation.result import Evaluation, read_log
from strop.interop.inspect import format as as_json
from strop.interop.inspect.transcript import GRADER, Transcript, conversation, output
from strop.log.records import TracedSample
from strop.log.writer import new_path
from strop.models.wire.schemas import Json
from strop.runtime.calls.scope import log_dir
from strop.runtime.calls.trace import Event
from strop.runtime.encoding import digest, to_json
from strop.runtime.errors import ConfigError, StorageError
from strop.runtime.messages import Message
from strop.runtime.score import GRADES
from strop.runtime.usage import USER, Usage
from strop.signatures.field import TARGET, answer_names

_SUMMARY = ("id", "epoch", "input", "target", "scores", "model_usage", "total_time", "uuid")


def export_inspect(
    evaluation: Evaluation | str | os.PathLike[str], dir: str | os.PathLike[str] | None = None
) -> Path:
    """Write an evaluation, or the one in a log, as a new Inspect log in `dir`, and give its path.

    >>> export_inspect(task.eval(), "inspect-logs")  # then: inspect view --log-dir inspect-logs
    """
    if isinstance(evaluation, str | os.PathLike):
        evaluation = read_log(evaluation)
    if not isinstance(evaluation, Evaluation):
        raise ConfigError(
            "export_inspect takes an evaluation, such as task.eval() gives, or the path of a log, "
            f"not a {type(evaluation).__name__}."
        )
    path = new_path(log_dir(dir), evaluation.name, ".eval")
    try:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            _Export(evaluation, digest(path.name)[:22]).write(archive)
    except BaseException as error:
        path.unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise StorageError(f"Cannot write {path}: {error.strerror}.") from error
        raise
    return path


class _Export:
    def __init__(self, evaluation: Evaluation, id: str) -> None:
        self.evaluation, self.id = evaluation, id
        self.start = start = evaluation.log.start
        self.model = start.models[0].name if start.models else as_json.NO_MODEL
        self.began = datetime.fromisoformat(start.created)
        self.label = next((column for m in start.metrics for column in m.targets), TARGET)
        self.used: defaultdict[str, Usage] = defaultdict(Usage)

    def write(self, archive: zipfile.ZipFile) -> None:
        summaries, ids = [], {}
        for position, sample in self.evaluation.log.read_samples(TracedSample):
            made = self.sample(position, sample)
            archive.writestr(f"samples/{sample.id}_epoch_{sample.epoch}.json", to_json(made))
            summary = {name: made[name] for name in _SUMMARY}
            error = sample.error and str(sample.error)
            summaries.append(to_json(summary | {"error": error, "completed": True}))
            ids[sample.row] = sample.id
        archive.writestr("summaries.json", b"[%b]" % b",".join(summaries))
        archive.writestr("header.json", to_json(self.header(list(ids.values()))))

    def header(self, ids: list[int | str]) -> Json:
        evaluation, start, end = self.evaluation, self.start, self.evaluation.log.end
        totals = evaluation.totals
        scores = [_result(evaluation[name]) for name in totals.scores]
        return {
            "version": 2,
            "status": "cancelled" if evaluation.provisional else "success",
            "eval": {
                "eval_id": self.id,
                "run_id": self.id,
                "task_id": self.id,
                "created": start.created,
                "task": start.name,
                "model": self.model,
                "dataset": {"name": start.data.name, "samples": start.data.rows, "sample_ids": ids},
                "config": {"epochs": start.epochs, "epochs_reducer": ["mean"]},
                "scorers": [
                    {"name": score["name"], "metrics": [{"name": "inspect_ai/mean"}]}
                    for score in scores
                ],
                "metadata": {
                    "strop": evaluation.to_dict() | {"log_path": None},
                    "settings": {model.name: model.settings for model in start.models},
                },
            },
            "plan": {"steps": [{"solver": "strop", "params": {"program": start.program}}]},
            "results": {
                "total_samples": evaluation.n_samples,
                "completed_samples": totals.finished,
                "scores": scores,
            },
            "stats": {
                "started_at": start.created,
                "completed_at": end.ended if end else "",
                "model_usage": _known(self.used),
            },
        }

    def sample(self, position: int, sample: TracedSample) -> Json:
        data, outputs, error = sample.data, sample.outputs or {}, sample.error
        answer = None if sample.outputs is None else as_json.completion(outputs)
        answers = answer_names(outputs)
        label = as_json.target(data.get(self.label), outputs[answers[0]] if answers else None)
        scores = self.scores(position, sample, answer)
        used = _by_model(sample.all_events)
        for model, usage in used.items():
            self.used[model] += usage
        said = None if answer is None else Message("assistant", answer)
        seconds = sample.latency_ms and sample.latency_ms / 1000
        return {
            "id": sample.id,
            "epoch": sample.epoch,
            "uuid": f"{self.id}-{position}",
            "input": as_json.question({n: data[n] for n in self.start.inputs if n in data}),
            "target": label,
            "messages": conversation(sample.events),
            "output": output(self.model, said, None) | {"usage": as_json.usage(sample.usage)},
            "scores": scores,
            "metadata": data,
            "store": {"outputs": sample.outputs},
            "events": self.events(sample, scores, label),
            "model_usage": _known(used),
            "role_usage": _known({GRADER: sample.judge_usage, USER: sample.user_usage}),
            "total_time": seconds,
            "working_time": seconds,
            "error": error
            and dict.fromkeys(["message", "traceback", "traceback_ansi"], str(error)),
        }

    def scores(self, position: int, sample: TracedSample, answer: str | None) -> Json:
        """A failure has the value that it counts as, so that Inspect's mean is ours."""
        scores = {}
        for name, own in self.evaluation.totals.scores.items():
            mark, value = sample.mark(name), own.counted(position)
            if mark and value is not None and not math.isnan(value):
                failure = None if mark.value is not None else mark.error or sample.error
                scores[name] = {
                    "value": value,
                    "answer": answer,
                    "explanation": str(failure) if failure else mark.feedback,
                    "metadata": failure and {"failure": failure.cause},
                }
        return scores

    def events(self, sample: TracedSample, scores: Json, label: str | list[str]) -> list[Json]:
        transcript, solved = Transcript(self.began), sample.latency_ms or 0.0
        transcript.begin("solvers", "solvers", 0)
        transcript.add_calls(sample.events, 0)
        transcript.add_calls(sample.user_events, 0, USER)
        transcript.end(solved)
        transcript.begin("scorers", "scorers", solved)
        transcript.begin(", ".join(sample.marks), "scorer", solved)
        transcript.add_calls(sample.judge_events, solved, GRADER)
        scored = solved + max((e.start_ms + e.duration_ms for e in sample.judge_events), default=0)
        for name, score in scores.items():
            transcript.add("score", scored, scorer=name, score=score, target=label)
        transcript.end(scored)
        transcript.end(scored)
        return transcript.events


def _result(evaluation: Evaluation) -> Json:
    """One metric's figures. As in Inspect, the mean of grades is called accuracy."""
    rows = list(map(evaluation.statistic.score, evaluation.row_values))
    graded = evaluation.higher_is_better and set(evaluation.scores) <= {None, *GRADES.values()}
    formula = evaluation.metric_scores.metric.formula
    figures = {
        "value" if formula else "accuracy" if graded else "mean": evaluation.mean_score,
        "stderr": None if formula else as_json.stderr(rows),
        **dict(zip(["ci_low", "ci_high"], evaluation.ci, strict=True)),
    }
    return {
        "name": evaluation.metric,
        "scorer": evaluation.metric,
        "scored_samples": len(rows),
        "metrics": {
            name: {"name": name, "value": value}
            for name, value in figures.items()
            if rows and value is not None and math.isfinite(value)
        },
        "metadata": {"higher_is_better": evaluation.higher_is_better},
    }


def _by_model(events: Iterable[Event]) -> dict[str, Usage]:
    used: defaultdict[str, Usage] = defaultdict(Usage)
    for event in events:
        if event.usage:
            used[event.name] += event.usage
    return used


def _known(used: Mapping[str, Usage]) -> Json:
    return {name: counts for name, usage in used.items() if (counts := as_json.usage(usage))}
