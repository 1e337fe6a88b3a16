"""`strop eval`: run a Python file's tasks, or a signature on a data file."""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import strop
from strop.cli import flags
from strop.cli.gating import BY_METRIC, GateFlags, by_metric

if TYPE_CHECKING:
    from strop.display.checks import Suite


@flags.with_flag_groups
def evaluate(
    source: Annotated[str, Argument(help="A data file, or FILE.py, or FILE.py:TASK.")],
    *,
    signature: Annotated[str | None, flags.SIGNATURE] = None,
    prompt: flags.ProgramFlags,
    solver: flags.ModelFlags,
    scoring: flags.ScorerFlags,
    reading: flags.DataFlags,
    running: flags.RunFlags,
    epochs: Annotated[int | None, Option(help="How many times to run each row.")] = None,
    resume: Annotated[
        str | None, Option(metavar="LOG", help="A log to continue, or 'last'.")
    ] = None,
    no_replay: Annotated[
        bool, Option("--no-replay", help="Resume without checking the program on logged rows.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Estimate calls and cost, and stop.")
    ] = False,
    min_score: Annotated[
        list[str] | None, Option(metavar=BY_METRIC, help="Exit with 1 if a score is worse.")
    ] = None,
    against: Annotated[
        str | None,
        Option(metavar="RUN", help="Stop once the comparison with this log or name is settled."),
    ] = None,
    gating: GateFlags,
    as_json: flags.JsonFlag = False,
) -> None:
    """Evaluate a program on data."""
    from strop.evaluation.result import find_run
    from strop.runtime.checks import check_names

    limits = by_metric("--min-score", min_score)
    gate = gating.gate()  # so that a bad flag shows before anything is spent
    if not against and (gating.fail_if or gating.margin or gating.by):
        raise strop.ConfigError("--fail-if, --margin and --by need a baseline. Pass --against.")
    given = running.options(
        llm=solver.model(),
        cluster=gating.cluster,
        epochs=epochs,
        resume=True if resume == "last" else resume,
    )
    given |= {"replay": False} if no_replay else {}
    file, _, task_name = source.rpartition(":") if ".py:" in source else (source, "", "")
    if file.endswith(".py"):
        if not scoring.scorer and any(vars(scoring).values()):
            raise strop.ConfigError(
                "For a Python file, --target, --judge and --scorer-arg need --scorer."
            )
        metrics = scoring.scorer and scoring.metrics()
        if signature or prompt.instructions or prompt.cot or any(vars(reading).values()):
            raise strop.ConfigError(f"{file} sets the program and its data. Change them there.")
        tasks = _tasks_in(Path(file), task_name)
        for task in tasks:
            task.scorer, task.program = metrics or task.scorer, prompt.loaded(task.program)
    elif signature and solver.llm:
        tasks = [strop.Task(prompt.program(signature), reading.read(Path(file)), scoring.metrics())]
    else:
        raise strop.ConfigError(
            'A data file needs --signature "inputs -> outputs" and --llm provider/model.'
        )

    if against and len(tasks) > 1:
        raise strop.ConfigError(f"--against is for one task. Choose it, as in {file}:TASK.")
    baseline = against and find_run(against, (tasks[0].options | given).get("dir"), whole=True)
    if baseline:
        margins = gate and gate.margins(list(baseline.totals.scores))
        if not (min_score or gating.by):  # which ask more than that the comparison is settled
            given |= {"against": baseline, "margin": margins}

    results: list[Any] = []
    change = None
    try:
        for task in tasks:
            with contextlib.redirect_stdout(sys.stderr):  # whatever users' code prints
                options = _on_top_of(task, given)
                results.append(task.estimate(**options) if dry_run else task.eval(**options))
            if not as_json:
                print(results[-1])
        if baseline and not dry_run:
            change = strop.compare(baseline, results[0], cluster=gating.cluster, by=gating.by)
            if not as_json:
                print(f"\n{change}")
    finally:
        if as_json and results:
            more = {"comparison": change.to_dict()} if change else {}
            summaries = [result.to_dict() | more for result in results]
            flags.print_json(summaries if len(tasks) > 1 else summaries[0])
    if not dry_run:
        check_names(limits[1], [name for run in results for name in run.totals.scores], "metric")
        suites = [_suite(run, *limits) for run in results]
        gating.finish([*suites, gating.suite(change)] if change else suites)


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


def _suite(run: "strop.Evaluation", first: float | None, named: dict[str, float]) -> "Suite":
    """The run's checks, given the limit for its first metric and those for metrics by name."""
    from strop.display.checks import Suite
    from strop.evaluation.shortfall import completion_check, score_check, shortfall

    limits = {} if first is None else {str(run.metric): first}
    limits |= {name: limit for name, limit in named.items() if name in run.totals.scores}
    checks = {name: score_check(run[name], limit) for name, limit in limits.items()}
    reports = [shortfall(run[name]) for name in checks if checks[name].outcome == "failure"]
    for report in reports:
        print(report, file=sys.stderr)
    return Suite(
        run.name, [completion_check(run), *checks.values()], "\n".join(reports) or str(run)
    )
