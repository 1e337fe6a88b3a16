"""The record of a search as it stands, and keeping its file current."""

import time
import warnings
from collections import Counter
from pathlib import Path

from strop.log.writer import now
from strop.programs.saving import State
from strop.runtime.encoding import salvage
from strop.runtime.errors import StorageError
from strop.runtime.usage import total
from strop.search.margin import answered
from strop.search.pareto import trade_offs
from strop.search.record import (
    HeldOut,
    Saving,
    SearchRecord,
    SearchStatus,
    SearchVerdict,
    TrialRecord,
    changes_from,
    write_search,
)
from strop.search.search import Search
from strop.search.spending.runner import Runner
from strop.search.splits import FEWEST_TO_SPLIT, Splits
from strop.search.trial import Trial, scored_by_all

_REFRESH = 1.0  # seconds between rewrites of the file


class RecordKeeper:
    """The compilation sets `status`, `held_out` and `saving`. The search gives the rest."""

    def __init__(
        self, search: Search, runner: Runner, splits: Splits, name: str, optimizer: str, plan: str
    ) -> None:
        self.search, self.runner, self.splits = search, runner, splits
        self.name, self.optimizer, self.plan = name, optimizer, plan
        self.status: SearchStatus = "running"
        self.held_out: HeldOut | None = None
        self.saving: Saving | None = None
        self.path: Path | None = None
        self._created, self._written = now(), 0.0
        self._original = search.original.program.state()
        self._changes: dict[Trial, State] = {}

    def record(self) -> SearchRecord:
        search, held_out, objectives = self.search, self.held_out, self.search.objectives
        chosen = search.original if held_out and held_out.verdict == "worse" else search.best
        compared = self.status == "complete" or any(trial.outcomes for trial in search.trials[1:])
        unbeaten = compared and search.best is search.original
        verdict: SearchVerdict = "unchanged" if unbeaten else "unconfirmed"
        verdict = held_out.verdict if held_out else verdict
        if self.splits.margin is not None:  # the original stands until another is shown to hold
            holds = self.saving and self.saving.holds
            chosen, verdict = (search.best, "cheaper") if holds else (search.original, "unchanged")
        shared = scored_by_all(search.front, search.val)
        front = trade_offs(objectives, search.front, shared) if shared else []
        return SearchRecord(
            name=self.name,
            optimizer=self.optimizer,
            created=self._created,
            updated=now(),
            status=self.status,
            stopped=None if self.status == "running" else search.stopped,
            plan=self.plan,
            budget=self.runner.tracker.caps,
            metric=objectives[0].name if objectives else None,
            higher_is_better=objectives[0].scale.higher_is_better if objectives else True,
            rows=self.splits.sizes,
            original=self._original,
            trials=[self._describe(trial, chosen) for trial in search.trials],
            best=search.best.number,
            chosen=chosen.number,
            front=[trial.number for trial in front],
            front_scores=[{o.name: o.score(trial, shared) for o in objectives} for trial in front],
            spend=dict(self.runner.tracker.by_role),
            verdict=verdict,
            held_out=held_out,
            saving=self.saving,
            notes=self._notes(),
        )

    def refresh(self) -> None:
        if self.path and (began := time.monotonic()) >= self._written + _REFRESH:
            self.write(self.record())
            # A large record is written less often, to stay a small part of the time.
            self._written = began + 20 * (time.monotonic() - began)

    def write(self, record: SearchRecord) -> None:
        try:
            if self.path:
                write_search(self.path, record)
        except StorageError as error:  # what was paid for matters more than its record
            warnings.warn(f"{error} The search goes on without its record.", stacklevel=2)
            self.path = None

    @property
    def undeclared_note(self) -> str:
        return (
            f"A predictor ran at {', '.join(map(repr, sorted(self.runner.undeclared)))}, but no "
            "field of the program holds it, so it was not optimized. Declare it as a field."
        )

    def _describe(self, trial: Trial, chosen: Trial) -> TrialRecord:
        if trial not in self._changes:
            self._changes[trial] = changes_from(self._original, trial.program.state())
        val = trial.scored(self.search.val)
        rows = val or trial.scored(self.search.train)
        scores = {
            each.name: each.score(trial, rows) if rows and each.extremes else None
            for each in self.search.objectives
        }
        paid = [trial.outcomes[row].usage for row in answered(rows, trial)]
        cost = total(paid).cost if paid else None
        return TrialRecord(
            number=trial.number,
            parents=[parent.number for parent in trial.parents],
            note=trial.note,
            status="chosen" if trial is chosen else "dropped" if trial.dropped else "kept",
            score=next(iter(scores.values()), None),
            scores=scores,
            rows=len(rows),
            scored_on="val" if val else "train" if rows else None,
            failures=sum(trial.outcomes[row].failed for row in rows),
            spend=trial.spend,
            usage=total(trial.outcomes[row].usage for row in rows),
            cost_per_row=cost and cost / len(paid),
            changes=self._changes[trial],
            facts=salvage(trial.facts),
        )

    def _notes(self) -> list[str]:
        search, test = self.search, self.splits.test
        notes = [*self.splits.notes, *search.notes]
        if self.runner.undeclared:
            notes.append(self.undeclared_note)
        for role, failures in self.runner.failures.items():
            causes = Counter(failure.cause for failure in failures)
            listed = ", ".join(f"{count:,} {cause}" for cause, count in causes.items())
            notes.append(f"Some {role} calls gave nothing to use ({listed}): {failures[0].message}")
        outcomes = [outcome for trial in search.trials for outcome in trial.outcomes.values()]
        if lost := sum(bool(outcome.provider_failures) for outcome in outcomes):
            notes.append(f"The provider failed {lost:,} runs. The same call again retries those.")
        if outcomes and all(outcome.failed for outcome in outcomes):
            notes.append("Every run failed. Evaluate the program to see why.")
        if self.status == "running" or search.best is search.original or not search.objectives:
            return notes
        both = answered(test, search.original, search.best)
        if not (test or self.splits.test_given):
            notes.append(
                f"No rows were held out. Pass testset=, or {FEWEST_TO_SPLIT} rows or more."
            )
        elif (count := self.held_out.rows if self.held_out else len(both)) < len(test):
            notes.append(f"The confirmation covers {count:,} of the {len(test):,} held-out rows.")
        return notes
