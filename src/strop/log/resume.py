"""What it takes to go on from an earlier log."""

import contextlib
import os
from pathlib import Path

from strop.data.dataset import Dataset
from strop.log.reader import Log, read_start
from strop.log.records import Sample, Start
from strop.runtime.errors import ConfigError, StorageError
from strop.runtime.secrets import without_credentials


def log_to_resume(
    resume: bool | str | os.PathLike[str] | None, folder: Path, name: str
) -> Path | None:
    if resume is True:
        for path in sorted(folder.glob("*.jsonl"), key=os.path.getmtime, reverse=True):
            with contextlib.suppress(StorageError):
                if read_start(path).name == name:
                    return path.absolute()
        return None
    if resume:
        read_start(path := Path(resume).expanduser().absolute())
        return path
    return None


def check_same_run(log: Log, new: Start) -> None:
    """Refuse a run that says itself that it is another. Only a replay shows what its code does."""
    old = log.start
    names, settings, endpoints = (
        [
            [without_credentials(getattr(model, part)) for model in start.models]
            for start in (old, new)
        ]
        for part in ("name", "settings", "identity")
    )
    # What an earlier strop did not log of a program cannot be compared.
    now = {
        path: {name: fields.get(name) for name in old.program.get(path, fields)}
        for path, fields in new.program.items()
    }
    pairs = {
        "the program": (old.program, now),
        "the data": (old.data.fingerprint, new.data.fingerprint),
        f"the model (it was {old.model or 'none'})": names,
        f"the model's settings (they were {settings[0]})": settings,
        f"epochs (it was {old.epochs})": (old.epochs, new.epochs),
    }
    if names[0] == names[1] and settings[0] == settings[1]:
        pairs["the model's endpoint or revision"] = endpoints
    if changed := [what for what, (before, after) in pairs.items() if before != after]:
        raise ConfigError(
            f"Cannot resume {log.path}, because {' and '.join(changed)} changed. "
            "Run without resume= to start a new log."
        )


def check_same_rows(solved: Log, dataset: Dataset) -> None:
    """Refuse to score answers against rows that they were not given for. Labels may change."""
    keys = [example.key for example in dataset]
    samples = (sample for _, sample in solved.read_samples(Sample))
    if len(keys) != solved.start.data.rows or any(keys[each.row] != each.key for each in samples):
        raise ConfigError(f"The inputs in {dataset.name} changed after solving. Solve again.")
