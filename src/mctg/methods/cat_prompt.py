"""CatPrompt: the plain joining of single-attribute prompts in Tailor (Yang et al., 2023)."""

from collections.abc import Sequence
from statistics import fmean

import torch
from pydantic import Field
from torch import Tensor, nn

from mctg.core.grid import Combination
from mctg.core.settings import FrozenSettings, LoopSettings
from mctg.data.corpus import Corpus
from mctg.lm.batches import Tokens
from mctg.lm.prefix import Prefix
from mctg.methods.contract import Method
from mctg.training.loop import Session, Stats, minimise


class CatPromptSettings(FrozenSettings, LoopSettings):
    prompt_length: int = Field(128, ge=1, description="vectors an attribute")
    in_place: bool = Field(False, description="train each prompt between neutral ones")


class CatPrompt(Method):
    """Train a soft prompt for each attribute alone, and lay them end to end."""

    Settings = CatPromptSettings

    def build(self) -> None:
        shape = (self.settings.prompt_length, self.backbone.width)
        self.prompts = nn.ModuleList(nn.Embedding(*shape) for _ in self.grid.attributes())
        for table in self.prompts.parameters():
            nn.init.normal_(table, std=0.02)

    def fit(self, corpus: Corpus, session: Session) -> Stats:
        neutral = self._fit_neutral(corpus, session) if self.settings.in_place else None
        stats = [self.fit_prompt(i, corpus, session, neutral) for i in range(len(self.prompts))]
        common = set.intersection(*map(set, stats))
        return {name: fmean(one[name] for one in stats) for name in sorted(common)}

    def fit_prompt(
        self, index: int, corpus: Corpus, session: Session, neutral: Tensor | None = None
    ) -> Stats:
        """With [aspect, vector, width] `neutral`, start from this aspect's, between the rest."""
        carriers = corpus.only([c for c in corpus.cells if index in self.grid.attribute_ids(c)])
        aspect, attribute = self.grid.attributes()[index]
        prompt, place = self.prompts[index], list(self.grid.aspects).index(aspect)
        parts: list[Tensor] = [prompt.get_parameter("weight")]
        if neutral is not None:
            parts[0].detach().copy_(neutral[place])
            parts = [*neutral[:place], parts[0], *neutral[place + 1 :]]
        return self._tune(prompt, parts, carriers, session, f"{aspect}={attribute}")

    def _fit_neutral(self, corpus: Corpus, session: Session) -> Tensor:
        """A prompt for the corpus's style alone, as long as a joined one.

        A short prompt that is trained alone loses most of its effect in another position, and
        each spends itself on the same style. This one stands in for the others; it reads no label.
        """
        vectors = len(self.grid.aspects) * self.settings.prompt_length
        neutral = nn.Embedding(vectors, self.backbone.width, device=self.backbone.device)
        nn.init.normal_(neutral.weight, std=0.02)
        self._tune(neutral, [neutral.weight], corpus, session, "neutral")
        return neutral.weight.detach().view(len(self.grid.aspects), -1, self.backbone.width)

    def _tune(
        self, module: nn.Module, parts: list[Tensor], corpus: Corpus, session: Session, stage: str
    ) -> Stats:
        def loss(texts: Sequence[Tokens]) -> Tensor:
            prefix = self.backbone.soft_prefix([torch.cat(parts)])
            return self.backbone.nll(prefix, texts, [0] * len(texts)).sum() / sum(map(len, texts))

        texts, held_out = (self.encode(p.texts) for p in corpus.divide(self.settings.validation))
        return minimise(module, loss, texts, held_out, self.settings, session, stage)

    def prefix(self, combinations: Sequence[Combination]) -> Prefix:
        tables = torch.stack(list(self.prompts.parameters()))
        return self.backbone.soft_prefix(tables[self.attribute_ids(combinations)].flatten(1, 2))
