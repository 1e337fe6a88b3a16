"""The few lines that say how an evaluation went."""

from typing import TYPE_CHECKING, Any

from strop.display.text import number, one_line
from strop.runtime.encoding import plain
from strop.runtime.usage import Usage

if TYPE_CHECKING:
    from strop.evaluation.result import Evaluation


def title(evaluation: "Evaluation") -> str:
    start = evaluation.log.start
    size = _count(start.data.rows, "row") + (f" × {start.epochs} epochs" * (start.epochs > 1))
    return f"{one_line(start.name)}: {size}" + (f" on {start.model}" if start.model else "")


def facts(evaluation: "Evaluation") -> list[tuple[str, str]]:
    log, tally = evaluation.log, evaluation.tally
    lines = []
    if evaluation.status != "complete":
        done = f"{tally.finished:,} of {_count(evaluation.n_samples, 'sample')} finished"
        why = f": {one_line(reason, 300)}" if (reason := evaluation.stop_reason) else ""
        lines.append((evaluation.status.upper(), done + why))
    lines += [(name, _score(evaluation[name])) for name in tally.scores]
    causes = ", ".join(f"{count:,} {cause}" for cause, count in tally.causes.most_common())
    lines.append(("failures", f"{tally.causes.total():,} ({causes})" if causes else "none"))
    if tally.first_failure:
        lines.append(("first failure", one_line(tally.first_failure.message, 200)))
    if shown := log.start.demo_rows:
        are = "is" if shown == 1 else "are"
        lines.append(("warning", f"{shown:,} of the rows {are} among the program's demos"))
    lines.append(("solver", str(tally.solver_usage)))
    if tally.judge_usage.calls:
        lines.append(("judge", str(tally.judge_usage)))
    if evaluation.usage.calls:
        replayed = f"{tally.replayed:,} of {_count(tally.answered, 'answer')}"
        differs = evaluation.spent.calls != evaluation.usage.calls
        lines.append(("replayed", replayed + f"; spent {evaluation.spent}" * differs))
    if log.path:
        lines.append(("log", str(log.path)))
    return lines


def as_data(evaluation: "Evaluation") -> dict[str, Any]:
    start, tally = evaluation.log.start, evaluation.tally
    scores = {
        metric.name: {
            "mean": evaluation[metric.name].mean_score,
            "ci": evaluation[metric.name].ci,
            "higher_is_better": metric.higher_is_better,
        }
        for metric in start.metrics
    }
    summary = {
        "name": start.name,
        "created": start.created,
        "model": start.model,
        "data": start.data.name,
        "status": evaluation.status,
        "stop_reason": evaluation.stop_reason,
        "rows": start.data.rows,
        "epochs": start.epochs,
        "finished": tally.finished,
        "mean_score": evaluation.mean_score,
        "ci": evaluation.ci,
        "scores": scores,
        "n_run_errors": tally.run_errors,
        "n_metric_errors": tally.metric_errors,
        "causes": dict(tally.causes),
        "demo_rows": start.demo_rows,
        "replayed": tally.replayed,
        "usage": usage_as_data(evaluation.usage),
        "spent": usage_as_data(evaluation.spent),
        "log_path": evaluation.log_path and str(evaluation.log_path),
    }
    return dict(plain(summary))


def usage_as_data(usage: Usage) -> dict[str, Any]:
    return {name: getattr(usage, name) for name in (*usage.__struct_fields__, "total_tokens")}


def _score(evaluation: "Evaluation") -> str:
    if evaluation.mean_score is None:
        return "no score"
    low, high = evaluation.ci
    direction = "" if evaluation.higher_is_better else ", lower is better"
    return (
        f"{number(evaluation.mean_score)} (95% interval {number(low)} to {number(high)}{direction})"
    )


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
