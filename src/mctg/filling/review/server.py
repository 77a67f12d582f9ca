"""The review page's server. Its routes serve that page alone, and are no public API."""

import json
import tempfile
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from mctg.core.errors import MctgError, unknown
from mctg.core.local_server import Listener
from mctg.core.progress import log
from mctg.data.export import ENDINGS
from mctg.filling.review.decisions import Decision
from mctg.filling.review.session import ReviewSession

MAX_BODY_BYTES = 2**20

_FILES = {
    "/": ("review.html", "text/html"),
    "/review.css": ("review.css", "text/css"),
    "/review.js": ("review.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _ViewRequest(BaseModel):
    number: int | None = None


class _ExportRequest(BaseModel):
    ending: str
    merged: bool


class Server(ThreadingHTTPServer):
    def __init__(self, session: ReviewSession, listener: Listener) -> None:
        super().__init__(listener.socket.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.session, self.listener = listener.socket, session, listener
        self.turn = threading.Lock()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 60

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if refusal := self._refusal():
            self._refuse(HTTPStatus.FORBIDDEN, refusal)
        elif path in _FILES:
            name, kind = _FILES[path]
            content = (resources.files("mctg.filling.review") / "static" / name).read_bytes()
            cookie = self.server.listener.cookie(query)
            self._send(HTTPStatus.OK, content, f"{kind}; charset=utf-8", **cookie)
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such page.")

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal() or int(length) > MAX_BODY_BYTES:
            self._refuse(HTTPStatus.BAD_REQUEST, f"Send at most {MAX_BODY_BYTES:,} bytes.")
            return
        body = self.rfile.read(int(length))
        if refusal := self._refusal():
            self._refuse(HTTPStatus.FORBIDDEN, refusal)
            return
        try:
            with self.server.turn:
                reply = self._answer(body)
        except ValidationError:
            self._refuse(HTTPStatus.BAD_REQUEST, "The request is malformed. Reload the page.")
        except MctgError as error:
            self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        except OSError as error:
            self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, f"{error}. Fix that and try again.")
        else:
            if isinstance(reply, bytes):
                self._send(HTTPStatus.OK, reply, "application/octet-stream")
            else:
                self._send(HTTPStatus.OK, json.dumps(reply).encode())

    def _answer(self, body: bytes) -> dict[str, Any] | bytes:
        session = self.server.session
        match self.path.partition("?")[0]:
            case "/view":
                return session.view(_ViewRequest.model_validate_json(body).number)
            case "/decide":
                step = Decision.model_validate_json(body)
                return session.decide(step.row, step.action, step.text)
            case "/undo":
                return session.undo()
            case "/export":
                asked = _ExportRequest.model_validate_json(body)
                if asked.ending not in ENDINGS:
                    raise unknown("format", asked.ending, ENDINGS)
                with tempfile.TemporaryDirectory() as folder:
                    out = Path(folder, f"export{asked.ending}")
                    session.export(out, asked.merged)
                    return out.read_bytes()
        raise MctgError("There is no such route. Reload the page.")

    def _refusal(self) -> str | None:
        # No form can send JSON, and another site's script needs a permission that is never given.
        if self.command == "POST" and self.headers.get_content_type() != "application/json":
            return "Only the review page may ask this. Open the address that mctg printed."
        headers = {name.lower(): value for name, value in self.headers.items()}
        return self.server.listener.refusal(headers, self.path.partition("?")[2])

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, json.dumps({"error": message}).encode())

    def _send(
        self, status: HTTPStatus, content: bytes, kind: str = "application/json", **more: str
    ) -> None:
        self.send_response(status)
        headers = _HEADERS | more | {"Content-Type": kind, "Content-Length": str(len(content))}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)
