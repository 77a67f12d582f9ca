"""All that is needed to open what earlier releases stored, and to find their jobs again.

The rest of the code knows only today's format. Everything here describes the past, so add to it
and never change it.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.hashing import digest, digest_files
from mctg.core.settings import Settings

FORMULA_GUARD_OF_VERSION_2 = "'"
"""What stood before a cell of a CSV that a spreadsheet would run."""

# Each group is the settings of one class in format version 1, which named a job after them all.
_SETTINGS_OF_VERSION_1 = [
    set(names.split())
    for names in (
        "max_tokens stop_at_end top_k top_p temperature repetition_penalty no_repeat_ngram "
        "precision openings samples texts_per_side",
        "learning_rate epochs max_updates batch_size warmup weight_decay clip validation precision",
        "model max_tokens learning_rate",
        "backbone max_tokens end_token",
        "micro_batch dropout",
        "meta_weight look_ahead second_order group_size clip_meta_gradient",
        "max_positions adapter_width rank head_dropout sparsity balance use_names strength "
        "strengths memory plausible ramp pacing best_of confidence",
        "contrast_weight rivals published_rivals",
        "prefix_length table_width",
        "attribute_length shared_length",
        "prompt_length in_place",
        "encoder latent_width prefix_length latent_dropout",
        "neighbours candidates iterations points",
        "flow_blocks flow_width flow_learning_rate flow_epochs flow_max_updates flow_batch_size "
        "spread refine",
        "width layers predictor_dropout own_embeddings candidates strength",
        "iterations step_size gamma kl_weight fusion",
        "shots endpoint endpoint_model timeout retries",
    )
]
_THIN_IN_VERSION_1 = 40


def naming_values(settings: Settings) -> dict[str, Any]:
    """The settings that count towards the name of a job. One at its default does not, so that
    adding a setting orphans no stored job, unless it is a plug-in's own or version 1 had it."""
    fields = type(settings).model_fields
    counted = {name for group in _SETTINGS_OF_VERSION_1 if group <= fields.keys() for name in group}
    counted |= settings.plug_in_fields() | settings.model_dump(exclude_defaults=True).keys()
    return settings.model_dump(mode="json", include=counted)


def training_corrections(
    method: str, held_out: Callable[[], int], special_tokens: object, counts_padding: bool
) -> Iterator[object]:
    """The faults that version 1 had on this very input. As part of a job's name they redo only
    the runs that were spoilt, where a new `version` would redo them all."""
    if method == "compose" and held_out() < _THIN_IN_VERSION_1:
        yield "cross-fitted guide"
    if special_tokens:
        yield special_tokens
    if counts_padding:
        yield "padding before the prefix"


def decoding_corrections(precision: str) -> list[object]:
    return ["centred logits"] if precision == "bfloat16" else []


def row_names_of_version_2(columns: Mapping[str, Sequence[Any]], marker: str) -> dict[str, int]:
    """A review named a row after all its cells. This has each row's number under that name, and
    under those that it had before a spreadsheet respelt its marker."""
    names = {}
    for spelling in ("True", "true", None):
        met: Counter[str] = Counter()
        for number, cells in enumerate(zip(*columns.values())):
            values = {name: str(getattr(cell, "value", cell)) for name, cell in zip(columns, cells)}
            values |= {marker: spelling} if spelling else {}
            content = digest({name: value for name, value in values.items() if value})
            names[f"{content}-{met[content]}"] = number
            met[content] += 1
    return names


def upgraded(stored: dict[str, Any], path: Path) -> dict[str, Any]:
    """The content of the JSON file `path`, in today's format."""
    if stored["format_version"] < 3 and stored["kind"] == "run":
        stored = stored | {"setups": stored.get("setups", {})}
    if stored["format_version"] > 1:
        return stored
    kind, added = stored["kind"], {}
    if kind in ("generator", "judge"):
        _check_order(stored, path)
    if kind == "generator":
        weights = [file for file in [path.with_name("weights.safetensors")] if file.is_file()]
        added["digests"] = {file.name: digest_files([file]) for file in weights}
        if stored["method"] == "cat-prompt":
            stored["settings"].setdefault("in_place", False)
    if kind == "run":
        added = {"scorers": {}, "revisions": _revisions(stored, path.parent)}
        for cell in stored["cells"]:
            cell.setdefault("scorers", {})
    return {"key_order": {}, "digests": {}} | added | stored


def _check_order(manifest: dict[str, Any], path: Path) -> None:
    """Version 1 has only the order of its keys to go by. It was written with `format_version`
    first and `kind` second, which gives away a tool that has sorted them."""
    reordered = list(manifest)[:2] != ["format_version", "kind"]
    if reordered and "key_order" not in manifest and len(manifest["aspects"]) > 1:
        example = json.dumps({"aspects": list(manifest["aspects"])}, ensure_ascii=False)
        raise MctgError(
            f"The keys of {path} have been reordered, so the order of its field aspects is not "
            f'known. Restore the file, or add "key_order": {example} to it, with the aspects in '
            "the order that they had in training, as a generator's README.md lists them."
        )


def _revisions(run: dict[str, Any], folder: Path) -> dict[str, str]:
    """Version 1 has the revision of a hub model only where that model is used."""
    refs = [run["scoring"]["perplexity_model"]]
    refs += [ref for method in run["methods"].values() for ref in method.get("models", {}).values()]
    for dataset in run["datasets"].values():
        try:
            judge = folder / "jobs" / dataset["judge_job"] / "judge" / "manifest.json"
            refs.append(json.loads(judge.read_bytes())["model"])
        except (OSError, ValueError):  # The judge was given, or has been deleted.
            continue
    return {ref["name"]: ref["revision"] for ref in refs if not Path(ref["name"]).is_absolute()}
