"""Answering a row's requests from its log, to see what today's code makes of the same replies."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from strop.log.reader import Log
from strop.log.records import TracedSample
from strop.models.client import Client, Watcher
from strop.models.protocol import Finish, Model, Reply, Request, checked_profile, settings_digest
from strop.runtime.calls.trace import Event, Recorder
from strop.runtime.encoding import digest, salvage, to_json
from strop.runtime.errors import CallError, ConfigError, RefusedError, TruncatedError
from strop.runtime.messages import Message, Prompt
from strop.runtime.usage import NO_USAGE

_ERRORS = {kind.cause: kind for kind in CallError.__subclasses__()}
_FINISHES: dict[str, Finish] = {TruncatedError.cause: "truncated", RefusedError.cause: "refused"}


class ChangedError(ConfigError):
    """Given a row's logged replies, the program did not do what the log says."""


class LoggedReplies:
    """Stands in for the client for one row.

    A request of the program's must be in the log. One of a judge's is sent if it is not.
    """

    def __init__(self, client: Client, sample: TracedSample, judging: bool) -> None:
        self._client, self._id, self._judging = client, sample.id, judging
        self._unused: defaultdict[bytes, list[Event]] = defaultdict(list)
        for event in sample.judge_events if judging else [*sample.events, *sample.user_events]:
            if event.prompt and not (judging and (event.error or event.settings is None)):
                self._unused[_key(event.name, event.prompt, event.inputs)].append(event)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._client, name)

    async def fetch(
        self, model: Model, request: Request, recorder: Recorder, watcher: Watcher | None = None
    ) -> tuple[Reply, bool]:
        uncached = self._judging and not checked_profile(model, await model.profile()).identity
        if hasattr(model, "embedder") or uncached:
            # A log holds no vectors, and a judge that is never cached may be another by now.
            return await self._client.fetch(model, request, recorder, watcher)
        alike = self._unused[_key(model.name, request.prompt, request.turns)]
        settings, branch = settings_digest(model), request.draw.rpartition("/")[0]
        if not (found := [event for event in alike if event.settings in (None, settings)]):
            if self._judging:
                return await self._client.fetch(model, request, recorder, watcher)
            raise ChangedError(f"row {self._id} makes a request of {model.name} that it did not")
        # Branches that ask the same thing need not get there in the same order as before.
        alike.remove(event := min(found, key=lambda each: each.branch != branch))
        await self._client.note_used(model, request)
        await asyncio.sleep(0)
        cause, detail = (event.error.cause, event.error.message) if event.error else ("", "")
        if event.outputs is None:
            raise _ERRORS.get(cause, CallError)(detail)
        if watcher:
            watcher(None)
            watcher(event.outputs.content)
        finish = _FINISHES.get(cause, "stop")
        return Reply(
            event.outputs, event.usage or NO_USAGE, finish, detail, event.duration_ms
        ), True


async def check_same_weights(log: Log, models: Iterable[Model]) -> None:
    """Refuse a server that has loaded another model behind the same name and address."""
    samples = (sample for _, sample in log.read_samples(TracedSample) if not sample.error)
    events = first.events if (first := next(samples, None)) else []
    named = {event.name: (event.notes or {}).get("answered_by", "") for event in events}
    for model, logged in zip(models, log.start.models, strict=True):
        ask_server = checked_profile(model, await model.profile()).loaded
        if ask_server and logged.loaded is not None:
            last = logged.loaded or named.get(model.name, "")
            if (now := await ask_server(last)) != last:
                raise ConfigError(
                    f"Cannot resume {log.path}, because the server has loaded another model as "
                    f"{model.name}: {now or model.name}. Run without resume= to start a new log."
                )


def check_replayed(logged: TracedSample, now: TracedSample, by_value: bool) -> None:
    """Raise if a row came out otherwise than in the log. Outputs count only if `by_value`."""
    before, after = (_outcome(sample, by_value) for sample in (logged, now))
    if digest(before) != digest(after):
        raise ChangedError(f"row {logged.id} gives {after!r:.200} where it gave {before!r:.200}")
    calls = [sum(bool(event.prompt) for event in sample.events) for sample in (logged, now)]
    if calls[0] != calls[1]:
        raise ChangedError(f"row {logged.id} makes {calls[1]} requests where it made {calls[0]}")


def _outcome(sample: TracedSample, by_value: bool) -> Any:
    if sample.error:
        return sample.error.cause
    return salvage(sample.outputs) if by_value else "an answer"


def _key(model: str, prompt: Prompt, turns: tuple[Message, ...]) -> bytes:
    return to_json([model, prompt.digest, turns])
