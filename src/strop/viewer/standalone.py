"""The viewer and some logs as one file that needs no server."""

import base64
import gzip
import html
import itertools
import os
import sys
from collections.abc import Iterable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

from strop.log.reader import read_start
from strop.runtime.encoding import to_json
from strop.runtime.errors import StorageError
from strop.runtime.system.files import FileKind, write_whole
from strop.search.record import SUFFIX
from strop.viewer.documents import Documents
from strop.viewer.folder import files_of
from strop.viewer.page import page

_ALL_PAIRS_UP_TO = 8
_MOST_PAIRS, _MOST_PAIRED_ROWS = 200, 200_000
_PAGE = FileKind("a page that strop exported", rb'"no-referrer">\s*<title>strop</title>')


def export_html(sources: Iterable[str | os.PathLike[str]], path: str | os.PathLike[str]) -> Path:
    """Write the pages for these logs, or folders of logs, as one HTML file."""
    sources = list(sources)
    for source in (Path(source).expanduser() for source in sources):
        if source.is_file() and not source.name.endswith(SUFFIX):
            read_start(source)  # a file that was asked for by name must be a log
    if not (files := files_of(sources)):
        raise StorageError(f"There are no logs in {', '.join(map(str, sources))}.")
    embedded = "\n".join(itertools.starmap(_embed, _everything(Documents(lambda: files))))
    return write_whole(path, page(embedded).encode(), _PAGE, mode=0o600)


def _everything(documents: Documents) -> Iterator[tuple[list[str], bytes]]:
    """Each document that the pages can ask for, with its address."""
    index = documents.read(["index"])
    for unread in index["problems"]:
        print(f"Left out {unread['file']}: {unread['problem']}", file=sys.stderr)
    for run in index["runs"]:
        offset, more = 0, True
        positions: list[int] = []
        while more:
            address = ["run", run["file"], str(offset)]
            piece = documents.read(address)
            yield address, to_json(piece)
            offset, more, run["summary"] = piece["next"], piece["more"], piece["summary"]
            positions += piece["columns"]["position"]
        name, size = run["file"], piece["group"]
        firsts = sorted({position - position % size for position in positions})
        addresses = [["samples", name, str(first), str(size)] for first in firsts]
        addresses += [["calibration", name, each] for each in run["metrics"] if piece["has_labels"]]
        yield from ((address, documents.get(address)) for address in addresses)
    for address in (*_searches(index["searches"]), *_comparisons(index["runs"])):
        yield address, documents.get(address)
    yield ["index"], to_json(index)


def _searches(searches: list[dict[str, Any]]) -> Iterator[list[str]]:
    for search in searches:
        yield ["search", search["file"]]
        yield from (["candidate", search["file"], str(n)] for n in range(search["n_trials"]))


def _comparisons(runs: list[dict[str, Any]]) -> Iterator[list[str]]:
    """Every pair of a few runs. Of many, neighbours on the same data, and others while they fit."""
    ordered = sorted(runs, key=_by_data_then_time)
    pairs = rows = 0
    for gap in range(1, len(runs)):
        for a, b in zip(ordered, ordered[gap:], strict=False):
            fits = pairs < _MOST_PAIRS and rows < _MOST_PAIRED_ROWS
            if fits or gap == 1 or len(runs) <= _ALL_PAIRS_UP_TO:
                pairs, rows = pairs + 1, rows + a["rows"] * a["epochs"]
                yield ["compare", a["file"], b["file"]]
                yield ["compare", b["file"], a["file"]]


def _by_data_then_time(run: dict[str, Any]) -> tuple[str, float]:
    return run["data_fingerprint"], -datetime.fromisoformat(run["created"]).timestamp()


def _embed(address: list[str], document: bytes) -> str:
    # Packed, it is a tenth of the size, and no text in it can end its element.
    packed = base64.b64encode(gzip.compress(document, compresslevel=6, mtime=0)).decode()
    label = html.escape(to_json(address).decode())
    return f'<script type="text/plain" data-address="{label}">{packed}</script>'
