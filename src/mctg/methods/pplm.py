"""PPLM, plug and play language models (Dathathri et al., 2020), batched and for several aspects."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from mctg.core.settings import FrozenSettings, LoopSettings
from mctg.data.corpus import Corpus
from mctg.lm.cpu.kernels import linear
from mctg.lm.prefix import Prefix
from mctg.lm.sampler import Step
from mctg.lm.states import pooled_states
from mctg.methods.contract import Method
from mctg.training.classifier import asked_labels, aspect_loss, labels_of
from mctg.training.loop import Session, Stats, minimise


class PplmSettings(FrozenSettings, LoopSettings):
    iterations: int = Field(10, ge=0, description="n, gradient steps a token")
    step_size: float = Field(0.04, ge=0, description="s")
    gamma: float = Field(1.0, ge=0, description="exponent of the gradient's norm")
    kl_weight: float = Field(0.01, ge=0, description="k")
    fusion: float = Field(0.95, ge=0, le=1, description="g, the perturbed distribution's share")


class Pplm(Method):
    """Before each token, nudge the frozen model's keys and values to please linear heads."""

    Settings = PplmSettings
    caches = 5  # The plain one, the perturbed one, its gradient, and two that a pass extends.
    decoding_settings = ("iterations", "step_size", "gamma", "kl_weight", "fusion")
    max_rows = 64  # A gradient step holds several copies of the cache.
    centre: Tensor
    scale: Tensor

    def build(self) -> None:
        width = self.backbone.model.get_output_embeddings().in_features
        self.heads = nn.Linear(width, sum(self.grid.shape))
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))

    def head_loss(self, pooled: Tensor, labels: Tensor) -> Tensor:
        # A few of GPT-2's dimensions are huge. Standardising keeps the heads linear.
        return aspect_loss(self.heads((pooled - self.centre) / self.scale), labels, self.grid)

    def fit(self, corpus: Corpus, session: Session) -> Stats:
        parts = corpus.divide(self.settings.validation)
        texts = self.backbone.encode(parts[0].texts + parts[1].texts, self.settings.max_tokens)
        pooled = pooled_states(self.backbone, texts)
        labels = torch.cat([labels_of(part, pooled.device) for part in parts if part])
        self.centre.copy_(pooled.mean(0))
        self.scale.copy_(pooled.std(0, correction=0) + 1e-4)
        rows, count = range(len(corpus)), len(parts[0])

        def loss(batch: Sequence[int]) -> Tensor:
            return self.head_loss(pooled[batch], labels[batch])

        return minimise(self.heads, loss, rows[:count], rows[count:], self.settings, session)

    def next_logits(self, step: Step) -> Tensor:
        """q^g * p^(1 - g), in logs. `step.memory` carries the perturbed cache along."""
        log_p = self.backbone.logits(step.hidden).log_softmax(-1)
        names = [f"slot {i}" for i in range(self.backbone.slot_shape[0])]
        past = [step.memory[name] for name in names if name in step.memory]
        for _ in range(self.settings.iterations if past else 0):
            past = self.nudge(step, past, log_p)
        hidden, slots = self._last_token(step, past)
        step.memory.update(zip(names, slots))
        step.memory["sum"] = step.memory.get("sum", 0) + step.hidden
        log_q = self.backbone.logits(hidden).log_softmax(-1)
        return torch.lerp(log_p, log_q, self.settings.fusion)

    @torch.enable_grad()
    def nudge(self, step: Step, past: list[Tensor], log_p: Tensor) -> list[Tensor]:
        """One step on H + Delta, with the gradient normalised for each row and layer."""
        past = [slot.detach().requires_grad_() for slot in past]
        gradients = torch.autograd.grad(self.objective(step, past, log_p), past)
        moved = []
        size = self.settings.step_size * ~step.in_opening()
        for layer in range(0, len(past), 2):
            pair = gradients[layer : layer + 2]
            norm = torch.hypot(*(torch.linalg.vector_norm(g.float(), dim=(1, 2, 3)) for g in pair))
            rate = (size / (norm + 1e-15) ** self.settings.gamma)[:, None, None, None]
            moved += [
                slot.detach().addcmul(rate.to(g.dtype), g, value=-1)
                for slot, g in zip(past[layer:], pair)
            ]
        return moved

    def objective(self, step: Step, past: list[Tensor], log_p: Tensor) -> Tensor:
        """The heads' cross-entropy one soft token ahead, plus k * KL(q || p), summed over rows."""
        hidden, _ = self._last_token(step, past)
        log_q = self.backbone.logits(hidden).log_softmax(-1)
        soft = linear(log_q.exp(), self.backbone.model.get_input_embeddings().weight.T)
        clean = Prefix(step.stream.key_values(), step.stream.mask, soft, step.stream.position)
        ahead = self.backbone.stream(clean).feed(soft[:, None]).last_hidden_state[:, 0]
        pooled = (step.memory["sum"] + step.hidden + ahead) / (step.ids.shape[1] + 2)
        labels = asked_labels(step, self.grid)
        kl = functional.kl_div(log_p, log_q, reduction="sum", log_target=True)
        heads = self.head_loss(pooled, labels)
        return len(labels) * heads + float(self.settings.kl_weight) * kl

    def _last_token(self, step: Step, past: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The last token's state on top of `past`, and `past` with that token added."""
        before = Prefix(past, step.stream.mask[:, :-1], step.inputs, step.stream.position - 1)
        stream = self.backbone.stream(before)
        return stream.feed(step.inputs[:, None]).last_hidden_state[:, 0], stream.key_values()
