"""Serving the viewer to its user, and to nobody else."""

import asyncio
import contextlib
import hmac
import html
import os
import secrets
import socket
import sys
import tempfile
import threading
import webbrowser
from concurrent.futures import Future, InvalidStateError
from pathlib import Path

from aiohttp import web

from strop.runtime.calls.scope import log_dir
from strop.runtime.errors import ConfigError
from strop.viewer.documents import Documents
from strop.viewer.folder import files_in
from strop.viewer.page import page

_HOST = "127.0.0.1"
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",  # the rest of it is in the page
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def view(
    dir: str | os.PathLike[str] | None = None,
    *,
    port: int = 0,
    browser: bool = True,
    wait: bool | None = None,
) -> "Viewer":
    """Show the runs in a log folder in the browser: by default `STROP_LOG_DIR`, else `./logs`.

    In a script it serves until Ctrl-C. In a notebook or at a prompt it returns at once, and serves
    until it is closed. `wait` chooses otherwise.

    >>> with view("logs", browser=False, wait=False) as viewer:
    ...     print(viewer.url)
    """
    folder = log_dir(dir).absolute()
    if (dir or folder.exists()) and not folder.is_dir():  # the default one comes with the first run
        hint = f" Pass its folder, {folder.parent}." if folder.is_file() else ""
        raise ConfigError(f"{folder} is not a folder.{hint}")
    viewer = Viewer(folder, port)
    if browser:
        viewer.open_browser()
    interactive = hasattr(sys, "ps1") or "ipykernel" in sys.modules
    if not interactive if wait is None else wait:
        with viewer, contextlib.suppress(KeyboardInterrupt):
            print(viewer.url, flush=True)
            print(f"Showing {folder}. Press Ctrl-C to stop.", file=sys.stderr)
            viewer.wait()
    return viewer


class Viewer(contextlib.AbstractContextManager["Viewer"]):
    """A running server. Its `url` holds a secret, without which it shows nothing."""

    def __init__(self, folder: Path, port: int) -> None:
        try:
            listener = socket.create_server((_HOST, port))
        except (OSError, OverflowError) as error:
            raise ConfigError(f"Cannot listen on port {port}: {error}. Choose another.") from None
        self.folder = folder
        self._secret = secrets.token_urlsafe(18)
        self.url = f"http://{_HOST}:{listener.getsockname()[1]}/{self._secret}/"
        self._documents = Documents(lambda: files_in(folder))
        self._page = page()
        self._leftovers = contextlib.ExitStack()
        self._closing: Future[None] = Future()
        # Reading a large log takes a while, so it has a loop apart from the one that runs programs.
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(listener)], name="strop viewer", daemon=True
        )
        self._thread.start()

    def open_browser(self) -> None:
        address = self.url
        if sys.platform not in ("darwin", "win32"):
            # Here the address would be the browser's argument, which other users can read.
            private = self._leftovers.enter_context(tempfile.TemporaryDirectory(prefix="strop-"))
            forward = Path(private, "view.html")
            forward.write_text(f'<meta http-equiv="refresh" content="0; url={self.url}">')
            address = forward.as_uri()
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    def wait(self) -> None:
        """Block until it is closed."""
        while self._thread.is_alive():
            self._thread.join(0.5)  # on Windows, Ctrl-C does not end a join

    def close(self) -> None:
        with contextlib.suppress(InvalidStateError):  # already closed
            self._closing.set_result(None)
        self._thread.join()
        self._leftovers.close()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Viewer at {self.url}>"

    def _repr_html_(self) -> str:
        folder = html.escape(self.folder.name)
        return f'<a href="{self.url}" target="_blank" rel="noreferrer">Runs in {folder}</a>'

    async def _serve(self, listener: socket.socket) -> None:
        runner = web.ServerRunner(web.Server(self._answer, access_log=None), shutdown_timeout=1)
        await runner.setup()
        await web.SockSite(runner, listener).start()
        await asyncio.wrap_future(self._closing)
        await runner.cleanup()

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        def refuse(status: int, why: str) -> web.Response:
            return web.Response(status=status, text=why, headers=_HEADERS)

        # Another site can point its own name at this address. Any port will do, for SSH tunnels.
        if request.headers.get("Host", "").partition(":")[0] not in (_HOST, "localhost"):
            return refuse(403, f"The viewer answers only as {_HOST} or localhost.")
        secret, slash, rest = request.rel_url.raw_path[1:].partition("/")
        if not (secret.isascii() and hmac.compare_digest(secret, self._secret) and slash):
            return refuse(403, "Open the whole address that `strop view` printed.")
        if (request.method, rest) == ("POST", "label"):
            # A browser says which page sent it, and asks before it lets another site send JSON.
            own = request.headers.get("Origin") == f"http://{request.headers['Host']}"
            if not own or request.content_type != "application/json":
                return refuse(403, "Only the viewer's own page can save a label.")
            body = self._documents.post_label(await request.read())
            return web.Response(body=body, content_type="application/json", headers=_HEADERS)
        if request.method != "GET":
            return refuse(405, "The viewer writes nothing but labels.")
        if rest == "":
            return web.Response(text=self._page, content_type="text/html", headers=_HEADERS)
        if rest == "data":
            body = self._documents.get(request.query.getall("at", []))
            return web.Response(body=body, content_type="application/json", headers=_HEADERS)
        return refuse(404, "There is nothing at this address.")
