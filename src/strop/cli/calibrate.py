"""`strop calibrate`: check a run's judge against people's labels, and correct its score."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import strop
from strop.cli import flags
from strop.cli.gating import GateFlags


@flags.with_flag_groups
def calibrate(
    run: Annotated[str, Argument(help="The run's log, or its name.")],
    labels: Annotated[
        Path | None, Argument(help="People's labels. Default: the file beside the log.")
    ] = None,
    *,
    draw: Annotated[
        int | None, Option(metavar="N", help="Write N random answers to the file, and stop.")
    ] = None,
    metric: Annotated[str | None, Option(help="Which score, if the run has several.")] = None,
    min_score: Annotated[float | None, Option(help="Exit with 1 if the score is worse.")] = None,
    against: Annotated[
        str | None, Option(metavar="RUN", help="Compare with this run, also calibrated.")
    ] = None,
    against_labels: Annotated[
        Path | None, Option(metavar="FILE", help="Its labels. Default: the file beside its log.")
    ] = None,
    gating: GateFlags,
    dir: Annotated[Path | None, Option(help="The log folder, to find runs by name in.")] = None,
    as_json: flags.JsonFlag = False,
) -> None:
    """Check a judge against people's labels, and correct its score."""
    from strop.display.checks import Suite
    from strop.evaluation.result import find_run
    from strop.evaluation.shortfall import score_check

    if not against and (gating.fail_if or gating.margin or gating.by or against_labels):
        raise strop.ConfigError("--fail-if, --margin, --by and --against-labels need --against.")
    found = find_run(run, dir)
    if draw is not None:
        print(strop.label_sheet(found[metric] if metric else found, draw, labels))
        return
    checked = strop.calibrate(found, labels, metric=metric, cluster=gating.cluster)
    checks = [] if min_score is None else [score_check(checked, min_score)]
    suites, data = [Suite(checked.name, checks, str(checked))], checked.to_dict()
    if against:
        base = find_run(against, dir)
        if base.log_path == found.log_path:
            raise strop.ConfigError(f"{against!r} would be compared with itself.")
        base = strop.calibrate(base, against_labels, metric=checked.metric)
        change = strop.compare(base, checked, cluster=gating.cluster, by=gating.by)
        suites.append(gating.suite(change))
        data["comparison"] = change.to_dict()
    if as_json:
        flags.print_json(data)
    else:
        print("\n\n".join(suite.report for suite in suites))
    gating.finish(suites)
