"""The result of comparing two runs."""

from typing import TYPE_CHECKING, Any

from strop.comparison.findings import ChangedRow, Findings
from strop.comparison.gates import Gate, Gated, fails
from strop.comparison.report import as_data, as_report
from strop.display.report import Report

if TYPE_CHECKING:
    import pandas as pd


class Comparison(Findings, Gated):
    """`b` against `a`. Print it for the whole story.

    `difference` is b's mean minus a's over the `n_rows` that they share, and `ci` is its interval.
    The `verdict` is `"inconclusive"` while that interval holds 0.
    """

    def get_changed_rows(self) -> "pd.DataFrame":
        """The broken rows and then the fixed ones, with `change` saying which."""
        import pandas as pd

        kinds = {"broken": self.broken, "fixed": self.fixed}
        lines = [{"change": kind, **vars(row)} for kind, rows in kinds.items() for row in rows]
        frame = pd.DataFrame(lines, columns=["change", *ChangedRow.__annotations__], dtype=object)
        return frame.astype({"score_a": float, "score_b": float, "epoch_a": int, "epoch_b": int})

    def obstacles(self, gate: Gate) -> list[str]:
        """Why the gate cannot be judged: a partial run, another scorer or targets, or an outage."""
        found = [note.text for note in self.pairing.notes if note.blocks]
        answered = self._test.without_lost
        if answered is None or fails(gate, answered.verdict) != self.fails(gate):
            found.append("The outcome hangs on rows lost to timeouts or the provider. Rerun them.")
        return found

    def fails(self, gate: Gate) -> bool:
        """Whether the verdict is `"worse"`, or `"not-better"`."""
        return fails(gate, self.verdict)

    def to_dict(self, limit: int | None = None) -> dict[str, Any]:
        """Everything as JSON data, with at most `limit` fixed and `limit` broken rows."""
        return as_data(self, limit)

    def report(self) -> Report:
        return as_report(self)
