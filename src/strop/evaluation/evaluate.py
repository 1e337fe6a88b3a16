"""Running a program on a dataset, with or without a metric."""

import warnings
from typing import TYPE_CHECKING, Any, Unpack

from strop.engine.options import lists_options
from strop.engine.plan import Metrics
from strop.evaluation.result import Evaluation
from strop.evaluation.run import EvaluateOptions, Run
from strop.programs.module import Module
from strop.runtime.concurrency.bridge import call_user, run_sync
from strop.runtime.errors import MetricError
from strop.runtime.terminal import inert

if TYPE_CHECKING:
    import pandas as pd


@lists_options
def evaluate(
    program: Module, data: Any, metric: Metrics, **options: Unpack[EvaluateOptions]
) -> Evaluation:
    """Run a program on every row, score the answers, and log both.

    >>> result = evaluate(triage, "tickets.csv", detect_match(), epochs=3, llm=llm)
    >>> result.mean_score, result.ci
    """
    return run_sync(aevaluate(program, data, metric, **options))


@lists_options
async def aevaluate(
    program: Module, data: Any, metric: Metrics, **options: Unpack[EvaluateOptions]
) -> Evaluation:
    """`evaluate`, on the caller's event loop."""
    if metric is None or metric == {}:
        raise MetricError("evaluate needs a metric. To get answers alone, use run_dataset.")
    return await Run(program, data, metric, options).solve()


@lists_options
def run_dataset(program: Module, data: Any, **options: Unpack[EvaluateOptions]) -> "pd.DataFrame":
    """Run a program on every row, and give the rows with their `result` or `error`.

    >>> run_dataset(triage, "inbox.csv", llm=llm)[["ticket", "result"]]
    """
    return run_sync(arun_dataset(program, data, **options))


@lists_options
async def arun_dataset(
    program: Module, data: Any, **options: Unpack[EvaluateOptions]
) -> "pd.DataFrame":
    """`run_dataset`, on the caller's event loop."""
    evaluation = await Run(program, data, None, options).solve()
    if reason := evaluation.stop_reason:
        done = f"{evaluation.totals.finished:,} of {evaluation.n_samples:,}"
        warnings.warn(f"The run is partial, with {done} answers: {inert(reason)}.", stacklevel=2)
    frame: pd.DataFrame = await call_user(evaluation.get_samples)
    return frame
