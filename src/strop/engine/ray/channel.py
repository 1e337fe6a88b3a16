"""Batches of messages as bytes, in which whatever many rows share is sent once."""

import asyncio
import io
import pickle
from collections.abc import Callable
from types import FunctionType
from typing import Any

import msgspec
from ray import cloudpickle

from strop.engine.ray.messages import Message
from strop.programs.module import Module
from strop.runtime.messages import Prompt
from strop.signatures.field import Field

Reduced = tuple[Any, ...]

_SHARED = (type, FunctionType, Module, Prompt, Field)
_MOST_SHARED = 20_000  # a program may build a new prompt for every row

_CloudPickler: Any = cloudpickle.CloudPickler  # it has no annotations


class Channel:
    """One end of a line that delivers every batch, in order.

    A class, function, module or prompt travels once. Both ends then know it by a number, so one
    that comes back is the very object that was sent. `stand_in` says what to send in place of an
    object that must not travel, and `instead` what to do about a message that cannot.
    """

    def __init__(
        self,
        instead: Callable[[Message, Exception], Message | None],
        stand_in: Callable[[Any], Reduced | None] = lambda _: None,
    ) -> None:
        self.instead, self.stand_in = instead, stand_in
        self.posted = asyncio.Event()
        self.numbers: dict[int, int] = {}
        """By identity: `n` for `sent[n]`, and `~n` for `received[n]`."""
        self.sent: list[Any] = []
        self.received: list[Any] = []
        self._outbox: list[Message] = []

    def post(self, message: Message) -> None:
        self._outbox.append(message)
        self.posted.set()

    def pack(self) -> bytes:
        """Everything posted since the last batch."""
        messages, self._outbox = self._outbox, []
        self.posted.clear()
        try:
            batch, shared = self._dump(messages)
        except Exception:
            batch, shared = self._dump([sound for m in messages if (sound := self._checked(m))])
        for value in shared:
            self.numbers[id(value)] = len(self.sent)
            self.sent.append(value)
        return batch

    def unpack(self, batch: bytes) -> list[Message]:
        unpickler = _Unpickler(batch, self)
        messages: list[Message] = unpickler.load()
        for value in unpickler.load():
            self.numbers[id(value)] = ~len(self.received)
            self.received.append(value)
        return messages

    def _dump(self, messages: list[Message]) -> tuple[bytes, list[Any]]:
        file = io.BytesIO()
        pickler = _Pickler(file, self)
        pickler.dump(messages)
        shared = list(pickler.shared.values())
        pickler.dump(shared)  # only references, since the pickler remembers them
        return file.getvalue(), shared

    def _checked(self, message: Message) -> Message | None:
        try:
            self._dump([message])
        except Exception as error:
            return self.instead(message, error)
        return message


class _Pickler(_CloudPickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, channel: Channel) -> None:
        super().__init__(file)
        self.channel = channel
        self.has_room = len(channel.sent) < _MOST_SHARED
        self.shared: dict[int, Any] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, msgspec.Struct):  # most objects are, and this is the short way
            return value.__reduce__()
        if (number := self.channel.numbers.get(id(value))) is not None:
            return _known, (number,)
        if isinstance(value, BaseException):
            return _error, (type(value), value.args), vars(value)
        stand_in = self.channel.stand_in(value)
        if stand_in or (self.has_room and isinstance(value, _SHARED) and value is not _known):
            self.shared[id(value)] = value
        return stand_in or super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    def __init__(self, batch: bytes, channel: Channel) -> None:
        super().__init__(io.BytesIO(batch))
        self.channel = channel

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _known.__name__):
            sent, received = self.channel.sent, self.channel.received
            return lambda number: received[number] if number >= 0 else sent[~number]
        return super().find_class(module, name)


def _known(number: int) -> Any:
    """Names, in a pickle, the look-up that `_Unpickler` puts in its place."""


def _error(kind: type[BaseException], args: tuple[Any, ...]) -> BaseException:
    """Pickle would call `__init__` with `args`, which many errors do not take."""
    error = kind.__new__(kind, *args)
    error.args = args
    return error
