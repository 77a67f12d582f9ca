"""Contrastive Prefix (Qian et al., 2022), as CompMCTG has it."""

import math
from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn

from mctg.core.grid import Combination
from mctg.lm.prefix import Prefix
from mctg.methods.joint import ContrastiveMethod, ContrastSettings


class ContrastivePrefixSettings(ContrastSettings):
    contrast_weight: float = Field(0.2, ge=0, le=1, description="the NLL gets the rest")
    prefix_length: int = Field(10, ge=1, description="slots an attribute")
    table_width: int = Field(512, ge=1, description="width of the tables before their map")


class AttributePrefix(nn.Module):
    """In each layer: keys = Ek W + b and values = Ev W + b."""

    def __init__(self, slot_shape: tuple[int, int, int], length: int, width: int) -> None:
        super().__init__()
        self.slot_shape = slot_shape
        layers, out = slot_shape[0] // 2, math.prod(slot_shape[1:])
        self.tables = nn.Parameter(0.02 * torch.randn(layers, 2 * length, width))
        self.weight = nn.Parameter(0.02 * torch.randn(layers, width, out))
        self.bias = nn.Parameter(torch.zeros(layers, 1, out))

    def forward(self) -> Tensor:
        mapped = self.tables @ self.weight + self.bias
        return mapped.view(self.slot_shape[0], -1, *self.slot_shape[1:]).transpose(0, 1)


class ContrastivePrefix(ContrastiveMethod):
    """Each attribute owns keys and values in every layer of the frozen model."""

    Settings = ContrastivePrefixSettings

    def build(self) -> None:
        shape = (self.backbone.slot_shape, self.settings.prefix_length, self.settings.table_width)
        self.prefixes = nn.ModuleList(AttributePrefix(*shape) for _ in self.grid.attributes())

    def prefix(self, combinations: Sequence[Combination]) -> Prefix:
        present, rows = self.attribute_ids(combinations).unique(return_inverse=True)
        slots = torch.stack([self.prefixes[i]() for i in present.tolist()])
        return self.backbone.slot_prefix(
            slots.index_select(0, rows.flatten()).view(len(rows), -1, *slots.shape[2:])
        )
