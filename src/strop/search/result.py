"""What a search did, and whether it helped."""

import copy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from strop.comparison.diff import Change, diff_states
from strop.comparison.report import difference_and_range
from strop.display.report import Report, Reported
from strop.display.text import inert, number, numbers
from strop.programs.module import Module
from strop.programs.saving import needing_models
from strop.runtime.encoding import plain
from strop.runtime.errors import ConfigError
from strop.runtime.usage import NO_USAGE, Spend, Usage, dollars
from strop.scoring.judges.judge import Judge
from strop.search.record import (
    HeldOut,
    Saving,
    SearchRecord,
    SearchStatus,
    SearchVerdict,
    TrialRecord,
)

if TYPE_CHECKING:
    import pandas as pd

# Beside a module's cached properties, so that no copy, `update` or pickle carries it along.
_SLOT = "_optimization_result"


class OptimizationResult(Reported):
    """What a search did, and whether it helped.

    Get one with `optimization_result`. `record` holds all of it as plain data.
    """

    def __init__(self, record: SearchRecord, programs: Sequence[Module], path: Path | None) -> None:
        self.record = record
        self.log_path = path
        self._programs = programs

    @property
    def status(self) -> SearchStatus:
        return self.record.status

    @property
    def stop_reason(self) -> str | None:
        return self.record.stopped

    @property
    def verdict(self) -> SearchVerdict:
        return self.record.verdict

    @property
    def held_out(self) -> HeldOut | None:
        """The winner against the original, on rows that the search never saw."""
        return self.record.held_out

    @property
    def saving(self) -> Saving | None:
        """From `Cheaper`: what its winner saves on the held-out rows, and whether it holds."""
        return self.record.saving

    @property
    def spend(self) -> dict[str, Spend]:
        """What each role used, and the part of that which was not replayed from the cache."""
        return self.record.spend

    @property
    def usage(self) -> Usage:
        """What counted against the budget."""
        return self.record.total.used

    @property
    def notes(self) -> list[str]:
        return self.record.notes

    @property
    def trials(self) -> "pd.DataFrame":
        """A row for each candidate. Its score is from the search, so it overstates the gain."""
        import pandas as pd

        return pd.DataFrame(map(_row, self.record.trials))

    @property
    def front(self) -> "pd.DataFrame":
        """With several metrics, the trials that no other beats on all of them."""
        import pandas as pd

        return pd.DataFrame(self.record.front_scores, pd.Index(self.record.front, name="trial"))

    @property
    def lineage(self) -> list[int]:
        """The numbers of the trials that the returned program descends from, and its own."""
        found = {self.record.chosen}
        for trial in reversed(self.record.trials):
            found.update(trial.parents if trial.number in found else ())
        return sorted(found)

    @property
    def changes(self) -> list[Change]:
        """What differs between the original and the returned program."""
        return diff_states(self.record.original, self.record.state(self.record.chosen))

    @property
    def diff(self) -> str:
        """The changes as text to print."""
        return inert("\n".join(line for c in self.changes for line in (str(c), *c.lines)))

    def program(self, trial: int) -> Module:
        """The program of any trial, such as another point of the front."""
        if trial not in range(len(self._programs)):
            raise ConfigError(f"The trials are 0 to {len(self._programs) - 1}, not {trial!r}.")
        return self._programs[trial]

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON's types."""
        path = str(self.log_path) if self.log_path else None
        whole: dict[str, Any] = plain(self.record)
        return whole | {
            "lineage": self.lineage,
            "changes": [change.to_dict() for change in self.changes],
            "usage": plain(self.usage),
            "log_path": path,
        }

    def report(self) -> Report:
        record, total = self.record, self.record.total
        facts = [("verdict", _verdict(record))]
        if held := record.held_out:
            scores = f"{' → '.join(numbers(held.before, held.after))} on {held.rows:,} rows"
            gain, interval = difference_and_range(held.difference, held.ci)
            facts.append(("held out", f"{scores}: {gain} ({interval})"))
        facts += _saving(record.saving, record.trials[record.best]) if record.saving else ()
        chosen = record.trials[record.chosen]
        facts.append(
            ("returned", f"trial {chosen.number} ({chosen.note}), of {len(record.trials):,} tried")
        )
        if record.verdict != "cheaper":  # there the note says it, and a cascade changes every path
            facts += [("changed", str(change)) for change in self.changes]
        for trial, point in zip(record.front, record.front_scores, strict=True):
            listed = ", ".join(f"{name} {number(score)}" for name, score in point.items())
            facts.append(("trade-off", f"trial {trial}: {listed}"))
        facts.append(("stopped", record.stopped or "not yet"))
        facts += [(role, str(spend.used)) for role, spend in record.spend.items()]
        if replayed := total.used.calls - total.spent.calls:
            facts.append(("paid for", f"{total.spent} ({replayed:,} replayed)"))
        facts += [("note", note) for note in record.notes]
        facts += [("record", str(self.log_path))] if self.log_path else []
        metric = f" on {record.metric}" if record.metric else ""
        direction = "" if record.higher_is_better else " (lower is better)"
        return Report(f"{record.optimizer}{metric}{direction}: {record.status}", facts)


