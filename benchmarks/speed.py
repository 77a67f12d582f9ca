"""Time mctg beside the published procedure (`baseline.py`) and other engines.

The first comparison is in float32, and fails unless both sides give the same losses, gradients and
perplexities. `peers.py` decodes with small models, and `long_prompts.py` reads and writes with a
chat model on the CPU. Run it on a quiet machine.
"""

import argparse
import json
import math
import pathlib
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from unittest.mock import patch

import long_prompts
import numpy as np
import peers
import torch
from baseline import PlainDcg, text_by_text_nll
from torch.utils.flop_counter import FlopCounterMode
from transformers import AutoModelForCausalLM, AutoTokenizer

import mctg
from mctg.benchmark.conformance import save_tiny_model
from mctg.core.config import Config
from mctg.core.memory import tune_memory
from mctg.lm.backbone import Backbone
from mctg.lm.cpu.kernels import linear
from mctg.lm.device import describe_machine
from mctg.lm.sampler import Request
from mctg.methods.joint import draw_rivals
from mctg.methods.recipe import Recipe
from mctg.scoring.perplexity import likelihoods
from mctg.training import meta, schedule
from mctg.training.examples import Examples
from mctg.training.loop import Session, Update, optimise

DECODERS = ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M")
# Family, vocabulary, layers, width, MLP width, heads and key-value heads.
SHAPES = {
    "distilgpt2": ("gpt2", 50257, 6, 768, 3072, 12, 12),
    "gpt2-medium": ("gpt2", 50257, 24, 1024, 4096, 16, 16),
    "gpt2-large": ("gpt2", 50257, 36, 1280, 5120, 20, 20),
    "smollm2-135m": ("llama", 49152, 30, 576, 1536, 9, 3),
    "smollm2-1.7b": ("llama", 49152, 24, 2048, 8192, 32, 32),
}
_SIZES = (
    "vocab_size",
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
)


@dataclass(frozen=True)
class Path:
    """`run` does some of `work`, and returns how many texts or tokens that was."""

    run: Callable[[Sequence], int]
    work: Sequence
    warm_up: int = 1

    def measure(self, peak: float) -> dict[str, float]:
        """The arithmetic of a unit of work is counted in torch, without the engine."""
        onednn = getattr(torch.ops.mkldnn, "_linear_pointwise", None)
        mapping = {onednn: lambda x, w, *_, **__: 2 * math.prod(x) * w[0]}
        with (
            patch("mctg.lm.decoding.has_graph", return_value=False),
            FlopCounterMode(display=False, custom_mapping=mapping) as counter,
        ):
            units = self.run(self.work[: self.warm_up])
        self.run(self.work[: self.warm_up])
        started = time.perf_counter()
        rate = self.run(self.work) / (time.perf_counter() - started)
        return {"rate": rate, "share": rate * counter.get_total_flops() / units / peak}


def product_rate(product: Callable, device: torch.device) -> float:
    x, weight, times = (
        torch.randn(1024, 768, device=device),
        torch.randn(3072, 768, device=device),
        [],
    )
    for _ in range(20):
        started = time.perf_counter()
        product(x, weight)[0, 0].item()
        times.append(time.perf_counter() - started)
    return 2 * x.numel() * len(weight) / float(np.median(times))


