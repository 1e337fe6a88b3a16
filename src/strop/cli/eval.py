"""`strop eval`: run a Python file's tasks, or a signature on a data file."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

import strop
from strop.cli import flags
from strop.cli.gating import BATCH, RESUME, RunGateFlags
from strop.cli.tasks import combinations, on_top_of, tasks_of


@flags.with_flag_groups
def evaluate(
    source: Annotated[str, Argument(help="A data file, or FILE.py, or FILE.py:TASK.")],
    *,
    signature: Annotated[str | None, flags.SIGNATURE] = None,
    prompt: flags.ProgramFlags,
    solver: flags.ModelFlags,
    scoring: flags.ScorerFlags,
    reading: flags.DataFlags,
    running: flags.RunFlags,
    epochs: Annotated[int | None, Option(help="How many times to run each row.")] = None,
    resume: Annotated[str | None, RESUME] = None,
    batch: Annotated[bool | None, BATCH] = None,
    no_replay: Annotated[
        bool, Option("--no-replay", help="Resume without checking the program on logged rows.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Estimate calls and cost, and stop.")
    ] = False,
    gating: RunGateFlags,
    as_json: flags.JsonFlag = False,
) -> None:
    """Evaluate a program on data."""
    given = running.options(
        epochs=epochs,
        resume=True if resume == "last" else resume,
        batch=batch,
    )
    given |= {"replay": False} if no_replay else {}
    llms, texts = solver.models(), prompt.instructions or []
    first = replace(prompt, instructions=texts[:1])
    tasks = tasks_of(source, signature, first, solver, scoring, reading)
    if prompt.load:  # a saved cascade takes its parts' models from --llm
        parts = [predictor.llm for predictor in tasks[0].program.predictors().values()]
        llms = [llm for llm in llms if llm not in parts]
    if ranked := len(llms) > 1 or len(texts) > 1:
        if len(tasks) > 1 or not llms or gating.against or resume not in (None, "last"):
            raise strop.ConfigError(
                "Several --llm or --instructions rank the runs of one task, so they do not go "
                "with several tasks, a saved cascade, --against or --resume LOG."
            )
        tasks = combinations(tasks[0], llms, texts, given.pop("name", None))
    elif llms:
        given["llm"] = llms[0]
    if gating.against and len(tasks) > 1:
        raise strop.ConfigError("--against is for one task. Choose it, as in FILE.py:TASK.")
    runs = [
        partial(task.estimate if dry_run else task.eval, **on_top_of(task, given)) for task in tasks
    ]
    shared = tasks[0].options | on_top_of(tasks[0], given)
    gating.check([task.scorer for task in tasks], tasks[0].data, shared)
    if ranked and not dry_run:
        _check_models(llms, budget := shared.get("budget"))
        runs = _sharing(budget, runs) if budget else runs
    gating.run(runs, shared.get("dir"), as_json, dry_run, ranked)


def _check_models(llms: "list[strop.Model]", budget: "strop.Budget | None") -> None:
    """So that the last one's missing key or price shows before the first is paid."""
    from strop.engine.plan import prepare
    from strop.runtime.budget import Meter
    from strop.runtime.concurrency.bridge import run_sync

    run_sync(prepare(llms, Meter(budget)))


def _sharing(budget: "strop.Budget", runs: list[Any]) -> list[Any]:
    """The runs, each with what those before it have left of the budget."""
    from strop.runtime.usage import total

    left = {name: cap for name, cap in vars(budget).items() if cap is not None}

    def within(run: Callable[..., "strop.Evaluation"], **options: Any) -> "strop.Evaluation":
        began = time.monotonic()
        result = run(**options, budget=strop.Budget(**left))
        spent = total(spend.spent for spend in result.totals.spend.values())
        used = {"max_calls": spent.calls, "max_tokens": spent.total_tokens, "max_cost": spent.cost}
        used["max_seconds"] = time.monotonic() - began
        left.update({name: max(0, cap - (used[name] or 0)) for name, cap in left.items()})
        return result

    return [partial(within, run) for run in runs]
