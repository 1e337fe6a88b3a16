"""A run's heading and its table of samples, as the pages take them.

Values go as text, since JavaScript would round long integers and reorder keys.
"""

import re
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any

from strop.display.text import inert
from strop.evaluation.scored import ScoredLog
from strop.log.reader import Log
from strop.log.records import MetricInfo, Start
from strop.runtime.encoding import digest, to_text
from strop.scoring.judges.case import with_transcripts
from strop.signatures.field import answer_names
from strop.viewer.figures import score_text
from strop.viewer.follower import Piece

_COLUMN_BUDGET = 50_000_000  # characters of one column that a page holds, and searches
_SHORTEST_CUT = 200


def heading(log: Log) -> dict[str, Any]:
    """What the first line of a log tells, and a `tag` to tell it from others of its name."""
    start, stem = log.start, log.path.stem if log.path else ""
    file = PurePath(start.data.name)
    return {
        "name": start.name,
        "tag": inert(re.sub(r".*_(?=[0-9a-f]{6}$)", "#", stem)),
        "created": start.created,
        "model": log.model,
        "data": file.name if file.suffix else None,  # data from memory has no name of its own
        "data_fingerprint": start.data.fingerprint,
        "rows": start.data.rows,
        "epochs": start.epochs,
        "metrics": [metric.name for metric in start.metrics],
        "scorer": digest(start.metrics[:1])[:8],
    }


def setup(log: Log) -> dict[str, Any]:
    """The program, its models and scorers, and what the data's columns are for."""
    start = log.start
    return {
        "inputs": [name for name in start.inputs if name in start.data.columns],
        "targets": ScoredLog(log).target_columns,
        "program": start.program,
        "models": start.models,
        "scorers": start.metrics,
    }


def columns(start: Start, piece: Piece) -> dict[str, Any]:
    """These samples, column by column. Long texts are cut if the run would not fit in a page."""
    samples = piece.samples
    names = [name for name in start.data.columns if name != "id" or name in start.inputs]
    outputs = list({name: None for sample in samples for name in sample.outputs or ()})
    width = max(_SHORTEST_CUT, _COLUMN_BUDGET // (start.data.rows * start.epochs))
    was_cut = False

    def texts(values: Iterable[Any]) -> list[str]:
        nonlocal was_cut
        whole = [x if type(x) is str else "" if x is None else _text(x) for x in values]
        if sum(map(len, whole)) <= width * len(whole):
            return whole
        was_cut = True
        return [text[:width] for text in whole]

    def marked(metric: MetricInfo) -> dict[str, Any]:
        marks = [sample.marks.get(metric.name) for sample in samples]
        graded = metric.is_graded and start.program.get("", {}).get("type") != "SideBySide"
        return {
            "score": [mark and mark.value for mark in marks],
            "text": [mark and score_text(mark.value) for mark in marks],
            "grade": [m and (m.grade(graded) if m.applicable else "N") for m in marks],
            "explanation": texts([mark and mark.feedback for mark in marks]),
        }

    answers = [sample.outputs or {} for sample in samples]
    failures = [sample.failure for sample in samples]
    return {
        "position": piece.positions,
        "id": [str(sample.id) for sample in samples],
        "data": [(name, texts([sample.data.get(name) for sample in samples])) for name in names],
        "outputs": [(name, texts([each.get(name) for each in answers])) for name in outputs],
        "answers": answer_names(outputs),
        "marks": list(map(marked, start.metrics)),
        "cause": [failure and failure.cause for failure in failures],
        "error": texts([failure and failure.message for failure in failures]),
        "tokens": [sample.usage.total_tokens for sample in samples],
        "latency": [sample.latency_ms for sample in samples],
        "cells": piece.cells,
        "cut_at": width if was_cut else None,
    }


def _text(value: Any) -> str:
    return to_text(with_transcripts({"": value})[""] if type(value) is list else value)
