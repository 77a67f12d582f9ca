"""Joint training: one loss over texts that are labelled in every aspect."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from numpy.random import Generator
from pydantic import Field
from torch import Tensor

from mctg.core.grid import Combination
from mctg.core.settings import LoopSettings, MethodSettings
from mctg.data.corpus import Corpus
from mctg.lm.batches import Tokens

_PASS_TOKENS = 1024


class JointSettings(MethodSettings, LoopSettings):
    micro_batch: int = Field(0, ge=0, description="texts whose tokens are averaged; 0 is the batch")
    dropout: bool = Field(False, description="the backbone's own dropout while training")
    sampled_softmax: bool = Field(False, description="score a sample of the vocabulary; faster")


@dataclass(frozen=True)
class Batch:
    """Texts for one call of a method's loss."""

    tokens: Sequence[Tokens]
    combinations: Sequence[Combination]
    rivals: Sequence[Combination]
    """The combinations that a contrast term may draw on."""
    seeds: Sequence[int]
    """One a text, for any random choice that a loss makes."""
    micro_batch: int

    def micro_batches(self) -> list[slice]:
        starts = range(0, len(self.tokens), self.micro_batch)
        return [slice(start, start + self.micro_batch) for start in starts]

    def mean_nll(self, nll: Tensor) -> Tensor:
        """From each text's summed NLL, the mean over micro-batches of their NLL a token."""
        parts = self.micro_batches()
        means = [nll[part].sum(0) / sum(map(len, self.tokens[part])) for part in parts]
        return sum(means[1:], means[0]) / len(parts)

    def passes(self) -> Iterator["Batch"]:
        """This batch in pieces of bounded size, cut between micro-batches."""
        longest = max(map(len, self.tokens)) * self.micro_batch
        size = self.micro_batch * max(1, _PASS_TOKENS // longest)
        for start in range(0, len(self.tokens), size):
            part = slice(start, start + size)
            yield replace(
                self,
                tokens=self.tokens[part],
                combinations=self.combinations[part],
                seeds=self.seeds[part],
            )


Loss = Callable[[Batch], Tensor]


def losses(loss: Loss, batch: Batch) -> Iterator[Tensor]:
    """Pieces that add up to the batch's loss, which is the sum over its micro-batches."""
    for piece in batch.passes():
        yield loss(piece) * len(piece.micro_batches())


@dataclass(frozen=True)
class Examples:
    """A corpus with its tokens, from which batches are made."""

    corpus: Corpus
    tokens: Sequence[Tokens]
    settings: JointSettings

    def batch(self, rows: Sequence[int], rivals: Sequence[Combination], rng: Generator) -> Batch:
        return Batch(
            [self.tokens[row] for row in rows],
            [self.corpus.combinations[row] for row in rows],
            rivals,
            rng.integers(2**62, size=len(rows)).tolist(),
            self.settings.micro_batch or len(rows),
        )
