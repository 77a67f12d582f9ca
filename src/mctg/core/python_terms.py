"""Messages name the command's flags. For a caller in Python, they are made to name arguments."""

import logging
import re
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

from mctg.core.errors import MctgError
from mctg.core.progress import log

IN_A_COMMAND = ContextVar("in_a_command", default=False)

_SWITCHES = {
    "overwrite",
    "cross",
    "trust",
    "rehearse",
    "dry-run",
    "plan-only",
    "merged",
    "keep-all",
}
_OF_LOAD = {"group", "describe", "sheet", "encoding", "delimiter", "header", "missing"}
_SETTINGS = {"backbone": "backbone", "judge-model": "judge.model"}
_MENTION = re.compile(
    r"`mctg [^`]*`|(?<![\w./-])(?:--(?P<flag>[a-z][a-z-]*[a-z])(?: [A-Z]{3,}\b)?"
    r"|-O (?P<name>[\w.-]+)=(?P<value>[\w/-]+))"
)

P = ParamSpec("P")
T = TypeVar("T")


def in_python_terms(function: Callable[P, T]) -> Callable[P, T]:
    @wraps(function)
    def wrapper(*arguments: P.args, **named: P.kwargs) -> T:
        if IN_A_COMMAND.get():
            return function(*arguments, **named)

        def reword(record: logging.LogRecord) -> bool:
            record.msg = _reworded(str(record.msg))
            return True

        log.addFilter(reword)
        try:
            return function(*arguments, **named)
        except MctgError as error:
            error.args = (_reworded(str(error)),)
            raise
        finally:
            log.removeFilter(reword)

    return wrapper


def _reworded(message: str) -> str:
    return _MENTION.sub(_argument, message)


def _argument(found: re.Match[str]) -> str:
    if found["name"]:
        return f'options={{"{found["name"]}": "{found["value"]}"}}'
    if not (flag := found["flag"]):
        return found[0]
    name = {"aspect": "aspects"}.get(flag, flag.removeprefix("no-").replace("-", "_"))
    if flag in _SETTINGS:
        return f'options={{"{_SETTINGS[flag]}": ...}}'
    if flag in _OF_LOAD:
        return f"mctg.load's {name}="
    return f"{name}={'False' if flag.startswith('no-') else 'True' * (flag in _SWITCHES)}"
