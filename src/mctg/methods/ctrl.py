"""CTRL as CompMCTG has it (after Keskar et al., 2019; not Salesforce's model)."""

from collections.abc import Sequence

from mctg.core.grid import Combination
from mctg.lm.prefix import Prefix
from mctg.methods.joint import JointMethod


class Ctrl(JointMethod):
    """Fine-tune the whole model on text that follows its attributes' names."""

    reads_descriptions = True

    def build(self) -> None:
        self.backbone.requires_grad_(True)

    def prefix(self, combinations: Sequence[Combination]) -> Prefix:
        controls = ["".join(f" {word}" for word in self.grid.words(c)) for c in combinations]
        return self.backbone.token_prefix(self.backbone.encode(controls))
