"""Write the fixtures of the current format version: python -m tests.formats.make

Run it once for each new version. The folders of earlier versions must never be made again.
"""

import json
import shutil
from pathlib import Path

import mctg
from mctg.benchmark.conformance import save_tiny_model
from mctg.core.storage import FORMAT_VERSION

SIZES = {
    "hidden_size": 8,
    "intermediate_size": 16,
    "num_attention_heads": 2,
    "max_position_embeddings": 256,
    "initializer_range": 0.5,
}
SMALL = {
    "compose": {"adapter_width": 8, "rank": 2},
    "ctrl": {},
    "contrastive-prefix": {"table_width": 4},
    "meta-dcg": {},
    "cat-prompt": {},
    "dis-lens": {"latent_width": 4},
    "prior": {"latent_width": 4, "flow_width": 4, "flow_blocks": 2, "flow_max_updates": 2},
    "fudge": {"width": 4},
    "pplm": {},
    "in-context": {"shots": 1},
    "mean-difference": {},
    "meta-ctrl": {"lora_rank": 2},
    "fluent": {"lora_rank": 2},
}

if __name__ == "__main__":
    home = Path(__file__).parent.resolve() / f"v{FORMAT_VERSION}"
    home.mkdir()
    corpus = mctg.load("sample").corpus.divide(0.05)[1]
    rows = [
        {"text": t, "sentiment": c[0], "tense": c[2]}
        for t, c in zip(corpus.texts, corpus.combinations)
    ]
    gpt2, bert = (save_tiny_model(k, home / k, ["The room"], **SIZES) for k in ("gpt2", "bert"))
    shared = {
        "backbone": gpt2,
        "max_tokens": 8,
        "generation": {"max_tokens": 8, "texts_per_side": 4},
    }
    judge = {"judge": {"model": bert, "max_updates": 2}, "perplexity.model": gpt2}
    expected = {"texts": {}}
    for name, settings in SMALL.items():
        settings |= {} if name in ("in-context", "mean-difference") else {"max_updates": 2}
        settings |= {"encoder": bert} if "latent_width" in settings else {}
        generator = mctg.train(
            rows, name, split="acd:0", options=shared | settings, out=home / name
        )
        expected["texts"][name] = generator.generate(opening="The")
    expected["verdicts"] = mctg.judge(rows, home / "judge", options=judge).verdicts(
        corpus.texts[::9]
    )
    options = shared | judge | {"natural.max_updates": 2}
    results = mctg.bench(
        rows, ["uncontrolled", "real-text"], out=home / "run", options=options, max_splits=1
    )
    expected["rows"] = results.rows
    expected["unseen"] = [
        s.unseen for s in mctg.splits(rows, "hold-out", out=home / "unseen.jsonl")
    ]
    (home / "expected.json").write_text(json.dumps(expected, indent=1))
    for spare in [
        *(home / "run").glob("jobs/[jt]*"),
        *(home / "run").glob("jobs/scorer*"),
        *(home / "run").glob("[lc]*"),
    ]:
        shutil.rmtree(spare)
    (home / "run" / "report.html").unlink()
    for manifest in home.rglob("*"):
        if manifest.name in ("manifest.json", "README.md", "config.json", "tokenizer_config.json"):
            manifest.write_text(manifest.read_text().replace(str(home), "HOME"))
