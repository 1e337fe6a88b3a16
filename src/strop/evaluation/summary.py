"""The few lines that say how an evaluation went."""

from collections.abc import Iterator
from typing import Any

from strop.display.report import Report
from strop.display.text import numbers, one_line
from strop.evaluation.scored import ScoredLog
from strop.runtime.encoding import plain
from strop.runtime.usage import SOLVER

_FEWEST_HINTS, _HINTED_SHARE = 3, 0.1


def as_report(run: ScoredLog) -> Report:
    start = run.log.start
    size = _count(start.data.rows, "row") + (f" × {start.epochs} epochs" * (start.epochs > 1))
    model = f" on {run.log.model}" if run.log.model else ""
    provisional = " (provisional)" * run.provisional
    return Report(f"{one_line(start.name)}: {size}{model}{provisional}", _facts(run))


def _facts(run: ScoredLog) -> list[tuple[str, str]]:
    log, totals = run.log, run.totals
    lines = []
    if run.status != "complete":
        done = f"{totals.finished:,} of {_count(run.n_samples, 'sample')} finished"
        why = f": {one_line(reason, 300)}" if (reason := run.stop_reason) else ""
        why += ": the comparison with the baseline is settled" * (run.status == "decided")
        lines.append((run.status.upper(), done + why))
    lines += [(name, _score(run[name])) for name in totals.scores]
    for name, scores in totals.scores.items():
        for hint, count in scores.hints.most_common(1):
            wrong = scores.values.count(0.0)
            if count >= max(_FEWEST_HINTS, _HINTED_SHARE * wrong):
                lines.append(
                    ("hint", f"{count:,} of the {wrong:,} answers that fail {name} {hint}")
                )
    causes = ", ".join(f"{count:,} {cause}" for cause, count in totals.causes.most_common())
    lines.append(("failures", f"{totals.causes.total():,} ({causes})" if causes else "none"))
    if totals.first_failure:
        lines.append(("first failure", one_line(totals.first_failure.message, 200)))
    if totals.tool_errors:
        first = one_line(totals.first_tool_error, 200)
        lines.append(("failed tool calls", f"{totals.tool_errors:,} (first: {first})"))
    if totals.escalated is not None:
        lines.append(("escalated", f"{totals.escalated:,} of {_count(totals.answered, 'answer')}"))
    if log.resent:
        lines.append(("resent", _count(log.resent, "request")))
    if shown := log.start.demo_rows:
        are = "is" if shown == 1 else "are"
        lines.append(("warning", f"{shown:,} of the rows {are} among the program's demos"))
    lines += [("warning", text) for text in _unused(run)]
    for role, spend in totals.spend.items():
        if spend.used.calls or role == SOLVER:
            lines.append(
                (role, str(spend.used) if spend.used.calls else "no calls seen, cost unknown")
            )
    if run.usage.calls:
        replayed = f"{totals.replayed:,} of {_count(totals.answered, 'answer')}"
        differs = run.spent.calls != run.usage.calls
        lines.append(("replayed", replayed + f"; spent {run.spent}" * differs))
    if log.path:
        lines.append(("log", str(log.path)))
    return lines


def _unused(run: ScoredLog) -> Iterator[str]:
    start, end = run.log.start, run.log.end
    if end and end.unsent:
        yield f"the text of {', '.join(end.unsent)} was in no request"
    judges = [judge.name for judge in start.judges or ()]
    if end and end.called and start.models and start.model not in (*end.called, *judges):
        yield f"{start.model} was not used, as the program calls a model of its own"


def as_data(run: ScoredLog) -> dict[str, Any]:
    start, totals = run.log.start, run.totals
    scores = {
        each.metric: {
            "mean": each.mean_score,
            "ci": each.ci,
            "higher_is_better": each.higher_is_better,
            "not_applicable": each.n_not_applicable,
        }
        for each in map(run.__getitem__, totals.scores)
    }
    summary = {
        "name": start.name,
        "created": start.created,
        "model": run.log.model,
        "data": start.data.name,
        "status": run.status,
        "stop_reason": run.stop_reason,
        "rows": start.data.rows,
        "epochs": start.epochs,
        "finished": totals.finished,
        "mean_score": run.mean_score,
        "ci": run.ci,
        "scores": scores,
        "n_run_errors": totals.run_errors,
        "n_metric_errors": totals.metric_errors,
        "n_tool_errors": totals.tool_errors,
        "n_escalated": totals.escalated,
        "resent": run.log.resent,
        "causes": dict(totals.causes),
        "demo_rows": start.demo_rows,
        "replayed": totals.replayed,
        "usage": run.usage.to_dict(),
        "spent": run.spent.to_dict(),
        "log_path": run.log_path and str(run.log_path),
    }
    return dict(plain(summary))


def _score(run: ScoredLog) -> str:
    skipped = f", {run.n_not_applicable:,} not applicable" * bool(run.n_not_applicable)
    if run.mean_score is None:
        return ("undefined on these rows" if run.row_values else "no score") + skipped
    mean, low, high = numbers(run.mean_score, *run.ci)
    direction = "" if run.higher_is_better else ", lower is better"
    doubt = ", perhaps too good: failures count as the worst score seen" * run.flattered
    return f"{mean} (95% interval {low} to {high}{direction}){skipped}{doubt}"


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
