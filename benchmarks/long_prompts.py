"""Time a local chat model as a reader and as a writer, beside CTranslate2 and llama.cpp.

To read, each engine answers the reader's questions about 16 texts, whose prompts share their
instructions. A peer writes as many tokens as the shortest reply has. To write, each draws 16 texts
of 32 tokens after one prompt of `in-context`. Every engine may read what prompts share just once.
They run one after another, each in its own process, after a warm-up on other prompts.
"""

import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import httpx2
import torch
from gguf_file import write_gguf
from peers import TOKENS, TOP_K, convert, seconds_of

import mctg
from mctg.core.memory import tune_memory
from mctg.lm.choices import likeliest_parts, shared_length
from mctg.lm.models import ModelRef
from mctg.scoring.contract import Reference
from mctg.scoring.readers import Reader, ReaderSettings

TEXTS = 16
PRECISIONS = ("float32", "int8")

Work = tuple[list[int], list[list[int]], int, int]
"""The shared tokens, each prompt's own, how many tokens to write, and the top k."""


def _apart(work: Callable, *arguments: object):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def _work(prompts: list[list[int]], tokens: int, top_k: int) -> Work:
    shared = shared_length(prompts)
    return prompts[0][:shared], [prompt[shared:] for prompt in prompts], tokens, top_k


def _ours(name: str) -> tuple[dict[str, dict[str, float]], dict[str, Work]]:
    tune_memory()
    corpus = mctg.load("sample").corpus
    writer = mctg.train("sample", "in-context", options={"backbone": name}, device="cpu")
    model, cell = writer.method.backbone, writer.seen[0]
    reference = Reference(corpus, corpus, corpus, ModelRef.resolve(name), None, TOKENS)
    reader = Reader(ReaderSettings(), reference, "cpu")
    texts = corpus.texts[:: len(corpus) // TEXTS][:TEXTS]
    prompts, parts = model.chat_tokens(list(map(reader.prompt, texts))), reader.reply_parts
    [reply] = model.encode(["".join(min(choices, key=len) for choices in parts)])
    seconds = {}
    for precision in PRECISIONS:
        fixed = {"max_tokens": TOKENS, "stop_at_end": False, "top_k": TOP_K, "precision": precision}
        own = writer.with_options({"generation": fixed})
        write = partial(own.generate, writer.grid.named(cell))
        write(2, options={"generation.max_tokens": 2})

        def read(precision: str = precision) -> None:
            with model.decoding(precision):
                likeliest_parts(model, prompts, parts)

        seconds[precision] = {
            "reading": seconds_of(read),
            "writing": seconds_of(partial(write, TEXTS)),
        }
    written = model.chat_tokens([writer.method.prompt(cell)]) * TEXTS
    return seconds, {
        "reading": _work(prompts, len(reply), 1),
        "writing": _work(written, TOKENS, TOP_K),
    }


def _ctranslate2(name: str, folder: str, precision: str) -> Callable:
    import ctranslate2
    from transformers import AutoTokenizer

    threads, spelt = torch.get_num_threads(), AutoTokenizer.from_pretrained(name)
    engine = ctranslate2.Generator(folder, compute_type=precision, intra_threads=threads)

    def run(shared: list[int], own: list[list[int]], tokens: int, top_k: int) -> list[bool]:
        results = engine.generate_batch(
            [spelt.convert_ids_to_tokens(ids) for ids in own],
            static_prompt=spelt.convert_ids_to_tokens(shared),
            max_length=tokens,
            min_length=tokens,
            sampling_topk=top_k,
            include_prompt_in_result=False,
        )
        return [len(result.sequences_ids[0]) == tokens for result in results]

    return run


def _llama_cpp(name: str, folder: str, precision: str) -> Callable:
    import xllamacpp

    params = xllamacpp.CommonParams()
    params.model.path = f"{folder}/{precision}.gguf"
    params.n_parallel, params.n_ctx, params.verbosity = TEXTS, TEXTS * 512, 0
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = torch.get_num_threads()
    params.slot_save_path = f"{folder}/"
    server = xllamacpp.Server(params)
    complete = server.handle_completions

    def on_slot(slot: int, action: str) -> None:
        url = f"{server.listening_address}/slots/{slot}?action={action}"
        httpx2.post(
            url, json={"filename": "shared"}, timeout=60, trust_env=False
        ).raise_for_status()

    def run(shared: list[int], own: list[list[int]], tokens: int, top_k: int) -> list[bool]:
        asked = {"n_predict": tokens, "top_k": top_k, "ignore_eos": True}
        asked |= {"temperature": 1, "top_p": 1, "min_p": 0}
        if all(ids == own[0] for ids in own):
            results = complete({"prompt": shared + own[0], "n_cmpl": len(own), **asked})
        else:  # Each slot has a cache of its own, and would read the shared tokens again.
            complete({"prompt": shared, "id_slot": 0, "n_predict": 1})
            on_slot(0, "save")
            for slot in range(1, len(own)):
                on_slot(slot, "restore")
            results = complete({"prompt": [shared + ids for ids in own], **asked})
        return [choice["finish_reason"] == "length" for choice in results["choices"]]

    return run


def _theirs(start: Callable, works: dict[str, Work]) -> dict[str, float]:
    run, seconds = start(), {}
    run([5, 6, 7], [[8, 9], [10, 11]], 2, 1)
    for kind, work in works.items():
        started, whole = time.perf_counter(), run(*work)
        seconds[kind] = time.perf_counter() - started
        assert whole == [True] * TEXTS
    return seconds


def compare(name: str) -> Iterator[dict]:
    """Texts a second, for each precision and kind of work."""
    ours, works = _apart(_ours, name)
    with tempfile.TemporaryDirectory() as folder:
        _apart(convert, name, folder)
        for precision in PRECISIONS:
            _apart(write_gguf, name, precision, f"{folder}/{precision}.gguf")
            seconds = {"mctg": ours[precision]}
            for who, start in (("ctranslate2", _ctranslate2), ("llama.cpp", _llama_cpp)):
                seconds[who] = _apart(_theirs, partial(start, name, folder, precision), works)
            Path(folder, f"{precision}.gguf").unlink()
            for kind in works:
                rates = {who: TEXTS / found[kind] for who, found in seconds.items()}
                yield {"model": name, "work": kind, "precision": precision, "rates": rates}
