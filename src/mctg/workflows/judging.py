"""`mctg.judge`, `mctg.load_judge` and `mctg.score`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

from mctg.core.errors import MctgError
from mctg.core.grid import Grid
from mctg.core.hashing import digest
from mctg.core.naming import naming_values
from mctg.core.presets import Overrides, Preset
from mctg.core.progress import log
from mctg.core.storage import PathLike, check_new_folder, checkpoints_for, remove
from mctg.data.corpus import Corpus, canonical
from mctg.data.dataset import Dataset, as_dataset, file_options
from mctg.data.files import JUDGE_FILE, is_bundle, parts_of
from mctg.data.generated import read_beside, read_generated
from mctg.data.similar import repeats_earlier
from mctg.data.source import FileOptions
from mctg.lm.backbone import Backbone
from mctg.lm.loading import ModelRef
from mctg.scoring.contract import Reference, Texts
from mctg.scoring.intervals import accuracy_intervals, quality_intervals
from mctg.scoring.judge import Judge, JudgeFolder, text_mark, train_judge
from mctg.scoring.measures import find_copies, measure, variety
from mctg.scoring.natural.scorer import LEAST_TEXTS, Natural, NaturalSettings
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
    checkpoints = checkpoints_for(folder, key)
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
    aspects: Sequence[str] = (),
    group: str | None = None,
    describe: Mapping[str, Mapping[str, str]] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    header: int | None = None,
    missing: Sequence[str] | None = None,
    reference: Any = None,
    perplexity_model: str | None = None,
    judge_model: str | None = None,
    preset: str = "small",
    device: str = "auto",
) -> dict[str, Any]:
    """Measure texts from any tool: a table file, a frame or a list of records.

    Each has its text under `text` or `review` (or the key that `text` names) and a key for each
    aspect. Without a judge, the accuracies are None and have no intervals. `reference` is real
    text, with or without labels, against which `natural` and copies are measured. `natural`
    reads with the perplexity model, and tunes the encoder `judge_model`. Texts that the judge
    trained on are left out, and counted in `known_to_judge`.

    The arguments for reading are those of `mctg.load`. `aspects` limits the aspects that are
    judged. `reference` is read with them only if it cannot be read without.
    """
    if judge is not None and not isinstance(judge, Judge):
        judge = load_judge(judge, device=device)
    if group or describe:
        log.warning("--group and --describe change no score: each text is judged on its own.")
    options = file_options(sheet, encoding, delimiter, header, missing)
    aspects = [aspects] if isinstance(aspects, str) else aspects
    rows, attributes = read_generated(texts, judge.grid if judge else None, options, text, aspects)
    given = len(rows)
    if judge:
        rows, attributes = _unknown_to(judge, rows, attributes)
    real = [] if reference is None else _real_texts(reference, options, text)
    layers = Preset.load(preset)
    scorer = Backbone(perplexity_model or layers.perplexity.model, device)
    # Whoever names a model may be offline, or have a language that the preset's cannot read.
    encoder = judge_model or (None if perplexity_model else layers.judge.model)
    natural = _natural(rows, real, scorer, encoder, layers) if real else [None] * len(rows)
    copies = find_copies(rows, real) if real else [None] * len(rows)
    found = zip(
        score_texts(rows, attributes, judge, scorer), copies, natural, repeats_earlier(rows)
    )
    scored = [replace(one, copy=c, natural=n, duplicate=d) for one, c, n, d in found]
    scores = measure(scored) | {"variety": variety(rows)}
    if not real:
        del scores["copy_rate"]
    if scores["accuracy"] is not None:
        scores |= accuracy_intervals({("", 0): scored}, scores)
    scores |= quality_intervals({("", 0): scored}, scores)
    about = {"perplexity_model": scorer.ref.name, "judge": dict(judge.about) if judge else None}
    return scores | about | {"known_to_judge": given - len(rows)}


def _unknown_to(
    judge: Judge, texts: list[str], attributes: list[dict[str, str]]
) -> tuple[list[str], list[dict[str, str]]]:
    """A judge knows the labels of the texts that it trained on, so those measure nothing."""
    fresh = [text_mark(text) not in judge.trained_on for text in texts]
    if not any(fresh):
        raise MctgError("The judge trained on every one of these texts. Give it other texts.")
    if not all(fresh):
        log.warning(f"Left out {fresh.count(False)} text(s) that the judge trained on.")
    return list(compress(texts, fresh)), list(compress(attributes, fresh))


def _real_texts(reference: Any, options: FileOptions, text: str | None) -> list[str]:
    """The texts of a data set, or of a table that need have no labels."""
    path = Path(reference) if isinstance(reference, str | os.PathLike) else None
    if isinstance(reference, Dataset) or (
        path and (reference == "sample" or (is_bundle(path) and JUDGE_FILE in parts_of(path)))
    ):
        dataset = as_dataset(reference)
        texts = [*dataset.generator_text.real.texts, *dataset.judge_text.real.texts]
    else:
        found = read_beside(reference, None, options, text, real=True)[0]
        texts = [one for one in found if one.strip()]
    if len(set(texts)) < LEAST_TEXTS:
        raise MctgError(
            f"The reference has {len(set(texts))} different real text(s), too few to learn what is "
            f"natural. Give at least {LEAST_TEXTS}, and a few hundred if you can."
        )
    return texts


def _natural(
    texts: Sequence[str], real: Sequence[str], model: Backbone, encoder: str | None, preset: Preset
) -> Any:
    if encoder is None:
        log.warning(
            "With --perplexity-model alone, natural has no encoder and lets more junk pass. Name "
            f"one with --judge-model, such as {preset.judge.model}."
        )
    # The detector must not learn from the very texts that it is to judge, if it can help it.
    scored = set(map(canonical, texts))
    apart = [text for text in real if canonical(text) not in scored]
    kept = apart if len(set(apart)) >= LEAST_TEXTS else real
    corpus = Corpus.build(Grid({}), kept, [()] * len(kept))
    models = ModelRef.resolve(encoder) if encoder else None, model.ref
    against = Reference(corpus, corpus, corpus, *models, preset.generation().max_tokens)
    scorer = Natural(
        NaturalSettings.parse(preset.section("natural"), "natural"), against, str(model.device)
    )
    scorer.model = model
    scorer.fit()
    return scorer.score(Texts(texts, [()] * len(texts)))["natural"]
