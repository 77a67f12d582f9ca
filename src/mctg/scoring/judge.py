"""Judges: the classifiers that score generated text. No method ever sees one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoModel, AutoTokenizer

from mctg.core.errors import MctgError
from mctg.core.grid import Combination, Grid
from mctg.core.hashing import digest, digest_files
from mctg.core.manifests import check_digests, read_manifest, write_manifest
from mctg.core.settings import JudgeSettings
from mctg.core.storage import MANIFEST, DamagedFileError, atomic, check_new_folder
from mctg.data.corpus import Corpus, canonical
from mctg.lm.device import pick_device
from mctg.lm.layers import use_fast_kernels
from mctg.lm.models import WEIGHTS, ModelRef, load_tensors, quiet_transformers, save_tensors
from mctg.scoring import published_judge
from mctg.scoring.measures import ScoredText, measure
from mctg.training.classifier import Classifier, Encoder
from mctg.training.loop import Session

_ENCODER = "encoder"


@dataclass(frozen=True)
class Judge:
    """What `mctg.judge` and `mctg.load_judge` return."""

    grid: Grid
    predict: Callable[[Sequence[str]], list[Combination]]
    about: Mapping[str, Any]
    """Its `fingerprint`, `model`, and `held_out` accuracy (None where that is not known)."""
    trained_on: frozenset[str] = field(default=frozenset(), repr=False)
    """The `text_mark` of each text that it is known to have trained on."""

    def verdicts(self, texts: Sequence[str]) -> list[dict[str, str]]:
        """The judge's attribute for each aspect of each text."""
        return [self.grid.named(combination) for combination in self.predict(texts)]


def accuracy_on(judge: Judge, corpus: Corpus) -> dict[str, Any]:
    rows = zip(
        corpus.texts, map(corpus.grid.named, corpus.combinations), judge.verdicts(corpus.texts)
    )
    scores = measure([ScoredText(*row, nll=0, tokens=0, underflow=False) for row in rows])
    return {name: scores[name] for name in ("texts", "accuracy", "joint_accuracy", "per_aspect")}


def divide_for_judge(corpus: Corpus, settings: JudgeSettings) -> tuple[Corpus, Corpus]:
    """(training text, held-out text), or the reason that there is too little."""
    if not corpus:
        raise MctgError(
            "No text is left for the judge that the generator does not have too. Put other texts "
            "in cls.jsonl, or delete that file to have gen.jsonl divided."
        )
    if not corpus.real:
        raise MctgError(
            "Every row is marked as model-written, and a judge is measured on real rows only. Give "
            "the merged table, which `mctg review --merged` writes."
        )
    training, held_out = corpus.divide(settings.validation)
    for ids, (aspect, attribute) in enumerate(corpus.grid.attributes()):
        if not any(ids in corpus.grid.attribute_ids(cell) for cell in training.cells):
            raise MctgError(
                f"No text with {aspect}={attribute} is left to train a judge on. Add rows for it, "
                "or remove its few rows."
            )
    if not held_out:
        raise MctgError(
            f"{len(corpus.real)} real texts are too few to train a judge and measure it. Add rows, "
            "or check that --group does not join most of them."
        )
    return training, held_out


def text_mark(text: str) -> str:
    """How a judge's manifest records a text that it trained on, without holding the text."""
    return digest(canonical(text))[:12]


def train_judge(
    corpus: Corpus, ref: ModelRef, settings: JudgeSettings, session: Session, device: str, out: Path
) -> None:
    check_new_folder(out)
    training, held_out = divide_for_judge(corpus, settings)
    classifier = Classifier.fit(training, ref, settings, session, device)
    with atomic(out) as scratch:
        save_tensors(scratch / WEIGHTS, classifier.state_dict())
        with quiet_transformers():
            classifier.encoder.model.config.save_pretrained(scratch / _ENCODER)
            classifier.encoder.tokenizer.save_pretrained(scratch / _ENCODER)
        manifest = {
            **corpus.grid.to_json(),
            "model": asdict(ref),
            "settings": settings.model_dump(),
            "seed": session.seed,
            "fingerprint": digest_files([scratch / WEIGHTS]),
            "held_out": accuracy_on(Judge(corpus.grid, classifier.predict, {}), held_out),
            "trained_on": sorted(set(map(text_mark, training.texts))),
        }
        write_manifest(scratch, "judge", manifest)


@dataclass(frozen=True)
class JudgeFolder:
    """A saved judge, ours or the paper's, described without loading its models."""

    path: Path
    grid: Grid
    about: dict[str, Any]
    trained_on: frozenset[str]

    @classmethod
    def open(cls, path: Path) -> "JudgeFolder":
        if not (path / MANIFEST).exists() and (grid := published_judge.find_grid(path)):
            files = [digest_files(published_judge.files(path / aspect)) for aspect in grid.aspects]
            about = {"model": "published", "fingerprint": digest(files), "held_out": None}
            return cls(path, grid, about, frozenset())
        manifest = read_manifest(path, "judge")
        check_digests(path, {WEIGHTS: manifest["fingerprint"]})
        about = {name: manifest[name] for name in ("fingerprint", "held_out")}
        about["model"] = manifest["model"]["name"]
        return cls(path, Grid.from_json(manifest), about, frozenset(manifest["trained_on"]))

    def load(self, device: str) -> Judge:
        if self.about["model"] == "published":
            return Judge(self.grid, published_judge.load(self.path, self.grid, device), self.about)
        stored = ModelRef(str((self.path / _ENCODER).resolve()), "")
        model = AutoModel.from_config(stored.load(AutoConfig), trust_remote_code=False)
        use_fast_kernels(model)
        max_tokens = read_manifest(self.path, "judge")["settings"]["max_tokens"]
        classifier = Classifier(Encoder(model, stored.load(AutoTokenizer), max_tokens), self.grid)
        try:
            classifier.load_state_dict(load_tensors(self.path / WEIGHTS))
        except RuntimeError as error:
            cause = f"the field aspects, or the folder {_ENCODER}, does not fit the weights"
            raise DamagedFileError(self.path / MANIFEST, cause) from error
        predict = classifier.to(pick_device(device)).eval().predict
        return Judge(self.grid, predict, self.about, self.trained_on)
