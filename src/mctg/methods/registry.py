"""The methods by name, and their Meta-MCTG forms."""

from mctg.core.errors import MctgError
from mctg.core.plugins import PluginRef
from mctg.methods.contract import Method
from mctg.methods.joint import JointMethod, meta_form

META = "meta-"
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
    UNCONTROLLED: "mctg.methods.contract:Uncontrolled",
}


class MethodRef(PluginRef[Method]):
    contract, group, ours = Method, "mctg.methods", _BUILT_IN

    @property
    def base(self) -> str:
        """The name without `meta-`."""
        bare = self.name.removeprefix(META)
        is_meta = bare != self.name and (bare in self.ours or self.name not in self.registered())
        return bare if is_meta else self.name

    def load(self) -> type[Method]:
        method = super().load()
        if self.name == self.base:
            return method
        if not issubclass(method, JointMethod):
            raise MctgError(
                f"{self.base} is not trained by one joint loss, so it has no Meta-MCTG form. "
                f"Use {self.base} itself, or extend mctg.JointMethod."
            )
        return meta_form(method)  # type: ignore[arg-type]
