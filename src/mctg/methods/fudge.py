"""Fudge (Yang and Klein, 2021)."""

import math
from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from mctg.core.settings import FrozenSettings, LoopSettings
from mctg.data.corpus import Corpus
from mctg.lm.batches import Tokens, pad
from mctg.lm.sampler import Step
from mctg.methods.contract import Method
from mctg.training.classifier import asked_labels
from mctg.training.loop import Session, Stats, minimise

State = tuple[Tensor, Tensor]


class FudgeSettings(FrozenSettings, LoopSettings):
    width: int = Field(300, ge=1, description="of a predictor's embeddings and LSTM")
    layers: int = Field(3, ge=1, description="of the LSTM")
    predictor_dropout: float = Field(0.5, ge=0, lt=1)
    own_embeddings: bool = Field(True, description="off projects the backbone's embeddings")
    candidates: int = Field(200, ge=1, description="next tokens that are scored")
    strength: float = Field(1.0, ge=0, description="w, the predictors' weight")


class Predictor(nn.Module):
    """Guesses a finished text's attribute from each of its beginnings."""

    def __init__(self, table: Tensor, classes: int, settings: FudgeSettings) -> None:
        super().__init__()
        width, dropout = settings.width, settings.predictor_dropout
        self.embedding: nn.Module = (
            nn.Embedding(len(table), width)
            if settings.own_embeddings
            else nn.Sequential(
                nn.LayerNorm(table.shape[1]), nn.Dropout(dropout), nn.Linear(table.shape[1], width)
            )
        )
        between = dropout if settings.layers > 1 else 0
        self.lstm = nn.LSTM(width, width, settings.layers, batch_first=True, dropout=between)
        self.out = nn.Linear(width, classes)

    def forward(self, embedded: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """[row, position, attribute] log-probabilities, and the state after them."""
        # Under autocast cuDNN runs an LSTM in float16, whose gradients would need a loss scale.
        with torch.autocast(embedded.device.type, enabled=False):
            outputs, after = self.lstm(embedded.float(), state)
        return self.out(outputs).float().log_softmax(-1), after


class Fudge(Method):
    """Reweight the frozen model's next tokens by where predictors think they lead."""

    Settings = FudgeSettings
    decoding_settings = ("candidates", "strength")

    def build(self) -> None:
        table = self.backbone.model.get_input_embeddings().weight
        self.predictors = nn.ModuleList(Predictor(table, n, self.settings) for n in self.grid.shape)

    def embed(self, predictor: nn.Module, ids: Tensor) -> Tensor:
        # Finding the distinct tokens saves a CPU much work, and would make a GPU wait.
        distinct, rows = (
            ids.unique(return_inverse=True)
            if ids.is_cpu or self.training
            else (ids.flatten(), torch.arange(ids.numel(), device=ids.device).view_as(ids))
        )
        inputs = distinct if self.settings.own_embeddings else self.backbone.embed(distinct)
        return functional.embedding(rows, predictor.get_submodule("embedding")(inputs))

    def fit(self, corpus: Corpus, session: Session) -> Stats:
        def loss(examples: Sequence[tuple[Tokens, tuple[int, ...]]]) -> Tensor:
            ids, mask = pad([tokens for tokens, _ in examples], self.backbone.device)
            labels = ids.new_tensor([label for _, label in examples])
            total = torch.zeros((), device=ids.device)
            for predictor, label in zip(self.predictors, labels.T):
                log_r, _ = predictor(self.embed(predictor, ids))
                total = total + functional.nll_loss(
                    log_r[mask], label[:, None].expand_as(ids)[mask]
                )
            return total

        examples, held_out = (
            list(zip(self.encode(part.texts), map(self.grid.indices, part.combinations)))
            for part in corpus.divide(self.settings.validation)
        )
        return minimise(self.predictors, loss, examples, held_out, self.settings, session)

    def next_logits(self, step: Step) -> Tensor:
        """log p(v | x) + w * sum over aspects of log r(target | x followed by v)."""
        log_p = self.backbone.logits(step.hidden).log_softmax(-1)
        scores, candidates = log_p.topk(min(self.settings.candidates, log_p.shape[1]))
        rows, count = candidates.shape
        targets = asked_labels(step, self.grid)
        for aspect, predictor in enumerate(self.predictors):
            state = self._read_last_token(step, aspect)
            shared = state and tuple(part.repeat_interleave(count, 1) for part in state)
            log_r, _ = predictor(self.embed(predictor, candidates.view(-1, 1)), shared)
            wanted = targets[:, aspect, None, None].expand(rows, count, 1)
            scores += self.settings.strength * log_r.view(rows, count, -1).gather(2, wanted)[..., 0]
        return torch.full_like(log_p, -math.inf).scatter_(1, candidates, scores)

    def _read_last_token(self, step: Step, aspect: int) -> State | None:
        if not step.ids.shape[1]:
            return None
        name, predictor = f"state {aspect}", self.predictors[aspect]
        before = (
            step.memory[name].movedim(0, 2).contiguous().unbind() if name in step.memory else None
        )
        last = step.ids[:, -1:]
        state: State = predictor(self.embed(predictor, last), before)[1]
        step.memory[name] = torch.stack(state).movedim(2, 0)
        return state
