"""People's labels: which answers to label, and the CSV file that holds them."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from strop.comparison.compare import Comparable, as_evaluation
from strop.data.readers.rows import error_at, is_blank
from strop.data.spreadsheet import as_csv
from strop.data.table import Table, read_data
from strop.evaluation.result import Evaluation
from strop.evaluation.rows import answer_of
from strop.log.records import Sample, TracedSample
from strop.log.writer import open_to_append
from strop.runtime.checks import check_count
from strop.runtime.encoding import digest, to_text
from strop.runtime.errors import ConfigError, DataError
from strop.runtime.system.files import FileKind, write_whole
from strop.scoring.judges.case import readable, with_transcripts
from strop.signatures.field import TARGET

_VERDICTS = dict.fromkeys(("c", "correct", "pass"), 1.0) | {"p": 0.5, "partial": 0.5}
_VERDICTS |= dict.fromkeys(("i", "incorrect", "fail"), 0.0)
_WORDS = _VERDICTS | {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}
_COLUMNS = ("id", "epoch", "input", "answer", "criterion", "label", "note", "key")
_KIND = FileKind("a sheet of labels", rb"(?i)\A(?=.*\blabel\b)(?=.*\bkey\b)")
_LONGEST_CELL = 32_000  # Excel holds 32,767 characters


class Label(NamedTuple):
    value: float
    note: str
    tied: bool
    """Whether it names its answer by key, and not only its row by id."""


_Line = tuple[tuple[str, int, int], dict[str, Any]]
"""Where a line is, and its cells."""


def answer_part(key: str) -> str:
    """A key has digests of the row and epoch, of the answer, and of what it is judged against."""
    return key.rpartition("-")[0]


def _slot(key: str) -> str:
    return key.partition("-")[0]


def _wording(cell: Any) -> str:
    """Text, less what a spreadsheet or its guard against formulas may have changed."""
    return "" if is_blank(cell) else "".join(to_text(cell).replace("'", "").split())[:10_000]


def _leniently(source: Any) -> Table:
    try:
        return read_data(source)
    except DataError:
        # Keys leave too little prose to tell a spreadsheet's code page by. Labels are ASCII, so a
        # wrong guess can spoil only text, and this file is not written back.
        return read_data(source, encoding="cp1252")


def _lines(table: Table) -> Iterator[_Line]:
    names = {n: n.lower() if n.lower() in _COLUMNS else n for n in table.columns}
    found = set(names.values())
    if len(table) and not ("label" in found and found & {"id", "key"}):
        raise DataError(f"{table.name} needs columns id and label (found: {', '.join(names)}).")
    for (row, line, _), cells in zip(table.source_rows(), table, strict=True):
        yield (table.name, row, line), {names[name]: cells[name] for name in names}


def _answer(sample: Sample) -> str:
    return readable(with_transcripts({"answer": answer_of(sample)}))[:_LONGEST_CELL]


def _returned(sample: TracedSample) -> dict[str, Any]:
    tools = (event for event in sample.events if event.kind == "tool" and not event.error)
    return {f"{event.name} returned ({n})": event.outputs for n, event in enumerate(tools, 1)}


def labelled_logs(folder: Path) -> set[str]:
    """The stems of the logs that have a `LabelFile` of their own in this folder."""
    return {file.name.rsplit(".", 3)[0] for file in folder.glob("*.*.labels.csv")}


class LabelFile:
    """The labels of one run's answers. `source` is by default a file beside its log."""

    def __init__(self, run: Evaluation, source: Any = None) -> None:
        self.run, self.metric = run, run.metric_scores.metric
        self.judge = self.metric.identity
        while "of" in self.judge:  # such as a threshold on a judge
            self.judge = self.judge["of"]
        asked = self.judge.get("criterion") or self.metric.name, self.metric.identity.get("passes")
        self.criterion = "\nA pass is ".join(filter(None, asked))[:_LONGEST_CELL]
        self._ending = None
        if source is None:
            if not (log := run.log_path):
                raise ConfigError("This run has no log to keep labels beside. Give their file.")
            name = re.sub(r"[^\w-]+", "_", self.metric.name)[:60]
            self._ending = f".{name}.labels.csv"
            source = log.with_name(log.stem + self._ending)
        is_path = isinstance(source, str | os.PathLike)
        self.source = Path(source).expanduser().resolve() if is_path else source
        self.keys: dict[int, str] = {}
        """By the position of each sample that has an answer and a score."""
        self.tuned_on = set(self.judge.get("tuned_on", ()))
        """The answers whose labels the judge has seen, each as its `answer_part`."""
        self._ids: dict[tuple[str, int], int] = {}
        for position, sample in run.log.read_samples(TracedSample):
            for notes in (event.notes or {} for event in sample.judge_events):
                if notes.get("metric") == self.metric.name:
                    self.tuned_on.update(notes.get("tuned_on", ()))
            self._ids[str(sample.id), sample.epoch] = position
            if sample.outputs is not None and run.metric_scores.counted(position) is not None:
                self.keys[position] = self._key(sample)
        self._slots = {_slot(key): position for position, key in self.keys.items()}

    @cached_property
    def draw(self) -> list[int]:
        """The positions in a random order, which is the same for every run on these rows."""
        if self.run.provisional:
            raise ConfigError(f"The run is {self.run.status}. Finish it, and then draw from it.")
        return sorted(self.keys, key=self.keys.__getitem__)

    @property
    def origin(self) -> Any:
        """What is read. Until a run has its own file, that is the best fit of other runs' files."""
        if not self._ending or self.source.exists():
            return self.source
        fits = {path: len(labels) for path, labels in self._elsewhere()}
        return max(fits, key=fits.__getitem__) if any(fits.values()) else None

    def read(self) -> tuple[dict[int, Label], set[int]]:
        """The labels by position, and the positions whose only label is for another answer."""
        own = (origin := self.origin) is self.source
        found, stale = self._labels([*_lines(_leniently(origin))] if own else self._carried(origin))
        for _, labels in self._elsewhere(besides=origin):
            found = labels | found
        return found, stale - found.keys()

    @property
    def hint(self) -> str:
        """Where there are labels that may have been meant, if this run has none."""
        others = sorted(self.source.parent.glob("*.labels.csv"))[-3:] if self._ending else []
        names = ", ".join(path.name for path in others if path != self.source)
        return f" Labels for another metric, criterion or data are in {names}." * bool(names)

    def _elsewhere(self, besides: Any = None) -> Iterator[tuple[Path, dict[int, Label]]]:
        """Other runs' files, the newest first, each with its labels of this run's answers."""
        paths = self.source.parent.glob(f"*{self._ending}") if self._ending else ()
        for path in sorted((path for path in paths if path != besides), reverse=True):
            with suppress(DataError):
                yield path, self._labels(self._carried(path))[0]

    def _carried(self, path: Path | None) -> list[_Line]:
        """The lines of another run's file that label these rows by the same criterion."""
        return [
            (place, line)
            for place, line in (_lines(_leniently(path)) if path else ())
            if _slot(to_text(line.get("key"))) in self._slots
            and _wording(line.get("criterion")) == _wording(self.criterion)
            and not is_blank(line["label"])
        ]

    def _labels(self, lines: list[_Line]) -> tuple[dict[int, Label], set[int]]:
        labels: dict[int, Label] = {}
        stale = set()
        for place, line in lines:
            if is_blank(line["label"]):
                continue
            try:
                self._check_criterion(line)
                position, tied = self._position(line), not is_blank(line.get("key"))
                note = "" if is_blank(line.get("note")) else to_text(line["note"]).removeprefix("'")
                label = Label(self.value_of(line["label"]), note, tied)
                if position not in self.keys:
                    continue
                if not tied:
                    self._check_answer(line, position)
                if tied and line["key"] != self.keys[position]:
                    stale.add(position)
                elif labels.setdefault(position, label).value != label.value:
                    raise DataError("an earlier row gives this answer another label. Keep one.")
            except DataError as error:
                raise error_at(*place, str(error)) from None
        return labels, stale - labels.keys()

    def _check_criterion(self, line: dict[str, Any]) -> None:
        if _wording(line.get("criterion")) not in ("", _wording(self.criterion)):
            raise DataError(
                f"the labels are for {line['criterion']!r:.60}, not {self.criterion!r:.60}. Choose "
                "another metric or file, or if they hold for both, empty the column criterion."
            )

    def _check_answer(self, line: dict[str, Any], position: int) -> None:
        """A line with no key may still quote its answer, unless that column is the data's own."""
        if is_blank(line.get("answer")) or "answer" in self.run.log.start.data.columns:
            return
        for _, sample in self.run.log.read_samples(Sample, [position]):
            if _wording(line["answer"]) != _wording(answer := _answer(sample)):
                raise DataError(
                    f"the run's answer is {answer!r:.40}, not {line['answer']!r:.40}. Label its "
                    "own answers, or if the column answer holds something else, rename it."
                )

    def value_of(self, cell: Any) -> float:
        text = to_text(cell).strip().casefold()
        try:
            value = _WORDS[text] if text in _WORDS else float(text.replace(",", "."))
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise DataError(f"a label is a number, pass or fail, or C, P or I, not {cell!r:.40}.")
        if text == "p" and "scale" in self.judge:  # In the viewer, that key is a pass.
            raise DataError(f"{cell!r} could be a pass or partial. Write pass, or 0.5.")
        low, high = self.scale
        if not low <= value <= high or (text in _WORDS and high != 1):
            raise DataError(f"the label {cell!r:.40} is not on the scale, {low:g} to {high:g}.")
        return 1 - value if text in _VERDICTS and not self.metric.higher_is_better else value

    def write(self, changes: dict[int, dict[str, Any]]) -> Path:
        """Set cells in the lines of these answers, adding those that the file lacks."""
        path: Path = self.source
        if path.suffix.lower() != ".csv":
            raise ConfigError(f"Labels are written to a .csv file, and {path.name} is not one.")
        _KIND.check(path)
        with open_to_append(path.with_name(f".{path.name}.lock")):
            if path.exists():
                lines = [line for _, line in _lines(read_data(path))]
            else:
                lines = [line for _, line in self._carried(self.origin)] if self._ending else []
            for line in lines:
                self._check_criterion(line)
            present = {line.get("key") for line in lines}
            absent = [position for position in changes if self.keys[position] not in present]
            lines += [self._line(s) for _, s in self.run.log.read_samples(TracedSample, absent)]
            by_key = {self.keys[position]: cells for position, cells in changes.items()}
            lines = [line | by_key.get(line.get("key", ""), {}) for line in lines]
            header = list(dict.fromkeys(name for line in (*lines, _COLUMNS) for name in line))
            text = as_csv([header, *(map(line.get, header) for line in lines)])
            return write_whole(path, text, _KIND, mode=0o600)

    def evidence(self, sample: TracedSample) -> dict[str, Any]:
        """What a person needs besides the answer: inputs, targets, and what the judge was shown."""
        inputs = {n: sample.data[n] for n in self.run.log.start.inputs if n in sample.data}
        if TARGET in sample.data and "function" in self.judge:  # it does not say what it reads
            inputs[TARGET] = sample.data[TARGET]
        return with_transcripts(inputs | self._reference(sample)) | _returned(sample)

    def _reference(self, sample: Sample) -> dict[str, Any]:
        names = [*self.metric.targets, *self.judge.get("columns", ()), "context"]
        return {name: sample.data[name] for name in names if name in sample.data}

    def _key(self, sample: TracedSample) -> str:
        """The letter keeps it text in a spreadsheet."""
        basis = self._reference(sample) | (_returned(sample) if self.metric.sees_trace else {})
        parts = [sample.key, sample.epoch], answer_of(sample), basis
        return "k" + "-".join(digest(part)[:12] for part in parts)

    def _line(self, sample: TracedSample) -> dict[str, Any]:
        texts = readable(self.evidence(sample))[:_LONGEST_CELL], _answer(sample), self.criterion
        cells = sample.id, sample.epoch, *texts, None, None, self._key(sample)
        return dict(zip(_COLUMNS, cells, strict=True))

    def _position(self, line: dict[str, Any]) -> int | None:
        """Where a line's row is in this run. One with a key may well be from other data."""
        if not is_blank(line.get("key")):
            if not re.fullmatch(r"k[0-9a-f]{12}(-[0-9a-f]{12}){2}", to_text(line["key"])):
                raise DataError(f"{line['key']!r:.40} is not a key that strop wrote.")
            return self._slots.get(_slot(line["key"]))
        if is_blank(line.get("epoch")) and self.run.log.start.epochs > 1:
            raise DataError("the run has several epochs, so a label needs an epoch beside its id.")
        given = to_text(line.get("id")).strip()
        epoch = to_text(line.get("epoch") or 1).strip().removesuffix(".0")
        for id in (given, given.removesuffix(".0")):
            if epoch.isdecimal() and (id, int(epoch)) in self._ids:
                return self._ids[id, int(epoch)]
        raise DataError(f"the run has no row with the id {given!r:.40} in epoch {epoch:.10}.")

    @cached_property
    def scale(self) -> tuple[float, float]:
        if points := self.metric.points:
            return min(points), max(points)
        in_unit = all(0 <= x <= 1 for x in self.run.scores if x is not None)
        return (0, 1) if in_unit else (-math.inf, math.inf)


def label_sheet(
    run: Comparable, rows: int = 100, path: str | os.PathLike[str] | None = None
) -> Path:
    """Write a CSV of answers drawn at random, without their grades, for people to label.

    It goes beside the log unless `path` is given. A file that is there keeps its labels, and gains
    only the answers that it lacks.

    >>> label_sheet(run, 100, "labels.csv")
    """
    check_count("rows", rows)
    labels = LabelFile(as_evaluation(run), path)
    return labels.write({position: {} for position in labels.draw[:rows]})
