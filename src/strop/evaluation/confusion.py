"""Which labels a closed-choice output gets mistaken for."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from strop.display.report import Report, Reported, TableSection
from strop.display.text import number
from strop.evaluation.scored import ScoredLog
from strop.log.records import Sample
from strop.runtime.encoding import to_text
from strop.runtime.errors import ConfigError, DataError
from strop.scoring.columns import need_column
from strop.scoring.values import same
from strop.signatures.field import TARGET, answer_names

if TYPE_CHECKING:
    import pandas as pd

FAILED = "(failed)"
_STRAY_LABELS = 50  # a target column with more holds something other than labels


@dataclass(frozen=True, repr=False)
class Confusion(Reported):
    """`counts[target][answer]`, over all epochs, with labels as text.

    A sample with no answer is counted under `"(failed)"`, and lowers its target's recall.
    """

    output: str
    counts: dict[str, dict[str, int]]

    @property
    def precision(self) -> dict[str, float | None]:
        """For each label, the share of those answers that were right; `None` if it had none."""
        given = {label: sum(row[label] for row in self.counts.values()) for label in self.counts}
        return self._shares(given)

    @property
    def recall(self) -> dict[str, float | None]:
        """For each label, the share of those targets that were found; `None` if it had none."""
        return self._shares({label: sum(row.values()) for label, row in self.counts.items()})

    def to_frame(self) -> "pd.DataFrame":
        """The counts, with a line for each target and a column for each answer."""
        import pandas as pd

        frame = pd.DataFrame.from_dict(self.counts, orient="index")
        return frame.rename_axis(index="target", columns="answer")

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"precision": self.precision, "recall": self.recall}

    def report(self) -> Report:
        precision, recall = self.precision, self.recall
        rows = [
            [label, *map(str, row.values()), number(precision[label]), number(recall[label])]
            for label, row in self.counts.items()
        ]
        header = ["target", *self.counts, FAILED, "precision", "recall"]
        table = TableSection("Targets down, answers across", header, rows, quoted=[0])
        return Report(f"Confusion of {self.output}", sections=[table])

    def _shares(self, totals: dict[str, int]) -> dict[str, float | None]:
        return {label: self.counts[label][label] / n if n else None for label, n in totals.items()}


@dataclass(frozen=True)
class Labelling:
    """Which cell of the matrix a sample falls in."""

    output: str
    column: str
    choices: list[Any]

    @classmethod
    def of(
        cls, run: ScoredLog, output: str | None = None, target: str | None = None
    ) -> "Labelling":
        start = run.log.start
        closed = {name: info.choices for name, info in start.outputs.items() if info.choices}
        if not closed:
            raise ConfigError("A confusion matrix needs an output that is an enum or a bool.")
        if output is None and len(closed) == 1:
            (output,) = closed
        if output not in closed:
            raise ConfigError(
                f"Choose a closed-choice output with output= (there are: {', '.join(closed)})."
            )
        try:
            column = target or _label_column(run, output)
            need_column(column, start.data.columns, start.inputs)
        except DataError as error:
            raise DataError(f"The data {error}") from None
        return cls(output, column, closed[output])

    def cell(self, sample: Sample) -> tuple[str, str]:
        """Its (target, answer). Of several accepted targets, the one it gave, else the first."""
        outputs, cell = sample.outputs or {}, sample.data.get(self.column)
        answer = self._label(outputs[self.output]) if self.output in outputs else FAILED
        accepted = list(map(self._label, cell if cell and isinstance(cell, list) else [cell]))
        return answer if answer in accepted else accepted[0], answer

    def matrix(self, cells: Counter[tuple[str, str]]) -> Confusion:
        """The matrix of counted cells, with the declared labels first."""
        met = (label for cell in cells for label in cell if label != FAILED)
        labels = list(dict.fromkeys([*map(to_text, self.choices), *met]))
        if len(labels) > len(self.choices) + _STRAY_LABELS:
            raise DataError(
                f"The column {self.column!r} does not hold labels of {self.output}. "
                "Name the one that does with target=."
            )
        counts = {row: {to: cells[row, to] for to in (*labels, FAILED)} for row in labels}
        return Confusion(self.output, counts)

    def _label(self, value: Any) -> str:
        if type(value) is not str or value not in self.choices:
            alike = (choice for choice in self.choices if same(choice, value, _folded))
            value = next(alike, value)
        return to_text(value)


def _label_column(run: ScoredLog, output: str) -> str:
    start, read = run.log.start, run.target_columns
    metric_reads_it = answer_names(start.outputs) == [output] or output not in start.data.columns
    return read[0] if len(read) == 1 and metric_reads_it else output if read else TARGET


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())
