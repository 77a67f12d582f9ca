"""The contrast term that Contrastive Prefix and DCG share."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from mctg.core.grid import Combination
from mctg.core.settings import FrozenSettings
from mctg.methods.joint import JointMethod
from mctg.training.joint import Batch, JointSettings


class ContrastSettings(FrozenSettings, JointSettings):
    contrast_weight: float = Field(0.1, ge=0, le=1, description="the NLL gets the rest")
    rivals: int = Field(7, ge=1, description="K, the combinations contrasted with")
    published_rivals: bool = Field(
        False, description="contrast micro-batches whole, and let the true combination be a rival"
    )


def contrast(nll: Tensor) -> Tensor:
    """-log(exp(-L0) / sum over k of exp(-Lk)), for NLLs [..., L0 and then the rivals']."""
    return -(-nll).log_softmax(-1)[..., 0]


def draw_rivals(batch: Batch, settings: ContrastSettings) -> list[list[Combination]]:
    """Each text's rivals."""

    def draw(pool: list[Combination], seed: int) -> list[Combination]:
        order = np.random.default_rng(seed).permutation(len(pool))
        return [pool[i] for i in order[: settings.rivals]]

    if settings.published_rivals:
        firsts = (text - text % batch.micro_batch for text in range(len(batch.tokens)))
        return [draw(list(batch.rivals), batch.seeds[first]) for first in firsts]
    return [
        draw([rival for rival in batch.rivals if rival != own], seed)
        for own, seed in zip(batch.combinations, batch.seeds)
    ]


class ContrastiveMethod(JointMethod):
    """A text should be likely under its own combination, and likelier than under its rivals."""

    Settings = ContrastSettings

    def loss(self, batch: Batch) -> Tensor:
        weight: float = self.settings.contrast_weight
        if not weight:
            return super().loss(batch)
        rivals = draw_rivals(batch, self.settings)
        wanted = [[(i, c) for c in (own, *rivals[i])] for i, own in enumerate(batch.combinations)]
        # A rival that is the true combination is scored once.
        pairs = {pair: k for k, pair in enumerate(dict.fromkeys(p for row in wanted for p in row))}
        prefix, rows = self.shared_prefix([combination for _, combination in pairs])
        scored = self.backbone.nll(prefix, [batch.tokens[i] for i, _ in pairs], rows)
        nll = scored[torch.tensor([[pairs[pair] for pair in row] for row in wanted])]
        lengths = nll.new_tensor([len(text) for text in batch.tokens])[:, None]
        terms = [
            contrast(nll[part].sum(0) / lengths[part].sum())
            if self.settings.published_rivals
            else contrast(nll[part] / lengths[part]).mean()
            for part in batch.micro_batches()
        ]
        return (1 - weight) * batch.mean_nll(nll[:, 0]) + weight * torch.stack(terms).mean()
