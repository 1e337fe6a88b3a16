"""Reading a log. Only an index is held in memory; samples are read from the file as needed."""

import io
import sys
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Literal, TypeVar

import msgspec

from strop.log.migration import add_blame, drop_bytecode
from strop.log.records import VERSION, End, Sample, Shared, Start, TracedSample
from strop.log.turns import unpack
from strop.runtime.errors import StorageError
from strop.runtime.messages import Attachment, Message, Prompt, ToolSpec
from strop.runtime.system.formats import check_version
from strop.runtime.usage import NO_USAGE

S = TypeVar("S", bound=Sample)
T = TypeVar("T")

MISSING = -1


class _Line(msgspec.Struct, gc=False):
    """As much of any line as it takes to index it."""

    type: Literal["start", "sample", "shared", "end"]
    row: int = 0
    epoch: int = 0
    digest: str = ""
    version: int = 0


class StoredPrompt(msgspec.Struct):
    messages: list[str]
    schema: dict[str, Any] | None
    tools: tuple[ToolSpec, ...]
    settings: dict[str, Any]


class StoredAttachment(msgspec.Struct):
    data: bytes
    media_type: str


_decode_line = msgspec.json.Decoder(_Line).decode
_decode_record = msgspec.json.Decoder(Sample | Shared | Start | End).decode


