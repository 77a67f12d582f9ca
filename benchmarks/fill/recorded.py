"""A chat server that gives a frontier model's recorded answers, by the digest of each prompt.

A prompt with no answer goes to QUEUE/LANE/DIGEST.prompt, and waits for DIGEST.reply beside it.
The lane is the model's name in the request. Prompts that ask for labels have lanes of their own, so
that whoever answers them has not seen what was asked for.
"""

import gzip
import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from mctg.chat.replies import tokens_in
from mctg.core.hashing import digest

ANSWERS = Path(__file__).with_name("answers.json.gz")


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt, lane, server = body["messages"][0]["content"], body["model"], self.server
        name = digest(lane, prompt)
        if name not in server.answers:
            lane = f"labels-{lane}" if prompt.startswith("You are labelling") else lane
            server.answers[name] = waited_for(server.queue / lane / name, prompt)
        server.used.add(name)
        message = {"role": "assistant", "content": server.answers[name]}
        usage = {
            "prompt_tokens": tokens_in(prompt),
            "completion_tokens": tokens_in(message["content"]),
        }
        reply = {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply | {"model": "recorded"}).encode())

    def log_message(self, *_: object) -> None:
        pass


def waited_for(path: Path, prompt: str) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".prompt").write_text(prompt, encoding="utf-8")
    while not path.with_suffix(".reply").exists():
        time.sleep(1)
    return path.with_suffix(".reply").read_text(encoding="utf-8")


@contextmanager
def recorded(queue: Path, keep: bool) -> Iterator[str]:
    """Yield its address. With `keep`, the answers that were used become the recorded ones."""
    ThreadingHTTPServer.request_queue_size = 256
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.queue, server.used = queue, set()
        server.answers = (
            json.loads(gzip.decompress(ANSWERS.read_bytes())) if ANSWERS.exists() else {}
        )
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()
    if keep:
        used = {name: server.answers[name] for name in sorted(server.used)}
        ANSWERS.write_bytes(gzip.compress(json.dumps(used).encode(), mtime=0))
