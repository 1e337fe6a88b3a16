"""Writing a log, a line at a time, as rows finish."""

import os
import re
import time
from datetime import datetime
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from msgspec.structs import replace

from strop.log.reader import Log, StoredAttachment, StoredPrompt, try_lock
from strop.log.records import VERSION, End, Shared, Start, TracedSample
from strop.log.turns import packed
from strop.runtime.calls.trace import Event
from strop.runtime.encoding import digest, jsonable, salvage
from strop.runtime.errors import Failure, StorageError
from strop.runtime.messages import Attachment, Prompt
from strop.runtime.secrets import redact_keys, remember_environment, without_credentials
from strop.runtime.system.files import create_private
from strop.runtime.usage import Usage


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def new_path(folder: Path, name: str, suffix: str = ".jsonl") -> Path:
    """Create an empty, private file that sorts by time and is named after the run."""
    slug = re.sub(r"[^\w-]+", "-", name).strip("-")[:40] or "run"
    path = folder.absolute() / f"{datetime.now():%Y-%m-%dT%H-%M-%S}_{slug}_{os.urandom(3).hex()}"
    path = path.with_suffix(suffix)
    try:
        create_private(path)
    except OSError as error:
        raise StorageError(
            f"Cannot write a log in {folder}: {error.strerror}. Pass dir= or set STROP_LOG_DIR."
        ) from None
    return path


def open_to_append(path: Path) -> BinaryIO:
    """Open a log as its only writer."""
    try:
        file = path.open("a+b", buffering=0)
    except OSError as error:
        raise StorageError(f"Cannot write to the log {path}: {error.strerror}.") from None
    for _ in range(5):  # a reader holds the lock for an instant to see if it is free
        if try_lock(file, exclusive=True):
            return file
        time.sleep(0.01)
    file.close()
    raise StorageError(f"Another run is still writing to {path}.")


def _raise_version(path: str) -> None:
    """An earlier strop goes by the first line alone, and must refuse the lines that follow now."""
    with Path(path).open("r+b") as file:
        found = re.search(rb'"version": ?(\d)\b', file.readline())
        if found and int(found[1]) < VERSION:
            file.seek(found.start(1))
            file.write(b"%d" % VERSION)


class LogWriter:
    """Appends to a log and keeps its index. What the disk refuses is kept in memory."""

    def __init__(self, log: Log, file: BinaryIO | None, start: Start) -> None:
        self.log = log
        self.fault: StorageError | None = None
        self._file = file
        self._encode = msgspec.json.Encoder(enc_hook=self._refer, decimal_format="number").encode
        if file and (size := file.seek(0, os.SEEK_END)):
            log.size = size
            _raise_version(file.name)
            file.seek(size - 1)
            if file.read(1) != b"\n":
                self._write(b"")  # ends a torn line
        remember_environment()
        log.note_start(start)
        self._write(redact_keys(self._encode(start)))

    def append(self, sample: TracedSample) -> None:
        """Raises `StorageError` if the sample could be kept only in memory."""
        try:
            calls_again = len(sample.events) > 2 or len(sample.judge_events) > 2
            line = self._encode(packed(sample) if calls_again else sample)
        except Exception:  # users' code can return anything at all
            line = self._encode(salvaged(sample))
        if (clean := redact_keys(line)) != line and not sample.redacted:
            sample.redacted = True
            return self.append(sample)
        self.log.note_sample(sample.row, sample.epoch)
        self._write(clean)
        if self.fault:
            raise self.fault

    def close(self, stopped: str | None, abandoned: Usage, **more: Any) -> None:
        """`more` are the other fields of the `End`."""
        end = End(now(), salvage(stopped), abandoned, **more)
        self._write(redact_keys(self._encode(end)))
        self.log.note_end(end)
        if self._file:
            self._file.close()

    def _refer(self, value: Any) -> Any:
        """Write what many rows share on a line of its own, the first time it is met."""
        if isinstance(value, Prompt):
            if value.digest not in self.log.shared:
                messages = [self._share(digest(turn), turn) for turn in value.messages]
                settings = without_credentials(value.settings)
                stored = StoredPrompt(messages, value.schema, value.tools, settings)
                self._share(value.digest, stored)
            return value.digest
        if isinstance(value, Attachment):
            self._share(value.digest, StoredAttachment(value.data, value.media_type))
        return jsonable(value)

    def _share(self, key: str, value: Any) -> str:
        if key not in self.log.shared:
            line = redact_keys(self._encode(Shared(key, value)))
            self.log.shared[key] = self.log.size
            self._write(line)
        return key

    def _write(self, line: bytes) -> None:
        rest = line + b"\n"
        self.log.size += len(rest)
        try:
            while rest and self._file and not self.fault:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            self.fault = StorageError(
                f"Cannot write to the log {self.log.path}: {error.strerror}. The finished rows are "
                "in this error's .evaluation, whose .save(path) writes them elsewhere."
            )
        self.log.unwritten += rest


def salvaged(sample: TracedSample) -> TracedSample:
    """The sample, with placeholders for whatever in it cannot be written down."""

    def failure(error: Failure | None) -> Failure | None:
        return error and replace(error, message=salvage(error.message))

    def event(old: Event) -> Event:
        return replace(
            old,
            inputs=salvage(old.inputs),
            outputs=salvage(old.outputs),
            notes=salvage(old.notes),
            error=failure(old.error),
        )

    return replace(
        sample,
        data=salvage(sample.data),
        outputs=salvage(sample.outputs),
        error=failure(sample.error),
        tool_errors=salvage(sample.tool_errors),
        marks={
            name: replace(mark, feedback=salvage(mark.feedback), error=failure(mark.error))
            for name, mark in sample.marks.items()
        },
        events=list(map(event, sample.events)),
        user_events=list(map(event, sample.user_events)),
        judge_events=list(map(event, sample.judge_events)),
    )
