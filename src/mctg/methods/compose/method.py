"""The compose method: fitting its parts, and drafting texts until one passes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from mctg.core.hashing import derive_seed
from mctg.core.settings import GenerationSettings
from mctg.data.corpus import Corpus
from mctg.lm.batches import Tokens
from mctg.lm.device import autocast
from mctg.lm.layers import head_nll
from mctg.lm.sampler import Request, sample
from mctg.lm.states import balanced_sample
from mctg.methods.compose import attribution
from mctg.methods.compose.head import AdditiveHead, ComposeSettings, centring
from mctg.methods.compose.states import States, choose_vocabulary, read_states
from mctg.methods.compose.steering import Parts, Steering, Terms, UsualSurprise
from mctg.methods.contract import Method
from mctg.methods.draft_classifier import LEAST_HELD_OUT, Guide, folds_of, log_chances
from mctg.methods.drafts import best_of, draft_scores, text_marks
from mctg.methods.guidance import aspect_strengths, token_kinds
from mctg.training.loop import Session, Stats, minimise

_REQUESTS_AT_ONCE = 4096
_EVIDENCE_WEIGHT = 0.5


@dataclass(frozen=True)
class Draft(Request):
    """A draft of a request, with a seed of its own."""

    draft: int = 0
    first_key: int = 0

    @property
    def key(self) -> int:
        return derive_seed(self.first_key, self.draft)


@dataclass(frozen=True)
class _Seen:
    """The texts that were read, from which each part is fitted."""

    corpus: Corpus
    texts: Sequence[Tokens]
    labels: Tensor
    """[text, attribute], one-hot."""
    held_out: Tensor
    """[text]."""
    states: States
    targets: Tensor
    """[position]: the next token's place in the vocabulary, where it is `known`."""
    known: Tensor


