"""The HTTP API, with the page mounted beside it."""

import json
from typing import Any

import gradio
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mctg.core.errors import MctgError
from mctg.core.local_server import Listener
from mctg.playground.page import STYLE, build_page
from mctg.playground.service import Order, Service

MAX_BODY_BYTES = 16_384
_HEADERS = {"Content-Security-Policy": "frame-ancestors 'none'", "Referrer-Policy": "same-origin"}


class _Gate:
    """Refuses strangers, and a body that is too large or of unstated length, before it is read."""

    def __init__(self, app: ASGIApp, listener: Listener) -> None:
        self.app, self.listener = app, listener

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        headers, query = Headers(scope=scope), scope["query_string"].decode("latin-1")
        if refusal := self._refusal(headers, query):
            return await JSONResponse({"error": refusal[1]}, refusal[0])(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in (_HEADERS | self.listener.cookie(query)).items():
                    MutableHeaders(scope=message).append(name, value)
            await send(message)

        return await self.app(scope, receive, send_with_headers)

    def _refusal(self, headers: Headers, query: str) -> tuple[int, str] | None:
        if reason := self.listener.refusal(headers, query):
            return 403, reason
        # Only as plain text can another site's form send JSON.
        if headers.get("content-type", "").lower().startswith("text/plain"):
            return 403, "Send the body with Content-Type: application/json."
        if "transfer-encoding" in headers:
            return 411, "Send the body with a Content-Length."
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return 413, f"The limit is {MAX_BODY_BYTES} bytes."
        return None


def build_app(service: Service, listener: Listener) -> Any:
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
    app.add_middleware(_Gate, listener=listener)
    app.get("/api/about")(service.about)

    @app.post("/api/generate")
    async def generate(request: Request) -> JSONResponse:
        try:
            body = json.loads(await request.body())
        except (ValueError, RecursionError):
            return JSONResponse({"error": "The body is not JSON."}, 400)
        try:
            return JSONResponse(
                await run_in_threadpool(service.write, Order.parse(body, "request"))
            )
        except MctgError as error:
            return JSONResponse({"error": str(error).encode(errors="replace").decode()}, 400)

    # System fonts, so that the page asks no other host for them.
    theme = gradio.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"])
    options = {"theme": theme, "css": STYLE, "ssr_mode": False, "footer_links": []}
    return gradio.mount_gradio_app(app, build_page(service), "/", **options)
