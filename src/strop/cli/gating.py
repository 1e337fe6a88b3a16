"""The flags that make a command a gate, and how it ends."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, NoReturn

import typer
from typer import Option

import strop
from strop.cli.exits import Exit
from strop.cli.flags import print_json

if TYPE_CHECKING:
    from strop.comparison.gates import Gate
    from strop.display.checks import Suite

BATCH = Option(
    "--batch/--no-batch", help="Use the batch API: half the price, and up to a day a round."
)
RESUME = Option(metavar="LOG", help="A log to continue, or 'last'.")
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


@dataclass(frozen=True)
class RunGateFlags(GateFlags):
    """For a command that makes the runs which it gates."""

    min_score: Annotated[
        list[str] | None, Option(metavar=BY_METRIC, help="Exit with 1 if a score is worse.")
    ] = None
    against: Annotated[
        str | None,
        Option(metavar="RUN", help="Stop once the comparison with this log or name is settled."),
    ] = None

    def check(self, scorers: Sequence[Any], data: Any, options: dict[str, Any]) -> None:
        """Refuse a mistyped metric or column before a run is paid for."""
        from strop.engine.plan import named_metrics
        from strop.evaluation.result import find_run
        from strop.evaluation.rows import check_column
        from strop.runtime.checks import check_names

        known = [name for scorer in scorers for name in named_metrics(scorer)]
        parts = tuple(f"{name}." for name in known)  # which only the run will show
        given = by_metric("--min-score", self.min_score)[1] | by_metric("--margin", self.margin)[1]
        check_names([name for name in given if not name.startswith(parts)], known, "metric")
        if self.by:
            old = self.against and find_run(self.against, options.get("dir"), whole=True)
            columns = [*strop.read_data(data).columns, *(options.get("columns") or {}).values()]
            check_column("by", self.by, [*columns, *(old.log.start.data.columns if old else ())])

    def run(
        self,
        runs: Sequence[Callable[..., Any]],
        dir: Any,
        as_json: bool,
        dry_run: bool = False,
        ranked: bool = False,
    ) -> None:
        """Make the runs, each with the options that these flags add. Print them, and gate them.

        If they are `ranked`, one ranking is printed, and the margin says what is good enough.
        """
        from strop.comparison.pairing import pair_rows
        from strop.evaluation.result import find_run
        from strop.runtime.checks import check_names

        limits, gate = by_metric("--min-score", self.min_score), self.gate()
        if not self.against and (self.fail_if or (not ranked and (self.margin or self.by))):
            raise strop.ConfigError("--fail-if, --margin and --by need a baseline. Pass --against.")
        options: dict[str, Any] = {"cluster": self.cluster} if self.cluster else {}
        if baseline := self.against and find_run(self.against, dir, whole=True):
            margins = gate and gate.margins(list(baseline.totals.scores))
            if not (self.min_score or self.by):  # which ask more than that a comparison is settled
                options |= {"against": baseline, "margin": margins}

        results: list[Any] = []
        change = ranking = None
        try:
            for run in runs:
                with contextlib.redirect_stdout(sys.stderr):  # whatever users' code prints
                    results.append(run(**options))
                if not as_json:  # beside a ranking, a run's own summary is only progress
                    print(results[-1], file=sys.stderr if ranked and not dry_run else sys.stdout)
            if ranked and not dry_run:
                pairing = pair_rows(results, None, self.cluster, self.by)
                ranking = strop.Ranking(pairing, gate.margin if gate else None)
                if as_json:
                    print_json(ranking.to_dict())
                else:
                    print(ranking)
            if baseline and not dry_run:
                change = strop.compare(baseline, results[0], cluster=self.cluster, by=self.by)
                if not as_json:
                    print(f"\n{change}")
        finally:
            if as_json and results and not ranking:
                more = {"comparison": change.to_dict()} if change else {}
                summaries = [result.to_dict() | more for result in results]
                print_json(summaries if len(runs) > 1 else summaries[0])
        if not dry_run:
            check_names(limits[1], [name for r in results for name in r.totals.scores], "metric")
            suites = [_suite(result, *limits) for result in results]
            self.finish([*suites, self.suite(change)] if change else suites)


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


def by_metric(flag: str, given: list[str] | None) -> tuple[float | None, dict[str, float]]:
    """The number that was given with no metric's name, and those that were given with one."""
    from strop.runtime.checks import check_number

    found: dict[str, float] = {}
    for text in given or ():
        name, _, figure = text.rpartition("=")
        if name in found:
            raise strop.ConfigError(f"{flag} is given twice. For several metrics, use NAME=X.")
        try:
            found[name] = float(figure)
        except ValueError:
            raise strop.ConfigError(f"{flag} takes a number or NAME=X, not {text!r}.") from None
        check_number(flag, found[name])
    return found.pop("", None), found
