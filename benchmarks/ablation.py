"""What each part of compose is worth on unseen combinations.

    python benchmarks/ablation.py DATA CTRL JUDGE

CTRL comes from `mctg train DATA --method ctrl --split acd:0`, and JUDGE from `mctg judge DATA`.
"""

import json
import sys
from collections.abc import Callable, Sequence

import mctg
from mctg.core.memory import reuse_freed_memory
from mctg.lm.backbone import Backbone
from mctg.lm.sampler import Request
from mctg.runner.requests import samples_for
from mctg.scoring.measures import measure
from mctg.scoring.scorer import score_texts

Writer = Callable[[Sequence[Request]], list[str]]

DECODING = {
    "compose": {},
    "one draft": {"best_of": 1},
    "no guidance": {"strength": 1},
    "one draft, no guidance": {"strength": 1, "best_of": 1},
    "no plausibility limit": {"plausible": 0},
    "no ramp": {"ramp": 1},
    "no pacing": {"pacing": 0},
}
TRAINING = {"no context in the terms": {"rank": 0}, "no penalty on a term's size": {"sparsity": 0}}


def main() -> None:
    reuse_freed_memory()
    data, ctrl = mctg.load(sys.argv[1]), mctg.load_generator(sys.argv[2])
    judge, scorer = mctg.load_judge(sys.argv[3]), Backbone("openai-community/gpt2")

    def row(name: str, write: Writer, protocol: str = "acd") -> None:
        [split] = mctg.splits(data, protocol, count=1)
        samples = samples_for(split, ctrl.recipe.generation)
        asked = [Request(c, "", i) for c in split.unseen for i in range(samples[c])]
        named = [data.grid.named(request.combination) for request in asked]
        scores = measure(score_texts(write(asked), named, judge, scorer))
        print(json.dumps({"row": name, "protocol": protocol, **scores}), flush=True)

    compose = mctg.train(data, split="acd:0")
    for name, options in DECODING.items():
        row(name, compose.with_options(options).write)
    for name, options in TRAINING.items():
        row(name, mctg.train(data, split="acd:0", options=options).write)
    row("ctrl", ctrl.write)
    row("ctrl, best of 4", ctrl.with_options({"best_of": 4}).write)
    nameless = mctg.train(data, split="few-shot:0", options={"use_names": False})
    row("no names", nameless.write, "few-shot")


if __name__ == "__main__":
    main()