class Log:
    """Where each line of a log is.

    A sample's position is `row * epochs + epoch - 1`, and a later line for it replaces an earlier
    one. A log with no `path`, or the part that a full disk refused, is held in `unwritten`.
    """

    def __init__(self, path: Path | None, start: Start) -> None:
        self.path = path
        self.start = start
        self.end: End | None = None
        self.offsets = array("q")
        self.shared: dict[str, int] = {}
        self.size = 0
        self.unwritten = bytearray()
        self.damaged = 0
        self.abandoned = NO_USAGE
        self.resent = 0
        self._marks_from = 0
        self._restored: dict[str, Any] = {}

    @classmethod
    def read(cls, path: Path) -> "Log":
        """Index a whole file. A damaged line is counted and skipped."""
        log = cls(path, read_start(path))
        deque(log._take_in(log._index), maxlen=0)
        return log

    @property
    def model(self) -> str:
        """What answered. An app may call other models than the run's own."""
        called = self.end.called if self.end else None
        return self.start.model if called is None else ", ".join(called)

    def follow(self) -> Iterator[tuple[int, Sample]]:
        """Index the lines added since the last look, giving each sample with its position.

        A line is decoded only once, and a caller that stops early can go on later.
        """
        return filter(None, self._take_in(self._index_whole))

    def _take_in(self, index: Callable[[bytes], T]) -> Iterator[T]:
        with self.open() as file:
            file.seek(self.size)
            for line in file:
                try:
                    found = index(line)
                except (ValueError, RecursionError, msgspec.DecodeError):
                    if not line.endswith(b"\n"):  # torn, or still being written
                        break
                    self.damaged += bool(line.strip())
                    self.size += len(line)
                else:
                    self.size += len(line)
                    yield found

    def _index(self, line: bytes) -> None:
        head = _decode_line(line)
        if head.type == "sample":
            self._index_sample(head.row, head.epoch)
        elif head.type == "shared":
            self.shared[head.digest] = self.size
        elif head.type == "start":
            self.note_start(msgspec.json.decode(line, type=Start))
        else:
            self.note_end(msgspec.json.decode(line, type=End))

    def _index_whole(self, line: bytes) -> tuple[int, Sample] | None:
        record = _decode_record(line)
        if type(record) is Sample:
            if record.failure:
                add_blame(record, line)
            return self._index_sample(record.row, record.epoch), record
        self._index(line)
        return None

    def _index_sample(self, row: int, epoch: int) -> int:
        if not (0 <= row < self.start.data.rows and 1 <= epoch <= self.start.epochs):
            raise ValueError
        return self.note_sample(row, epoch)

    def note_start(self, start: Start) -> None:
        for metric in start.metrics:
            drop_bytecode(metric.identity)
        if start.regrades or start.metrics != self.start.metrics:
            self._marks_from = self.size
        self.start, self.end = start, None

    def note_end(self, end: End) -> None:
        self.end = end
        self.abandoned += end.abandoned
        self.resent += end.resent

    def note_sample(self, row: int, epoch: int) -> int:
        position = row * self.start.epochs + epoch - 1
        if position >= len(self.offsets):
            self.offsets.extend([MISSING] * (position + 1 - len(self.offsets)))
        self.offsets[position] = self.size
        return position

    def open(self) -> BinaryIO:
        if self.path is None:
            return io.BytesIO(self.unwritten)
        if self.unwritten:
            with _open(self.path) as file:
                return io.BytesIO(file.read(self.size - len(self.unwritten)) + self.unwritten)
        return _open(self.path)

    def read_samples(
        self, kind: type[S], positions: range | list[int] | None = None
    ) -> Iterator[tuple[int, S]]:
        """Those of these positions that have a sample, each with it. By default, all in order."""
        offsets = self.offsets
        with self.open() as file:
            decode = msgspec.json.Decoder(kind, dec_hook=partial(self._restore, file)).decode
            for position in range(len(offsets)) if positions is None else positions:
                if position >= len(offsets) or (offset := offsets[position]) == MISSING:
                    continue
                file.seek(offset)
                try:
                    sample = decode(line := file.readline())
                    if sample.failure:
                        add_blame(sample, line)
                except (msgspec.DecodeError, UnicodeError):
                    offsets[position] = MISSING
                    self.damaged += 1
                    continue
                if offset < self._marks_from:
                    sample.marks = {}
                if isinstance(sample, TracedSample):
                    self._restore_turns(sample, file)
                yield position, sample

    def _restore_turns(self, sample: TracedSample, file: BinaryIO) -> None:
        if sample.turns:
            unpack(sample)
        for event in sample.all_events:
            if event.kind == "model":
                event.inputs = self._convert(event.inputs, tuple[Message, ...], file)
                event.outputs = self._convert(event.outputs, Message | None, file)

    def _convert(self, value: Any, kind: Any, file: BinaryIO) -> Any:
        return msgspec.convert(value, kind, dec_hook=partial(self._restore, file))

    def _restore(self, file: BinaryIO, kind: type, reference: Any) -> Any:
        """The prompt, message or attachment that a digest stands for."""
        digest = reference["digest"] if kind is Attachment else reference
        if (known := self._restored.get(digest)) is not None:
            return known
        if digest not in self.shared:  # its line was damaged
            return _LOST[kind]
        file.seek(self.shared[digest])
        value = msgspec.json.decode(file.readline(), type=Shared).value
        if kind is Attachment:
            stored = msgspec.convert(value, StoredAttachment)
            return Attachment(stored.data, stored.media_type)
        if kind is Message:
            restored = self._convert(value, Message, file)
        else:
            prompt = msgspec.convert(value, StoredPrompt)
            messages = tuple(self._restore(file, Message, each) for each in prompt.messages)
            restored = Prompt(messages, prompt.schema, prompt.tools, prompt.settings)
            restored.digest = digest  # that of the original, whatever was redacted from it
        self._restored[digest] = restored
        return restored

    def is_being_written(self) -> bool:
        if self.end or not self.path:
            return False
        with _open(self.path) as file:
            return not try_lock(file, exclusive=False)


_LOST_MESSAGE = Message("system", "[This part of the log is damaged.]")
_LOST = {
    Message: _LOST_MESSAGE,
    Prompt: Prompt((_LOST_MESSAGE,)),
    Attachment: Attachment(b"", "application/octet-stream"),
}


def read_start(path: Path) -> Start:
    """A log's first line."""
    with _open(path) as file:
        line = file.readline(2**28)
    try:
        check_version(path, _decode_line(line).version, VERSION)
        return msgspec.json.decode(line, type=Start)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise StorageError(f"{path} does not begin like a strop log: {error}.") from None


def try_lock(file: BinaryIO, *, exclusive: bool) -> bool:
    """Lock a file until it is closed, or its process dies. A log's writer holds this lock."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except OSError as error:  # any other error is a file system that has no locks
            return not isinstance(error, BlockingIOError)
    return True


def _open(path: Path) -> BinaryIO:
    try:
        return path.open("rb", buffering=2**16)
    except OSError as error:
        raise StorageError(f"Cannot read the log {path}: {error.strerror}.") from None
