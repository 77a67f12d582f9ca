"""What the rows that `mctg fill` wrote are worth, beside oversampling.

    python benchmarks/fill_worth.py sgd LABEL=FILE [LABEL=FILE ...]

`sgd` comes from holes.py, and each FILE from `mctg fill sgd/table.jsonl`. The probes are tested
on the judge's real texts of the holes, which `fill` never saw.
"""

import json
import sys

import mctg
from mctg.core.config import Config
from mctg.data.corpus import Corpus
from mctg.filling.rehearsal import oversampled
from mctg.lm.models import ModelRef
from mctg.scoring.contract import Reference
from mctg.scoring.intervals import worth
from mctg.scoring.registry import ScorerRecipe
from mctg.scoring.worth import drawn

if __name__ == "__main__":
    data, preset = mctg.load(sys.argv[1]), Config.load("modern")
    [split] = mctg.splits(data, "hold-out")
    seen, withheld = data.corpus.only(split.seen), data.corpus.only(split.unseen)
    encoder, tokens = ModelRef.resolve(preset.judge.model), preset.generation().max_tokens
    reference = Reference(data.judge_text, seen, withheld, encoder, None, tokens)
    scorer = ScorerRecipe.resolve("worth", preset).build(reference, "cpu")
    scorer.fit()

    def report(label: str, added: Corpus, counts: dict) -> None:
        found = worth({("", 0): scorer.gains(added, drawn(withheld, counts))})
        print(json.dumps({"writer": label, **found}), flush=True)

    for label, _, path in (argument.partition("=") for argument in sys.argv[2:]):
        rows = mctg.load(path, text="text", aspects=list(data.grid.aspects)).corpus
        written = Corpus.build(data.grid, rows.texts, rows.combinations)
        report(label, written, written.counts)
    report("oversampling", oversampled(seen, written.counts, seed=0), written.counts)
