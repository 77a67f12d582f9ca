"""The model card that is saved with a generator."""

import json
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

CARD = "README.md"


def model_card(manifest: Mapping[str, Any]) -> str:
    """Users' names appear only as JSON in indented code blocks, where nothing is markup."""

    def block(*names: str) -> str:
        text = json.dumps({name: manifest[name] for name in names}, indent=2, ensure_ascii=False)
        return "\n".join(f"    {line}" for line in text.splitlines())

    backbone = manifest["models"]["backbone"]["name"]
    base_model = "" if Path(backbone).is_absolute() else f"base_model: {json.dumps(backbone)}\n"
    combinations = math.prod(map(len, manifest["aspects"].values()))
    return f"""---
library_name: mctg
pipeline_tag: text-generation
tags: [controllable-text-generation]
{base_model}---

# An mctg generator

It writes text with a chosen attribute for each aspect. It was trained on
{manifest["training"]["texts"]:,} texts from {len(manifest["seen"])} of {combinations} combinations.

{block("method", "aspects")}

## Use

Give this folder's path, or its hub id:

    mctg generate FOLDER --all -n 2

## Limits

Control is not guaranteed, least of all for combinations that had no training text; `manifest.json`
lists those that had. The texts are model-written, may be false or offensive, and may repeat
training text. This folder holds only what was trained, and needs the models named below.

## Training

{block("models", "settings", "training")}
"""


def aspects_on_card(folder: Path) -> dict[str, Any]:
    """The aspects in the order in which the model card lists them; none if it does not."""
    try:
        block = re.findall(r"(?ms)^    {.*?^    }", (folder / CARD).read_text(encoding="utf-8"))[0]
        return dict(json.loads(block)["aspects"])
    except (OSError, LookupError, ValueError):
        return {}
