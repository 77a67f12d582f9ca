"""A mock of an OpenAI-compatible server."""

import json
from http.server import BaseHTTPRequestHandler


class Api(BaseHTTPRequestHandler):
    """It replies with what the server's `answer` makes of a request's body: a text, or a status
    with a reply and any headers, or None to hang."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((self.headers["Authorization"], body))
        self.server.paths.add(self.path)
        if (answer := self.server.answer(body)) is None:
            self.server.released.wait(10)
            return
        status, reply, *headers = (200, completion(answer)) if isinstance(answer, str) else answer
        self.send_response(status)
        for header in [("Content-Type", "application/json"), *headers]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


def completion(content, finish_reason="stop", **message):
    message = {"role": "assistant", "content": content, **message}
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    return {"choices": [{"message": message, "finish_reason": finish_reason}], "usage": usage}
