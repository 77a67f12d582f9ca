"""DCG, disentangled controllable generation (Zeng et al., 2023), as CompMCTG has it."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn

from mctg.core.grid import Combination
from mctg.lm.layers import Linear
from mctg.lm.prefix import Prefix
from mctg.methods.joint import ContrastiveMethod, ContrastSettings


class DcgSettings(ContrastSettings):
    attribute_length: int = Field(6, ge=1, description="prompt vectors made from the attributes")
    shared_length: int = Field(44, ge=0, description="prompt vectors that all combinations share")


class Dcg(ContrastiveMethod):
    """One affine map turns the attributes' embeddings into a prompt for the frozen model."""

    Settings = DcgSettings
    names: Tensor

    def build(self) -> None:
        width = self.backbone.width
        tokens = self.backbone.encode([f" {self.grid.word(*a)}" for a in self.grid.attributes()])
        names = torch.stack([self.backbone.embed(name).mean(0) for name in tokens])
        self.register_buffer("names", names, persistent=False)
        self.map = Linear(len(self.grid.aspects) * width, self.settings.attribute_length * width)
        nn.init.normal_(self.map.weight, std=0.02)
        nn.init.zeros_(self.map.bias)
        self.shared = nn.Parameter(0.02 * torch.randn(self.settings.shared_length, width))

    def prompts(self, combinations: Sequence[Combination]) -> Tensor:
        """[row, attribute vectors and then shared vectors, width]."""
        mapped = self.map(self.names[self.attribute_ids(combinations)].flatten(1))
        own = mapped.view(len(mapped), -1, self.backbone.width).to(self.shared.dtype)
        return torch.cat([own, self.shared.expand(len(own), -1, -1)], 1)

    def prefix(self, combinations: Sequence[Combination]) -> Prefix:
        return self.backbone.soft_prefix(self.prompts(combinations))
