"""The review page's server. Its routes serve that page alone, and are no public API."""

import json
import tempfile
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import Base64Bytes, BaseModel, ValidationError

from mctg.core.errors import MctgError, unknown
from mctg.core.local_server import Listener
from mctg.core.progress import log
from mctg.data.columns import joined
from mctg.data.export import ENDINGS
from mctg.filling.review.decisions import Change, Decisions, OutdatedError
from mctg.filling.review.session import ReviewSession
from mctg.filling.review.view import View
from mctg.filling.review.workbook import write_workbook

MAX_BODY_BYTES = 2**24

_FILES = {
    "/": ("review.html", "text/html"),
    "/review.css": ("review.css", "text/css"),
    "/parts.js": ("parts.js", "text/javascript"),
    "/review.js": ("review.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class _Request(BaseModel):
    cell: str | None = None
    """The one whose rows the page shows."""


class _Edit(Change, frozen=True):
    parts: list[str] | None = None

    def change(self) -> Change:
        text = self.parts and (joined(self.parts) if len(self.parts) > 1 else self.parts[0].strip())
        return Change(**self.model_dump(exclude={"parts", "text"}), text=text)


class _DecideRequest(_Request):
    changes: list[_Edit]


class _UndoRequest(_Request):
    batch: str | None


class _ExportRequest(_Request):
    ending: str
    merged: bool


class _SheetRequest(_Request):
    name: str
    content: Base64Bytes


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
            with self.server.turn, tempfile.TemporaryDirectory() as scratch:
                reply = self._answer(body, Path(scratch))
        except ValidationError:
            self._refuse(HTTPStatus.BAD_REQUEST, "The request is malformed. Reload the page.")
        except OutdatedError as error:
            self._refuse(HTTPStatus.CONFLICT, str(error), view=self._view(body))
        except MctgError as error:
            self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        except OSError as error:
            self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, f"{error}. Fix that and try again.")
        else:
            if isinstance(reply, bytes):
                self._send(HTTPStatus.OK, reply, "application/octet-stream")
            else:
                self._send(HTTPStatus.OK, json.dumps(reply).encode())

    def _answer(self, body: bytes, scratch: Path) -> dict[str, Any] | bytes:
        session = self.server.session = self.server.session.current()
        match self.path.partition("?")[0]:
            case "/revision":
                return session.revision()
            case "/view":
                return self._view(body)
            case "/decide":
                session.decide(
                    [e.change() for e in _DecideRequest.model_validate_json(body).changes]
                )
                return self._view(body)
            case "/undo":
                batch = _UndoRequest.model_validate_json(body).batch
                return {"undone": Decisions(session.written).undo(batch), **self._view(body)}
            case "/export":
                asked = _ExportRequest.model_validate_json(body)
                if asked.ending not in ENDINGS:
                    raise unknown("format", asked.ending, ENDINGS)
                session.export(out := scratch / f"export{asked.ending}", asked.merged)
                return out.read_bytes()
            case "/workbook":
                write_workbook(out := scratch / "review.xlsx", Decisions(session.written))
                return out.read_bytes()
            case "/read":
                sheet = _SheetRequest.model_validate_json(body)
                path = (
                    scratch
                    / f"the sheet{'.csv' if sheet.name.lower().endswith('.csv') else '.xlsx'}"
                )
                path.write_bytes(sheet.content)
                try:
                    return {"changed": session.read_sheet(path), **self._view(body)}
                except MctgError as error:
                    raise MctgError(str(error).replace(str(path), sheet.name)) from error
        raise MctgError("There is no such route. Reload the page.")

    def _view(self, body: bytes) -> dict[str, Any]:
        session, cell = self.server.session, _Request.model_validate_json(body).cell
        return View(session, Decisions(session.written)).to_json(cell)

    def _refusal(self) -> str | None:
        # No form can send JSON, and another site's script needs a permission that is never given.
        if self.command == "POST" and self.headers.get_content_type() != "application/json":
            return "Only the review page may ask this. Open the address that mctg printed."
        headers = {name.lower(): value for name, value in self.headers.items()}
        return self.server.listener.refusal(headers, self.path.partition("?")[2])

    def _refuse(self, status: HTTPStatus, message: str, **more: Any) -> None:
        self._send(status, json.dumps({"error": message, **more}).encode())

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
