"""Replies on disk, in one SQLite file that many processes can share."""

import asyncio
import contextlib
import hashlib
import os
import sqlite3
import threading
import time
import warnings
import zlib
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from strop.models.lazy import Once
from strop.models.protocol import ModelProfile, Reply
from strop.runtime.calls.scope import cache_dir
from strop.runtime.messages import Message
from strop.runtime.secrets import holds_key
from strop.runtime.system.files import create_private
from strop.runtime.system.formats import check_version
from strop.runtime.usage import NO_USAGE

T = TypeVar("T")

VERSION = 1
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS replies (
        key BLOB PRIMARY KEY, model TEXT, created INTEGER, reply BLOB, checksum INTEGER
    )
"""
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
_PATIENCE = 5.0  # seconds to wait for another process's lock, which holds up the whole loop
_MOST_PENDING = 10_000  # replies to keep until it is released

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Reply).decode


def cache_key(identity: str, draw: str) -> bytes:
    return hashlib.sha256(f"{identity} {draw}".encode()).digest()[:16]


class Cache:
    """A fault in the cache costs a warning and a new request, never a run or a wrong reply."""

    def __init__(self) -> None:
        self.path = cache_dir().absolute() / "replies.sqlite"
        self._connections: dict[int, sqlite3.Connection] = {}  # by process, for forks
        self._pending: list[tuple[bytes, str, int, bytes, int]] = []
        self._lock = threading.RLock()
        self._warned = False
        self._patience = _PATIENCE
        self._loaded: defaultdict[str, Once[str]] = defaultdict(Once)

    async def key(self, model: str, profile: ModelProfile, draw: str, named: str = "") -> bytes:
        """The key of a draw from the model that is loaded now, which a reply may have `named`."""
        identity = profile.identity or ""
        if not (ask_server := profile.loaded):
            return cache_key(identity, draw)
        known = self._loaded[identity]
        if known.value is None or (named and named != known.value):
            note = cache_key(identity, "loaded")

            async def find() -> str:
                last = noted.message.content if (noted := self.get(note)) else ""
                if (now := named or await ask_server(last)) != last:
                    await self.put(note, model, Reply(Message("assistant", now), NO_USAGE))
                return now

            known.value = await (find() if named else known.get(find))
        return cache_key(f"{identity} {known.value}" if known.value else identity, draw)

    def get(self, key: bytes) -> Reply | None:
        query = "SELECT reply, checksum FROM replies WHERE key = ?"
        match self._try(lambda db: db.execute(query, (key,)).fetchone()):
            case (bytes(reply), checksum) if checksum == zlib.crc32(key + reply):
                return _decode(reply)
        return None

    async def put(self, key: bytes, model: str, reply: Reply) -> None:
        """Return once the reply is written, in one commit with all that arrived beside it."""
        if holds_key(data := _encode(reply)):  # redacted, it would replay as another answer
            return
        with self._lock:
            self._pending.append((key, model, int(time.time()), data, zlib.crc32(key + data)))
        try:
            await asyncio.sleep(0)
        finally:
            if self._pending:
                self._try(self._commit)

    @property
    def locked_out(self) -> bool:
        """Whether some replies are not stored yet, since another process holds the lock."""
        return bool(self._pending)

    def counts(self) -> dict[str, int]:
        """How many replies each model has."""
        query = "SELECT model, count(*) FROM replies GROUP BY model"
        return self._try(lambda db: dict(db.execute(query).fetchall())) or {}

    def clear(self, model: str | None = None, before: float | None = None) -> int:
        """Delete replies, of one model or older than a time if given, and say how many."""

        def delete(db: sqlite3.Connection) -> int:
            query = "DELETE FROM replies WHERE (:m IS NULL OR model = :m) AND created < :before"
            limit = float("inf") if before is None else before
            with db:
                deleted = db.execute(query, {"m": model, "before": limit}).rowcount
            db.execute("VACUUM")
            return deleted

        return self._try(delete) or 0

    def close(self) -> None:
        with self._lock:
            if self._pending:
                self._try(self._commit)
            if db := self._connections.pop(os.getpid(), None):
                db.close()

    def _commit(self, db: sqlite3.Connection) -> None:
        with db:
            db.executemany("INSERT OR REPLACE INTO replies VALUES (?, ?, ?, ?, ?)", self._pending)
        self._pending.clear()
        if not self._patience:
            self._wait_for_locks(_PATIENCE)

    def _wait_for_locks(self, seconds: float) -> None:
        self._patience = seconds
        if db := self._connections.get(os.getpid()):
            db.execute(f"PRAGMA busy_timeout = {seconds * 1000:.0f}")

    def _try(self, action: Callable[[sqlite3.Connection], T]) -> T | None:
        with self._lock:
            try:
                return action(self._connections.get(os.getpid()) or self._connect())
            except (sqlite3.Error, OSError, UnicodeDecodeError) as error:
                kind = getattr(error, "sqlite_errorname", _DAMAGE[0])
                if kind.startswith("SQLITE_BUSY"):
                    self._wait_for_locks(0)
                    del self._pending[:-_MOST_PENDING]
                else:
                    self._pending.clear()
                if kind.startswith(_DAMAGE) and not isinstance(error, OSError):
                    self._set_aside(error)
                elif not self._warned:
                    self._warned = True
                    problem = f"Cannot use the cache {self.path} ({error}). Going on without it."
                    warnings.warn(problem, stacklevel=2)
                return None

    def _connect(self) -> sqlite3.Connection:
        with contextlib.suppress(FileExistsError):
            create_private(self.path)
        db = sqlite3.connect(
            self.path, timeout=self._patience, isolation_level="IMMEDIATE", check_same_thread=False
        )
        try:
            version = db.execute("PRAGMA user_version").fetchone()[0]
            check_version(self.path, version, VERSION, "set STROP_CACHE_DIR to another folder")
            if not version:
                _set_up(db, self._patience)
            db.executescript("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 8000")
        except BaseException:
            db.close()
            raise
        self._connections[os.getpid()] = db
        return db

    def _set_aside(self, error: Exception) -> None:
        self.close()
        aside = self.path.with_name(f"damaged-{time.time_ns()}.sqlite")
        for suffix in ("-shm", "-wal", ""):
            with contextlib.suppress(OSError):
                Path(f"{self.path}{suffix}").replace(f"{aside}{suffix}")
        warnings.warn(f"The cache was damaged ({error}), and is now {aside}.", stacklevel=2)


def _set_up(db: sqlite3.Connection, patience: float) -> None:
    # SQLite does not wait for the lock that a change of journal takes.
    for _ in range(100 if patience else 1):
        with contextlib.suppress(sqlite3.OperationalError):
            db.execute("PRAGMA journal_mode = WAL")
            break
        time.sleep(0.01)
    db.executescript(f"BEGIN IMMEDIATE; {_SCHEMA}; PRAGMA user_version = {VERSION}; COMMIT")
