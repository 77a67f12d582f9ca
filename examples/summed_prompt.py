"""A method of your own, with no edit to mctg.

    mctg methods examples/summed_prompt.py:SummedPrompt --check
    mctg bench sample --method examples/summed_prompt.py:SummedPrompt \
        --method meta-examples/summed_prompt.py:SummedPrompt --max-splits 1 --out runs/mine
"""

from collections.abc import Sequence

import torch
from pydantic import Field

import mctg


class SummedPromptSettings(mctg.JointSettings):
    prompt_length: int = Field(4, ge=1, description="vectors in a prompt")
    learning_rate: float = Field(0.03, gt=0, description="peak rate of AdamW")


class SummedPrompt(mctg.JointMethod):
    """Each attribute has a soft prompt, and a combination's prompt is their sum."""

    Settings = SummedPromptSettings

    def build(self) -> None:
        shape = (len(self.grid.attributes()), self.settings.prompt_length, self.backbone.width)
        self.prompts = torch.nn.Parameter(0.02 * torch.randn(shape))

    def prefix(self, combinations: Sequence[tuple[str, ...]]) -> mctg.Prefix:
        return self.backbone.soft_prefix(self.prompts[self.attribute_ids(combinations)].sum(1))
