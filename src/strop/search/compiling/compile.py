"""Improving a program with an optimizer."""

from dataclasses import replace
from typing import Any, TypeVar, Unpack

from strop.engine.options import check_options, lists_options
from strop.engine.plan import Metrics, Plan, named_metrics, prepare
from strop.programs.arguments import check_module
from strop.programs.module import Module
from strop.programs.tree import join
from strop.runtime.concurrency.bridge import call_user, run_sync
from strop.runtime.errors import ConfigError, MetricError
from strop.search.compiling.compilation import Compilation, CompileOptions
from strop.search.optimizer import Optimizer
from strop.search.result import with_result
from strop.search.splits import Splits

M = TypeVar("M", bound=Module)


@lists_options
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
    return run_sync(compiled(program, optimizer, trainset, metric, options, answer_interrupt=True))


@lists_options
async def acompile(
    program: M,
    optimizer: Optimizer,
    trainset: Any,
    metric: Metrics | None = None,
    **options: Unpack[CompileOptions],
) -> M:
    """`compile`, on the caller's event loop. Cancelling it raises, as for any coroutine."""
    return await compiled(program, optimizer, trainset, metric, options, answer_interrupt=False)


async def compiled(
    program: M,
    optimizer: Optimizer,
    trainset: Any,
    metric: Metrics | None,
    options: CompileOptions,
    *,
    answer_interrupt: bool,
) -> M:
    options = check_options(options, CompileOptions, owner="compile")
    _check(program, optimizer, metric, options)

    def with_models() -> Plan:
        return Plan.of(
            program, metric, options.get("llm"), llm_needed=None not in optimizer.models()
        )

    # An optimizer that scores nothing needs no model, unless there are rows to confirm on.
    needs = optimizer.needs
    plan = with_models() if needs.metric else Plan(program, named_metrics(metric), None, None, [])
    if needs.margin is not None:  # the models are part of the result, also if it is the original
        lacking = (path for path, each in program.predictors().items() if not each.llm)
        plan = replace(
            plan, program=program.update({join(p, "llm"): plan.ambient for p in lacking})
        )
    sources = trainset, options.get("valset"), options.get("testset")
    splits = await call_user(
        Splits.of, plan, needs, sources, options.get("columns"), optimizer.seed, options["cluster"]
    )
    if splits.test and not needs.metric:
        plan = with_models()
    compilation = Compilation(plan, optimizer, splits, options)
    if needs.metric or splits.test:
        own = [compilation.search.model(model) for model in optimizer.models()]
        await prepare([*plan.solvers, *plan.judges, *own], compilation.meter)
    tuned: M = with_result(await compilation.run(answer_interrupt=answer_interrupt))
    return tuned


def _check(
    program: Module, optimizer: Optimizer, metric: Metrics | None, options: CompileOptions
) -> None:
    check_module(program, "The program")
    if not isinstance(optimizer, Optimizer):
        found = optimizer.__name__ if isinstance(optimizer, type) else f"{optimizer!r:.40}"
        raise ConfigError(f"The optimizer must be one such as strop.GEPA(), not {found}.")
    if type(optimizer.seed) is not int:
        raise ConfigError(f"seed must be a whole number, not {optimizer.seed!r:.40}.")
    if metric is None or metric == {}:
        if optimizer.needs.metric:
            raise MetricError(f"{type(optimizer).__name__} needs a metric. Pass metric=.")
        if options.get("testset") is not None:
            raise MetricError("testset= needs a metric to confirm the gain by. Pass metric=.")
