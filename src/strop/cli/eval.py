"""`strop eval`: run a Python file's tasks, or a signature on a data file."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import strop
from strop.cli import exits
from strop.cli import options as o


def evaluate(
    source: Annotated[str, Argument(help="A data file, or FILE.py, or FILE.py:TASK.")],
    signature: o.Signature = None,
    instructions: o.Instructions = "",
    cot: o.Reasoning = False,
    load: o.Load = None,
    llm: o.Llm = None,
    base_url: o.BaseUrl = None,
    api_key_env: o.KeyVariable = None,
    settings: o.Settings = None,
    scorer: o.Scorer = None,
    scorer_arg: o.ScorerOptions = None,
    judge: o.Judge = None,
    target: o.Target = None,
    column: o.Columns = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    epochs: Annotated[int | None, Option(help="How many times to run each row.")] = None,
    concurrency: o.Concurrency = None,
    ray: o.Ray = False,
    no_cache: o.NoCache = False,
    max_cost: o.MaxCost = None,
    max_tokens: o.MaxTokens = None,
    max_calls: o.MaxCalls = None,
    max_seconds: o.MaxSeconds = None,
    name: Annotated[str | None, Option(help="The run's name.")] = None,
    dir: o.Dir = None,
    resume: Annotated[
        str | None, Option(metavar="LOG", help="A log to continue, or 'last'.")
    ] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Estimate calls and cost, and stop.")
    ] = False,
    min_score: Annotated[float | None, Option(help="Exit with 1 if the score is worse.")] = None,
    quiet: o.Quiet = False,
    as_json: o.Json = False,
) -> None:
    """Evaluate a program on data."""
    given: Any = {
        "llm": o.model(llm, base_url, api_key_env, settings),
        "epochs": epochs,
        "cache": False if no_cache else None,
        "concurrency": o.limits(concurrency, ray),
        "budget": o.budget(max_cost, max_tokens, max_calls, max_seconds),
        "columns": o.pairs(column) or None,
        "name": name,
        "dir": dir,
        "resume": True if resume == "last" else resume,
        "progress": not quiet,
    }
    given = {option: value for option, value in given.items() if value is not None}
    file, _, task_name = source.rpartition(":") if ".py:" in source else (source, "", "")
    from_python = file.endswith(".py")
    metrics = None
    if from_python and not scorer and (scorer_arg or judge or target):
        raise strop.ConfigError(
            "For a Python file, --target, --judge and --scorer-arg need --scorer."
        )
    if scorer or not from_python:
        grader = o.model(judge, None, None, None)
        metrics = o.metrics(scorer or ["qa" if judge else "match"], scorer_arg, target, grader)

    if from_python:
        if signature or instructions or cot or encoding or sheet:
            raise strop.ConfigError(f"{file} sets the program and its data. Change them there.")
        from strop.programs import saving  # a user's module may have a `load` of its own

        tasks = _tasks_in(Path(file), task_name)
        for task in tasks:
            task.scorer = metrics or task.scorer
            task.program = saving.load(task.program, load) if load else task.program
    elif signature and llm:
        program = o.program(signature, instructions, cot, load)
        tasks = [strop.Task(program, o.data(Path(file), encoding, sheet), metrics)]
    else:
        raise strop.ConfigError(
            'A data file needs --signature "inputs -> outputs" and --llm provider/model.'
        )

    results: list[Any] = []
    try:
        for task in tasks:
            with contextlib.redirect_stdout(sys.stderr):  # whatever users' code prints
                options = _on_top_of(task, given)
                results.append(task.estimate(**options) if dry_run else task.eval(**options))
            if not as_json:
                print(results[-1])
    finally:
        if as_json and results:
            summaries = [result.to_dict() for result in results]
            o.print_json(summaries if len(tasks) > 1 else summaries[0])
    if not dry_run:
        raise Exit(max(_verdict(result, min_score) for result in results))


def _on_top_of(task: "strop.Task", given: dict[str, Any]) -> Any:
    """The options, with each of the task's own caps and limits that they do not mention."""
    from dataclasses import replace

    def merged(own: Any, new: Any) -> Any:
        blank = vars(type(new)())
        return replace(own, **{k: v for k, v in vars(new).items() if v != blank[k]})

    options, limits = dict(given), strop.Concurrency.of
    if "budget" in given and (budget := task.options.get("budget")):
        options["budget"] = merged(budget, given["budget"])
    if "concurrency" in given:
        options["concurrency"] = merged(
            limits(task.options.get("concurrency")), limits(given["concurrency"])
        )
    return options


def _tasks_in(path: Path, wanted: str) -> "list[strop.Task]":
    import importlib.util

    spec = importlib.util.spec_from_file_location(f"strop_task_{path.stem}", path)
    if not (path.is_file() and spec and spec.loader):
        raise strop.ConfigError(f"There is no file {path}.")
    sys.path.insert(0, str(path.parent.absolute()))  # as `python FILE` would
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with contextlib.redirect_stdout(sys.stderr):
        spec.loader.exec_module(module)
    found = {name: task for name, task in vars(module).items() if isinstance(task, strop.Task)}
    for name, task in found.items():
        task.options.setdefault("name", name)
    chosen = {
        task: name for name, task in found.items() if wanted in ("", name, task.options["name"])
    }
    if not chosen:
        which = f"task {wanted!r} (found: {', '.join(found)})" if found else "strop.Task"
        raise strop.ConfigError(f"{path} has no {which} at its top level.")
    return list(chosen)


def _verdict(result: "strop.Evaluation", limit: float | None) -> exits.Exit:
    outages = result.totals.lost
    if result.status != "complete" or outages == result.n_samples:
        return exits.Exit.INCOMPLETE
    if limit is None:
        return exits.Exit.OK
    try:
        result.assert_score(limit)
    except strop.CheckError as failed:
        print(failed, file=sys.stderr)
    else:
        return exits.Exit.OK
    if outages:
        print(f"The provider failed {outages:,} samples. Use --resume for those.", file=sys.stderr)
    return exits.Exit.INCOMPLETE if outages else exits.Exit.REGRESSION
