"""Bedrock and Vertex, which are reached through pydantic-ai and their own SDKs."""

import re
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from strop.models.base import ConfiguredModel
from strop.models.lazy import in_thread
from strop.models.prices import priced
from strop.models.protocol import Model, ModelProfile, OnText, Reply, Request
from strop.runtime.errors import AccessError
from strop.runtime.secrets import redact

CLOUDS = {"bedrock": "bedrock", "vertex": "google-cloud"}
"""strop's name for each, and pydantic-ai's."""


@dataclass(frozen=True, repr=False)
class CloudModel(ConfiguredModel[Model]):
    reach: dict[str, Any] = field(hash=False)
    """`base_url` and `api_key`. The SDK finds what is not given in its usual places."""
    deadline: float | None = None

    async def profile(self) -> ModelProfile:
        profile = await (await self._bridge()).profile()
        limits = {name: getattr(self, name) for name in ("timeout", "max_retries", "deadline")}
        return replace(profile, **limits)

    async def complete(self, request: Request, on_text: OnText | None = None) -> Reply:
        try:
            reply = await (await self._bridge()).complete(request, on_text)
        except Exception as error:
            # An SDK looks for its credentials and settings only at the first request.
            if re.search("Credential|Configuration|Refresh|Token", type(error).__name__):
                raise AccessError(redact(f"{self.name}: {error}")) from None
            raise
        return priced(reply, self.known_price)

    async def _bridge(self) -> Model:
        return await self._prepared.get(lambda: in_thread(self._connect))

    def _connect(self) -> Model:
        from strop.models.providers.pydantic_ai import on_cloud

        _ = self.known_price  # it is slow to load, so not on the event loop
        cloud = CLOUDS[self.name.partition("/")[0]]
        try:
            return on_cloud(cloud, self.model_id, self.reach, self.given)
        except Exception as error:  # each SDK has its own, for a missing region or project
            raise AccessError(redact(f"Cannot set up {self.name}: {error}")) from None
