"""A request as the bytes of a body, and the bytes of an answer as a reply. No I/O happens here."""

from msgspec.structs import replace

from strop.models.protocol import Reply
from strop.models.wire import schemas
from strop.models.wire.base import Wire, cut_off
from strop.runtime.encoding import to_json
from strop.runtime.messages import Message, Prompt
from strop.runtime.usage import Usage


class EncodedPrompt:
    """A prompt, encoded once for all rows, up to the place where a row's turns go.

    Without `send_schema`, the schema is asked for in the instructions.
    """

    __slots__ = ("_first_turn", "_head", "_tails", "has_schema", "pairs", "settings", "wire")

    def __init__(self, wire: Wire, prompt: Prompt, send_schema: bool = True) -> None:
        if send_schema and (wire.schema_with_tools or not schemas.needs_tools(prompt)):
            prompt, self.pairs = schemas.constrained(prompt, wire.dialect)
        else:
            prompt, self.pairs = schemas.instructed(prompt), None
        self.wire, self.settings, self.has_schema = wire, prompt.settings, bool(prompt.schema)
        body = wire.body(prompt)
        body[wire.turns_key] = body.pop(wire.turns_key)  # last, so that more can be appended
        self._head = to_json(body).removesuffix(b"]}")
        more = wire.first_turn_fields(prompt)
        self._first_turn = b"," + to_json(more)[1:-1] if more else b""
        self._tails = [
            b"," + to_json(fields)[1:] if fields else b"}"
            for fields in (wire.plain_fields, wire.stream_fields)
        ]

    def body(self, turns: tuple[Message, ...], stream: bool = False) -> bytes:
        sent = self.wire.turns(schemas.with_pairs(turns, self.pairs) if self.pairs else turns)
        comma = b"," if sent and not self._head.endswith(b"[") else b""
        more = self._first_turn if len(turns) == 1 else b""
        return b"".join((self._head, comma, to_json(sent)[1:], more, self._tails[stream]))

    def reply(self, body: bytes) -> Reply:
        """The reply in the shape of the caller's schema. It has a cost only if the body has."""
        reply = self.wire.reply(body)
        if reply.usage.total_tokens == 0 and reply.message.content:  # the server does not count
            reply = replace(reply, usage=Usage(1, cost=reply.usage.cost))
        if self.pairs:
            content = self.pairs.decode(reply.message.content)
            reply = replace(reply, message=replace(reply.message, content=content))
        if reply.finish == "truncated" and not reply.detail:
            reply = replace(reply, detail=cut_off(self.wire.limit(self.settings, reply.usage)))
        return reply
