"""Decoding as a GPU does it, tried on the CPU; and every method on a real GPU, if there is one."""

import pytest
import torch
from torch.overrides import TorchFunctionMode

import mctg
from mctg.lm import sampler
from mctg.lm.backbone import Backbone
from mctg.lm.sampler import Request
from mctg.methods.generator import fit_generator, read_generator
from mctg.methods.registry import registered
from mctg.scoring.scorer import likelihoods
from mctg.training.loop import Session

GPU = "cuda"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
WAITS = {"tolist", "item", "cpu", "numpy", "nonzero", "unique", "__bool__", "__int__", "__float__"}
ONE_DRAFT = {"compose": {"best_of": 1}}
BRIEF = {"prior": {"flow_max_updates": 2}, "in-context": {"shots": 2}}


@pytest.fixture
def requests(corpus):
    return [Request(cell, opening) for cell in corpus.cells for opening in ("", "The room")]


@pytest.fixture
def fit(recipe, corpus):
    def trained(name, kind="llama", device="cpu", **options):
        chosen = recipe(name, kind, **BRIEF.get(name, {}) | options)
        generator = fit_generator(chosen, corpus.only(corpus.cells[1:-1]), Session(), device)
        # With many end tokens, texts finish at different lengths.
        generator.method.backbone.ends = tuple(range(0, 512, 6))
        return generator

    return trained


class HostReads(TorchFunctionMode):
    """Counts the calls that would wait for a GPU."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.count += function.__name__ in WAITS
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("name", ["ctrl", "compose", "mean-difference", "in-context", "pplm"])
def test_no_token_is_copied_to_the_host_as_it_is_drawn(fit, requests, kind, name):
    generator, counts = fit(name, kind), []
    for tokens in (6, 6, 12):
        options = {"max_tokens": tokens, "stop_at_end": False, "no_repeat_ngram": 2}
        longer = generator.with_options({"generation": options} | ONE_DRAFT.get(name, {}))
        with HostReads() as reads:
            longer.write(requests[:4])
        counts.append(reads.count)
    assert counts[1] == counts[2]


@pytest.mark.parametrize("name", ["compose", "fudge", "pplm", "mean-difference"])
def test_texts_are_the_same_when_finished_rows_are_dropped_late(fit, requests, monkeypatch, name):
    generator = fit(name)
    texts = generator.write(requests)
    monkeypatch.setitem(sampler._TOKENS_BETWEEN_SYNCS, "cpu", 5)
    assert generator.write(requests) == texts


def run_out_of_memory(backbone, rows, after=0):
    """Make the backbone fail on more than `rows` texts, once `after` tokens are cached."""
    sizes = []

    def check(module, args, options):
        sizes.append(len(options["inputs_embeds"]))
        if sizes[-1] > rows and options["attention_mask"].shape[-1] > after:
            raise torch.OutOfMemoryError

    backbone.body.register_forward_pre_hook(check, with_kwargs=True)
    return sizes


@pytest.mark.parametrize("name", ["compose", "fudge"])
def test_a_batch_halves_on_running_out_of_memory_with_the_same_texts(fit, requests, name):
    generator = fit(name)
    texts = generator.write(requests)
    sizes = run_out_of_memory(generator.method.backbone, 7, after=2)
    assert generator.write(requests) == texts
    assert {24, 12, 6} <= set(sizes)


def test_scoring_halves_too_and_one_text_too_many_is_an_error(backbone, corpus):
    texts = corpus.texts[:12]
    whole = likelihoods(backbone, texts)
    run_out_of_memory(backbone, 3)
    assert likelihoods(backbone, texts) == [pytest.approx(text, rel=1e-5) for text in whole]
    run_out_of_memory(backbone, 0)
    with pytest.raises(mctg.MctgError, match="even one text"):
        likelihoods(backbone, texts)


def test_a_batch_is_sized_to_the_free_memory(backbone, monkeypatch):
    rows = []
    for free in (2**26, 2**30):
        monkeypatch.setattr(sampler, "free_memory", lambda device, free=free: free)
        rows.append(sampler._rows_that_fit(backbone, 100))
    assert rows[1] // rows[0] == 16 and rows[1] > 256


@needs_gpu
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in registered()),
        *((f"meta-{name}", {}) for name in ("ctrl", "dcg", "contrastive-prefix")),
        ("meta-ctrl", {"lora_rank": 2, "second_order": True}),
    ],
)
def test_a_method_trains_saves_loads_and_writes_on_a_gpu_as_on_the_cpu(
    fit, requests, kind, tmp_path, name, options
):
    trained = fit(name, kind, GPU, **options)
    assert trained.method.backbone.device.type == GPU
    trained.save(tmp_path / "g")
    on_gpu, on_cpu = (read_generator(tmp_path / "g", device) for device in (GPU, "cpu"))
    texts = [generator.write(requests) for generator in (on_gpu, on_cpu)]
    # Rounding can turn a draw in which two tokens all but tie.
    assert sum(a == b for a, b in zip(*texts)) >= len(requests) - 2
    with torch.no_grad():
        nll = [
            g.method.backbone.nll(g.method.prefix(g.seen[:2]), [[5, 6, 7], [8]]).cpu()
            for g in (trained, on_gpu, on_cpu)
        ]
    torch.testing.assert_close(nll[:2], nll[1:], rtol=1e-3, atol=1e-3)


@needs_gpu
@pytest.mark.parametrize("name", ["ctrl", "meta-ctrl"])
def test_training_on_a_gpu_reaches_the_cpus_loss(fit, name):
    losses = [fit(name, device=d, dropout=False).training["loss"] for d in (GPU, "cpu")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


@needs_gpu
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_weights_train_and_write_on_a_gpu(fit, requests, corpus, models, dtype):
    generator = fit("ctrl", "llama", GPU, lora_rank=2, frozen_dtype=dtype, precision="auto")
    assert all(generator.with_options({"generation.precision": "bfloat16"}).write(requests))
    half, exact = (
        [nll for nll, _, _ in likelihoods(Backbone(models["llama"], *how), corpus.texts[:8])]
        for how in ((GPU, dtype), ("cpu",))
    )
    assert half == pytest.approx(exact, rel=0.01)


@needs_gpu
def test_a_benchmark_runs_on_a_gpu(table, tiny, tmp_path):
    results = mctg.bench(table, "ctrl", out=tmp_path, options=tiny, max_splits=1, device=GPU)
    assert (results.jobs["failed"], len(results.rows)) == (0, 2)
