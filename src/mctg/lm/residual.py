"""Read and change the residual stream: the states that one layer hands to the next."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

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
    return next(stacks)[layer]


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
