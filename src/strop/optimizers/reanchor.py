"""Thresholds and class weights, fitted to the metric without asking the model again."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from strop.programs.frozen import unfrozen
from strop.programs.module import Module
from strop.programs.modules.decisions import Decisions, decide
from strop.programs.tree import join
from strop.runtime.errors import ConfigError
from strop.runtime.usage import NO_USAGE
from strop.search.optimizer import Optimizer, SearchPlan
from strop.search.rows import SearchRow
from strop.search.search import Search
from strop.search.splits import Needs, Splits
from strop.search.trial import Trial, scored_by_all
from strop.signatures.field import PROBABILITIES

_ODDS = np.exp(np.sinh(np.linspace(-3.7, 3.7, 49)))  # fine near 1, and out to e^20 either way
_FREE = dict.fromkeys(["usage", "spent", "judge_spent", "user_usage", "user_spent"], NO_USAGE)
_SURE = 15  # log odds beyond which a model is no surer
_RIDGE = 0.5  # rows that must be gained to pay for moving a weight by the blur
_FIRST_ROWS = 8  # which show what a row takes
_FOLDS, _CLEAR = 5, 1.0  # a step, and then the whole fit, must lead by more standard errors


@dataclass(frozen=True, kw_only=True)
class ReAnchor(Optimizer):
    """Fit `with_decisions` to the metric from one pass, if cross-validation shows a gain."""

    seed: int = 0
    needs = Needs(train=0)

    def plan(self, program: Module, splits: Splits) -> SearchPlan:
        if not (parts := decisions_of(program).values()):
            raise ConfigError("ReAnchor fits with_decisions(...). The program has none unfrozen.")
        steps = len(splits.val) * (1 + sum(len(part.labels) + 1 for part in parts))
        return SearchPlan("ask for each row once, and score every decision on it", steps)

    async def optimize(self, search: Search, start: Trial) -> Trial:
        changes: dict[str, Any] = {}
        for path, part in decisions_of(start.program).items():
            if setting := await _fitted(search, start, part):
                changes[join(path, "weights")] = dict(zip(part.labels, setting[:-1], strict=True))
                changes[join(path, "abstain_below")] = setting[-1] or part.abstain_below
        return search.add(start.program.update(changes), start, note="fitted decisions")


def decisions_of(program: Module) -> dict[str, Decisions]:
    return {path: part for path, part in unfrozen(program).items() if isinstance(part, Decisions)}


def _soft_weights(probabilities: Any, row_scores: Any) -> Any:
    """The weights that score best if each decision is blurred, so that every row has a say.

    An exact count hangs on the few rows near the threshold, and so fits their noise.
    """
    from scipy.optimize import minimize
    from scipy.special import softmax

    logs = np.log(np.maximum(probabilities, 1e-30))
    blur = np.clip(np.ptp(np.sort(logs)[:, -2:], axis=1), 0.1, _SURE).mean() / 3

    def loss(shifts: Any) -> tuple[float, Any]:
        shares = softmax(logs / blur + shifts, axis=1)
        expected = (shares * row_scores).sum(axis=1, keepdims=True)
        slope = (shares * (row_scores - expected)).sum(axis=0)
        return _RIDGE * shifts @ shifts / 2 - expected.sum(), _RIDGE * shifts - slope

    return np.exp(blur * minimize(loss, np.zeros(logs.shape[1]), jac=True).x)


async def _fitted(search: Search, start: Trial, part: Decisions) -> list[Any]:
    """A setting: each label's weight, then the share to abstain below. It is empty if no better."""
    objective, name = search.objective, part.output + PROBABILITIES
    options = [*part.labels.values(), *[None] * (part.abstain_below is not None)]
    tried = [Trial(start.number, start.program) for _ in options]
    given: dict[SearchRow, Any] = {}
    with search.spending(1, report=True):  # in batches, so that a budget leaves whole rows to fit
        while due := search.val[len(given) :]:
            room = search.affordable(start) / (1 + len(options)) if given else _FIRST_ROWS
            batch = due[: max(1, int(min(room, len(due))))]
            for row, run in zip(batch, await search.run((start, r) for r in batch), strict=True):
                given[row] = (run.outputs or {}).get(name)
                for trial, option in zip(tried, options, strict=True):
                    outputs = run.outputs and run.outputs | {part.output: option}
                    trial.answers[row] = replace(run, outputs=outputs, **_FREE)
            await search.score(tried, batch)
    rows, statistic = objective.counted(scored_by_all(tried, search.val)), objective.statistic
    if not rows:
        return []
    if not any(given[row] for row in rows):
        search.notes.append(f"No run had {name} among its outputs, so nothing was fitted.")
        return []
    values = np.array([np.fromiter(objective.values(each, rows), object) for each in tried]).T
    # A row that failed scores the same whatever is decided, so any probabilities will do.
    probabilities = np.array([list((given[row] or part.weights).values()) for row in rows])
    present = np.array([*part.weights.values(), part.abstain_below or 0])
    row_scores = np.vectorize(statistic.score, [float])(values[:, : len(part.labels)])
    row_scores *= statistic.scale.sign / (np.ptp(row_scores) or 1)

    def scored(setting: Any, where: Any) -> Any:
        return values[where, decide(probabilities[where], setting[:-1], setting[-1])].tolist()

    def fit(where: Any) -> Any:
        """A smooth fit to the rows' own scores, then the steps that the metric clearly prefers."""
        soft = present.copy()
        soft[:-1] *= _soft_weights(probabilities[where] * present[:-1], row_scores[where])
        gains = statistic.lead(scored(present, where), scored(soft, where)) > 0
        setting = first = soft if gains else present
        for turn, n in enumerate([*range(len(options))] * 2):
            if turn == len(options) and setting is first:
                break  # a second round would find nothing either
            tries = np.tile(setting, (len(_ODDS), 1))
            tries[:, n] = present[n] * _ODDS if n < len(part.labels) else _ODDS / (1 + _ODDS)
            scores = [statistic.scale.sign * statistic.estimate(scored(t, where)) for t in tries]
            # The middle of a broad rise holds on new rows, where a narrow peak is chance.
            smooth = np.convolve(np.pad(scores, 2, "edge"), [1, 2, 3, 2, 1], "valid")
            best = tries[np.lexsort((abs(np.log(_ODDS)), -smooth))[0]]
            if statistic.lead(scored(setting, where), scored(best, where)) > _CLEAR:
                setting = best
        return setting

    units = {unit: n for n, unit in enumerate(dict.fromkeys(row.unit for row in rows))}
    folds, before, after = np.array([units[row.unit] % _FOLDS for row in rows]), [], []
    for fold in set(folds):
        before += scored(present, folds == fold)
        after += scored(fit(folds != fold), folds == fold)
    kept = statistic.lead(before, after) > _CLEAR
    search.notes.append(
        f"In cross-validation, fitting {part.output} took {statistic.estimate(before):.3f} to "
        f"{statistic.estimate(after):.3f}, which is {'a' if kept else 'no'} clear gain."
    )
    return fit(folds >= 0).tolist() if kept else []
