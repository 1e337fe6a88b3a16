"""An optimizer's search, as the pages take it."""

from typing import Any

from msgspec.structs import asdict

from strop.comparison.diff import diff_states
from strop.runtime.errors import StorageError
from strop.search.record import SearchRecord
from strop.search.result import OptimizationResult


def heading(record: SearchRecord) -> dict[str, Any]:
    left_out = ("original", "trials", "spend")
    data = {name: value for name, value in asdict(record).items() if name not in left_out}
    return data | {"n_trials": len(record.trials), "usage": record.total.used.to_dict()}


def whole(record: SearchRecord) -> dict[str, Any]:
    return heading(record) | {
        "trials": [
            asdict(trial) | {"changes": None, "spend": trial.spend.to_dict()}
            for trial in record.trials
        ],
        "lineage": OptimizationResult(record, (), None).lineage,
        "spend": [
            {"role": role, "used": spend.used.to_dict(), "paid_calls": spend.spent.calls}
            for role, spend in record.spend.items()
        ],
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
