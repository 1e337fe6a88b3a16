"""Passing or failing a test or a CI job on a comparison."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from strop.comparison.findings import Findings
from strop.display.checks import Check, enforce
from strop.display.report import Reported
from strop.display.text import numbers, one_line
from strop.runtime.encoding import to_text
from strop.runtime.errors import ConfigError
from strop.stats.margins import Margin, margins_by_metric
from strop.stats.mean import Mean
from strop.stats.paired import PairedTest
from strop.stats.sequential import can_stop
from strop.stats.statistic import LEVEL, corrected_level

_OPEN = "The run stopped early, before it had settled what this gate asks. Resume it."


@dataclass(frozen=True)
class Gate:
    """What a new run must show.

    No metric and no group may be shown to be worse. A metric with a `margin` must instead be shown
    to lose less than that. With `"not-better"`, the first metric must be shown to be better.
    """

    fail_if: Literal["worse", "not-better"] = "worse"
    margin: Margin = None

    def margins(self, metrics: list[str]) -> Mapping[str, float]:
        """For each metric that has one, the loss that must be ruled out."""
        must_gain = {metrics[0]: 0.0} if self.fail_if == "not-better" else {}
        return margins_by_metric(self.margin, metrics) | must_gain

    def checks(self, comparison: Findings) -> list[Check]:
        margins = self.margins(list(comparison.metrics))
        found = comparison.metrics.items()
        checks = [check for name, each in found for check in _checks(each, margins.get(name))]
        for name in comparison.pairing.dropped:
            text = (
                f"Only the baseline has scores for {name}. Score the runs alike, or name a metric."
            )
            checks.append(Check(f"{name} is compared", "error", text))
        # One failure settles the gate, and is why the run stopped with other questions open.
        failed = any(check.outcome == "failure" for check in checks)
        return [check for check in checks if not (failed and check.message == _OPEN)]


def _checks(found: Findings, margin: float | None) -> Iterator[Check]:
    subject, test = f"{found.sides[1].label} on {found.metric}", found.test
    if margin:
        # Every metric must clear its margin, so having more of them cannot add to a false pass.
        test = replace(test, level=corrected_level(LEVEL, found.pairs))
        if margin >= 1 and found.higher_is_better and can_stop(test.statistic, test.a, test.b):
            raise ConfigError(
                f"A margin of {margin:g} allows any loss, as {found.metric} runs from 0 to 1. "
                "Two points are 0.02."
            )

    def falls(test: PairedTest) -> bool:
        return test.shows_loss(margin or 0.0)

    def passes(test: PairedTest) -> bool:
        return not falls(test) if margin is None else test.rules_out_loss(margin)

    def is_open(test: PairedTest) -> bool:
        return test.stopped_early and not (falls(test) or test.rules_out_loss(margin or 0.0))

    goal = (
        "is not worse"
        if margin is None
        else f"loses less than {margin:g}"
        if margin
        else "is better"
    )
    name = f"{subject} {goal}"
    unfinished = found.provisional and "A run is partial, or still running."
    if reason := found.reason or unfinished or found.doubt(passes):
        yield Check(name, "error", f"The runs cannot be judged as they are. {reason}")
        return
    if is_open(test):
        yield Check(name, "error", _OPEN)
    elif margin is None and passes(test) and (units := _too_few(test)):
        text = f"{subject} fell, but {units} unrelated rows are too few to show any loss. Add rows."
        yield Check(name, "error", text)
    elif passes(test):
        yield Check(name)
    else:
        difference = "the difference is {} ({} to {})".format(
            *numbers(found.difference, *test.ci, signed=True)
        )
        claim = f"{subject} is worse" if margin is None else f"It is not shown that {name}"
        yield Check(name, "failure", f"{claim}: {difference}.")

    for cell, within in found.group_tests:
        where = f"where {found.pairing.by} is {one_line(to_text(cell), 40)}"
        name = f"{subject} is not worse {where}"
        if within.hangs_on(within.lost, falls):
            yield Check(name, "error", f"The outcome {where} hangs on lost rows. Rerun them.")
        elif is_open(within):
            yield Check(name, "error", _OPEN)
        elif falls(within):
            yield Check(name, "failure", f"{subject} is worse {where}.")
        else:
            yield Check(name)


def _too_few(test: PairedTest) -> int:
    """How many units there are, if the score fell and breaking every one would not show it."""
    units = len(set(test.clusters or range(test.rows)))
    if test.statistic.scale.gain(test.before, test.after) >= 0:
        return 0
    return (
        0 if PairedTest(Mean(), [1] * units, [0] * units, level=test.level).shows_loss() else units
    )


class Gated(Reported):
    """A result that a test or a CI job can pass or fail on."""

    @abstractmethod
    def checks(self, gate: Gate) -> list[Check]: ...

    def assert_not_worse(self, *, margin: Margin = None) -> None:
        """Fail a test, showing the report, if a new run is worse or cannot be compared.

        With a `margin`, or one for each metric by name, fail unless a larger loss is ruled out.
        """
        __tracebackhide__ = True
        enforce(self.checks(Gate("worse", margin)), self)

    def assert_better(self, *, margin: Margin = None) -> None:
        """Fail a test unless every new run is better on the first metric, and worse on no other."""
        __tracebackhide__ = True
        enforce(self.checks(Gate("not-better", margin)), self)
