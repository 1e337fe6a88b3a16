"""Finding a local model's files: in a folder, or on the Hugging Face Hub."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from strop.runtime.encoding import digest
from strop.runtime.errors import AccessError
from strop.runtime.system.extras import needs_extra


@dataclass(frozen=True)
class Weights:
    folder: Path
    revision: str
    """The Hub's commit or, for a folder, a digest of its files' sizes and times."""


def find_weights(name: str, wanted: list[str], missing: Callable[[Path], str | None]) -> Weights:
    """The folder `name`, or else the Hub's model, of which the `wanted` files are downloaded once.

    `missing` names a file that a folder needs and lacks.
    """
    folder = Path(name).expanduser()
    if folder.is_dir():
        files = {str(f.relative_to(folder)): f.stat() for p in wanted for f in folder.glob(p)}
        stamps = {file: (stat.st_size, stat.st_mtime_ns) for file, stat in files.items()}
        weights = Weights(folder.resolve(), digest(stamps))
    elif folder.is_absolute() or name.startswith("."):
        raise AccessError(f"There is no folder {folder}.")
    else:
        folder = _from_hub(name, wanted, missing)
        weights = Weights(folder, folder.name)
    if lacking := missing(folder):
        raise AccessError(f"The model {name} has no {lacking}.")
    return weights


def _from_hub(name: str, wanted: list[str], missing: Callable[[Path], str | None]) -> Path:
    with needs_extra("local", "A local model"):
        from huggingface_hub import snapshot_download, try_to_load_from_cache

    repository, _, revision = name.partition("@")
    try:
        known = try_to_load_from_cache(repository, "tokenizer.json", revision=revision or None)
        if isinstance(known, str) and not missing(Path(known).parent):
            return Path(known).parent
        return Path(snapshot_download(repository, revision=revision or None, allow_patterns=wanted))
    except Exception as error:  # the Hub's errors, its HTTP client's and the disk's share no base
        raise AccessError(
            f"{name} is no folder, and cannot be had from the Hugging Face Hub: {error!s:.400}"
        ) from error


def first_absent(folder: Path, *files: str) -> str | None:
    return next((file for file in files if not (folder / file).is_file()), None)
