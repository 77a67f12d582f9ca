"""Dis-Lens, a distributional lens for multi-aspect control (Gu et al., 2022)."""

from collections.abc import Sequence

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from mctg.data.corpus import Corpus
from mctg.lm.sampler import Request
from mctg.methods.autoencoder import NOISE, Autoencoder, AutoencoderSettings
from mctg.training.classifier import labels_of
from mctg.training.loop import Session, Stats


class DisLensSettings(AutoencoderSettings):
    neighbours: int = Field(200, ge=1, description="nearest codes of each attribute")
    candidates: int = Field(1000, ge=1, description="starting points that are refined")
    iterations: int = Field(15, ge=0)
    points: int = Field(10, ge=1, description="cheapest points that texts are decoded from")


def neighbourhood(points: Tensor, cloud: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """N(c), the mean of the `count` codes nearest each point, and their mean squared distance."""
    means, costs = [], []
    for part in points.split(max(1, 2**24 // len(cloud))):
        distances = torch.cdist(part, cloud)
        nearest, ids = distances.topk(min(count, len(cloud)), largest=False)
        means.append(torch.zeros_like(distances).scatter_(1, ids, 1 / ids.shape[1]) @ cloud)
        costs.append(nearest.square().mean(1))
    return torch.cat(means), torch.cat(costs)


def intersect(
    clouds: Sequence[Tensor], weights: Sequence[float], settings: DisLensSettings
) -> Tensor:
    """Points that lie near every one of `clouds`."""

    def means(points: Tensor, sets: Sequence[Tensor]) -> list[Tensor]:
        return [neighbourhood(points, cloud, settings.neighbours)[0] for cloud in sets]

    def cheapest(points: Tensor, count: int) -> Tensor:
        costs = torch.stack([neighbourhood(points, c, settings.neighbours)[1] for c in clouds])
        return points[costs.mean(0).argsort(stable=True)[:count]]

    starts = [
        torch.stack([cloud, *means(cloud, [*clouds[:i], *clouds[i + 1 :]])]).mean(0)
        for i, cloud in enumerate(clouds)
    ]
    points = cheapest(torch.cat(starts), settings.candidates)
    shares = points.new_tensor(weights) / sum(weights)
    for _ in range(settings.iterations):
        points = torch.stack(means(points, clouds), -1) @ shares
    return cheapest(points, settings.points)


class DisLens(Autoencoder):
    """Decode points of an autoencoder's space where the attributes' codes meet."""

    Settings = DisLensSettings
    decoding_settings = ("neighbours", "candidates", "iterations", "points")
    codes: Tensor
    labels: Tensor

    def build(self) -> None:
        super().build()
        self.register_buffer("codes", torch.zeros(0, self.settings.latent_width))
        self.register_buffer("labels", torch.zeros(0, len(self.grid.aspects), dtype=torch.long))
        self._found: dict[object, Tensor] = {}

    def fit(self, corpus: Corpus, session: Session) -> Stats:
        stats = self.fit_autoencoder(corpus, session)
        with torch.no_grad():
            self.codes = self.codes_of(corpus.texts)
        self.labels = labels_of(corpus, self.backbone.device)
        return stats

    def code_for(self, request: Request, rng: np.random.Generator) -> Tensor:
        key = (request.combination, self.settings)
        if key not in self._found:
            wanted = self.grid.indices(request.combination)
            clouds = [self.codes[column == i] for column, i in zip(self.labels.T, wanted)]
            self._found[key] = intersect(clouds, [1.0] * len(clouds), self.settings)
        point = self._found[key][rng.integers(len(self._found[key]))]
        return point + point.new_tensor(rng.normal(0, NOISE, len(point)))
