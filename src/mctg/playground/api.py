"""`mctg.serve`."""

import os

from mctg.core.errors import import_extra
from mctg.core.local_server import listen
from mctg.core.progress import log
from mctg.core.storage import PathLike
from mctg.methods.api import load_generator
from mctg.methods.generator import Generator
from mctg.scoring.api import load_judge
from mctg.scoring.judge import Judge


def serve(
    generator: Generator | PathLike,
    judge: Judge | PathLike | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 7860,
    device: str = "auto",
    trust: bool = False,
) -> None:
    """Serve a playground and an HTTP API until interrupted. Port 0 takes any free one."""
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    import_extra("gradio", "ui")
    import uvicorn

    from mctg.playground.server import build_app
    from mctg.playground.service import Service

    with listen(host, port) as listener:
        if not isinstance(generator, Generator):
            generator = load_generator(generator, device=device, trust=trust)
        if judge is not None and not isinstance(judge, Judge):
            judge = load_judge(judge, device=device)
        app = build_app(Service(generator, judge), listener)
        log.warning(f"Serving at {listener.address} (Ctrl-C stops it).")
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener.socket])
