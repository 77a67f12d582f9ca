"""`mctg.judge`, `mctg.load_judge` and `mctg.score`."""

from pathlib import Path
from typing import Any

from mctg.core.hashing import digest
from mctg.core.naming import naming_values
from mctg.core.presets import Overrides, Preset
from mctg.core.progress import log
from mctg.core.storage import PathLike, check_new_folder, remove
from mctg.data.dataset import as_dataset
from mctg.data.generated import read_generated
from mctg.lm.backbone import Backbone
from mctg.lm.loading import ModelRef
from mctg.scoring.intervals import accuracy_intervals
from mctg.scoring.judge import Judge, JudgeFolder, train_judge
from mctg.scoring.measures import measure
from mctg.scoring.scorer import score_texts
from mctg.training.loop import Session


def judge(
    data: Any,
    out: PathLike,
    *,
    preset: str = "small",
    options: Overrides | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Judge:
    """Train a judge on a data set's judge text, measure it on a held-out part, and save it."""
    folder = Path(out).resolve()
    check_new_folder(folder)
    layers = Preset.load(preset, options)
    layers.check_used([], [])
    dataset = as_dataset(data)
    if warning := dataset.overlap_warning():
        log.warning(warning)
    corpus, settings = dataset.judge_text, layers.judge
    model = ModelRef.resolve(settings.model)
    key = digest(corpus.digest, model.revision, naming_values(settings), seed)
    checkpoints = folder.with_name(f".{folder.name}.checkpoints-{key}")
    train_judge(corpus, model, settings, Session(seed, checkpoints), device, folder)
    remove(checkpoints)
    return load_judge(folder, device=device)


def load_judge(folder: PathLike, *, device: str = "auto") -> Judge:
    """A judge that mctg saved, or one data set's folder of the paper's published classifiers."""
    return JudgeFolder.open(Path(folder)).load(device)


def score(
    texts: Any,
    judge: Judge | PathLike | None = None,
    *,
    text: str | None = None,
    perplexity_model: str | None = None,
    preset: str = "small",
    device: str = "auto",
) -> dict[str, Any]:
    """Measure texts from any tool: a table file, a frame or a list of records.

    Each has its text under `text` or `review` (or the key that `text` names) and a key for each
    aspect. Without a judge, the accuracies are None and have no intervals.
    """
    if judge is not None and not isinstance(judge, Judge):
        judge = load_judge(judge, device=device)
    rows, attributes = read_generated(texts, judge.grid if judge else None, text)
    scorer = Backbone(perplexity_model or Preset.load(preset).perplexity.model, device)
    scored = score_texts(rows, attributes, judge, scorer)
    scores = measure(scored)
    del scores["copy_rate"]
    if scores["accuracy"] is not None:
        scores |= accuracy_intervals({("", 0): scored}, scores)
    about = {"perplexity_model": scorer.ref.name, "judge": dict(judge.about) if judge else None}
    return scores | about
