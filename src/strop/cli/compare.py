"""`strop compare`: tell whether a change helped, and fail a CI job if it did not."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

import strop
from strop.cli import exits, flags


def compare(
    base: Annotated[Path, Argument(help="The log to compare against.")],
    new: Annotated[list[Path], Argument(help="The new log. Several give a ranking.")],
    metric: Annotated[str | None, Option(help="Which score, if the runs have several.")] = None,
    cluster: Annotated[
        str | None, Option(metavar="COLUMN", help="Rows with equal values here are related.")
    ] = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Break the result down by this column.")
    ] = None,
    fail_if: Annotated[
        Literal["worse", "not-better"] | None,
        Option(help="Exit with 1 if a new run is so, or with 3 if that cannot be judged."),
    ] = None,
    format: Annotated[
        Literal["text", "markdown", "json"], Option(help="Markdown suits a pull-request comment.")
    ] = "text",
    as_json: flags.JsonFlag = False,
) -> None:
    """Compare runs on the rows that they share."""
    from strop.comparison.gates import CANNOT_TELL
    from strop.display.text import inert

    result = strop.compare(base, *new, metric=metric, cluster=cluster, by=by)
    if as_json or format == "json":
        flags.print_json(result.to_dict())
    else:
        print(result.to_markdown() if format == "markdown" else result)
    if fail_if and (obstacles := result.obstacles(fail_if)):
        print(inert("\n".join([CANNOT_TELL, *obstacles])), file=sys.stderr)
        raise Exit(exits.Exit.INCOMPLETE)
    if fail_if and result.fails(fail_if):
        how = "worse than" if fail_if == "worse" else "not shown to be better than"
        print(f"{'A' if len(new) > 1 else 'The'} new run is {how} the base.", file=sys.stderr)
        raise Exit(exits.Exit.REGRESSION)
