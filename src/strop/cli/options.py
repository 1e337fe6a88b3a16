"""The options that several commands share, and what they mean."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import strop

if TYPE_CHECKING:
    from strop.scoring.metric import Metric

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
    "qa": "model_graded_qa",
    "fact": "model_graded_fact",
}
_PAIR = "NAME=VALUE"

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Signature = Annotated[str | None, Option(help='The task, as in "ticket -> priority".')]
Instructions = Annotated[str, Option(help="Instructions for the model.", show_default=False)]
Reasoning = Annotated[bool, Option("--cot", help="Have the model reason before it answers.")]
Load = Annotated[Path | None, Option(help="A saved program to load.")]
Llm = Annotated[str | None, Option(help="The model, as provider/model.")]
BaseUrl = Annotated[str | None, Option(help="The model's endpoint.")]
KeyVariable = Annotated[
    str | None, Option("--api-key-env", help="The environment variable that holds the key.")
]
Settings = Annotated[
    list[str] | None, Option("--set", metavar=_PAIR, help="A model setting, as in temperature=0.")
]
Scorer = Annotated[list[str] | None, Option(help=f"One or more of: {', '.join(SCORERS)}.")]
ScorerOptions = Annotated[
    list[str] | None,
    Option("--scorer-arg", metavar=_PAIR, help="An argument of the scorer, as in location=any."),
]
Judge = Annotated[str | None, Option(help="The model that grades, for qa and fact.")]
Target = Annotated[str | None, Option(help="The column with the right answers.")]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="HEADER=FIELD", help="The signature's name for a column."),
]
Encoding = Annotated[str | None, Option(help="The data file's encoding, if it is an unusual one.")]
Sheet = Annotated[str | None, Option(help="The sheet of an Excel file.")]
Concurrency = Annotated[int | None, Option(help="Rows at once. By default it adapts.")]
Ray = Annotated[bool, Option("--ray", help="Run rows on Ray workers.")]
NoCache = Annotated[bool, Option("--no-cache", help="Neither replay nor store replies.")]
Dir = Annotated[Path | None, Option(help="The log folder. Default: STROP_LOG_DIR, else ./logs.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]
MaxCost = Annotated[float | None, Option(help="A budget in US dollars.")]
MaxTokens = Annotated[int | None, Option(help="A budget in tokens.")]
MaxCalls = Annotated[int | None, Option(help="A budget in model calls.")]
MaxSeconds = Annotated[float | None, Option(help="A budget in seconds.")]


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


def program(
    signature: str, instructions: str, reasoning: bool, load: Path | None
) -> "strop.Module":
    make = strop.chain_of_thought if reasoning else strop.module
    made = make(signature, instructions=instructions)
    return made.load(load) if load else made


def model(
    name: str | None, base_url: str | None, key_variable: str | None, settings: list[str] | None
) -> "strop.Model | None":
    import os

    if name is None:
        if base_url or key_variable or settings:
            raise strop.ConfigError("--base-url, --api-key-env and --set go with --llm.")
        return None
    if key_variable and not os.environ.get(key_variable):
        raise strop.ConfigError("The variable that --api-key-env names is not set.")
    key = os.environ[key_variable] if key_variable else None
    return strop.chat(name, base_url=base_url, api_key=key, **keywords(settings))


def metrics(
    names: list[str], arguments: list[str] | None, target: str | None, judge: "strop.Model | None"
) -> "dict[str, Metric]":
    """The named scorers. Each is given those of the arguments that it takes."""
    import inspect

    from strop.runtime.checks import check_names

    given = keywords(arguments) | ({"target": target} if target else {})
    given |= {"scorer_chat": judge} if judge else {}
    if "pattern" in given:  # text, even if it looks like a number
        given["pattern"] = pairs(arguments)["pattern"]
    made, unused = {}, set(given)
    for name in names:
        if name not in SCORERS.values():
            check_names([name], SCORERS, "scorer")
        make = getattr(strop, SCORERS.get(name, name))
        taken = {key: given[key] for key in inspect.signature(make).parameters if key in given}
        unused -= taken.keys()
        try:
            metric = make(**taken)
        except TypeError as error:
            raise strop.ConfigError(f"{error}. Give it with --scorer-arg {_PAIR}.") from None
        made[metric.name] = metric
    if unused:
        raise strop.ConfigError(f"No scorer here takes {', '.join(sorted(unused))}.")
    return made


def data(path: Path, encoding: str | None, sheet: str | None) -> Any:
    return strop.read_data(path, encoding=encoding, sheet=sheet) if encoding or sheet else path


def budget(
    cost: float | None, tokens: int | None, calls: int | None, seconds: float | None
) -> "strop.Budget | None":
    if (cost, tokens, calls, seconds) == (None,) * 4:
        return None
    return strop.Budget(max_cost=cost, max_tokens=tokens, max_calls=calls, max_seconds=seconds)


def limits(concurrency: int | None, ray: bool) -> "strop.Concurrency | int | None":
    return strop.Concurrency(max_active=concurrency, backend="ray") if ray else concurrency


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))
