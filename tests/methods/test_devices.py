"""Decoding as a GPU does it, tried on the CPU; and every method on a real GPU, if there is one."""

import runpy
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub.errors import GatedRepoError
from torch.overrides import TorchFunctionMode

import mctg
from mctg.benchmark.conformance import save_tiny_model
from mctg.lm import sampler
from mctg.lm.backbone import Backbone
from mctg.lm.batches import in_batches
from mctg.lm.cpu import kernels
from mctg.lm.models import ModelRef, load_tensors, save_tensors
from mctg.lm.sampler import Request
from mctg.methods.generator import fit_generator, read_generator
from mctg.methods.registry import MethodRef
from mctg.scoring.perplexity import likelihoods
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
def test_no_token_is_copied_to_the_host_as_it_is_drawn(fit, requests, monkeypatch, kind, name):
    generator, counts = fit(name, kind), []
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)  # Take a GPU's branches.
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
        monkeypatch.setattr("mctg.lm.backbone.free_memory", lambda device, free=free: free)
        rows.append(backbone.rows_that_fit(100))
    assert rows[1] // rows[0] == 16 and rows[1] > 256


@needs_gpu
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in MethodRef.registered()),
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


class WithoutMpsOperators(TorchFunctionMode):
    """Fails where a tensor is made on a named device in a way that MPS lacks."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        assert not (function is torch.logspace and "device" in (kwargs or {}))
        return function(*args, **kwargs or {})


def test_compose_asks_no_device_for_an_operator_that_mps_lacks(fit, requests):
    with WithoutMpsOperators():
        assert len(fit("compose").write(requests[:2])) == 2


def test_only_a_runtime_error_about_memory_halves_a_batch():
    def work(part, message):
        if part.stop - part.start > 2:
            raise RuntimeError(message)
        return part.stop

    full = "MPS backend out of memory (MPS allocated: 9 GB)"
    assert list(in_batches(4, 4, lambda part: work(part, full))) == [2, 4]
    with pytest.raises(RuntimeError, match="shape"):
        list(in_batches(4, 4, lambda part: work(part, "a wrong shape")))


def test_the_lstm_of_fudge_stays_in_float32_under_autocast(build):
    method, seen = build("fudge"), []
    [predictor, *_] = method.predictors
    predictor.lstm.register_forward_hook(
        lambda _, args, out: seen.append((torch.is_autocast_enabled("cpu"), out[0].dtype))
    )
    with torch.autocast("cpu", torch.bfloat16):
        predictor(method.embed(predictor, torch.tensor([[1, 2, 3]])))
    assert seen == [(False, torch.float32)]


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's list of mapped files")
def test_loaded_tensors_do_not_hold_their_file(tmp_path):
    save_tensors(tmp_path / "held", {"a": torch.ones(1000)})
    loaded = load_tensors(tmp_path / "held")
    assert str(tmp_path) not in Path("/proc/self/maps").read_text() and loaded["a"].sum() == 1000


def test_a_batch_of_fluent_has_room_for_each_of_its_caches(fit, requests, monkeypatch):
    generator = fit("fluent", best_of=1)
    monkeypatch.setattr(Backbone, "rows_that_fit", lambda *_: 24)
    sizes = run_out_of_memory(generator.method.backbone, 10**6)
    generator.write(requests)
    # Each text is fed under its own prompt, and then under those of all its rivals.
    assert max(sizes) < 24


def test_a_torch_that_names_no_processor_is_not_taken_for_amd(monkeypatch):
    monkeypatch.delattr(torch.cpu, "get_capabilities")
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    assert not runpy.run_path(kernels.__file__)["_PREFER_ONEDNN"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_mixtures_experts_are_held_in_half_precision_too(corpus, tmp_path, dtype):
    sizes = {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 16}
    name = save_tiny_model("qwen3_moe", tmp_path, corpus.texts, **sizes)
    half, exact = Backbone(name, "cpu", dtype), Backbone(name, "cpu")
    experts = [p.dtype for n, p in half.named_parameters() if ".experts." in n]
    assert set(experts) == {getattr(torch, dtype)}
    found, wanted = ([n for n, _, _ in likelihoods(b, corpus.texts[:4])] for b in (half, exact))
    assert found == pytest.approx(wanted, rel=0.01)


def test_a_gated_model_says_how_to_log_in(monkeypatch):
    def refuse(*_, **__):
        error = GatedRepoError.__new__(GatedRepoError)
        error.args = ("401 Client Error.\n\nCannot access gated repo.",)
        raise error

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(mctg.MctgError, match=r"lab/model is a gated.*hf auth login"):
        ModelRef.resolve("lab/model")


def test_score_keeps_every_model_on_the_named_device(corpus, models, monkeypatch):
    monkeypatch.setattr("mctg.lm.device.available_devices", lambda: ["cuda:0"])
    named = {"perplexity_model": models["gpt2"], "judge_model": models["bert"]}
    named["options"] = {"natural.sense_model": ""}
    rows = [{"text": text} for text in corpus.texts]
    assert mctg.score(rows[:4], reference=rows[4:30], device="cpu", **named)["natural"] is not None
