"""The one form that every control takes on its way into the backbone."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Prefix:
    """What stands before a text, for each of some rows, with its keys and values worked out.

    Slots give no output, so the last input of a control is kept as an embedding, `lead`. It is
    fed with the text, and its output predicts the text's first token.
    """

    slots: Sequence[Tensor]
    """Keys and values by turns, layer after layer: each [row, head, slot, head width]."""
    mask: Tensor
    """[row, slot]: False at padding."""
    lead: Tensor
    """[row, model width]."""
    position: Tensor
    """[row]: the position of `lead`."""

    def __len__(self) -> int:
        return len(self.lead)

    def select(self, rows: Sequence[int] | Tensor) -> "Prefix":
        """These rows, repeats allowed. This is how many texts share one computed prefix."""
        index = torch.as_tensor(rows, device=self.lead.device)
        return Prefix(
            [slot.index_select(0, index) for slot in self.slots],
            self.mask[index],
            self.lead.index_select(0, index),
            self.position[index],
        )
