"""The result of comparing two runs."""

from typing import TYPE_CHECKING, Any

from strop.comparison.findings import ChangedRow, Findings
from strop.comparison.gates import Gate, Gated
from strop.comparison.report import as_data, as_report
from strop.display.checks import Check
from strop.display.report import Report

if TYPE_CHECKING:
    import pandas as pd


class Comparison(Findings, Gated):
    """`b` against `a`. Print it for the whole story.

    `difference` is b's mean minus a's over the `n_rows` that they share, and `ci` is its interval.
    The `verdict` is `"inconclusive"` while that interval holds 0, and `"incomparable"`, with a
    `reason`, if the difference may not be the programs'. With several metrics these are the first
    one's, and `metrics["name"]` has another's.
    """

    def get_changed_rows(self) -> "pd.DataFrame":
        """The broken rows and then the fixed ones, with `change` saying which."""
        import pandas as pd

        kinds = {"broken": self.broken, "fixed": self.fixed}
        lines = [{"change": kind, **vars(row)} for kind, rows in kinds.items() for row in rows]
        frame = pd.DataFrame(lines, columns=["change", *ChangedRow.__annotations__], dtype=object)
        return frame.astype({"score_a": float, "score_b": float, "epoch_a": int, "epoch_b": int})

    def checks(self, gate: Gate) -> list[Check]:
        return gate.checks(self)

    def to_dict(self, limit: int | None = None) -> dict[str, Any]:
        """Everything as JSON data, with at most `limit` fixed and `limit` broken rows."""
        return as_data(self, limit)

    def report(self) -> Report:
        return as_report(self)
