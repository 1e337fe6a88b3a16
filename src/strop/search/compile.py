"""Improving a program with an optimizer."""

from typing import Any, TypeVar, Unpack

from strop.engine.plan import Metrics
from strop.programs.module import Module
from strop.runtime.concurrency.bridge import run_sync
from strop.search.compilation import Compilation, CompileOptions
from strop.search.result import with_result
from strop.search.search import Optimizer

M = TypeVar("M", bound=Module)


def compile(
    program: M,
    optimizer: Optimizer,
    trainset: Any,
    metric: Metrics | None = None,
    **options: Unpack[CompileOptions],
) -> M:
    """A new program, improved by `optimizer`. `optimization_result` says whether it helped.

    On a spent budget or Ctrl-C it returns the best so far.

    >>> tuned = compile(triage, GEPA(), "train.csv", detect_match(), budget=Budget(max_cost=2))
    """
    return run_sync(_compile(program, optimizer, trainset, metric, options, answer_interrupt=True))


async def acompile(
    program: M,
    optimizer: Optimizer,
    trainset: Any,
    metric: Metrics | None = None,
    **options: Unpack[CompileOptions],
) -> M:
    """`compile`, on the caller's event loop. Cancelling it raises, as for any coroutine."""
    return await _compile(program, optimizer, trainset, metric, options, answer_interrupt=False)


async def _compile(
    program: M,
    optimizer: Optimizer,
    trainset: Any,
    metric: Metrics | None,
    options: CompileOptions,
    *,
    answer_interrupt: bool,
) -> M:
    compilation = await Compilation.prepare(program, optimizer, trainset, metric, options)
    tuned: M = with_result(await compilation.run(answer_interrupt=answer_interrupt))
    return tuned
