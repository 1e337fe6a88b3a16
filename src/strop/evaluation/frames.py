"""An evaluation's samples and costs as pandas tables."""

from typing import Any

import pandas as pd

from strop.evaluation.scored import ScoredLog
from strop.log.records import Sample
from strop.log.totals import Scores
from strop.runtime.score import GRADES
from strop.runtime.usage import SOLVER, Spend

_TOKENS = ("input_tokens", "output_tokens", "cached_input_tokens", "reasoning_tokens")
_GRADE = pd.CategoricalDtype(list(GRADES), ordered=True)


def samples_frame(run: ScoredLog) -> pd.DataFrame:
    start, every = run.log.start, run.totals.scores
    found = list(run.log.read_samples(Sample))
    samples = [sample for _, sample in found]
    failures = [sample.failure for sample in samples]

    ours: dict[str, Any] = {"result": _column([sample.result for sample in samples])}
    if name := run.metric:
        marks = [sample.mark(name) for sample in samples]
        ours["score"] = _counted(every[name], found)
        graded = every[name].metric.is_graded and not any(x and x > 1 for x in run.scores)
        ours["grade"] = pd.Series([mark and mark.grade(graded) for mark in marks], dtype=_GRADE)
        ours["explanation"] = _text([mark and mark.feedback for mark in marks])
    if len(every) > 1:
        ours |= {f"score_{name}": _counted(scores, found) for name, scores in every.items()}
    ours["error"] = _text([failure and str(failure) for failure in failures])
    for tokens in (*_TOKENS, "total_tokens"):
        ours[tokens] = pd.array([getattr(each.usage, tokens) for each in samples], dtype="Int64")
    ours["cost"] = pd.Series([sample.usage.cost for sample in samples], dtype=float)
    ours["latency_ms"] = pd.Series([sample.latency_ms for sample in samples], dtype=float)
    ours["replayed"] = pd.Series([sample.replayed for sample in samples], dtype=bool)

    theirs = {
        column: _column([sample.data.get(column) for sample in samples])
        for column in start.data.columns
        if column != "id"
    }

    def free(name: str) -> str:
        return free(f"strop_{name}") if name in theirs else name

    frame = pd.DataFrame(
        {
            "id": _column([sample.id for sample in samples]),
            free("epoch"): pd.Series([sample.epoch for sample in samples], dtype=int),
            **theirs,
            **{free(name): values for name, values in ours.items()},
        }
    )
    frame.attrs = {"status": run.status}
    return frame


def cost_frame(run: ScoredLog) -> pd.DataFrame:
    def line(spend: Spend) -> dict[str, Any]:
        used, spent = spend.used, spend.spent
        amounts = {
            name: getattr(used, name) for name in ("calls", *_TOKENS, "total_tokens", "cost")
        }
        amounts |= {
            f"spent_{name}": getattr(spent, name) for name in ("calls", "total_tokens", "cost")
        }
        for name in amounts:  # no calls cost nothing, unless the answers came from calls unseen
            unseen = spend is run.totals.spend[SOLVER] and not used.calls and "calls" not in name
            if not (unseen or (spent if name.startswith("spent_") else used).calls):
                amounts[name] = 0
        return amounts

    lines = list(map(line, run.totals.spend.values()))
    frame = pd.DataFrame(lines, index=pd.Index(list(run.totals.spend), name="role"))
    return frame.astype({name: float if name.endswith("cost") else "Int64" for name in lines[0]})


def _counted(scores: Scores, found: list[tuple[int, Sample]]) -> "pd.Series[float]":
    return pd.Series([scores.counted(position) for position, _ in found], dtype=float)


def _text(values: list[Any]) -> "pd.Series[Any]":
    return pd.Series(values, dtype=None if any(values) else object)


def _column(values: list[Any]) -> "pd.Series[Any]":
    """Values as they are: left to itself, pandas makes 4.0 of a 4 beside a missing value or 4.5."""
    kinds = set(map(type, values))
    return pd.Series(values, dtype=object if int in kinds and len(kinds) > 1 else None)
