"""The contract that every method meets."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from mctg.core.grid import Combination, Grid
from mctg.core.progress import log
from mctg.core.settings import FrozenSettings, GenerationSettings, MethodSettings
from mctg.data.corpus import Corpus
from mctg.lm.adapters import add_adapter, tunable_layers
from mctg.lm.backbone import Backbone
from mctg.lm.models import ModelRef
from mctg.lm.prefix import Prefix, find_layer
from mctg.lm.sampler import Request, Step, encode_openings, sample
from mctg.methods.draft_classifier import one_hot
from mctg.methods.drafts import DraftPolicy
from mctg.training.loop import Session


class Method(nn.Module):
    """A way to control a backbone. With nothing overridden, it is the bare backbone.

    A method makes its parameters in `build` and learns them in `fit`. It acts through `prefix`,
    `next_logits` or both; one that does not use the sampler overrides `write`. Its parameters,
    its buffers and `state` are saved, and so are any weights of the backbone that it unfroze.
    With the setting `lora_rank`, an adapter is tuned and saved in place of those weights.
    """

    Settings: ClassVar[type[MethodSettings]] = MethodSettings
    version: ClassVar[int] = 1
    """Raise it when the same settings come to give other results, so that runs are redone."""
    decoding_settings: ClassVar[tuple[str, ...]] = ()
    """Settings that `build` and `fit` do not read. They can change without training again."""
    draft_settings: ClassVar[tuple[str, ...]] = ()
    """Those of them that only choose among drafts, which `fill` does in its own way."""
    partial_combinations: ClassVar[bool] = False
    """Whether a request may leave an aspect open, with "" as its attribute."""
    reads_descriptions: ClassVar[bool] = False
    """Whether it is told attributes in words, and so can be asked for one that has no rows."""
    max_rows: ClassVar[int] = 4096
    """The most texts that are decoded together. The device's memory may allow fewer."""
    caches: ClassVar[int] = 1
    """How many copies of a text's KV cache it holds at once, which share the device's memory."""

    def __init__(
        self,
        backbone: Backbone,
        grid: Grid,
        settings: MethodSettings,
        models: Mapping[str, ModelRef],
    ) -> None:
        super().__init__()
        self.backbone, self.grid = backbone, grid
        self.settings: Any = settings
        self.models = models
        """The pretrained models that the settings `backbone` and `encoder` name, pinned."""
        self.state: dict[str, Any] = {}
        """Anything else that `fit` learns, as JSON data."""
        self.build()
        self._prepare_tuning()
        self.to(backbone.device).eval()

    def build(self) -> None:
        """Make parameters and buffers. A buffer may change its shape in `fit`."""

    @classmethod
    def warnings(cls, seen: Sequence[Combination], settings: Any) -> list[str]:
        """What a user should know before this method is trained on these combinations."""
        return []

    def fit(self, corpus: Corpus, session: Session) -> Mapping[str, float] | None:
        """Learn from `corpus`, which holds only seen rows. Any numbers returned are recorded."""
        return None

    def prefix(self, combinations: Sequence[Combination]) -> Prefix:
        """What stands before the text, a row for each combination."""
        return self.backbone.no_prefix(len(combinations))

    def next_logits(self, step: Step) -> Tensor:
        """[row, vocabulary]: the logits from which the next tokens are drawn."""
        return self.backbone.logits(step.hidden)

    def write(self, requests: Sequence[Request], generation: GenerationSettings) -> list[str]:
        """A text for each request, which must not depend on the other requests."""
        steering = (self.request_prefix, self.next_logits, self.max_rows, self.caches)
        texts = sample(self.backbone, requests, generation, *steering)
        return [self.backbone.decode(tokens) for tokens in texts]

    def request_prefix(self, requests: Sequence[Request]) -> Prefix:
        """A row for each request. Override it if samples of one combination differ in prefix."""
        prefix, rows = self.shared_prefix([request.combination for request in requests])
        return prefix.select(rows)

    def shared_prefix(self, combinations: Sequence[Combination]) -> tuple[Prefix, list[int]]:
        """The prefix of each distinct combination, computed once, and the row for each entry."""
        rows = {combination: i for i, combination in enumerate(dict.fromkeys(combinations))}
        return self.prefix(list(rows)), [rows[combination] for combination in combinations]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Training texts as tokens, cut and ended as the settings say."""
        tokens = self.backbone.encode(texts, self.settings.max_tokens, self.settings.end_token)
        return [text or [self.backbone.end] for text in tokens]

    def attribute_ids(self, combinations: Sequence[Combination]) -> Tensor:
        """[row, aspect]: indices into a table that has a row for each attribute of the grid."""
        ids = [self.grid.attribute_ids(combination) for combination in combinations]
        return torch.tensor(ids, device=self.backbone.device)

    def one_hot(self, combinations: Sequence[Combination]) -> Tensor:
        """[row, attribute], with nothing set for an aspect that is left open."""
        return one_hot(self.grid, combinations).to(self.backbone.device)

    @torch.no_grad()
    def check(self, generation: GenerationSettings) -> None:
        """Refuse, before any training, settings that the backbone cannot serve."""
        encode_openings(self.backbone, generation.openings, generation)
        longest = tuple(
            max(names, key=lambda name: len(self.grid.word(aspect, name)))
            for aspect, names in self.grid.aspects.items()
        )
        text = max(self.settings.max_tokens + 1, generation.max_tokens)
        prefix = self.prefix([longest])
        self.backbone.check_context(int(prefix.position.max()), text)
        for hook in prefix.hooks:
            find_layer(self.backbone.body, hook.layer)

    def trained_tensors(self) -> dict[str, Tensor]:
        """What is saved: everything but the frozen part of the backbone."""
        own = {k: v for k, v in self.state_dict().items() if not k.startswith("backbone.")}
        tuned = self.backbone.named_parameters("backbone")
        return own | {name: p.detach() for name, p in tuned if p.requires_grad}

    def _drafting(self, generation: GenerationSettings) -> DraftPolicy:
        return DraftPolicy()

    def _prepare_tuning(self) -> None:
        """Give what `build` unfroze its adapter, and hold whatever is tuned in float32."""
        settings, model = self.settings, self.backbone.model
        # A plug-in that declares the setting and makes an adapter of its own is left to it.
        own = not settings.inherits("lora_rank", MethodSettings)
        if settings.lora_rank and tunable_layers(model):
            add_adapter(model, settings.lora_rank, settings.lora_alpha)
        elif settings.lora_rank and not own:
            log.warning(
                f"lora_rank has no effect on {type(self).__name__}, which unfreezes none of the "
                "backbone's linear layers."
            )
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.data.float()


class UncontrolledSettings(FrozenSettings):
    """It is shown no text, so there is none to fit a filter of drafts on."""

    best_of: ClassVar[int] = 1  # type: ignore[misc]


class Uncontrolled(Method):
    """Reference: the bare backbone."""

    Settings = UncontrolledSettings
