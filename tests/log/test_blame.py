"""Whose fault a failure was, in today's logs and in those of strop 0.1."""

import asyncio
import re

import pytest

import strop

ECHO = strop.module("q -> answer")
ROWS = [{"q": "a", "target": "a"}]
MATCH = strop.detect_match()


def asks(q):
    return ECHO(q=q)


def wraps(q):
    try:
        return ECHO(q=q)
    except strop.ProviderError as error:
        raise RuntimeError("upstream") from error


def crashes(q):
    raise RuntimeError("provider error: not really")


async def dawdles(q):
    await asyncio.sleep(60)


def repeats(q):
    return q


def judges(prediction, expected):
    return ECHO(q=prediction.answer).answer == expected.target


def run(function, metric=MATCH):
    llm = strop.scripted(lambda request: strop.ProviderError("down"))
    limits = strop.Concurrency(row_timeout=0.05 if function is dawdles else None)
    program = strop.module_fn("q -> answer", function)
    return strop.evaluate(program, ROWS, metric, llm=llm, concurrency=limits)


@pytest.mark.parametrize(
    ("function", "metric", "lost"),
    [
        (asks, MATCH, True),
        (wraps, MATCH, True),
        (repeats, judges, True),
        (crashes, MATCH, False),
        (dawdles, MATCH, False),
        (repeats, lambda prediction, expected: 1 / 0, False),
    ],
)
def test_a_log_tells_the_providers_failures_with_or_without_stored_blame(function, metric, lost):
    result = run(function, metric)
    (sample,) = result.samples()
    assert sample.failure and sample.provider_failed == lost

    old, removed = re.subn(r',"blame":"\w+"', "", result.log_path.read_text())
    result.log_path.write_text(old)
    assert removed == 1
    assert list(strop.read_log(result.log_path).samples()) == [sample]


def test_a_metrics_own_message_does_not_make_it_the_providers_failure():
    def metric(prediction, expected):
        raise strop.MetricError("timeout: the answer took too many steps")

    (sample,) = run(repeats, metric).samples()
    assert sample.failure and not sample.provider_failed
