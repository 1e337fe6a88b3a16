"""Inputs that are not text: images, documents and earlier conversation."""

import base64
import binascii
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic_core import core_schema

from strop.runtime.errors import InputError
from strop.runtime.messages import Attachment, Message
from strop.runtime.transcripts import read_messages

MAX_FILE_BYTES = 64 * 2**20


class _File(Attachment):
    """A file, known by its first bytes, so that a path in a dataset can send nothing else."""

    kinds: ClassVar[dict[bytes, str]]
    wanted: ClassVar[str]

    def __init__(self, source: str | os.PathLike[str] | bytes) -> None:
        data = source if isinstance(source, bytes) else _read(os.fspath(source))
        for magic, media_type in self.kinds.items():
            if data.startswith(magic, 8 if magic == b"WEBP" else 0):
                super().__init__(data, media_type)
                return
        name = "The data" if isinstance(source, bytes) else f"{os.fspath(source):.80}"
        raise InputError(f"{name} is not {self.wanted}.")

    @classmethod
    def _coerce(cls, value: Any) -> Self:
        if isinstance(value, cls):
            return value
        if isinstance(value, str | bytes | os.PathLike):
            return cls(value)
        raise InputError(f"Expected {cls.wanted} as a path, bytes or a data: URL.")

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(cls._coerce)


class Image(_File):
    """An image, from a path, bytes or a `data:` URL. In a signature's text: `photo: image`."""

    kinds: ClassVar = {
        b"\x89PNG": "image/png",
        b"\xff\xd8\xff": "image/jpeg",
        b"GIF8": "image/gif",
        b"WEBP": "image/webp",
    }
    wanted = "a PNG, JPEG, GIF or WebP image"


class Document(_File):
    """A PDF, from a path, bytes or a `data:` URL. In a signature's text: `report: document`."""

    kinds: ClassVar = {b"%PDF-": "application/pdf"}
    wanted = "a PDF"


def _read(source: str) -> bytes:
    if source.startswith(("http://", "https://")):
        raise InputError(f"{source:.80} is an address. Download it, and give the file's path.")
    try:
        if source.startswith("data:"):
            return base64.b64decode(source.partition(",")[2], validate=True)
        path = Path(source).expanduser()
        if not path.is_file():
            raise InputError(f"There is no file {source:.200}.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{source} is larger than {MAX_FILE_BYTES // 2**20} MiB.")
        return path.read_bytes()
    except (OSError, binascii.Error) as error:
        raise InputError(f"Cannot read {source:.80}: {error}") from None


class History(tuple[Message, ...]):
    """Earlier turns of a conversation, sent as real turns before the row's other inputs.

    It reads OpenAI's, Anthropic's and Gemini's messages, with their system turns, tool calls and
    results. In a signature's text: `history: history`.

    >>> History([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}])
    """

    def __new__(cls, turns: Iterable[Message | Mapping[str, Any]] = ()) -> Self:
        if isinstance(turns, str | Mapping) or not isinstance(turns, Iterable):
            raise InputError("A history is a list of turns, each with a role and content.")
        return super().__new__(cls, read_messages(turns))

    def add(self, user: str, assistant: str) -> Self:
        """This history with one more exchange."""
        return type(self)([*self, Message("user", user), Message("assistant", assistant)])

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(cls)
