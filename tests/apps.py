"""A loopback server that speaks every API, for apps that call a model by themselves."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import canned

KEY = canned.KEY
FORMATS = {
    "/chat/completions": canned.chat_completion,
    "/responses": canned.response,
    "/v1/messages": canned.anthropic_message,
    "enerateContent": canned.gemini_content,
    "/api/chat": canned.ollama_chat,
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        listed = {"data": [{"id": name} for name in self.server.models]}
        self.reply(200, "application/json", json.dumps(listed).encode())

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.bodies.append(body)
        said, status, kind = self.server.answer(body), 200, "application/json"
        form = next((form for end, form in FORMATS.items() if end in self.path), None)
        if isinstance(said, int):
            status, sent = said, json.dumps({"error": {"message": "Not now."}}).encode()
        elif isinstance(said, dict) or not form:
            sent = json.dumps(said).encode()
        else:
            whole, events = form(said) if isinstance(said, str) else form("", said)
            sent = json.dumps(whole).encode()
            if body.get("stream") or "alt=sse" in self.path:
                kind = "application/x-ndjson" if events.lines else "text/event-stream"
                sent = b"".join(events.encoded())
        self.reply(status, kind, sent)

    def reply(self, status, kind, sent):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len(sent)))
        self.end_headers()
        self.wfile.write(sent)

    def log_message(self, *arguments):
        pass


@contextmanager
def serve(answer=lambda body: "Hello"):
    """`answer(body)` gives text, a list of tool calls, a status or a whole body."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as server:
        server.request_queue_size = 128
        server.server_bind()
        server.server_activate()
        server.answer, server.bodies, server.models = answer, [], []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
