"""A reply whose text is passed on as it arrives."""

from contextlib import aclosing

from strop.models.protocol import OnText, Reply
from strop.models.providers import transport
from strop.models.providers.errors import UNREADABLE, Rejection, read_body, unreadable
from strop.models.wire.base import ReportedError, Wire
from strop.models.wire.encoded import EncodedPrompt
from strop.runtime.encoding import to_json
from strop.runtime.errors import ProviderError


async def stream_reply(
    route: transport.Route, prompt: EncodedPrompt, body: bytes, on_text: OnText
) -> Reply:
    # Pairs are not the caller's shape, so such a reply is passed on when it is whole.
    relay = _Relay(on_text, held=prompt.pairs is not None)
    whole = await _receive(route, prompt.wire, body, relay)
    reply = read_body(prompt.reply, whole, route.origin)
    relay.finish(reply.message.content)
    return reply


async def _receive(route: transport.Route, wire: Wire, body: bytes, relay: "_Relay") -> bytes:
    """The body that a plain call would have given."""
    try:
        with await route.send(body) as response:
            kind = response.headers.get("content-type", "").lower()
            if wire.server_sent_events and kind.startswith("application/json"):
                return await transport.read(response)  # an error, or it cannot stream
            async with aclosing(transport.events(response, wire.server_sent_events)) as events:
                whole = await wire.gather(events, relay.add)
    except ReportedError as error:
        raise Rejection(200, error.error, usage=error.usage) from None
    except (*transport.NETWORK_ERRORS, *UNREADABLE) as error:
        if error is relay.error:
            raise
        if isinstance(error, transport.NETWORK_ERRORS):
            raise route.failure(error) from None
        raise unreadable(route.origin, error) from None
    if whole is None:
        raise ProviderError("The stream ended before the reply did.", status=200, retryable=True)
    return to_json(whole)


class _Relay:
    """Passes text on as it arrives, unless it is `held` until the end."""

    def __init__(self, on_text: OnText, held: bool) -> None:
        self.on_text, self.held = on_text, held
        self.sent = 0
        self.error: Exception | None = None

    def add(self, text: str) -> None:
        if self.held or not text:
            return
        self.sent += len(text)
        try:
            self.on_text(text)
        except Exception as error:
            self.error = error  # the caller's own, and no fault of the reply
            raise

    def finish(self, whole: str) -> None:
        if rest := whole[self.sent :]:
            self.on_text(rest)
