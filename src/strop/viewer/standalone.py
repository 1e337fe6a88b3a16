"""The viewer and some logs as one file that needs no server."""

import base64
import gzip
import html
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from strop.log.reader import read_start
from strop.runtime.encoding import to_json
from strop.runtime.errors import StorageError
from strop.runtime.system.files import FileKind, write_whole
from strop.search.record import SUFFIX
from strop.viewer.details import GROUP
from strop.viewer.documents import Documents
from strop.viewer.folder import files_of
from strop.viewer.page import page

_ALL_PAIRS_UP_TO = 8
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
    for run in index["runs"]:
        offset, more = 0, True
        groups: set[int] = set()
        while more:
            address = ["run", run["file"], str(offset)]
            piece = documents.read(address)
            yield address, to_json(piece)
            offset, more, run["summary"] = piece["next"], piece["more"], piece["summary"]
            groups.update(position // GROUP for position in piece["columns"]["position"])
        for number in sorted(groups):
            address = ["samples", run["file"], str(number)]
            yield address, documents.get(address)
    for address in (*_searches(index["searches"]), *_comparisons(index["runs"])):
        yield address, documents.get(address)
    yield ["index"], to_json(index)


def _searches(searches: list[dict[str, Any]]) -> Iterator[list[str]]:
    for search in searches:
        yield ["search", search["file"]]
        yield from (["candidate", search["file"], str(n)] for n in range(search["n_trials"]))


def _comparisons(runs: list[dict[str, Any]]) -> Iterator[list[str]]:
    """Every pair of a few runs. Of many, each with the one before it on the same data."""
    pairs: Iterable[tuple[dict[str, Any], ...]] = itertools.combinations(runs, 2)
    if len(runs) > _ALL_PAIRS_UP_TO:
        ordered = sorted(runs, key=lambda run: (run["data_fingerprint"], run["created"]))
        pairs = itertools.pairwise(ordered)
    for a, b in pairs:
        shared = [metric for metric in a["metrics"] if metric in b["metrics"]]
        for metric in ["", *shared] if len(shared) > 1 else [""]:
            yield ["compare", a["file"], b["file"], metric]
            yield ["compare", b["file"], a["file"], metric]


def _embed(address: list[str], document: bytes) -> str:
    # Packed, it is a tenth of the size, and no text in it can end its element.
    packed = base64.b64encode(gzip.compress(document, compresslevel=6, mtime=0)).decode()
    label = html.escape(to_json(address).decode())
    return f'<script type="text/plain" data-address="{label}">{packed}</script>'
