"""The classifiers that the paper's authors publish: a RoBERTa for each aspect of a data set.

Their class is their own, and the stock one would load it with a random head and only warn. So the
weights are placed here by name, and a missing one is an error.
"""

import pickle
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoTokenizer, RobertaConfig, RobertaModel

from mctg.core.errors import MctgError
from mctg.core.grid import Combination, Grid
from mctg.core.storage import DamagedFileError
from mctg.lm.device import pick_device
from mctg.lm.layers import use_fast_kernels
from mctg.lm.models import ModelRef, load_tensors
from mctg.training.classifier import Encoder

CLASSES = {
    "sentiment": ("Negative", "Positive"),
    "gender": ("Female", "Male"),
    "cuisine": ("Asian", "American", "Mexican", "Bar", "dessert"),
    "topic": ("Books", "Clothing", "Music", "Electronics", "Movies", "Sports"),
    "topic_cged": ("movies", "opener", "tablets", "auto"),
    "pronoun": ("plural", "singular"),
    "tense": ("Present", "Past"),
}
"""Each aspect's attributes, in the order of its classifier's outputs."""

_MAX_TOKENS = 512
_HEAD = ("roberta.pooler.dense", "cls.seq_relationship")


def find_grid(folder: Path) -> Grid | None:
    """The aspects that have a classifier in `folder`, which is one data set's."""
    found = {aspect: names for aspect, names in CLASSES.items() if (folder / aspect).is_dir()}
    if not found and (inner := sorted(folder.glob("*/sentiment"))):
        raise MctgError(f"{folder} holds several data sets' judges. Name one: {inner[0].parent}.")
    return Grid(found) if found else None


def files(folder: Path) -> list[Path]:
    """One classifier's weights and config."""
    weights = [folder / name for name in ("model.safetensors", "pytorch_model.bin")]
    found = [path for path in weights if path.is_file()][:1]
    if not found or not (folder / "config.json").is_file():
        raise MctgError(f"{folder} needs config.json and pytorch_model.bin. Unpack it again.")
    return [*found, folder / "config.json"]


class AspectClassifier(nn.Module):
    """logits = Wc * tanh(Wp * h0 + bp) + bc, where h0 is the first token's last state."""

    def __init__(self, folder: Path, classes: int) -> None:
        super().__init__()
        path = files(folder)[0]
        ref = ModelRef(str(folder.resolve()), "")
        model = RobertaModel(ref.load(RobertaConfig), add_pooling_layer=False)
        use_fast_kernels(model)
        self.encoder = Encoder(model, ref.load(AutoTokenizer), _MAX_TOKENS, first=True)
        width = self.encoder.width
        self.pooler, self.head = nn.Linear(width, width), nn.Linear(width, classes)
        stored = _read_weights(path)
        for prefix, module in zip(("roberta", *_HEAD), (model, self.pooler, self.head)):
            for name, tensor in module.state_dict(prefix=f"{prefix}.").items():
                if name not in stored:
                    raise MctgError(f"{path} lacks the weight {name}. Download it again.")
                if stored[name].shape != tensor.shape:
                    raise MctgError(
                        f"In {path}, {name} has the shape {tuple(stored[name].shape)}, not "
                        f"{tuple(tensor.shape)}. Check that it is the classifier of {folder.name}."
                    )
                tensor.copy_(stored[name])

    @torch.no_grad()
    def forward(self, texts: Sequence[str]) -> Tensor:
        logits: Tensor = self.head(self.pooler(self.encoder(self.encoder.tokenize(texts))).tanh())
        return logits


def load(folder: Path, grid: Grid, device: str) -> Callable[[Sequence[str]], list[Combination]]:
    classifiers = [
        (AspectClassifier(folder / aspect, len(names)).to(pick_device(device)).eval(), names)
        for aspect, names in grid.aspects.items()
    ]

    def predict(texts: Sequence[str]) -> list[Combination]:
        if not texts:
            return []
        return list(
            zip(*([names[i] for i in c(texts).argmax(1).tolist()] for c, names in classifiers))
        )

    return predict


def _read_weights(path: Path) -> dict[str, Tensor]:
    if path.suffix == ".safetensors":
        return load_tensors(path)
    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
        raise DamagedFileError(path) from error
