"""Prior control: density estimation in the latent space (Gu et al., 2023)."""

from collections.abc import Sequence

import numpy as np
import torch
from pydantic import Field
from scipy.integrate import solve_ivp
from torch import Tensor, nn
from torch.nn import functional

from mctg.core.settings import LoopSettings
from mctg.data.corpus import Corpus
from mctg.lm.sampler import Request
from mctg.methods.autoencoder import NOISE, Autoencoder, AutoencoderSettings, aspect_heads
from mctg.training.loop import Session, Stats, Update, descend, optimise
from mctg.training.schedule import Rows, shuffled


class PriorSettings(AutoencoderSettings):
    flow_blocks: int = Field(8, ge=1)
    flow_width: int = Field(512, ge=1, description="hidden width of a coupling block")
    flow_learning_rate: float = Field(1e-4, gt=0)
    flow_epochs: int = Field(1000, ge=1)
    flow_max_updates: int = Field(0, ge=0, description="0 is no cap")
    flow_batch_size: int = Field(100, ge=1)
    spread: float = Field(1.0, ge=0, description="t, the scale of the noise in a draw")
    refine: bool = Field(True, description="move each draw up the joint density first")


class Coupling(nn.Module):
    """Half of z scales and shifts the other half; a fixed rotation then mixes the two."""

    rotation: Tensor

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.halves = [width // 2, width - width // 2]
        last = nn.Linear(hidden, 2 * self.halves[1])
        self.net = nn.Sequential(nn.Linear(self.halves[0], hidden), nn.LeakyReLU(0.1), last)
        self.log_gain, self.shift = (
            nn.Parameter(torch.zeros(width)),
            nn.Parameter(torch.zeros(width)),
        )
        self.register_buffer("rotation", torch.linalg.qr(torch.randn(width, width)).Q.contiguous())

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        kept, changed = z.split(self.halves, -1)
        log_scale, shift = self._affine(kept)
        y = torch.cat([kept, changed * log_scale.exp() + shift], -1)
        y = y * self.log_gain.exp() + self.shift
        return y @ self.rotation, log_scale.sum(-1) + self.log_gain.sum()

    def inverse(self, y: Tensor) -> Tensor:
        y = (y @ self.rotation.T - self.shift) / self.log_gain.exp()
        kept, changed = y.split(self.halves, -1)
        log_scale, shift = self._affine(kept)
        return torch.cat([kept, (changed - shift) / log_scale.exp()], -1)

    def _affine(self, kept: Tensor) -> tuple[Tensor, Tensor]:
        raw, shift = (0.1 * self.net(kept)).chunk(2, -1)
        return 2 * raw.tanh(), shift


class Flow(nn.Module):
    """An invertible map f, with a diagonal Gaussian for each attribute on its far side."""

    def __init__(self, settings: PriorSettings, shape: Sequence[int]) -> None:
        super().__init__()
        width = settings.latent_width
        self._blocks = [Coupling(width, settings.flow_width) for _ in range(settings.flow_blocks)]
        self.blocks = nn.ModuleList(self._blocks)
        self.mu = nn.Parameter(torch.zeros(sum(shape), width))
        self.log_sigma = nn.Parameter(torch.zeros(sum(shape), width))
        self.heads = aspect_heads(width, shape)

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """f(z), and log |det J|."""
        log_det = z.new_zeros(z.shape[:-1])
        for block in self._blocks:
            z, change = block(z)
            log_det = log_det + change
        return z, log_det

    def inverse(self, u: Tensor) -> Tensor:
        for block in reversed(self._blocks):
            u = block.inverse(u)
        return u


def draw(mu: np.ndarray, sigma: np.ndarray, spread: float, rng: np.random.Generator) -> np.ndarray:
    """A point between the [attribute, width] Gaussians, which have equal weights."""
    deviation = np.sqrt(np.square(sigma / len(mu)).sum(0))
    return np.asarray(mu.mean(0) + deviation * rng.normal(0, spread, mu.shape[1]))


def refine(u: np.ndarray, mu: np.ndarray, sigma: np.ndarray, balance: bool = True) -> np.ndarray:
    """Follow du/ds = -0.5 (0.1 + 19.9 s) grad E from s = 1 to 0, where
    E = sum of l_i - sum over i != j of c_ij (l_i - l_j), and l_i is a log-density."""

    def slope(s: float, point: np.ndarray) -> np.ndarray:
        distance = (point - mu) / sigma
        density = (-0.5 * distance**2 - np.log(sigma)).mean(1)
        c = balance * np.where(density[:, None] - density > 8e-5, 0.3, 0.01)
        gradient = (1 - c.sum(1) + c.sum(0)) @ (-distance / sigma)
        return np.asarray(-0.5 * (0.1 + 19.9 * s) * gradient)

    return np.asarray(solve_ivp(slope, (1, 0), u, method="RK45", rtol=1e-3, atol=1e-3).y[:, -1])


class Prior(Autoencoder):
    """Map an autoencoder's space onto a Gaussian for each attribute, and decode between them."""

    Settings = PriorSettings
    decoding_settings = ("spread", "refine")

    def build(self) -> None:
        super().build()
        self.flow = Flow(self.settings, self.grid.shape)

    def fit(self, corpus: Corpus, session: Session) -> Stats:
        stats = self.fit_autoencoder(corpus, session)
        with torch.no_grad():
            codes = self.codes_of(corpus.texts)
        return stats | {"flow_loss": self.fit_flow(codes, corpus, session)["loss"]}

    def fit_flow(self, codes: Tensor, corpus: Corpus, session: Session) -> Stats:
        ids, aspects = self.attribute_ids(corpus.combinations), len(self.grid.aspects)
        # An example is one label of one text, so that a batch can hold a single attribute.
        carriers = [(ids.flatten() == a).nonzero()[:, 0].tolist() for a in range(len(self.flow.mu))]
        names = ("learning_rate", "epochs", "max_updates", "batch_size")
        values = {name: getattr(self.settings, f"flow_{name}") for name in names}
        settings = LoopSettings(**values, precision="float32")

        def epoch(rng: np.random.Generator) -> list[Rows]:
            batches = [b for rows in carriers for b in shuffled(rows, settings.batch_size, rng)]
            return [batches[i] for i in rng.permutation(len(batches))]

        def loss(update: Update) -> Tensor:
            row, aspect = divmod(update.rows[0], aspects)
            z = codes[[example // aspects for example in update.rows]]
            u, log_det = self.flow(z + NOISE * torch.randn_like(z) * (update.rng.random() < 0.2))
            attribute = ids[row, aspect]
            gaussian = torch.distributions.Normal(
                self.flow.mu[attribute], self.flow.log_sigma[attribute].exp()
            )
            density = (gaussian.log_prob(u).sum(1) + log_det).mean() / z.shape[1]
            label = ids.new_full((len(u),), self.grid.indices(corpus.combinations[row])[aspect])
            total: Tensor = functional.cross_entropy(self.flow.heads[aspect](u), label) - density
            return total

        return optimise(self.flow, descend(loss), epoch, settings, session, stage="flow")

    def code_for(self, request: Request, rng: np.random.Generator) -> Tensor:
        ids = self.attribute_ids([request.combination])[0]
        mu, sigma = (
            t[ids].detach().cpu().numpy() for t in (self.flow.mu, self.flow.log_sigma.exp())
        )
        u = draw(mu, sigma, self.settings.spread, rng)
        if self.settings.refine:
            u = refine(u, mu, sigma)
        code = self.flow.inverse(self.flow.mu.new_tensor(u)).float()
        return code + code.new_tensor(rng.normal(0, NOISE, len(code)))
