"""An evaluation's samples as CSV that is safe to open in a spreadsheet."""

import os
from pathlib import Path

from strop.data.spreadsheet import as_csv
from strop.evaluation.result import Evaluation
from strop.runtime.system.files import FileKind, write_whole


def export_csv(evaluation: Evaluation, path: str | os.PathLike[str]) -> Path:
    """Write `get_samples()`, with an apostrophe before any text that would run as a formula."""
    frame = evaluation.get_samples()
    # An export that has gained a column since, or that this run read, is someone's data by now.
    header = rb'\A\xef\xbb\xbf"id",[^\r]*,"%b"(,"run_status")?\r\n' % frame.columns[-1].encode()
    kind = FileKind("an export of samples", header)
    if evaluation.status != "complete":
        frame.insert(len(frame.columns), "run_status", evaluation.status, allow_duplicates=True)
    lines = frame.astype(object).where(frame.notna(), "").itertuples(index=False, name=None)
    return write_whole(path, as_csv([frame.columns, *lines]), kind, mode=0o600)
