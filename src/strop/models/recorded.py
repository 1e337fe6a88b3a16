"""Real replies, recorded once and replayed in tests."""

import os
from pathlib import Path
from time import perf_counter

import msgspec
from msgspec.structs import replace

from strop.models.defaults import as_model
from strop.models.protocol import Model, ModelProfile, OnText, Reply, Request
from strop.runtime.encoding import digest
from strop.runtime.errors import StorageError
from strop.runtime.secrets import holds_key, redact
from strop.runtime.system.formats import check_version
from strop.runtime.usage import Usage

VERSION = 1


class _RecordedCall(msgspec.Struct):
    version: int
    key: str
    model: str
    asked: str  # for whoever reviews the file
    reply: Reply


def recorded(
    llm: Model | str, path: str | os.PathLike[str], *, record: bool | None = None
) -> "Recorded":
    """A model that replays the replies in a JSON Lines file, with no key or server.

    A request that is not in the file is an error, unless `record` is true or `STROP_RECORD=1`
    is set. Then it goes to `llm`, and the reply is added.

    >>> llm = recorded(chat("openai/gpt-6-luna"), "tests/triage.jsonl")
    """
    record = os.environ.get("STROP_RECORD") == "1" if record is None else record
    return Recorded(as_model(llm), Path(path).absolute(), record)


class Recorded:
    def __init__(self, model: Model, path: Path, record: bool) -> None:
        self.model, self.path, self.record = model, path, record
        self.name, self.settings = model.name, model.settings
        self._replies = {line.key: line.reply for line in _read(path)}

    async def profile(self) -> ModelProfile:
        # Never cached: a reply from the cache would be missing from the file.
        if self.record:
            return replace(await self.model.profile(), identity=None, revision=None)
        return ModelProfile(identity=None, queue=str(self.path))

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        key = digest([self.name, self.settings, request.draw])
        if reply := self._replies.get(key):
            if on_text:
                on_text(reply.message.content)
            return reply
        if not self.record:
            raise StorageError(
                f"{self.path} has no reply to this request: {request.text!r:.120}. "
                "If the program or data changed, run once with STROP_RECORD=1."
            )
        began = perf_counter()
        reply = await self.model.complete(request, on_text)
        reply = replace(reply, latency_ms=round((perf_counter() - began) * 1000))
        self._replies[key] = reply
        self.path.parent.mkdir(parents=True, exist_ok=True)
        line = _RecordedCall(VERSION, key, self.name, redact(request.text)[:200], reply)
        if holds_key(encoded := msgspec.json.encode(line)):
            raise StorageError(f"A reply holds an API key, so it was not recorded in {self.path}.")
        with self.path.open("ab") as file:
            file.write(encoded + b"\n")
        return reply

    def cost(self, usage: Usage) -> float | None:
        return self.model.cost(usage)

    def __repr__(self) -> str:
        return f"<{self.name}, recorded in {self.path.name}>"


def _read(path: Path) -> list[_RecordedCall]:
    try:
        lines = msgspec.json.Decoder(_RecordedCall).decode_lines(path.read_bytes())
    except FileNotFoundError:
        return []
    except (OSError, msgspec.DecodeError) as error:
        raise StorageError(f"Cannot read the recording {path}: {error}.") from None
    check_version(path, max((line.version for line in lines), default=0), VERSION)
    return lines
