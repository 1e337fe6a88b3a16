"""`strop score`: grade the answers in a data file."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import strop
from strop.cli import flags
from strop.cli.gating import BATCH, RESUME, RunGateFlags


@flags.with_flag_groups
def score(
    data: Annotated[Path, Argument(help="A data file that holds answers or conversations.")],
    *,
    output: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="The answers. Default: output.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        Option("--input", metavar="COLUMN", help="What was answered. Default: the other columns."),
    ] = None,
    scoring: flags.ScorerFlags,
    judging: flags.ModelFlags,
    reading: flags.DataFlags,
    running: flags.RunFlags,
    resume: Annotated[str | None, RESUME] = None,
    batch: Annotated[bool | None, BATCH] = None,
    gating: RunGateFlags,
    as_json: flags.JsonFlag = False,
) -> None:
    """Grade answers or conversations that exist already."""
    options = running.options(
        llm=judging.model(),
        resume=True if resume == "last" else resume,
        batch=batch,
        name=running.name or data.stem,
        output=output,
        inputs=inputs,
    )
    rows, metrics = reading.read(data), scoring.metrics(judging)
    gating.check([metrics], rows, options)
    run = partial(strop.score, rows, metrics, **options)
    gating.run([run], running.dir, as_json)