def optimization_result(program: Module | Judge) -> OptimizationResult:
    """The result of the search that returned `program`, or a judge from `align`.

    >>> optimization_result(tuned).verdict
    'better'
    """
    tuned = program.grader if isinstance(program, Judge) else program
    result = getattr(tuned, "__dict__", {}).get(_SLOT)
    if not isinstance(result, OptimizationResult):
        raise ConfigError(
            "This is not a program that compile or optimize_grid returned. One that was updated, "
            "copied or loaded since has no result: the search's record is in the log folder."
        )
    return result


def with_result(result: OptimizationResult) -> Any:
    """A copy of the chosen program that knows its result. The original stays as it was."""
    program = copy.copy(result.program(result.record.chosen))
    vars(program)[_SLOT] = result
    own = [[each.llm for each in p.predictors().values()] for p in (program, result.program(0))]
    return needing_models(program) if result.verdict == "cheaper" or own[0] != own[1] else program


def _row(trial: TrialRecord) -> dict[str, Any]:
    usage = trial.usage or NO_USAGE
    own = {
        "trial": trial.number,
        "parents": trial.parents,
        "note": trial.note,
        "status": trial.status,
        "score": trial.score,
        "rows": trial.rows,
        "scored_on": trial.scored_on,
        "failures": trial.failures,
        "calls": usage.calls,
        "tokens": usage.total_tokens,
        "cost": usage.cost,
        "cost_per_row": trial.cost_per_row,
    }
    more = trial.facts | (trial.scores if len(trial.scores) > 1 else {})
    return own | {f"{name}_" if name in own else name: value for name, value in more.items()}


def _saving(saving: Saving, best: TrialRecord) -> Iterator[tuple[str, str]]:
    if not saving.holds:
        yield "candidate", f"trial {best.number} ({best.note})"
    for name, loss in saving.worst_loss.items():
        bound = "unknown" if loss is None else f"at most {number(max(loss, 0))}"
        yield "loss", f"{bound} on {name}, with 95% confidence (margin {saving.margin[name]:g})"
    costs = f"{dollars(1000 * saving.before)} → {dollars(1000 * saving.after)} for 1,000 calls"
    yield "saving", f"{costs}: {saving.share:.0%} ({saving.ci[0]:.0%} to {saving.ci[1]:.0%})"
    if saving.payback is not None:
        yield "payback", f"the search has paid for itself after {saving.payback:,} calls"
    if rows := saving.rows_needed:
        yield "to settle", f"about {rows:,} held-out rows, if it is as close as it looks"


def _verdict(record: SearchRecord) -> str:
    if record.verdict == "unconfirmed" and not record.best:
        return "unconfirmed: no candidate was scored, so the original is returned"
    if record.saving and not record.saving.holds:
        return "unchanged: nothing is shown to cost less and to stay within the margin"
    return {
        "cheaper": "cheaper than the original, and shown to stay within the margin",
        "better": "better than the original",
        "worse": "the winner was worse than the original, so the original is returned",
        "inconclusive": "inconclusive: the difference may be chance",
        "unconfirmed": "unconfirmed: it was not measured on held-out rows",
        "unchanged": "unchanged: nothing beat the original",
    }[record.verdict]
