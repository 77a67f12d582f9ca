"""Find a method by name, by `module:Class`, by `file.py:Class` or through an entry point."""

from dataclasses import dataclass, field

from mctg.core import plugins
from mctg.core.errors import MctgError, unknown
from mctg.methods.base import Method
from mctg.methods.joint import JointMethod, meta_form

META = "meta-"
ENTRY_POINT_GROUP = "mctg.methods"
UNCONTROLLED = "uncontrolled"

_BUILT_IN = {
    "fluent": "mctg.methods.fluent:Fluent",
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
    return {**_BUILT_IN, **plugins.installed(ENTRY_POINT_GROUP), **_BUILT_IN}


@dataclass(frozen=True)
class MethodRef:
    """A method's name, with a plug-in's source code, so that it can be loaded on any machine."""

    name: str
    source: str | None = field(default=None, repr=False)

    @classmethod
    def resolve(cls, name: str) -> "MethodRef":
        meta, base = _split_meta(name)
        base = plugins.anchored(base)
        cls(meta + base).load()
        return cls(meta + base, None if base in _BUILT_IN else plugins.source_of(cls(base).load()))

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
        if ":" not in (location := registered().get(self.base, self.base)):
            if location.endswith(".py"):
                raise MctgError(f"Name the method's class as well, as in {self.name}:Class.")
            raise unknown("method", self.name, [*registered(), "meta-NAME", "file.py:Class"])
        method = plugins.load_class(location, self.source, Method)
        if self.name == self.base:
            return method
        if not issubclass(method, JointMethod):
            raise MctgError(
                f"{self.base} is not trained by one joint loss, so it has no Meta-MCTG form. "
                f"Use {self.base} itself, or extend mctg.JointMethod."
            )
        return meta_form(method)


def _split_meta(name: str) -> tuple[str, str]:
    is_meta = name.startswith(META) and name not in registered()
    return (META, name.removeprefix(META)) if is_meta else ("", name)
