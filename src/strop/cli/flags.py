"""The flags that several commands share, in groups, and what they mean."""

import functools
import inspect
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Option

import strop

SCORERS = {
    "match": "detect_match",
    "includes": "detect_includes",
    "exact": "detect_exact",
    "pattern": "detect_pattern",
    "answer": "detect_answer",
    "f1": "metric_f1",
    "contains": "metric_contains",
    "exact_match": "metric_exact_match",
    "field_match": "metric_field_match",
    "math": "detect_math",
    "tool_calls": "metric_tool_calls",
    "macro_f1": "metric_macro_f1",
    "recall": "metric_recall",
    "precision": "metric_precision",
    "confusion": "metric_confusion",
    "qa": "model_graded_qa",
    "fact": "model_graded_fact",
    "faithfulness": "model_graded_faithfulness",
}
_PAIR = "NAME=VALUE"
T = TypeVar("T")

JsonFlag = Annotated[bool, Option("--json", help="Print JSON.")]
SIGNATURE = Option(help='The task, as in "ticket -> priority".')


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command one flag for each field of those of its parameters that are dataclasses."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def run(**given: Any) -> None:
        made = {
            name: group(**{field: given.pop(field) for field in fields[name]})
            for name, group in groups.items()
        }
        command(**given, **made)

    flags = [flag for name in own for flag in fields.get(name, {name: own[name]}).values()]
    run.__annotations__ = {flag.name: flag.annotation for flag in flags}
    vars(run)["__signature__"] = inspect.Signature([f.replace(kind=f.KEYWORD_ONLY) for f in flags])
    return run


@dataclass(frozen=True)
class ProgramFlags:
    instructions: Annotated[
        list[str] | None, Option(help="Instructions for the model. eval ranks several.")
    ] = None
    cot: Annotated[bool, Option("--cot", help="Have the model reason before it answers.")] = False
    load: Annotated[Path | None, Option(help="A saved program to load.")] = None

    def program(self, signature: str, solver: "ModelFlags") -> "strop.Module":
        make = strop.chain_of_thought if self.cot else strop.module
        text = _only("--instructions", self.instructions) or ""
        return self.loaded(make(signature, instructions=text), solver)

    def loaded(self, program: "strop.Module", solver: "ModelFlags") -> "strop.Module":
        from strop.programs.saving import lacks_models, load, read

        if not self.load:
            return program
        if lacks_models(saved := read(self.load), program):
            return strop.Cheaper.load(program, self.load, solver.models())
        decides = saved.modules.get("", {}).get("type") == "Decisions"
        if decides and isinstance(program, strop.Predictor):
            program = strop.with_decisions(program)
        return load(program, self.load)


@dataclass(frozen=True)
class ModelFlags:
    llm: Annotated[
        list[str] | None, Option(help="The model, as provider/model. eval ranks several.")
    ] = None
    base_url: Annotated[str | None, Option(help="The model's endpoint.")] = None
    api_key_env: Annotated[
        str | None, Option(help="The environment variable that holds the key.")
    ] = None
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar=_PAIR, help="A model setting, as in temperature=0."),
    ] = None

    def model(self) -> "strop.Model | None":
        return _only("--llm", self.models())

    def models(self) -> "list[strop.Model]":
        if not self.llm:
            if self.base_url or self.api_key_env or self.settings:
                raise strop.ConfigError("--base-url, --api-key-env and --set go with --llm.")
            return []
        if (self.base_url or self.api_key_env) and len(set(map(_provider, self.llm))) > 1:
            raise strop.ConfigError(
                "--base-url and --api-key-env are for one provider, and these models have "
                "several. Set each provider's own variables, which `strop doctor` lists."
            )
        key = os.environ.get(self.api_key_env) if self.api_key_env else None
        if self.api_key_env and not key:
            raise strop.ConfigError("The variable that --api-key-env names is not set.")
        return [
            strop.chat(name, base_url=self.base_url, api_key=key, **keywords(self.settings))
            for name in dict.fromkeys(self.llm)
        ]

    def beside(self, name: str | None) -> "strop.Model | None":
        """Another model. One of the same provider is at the same endpoint, with the same key."""
        if name and self.llm and _provider(name) == _provider(self.llm[0]):
            return ModelFlags([name], self.base_url, self.api_key_env).model()
        return strop.chat(name) if name else None


def _provider(model: str) -> str:
    return model.partition("/")[0]


def _only(flag: str, given: list[T] | None) -> T | None:
    if given and len(given) > 1:
        raise strop.ConfigError(f"Give {flag} once here. `strop eval` ranks several.")
    return given[0] if given else None


