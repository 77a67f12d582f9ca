"""The socket of a local server."""

import socket

from mctg.core.errors import MctgError


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise MctgError(
            f"Cannot listen on {host}:{port}: {error}. Change --port or --host."
        ) from error


def address(host: str, listener: socket.socket) -> str:
    name = f"[{host}]" if listener.family == socket.AF_INET6 else host
    return f"http://{name}:{listener.getsockname()[1]}"
