"""`mctg.judge`, `mctg.load_judge` and `mctg.score`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

from mctg.core.config import Config, Overrides
from mctg.core.errors import MctgError
from mctg.core.grid import Grid
from mctg.core.jobs import job_store, produce_folder
from mctg.core.progress import log
from mctg.core.storage import PathLike, cache_folder, check_new_folder
from mctg.data.corpus import Corpus, canonical
from mctg.data.dataset import Dataset, as_dataset, file_options
from mctg.data.formats.source import FileOptions
from mctg.data.generated_texts import read_beside, read_generated
from mctg.data.named.catalogue import JUDGE_FILE, judge_path, named
from mctg.data.reader import SAMPLE, is_layout, parts_of
from mctg.lm.models import ModelRef
from mctg.scoring.contract import Reference, Texts
from mctg.scoring.intervals import accuracy_intervals, quality_intervals
from mctg.scoring.jobs import FitScorer, TrainJudge
from mctg.scoring.judge import Judge, JudgeFolder, divide_for_judge, text_mark
from mctg.scoring.measures import ScoredText, balance, measure, variety
from mctg.scoring.natural.scorer import LEAST_TEXTS
from mctg.scoring.registry import ScorerRecipe, ScorerRef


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
    config = Config.load(preset, options)
    config.check_used([], [])
    config.name_other_steps(["judge"])
    dataset = as_dataset(data)
    if warning := dataset.overlap_warning():
        log.warning(warning)
    model = ModelRef.resolve(config.judge.model)
    job = TrainJudge(dataset.name, dataset.judge_text, model, config.judge, seed)
    divide_for_judge(job.corpus, job.settings)  # It refuses too little text.
    job.check(device)
    produce_folder(job, "judge", folder, device)
    return load_judge(folder, device=device)


def load_judge(folder: PathLike, *, device: str = "auto") -> Judge:
    """A judge that mctg saved, or the paper's classifiers of one data set, such as `paper-yelp`."""
    return JudgeFolder.open(judge_path(folder)).load(device)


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
    options: Overrides | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """Measure texts from any tool: a table file, a frame or a list of records.

    Each has its text under `text` or `review` (or the key that `text` names) and a key for each
    aspect. Without a judge, the accuracies are None and have no intervals. `reference` is real
    text, with or without labels, against which `natural` and copies are measured. In
    another language than English, `natural` reads with the encoder `judge_model`. Texts that the
    judge trained on are left out, and counted in `known_to_judge`.

    The arguments for reading are those of `mctg.load`. `aspects` limits the aspects that are
    judged. `reference` is read with them only if it cannot be read without.
    """
    if not isinstance(text, str | None):
        raise MctgError("`score` reads one column of text. Give --text once.")
    if judge is not None and not isinstance(judge, Judge):
        judge = load_judge(judge, device=device)
    if group or describe:
        log.warning("--group and --describe change no score: each text is judged on its own.")
    reading = file_options(sheet, encoding, delimiter, header, missing)
    aspects = [aspects] if isinstance(aspects, str) else aspects
    rows, attributes = read_generated(texts, judge.grid if judge else None, reading, text, aspects)
    given = len(rows)
    if judge:
        rows, attributes = _unknown_to(judge, rows, attributes)
    real = [] if reference is None else _real_texts(reference, reading, text)
    models = {"perplexity.model": perplexity_model, "judge.model": judge_model}
    config = Config.load(preset, options, models)
    config.check_used([], [])
    config.name_other_steps(["perplexity", "judge", "natural", "generation"])
    model = ModelRef.resolve(config.perplexity.model)
    # Whoever names a model may be offline, or have a language that the preset's cannot read.
    encoder = config.judge.model if judge_model or not perplexity_model else None
    # The detector must not learn from the very texts that it is to judge, if it can help it.
    own = set(map(canonical, rows))
    apart = [one for one in real if canonical(one) not in own]
    learnt, known = (
        _unlabelled(t) for t in (apart if len(set(apart)) >= LEAST_TEXTS else real, real)
    )
    encoder_ref = ModelRef.resolve(encoder) if real and encoder else None
    against = Reference(learnt, known, known, encoder_ref, model, config.generation().max_tokens)
    columns: dict[str, Any] = {"verdict": judge.verdicts(rows) if judge else [{} for _ in rows]}
    recipes = [ScorerRecipe(ScorerRef(name)) for name in ("perplexity", "copies", "duplicates")]
    natural = ScorerRecipe.resolve("natural", config)
    recipes += [natural] if real and natural.settings["enabled"] else []
    with job_store(_detectors() if natural in recipes else None) as store:
        for recipe in recipes:
            job = FitScorer.of(recipe.scorer.name, recipe, against)
            scorer = job.fitted(store, device)
            scorer.check()
            columns |= scorer.score(Texts(rows, [()] * len(rows)))
    sees_sense = columns.pop("sees_sense", None)
    found = zip(rows, attributes, *columns.values())
    scored = [ScoredText(one, asked, **dict(zip(columns, values))) for one, asked, *values in found]
    scores = measure(scored, balance(scored)) | {"variety": variety(rows), "sees_sense": sees_sense}
    if not real:
        del scores["copy_rate"]
    if scores["accuracy"] is not None:
        scores |= accuracy_intervals({("", 0): scored}, scores)
    scores |= quality_intervals({("", 0): scored}, scores)
    about = {"perplexity_model": model.name, "judge": dict(judge.about) if judge else None}
    return scores | about | {"known_to_judge": given - len(rows)}


def _detectors() -> Path | None:
    """Where fitted detectors are kept. Only their owner may look, as each holds the commonest words
    of its reference. A cache that is read-only, or another user's, keeps none."""
    folder = cache_folder() / "detectors"
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK | os.X_OK) else None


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
    in_two_files = path and is_layout(path) and JUDGE_FILE in parts_of(path)
    if isinstance(reference, Dataset) or in_two_files or named(path) or path == Path(SAMPLE):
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


def _unlabelled(texts: Sequence[str]) -> Corpus:
    return Corpus.build(Grid({}), texts, [()] * len(texts))
