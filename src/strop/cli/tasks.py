"""The tasks that a command is given: those of a Python file, or a signature on a data file."""

import contextlib
import itertools
import sys
from pathlib import Path
from typing import Any

import strop
from strop.cli import flags


def is_python(source: str) -> bool:
    return source.endswith(".py") or ".py:" in source


def tasks_of(
    source: str,
    signature: str | None,
    prompt: flags.ProgramFlags,
    solver: flags.ModelFlags,
    scoring: flags.ScorerFlags,
    reading: flags.DataFlags,
) -> "list[strop.Task]":
    file, _, task_name = source.rpartition(":") if ".py:" in source else (source, "", "")
    if is_python(source):
        chosen = scoring.scorer or scoring.rubric
        if not chosen and any(vars(scoring).values()):
            raise strop.ConfigError(
                "For a Python file, --target, --judge and --scorer-arg need --scorer."
            )
        metrics = chosen and scoring.metrics(solver)
        if signature or prompt.instructions or prompt.cot or any(vars(reading).values()):
            raise strop.ConfigError(f"{file} sets the program and its data. Change them there.")
        tasks = _tasks_in(Path(file), task_name)
        for task in tasks:
            task.scorer, task.program = metrics or task.scorer, prompt.loaded(task.program, solver)
    elif signature and solver.llm:
        program = prompt.program(signature, solver)
        tasks = [strop.Task(program, reading.read(Path(file)), scoring.metrics(solver))]
    else:
        raise strop.ConfigError(
            'A data file needs --signature "inputs -> outputs" and --llm provider/model.'
        )
    return tasks


def combinations(
    task: "strop.Task", llms: "list[strop.Model]", texts: list[str], name: str | None
) -> "list[strop.Task]":
    """The task on each model with each of the instructions, named for what differs."""
    from strop.engine.plan import named_metrics

    if len(llms) > 1 and any(None in each.judges() for each in named_metrics(task.scorer).values()):
        raise strop.ConfigError("Each --llm would grade its own answers. Give them one --judge.")
    programs = {"": task.program}
    if len(texts) > 1:
        numbered = ((f"#{n} {text:.20}", text) for n, text in enumerate(texts, 1))
        programs = {label: task.program.update({"instructions": text}) for label, text in numbered}
    made = []
    for llm, (label, program) in itertools.product(llms, programs.items()):
        parts = [name, llm.name * (len(llms) > 1), label]
        options: Any = task.options | {"llm": llm, "name": " ".join(filter(None, parts))}
        made.append(strop.Task(program, task.data, task.scorer, **options))
    return made


def on_top_of(task: "strop.Task", given: dict[str, Any]) -> Any:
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
    for name, value in vars(module).items():
        listed = enumerate(value, 1) if isinstance(value, list | tuple) else ()
        found |= {f"{name}-{n}": task for n, task in listed if isinstance(task, strop.Task)}
    for name, task in found.items():
        task.options.setdefault("name", name)
    chosen = {
        task: name
        for name, task in found.items()
        if wanted in ("", name, name.partition("-")[0], task.options["name"])
    }
    if not chosen:
        which = f"task {wanted!r} (found: {', '.join(found)})" if found else "strop.Task"
        raise strop.ConfigError(f"{path} has no {which} at its top level.")
    return list(chosen)
