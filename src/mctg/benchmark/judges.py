"""The judges of a run: a new one, a saved one, and those that stand beside it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mctg.core.config import Config
from mctg.core.errors import MctgError
from mctg.core.settings import JudgeSettings
from mctg.core.storage import MANIFEST
from mctg.data.dataset import Dataset
from mctg.data.named.catalogue import judge_path
from mctg.lm.models import ModelRef
from mctg.scoring.jobs import MeasureJudge, TrainJudge
from mctg.scoring.judge import JudgeFolder, divide_for_judge, text_mark
from mctg.scoring.published_judge import find_grid


@dataclass(frozen=True)
class PlannedJudge:
    job: TrainJudge | MeasureJudge
    marks: frozenset[str]
    """Those of the texts that it trains on."""


def new_judge(dataset: Dataset, settings: JudgeSettings, model: ModelRef) -> PlannedJudge:
    text = dataset.judge_text
    marks = frozenset(map(text_mark, divide_for_judge(text, settings)[0].texts))
    return PlannedJudge(TrainJudge(dataset.name, text, model, settings), marks)


def saved_judge(dataset: Dataset, given: Path) -> PlannedJudge:
    folder, text = JudgeFolder.open(_folder_for(dataset, given)), dataset.judge_text.real
    for aspect, attribute in dataset.grid.attributes():
        if attribute not in folder.grid.aspects.get(aspect, ()):
            raise MctgError(
                f"The judge in {folder.path} does not know {aspect}={attribute}. Give one "
                f"that was trained for {dataset.name}, or leave --judge out."
            )
    fresh = (i for i, row in enumerate(text.texts) if text_mark(row) not in folder.trained_on)
    return PlannedJudge(MeasureJudge(dataset.name, text.take(fresh), folder), folder.trained_on)


def other_judge(
    dataset: Dataset, label: str, source: str, config: Config, resolve: Callable[[str], ModelRef]
) -> PlannedJudge:
    """`source` is a saved judge, or a pretrained encoder to train as the main judge is."""
    path = _folder_for(dataset, judge_path(source, [dataset.name]))
    if path.is_dir() and ((path / MANIFEST).exists() or find_grid(path)):
        if stray := config.section(label):
            raise MctgError(f"{label} is a saved judge, so {label}.{min(stray)} has no effect.")
        return saved_judge(dataset, path)
    values = config.section("judge") | config.section(label) | {"model": source}
    return new_judge(dataset, JudgeSettings.parse(values, label), resolve(source))


def _folder_for(dataset: Dataset, given: Path) -> Path:
    return given / dataset.name if (given / dataset.name).is_dir() else given
