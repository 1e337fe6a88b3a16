"""What every optimizer is written on.

An optimizer is one line of control: it awaits one method of its `Search` at a time, and never
gathers them. Each method takes a whole batch and runs it at once, and `pose` puts a proposal in
the background. That, with `rng` as the only chance, is why the same seed and replies give the
same search however the replies are timed.

Any method that spends may raise `BudgetError`. An optimizer lets it pass, and `best` is returned.
"""

import contextlib
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from strop.log.records import TracedSample
from strop.models.choice import NO_MODEL, as_model
from strop.models.protocol import Model
from strop.programs.module import Module
from strop.programs.predictor import Predictor
from strop.runtime.errors import ConfigError
from strop.runtime.fingerprint import fingerprint
from strop.search.budget import OutOfRoomError
from strop.search.cases import Case
from strop.search.runner import Question, Rollout, Runner
from strop.search.splits import Needs, Sets
from strop.search.trial import Scale, Trial


@dataclass(frozen=True)
class Outline:
    """What an optimizer means to do, which is said before anything is spent."""

    text: str
    """As in "race 12 sets of demos"."""
    steps: int
    """The most runs of a program on a row, plus proposals, that it takes. The default budget."""


class Optimizer(ABC):
    """A search strategy: a frozen dataclass of settings, with `outline` and `optimize`."""

    seed: int

    @property
    def needs(self) -> Needs:
        return Needs()

    def models(self) -> list[Model | str | None]:
        """The models that it calls itself, with `None` for the run's. They are checked first."""
        return []

    @abstractmethod
    def outline(self, program: Module, sets: Sets) -> Outline:
        """Its plan. Raises a `StropError` if it cannot work on this program and these rows."""

    @abstractmethod
    async def optimize(self, search: "Search", start: Trial) -> Trial:
        """Improve on `start`, and return the winner. Keep `search.best` current on the way."""


class Search:
    """The rows, the candidates so far, and the ways to spend on them.

    Optimizers always maximize: a merit is the first metric's score, negated where lower is
    better, with a failure as the worst score seen. The held-out rows are not here.
    """

    def __init__(self, runner: Runner, sets: Sets, seed: int) -> None:
        self.train, self.val, self.labels = sets.train, sets.val, sets.labels
        self.seed, self.rng = seed, random.Random(seed)
        self.scales: list[Scale] = runner.scales
        """One for each metric."""
        self.trials: list[Trial] = []
        self.front: list[Trial] = []
        """With several metrics, the trials that no other beats on all of them."""
        self.notes: list[str] = []
        """What the user should hear of, in whole sentences."""
        self.stopped, self.ran_out = "it finished", False
        self._runner = runner
        self._named: dict[str, Model] = {}
        self._by_print: dict[str, list[Trial]] = {}
        self.original = self.add(runner.plan.program, note="original")
        self.best = self.original
        """What is returned if the search is cut short now."""

    def add(self, program: Module, *parents: Trial, note: str, **facts: Any) -> Trial:
        """The trial of a program. For one that was added before, it is the earlier trial."""
        alike = self._by_print.setdefault(fingerprint(program), [])
        for trial in alike:
            with contextlib.suppress(ValueError):  # a field that is an array has no plain `==`
                if trial.program is program or trial.program == program:
                    trial.facts = facts | trial.facts
                    return trial
        trial = Trial(len(self.trials), program, parents, note, facts)
        trial.spend = self._runner.ledger.used
        alike.append(trial)
        self.trials.append(trial)
        return trial

    async def score(self, trials: Sequence[Trial], cases: Sequence[Case]) -> list[float]:
        """Each trial's mean merit on the rows. No pair of trial and row is run twice."""
        await self.score_pairs((trial, case) for case in cases for trial in trials)
        return [self.merit(trial, cases) for trial in trials]

    async def score_pairs(self, pairs: Iterable[tuple[Trial, Case]]) -> None:
        """Score trials on different rows, all at once. Read the results with `merits`."""
        await self._runner.score(Rollout(trial, case) for trial, case in pairs)

    async def run(
        self, runs: Iterable[tuple[Trial, Case] | tuple[Trial, Case, int]], role: str | None = None
    ) -> list[TracedSample]:
        """The scored sample of each (trial, row) or (trial, row, epoch), with its events.

        Each epoch is another draw. `role`, such as "teacher", is who it is booked to.
        """
        return await self._runner.samples([Rollout(*run) for run in runs], role)

    def merits(self, trial: Trial, cases: Iterable[Case]) -> list[float]:
        """A trial's merit on each of these rows, which it has met."""
        return self.scales[0].merits(trial, cases)

    def merit(self, trial: Trial, cases: Iterable[Case]) -> float:
        return self.scales[0].merit(trial, cases)

    def merit_of(self, sample: TracedSample) -> float:
        scale = self.scales[0]
        value = sample.marks[scale.name].value
        return scale.sign * (scale.worst if value is None else value)

    def ranked(self, trials: Iterable[Trial], cases: Sequence[Case]) -> list[Trial]:
        """Best first, on the rows that all have met. Ties go to fewer failures, then by order."""
        trials = list(trials)
        shared = [case for case in cases if all(case in trial.outcomes for trial in trials)]

        def standing(trial: Trial) -> tuple[float, int]:
            return -self.merit(trial, shared), sum(trial.outcomes[case].failed for case in shared)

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
            count = self._runner.ledger.batch([kind] * len(waiting))
            questions = [self.pose(predictor, each, llm, role) for each in waiting[:count]]
            answers += [await self.answer(question) for question in questions]
        return answers

    def pose(
        self,
        predictor: Predictor[Any],
        inputs: Mapping[str, Any],
        llm: Model | str | None = None,
        role: str = "proposal",
    ) -> Question:
        """Like `ask` for one call, which goes on in the background until `answer` is awaited."""
        asker = predictor.update({"llm": self.model(llm or predictor.llm)})
        return self._runner.pose(asker, inputs, role, str(self.seed))

    async def answer(self, question: Question) -> Any | None:
        return await self._runner.answer(question)

    def model(self, llm: Model | str | None) -> Model:
        """The model that an optimizer's setting means."""
        plan = self._runner.plan
        if not (model := llm or plan.ambient or next(reversed(plan.solvers), None)):
            raise ConfigError(NO_MODEL)
        if isinstance(model, str):
            model = self._named[model] = self._named.get(model) or as_model(model)
        return as_model(model)

    def affordable(self, trial: Trial) -> float:
        """About how many more rows of a trial like this there is room for. It may be infinite."""
        size = self._runner.ledger.size(self._runner.kind(trial))
        return max(0.0, self._runner.ledger.room / size) if size else math.inf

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
            with self._runner.ledger.share(share):
                yield
        except OutOfRoomError as error:
            if report:
                self.stopped, self.ran_out = str(error), True

    async def stage(self, optimizer: Optimizer, start: Trial, share: float = 1.0) -> Trial:
        """Run another optimizer from `start`, on a share of what is left, and give its winner."""
        outer = self.seed, self.rng, self.best
        self.seed, self.best = optimizer.seed, start
        self.rng = random.Random(f"{self.rng.random()}/{optimizer.seed}")
        with self.spending(share, report=True):  # if all ends here, the stage's best stands
            self.best = await optimizer.optimize(self, start)
        winner = self.best
        self.seed, self.rng, self.best = outer
        return winner
