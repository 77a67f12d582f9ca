"""The published procedure for DCG in plain transformers, to time mctg against.

Micro-batches of 2, a full pass for each rival with the output layer on every position, a copy of
the model for each meta step, ten samples of one combination at a time, perplexity text by text.
"""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModelForCausalLM

from mctg.core.grid import Combination
from mctg.lm.stream import cache_keyword
from mctg.methods.dcg import Dcg
from mctg.training.examples import Batch


class PlainDcg(nn.Module):
    """Starts from the same prompt weights as `ours`, on a stock copy of its backbone."""

    def __init__(self, ours: Dcg) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(
            ours.backbone.ref.name, dtype=torch.float32
        )
        self.model.requires_grad_(False)
        self.grid, self.settings, self.start = ours.grid, ours.settings, ours.backbone.start
        self.register_buffer("names", ours.names.clone())
        self.shared = nn.Parameter(ours.shared.detach().clone())
        self.map = nn.Linear(ours.map.in_features, ours.map.out_features)
        self.map.load_state_dict(ours.map.state_dict())
        self.to(ours.backbone.device).eval()

    def trained(self) -> list[Tensor]:
        return [self.shared, *self.map.parameters()]

    def inputs(self, combinations: Sequence[Combination], ids: Tensor) -> Tensor:
        embed, rows = self.model.get_input_embeddings(), len(combinations)
        names = self.names[torch.tensor([self.grid.attribute_ids(c) for c in combinations])]
        own = self.map(names.flatten(1)).view(rows, -1, self.shared.shape[1])
        start = embed(ids.new_full((rows, 1), self.start))
        return torch.cat([start, own, self.shared.expand(rows, -1, -1), embed(ids)], 1)

    def nll(self, combinations: Sequence[Combination], texts: Sequence[Sequence[int]]) -> Tensor:
        rows = [torch.tensor(text, device=self.shared.device) for text in texts]
        ids = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-100)
        inputs = self.inputs(combinations, ids.clamp(min=0))
        control = inputs.shape[1] - ids.shape[1]
        mask = functional.pad(ids >= 0, (control, 0), value=True)
        logits = self.model(inputs_embeds=inputs, attention_mask=mask, use_cache=False).logits
        return functional.cross_entropy(logits[:, control - 1 : -1].flatten(0, 1), ids.flatten())

    def backward(self, batch: Batch, rivals: Sequence[Sequence[Combination]]) -> float:
        total, weight = 0.0, self.settings.contrast_weight
        for part in batch.micro_batches():
            texts = batch.tokens[part]
            own = self.nll(batch.combinations[part], texts)
            others = [self.nll([rival] * len(texts), texts) for rival in rivals[part.start]]
            contrast = -((-own).exp() / sum((-nll).exp() for nll in [own, *others])).log()
            loss = (1 - weight) * own + weight * contrast
            loss.backward()
            total += loss.item()
        return total

    def meta_backward(
        self, batch: Batch, rivals: Sequence[Sequence[Combination]], rate: float
    ) -> None:
        """Add lambda * g' to the clipped gradient that the parameters hold."""
        ahead = copy.deepcopy(self)
        for stepped, parameter in zip(ahead.trained(), self.trained()):
            stepped.data -= rate * parameter.grad
            stepped.grad = None
        ahead.backward(batch, rivals)
        for stepped, parameter in zip(ahead.trained(), self.trained()):
            parameter.grad += self.settings.meta_weight * stepped.grad

    @torch.no_grad()
    def generate(self, combination: Combination, opening: Sequence[int]) -> list[list[int]]:
        ids = torch.tensor([opening] * 10, device=self.shared.device)
        output = self.model(inputs_embeds=self.inputs([combination] * 10, ids))
        keyword = cache_keyword(type(self.model).forward)
        while True:
            top, tokens = output.logits[:, -1].topk(200)
            ids = torch.cat([ids, tokens.gather(1, top.softmax(1).multinomial(1))], 1)
            if ids.shape[1] == 50:
                return ids.tolist()
            output = self.model(input_ids=ids[:, -1:], **{keyword: output[keyword]})


@torch.no_grad()
def text_by_text_nll(model: nn.Module, tokenizer, texts: Sequence[str]) -> list[float]:
    totals = []
    for text in texts:
        tokens = [tokenizer.eos_token_id, *tokenizer(text, add_special_tokens=False)["input_ids"]]
        ids = torch.tensor(tokens, device=model.device)
        logits = model(input_ids=ids[None], use_cache=False).logits[0]
        totals.append(functional.cross_entropy(logits[:-1], ids[1:], reduction="sum").item())
    return totals
