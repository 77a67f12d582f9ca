"""Find a method by name, by `module:Class`, by `file.py:Class` or through an entry point."""

import importlib
import inspect
import sys
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType

from mctg.core.errors import MctgError, unknown
from mctg.core.hashing import digest
from mctg.methods.base import Method
from mctg.methods.joint import JointMethod, meta_form

META = "meta-"
ENTRY_POINT_GROUP = "mctg.methods"
UNCONTROLLED = "uncontrolled"

_BUILT_IN = {
    "compose": "mctg.methods.compose.method:Compose",
    "ctrl": "mctg.methods.ctrl:Ctrl",
    "contrastive-prefix": "mctg.methods.contrastive_prefix:ContrastivePrefix",
    "dcg": "mctg.methods.dcg:Dcg",
    "cat-prompt": "mctg.methods.cat_prompt:CatPrompt",
    "dis-lens": "mctg.methods.dis_lens:DisLens",
    "prior": "mctg.methods.prior:Prior",
    "fudge": "mctg.methods.fudge:Fudge",
    "pplm": "mctg.methods.pplm:Pplm",
    "mean-difference": "mctg.methods.mean_difference:MeanDifference",
    "in-context": "mctg.methods.in_context:InContext",
    UNCONTROLLED: "mctg.methods.base:Uncontrolled",
}


def registered() -> dict[str, str]:
    """Every name with its `module:Class`. An installed package cannot take one of ours."""
    installed = {point.name: point.value for point in entry_points(group=ENTRY_POINT_GROUP)}
    return {**_BUILT_IN, **installed, **_BUILT_IN}


@dataclass(frozen=True)
class MethodRef:
    """A method's name, with a plug-in's source code, so that it can be loaded on any machine."""

    name: str
    source: str | None = field(default=None, repr=False)

    @classmethod
    def resolve(cls, name: str) -> "MethodRef":
        meta, base = _split_meta(name)
        location, _, attribute = base.rpartition(":")
        if location.endswith(".py"):
            name = f"{meta}{Path(location).expanduser().resolve()}:{attribute}"
        cls(name).load()
        if base in _BUILT_IN:
            return cls(name)
        try:
            file = Path(inspect.getfile(cls(name.removeprefix(meta)).load()))
            return cls(name, file.read_text(encoding="utf-8"))
        except (OSError, TypeError):  # Defined at a prompt or in a notebook.
            return cls(name)

    @property
    def base(self) -> str:
        """The name without `meta-`."""
        return _split_meta(self.name)[1]

    @property
    def built_in(self) -> bool:
        return self.base in _BUILT_IN

    def identity(self) -> list[object]:
        """What results depend on. Editing a plug-in's file makes its results stale."""
        return [self.name, self.load().version, self.source]

    def load(self) -> type[Method]:
        location, _, attribute = registered().get(self.base, self.base).rpartition(":")
        if not location:
            raise unknown("method", self.name, [*registered(), "meta-NAME", "file.py:Class"])
        method = getattr(self._module(location), attribute, None)
        if not (isinstance(method, type) and issubclass(method, Method)):
            raise MctgError(f"{location} has no class {attribute} that extends mctg.Method.")
        if self.name == self.base:
            return method
        if not issubclass(method, JointMethod):
            raise MctgError(
                f"{self.base} is not trained by one joint loss, so it has no Meta-MCTG form. "
                f"Use {self.base} itself, or extend mctg.JointMethod."
            )
        return meta_form(method)

    def _module(self, location: str) -> ModuleType:
        try:
            if location.endswith(".py"):
                return _run(Path(location), self.source)
            return _import(location, self.source)
        except Exception as error:
            raise MctgError(
                f"Cannot load the method {self.name}: {type(error).__name__}: {error}. Check its "
                "path, and that it imports on its own."
            ) from error


def _split_meta(name: str) -> tuple[str, str]:
    is_meta = name.startswith(META) and name not in registered()
    return (META, name.removeprefix(META)) if is_meta else ("", name)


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
