"""Which files the viewer shows."""

import os
from collections.abc import Iterable
from pathlib import Path

from strop.display.text import inert
from strop.runtime.errors import StorageError
from strop.search.record import SUFFIX


def files_in(folder: Path) -> dict[str, Path]:
    """A folder's logs and searches, by name. Nothing that lies outside it is among them."""
    try:
        paths = sorted(folder.iterdir()) if folder.exists() else []
    except OSError as error:
        raise StorageError(f"Cannot list {folder}: {error.strerror}.") from None
    home = folder.resolve()
    return {
        inert(path.name): path
        for path in paths
        if path.name.endswith((".jsonl", SUFFIX))
        and os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises where it may not look)
        and (not path.is_symlink() or path.resolve().is_relative_to(home))
    }


def files_of(sources: Iterable[str | os.PathLike[str]]) -> dict[str, Path]:
    """These files, and those in these folders, each under a name of its own."""
    named: dict[str, Path] = {}
    for source in (Path(source).expanduser().absolute() for source in sources):
        if not source.exists():
            raise StorageError(f"There is no log or folder {source}.")
        for path in files_in(source).values() if source.is_dir() else [source]:
            if path not in named.values():
                name = inert(path.name)
                named[f"{len(named)}-{name}" if name in named else name] = path
    return named


def newest_first(files: dict[str, Path]) -> list[str]:
    def written(name: str) -> int:
        try:
            return files[name].stat().st_mtime_ns
        except OSError:  # gone since it was listed
            return 0

    return sorted(files, key=written, reverse=True)
