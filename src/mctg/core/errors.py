"""The one exception that means "the request is at fault, and here is the fix"."""

import difflib
import importlib
from collections.abc import Iterable
from importlib.metadata import requires
from types import ModuleType


class MctgError(Exception):
    """Bad input or an impossible request. The message names the cause and the fix."""


def unknown(what: str, name: str, choices: Iterable[str]) -> MctgError:
    """The error for a name that is not among `choices`, with the likeliest intended one."""
    names = list(choices)
    close = difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    listed = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return MctgError(f"Unknown {what} {name!r}.{hint} Choose from: {listed}.")


def require_at_least(least: int, **values: float | None) -> None:
    """Refuse any of the named counts that is given and is below `least`."""
    for name, value in values.items():
        if value is not None and value < least:
            raise MctgError(f"--{name.replace('_', '-')} must be at least {least}, not {value}.")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        listed = (line.partition(";") for line in requires("mctg") or ())
        wanted = next(package for package, _, marker in listed if extra in marker)
        raise MctgError(
            f'This needs the {module!r} package. Run: pip install "{wanted}"'
        ) from error
