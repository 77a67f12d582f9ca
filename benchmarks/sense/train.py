"""Fit the head with which `natural` sees sense, and test it leaving each corpus out in turn.

    python benchmarks/sense/train.py DATA... --published FOLDER

verdicts.jsonl.gz has a language model's blind grades of texts from write.py, of generated texts
that the paper's authors publish, and of model-written pairs of a sensible and a senseless text.
A grade answers the reader's question of sense, from 1 (clearly no) to 4 (clearly yes). The file has
only a digest of each text that is not ours, so name the data sets that hold those.
"""

import argparse
import gzip
import json
import runpy
import zlib
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import torch
from sklearn.metrics import roc_auc_score
from transformers import AutoTokenizer

import mctg
from mctg.core.hashing import digest
from mctg.core.storage import json_lines, read_json_lines
from mctg.lm.models import save_tensors
from mctg.scoring.contract import Texts
from mctg.scoring.natural import scorer, states
from mctg.scoring.natural.corruptions import Corruptions
from mctg.training.classifier import Encoder

HERE = Path(__file__).parent
JUNK = runpy.run_path(str(HERE / "junk.py"))
REAL, RIDGE, TOKENS = "real text", 3000, 64


def line(text: str) -> str:
    return " ".join(text.split())


def not_ours(datasets: Sequence[mctg.Dataset], published: Path) -> dict[str, str]:
    """By digest. Real texts were rated as write.py cuts them."""
    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2")
    real = [text for d in datasets for text in (*d.generator_text.texts, *d.judge_text.texts)]
    cut = tokenizer.batch_decode([ids[:TOKENS] for ids in tokenizer(real, verbose=False).input_ids])
    theirs = [row["text"] for file in published.glob("*.jsonl") for row in read_json_lines(file)]
    return {digest(text): text for text in map(line, [*real, *cut, *theirs])}


def rated(known: Mapping[str, str]) -> list[dict]:
    with gzip.open(HERE / "verdicts.jsonl.gz", "rt", encoding="utf-8") as file:
        rows = list(map(json.loads, file))
    return [{"text": row.get("text") or known[row["digest"]], **row} for row in rows]


def spoilt(rows: Sequence[dict]) -> list[dict]:
    """The writers seldom lose words or splice texts, so some real ones are spoilt in that way."""
    made = []
    for name in dict.fromkeys(row["data"] for row in rows):
        real = [row["text"] for row in rows if (row["data"], row["writer"]) == (name, REAL)]
        corruptions, kinds = Corruptions(real, seed=0), cycle(("thinned", "thinned", "spliced"))
        texts = (corruptions.spoil(text, kind) for text, kind in zip(real[:120], kinds))
        made += [{"data": name, "text": text, "grades": [1]} for text in texts if text]
    return made


class ReadOnce:
    """`read_states` with a memory, since every fold reads the same texts."""

    def __init__(self) -> None:
        self.known: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}

    def __call__(self, encoder: Encoder, lines: Sequence[str]) -> states.States:
        if new := [one for one in dict.fromkeys(lines) if one not in self.known]:
            found = states.read_states(encoder, new)
            self.known |= zip(new, zip(found.means, found.form))
        return states.States(*map(torch.stack, zip(*map(self.known.__getitem__, lines))))


def fit_head(rows: Sequence[dict], means: torch.Tensor) -> torch.Tensor:
    """Ridge regression within each corpus, so that it has no reason to learn what one is about."""
    grades = torch.tensor([fmean(row["grades"]) for row in rows])
    x, y = means.clone(), (grades > 2.5) + grades / 3
    for name in {row["data"] for row in rows}:
        own = torch.tensor([row["data"] == name for row in rows])
        x[own], y[own] = x[own] - x[own].mean(0), y[own] - y[own].mean()
    deviation = x.std(0)
    x /= deviation
    # The limit is set on real texts, and a long text's mean state is the less noisy.
    weights = [
        (3 if row.get("writer") == REAL else 1) * (row["tokens"] / 25) ** 0.5 for row in rows
    ]
    weighted = x.T * torch.tensor(weights)
    return (
        torch.linalg.solve(weighted @ x + RIDGE * torch.eye(x.shape[1]), weighted @ y) / deviation
    )


def against_the_reader(dataset: mctg.Dataset, rows: Sequence[dict], scores: torch.Tensor) -> dict:
    """The scorer is fitted on real texts that were not rated. A text's first grade counts.
    Half of the rated texts served to choose the settings, so only the other half is reported."""
    texts, real = [row["text"] for row in rows], dataset.judge_text
    real = real if len(real) > 1000 else dataset.corpus
    starts = {text[:100] for text in texts}
    apart = (i for i, text in enumerate(real.texts) if line(text)[:100] not in starts)
    natural = JUNK["fitted"](real.take(apart))
    reported = [i for i, text in enumerate(texts) if zlib.crc32(text.encode()) % 2]
    rows, texts = ([every[i] for i in reported] for every in (rows, texts))
    passed = natural.score(Texts(texts, [()] * len(texts)))["natural"]
    sense = [row["grades"][0] > 2 for row in rows]
    writers = {row["writer"]: [] for row in rows}
    for row, *verdicts in zip(rows, sense, passed):
        writers[row["writer"]].append(verdicts)
    twice = [row["grades"] for row in rows if len(row["grades"]) > 1]
    junk = JUNK["spoilt"](dataset.generator_text) | JUNK["keywords"](dataset.generator_text)
    return {
        "data": dataset.name,
        "texts": len(rows),
        "agreement": fmean(a == b for a, b in zip(sense, passed)),
        "readers_agree": fmean((grades[0] > 2) == (grades[1] > 2) for grades in twice),
        "senseless": sense.count(False),
        "senseless_passed": fmean(b for a, b in zip(sense, passed) if not a),
        "area_under_curve": roc_auc_score(sense, scores[reported]),
        "writers": {
            writer: dict(zip(("reader", "natural"), map(fmean, zip(*verdicts))))
            for writer, verdicts in writers.items()
        },
        "junk": {kind: JUNK["share"](natural, some) for kind, some in junk.items()},
    }


def main(arguments: Sequence[str] | None = None, read: ReadOnce | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="+")
    parser.add_argument("--published", type=Path, required=True)
    given, read = parser.parse_args(arguments), read or ReadOnce()
    groups = {"cebab": "source_review"}
    datasets = [mctg.load(path, group=groups.get(Path(path).stem)) for path in given.data]
    rows = rated(not_ours(datasets, given.published))
    rows += spoilt(rows)
    encoder = Encoder.pretrained(states.SENSE_MODEL, 512, "auto")
    lines, lengths = states.cut(encoder, [row["text"] for row in rows], TOKENS)
    rows = [row | {"tokens": tokens} for row, tokens in zip(rows, lengths)]
    means = read(encoder, lines).means
    head = {"head": fit_head(rows, means), "encoder": states.fingerprint(encoder)}
    save_tensors(states.SENSE_HEAD, head)
    results = []
    for dataset in datasets:
        own = torch.tensor([row["data"] == dataset.name for row in rows])
        others = fit_head([row for row in rows if row["data"] != dataset.name], means[~own])
        with patch.multiple(scorer, sense_head=lambda _, head=others: head, read_states=read):
            tested = [i for i in own.nonzero().flatten().tolist() if "writer" in rows[i]]
            scores = means[tested] @ others
            results.append(against_the_reader(dataset, [rows[i] for i in tested], scores))
        print(json.dumps(results[-1]), flush=True)
    (HERE.parent / "scores" / "sense.jsonl").write_text(json_lines(results))


if __name__ == "__main__":
    main()
