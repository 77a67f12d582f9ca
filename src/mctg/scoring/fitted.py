"""Keep what a scorer has learnt in a folder."""

from pathlib import Path
from typing import Any

from mctg.core.storage import json_lines, read_json_lines, write_text
from mctg.lm.loading import WEIGHTS, load_tensors, save_tensors
from mctg.scoring.contract import Scorer

_STATE = "state.json"


def save_fit(scorer: Scorer[Any], folder: Path) -> None:
    save_tensors(folder / WEIGHTS, scorer.tensors)
    write_text(folder / _STATE, json_lines([scorer.state]))


def restore_fit(scorer: Scorer[Any], folder: Path) -> None:
    scorer.tensors = load_tensors(folder / WEIGHTS)
    [scorer.state] = read_json_lines(folder / _STATE)
