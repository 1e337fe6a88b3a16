"""Every combination of some settings, instructions, templates and models."""

import itertools
import math
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, Unpack

from strop.engine.options import lists_options
from strop.engine.plan import Metrics
from strop.models.defaults import ambient_model, as_model
from strop.models.protocol import Model
from strop.models.providers.settings import checked_settings
from strop.programs.frozen import tunable, unfrozen
from strop.programs.module import Module
from strop.programs.predictor import Predictor
from strop.programs.tree import fields_of, join
from strop.runtime.errors import ConfigError, suggest
from strop.scoring.custom import metric_custom
from strop.search import race as racing
from strop.search.compiling.compilation import CompileOptions
from strop.search.compiling.compile import acompile, compile
from strop.search.optimizer import Optimizer, SearchPlan
from strop.search.search import Search
from strop.search.splits import Needs, Splits
from strop.search.trial import Trial, scored_by_all

M = TypeVar("M", bound=Module)
Grid = Mapping[str, Iterable[Any]]
Goal = Literal["maximize", "minimize"]

_SETTINGS = (
    *("temperature", "top_p", "top_k", "min_p", "max_tokens", "reasoning_effort", "verbosity"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty", "seed", "stop"),
)
_SURELY_MISSPELT = 0.85  # the similarity to a known setting above which another name is refused
_FRONT_ROWS = 100


@lists_options
def optimize_grid(
    program: M,
    data: Any,
    metric: Metrics,
    grid: Grid,
    *,
    objective: Goal | None = None,
    race: bool = True,
    seed: int = 0,
    **options: Unpack[CompileOptions],
) -> M:
    """The program with the grid's best combination. `optimization_result` has the table of trials.

    A key is a setting such as `temperature`, or a field such as `instructions`, `template` or
    `llm`. Bare, it is for every predictor; `"respond.temperature"` is for one. A provider's own
    setting is `"settings.NAME"`. `objective` overrides the metric's direction. With `race=False`
    clear losers too are scored on every row. `options` are those of `compile`.

    >>> optimize_grid(triage, "tickets.csv", detect_match(), grid={"llm": [small, large]})
    """
    search = GridSearch.of(grid, race, seed)
    program = search.runnable(program, options)
    return compile(program, search, data, _directed(metric, objective), **options)


@lists_options
async def aoptimize_grid(
    program: M,
    data: Any,
    metric: Metrics,
    grid: Grid,
    *,
    objective: Goal | None = None,
    race: bool = True,
    seed: int = 0,
    **options: Unpack[CompileOptions],
) -> M:
    """`optimize_grid`, on the caller's event loop."""
    search = GridSearch.of(grid, race, seed)
    program = search.runnable(program, options)
    return await acompile(program, search, data, _directed(metric, objective), **options)


@dataclass(frozen=True)
class GridSearch(Optimizer):
    grid: dict[str, list[Any]]
    race: bool
    seed: int
    needs = Needs(train=0)

    @classmethod
    def of(cls, grid: Grid, race: bool, seed: int) -> "GridSearch":
        if not (isinstance(grid, Mapping) and grid and all(isinstance(key, str) for key in grid)):
            raise ConfigError(
                f"grid= is a dict of lists, such as {{'temperature': [0, 1]}}, not {grid!r:.60}."
            )
        return cls({key: _values(key, values) for key, values in grid.items()}, race, seed)

    def models(self) -> list[Model | str | None]:
        return [model for key in self.grid if _names_model(key) for model in self.grid[key]]

    def runnable(self, program: M, options: CompileOptions) -> M:
        """The original to compare with. Where it has no model, it gets the grid's first."""
        if not isinstance(program, Module) or options.get("llm") or ambient_model():
            return program
        first = {key: values[0] for key, values in self.grid.items() if _names_model(key)}
        filled = _applied(program, first).predictors()
        lacking = [path for path, each in program.predictors().items() if not each.llm]
        return program.update({join(path, "llm"): filled[path].llm for path in lacking})

    def plan(self, program: Module, splits: Splits) -> SearchPlan:
        for key, values in self.grid.items():
            for value in values:  # so that a bad one shows before anything is spent
                _applied(program, {key: value})
        count = math.prod(map(len, self.grid.values()))
        text = f"{'race' if self.race else 'score'} {count:,} combinations and the original"
        return SearchPlan(text, steps=(count + 1) * len(splits.val))

    async def optimize(self, search: Search, start: Trial) -> Trial:
        trials = []
        for values in itertools.product(*self.grid.values()):
            point = dict(zip(self.grid, values, strict=True))
            shown = {key: repr(v) if _names_model(key) else v for key, v in point.items()}
            note = ", ".join(f"{key}={value!r:.40}" for key, value in point.items())
            trials.append(search.add(_applied(start.program, point), start, note=note))
            trials[-1].facts = shown | trials[-1].facts
        trials = list(dict.fromkeys([*trials, start]))
        search.front = trials if len(search.objectives) > 1 else []
        if self.race and len(trials) > 1:
            await racing.race(search, trials, effort=1)
            # The race goes by the first metric, and one that it dropped may lead on another.
            await search.score(search.front, search.val[:_FRONT_ROWS])
            return search.best
        try:
            await search.score(trials, search.val)
        finally:  # if it is cut short, the rows that all ran on still choose
            if scored_by_all(trials, search.val):
                search.best = search.ranked(trials, search.val)[0]
        return search.best


def _names_model(key: str) -> bool:
    return key.rpartition(".")[2] in ("llm", "model")


def _values(key: str, given: Any) -> list[Any]:
    ordered = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping | Set)
    if not (values := list(given) if ordered else []):
        raise ConfigError(f"grid[{key!r}] must be a list of values to try, not {given!r:.60}.")
    return [as_model(value) for value in values] if _names_model(key) else values


