"""The one form that every control takes on its way into the backbone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from mctg.core.errors import MctgError
from mctg.lm.residual import Hook, HookFunction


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
    hooks: Sequence[Hook] = ()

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
            [hook.select(index) for hook in self.hooks],
        )

    def with_hook(self, layer: int, function: HookFunction, data: Tensor | None = None) -> "Prefix":
        """This prefix, with a function that reads or changes the residual stream after `layer`.

        `function(states, mask, data)` is called in every pass over a text that follows, from
        `lead` on. `states` is [row, position, width] and `mask` is False at padding. `data` has
        a row for each of this prefix's rows, and follows them as they are repeated or dropped.
        The function returns new states, or None to leave them.
        """
        if data is not None and len(data) != len(self):
            raise MctgError(
                f"A hook's data has {len(data)} rows, and its prefix has {len(self)}. Give one row "
                "of data for each."
            )
        return replace(self, hooks=[*self.hooks, Hook(layer, function, data)])
