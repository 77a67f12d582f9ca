"""The HTTP API, with the page mounted beside it."""

import json
from typing import Any

import gradio
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Receive, Scope, Send

from mctg.core.errors import MctgError
from mctg.playground.page import STYLE, build_page
from mctg.playground.service import Order, Service

MAX_BODY_BYTES = 16_384


class _BoundedBodies:
    """Refuses a body that is too large, or of unstated length, before any of it is read."""

    def __init__(self, app: ASGIApp) -> None:
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, answer = dict(scope.get("headers", ())), self.app
        if b"transfer-encoding" in headers:
            answer = JSONResponse({"error": "Send the body with a Content-Length."}, 411)
        elif int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
            answer = JSONResponse({"error": f"The limit is {MAX_BODY_BYTES} bytes."}, 413)
        await answer(scope, receive, send)


def build_app(service: Service) -> Any:
    app = FastAPI(docs_url=None, redoc_url=None, openapi_url=None)
    app.add_middleware(_BoundedBodies)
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
