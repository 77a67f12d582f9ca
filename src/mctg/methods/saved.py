"""What a generator's folder holds beside its weights: a model card, and a claim to trust."""

import hashlib
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs

from mctg.core.errors import MctgError
from mctg.core.manifests import read_manifest
from mctg.core.progress import log
from mctg.methods.registry import MethodRef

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


def remember_as_own(folder: Path) -> None:
    if _risk(manifest := read_manifest(folder, "generator")):
        try:
            _record(manifest).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _record(manifest).touch()
        except OSError as error:
            log.warning(f"Cannot record this generator as yours ({error}), so it needs --trust.")


def check_trusted(folder: Path, manifest: Mapping[str, Any]) -> None:
    if (risk := _risk(manifest)) and not _record(manifest).is_file():
        raise MctgError(
            f"The generator {folder} would {risk}. It was not saved by you on this machine, or it "
            "has changed since. Pass --trust if you trust its author."
        )


def check_code(folder: Path, manifest: Mapping[str, Any], method: MethodRef, trust: bool) -> None:
    """Weights mean nothing under other code than trained them. The files may have moved."""
    stored, now = manifest.get("code", {}), set(method.code.values())
    if edited := [Path(path).name for path, digest in stored.items() if digest not in now]:
        said = f"{', '.join(edited)} has changed since {folder} was trained"
        if not trust:
            raise MctgError(
                f"{said}. Restore it or train again. If the change leaves the weights' meaning as "
                "it was, pass --trust."
            )
        log.warning(f"{said}, so its texts may be wrong.")


def _record(manifest: Mapping[str, Any]) -> Path:
    """Anyone can write a manifest that names code to run. So the digest of each that is saved here
    is kept in the user's own state folder, where a sender of generators cannot put it."""
    name = hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()
    return platformdirs.user_state_path("mctg", appauthor=False) / "trusted" / name


def _risk(manifest: Mapping[str, Any]) -> str:
    """What a generator would do beyond computing with its weights."""
    risks = []
    if not (method := MethodRef(manifest["method"])).built_in:
        risks.append(f"run the code in {method.location}")
    settings = manifest["settings"]
    if endpoint := settings.get("endpoint"):
        risks.append(f"send your API key and texts to {endpoint}")
    elif method.built_in and (model := settings.get("model")):
        risks.append(f"send your API key and texts to {model}")
    return " and ".join(risks)