def training_paths(recipe: Recipe, seen, updates: int, with_meta: bool) -> tuple[Path, Path]:
    ours, rng = recipe.build(seen.grid, "auto"), np.random.default_rng(0)
    plain, settings = PlainDcg(ours), ours.settings
    examples, rows_of = (
        Examples(seen, ours.encode(seen.texts), settings),
        seen.rows_by_combination(),
    )
    epoch = schedule.shuffled(range(len(seen)), 8, rng)
    if with_meta:
        epoch = schedule.grouped(list(rows_of.values()), 8, 2, rng)
    work = []
    for rows in epoch[:updates]:
        batch, pseudo = examples.batch(rows, seen.cells, rng), None
        if with_meta and (
            members := meta.pseudo_compositional(set(batch.combinations), seen.cells)
        ):
            drawn = meta.draw_pseudo_rows([rows_of[member] for member in members], 8, rng)
            pseudo = examples.batch(drawn, members, rng)
        work.append((batch, pseudo))
    assert not with_meta or any(pseudo for _, pseudo in work), "Raise --updates: none recombines."

    def our_gradient(batch, pseudo, update: Update) -> float:
        if pseudo:
            return meta.meta_backward(ours, batch, pseudo, update, settings)["loss"]
        return meta.backward(ours, batch, update)

    def plain_gradient(batch, pseudo, rate: float) -> float:
        loss = plain.backward(batch, draw_rivals(batch, settings))
        torch.nn.utils.clip_grad_norm_(plain.trained(), settings.clip)
        if pseudo:
            plain.meta_backward(pseudo, draw_rivals(pseudo, settings), rate)
        return loss

    trained = {name: p for name, p in ours.named_parameters() if p.requires_grad}
    checked, rate = max(work, key=lambda pair: pair[1] is not None), settings.learning_rate
    loss = our_gradient(*checked, Update([], rng, rate, trained, settings))
    torch.testing.assert_close(loss, plain_gradient(*checked, rate), rtol=1e-5, atol=0)
    for found, wanted in zip(trained.values(), plain.trained(), strict=True):
        assert (found.grad - wanted.grad).norm() < 1e-3 * wanted.grad.norm(), "Gradients differ."
        found.grad = wanted.grad = None

    def run_plain(pairs: Sequence) -> int:
        optimiser = torch.optim.AdamW(plain.trained(), rate)
        for pair in pairs:
            plain_gradient(*pair, rate)
            optimiser.step()
            optimiser.zero_grad()
        return 8 * len(pairs)

    def run_ours(pairs: Sequence) -> int:
        def gradient(update: Update) -> dict[str, float]:
            return {"loss": our_gradient(*pairs[update.rows[0]], update)}

        optimise(ours, gradient, lambda _: [[i] for i in range(len(pairs))], settings, Session())
        return 8 * len(pairs)

    return Path(run_plain, work), Path(run_ours, work)


def generation_paths(recipe: Recipe, seen, groups: int, texts: list[str]) -> tuple[Path, Path]:
    """The baseline's rate does not depend on how much is asked for, so it does an eighth."""
    ours = recipe.build(seen.grid, "auto")
    plain = PlainDcg(ours)
    work = [(cell, opening) for opening in recipe.generation.openings for cell in seen.cells][
        :groups
    ]

    def run_plain(pairs: Sequence) -> int:
        return 50 * sum(
            len(plain.generate(cell, ours.backbone.encode([o])[0])) for cell, o in pairs
        )

    def run_ours(pairs: Sequence) -> int:
        texts[:] = ours.write(
            [Request(*pair, i) for pair in pairs for i in range(10)], recipe.generation
        )
        return 50 * len(texts)

    return Path(run_plain, work[::8]), Path(run_ours, work, warm_up=4)


def perplexity_paths(name: str, texts: Sequence[str]) -> tuple[Path, Path]:
    ours = Backbone(name)
    plain = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(ours.device)
    found = [nll for nll, _, _ in likelihoods(ours, texts[:8])]
    torch.testing.assert_close(
        found, text_by_text_nll(plain, ours.tokenizer, texts[:8]), rtol=1e-4, atol=0
    )
    return (
        Path(lambda some: len(text_by_text_nll(plain, ours.tokenizer, some)), texts, 4),
        Path(lambda some: len(likelihoods(ours, some)), texts, 4),
    )


