"""An optimizer's search, as the pages take it."""

from typing import Any

from msgspec.structs import asdict

from strop.comparison.diff import diff_states
from strop.display.text import number, numbers
from strop.runtime.errors import StorageError
from strop.search.record import SearchRecord, TrialRecord
from strop.search.result import OptimizationResult
from strop.viewer.figures import estimate_text, money, spend_data

_OF_A_SAVING = ("verdict", "candidate", "loss", "saving", "payback", "to settle")


def heading(record: SearchRecord) -> dict[str, Any]:
    left_out = ("original", "trials", "spend")
    data = {name: value for name, value in asdict(record).items() if name not in left_out}
    if held := record.held_out:
        data["held_out"] = asdict(held) | estimate_text(held.difference, held.ci, signed=True)
        data["held_out"]["before"], data["held_out"]["after"] = numbers(held.before, held.after)
    return data | {"n_trials": len(record.trials), "usage": spend_data(record.total)}


def whole(record: SearchRecord) -> dict[str, Any]:
    result = OptimizationResult(record, (), None)
    return heading(record) | {
        "trials": list(map(_trial, record.trials)),
        "lineage": result.lineage,
        "spend": [{"role": role, **spend_data(spend)} for role, spend in record.spend.items()],
        "saving": record.saving and [f for f in result.report().facts if f[0] in _OF_A_SAVING],
    }


def _trial(trial: TrialRecord) -> dict[str, Any]:
    return asdict(trial) | {
        "changes": None,
        "spend": trial.spend.to_dict(),
        "texts": {name: number(x) for name, x in trial.scores.items() if x is not None},
        "per_thousand": trial.usage and money(trial.usage.cost, 1000 / max(1, trial.rows)),
    }


def candidate(record: SearchRecord, number: int) -> dict[str, Any]:
    """How a candidate differs from each of its parents, and from the original."""
    if number >= len(record.trials):
        raise StorageError(f"This search has no candidate {number}.")
    state = record.state(number)
    return {
        "program": state,
        "against": [
            {
                "number": other,
                "changes": [change.to_dict() for change in diff_states(record.state(other), state)],
            }
            for other in dict.fromkeys([*record.trials[number].parents, 0])
            if other != number
        ],
    }
