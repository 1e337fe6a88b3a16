"""A stand-in for the model APIs that does as little as it can, so that clients are what is timed.

It prints its port. A path begins `/DELAY_MS/MOST_AT_ONCE/`, and `GET /count` gives the number of
requests answered since the last time it was asked.
"""

import asyncio
import json
import re
from functools import cache

LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
ANSWER = '{"answer": "yes"}'


def http(body, status=200):
    data = json.dumps(body).encode()
    head = f"HTTP/1.1 {status} X\r\nContent-Type: application/json\r\nContent-Length: {len(data)}"
    return f"{head}\r\n\r\n".encode() + data


@cache
def chat_completion(text, tool=False):
    message = {"role": "assistant", "content": text}
    if tool:
        function = {"name": "look_up", "arguments": '{"word": "x"}'}
        message["tool_calls"] = [{"id": "c", "type": "function", "function": function}]
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if tool else "stop"}
    usage = {"prompt_tokens": 50, "completion_tokens": 5, "total_tokens": 55}
    ids = {"id": "x", "object": "chat.completion", "created": 1, "model": "m"}
    return http({**ids, "choices": [choice], "usage": usage})


USAGE = {"input_tokens": 50, "output_tokens": 5}
OTHER_APIS = {
    b"/responses": http(
        {
            "status": "completed",
            "output": [{"type": "message", "content": [{"type": "output_text", "text": ANSWER}]}],
            "usage": USAGE,
        }
    ),
    b"/messages": http(
        {"content": [{"type": "text", "text": ANSWER}], "stop_reason": "end_turn", "usage": USAGE}
    ),
    b":generateContent": http(
        {
            "candidates": [{"content": {"parts": [{"text": ANSWER}]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 50, "candidatesTokenCount": 5},
        }
    ),
    b"/api/chat": http(
        {
            "message": {"role": "assistant", "content": ANSWER},
            "done": True,
            "done_reason": "stop",
            "prompt_eval_count": 50,
            "eval_count": 5,
        }
    ),
}
TOO_MANY = http({"error": {"message": "Too many at once."}}, 429)


def reply_to(path, body):
    if not path.endswith(b"/chat/completions"):
        return next(reply for end, reply in OTHER_APIS.items() if path.endswith(end))
    if b"verdict" in body:
        return chat_completion('{"reasoning": "They agree.", "verdict": "correct"}')
    if b"<answer>" in body:  # DSPy's default format
        return chat_completion("<answer>yes</answer>")
    if b"look_up" in body and b"tool_call_id" not in body:
        return chat_completion(None, tool=True)
    return chat_completion(ANSWER if b"answer" in body else "yes")


class Connection(asyncio.Protocol):
    answered = active = 0

    def connection_made(self, transport):
        self.transport, self.buffer = transport, b""

    def data_received(self, data):
        self.buffer += data
        head, ended, body = self.buffer.partition(b"\r\n\r\n")
        length = LENGTH.search(head)
        if ended and len(body) >= (int(length[1]) if length else 0):
            self.buffer = b""
            self.handle(head.split(b" ", 2)[1], body)

    def handle(self, path, body):
        if path == b"/count":
            self.transport.write(http(Connection.answered))
            Connection.answered = 0
            return
        if path.endswith(b"/api/tags"):
            self.transport.write(http({"models": [{"name": "m", "digest": "0"}]}))
            return
        if path.endswith(b"/models"):
            self.transport.write(http({"data": [{"id": "m"}]}))
            return
        _, delay, most, _ = path.split(b"/", 3)
        if 0 < int(most) <= Connection.active:
            self.transport.write(TOO_MANY)
            return
        Connection.active += 1
        if delay == b"0":
            self.finish(reply_to(path, body))
        else:
            loop = asyncio.get_running_loop()
            loop.call_later(int(delay) / 1000, self.finish, reply_to(path, body))

    def finish(self, reply):
        Connection.active -= 1
        Connection.answered += 1
        self.transport.write(reply)


async def main():
    server = await asyncio.get_running_loop().create_server(
        Connection, "127.0.0.1", 0, backlog=4096
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
