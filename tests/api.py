"""A mock of a chat model's server."""

import json
import random
from contextlib import suppress
from http.server import BaseHTTPRequestHandler


class Api(BaseHTTPRequestHandler):
    """It replies with what the server's `answer` makes of a request's body: a text, or a status
    with a reply and any headers, or None to hang."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((self.headers["Authorization"], body))
        self.server.paths.add(self.path)
        self.server.headers.append(dict(self.headers))
        if (answer := self.server.answer(body)) is None:
            self.server.released.wait(10)
            return
        status, reply, *headers = (200, completion(answer)) if isinstance(answer, str) else answer
        self.send_response(status)
        for header in [("Content-Type", "application/json"), *headers]:
            self.send_header(*header)
        self.end_headers()
        with suppress(ConnectionError):  # The client may have given up.
            self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


def completion(content, finish_reason="stop", **message):
    message = {"role": "assistant", "content": content, **message}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    choices = [{"message": message, "finish_reason": finish_reason}]
    return {"model": "served-1", "choices": choices, "usage": usage}


def prompt_of(body):
    return body["messages"][0]["content"]


def made_up(seed, count=5):
    rng = random.Random(seed)
    words = ["".join(rng.choices("abcdefghijklmnop", k=5)) for _ in range(4 * count)]
    return [" ".join(words[i::count]) for i in range(count)]
