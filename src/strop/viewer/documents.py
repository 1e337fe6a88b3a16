"""All that the pages ask for. The server sends these documents, and an export holds them."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from strop.calibration.calibrate import Calibration
from strop.calibration.labels import LabelFile, labelled_logs
from strop.display.text import inert
from strop.runtime.encoding import to_json
from strop.runtime.errors import StorageError, StropError
from strop.search.record import SUFFIX, SearchRecord, is_running, read_search
from strop.viewer import details, labelling, searches, table
from strop.viewer.comparisons import comparison
from strop.viewer.folder import newest_first
from strop.viewer.follower import Follower

_MOST_DISPUTES = 500
_INDEX_SECONDS = 0.15  # seconds of reading after which the list of runs answers with what it has


class Documents:
    """`files` gives the files on show, by the names that addresses use for them."""

    def __init__(self, files: Callable[[], dict[str, Path]]) -> None:
        self._list_files = files
        self._files: dict[str, Path] = {}
        self._followers: dict[str, Follower] = {}
        self._searches: dict[str, tuple[object, SearchRecord]] = {}
        self._labelling: tuple[object, LabelFile] | None = None

    def get(self, address: Sequence[str]) -> bytes:
        """The JSON at an address such as `["run", NAME, "0"]`, or JSON that says what is wrong."""
        try:
            return to_json(self.read(address))
        except Exception as error:
            return to_json({"problem": self._explain(error)})

    def post_label(self, body: bytes) -> bytes:
        """Save the label that a page sent, and give JSON that says what is wrong, if anything."""
        try:
            self._files, given = self._list_files(), labelling.decode(body)
            labelling.save(self._labels(given.file, given.metric), given)
        except Exception as error:
            return to_json({"problem": self._explain(error)})
        return b"{}"

    def read(self, address: Sequence[str]) -> dict[str, Any]:
        self._files = self._list_files()
        match address:
            case ["index"]:
                return self._index()
            case ["run", name, offset] if offset.isdecimal():
                return self._run(name, int(offset))
            case ["samples", name, first, size] if first.isdecimal() and size.isdecimal():
                return details.group(self._caught_up(name).log, int(first), int(size))
            case ["compare", a, b]:
                return comparison(self._caught_up(a).evaluation(), self._caught_up(b).evaluation())
            case ["calibration", name, metric]:
                return self._calibration(self._labels(name, metric))
            case ["label", name, metric, place] if place.isdecimal() or not place:
                return labelling.to_label(self._labels(name, metric), int(place) if place else None)
            case ["search", name]:
                return searches.whole(self._search(name))
            case ["candidate", name, number] if number.isdecimal():
                return searches.candidate(self._search(name), int(number))
        raise StorageError("There is nothing at this address.")

    def _index(self) -> dict[str, Any]:
        """Every file's heading at once, and the totals of as many as there is time for."""
        self._followers = {n: each for n, each in self._followers.items() if n in self._files}
        index: dict[str, list[Any]] = {"runs": [], "searches": [], "problems": []}
        deadline = time.monotonic() + _INDEX_SECONDS
        folders = {path.parent for path in self._files.values()}
        labelled = {folder: labelled_logs(folder) for folder in folders}
        for name in newest_first(self._files):
            try:
                if name.endswith(SUFFIX):
                    index["searches"].append({"file": name, **searches.heading(self._search(name))})
                else:
                    listing, path = self._listing(name, deadline), self._files[name]
                    listing["is_labelled"] = path.stem in labelled[path.parent]
                    index["runs"].append(listing)
            except Exception as error:  # whatever is wrong with one file, the others still show
                index["problems"].append({"file": name, "problem": self._explain(error)})
        return index

    def _listing(self, name: str, deadline: float) -> dict[str, Any]:
        follower = self._follower(name)
        # A run that is on show stays live while older logs are still being read.
        if follower.caught_up:
            follower.advance()
        while not follower.caught_up and time.monotonic() < deadline:
            follower.advance()
        return {"file": name, **table.heading(follower.log), "summary": follower.summary()}

    def _run(self, name: str, offset: int) -> dict[str, Any]:
        """A piece of a run's rows. The last piece also has the totals."""
        follower = self._follower(name)
        piece, following, more = follower.since(offset)
        labelled = labelled_logs(follower.path.parent)
        may_carry_over = bool(labelled and follower.log.start.judges)  # from other runs
        return {
            "file": name,
            **table.heading(follower.log),
            "edition": follower.edition,
            "columns": table.columns(follower.log.start, piece),
            "group": details.group_size(follower.log),
            "next": following,
            "more": more,
            "setup": None if offset else table.setup(follower.log),
            "summary": None if more else follower.summary(),
            "confusion": None if more else list(follower.confusion()),
            "has_labels": follower.path.stem in labelled or may_carry_over,
        }

    def _calibration(self, labels: LabelFile) -> dict[str, Any]:
        if labels.origin is None:
            raise StorageError(f"No answer has a label for {labels.metric.name} yet.{labels.hint}")
        return vars(Calibration(labels, None).report(_MOST_DISPUTES))

    def _labels(self, name: str, metric: str) -> LabelFile:
        follower = self._caught_up(name)
        version = name, metric, follower.edition, follower.log.size
        if not self._labelling or self._labelling[0] != version:
            self._labelling = version, LabelFile(follower.evaluation()[metric])
        return self._labelling[1]

    def _caught_up(self, name: str) -> Follower:
        follower = self._follower(name)
        follower.catch_up()
        return follower

    def _follower(self, name: str) -> Follower:
        path = self._path(name)
        if name not in self._followers or self._followers[name].is_replaced():
            self._followers.pop(name, None)
            self._followers[name] = Follower(path)
        return self._followers[name]

    def _search(self, name: str) -> SearchRecord:
        # Asked first, or a search that ended just after the reading would look killed.
        is_live, status = is_running(self._path(name)), self._path(name).stat()
        version = status.st_ino, status.st_mtime_ns, status.st_size, is_live
        if name not in self._searches or self._searches[name][0] != version:
            record = read_search(self._path(name))
            if record.status == "running" and not is_live:
                record = replace(record, status="interrupted", stopped="its process ended")
            self._searches[name] = version, record
        return self._searches[name][1]

    def _path(self, name: str) -> Path:
        if name not in self._files:
            raise StorageError(f"There is no {name!r} in the log folder.")
        return self._files[name]

    def _explain(self, error: Exception) -> str:
        """An error in words, with files called by their names alone."""
        text = str(error) if isinstance(error, StropError) else f"{type(error).__name__}: {error}"
        for folder in {path.parent for path in self._files.values()}:
            text = text.replace(f"{folder}{os.sep}", "")
        return inert(text)
