"""`strop compare`: tell whether a change helped, and fail a CI job if it did not."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import strop
from strop.cli import flags
from strop.cli.gating import GateFlags


@flags.with_flag_groups
def compare(
    base: Annotated[str, Argument(help="The run to compare against: its log, or its name.")],
    new: Annotated[list[str], Argument(help="The new run. Several give a ranking.")],
    *,
    metric: Annotated[str | None, Option(help="Keep to one of the runs' metrics.")] = None,
    gating: GateFlags,
    dir: Annotated[Path | None, Option(help="The log folder, to find runs by name in.")] = None,
    format: Annotated[
        Literal["text", "markdown", "json"], Option(help="Markdown suits a pull-request comment.")
    ] = "text",
    as_json: flags.JsonFlag = False,
) -> None:
    """Compare runs on the rows that they share."""
    from strop.calibration.calibrate import by_labels
    from strop.evaluation.result import find_run

    baseline, *runs = (find_run(run, dir) for run in (base, *new))
    if base == baseline.name and baseline.log_path in [run.log_path for run in runs]:
        raise strop.ConfigError(f"The newest run called {base!r} would be compared with itself.")
    result = strop.compare(baseline, *runs, metric=metric, cluster=gating.cluster, by=gating.by)
    if isinstance(result, strop.Ranking) and (gate := gating.gate()):
        result = strop.Ranking(result.pairing, gate.margin)
    suite = gating.suite(result)
    if as_json or format == "json":
        flags.print_json(result.to_dict())
    else:
        print(result.to_markdown() if format == "markdown" else result)
    for labelled in by_labels(baseline, runs[0]) if len(runs) == 1 else ():
        print(
            f"By people's labels, the verdict on {labelled.metric!r} is {labelled.verdict}. "
            "To gate on that, use strop calibrate NEW --against BASE.",
            file=sys.stderr,
        )
    gating.finish([suite])
