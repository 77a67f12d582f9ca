"""Load a user's class from `module:Class` or `file.py:Class`, on any machine."""

import importlib
import inspect
import sys
from functools import lru_cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from mctg.core.errors import MctgError
from mctg.core.hashing import digest

T = TypeVar("T")


def installed(group: str) -> dict[str, str]:
    """Each name in a group of entry points, with its `module:Class`.

    Planning a run asks thousands of times, so packages are read again only after an installation.
    """
    folders = [folder for folder in map(Path, sys.path) if folder.exists()]
    return _installed(group, *((folder, folder.stat().st_mtime_ns) for folder in folders))


@lru_cache(maxsize=8)
def _installed(group: str, *_folders: tuple[Path, int]) -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group=group)}


def anchored(name: str) -> str:
    """`name`, with the path of a file made absolute."""
    location, _, attribute = name.rpartition(":")
    if location.endswith(".py"):
        return f"{Path(location).expanduser().resolve()}:{attribute}"
    return name


def source_of(kind: type) -> str | None:
    """The code of the file that defines `kind`; None if it came from a prompt or a notebook."""
    try:
        return Path(inspect.getfile(kind)).read_text(encoding="utf-8")
    except (OSError, TypeError):
        return None


def load_class(name: str, source: str | None, base: type[T]) -> type[T]:
    """The subclass of `base` that `name` points to. `source` stands in for its file."""
    location, _, attribute = name.rpartition(":")
    try:
        in_file = location.endswith(".py")
        module = _run(Path(location), source) if in_file else _import(location, source)
    except Exception as error:
        lost = isinstance(error, OSError | ImportError)
        raise MctgError(
            f"Cannot load the {base.__name__.lower()} {name}: {type(error).__name__}: {error}. "
            f"Check {'its path, and ' * lost}that it imports on its own."
        ) from error
    found = getattr(module, attribute, None)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise MctgError(f"{location} has no class {attribute} that extends mctg.{base.__name__}.")
    return found


def _import(location: str, source: str | None) -> ModuleType:
    local = Path(*location.split(".")).with_suffix(".py")
    try:
        return importlib.import_module(location)
    except ModuleNotFoundError as error:
        # A command does not have the working folder on its path, and a worker has only `source`.
        if f"{location}.".startswith(f"{error.name}.") and (source or local.is_file()):
            return _run(local.resolve(), source)
        raise


def _run(path: Path, source: str | None) -> ModuleType:
    """The module with this source. It is compiled afresh: cached bytecode can miss a quick edit."""
    source = path.read_text(encoding="utf-8") if source is None else source
    name = f"mctg_plugin_{digest(str(path), source)}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        sys.path.append(str(path.parent))
        try:
            exec(compile(source, path, "exec"), module.__dict__)
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            sys.path.remove(str(path.parent))
    return sys.modules[name]
