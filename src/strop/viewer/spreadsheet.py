"""An evaluation's samples as CSV that is safe to open in a spreadsheet."""

import os
import re
from pathlib import Path

from strop.data.spreadsheet import as_csv
from strop.evaluation.result import Evaluation
from strop.runtime.system.files import FileKind, write_whole


def export_csv(evaluation: Evaluation, path: str | os.PathLike[str]) -> Path:
    """Write `get_samples()`, with an apostrophe before any text that would run as a formula."""
    frame = evaluation.get_samples()
    if evaluation.status != "complete":
        frame.insert(len(frame.columns), "run_status", evaluation.status, allow_duplicates=True)
    # A file with other columns is someone's data, even if it began as an export.
    header = re.escape(as_csv([frame.columns]).rstrip().removesuffix(b',"run_status"'))
    kind = FileKind("an export with these columns", rb'\A%b(,"run_status")?\r\n' % header)
    lines = frame.astype(object).where(frame.notna(), "").itertuples(index=False, name=None)
    return write_whole(path, as_csv([frame.columns, *lines]), kind, mode=0o600)
