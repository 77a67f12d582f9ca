"""Job names that do not depend on where the fixtures lie, which a model's path would make them.

`v1-job-names.json` is the output of this file under the release that wrote format version 1.
`v2-job-names.json` is what `later_methods` gave under the one that wrote version 2.
"""

import json
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import mctg
from mctg.core.hashing import digest

METHODS = [
    *("compose", "ctrl", "meta-ctrl", "contrastive-prefix", "meta-contrastive-prefix", "dcg"),
    *("meta-dcg", "cat-prompt", "dis-lens", "prior", "fudge", "pplm", "in-context"),
    *("uncontrolled", "real-text", "nearest-seen"),
]


@contextmanager
def portable_names(home):
    def portable(*parts):
        return digest(*json.loads(json.dumps(parts).replace(str(home), "HOME")))

    with mock.patch("mctg.core.jobs.digest", portable):
        yield


def the_stored_run(home):
    """The arguments with which `make.py` ran the fixture's run folder."""
    corpus = mctg.load("sample").corpus.divide(0.05)[1]
    rows = zip(corpus.texts, corpus.combinations)
    return {
        "data": [{"text": text, "sentiment": c[0], "tense": c[2]} for text, c in rows],
        "methods": ["uncontrolled", "real-text"],
        "max_splits": 1,
        "options": {
            "backbone": str(home / "gpt2"),
            "max_tokens": 8,
            "generation": {"max_tokens": 8, "texts_per_side": 4},
            "judge": {"model": str(home / "bert"), "max_updates": 2},
            "perplexity.model": str(home / "gpt2"),
        },
    }


def planned(home, **arguments):
    with portable_names(home):
        plan = mctg.bench(**arguments, out=home / "unused", dry_run=True).plan
    return {job["label"]: job["job"] for job in plan}


def every_method(home, preset, **options):
    gpt2, bert = str(home / "gpt2"), str(home / "bert")
    options |= {"backbone": gpt2, "encoder": bert, "judge.model": bert, "perplexity.model": gpt2}
    return planned(
        home, data="sample", methods=METHODS, preset=preset, options=options, max_splits=1
    )


def later_methods(home):
    """What version 2 added, and a plug-in with settings of its own."""
    arguments, plug_in = the_stored_run(home), f"{home.parent / 'plug_in.py'}:Mine"
    arguments["methods"] = ["fluent", "mean-difference", "compose", "meta-ctrl", "mine"]
    arguments["options"] |= {"mine.method": plug_in, "ctrl": {"lora_rank": 2, "best_of": 2}}
    return planned(home.parent, **arguments)


if __name__ == "__main__":
    home = Path(sys.argv[1]).resolve()
    names = {preset: every_method(home, preset) for preset in ("small", "paper")}
    print(json.dumps(names | {"stored": planned(home, **the_stored_run(home))}, indent=1))
