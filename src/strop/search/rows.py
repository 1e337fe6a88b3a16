"""The rows that a search works on, and the demos that their labels make."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from strop.data.dataset import Dataset, Example
from strop.data.strata import spread
from strop.engine.plan import Plan
from strop.programs.frozen import tunable
from strop.programs.predictor import Predictor
from strop.runtime.encoding import to_text
from strop.runtime.errors import DataError
from strop.signatures.field import TARGET, Field, answer_names

Demo = dict[str, Any]


@dataclass(frozen=True, eq=False, slots=True)
class SearchRow:
    """One row of a search's data, with its `inputs`. It is equal only to itself."""

    dataset: Dataset
    example: Example
    identity: str
    """Shared by rows whose inputs are duplicates."""
    unit: Hashable
    """Shared by duplicates, and by the rows of a cluster."""

    @property
    def inputs(self) -> dict[str, Any]:
        return self.example.inputs


@dataclass(frozen=True)
class Labels:
    """Which of the data's columns hold the right outputs of which predictors."""

    plan: Plan
    dataset: Dataset

    @cached_property
    def columns(self) -> dict[str, dict[str, str]]:
        """For the path of each predictor whose fields the rows can fill, each output's column."""
        found = {}
        for path, predictor in tunable(self.plan.program).items():
            inputs, outputs = predictor.signature.inputs, predictor.signature.outputs
            sources = {name: column for name in outputs if (column := self._column_for(name))}
            given = all(n in self.dataset.columns or not f.required for n, f in inputs.items())
            answers = answer_names(outputs)
            labelled = all(name in sources or not outputs[name].required for name in answers)
            if given and labelled and sources.keys() & answers:
                found[path] = sources
        return found

    def demo(self, path: str, row: SearchRow) -> Demo | None:
        """The row as a demo for the predictor at `path`, if it has a value for every field."""
        if path not in self.columns:
            return None
        signature = self._predictors[path].signature
        cells = vars(row.dataset.expected(row.example, signature.outputs))
        sources = {name: name for name in signature.inputs if name in cells} | self.columns[path]
        needed = [*signature.inputs, *answer_names(signature.outputs)]
        fields, demo = {**signature.inputs, **signature.outputs}, {}
        for name, column in sources.items():
            try:
                demo[name] = _value(fields[name], cells.get(column))
            except ValueError:
                if name in needed and fields[name].required:
                    return None
        return demo

    def demos(self, path: str, rows: Iterable[SearchRow], k: int, seed: int) -> list[Demo]:
        """`k` of the rows as demos: at random, but spread across the labels of a closed choice."""
        demos = [demo for row in rows if (demo := self.demo(path, row))]
        outputs = self._predictors[path].signature.outputs if demos else {}
        choices = [name for name in answer_names(outputs) if outputs[name].choices]
        return spread(demos, label=lambda demo: _label(demo, choices), seed=seed)[:k]

    def check_fills(self, rows: Sequence[SearchRow]) -> None:
        """Raise unless some of the rows make a demo for some predictor."""
        if any(self.demo(path, row) for path in self.columns for row in rows):
            return
        predictors = tunable(self.plan.program)
        needs = (f"{path or 'the program'}: {p.signature}" for path, p in predictors.items())
        raise DataError(
            f"The rows of {self.dataset.name} (columns: {', '.join(self.dataset.columns)}) fill "
            f"the fields of no predictor ({'; '.join(needs) or 'there is none'}). A demo needs "
            "each input, and each output in a column of its name, or in 'target' if it is the "
            "program's only one. Rename a column with columns=, or let BootstrapFewShot work out "
            "the missing fields."
        )

    def stratum(self, row: SearchRow) -> Hashable:
        """The row's labels, as far as they are closed choices."""
        return _label(vars(row.example.row), self._choice_columns)

    def expected(self, row: SearchRow) -> dict[str, Any]:
        """The row's labels, by column."""
        cells = vars(row.example.row)
        return {column: cells[column] for column in self._label_columns if column in cells}

    @cached_property
    def _predictors(self) -> dict[str, Predictor[Any]]:
        return self.plan.program.predictors()

    @cached_property
    def _label_columns(self) -> list[str]:
        named = [column for name in self._outputs if (column := self._column_for(name))]
        return list(dict.fromkeys([*self.plan.targets(self.dataset.columns), *named, TARGET]))

    @cached_property
    def _choice_columns(self) -> list[str]:
        # A figure such as macro-F1 takes labels for classes, whatever the output's type.
        classes = any(metric.__formula__ for metric in self.plan.metrics.values())
        compared = self.plan.targets(self.dataset.columns).values() if classes else ()
        closed = (name for name, f in self._outputs.items() if f.choices or name in compared)
        return [column for name in closed if (column := self._column_for(name))]

    @cached_property
    def _outputs(self) -> Mapping[str, Field]:
        """The program's outputs. If it declares none, those of its last predictor."""
        if declared := self.plan.program.interface.outputs:
            return declared
        signatures = [predictor.signature for predictor in self._predictors.values()]
        consumed = {name for signature in signatures for name in signature.inputs}
        final = [each for each in signatures if not consumed.issuperset(answer_names(each.outputs))]
        return (final or signatures)[-1].outputs if signatures else {}

    def _column_for(self, output: str) -> str | None:
        compared = [c for c, o in self.plan.targets(self.dataset.columns).items() if o == output]
        options = [*compared, output]
        if answer_names(self._outputs) == [output]:
            fields = [metric.field for metric in self.plan.metrics.values() if metric.field]
            options = [*compared, *fields, output, TARGET]
        spare = set(self.dataset.columns) - set(self.plan.program.interface.inputs)
        return next((column for column in options if column in spare), None)


def _value(field: Field, cell: Any) -> Any:
    try:
        return field.validate(cell)
    except ValueError:
        if isinstance(cell, list | tuple) and cell:  # any of these is right, so show the first
            return field.validate(cell[0])
        raise


def _label(values: Mapping[str, Any], names: list[str]) -> Hashable:
    return tuple(to_text(values.get(name)) for name in names)
