"""What a gate found, for a test to raise or a CI server to show."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from strop.display.text import inert
from strop.runtime.errors import CheckError


@dataclass(frozen=True)
class Check:
    """One thing that a gate asks for. It is an `"error"` if the evidence cannot tell."""

    name: str
    outcome: Literal["passed", "failure", "error"] = "passed"
    message: str = ""


@dataclass(frozen=True)
class Suite:
    """The checks of one run or comparison, and its report."""

    name: str
    checks: Sequence[Check]
    report: str


def problems(checks: Iterable[Check]) -> str:
    """A line for each thing that stands in the way of passing."""
    found = (check.message for check in checks if check.outcome != "passed")
    return inert("\n".join(dict.fromkeys(found)))


def enforce(checks: Iterable[Check], report: object) -> None:
    __tracebackhide__ = True
    if text := problems(checks):
        raise CheckError(f"{text}\n{report}")


def junit(suites: Iterable[Suite]) -> bytes:
    """JUnit XML, with a test case for each check."""
    from xml.etree.ElementTree import Element, SubElement, indent, tostring

    root = Element("testsuites", name="strop")
    for suite in suites:
        name, report = inert(suite.name), inert(suite.report)
        outcomes = [check.outcome for check in suite.checks]
        counts = {f"{kind}s": str(outcomes.count(kind)) for kind in ("failure", "error")}
        parent = SubElement(root, "testsuite", counts, name=name, tests=str(len(outcomes)))
        for check in suite.checks:
            case = SubElement(parent, "testcase", classname=name, name=inert(check.name))
            if check.outcome != "passed":
                SubElement(case, check.outcome, message=inert(check.message)).text = report
        SubElement(parent, "system-out").text = report
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True))
