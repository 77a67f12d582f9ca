"""The one form that every control takes on its way into the backbone, and its hooks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mctg.core.errors import MctgError

HookFunction = Callable[[Tensor, Tensor, Any], Tensor | None]


@dataclass(frozen=True)
class Hook:
    """See `Prefix.with_hook`."""

    layer: int
    function: HookFunction
    data: Tensor | None

    def select(self, rows: Tensor) -> "Hook":
        return self if self.data is None else replace(self, data=self.data.index_select(0, rows))


def find_layer(body: Any, layer: int) -> nn.Module:
    count = body.config.num_hidden_layers
    if not -count <= layer < count:
        raise MctgError(f"The backbone has no layer {layer}. Choose one from 0 to {count - 1}.")
    stacks = (m for m in body.modules() if isinstance(m, nn.ModuleList) and len(m) == count)
    if (stack := next(stacks, None)) is None:
        raise MctgError(f"{body.config.model_type} has no separate layers. Name another model.")
    return stack[layer]


@contextmanager
def hooked(body: Any, hooks: Sequence[Hook], mask: Tensor) -> Iterator[None]:
    """Apply `hooks`, in their order, to one forward pass whose padding is False in `mask`."""
    with ExitStack() as stack:
        # They go ahead of the hook by which transformers records states, so it sees their changes.
        for hook in reversed(hooks):
            call = partial(_call, hook, mask)
            layer = find_layer(body, hook.layer)
            stack.enter_context(layer.register_forward_hook(call, prepend=True))
        yield


def _call(hook: Hook, mask: Tensor, _layer: nn.Module, _inputs: Any, output: Any) -> Any:
    states = output if isinstance(output, Tensor) else output[0]
    changed = hook.function(states, mask, hook.data)
    if changed is None:
        return None
    if changed.shape != states.shape:
        raise MctgError(
            f"A hook on layer {hook.layer} was given states of the shape {tuple(states.shape)} and "
            f"returned {tuple(changed.shape)}. Return that shape, or None to change nothing."
        )
    changed = changed.to(states.dtype)
    return changed if isinstance(output, Tensor) else (changed, *output[1:])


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
