"""A program, its data and its scorer, kept together."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Unpack

from strop.engine.estimate import Estimate
from strop.engine.options import check_options, lists_options
from strop.engine.plan import Metrics
from strop.evaluation.result import Evaluation
from strop.evaluation.run import EvaluateOptions, Run
from strop.programs.module import Module
from strop.runtime.concurrency.bridge import run_sync
from strop.runtime.errors import ConfigError

if TYPE_CHECKING:
    import pandas as pd

_NO_ANSWERS = "This task has no answers yet. Call eval() or solve() first."
_KEPT = ("llm", "columns", "name", "dir", "log")  # the options that scoring takes from solving


class Task:
    """An evaluation that can be run in two steps, solving and scoring, and scored again.

    It takes the options of `evaluate`, and each method takes them too, for that call alone.
    The default scorer is `model_graded_qa()`.

    >>> task = Task(triage, "tickets.csv", scorer=detect_match(), name="triage", llm=llm)
    >>> task.eval()
    >>> task.get_samples()
    """

    @lists_options
    def __init__(
        self,
        program: Module,
        data: Any,
        scorer: Metrics | None = None,
        **options: Unpack[EvaluateOptions],
    ) -> None:
        check_options(options, EvaluateOptions)
        if scorer is None:
            from strop.scoring.judges.graded import model_graded_qa

            scorer = model_graded_qa()
        self.program = program
        self.data = list(data) if isinstance(data, Iterator) else data  # it is read more than once
        self.scorer = scorer
        self.options = options
        self.evaluation: Evaluation | None = None
        """The latest result, also of a run that was interrupted."""
        self._solved: Run | None = None

    def eval(self, **options: Unpack[EvaluateOptions]) -> Evaluation:
        """Solve and score every row."""
        return run_sync(self.aeval(**options))

    def solve(self, **options: Unpack[EvaluateOptions]) -> Evaluation:
        """Get the answers, and leave them unscored."""
        return run_sync(self.asolve(**options))

    def score(
        self, scorer: Metrics | None = None, **options: Unpack[EvaluateOptions]
    ) -> Evaluation:
        """Grade the stored answers, with the task's scorer or another, in a new log."""
        return run_sync(self.ascore(scorer, **options))

    def estimate(self, **options: Unpack[EvaluateOptions]) -> Estimate:
        """Check the data, and say roughly what `eval` would use. It calls no model."""
        return run_sync(
            Run(self.program, self.data, self.scorer, self.options | options).estimate()
        )

    async def aeval(self, **options: Unpack[EvaluateOptions]) -> Evaluation:
        return await self._solve(self.scorer, options)

    async def asolve(self, **options: Unpack[EvaluateOptions]) -> Evaluation:
        return await self._solve(None, options)

    async def ascore(
        self, scorer: Metrics | None = None, **options: Unpack[EvaluateOptions]
    ) -> Evaluation:
        if not (solved := self._solved):
            raise ConfigError(_NO_ANSWERS)
        kept: Any = {name: value for name, value in solved.options.items() if name in _KEPT}
        options = self.options | kept | options
        run = Run(self.program, self.data, scorer or self.scorer, options, whole=False)
        try:
            return await run.rescore(solved)
        finally:
            self.evaluation = run.evaluation or self.evaluation

    def get_samples(self) -> "pd.DataFrame":
        """A line for each row and epoch of the latest result."""
        return self._latest().get_samples()

    def get_cost(self) -> "pd.DataFrame":
        """Calls, tokens and cost of the latest result, for the solver and the judge apart."""
        return self._latest().get_cost()

    async def _solve(self, scorer: Metrics | None, options: EvaluateOptions) -> Evaluation:
        run = Run(self.program, self.data, scorer, self.options | options, whole=scorer is not None)
        try:
            return await run.solve()
        finally:
            if run.evaluation:
                self.evaluation, self._solved = run.evaluation, run

    def _latest(self) -> Evaluation:
        if self.evaluation is None:
            raise ConfigError(_NO_ANSWERS)
        return self.evaluation

    def __repr__(self) -> str:
        return repr(self.evaluation) if self.evaluation else f"<Task of {self.program!r}, not run>"

    def _repr_html_(self) -> str | None:
        return self.evaluation._repr_html_() if self.evaluation else None
