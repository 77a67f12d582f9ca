"""The user's own files behind a plug-in, and whether they have changed."""

import ast
import importlib.util
import inspect
import platform
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import version
from pathlib import Path

from mctg.core.hashing import digest

Code = Mapping[str, str]
"""The digest of each file, by its path."""

_LIBRARIES = [
    Path(folder).resolve()
    for folder in (
        *(sysconfig.get_path("stdlib"), str(Path(__file__).parents[1])),
        *(*site.getsitepackages(), site.getusersitepackages()),
    )
]
_IMPORTED: list[Code] = []
"""What each plug-in's files held when this process imported them."""


@cache
def versions() -> dict[str, str]:
    """Of what computes a result. `mctg_code` is a digest of mctg's own source."""
    source = map(_digest, sorted(Path(__file__).parents[1].rglob("*.py"), key=Path.as_posix))
    libraries = {name: version(name) for name in ("mctg", "torch", "transformers")}
    return {"python": platform.python_version(), **libraries, "mctg_code": digest(list(source))}


def code_of(kind: type) -> dict[str, str]:
    """The file of a class, and then those of its parents and of all that they import, apart from
    libraries. An installed plug-in's own package is no library."""
    if not (main := file_of(kind)):
        return {}
    package = getattr(sys.modules.get(kind.__module__.partition(".")[0]), "__path__", ())
    homes = [Path(folder).resolve() for folder in package]

    def is_own(path: Path) -> bool:
        return any(map(path.is_relative_to, homes)) or not any(map(path.is_relative_to, _LIBRARIES))

    files = list(dict.fromkeys([main, *filter(is_own, filter(None, map(file_of, kind.__mro__)))]))
    for file in files:
        files += [
            p for p in dict.fromkeys(_imports(file, main.parent)) if p not in files and is_own(p)
        ]
    code = {str(file): _digest(file) or "" for file in files}
    if code not in _IMPORTED:
        _IMPORTED.append(code)
    return code


def file_of(kind: type) -> Path | None:
    """None for a class from a prompt or a notebook."""
    with suppress(OSError, TypeError):
        if (path := Path(inspect.getfile(kind))).suffix == ".py" and path.is_file():
            return path.resolve()
    return None


def changed(code: Code, latest: Code) -> list[str]:
    """The names of the files that differ now. For one that is not here, `latest` stands in."""
    now = {path: _digest(Path(path)) or latest.get(path, old) for path, old in code.items()}
    return [Path(path).name for path, old in code.items() if now[path] != old]


def forget_outdated(folder: Path | None) -> None:
    """Python keeps a module as it was first imported. Have it import again those of a plug-in that
    has been edited since, or whose helper has a namesake in the `folder` of the next one."""
    for code in list(_IMPORTED):
        paths = list(map(Path, code))
        elsewhere = [folder / path.name for path in paths[1:] if folder and path.parent != folder]
        if changed(code, {}) or any(map(Path.is_file, elsewhere)):
            _IMPORTED.remove(code)
            _forget(paths)


def _forget(paths: Iterable[Path]) -> None:
    for path in paths:
        for name, module in list(sys.modules.items()):
            file = inspect.getattr_static(module, "__file__", None)
            named_alike = isinstance(file, str) and file.endswith(path.name)
            if name != "__main__" and named_alike and Path(str(file)).resolve() == path:
                del sys.modules[name]
        with suppress(OSError):  # Cached bytecode can miss a quick edit.
            Path(importlib.util.cache_from_source(str(path))).unlink()


def _digest(path: Path) -> str | None:
    """Line endings do not count, since a checkout may change them."""
    try:
        return digest(path.read_text(encoding="utf-8", errors="replace"))
    except OSError:
        return None


def _imports(file: Path, folder: Path) -> Iterator[Path]:
    """The files that a file's import statements name, wherever in it they stand."""
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):
        return
    for node in nodes:
        if isinstance(node, ast.Import):
            names, level = [alias.name for alias in node.names], 0
        elif isinstance(node, ast.ImportFrom):
            names, level = [f"{node.module or ''}.{a.name}" for a in node.names], node.level
        else:
            continue
        for parts in (name.strip(".").split(".") for name in names):
            for root in [file.parents[level - 1]] if level else _roots(parts[0], folder):
                places = [root.joinpath(*parts[:end]) for end in range(not level, len(parts) + 1)]
                files = (f for p in places for f in (p / "__init__.py", Path(f"{p}.py")))
                yield from (found.resolve() for found in files if found.is_file())


def _roots(name: str, folder: Path) -> list[Path]:
    """The folders that hold a top-level module. Nothing is imported to find them."""
    try:
        spec = importlib.util.find_spec(name) or PathFinder.find_spec(name, [str(folder)])
    except (ImportError, ValueError):
        return []
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    return [Path(place).parent for place in places if Path(place).is_absolute()]
