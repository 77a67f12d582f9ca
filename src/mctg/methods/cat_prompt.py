"""CatPrompt: the plain joining of single-attribute prompts in Tailor (Yang et al., 2023)."""

from collections.abc import Sequence
from statistics import fmean

import torch
from pydantic import Field
from torch import Tensor, nn

from mctg.core.grid import Combination
from mctg.core.settings import LoopSettings, MethodSettings
from mctg.data.corpus import Corpus
from mctg.lm.batching import Tokens
from mctg.lm.prefix import Prefix
from mctg.methods.base import Method
from mctg.training.loop import Session, Stats, minimise


class CatPromptSettings(MethodSettings, LoopSettings):
    prompt_length: int = Field(128, ge=1, description="vectors an attribute")


class CatPrompt(Method):
    """Train a soft prompt for each attribute alone, and lay them end to end."""

    Settings = CatPromptSettings

    def build(self) -> None:
        shape = (self.settings.prompt_length, self.backbone.width)
        self.prompts = nn.ModuleList(nn.Embedding(*shape) for _ in self.grid.attributes())
        for table in self.prompts.parameters():
            nn.init.normal_(table, std=0.02)

    def fit(self, corpus: Corpus, session: Session) -> Stats:
        stats = [self.fit_prompt(i, corpus, session) for i in range(len(self.prompts))]
        common = set.intersection(*map(set, stats))
        return {name: fmean(one[name] for one in stats) for name in sorted(common)}

    def fit_prompt(self, index: int, corpus: Corpus, session: Session) -> Stats:
        carriers = corpus.only([c for c in corpus.cells if index in self.grid.attribute_ids(c)])
        prompt = self.prompts[index]

        def loss(texts: Sequence[Tokens]) -> Tensor:
            prefix = self.backbone.soft_prefix([prompt.get_parameter("weight")])
            return self.backbone.nll(prefix, texts, [0] * len(texts)).sum() / sum(map(len, texts))

        parts = [self.encode(part.texts) for part in carriers.divide(self.settings.validation)]
        stage = "=".join(self.grid.attributes()[index])
        return minimise(prompt, loss, parts[0], parts[1], self.settings, session, stage)

    def prefix(self, combinations: Sequence[Combination]) -> Prefix:
        tables = torch.stack(list(self.prompts.parameters()))
        return self.backbone.soft_prefix(tables[self.attribute_ids(combinations)].flatten(1, 2))
