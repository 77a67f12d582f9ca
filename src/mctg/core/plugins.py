"""Find a class by name, by `module:Class`, by `file.py:Class` or through an entry point."""

import importlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Generic, Self, TypeVar

from mctg.core.errors import MctgError, unknown
from mctg.core.hashing import digest
from mctg.core.own_code import Code, code_of, file_of, forget_outdated

T = TypeVar("T")


@dataclass(frozen=True)
class PluginRef(Generic[T]):
    """A class's name, with a plug-in's source code, so that it can be loaded on any machine."""

    contract: ClassVar[Any]
    """The class that it must extend."""
    group: ClassVar[str]
    """Of entry points."""
    ours: ClassVar[Mapping[str, str]]

    name: str
    source: str | None = field(default=None, repr=False)
    code: Code = field(default_factory=dict, repr=False, compare=False)
    """A plug-in's own file, and then the user's other files that it runs."""

    @classmethod
    def registered(cls) -> dict[str, str]:
        """Every name with its `module:Class`. An installed package cannot take one of ours."""
        # Packages are read again only if one is new.
        folders = [(f, f.stat().st_mtime_ns) for f in map(Path, sys.path) if f.exists()]
        return {**cls.ours, **_installed(cls.group, *folders), **cls.ours}

    @classmethod
    def resolve(cls, name: str) -> Self:
        ref = cls(name)
        ref = cls(name.removesuffix(ref.base) + anchored(ref.base))
        if not ref.built_in:
            file = Path(ref.location.rpartition(":")[0])
            forget_outdated(file.parent if file.suffix == ".py" else None)
            kind = cls(ref.base).load()
            own = file_of(kind)
            ref = cls(ref.name, own.read_text(encoding="utf-8") if own else None, code_of(kind))
        ref.load()
        return ref

    @property
    def base(self) -> str:
        """The name of the class itself, of which `name` may be a variant."""
        return self.name

    @property
    def built_in(self) -> bool:
        return self.base in self.ours

    @property
    def location(self) -> str:
        return self.ours.get(self.base) or self.registered().get(self.base, self.base)

    def identity(self) -> list[object]:
        """What results depend on. Editing any of a plug-in's files makes its results stale."""
        helpers = sorted(list(self.code.values())[1:])
        return [self.name, getattr(self.load(), "version"), self.source, *helpers]  # noqa: B009

    def load(self) -> type[T]:
        what = self.contract.__name__.lower()
        if self.location.endswith(".py"):
            raise MctgError(f"Name the {what}'s class as well, as in {self.name}:Class.")
        if ":" not in self.location:
            raise unknown(what, self.name, [*self.registered(), "file.py:Class"])
        return _load_class(self.location, self.source, self.contract)


@lru_cache(maxsize=8)
def _installed(group: str, *_folders: tuple[Path, int]) -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group=group)}


def anchored(name: str) -> str:
    """`name`, with the path of a file made absolute."""
    location, _, attribute = name.rpartition(":")
    if location.endswith(".py"):
        return f"{Path(location).expanduser().resolve()}:{attribute}"
    return name


def _load_class(name: str, source: str | None, base: type[T]) -> type[T]:
    """The subclass of `base` that `name` points to. `source` stands in for its file."""
    location, _, attribute = name.rpartition(":")
    try:
        in_file = location.endswith(".py")
        module = _run(Path(location), source) if in_file else _import(location, source)
    except Exception as error:
        advice = "its path, and that" if isinstance(error, OSError | ImportError) else "that"
        raise MctgError(
            f"Cannot load the {base.__name__.lower()} {name}: {type(error).__name__}: {error}. "
            f"Check {advice} it imports on its own."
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