def _applied(program: M, point: Mapping[str, Any]) -> M:
    """Longer paths go last, so that a key for one predictor wins over a key for all."""
    for key in sorted(point, key=lambda key: key.replace("settings.", "").count(".")):
        program = program.update(_changes(program, key, point[key]))
    return program


def _changes(program: Module, key: str, value: Any) -> dict[str, Any]:
    """The `update` that sets `key`: on the part at its path and on all the parts below that."""
    where, _, name = key.rpartition(".")
    if name == "settings":
        raise ConfigError(f"Give each setting a key of its own, as in '{key}.temperature'.")
    name = "llm" if name == "model" else name
    if is_setting := where.rpartition(".")[2] == "settings":
        where = where.rpartition(".")[0]
    parts = {
        path: part
        for path, part in unfrozen(program).items()
        if not where or f"{path}.".startswith(f"{where}.")
    }
    fields = {join(path, name): value for path, part in parts.items() if name in fields_of(part)}
    if fields and not is_setting:
        return fields
    predictors = {path: part for path, part in parts.items() if isinstance(part, Predictor)}
    if not predictors or not (name in _SETTINGS or (is_setting and not _misspelt(name))):
        raise _unknown(program, key)
    setting = checked_settings({name: value}) or {name: None}
    return {join(path, "settings"): {**p.settings, **setting} for path, p in predictors.items()}


def _misspelt(name: str) -> bool:
    import difflib

    return bool(difflib.get_close_matches(name.lower(), _SETTINGS, cutoff=_SURELY_MISSPELT))


def _unknown(program: Module, key: str) -> ConfigError:
    known = set()
    for path, part in unfrozen(program).items():
        names = [*fields_of(part), *(_SETTINGS if isinstance(part, Predictor) else ())]
        known |= {join(prefix, name) for prefix in ("", path) for name in names}
    hint = suggest(key.replace("settings.", ""), sorted(known))
    paths = ", ".join(map(repr, filter(None, tunable(program))))
    return ConfigError(
        f"The grid's key {key!r} is nothing that this program has.{hint} "
        "A key is instructions, template, demos, llm, a module's field or a setting such as "
        f"temperature{f', bare or after a path ({paths})' * bool(paths)}. "
        "Write a provider's own setting as 'settings.NAME'."
    )


def _directed(metric: Metrics, objective: Goal | None) -> Metrics:
    if objective not in (None, "maximize", "minimize"):
        raise ConfigError(f"objective must be 'maximize' or 'minimize', not {objective!r:.40}.")
    if objective is None or not metric:
        return metric
    if isinstance(metric, Mapping):
        name, first = next(iter(metric.items()))
        return {**metric, name: metric_custom(first, higher_is_better=objective == "maximize")}
    return metric_custom(metric, higher_is_better=objective == "maximize")
