"""`strop eval`: run a Python file's tasks, or a signature on a data file."""

from functools import partial
from typing import Annotated

from typer import Argument, Option

import strop
from strop.cli import flags
from strop.cli.gating import BATCH, RESUME, RunGateFlags
from strop.cli.tasks import on_top_of, tasks_of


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
    resume: Annotated[str | None, RESUME] = None,
    batch: Annotated[bool, BATCH] = False,
    no_replay: Annotated[
        bool, Option("--no-replay", help="Resume without checking the program on logged rows.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Estimate calls and cost, and stop.")
    ] = False,
    gating: RunGateFlags,
    as_json: flags.JsonFlag = False,
) -> None:
    """Evaluate a program on data."""
    given = running.options(
        llm=solver.model(),
        epochs=epochs,
        resume=True if resume == "last" else resume,
        batch=batch or None,
    )
    given |= {"replay": False} if no_replay else {}
    tasks = tasks_of(source, signature, prompt, solver, scoring, reading)
    if gating.against and len(tasks) > 1:
        raise strop.ConfigError("--against is for one task. Choose it, as in FILE.py:TASK.")
    runs = [
        partial(task.estimate if dry_run else task.eval, **on_top_of(task, given)) for task in tasks
    ]
    gating.run(runs, (tasks[0].options | given).get("dir"), as_json, dry_run)
