"""The commands `judge` and `score`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import mctg
from mctg.cli.options import (
    Data,
    DataFlags,
    Device,
    Json,
    Options,
    PresetName,
    Seed,
    SettingFlags,
    parse_options,
)
from mctg.cli.output import print_json, print_table, say
from mctg.reporting.table import ReportTable, number, percent


def judge(
    data: Data,
    *,
    out: Annotated[Path, Option(help="A new folder for the judge.")],
    preset: PresetName = "small",
    seed: Seed = 0,
    device: Device = "auto",
    as_json: Json = False,
    reading: DataFlags,
    tuning: SettingFlags,
) -> None:
    """Train the classifier that scores generated text, and report its own accuracy."""
    dataset, options = reading.load(data), tuning.overrides()
    about = mctg.judge(dataset, out, preset=preset, options=options, seed=seed, device=device).about
    held_out = about["held_out"]
    if as_json:
        print_json({"out": str(out), **about, **held_out})
        return
    aspects = ", ".join(f"{aspect} {value:.1%}" for aspect, value in held_out["per_aspect"].items())
    say(f"Saved judge {about['fingerprint']} in {out}.")
    say(f"Accuracy on {held_out['texts']} held-out texts: {held_out['accuracy']:.1%} ({aspects}).")


def score(
    file: Annotated[Path, Argument(help="Texts, each with a key for every aspect.")],
    *,
    judge: Annotated[Path | None, Option(help="A saved judge, or the paper's classifiers.")] = None,
    reference: Annotated[
        str | None, Option(metavar="DATA", help="Real text, for naturalness and copies.")
    ] = None,
    perplexity_model: Annotated[str | None, Option(help="Instead of the preset's.")] = None,
    judge_model: Annotated[
        str | None, Option(help="The encoder of `natural`, for text that is not English.")
    ] = None,
    preset: PresetName = "small",
    option: Options = None,
    device: Device = "auto",
    as_json: Json = False,
    reading: DataFlags,
) -> None:
    """Score texts from any tool."""
    scores = mctg.score(
        file,
        judge,
        reference=reference,
        perplexity_model=perplexity_model,
        judge_model=judge_model,
        preset=preset,
        options=parse_options(option),
        device=device,
        **reading.arguments(),
    )
    if as_json:
        print_json(scores)
        return
    held_out = (scores["judge"] or {}).get("held_out") or {}
    rows = [
        *(
            [f"{name.capitalize()}, %", percent(scores[name], scores[f"{name}_interval"])]
            for name in ("usable", "natural")
            if scores[name] is not None
        ),
        ["Accuracy, %", percent(scores["accuracy"], scores.get("accuracy_interval"))],
        *(
            [f"  {aspect}", percent(value, scores["per_aspect_interval"][aspect])]
            for aspect, value in scores["per_aspect"].items()
        ),
        [
            "Joint accuracy, %",
            percent(scores["joint_accuracy"], scores.get("joint_accuracy_interval")),
        ],
        ["The judge's own accuracy, %", percent(held_out.get("accuracy"))],
        [f"Perplexity ({scores['perplexity_skipped']} skipped)", number(scores["perplexity"], 2)],
        ["Corpus perplexity", number(scores["corpus_perplexity"], 2)],
        ["Dist-3", number(scores["dist3"], 3)],
        ["Variety, %", percent(scores["variety"])],
        ["Near-duplicates, %", percent(scores["duplicate_rate"])],
        ["Mean words", number(scores["mean_words"])],
    ]
    caption = (
        "Brackets hold a 95% interval for sampling noise."
        if judge
        else "Pass --judge for accuracy."
    )
    if scores["known_to_judge"]:
        caption += f" {scores['known_to_judge']} more are left out: the judge trained on them."
    if reference is None:
        caption += " Pass --reference for naturalness."
    print_table(
        ReportTable(f"{scores['texts']} texts", ["Measure", "Value"], rows, caption=caption)
    )