@dataclass(frozen=True)
class ScorerFlags:
    scorer: Annotated[list[str] | None, Option(help=f"One or more of: {', '.join(SCORERS)}.")] = (
        None
    )
    scorer_arg: Annotated[
        list[str] | None,
        Option(metavar=_PAIR, help="An argument of the scorer, as in location=any."),
    ] = None
    rubric: Annotated[
        list[str] | None,
        Option(metavar="NAME=TEXT", help='A judge that needs no target, as in tone="Is polite".'),
    ] = None
    judge: Annotated[str | None, Option(help="The model that grades. Default: --llm.")] = None
    target: Annotated[str | None, Option(help="The column with the right answers.")] = None

    def metrics(self, solver: ModelFlags) -> "dict[str, strop.Metric]":
        """The named scorers. Each is given those of the arguments that it takes."""
        from strop.runtime.checks import check_names

        given = keywords(self.scorer_arg) | ({"target": self.target} if self.target else {})
        given |= {"scorer_chat": solver.beside(self.judge)} if self.judge else {}
        if "pattern" in given:  # text, even if it looks like a number
            given["pattern"] = pairs(self.scorer_arg)["pattern"]
        makers: list[tuple[str | None, Callable[..., strop.Metric]]] = []
        for name in self.scorer or ([] if self.rubric else ["qa" if self.judge else "match"]):
            if name not in SCORERS.values():
                check_names([name], SCORERS, "scorer")
            makers.append((None, getattr(strop, SCORERS.get(name, name))))
        if len(rubrics := pairs(self.rubric)) < len(self.rubric or ()):
            raise strop.ConfigError("Each --rubric needs a name of its own.")
        makers += [(n, functools.partial(strop.model_graded_rubric, rubrics[n])) for n in rubrics]
        made, unused = {}, set(given)
        for label, make in makers:
            taken = {key: given[key] for key in inspect.signature(make).parameters if key in given}
            unused -= taken.keys()
            try:
                metric = make(**taken)
            except TypeError as error:
                raise strop.ConfigError(f"{error}. Give it with --scorer-arg {_PAIR}.") from None
            made[label or metric.name] = metric
        if unused:
            raise strop.ConfigError(f"No scorer here takes {', '.join(sorted(unused))}.")
        return made


@dataclass(frozen=True)
class DataFlags:
    encoding: Annotated[
        str | None, Option(help="The data file's encoding, if it is an unusual one.")
    ] = None
    sheet: Annotated[str | None, Option(help="The sheet of an Excel file.")] = None
    header: Annotated[
        str | None, Option(help="The header's row, or names for a file with none, as in q,target.")
    ] = None

    def read(self, path: Path) -> Any:
        options = _given(vars(self))
        if self.header:
            names = [name.strip() for name in self.header.split(",")]
            options["header"] = int(self.header) if self.header.isdecimal() else names
        return strop.read_data(path, **options) if options else path


@dataclass(frozen=True)
class RunFlags:
    column: Annotated[
        list[str] | None, Option(metavar="HEADER=FIELD", help="The signature's name for a column.")
    ] = None
    concurrency: Annotated[int | None, Option(help="Rows at once. By default it adapts.")] = None
    ray: Annotated[bool, Option("--ray", help="Run rows on Ray workers.")] = False
    no_cache: Annotated[bool, Option("--no-cache", help="Neither replay nor store replies.")] = (
        False
    )
    max_cost: Annotated[float | None, Option(help="A budget in US dollars.")] = None
    max_tokens: Annotated[int | None, Option(help="A budget in tokens.")] = None
    max_calls: Annotated[int | None, Option(help="A budget in model calls.")] = None
    max_seconds: Annotated[float | None, Option(help="A budget in seconds.")] = None
    name: Annotated[str | None, Option(help="The name of the run or search.")] = None
    dir: Annotated[
        Path | None, Option(help="The log folder. Default: STROP_LOG_DIR, else ./logs.")
    ] = None
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show no progress.")] = False

    def options(self, **more: Any) -> Any:
        """The library's options for the flags that were given, with `more` where not `None`."""
        caps = _given({name: cap for name, cap in vars(self).items() if name.startswith("max_")})
        on_ray = self.ray and strop.Concurrency(max_active=self.concurrency, backend="ray")
        options = {
            "cache": False if self.no_cache else None,
            "concurrency": on_ray or self.concurrency,
            "budget": strop.Budget(**caps) if caps else None,
            "columns": pairs(self.column) or None,
            "name": self.name,
            "dir": self.dir,
            "progress": not self.quiet,
        }
        return _given(options | more)


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def pairs(given: list[str] | None) -> dict[str, str]:
    split = [pair.partition("=") for pair in given or ()]
    for name, equals, _ in split:
        if not equals:
            raise strop.ConfigError(f"Expected {_PAIR}, found {name!r}.")
    return {name: value for name, _, value in split}


def keywords(given: list[str] | None) -> dict[str, Any]:
    """`NAME=VALUE` pairs, where a value is JSON if it can be read as JSON, and else text."""

    def value(text: str) -> Any:
        try:
            return json.loads({"True": "true", "False": "false"}.get(text, text))
        except ValueError:
            return text

    return {name: value(text) for name, text in pairs(given).items()}


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))
