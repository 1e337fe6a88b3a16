"""The flags that make a command a gate, and how it ends."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NoReturn

import typer
from typer import Option

import strop
from strop.cli.exits import Exit

if TYPE_CHECKING:
    from strop.comparison.gates import Gate
    from strop.display.checks import Suite

BY_METRIC = "[NAME=]X"
ClusterFlag = Annotated[
    str | None, Option(metavar="COLUMN", help="Rows with equal values here are related.")
]


@dataclass(frozen=True)
class GateFlags:
    fail_if: Annotated[
        Literal["worse", "not-better"] | None,
        Option(help="Exit with 1 if a new run is so, or with 3 if that cannot be judged."),
    ] = None
    margin: Annotated[
        list[str] | None,
        Option(metavar=BY_METRIC, help="Exit with 1 unless a larger loss is ruled out."),
    ] = None
    cluster: ClusterFlag = None
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Also compare within each value of this column.")
    ] = None
    junit: Annotated[
        Path | None, Option(metavar="FILE", help="Write the gate's checks as JUnit XML.")
    ] = None

    def gate(self) -> "Gate | None":
        from strop.comparison.gates import Gate

        bare, named = by_metric("--margin", self.margin)
        if named and bare is not None:
            raise strop.ConfigError("Give --margin one number, or NAME=X for each metric.")
        wanted = self.fail_if or self.margin or self.junit
        return Gate(self.fail_if or "worse", named or bare) if wanted else None

    def suite(self, result: "strop.Comparison | strop.Ranking") -> "Suite":
        from strop.display.checks import Suite

        checks = result.checks(gate) if (gate := self.gate()) else []
        return Suite(f"against {result.pairing.sides[0].label}", checks, str(result))

    def finish(self, suites: Sequence["Suite"]) -> NoReturn:
        """Say what did not pass, and exit with the code for it."""
        from strop.display.checks import junit, problems
        from strop.runtime.system.files import FileKind, write_whole

        if self.junit:
            write_whole(
                self.junit, junit(suites), FileKind("a JUnit report", rb"\A[^,]*<testsuite")
            )
        checks = [check for suite in suites for check in suite.checks]
        if text := problems(checks):
            print(text, file=sys.stderr)
        codes = {"passed": Exit.OK, "failure": Exit.REGRESSION, "error": Exit.INCOMPLETE}
        raise typer.Exit(max((codes[check.outcome] for check in checks), default=Exit.OK))


def by_metric(flag: str, given: list[str] | None) -> tuple[float | None, dict[str, float]]:
    """The number that was given with no metric's name, and those that were given with one."""
    from strop.runtime.checks import check_number

    found = {}
    for text in given or ():
        name, _, figure = text.rpartition("=")
        try:
            found[name] = float(figure)
        except ValueError:
            raise strop.ConfigError(f"{flag} takes a number or NAME=X, not {text!r}.") from None
        check_number(flag, found[name])
    return found.pop("", None), found
