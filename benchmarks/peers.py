"""Time decoding beside CTranslate2 and transformers' batched `generate`.

Each writes 64 texts of 32 tokens, sampled from the top 200 with no control, on the same weights,
device and number of threads. They take turns, and each keeps its best time.
"""

import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial

import ctranslate2
import torch
from transformers import AutoModelForCausalLM

import mctg
from mctg.lm.models import quiet_transformers

TEXTS, TOKENS, TOP_K = 64, 32, 200


def convert(name: str, folder: str) -> None:
    with quiet_transformers():
        ctranslate2.converters.TransformersConverter(name).convert(folder, force=True)


@cache
def _peer(folder: str, device: str, precision: str, threads: int) -> ctranslate2.Generator:
    return ctranslate2.Generator(folder, device, compute_type=precision, intra_threads=threads)


def _peer_seconds(start: str, *how: object) -> float:
    peer, started = _peer(*how), time.perf_counter()
    results = peer.generate_batch(
        [[start]] * TEXTS,
        max_length=TOKENS,
        min_length=TOKENS,
        sampling_topk=TOP_K,
        include_prompt_in_result=False,
    )
    assert all(len(result.sequences_ids[0]) == TOKENS for result in results)
    return time.perf_counter() - started


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _stock_generate(model, start: int) -> list[list[int]]:
    ids = torch.full((TEXTS, 1), start, device=model.device)
    lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
    with quiet_transformers():
        return model.generate(
            ids, attention_mask=torch.ones_like(ids), do_sample=True, top_k=TOP_K, **lengths
        ).tolist()


def compare(name: str, repeats: int) -> Iterator[dict]:
    """Tokens a second for each precision. `generate` has no int8 of its own."""
    generator = mctg.train("sample", "uncontrolled", options={"backbone": name})
    backbone, asked = generator.method.backbone, generator.grid.named(generator.seen[0])
    device, threads = backbone.device.type, torch.get_num_threads()
    start = backbone.tokenizer.convert_ids_to_tokens(backbone.start)
    fixed = {"max_tokens": TOKENS, "stop_at_end": False, "top_k": TOP_K}
    # In one process the two libraries' threads outnumber the cores, and OpenMP then puts them to
    # sleep between operations. So the peer has a process of its own.
    apart = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with apart, tempfile.TemporaryDirectory() as folder:
        convert(name, folder)
        for precision in ("float32", "int8" if device == "cpu" else "bfloat16"):
            options = {"generation": fixed | {"precision": precision}}
            how = (start, folder, "cuda" if device == "cuda" else "cpu", precision, threads)
            timers = {
                "mctg": partial(
                    seconds_of, partial(generator.generate, asked, TEXTS, options=options)
                ),
                "ctranslate2": lambda how=how: apart.submit(_peer_seconds, *how).result(),
            }
            if precision != "int8":
                with quiet_transformers():
                    stock = AutoModelForCausalLM.from_pretrained(name, dtype=precision)
                run = partial(_stock_generate, stock.to(backbone.device), backbone.start)
                timers["transformers"] = partial(seconds_of, run)
            rounds = [{who: timer() for who, timer in timers.items()} for _ in range(repeats + 1)]
            rates = {who: TEXTS * TOKENS / min(r[who] for r in rounds[1:]) for who in timers}
            first = {"first_call_seconds": rounds[0]["mctg"]}
            yield {"model": name, "precision": precision, "tokens_per_second": rates, **first}
