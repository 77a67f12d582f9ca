"""The socket of a local server, and who may use it."""

import hmac
import ipaddress
import os
import secrets
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import parse_qs, quote, unquote

from mctg.core.errors import MctgError

TOKEN_VARIABLE = "MCTG_TOKEN"


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    host: str
    token: str | None
    """What each request must show, if other machines can reach the socket."""

    @property
    def address(self) -> str:
        name = f"[{self.host}]" if ":" in self.host else self.host or "0.0.0.0"
        query = f"/?token={quote(self.token, safe='')}" if self.token else ""
        return f"http://{name}:{self._port}{query}"

    def refusal(self, headers: Mapping[str, str], query: str) -> str | None:
        """Why a request is not served. The names of `headers` are in lower case."""
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if origin not in (None, f"http://{host}", f"https://{host}"):
            return "Other sites may not ask this. Open the address that mctg printed."
        if self.token:
            shown = (token.encode(errors="replace") for token in self._tokens(headers, query))
            if not any(hmac.compare_digest(token, self.token.encode()) for token in shown):
                return "This needs the token. Open the whole address that mctg printed."
        elif _without_port(host) not in self._names:
            # A site has pointed its own name at this machine, to pass for the page itself.
            return "That is not this server's name. Open the address that mctg printed."
        return None

    def cookie(self, query: str) -> dict[str, str]:
        """For an accepted request, the header that lets the page's own requests in too."""
        if not self.token or "token" not in parse_qs(query):
            return {}
        value = f"{self._cookie_name}={quote(self.token, safe='')}"
        return {"Set-Cookie": f"{value}; Path=/; HttpOnly; SameSite=Strict"}

    def _tokens(self, headers: Mapping[str, str], query: str) -> Iterator[str]:
        yield from parse_qs(query).get("token", ())
        yield headers.get("authorization", "").removeprefix("Bearer ")
        for cookie in headers.get("cookie", "").split(";"):
            yield unquote(cookie.strip().removeprefix(f"{self._cookie_name}="))

    @property
    def _port(self) -> int:
        return int(self.socket.getsockname()[1])

    @property
    def _names(self) -> set[str]:
        return {"localhost", "127.0.0.1", "::1", self.socket.getsockname()[0], self.host.lower()}

    @property
    def _cookie_name(self) -> str:
        """A browser shares cookies among a machine's ports."""
        return f"mctg-{self._port}"


@contextmanager
def listen(host: str, port: int) -> Iterator[Listener]:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        opened = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise MctgError(
            f"Cannot listen on {host}:{port}: {error}. Change --port or --host."
        ) from error
    with opened:
        local = ipaddress.ip_address(opened.getsockname()[0]).is_loopback
        token = None if local else os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(24)
        yield Listener(opened, host, token)


def _without_port(host: str) -> str:
    name, _, port = host.rpartition(":")
    return (name if port.isdecimal() else host).strip("[]")
