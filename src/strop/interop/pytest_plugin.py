"""A pytest plugin: a failed `assert` about an evaluation or a comparison shows the rows at fault.

pytest loads it wherever strop is installed, so it imports nothing of strop's until it is needed.
"""

import re
import sys
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import Any

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    call: pytest.CallInfo[None],
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    failure = call.excinfo
    if failure and failure.type is AssertionError and "strop.evaluation.result" in sys.modules:
        with suppress(Exception):  # a log that is gone must not end the user's test session
            for text in _accounts(list(_operands(failure))):
                report.longrepr.addsection("strop", text)  # type: ignore[union-attr]
    return report


def _operands(failure: pytest.ExceptionInfo[BaseException]) -> Iterator[Any]:
    """The values that the failed statement names, and those that it worked out on its way."""
    entry = failure.traceback[-1]
    words = set(re.findall(r"\w+", str(entry.statement)))
    for name, value in {**entry.frame.f_globals, **entry.locals}.items():
        if name in words or name.startswith("@py_assert"):  # pytest's names for the steps
            yield value


def _accounts(values: list[Any]) -> list[str]:
    from strop.display.report import Reported
    from strop.evaluation.result import Evaluation
    from strop.evaluation.shortfall import shortfall

    distinct = {id(value): value for value in values}.values()
    results = [value for value in distinct if isinstance(value, Reported)]
    reports = [str(value) for value in results if not isinstance(value, Evaluation)]
    return reports or [shortfall(value) for value in results if isinstance(value, Evaluation)]