def against_published(dataset: mctg.Dataset, args: argparse.Namespace) -> dict:
    seen = dataset.generator_text.only(mctg.splits(dataset, "acd", count=1)[0].seen)
    options = {"backbone": args.backbone, "dropout": False, "precision": "float32", "epochs": 1}
    recipe = Recipe.from_config("meta-dcg", Config.load("paper", options))
    device = Backbone(args.backbone).device
    products = {
        "torch": product_rate(torch.nn.functional.linear, device),
        "mctg": product_rate(linear, device),
    }
    texts: list[str] = []
    # Random weights write tokens that their small tokenizer cannot spell.
    scored = list(seen.texts[: 10 * args.groups]) if args.shape else texts
    makers = {
        "train_dcg": ("texts/s", lambda: training_paths(recipe, seen, args.updates, False)),
        "train_meta_dcg": ("texts/s", lambda: training_paths(recipe, seen, args.updates, True)),
        "generate": ("tokens/s", lambda: generation_paths(recipe, seen, args.groups, texts)),
        "perplexity": ("texts/s", lambda: perplexity_paths(args.perplexity_model, scored[::4])),
    }
    paths, ratios = {}, {}
    for key, (unit, make) in makers.items():
        plain, ours = (path.measure(max(products.values())) for path in make())
        model = args.shape or (args.perplexity_model if key == "perplexity" else args.backbone)
        paths[key] = {"model": model, "unit": unit, "baseline": plain, "mctg": ours}
        ratios[key] = ours["rate"] / plain["rate"]
        if not args.json:
            rates = (f"{p['rate']:8.2f} {unit} ({p['share']:.0%} of peak)" for p in (plain, ours))
            print(f"{key:<15} {ratios[key]:5.1f}x   baseline {'   mctg '.join(rates)}", flush=True)
    gflops = {name: round(rate / 1e9) for name, rate in products.items()}
    return {"ratios": ratios, "paths": paths, "matrix_product_gflops": gflops}


def against_peers(args: argparse.Namespace) -> dict:
    rows = []
    for name in [args.backbone] if args.shape else args.decoder or DECODERS:
        for row in peers.compare(name, args.repeats):
            rows.append(row | {"model": args.shape or name})
            rates = dict(row["tokens_per_second"])
            ours, title = rates.pop("mctg"), f"{rows[-1]['model']}, {row['precision']}"
            for who, rate in {} if args.json else rates.items():
                both = f"{who} {rate:.0f} tokens/s   mctg {ours:.0f} tokens/s"
                print(f"{title:<36} {ours / rate:5.2f}x   {both}", flush=True)
    return {"decoding": rows}


def on_long_prompts(args: argparse.Namespace) -> dict:
    rows = list(long_prompts.compare(args.chat_model))
    for row in [] if args.json else rows:
        rates = "   ".join(f"{who} {rate:.2f} texts/s" for who, rate in row["rates"].items())
        print(f"{row['model']}, {row['work']}, {row['precision']}: {rates}", flush=True)
    return {"long_prompts": rows}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="sample")
    parser.add_argument("--backbone", default="distilbert/distilgpt2")
    parser.add_argument("--perplexity-model", default="openai-community/gpt2")
    parser.add_argument("--decoder", action="append", help="a model to time beside the peers")
    parser.add_argument("--chat-model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--shape", choices=SHAPES, help="random weights for every model")
    parser.add_argument("--only", choices=("published", "peers", "long-prompts"))
    parser.add_argument("--updates", type=int, default=4)
    parser.add_argument("--groups", type=int, default=24, help="sets of ten texts to generate")
    parser.add_argument("--repeats", type=int, default=4, help="timed turns of each decoder")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args(arguments)
    tune_memory()
    dataset = mctg.load(args.data)
    found = {"machine": describe_machine("auto"), "data": dataset.name}
    with tempfile.TemporaryDirectory() as scratch:
        if args.shape:
            family, *sizes = SHAPES[args.shape]
            config = dict(zip(_SIZES, sizes), initializer_range=0.02, tie_word_embeddings=True)
            name = save_tiny_model(family, pathlib.Path(scratch), dataset.corpus.texts, **config)
            # CTranslate2 wants a tokenizer to name these tokens.
            named = dict.fromkeys(("bos_token", "unk_token"), "<|endoftext|>")
            AutoTokenizer.from_pretrained(name, **named).save_pretrained(name)
            args.backbone = args.perplexity_model = name
        if args.only in (None, "published"):
            found |= against_published(dataset, args)
        if args.only in (None, "peers"):
            found |= against_peers(args)
    if args.only in (None, "long-prompts") and not args.shape:
        found |= on_long_prompts(args)
    print(json.dumps(found, indent=1) if args.json else found["machine"])


if __name__ == "__main__":
    main()