class Compose(Method):
    """Add a small learnt term for each attribute to the frozen model's last state."""

    Settings = ComposeSettings
    decoding_settings = (
        "strength",
        "strengths",
        "memory",
        "plausible",
        "ramp",
        "pacing",
        "best_of",
        "confidence",
    )
    partial_combinations = True
    vocabulary: Tensor
    identified: Tensor
    mixing: Tensor
    offset: Tensor
    known_texts: Tensor

    def build(self) -> None:
        width = self.backbone.model.get_output_embeddings().in_features
        inputs = width + self.backbone.config.hidden_size
        self.head = AdditiveHead(inputs, width, sum(self.grid.shape), self.settings)
        self.guide = Guide(inputs, self.grid)
        self.surprise = UsualSurprise(self.grid)
        self.register_buffer("identified", torch.ones(len(self.grid.aspects), dtype=torch.bool))
        for name in ("vocabulary", "known_texts"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.long))
        for name in ("mixing", "offset"):
            self.register_buffer(name, torch.zeros(0))

    def check(self, generation: GenerationSettings) -> None:
        super().check(generation)
        self._strength()

    def fit(self, corpus: Corpus, session: Session) -> Stats:
        self.known_texts = text_marks(corpus.texts).unique().to(self.backbone.device)
        seen = self._read(corpus, session)
        stats = self._fit_terms(seen, session)
        self._fit_guide(seen)
        self._fit_surprise(seen)
        self._attribute(seen)
        return stats | {"texts_read": len(seen.corpus)}

    def _read(self, corpus: Corpus, session: Session) -> _Seen:
        """The one pass of the backbone. It also fixes the vocabulary and the states' scale."""
        settings, device = self.settings, self.backbone.device
        corpus = balanced_sample(
            corpus, settings.max_tokens, settings.max_positions, self.backbone, session.seed
        )
        texts, labels = self.encode(corpus.texts), self.one_hot(corpus.combinations)
        self.state["mean_tokens"] = sum(map(len, texts)) / len(texts)
        with autocast(device, settings.precision):
            states = read_states(self.backbone, texts)
        self.vocabulary = choose_vocabulary(self.backbone, states)
        self.head.measure(states)
        kept_out = set(corpus.divide(settings.validation)[1].groups)
        held_out = torch.tensor([group in kept_out for group in corpus.groups], device=device)
        targets = torch.searchsorted(self.vocabulary, states.targets)
        known = torch.isin(states.targets, self.vocabulary)
        return _Seen(corpus, texts, labels, held_out, states, targets, known)

    def _fit_terms(self, seen: _Seen, session: Session) -> Stats:
        settings, states, labels = self.settings, seen.states, seen.labels
        output, coefficients = self._output_rows(), labels @ centring(self.grid).to(labels)
        logit_scale = output.square().mean().sqrt()
        rarity = labels @ -labels.mean(0).log()
        weights = (rarity * settings.balance).softmax(0) * len(labels)

        def loss(rows: list[int]) -> Tensor:
            adapted, codes = self.head(states.vectors[rows])
            terms = self.head.terms(codes, coefficients[states.text[rows]], self.grid.shape)
            nll = head_nll(adapted + terms.sum(1), output, seen.targets[rows])
            # A term that acts where it is not needed does no harm on seen combinations, where
            # others cancel it, and wrecks unseen ones. So each pays for its size at each position.
            cost = nll + settings.sparsity * logit_scale * terms.norm(dim=2).sum(1)
            weighted: Tensor = cost * weights[states.text[rows]]
            return weighted.mean()

        training, validation = (
            (seen.known & (seen.held_out[states.text] == side)).nonzero()[:, 0].tolist()
            for side in (False, True)
        )
        return minimise(self.head, loss, training, validation, settings, session)

    def _fit_guide(self, seen: _Seen) -> None:
        pooled = self.pool(seen.states, len(seen.texts))
        if seen.held_out.sum() < LEAST_HELD_OUT:
            self.guide.cross_fit(pooled, seen.labels, folds_of(seen.corpus).to(pooled.device))
        else:
            self.guide.fit(pooled, seen.labels, seen.held_out)

    def _fit_surprise(self, seen: _Seen) -> None:
        written = (seen.known & (seen.states.targets != self.backbone.end)).nonzero()[:, 0]
        self.surprise.fit(seen.states, written, self._output_rows(), seen.targets, seen.labels)

    def write(self, requests: Sequence[Request], generation: GenerationSettings) -> list[str]:
        output = self._output_rows()
        shared = attribution.Attribution(self.mixing, self.offset) if len(self.mixing) else None
        pieces = self.backbone.pieces(self.vocabulary.tolist())
        kinds = token_kinds(pieces, self.vocabulary == self.backbone.end)
        terms = Terms(self.head, output, centring(self.grid).to(output), shared)
        parts = Parts(terms, self.vocabulary, kinds, self.surprise)
        draft, texts = partial(self._draft, parts, generation), []
        for start in range(0, len(requests), _REQUESTS_AT_ONCE):
            some = requests[start : start + _REQUESTS_AT_ONCE]
            texts += best_of(some, draft, self.settings.best_of, self.settings.confidence)
        return texts

    def _draft(
        self, parts: Parts, generation: GenerationSettings, requests: Sequence[Request], number: int
    ) -> list[tuple[str, float]]:
        """A text for each, with the log-probability that it is new and right in every aspect."""
        drafts = [
            Draft(r.combination, r.opening, r.sample, r.seed, number, r.key) for r in requests
        ]
        asked, strength = self.one_hot([d.combination for d in drafts]), self._strength()
        steering = Steering(parts, asked, strength, self.grid.shape, self.settings)
        size = self.backbone.model.get_output_embeddings().out_features
        written = sample(
            self.backbone,
            drafts,
            generation,
            self.request_prefix,
            partial(steering.scores, size=size),
            min(self.max_rows, parts.terms.most_rows),
        )
        texts = [self.backbone.decode(tokens) for tokens in written]
        # The guide cannot tell confounded aspects apart, so there the terms' evidence stands alone.
        trusted = self.identified.repeat_interleave(self.vocabulary.new_tensor(self.grid.shape))
        # Evidence piles up with length, which is not to make long drafts win.
        excess = asked.new_tensor([len(tokens) / self.state["mean_tokens"] for tokens in written])
        evidence = _EVIDENCE_WEIGHT * steering.evidence / excess.clamp(min=1)[:, None]
        logits = evidence + trusted * self.guide(steering.pooled, asked)
        chances = log_chances(logits, asked, self.grid.shape)[:, strength > 0].sum(1)
        return list(zip(texts, draft_scores(texts, chances, self.known_texts)))

    def _attribute(self, seen: _Seen) -> None:
        corpus, text, targets = seen.corpus, seen.states.text[seen.known], seen.targets[seen.known]
        design = self.one_hot(corpus.cells).cpu()
        self.identified.copy_(attribution.identified_aspects(design, self.grid))
        if self.identified.all():
            return
        row_of = {cell: row for row, cell in enumerate(corpus.cells)}
        cells = torch.tensor([row_of[combination] for combination in corpus.combinations])[
            text.cpu()
        ]
        counts = torch.zeros(len(design), len(self.vocabulary))
        counts.index_put_((cells, targets.cpu()), torch.ones(()), accumulate=True)
        shifts = torch.zeros(design.shape[1], len(self.vocabulary))
        if self.settings.use_names:
            shifts = attribution.name_shifts(self.backbone, self.grid, seen.texts, self.vocabulary)
        embeddings = self._output_rows().cpu()
        found = attribution.attribute_effects(counts, design, shifts, embeddings, self.grid)
        self.mixing, self.offset = found.mixing.to(text.device), found.offset.to(text.device)

    def pool(self, states: States, texts: int) -> Tensor:
        """[text, width]: the mean standardised state."""
        sums = self.head.mean.new_zeros(texts, len(self.head.mean))
        for rows in states.started.nonzero()[:, 0].split(8192):
            sums.index_add_(0, states.text[rows], self.head.standardise(states.vectors[rows]))
        return sums / states.text[states.started].bincount(minlength=texts).clamp(min=1)[:, None]

    def _output_rows(self) -> Tensor:
        rows: Tensor = self.backbone.output_weight()[self.vocabulary]
        return rows - rows.mean(0)

    def _strength(self) -> Tensor:
        strengths = aspect_strengths(self.grid, self.settings.strength, self.settings.strengths)
        return torch.tensor(strengths, device=self.backbone.device)
