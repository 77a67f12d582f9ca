"""A trained head, seen through the output layer's rows for its vocabulary."""

import torch
from torch import Tensor
from torch.nn import functional

from mctg.lm.kernels import linear
from mctg.methods.compose.attribution import Attribution
from mctg.methods.compose.head import AdditiveHead

_CANDIDATES = 200
_FLOATS_AT_ONCE = 2**25


class Terms:
    """The asked terms are summed for every token, and kept apart only for the likeliest."""

    def __init__(
        self, head: AdditiveHead, output: Tensor, centring: Tensor, attribution: Attribution | None
    ) -> None:
        self.head, self.output = head, output
        self.centring, self.attribution = centring, attribution
        self.directions = linear(output, head.directions.detach().flatten(0, 1)).unflatten(
            1, head.directions.shape[:2]
        )
        """[token, attribute, 1 + rank]."""
        if attribution is not None:
            self._directions_of = self.directions.permute(1, 2, 0).contiguous()
            self._mixing_of = attribution.mixing.permute(2, 1, 0).contiguous()

    @property
    def most_rows(self) -> int:
        """How many texts can be written at once within a fixed amount of memory."""
        tokens, attributes, codes = self.directions.shape
        return max(1, _FLOATS_AT_ONCE // (tokens + _CANDIDATES * attributes * (codes + attributes)))

    def __call__(self, vectors: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The likeliest tokens under [row, attribute] `weights`: their [row, candidate]
        log-probabilities, their places in the vocabulary, and their [row, attribute, candidate]
        terms."""
        adapted, codes = self.head(vectors)
        logits = self._with_terms(linear(adapted, self.output).float(), codes, weights)
        log_p, picks = logits.log_softmax(1).topk(min(_CANDIDATES, logits.shape[1]))
        terms = (self.directions[picks] * codes[:, None]).sum(3)
        if self.attribution is None:
            terms = terms @ self.centring
        else:
            mixed = (self.attribution.mixing[picks] * terms[:, :, None]).sum(3)
            terms = (mixed + self.attribution.offset[picks])[..., :-1]
        return log_p, picks, terms.float().transpose(1, 2)

    def _with_terms(self, logits: Tensor, codes: Tensor, weights: Tensor) -> Tensor:
        if self.attribution is None:
            weighted = codes * (weights @ self.centring)[..., None]
            return logits.add_(linear(weighted.flatten(1), self.directions.flatten(1)))
        # The attribution's last effect is the one that every combination has.
        weights = functional.pad(weights, (0, 1), value=1)
        logits += weights @ self.attribution.offset.T
        for code, directions, mixing in zip(codes.unbind(1), self._directions_of, self._mixing_of):
            logits.addcmul_(torch.mm(code, directions).float(), torch.mm(weights, mixing).float())
        return logits
