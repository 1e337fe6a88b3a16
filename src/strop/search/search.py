"""What every optimizer is written on.

An optimizer is sequential: it awaits one method of its `Search` at a time, and never
gathers them. Each method takes a whole batch and runs it at once, and `submit` puts a proposal in
the background. That, with `rng` as the only randomness, is why the same seed and replies give the
same search however the replies are timed.

Any method that spends may raise `BudgetError`. An optimizer lets it pass, and `best` is returned.
"""

import contextlib
import math
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from strop.log.records import TracedSample
from strop.models.defaults import as_model
from strop.models.protocol import Model
from strop.programs.module import Module
from strop.programs.predictor import Predictor
from strop.runtime.encoding import digest
from strop.runtime.errors import ConfigError
from strop.search.objective import Objective
from strop.search.rows import SearchRow
from strop.search.spending.budget import BudgetShareError
from strop.search.spending.runner import PendingCall, Rollout, Runner
from strop.search.splits import Splits
from strop.search.trial import Trial, scored_by_all


class Search:
    """What an optimizer works with: `train` and `val` rows, the trials so far, and ways to spend.

    Optimizers always maximize: a utility is the first metric's score, negated where lower is
    better, with a failure as the worst score seen. The held-out rows are not here.
    """

    def __init__(self, runner: Runner, splits: Splits, seed: int) -> None:
        self.train, self.val, self.labels = splits.train, splits.val, splits.labels
        self.test_size = len(splits.test)
        self.seed, self.rng = seed, random.Random(seed)
        self.objectives = runner.objectives
        """One for each metric."""
        self.trials: list[Trial] = []
        self.front: list[Trial] = []
        """With several metrics, the trials that no other beats on all of them."""
        self.notes: list[str] = []
        """What the user should hear of, in whole sentences."""
        self.stopped, self.ran_out = "it finished", False
        self._runner = runner
        self._named: dict[str, Model] = {}
        self._by_state: dict[str, list[Trial]] = {}
        self.original = self.add(runner.plan.program, note="original")
        self.best = self.original
        """What is returned if the search is cut short now."""

    @property
    def objective(self) -> Objective:
        """The first metric, which chooses the winner."""
        return self.objectives[0]

    def add(self, program: Module, *parents: Trial, note: str = "candidate", **facts: Any) -> Trial:
        """The trial of a program. For one that was added before, it is the earlier trial."""
        prompts = [predictor.prompt.digest for predictor in program.predictors().values()]
        alike = self._by_state.setdefault(digest([program.state(), prompts]), [])
        for trial in alike:
            with contextlib.suppress(ValueError):  # a field that is an array has no plain `==`
                if trial.program is program or trial.program == program:
                    trial.facts = facts | trial.facts
                    return trial
        trial = Trial(len(self.trials), program, parents, note, facts)
        trial.spend = self._runner.tracker.used
        alike.append(trial)
        self.trials.append(trial)
        return trial

    async def score(self, trials: Sequence[Trial], rows: Sequence[SearchRow]) -> list[float]:
        """Each trial's utility on the rows. No pair of trial and row is run twice."""
        await self._runner.score(Rollout(trial, row) for row in rows for trial in trials)
        return [self.objective.utility(trial, rows) for trial in trials]

    async def run(
        self,
        runs: Iterable[tuple[Trial, SearchRow] | tuple[Trial, SearchRow, int]],
        role: str | None = None,
    ) -> list[TracedSample]:
        """The scored sample of each (trial, row) or (trial, row, epoch), with its events.

        Each epoch is another draw. `role`, such as "teacher", is who the spend is listed under.
        """
        return await self._runner.samples([Rollout(*run) for run in runs], role)

    def row_utility(self, sample: TracedSample) -> float:
        """How one run went, for choosing rows to learn from. Judge candidates by `score`."""
        return self.objective.row_utility(sample.marks[self.objective.name].value)

    def ranked(self, trials: Iterable[Trial], rows: Sequence[SearchRow]) -> list[Trial]:
        """Best first, on the rows that all ran on. Ties go to fewer failures, then by order."""
        trials = list(trials)
        shared = scored_by_all(trials, rows)

        def standing(trial: Trial) -> tuple[float, int]:
            failures = sum(trial.outcomes[row].failed for row in shared)
            return -self.objective.utility(trial, shared), failures

        return sorted(trials, key=standing)

    async def ask(
        self,
        predictor: Predictor[Any],
        inputs: Sequence[Mapping[str, Any]],
        llm: Model | str | None = None,
        role: str = "proposal",
    ) -> list[Any | None]:
        """The predictor's outputs for each of the inputs, or `None` where its reply was unusable.

        Every call is a draw of its own. The model is `llm`, else the run's, else the program's.
        """
        answers: list[Any | None] = []
        kind = (role, predictor.interface), role
        while waiting := inputs[len(answers) :]:
            count = self._runner.tracker.batch([kind] * len(waiting))
            calls = [self.submit(predictor, each, llm, role) for each in waiting[:count]]
            answers += [await self.collect(pending) for pending in calls]
        return answers

    def submit(
        self,
        predictor: Predictor[Any],
        inputs: Mapping[str, Any],
        llm: Model | str | None = None,
        role: str = "proposal",
    ) -> PendingCall:
        """Like `ask` for one call, which goes on in the background until `collect` is awaited."""
        asker = predictor.update({"llm": self.model(llm or predictor.llm)})
        return self._runner.submit(asker, inputs, role, str(self.seed))

    async def collect(self, pending: PendingCall) -> Any | None:
        return await self._runner.collect(pending)

    def model(self, llm: Model | str | None) -> Model:
        """The model that an optimizer's setting means."""
        plan = self._runner.plan
        if not (model := llm or plan.ambient or next(reversed(plan.solvers), None)):
            raise ConfigError(
                "No model is set to write prompts. Give the optimizer one, as in "
                "Omni(reflection_llm=...) or with --reflection-llm, or pass llm=."
            )
        if isinstance(model, str):
            model = self._named[model] = self._named.get(model) or as_model(model)
        return as_model(model)

    def affordable(self, trial: Trial) -> float:
        """About how many more rows of a trial like this there is room for. It may be infinite."""
        size = self._runner.tracker.size(self._runner.kind(trial))
        return max(0.0, self._runner.tracker.remaining / size) if size else math.inf

    @contextlib.contextmanager
    def spending(self, share: float, *, report: bool = False) -> Iterator[None]:
        """Let a block use this share of the budget that is left. It ends when that is used up.

        With `report`, that is then given as why the search stopped.

        >>> with search.spending(0.8):
        ...     while True:
        ...         await explore(search)
        >>> await race(search, finalists)
        """
        try:
            with self._runner.tracker.share(share):
                yield
        except BudgetShareError as error:
            if report:
                self.stopped, self.ran_out = str(error), True
