"""`mctg.check_method`: the method contract, checked offline on tiny random models."""

import inspect
import logging
import pickle
import tempfile
import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from torch import Tensor

from mctg.benchmark.plan import Plan
from mctg.core.config import Config, Overrides
from mctg.core.errors import MctgError
from mctg.core.jobs import in_order
from mctg.core.progress import log
from mctg.core.run_folder import RunFolder
from mctg.core.storage import json_lines
from mctg.data.dataset import Dataset, load
from mctg.lm.device import seeded
from mctg.lm.models import quiet_transformers
from mctg.lm.sampler import Request, recorded_logits
from mctg.methods.contract import Method
from mctg.methods.generator import Generator, fit_generator, read_generator
from mctg.methods.jobs import Train
from mctg.methods.joint import JointMethod
from mctg.methods.registry import META, MethodRef
from mctg.protocols.api import dataset_splits
from mctg.protocols.builders import SplitOptions
from mctg.reporting.results import Results
from mctg.scoring.registry import DEFAULTS
from mctg.training.loop import Session

BACKBONES = ("gpt2", "llama")
_END = "<|endoftext|>"

_BRIEF = {
    "max_tokens": 24,
    "max_updates": 4,
    "flow_max_updates": 4,
    "batch_size": 8,
    "weight_decay": 0,  # It would move a weight that no gradient does.
    "generation.max_tokens": 12,
    "generation.texts_per_side": 12,
    "judge.max_updates": 1,
    **{f"{name}.enabled": False for name in DEFAULTS},  # A method takes no part in their work.
}
_OPENING = "The"


def save_tiny_model(kind: str, folder: Path, texts: Sequence[str], **config: Any) -> str:
    """Save a two-layer model of a transformers type, with a tokenizer learnt from `texts`."""
    bpe = Tokenizer(models.BPE())
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    bpe.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=512, special_tokens=[_END], initial_alphabet=alphabet, show_progress=False
    )
    bpe.train_from_iterator(texts, trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token=_END)
    sizes = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 1024,
        "initializer_range": 0.1,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    causal = "bert" not in kind
    auto = transformers.AutoModelForCausalLM if causal else transformers.AutoModel
    with seeded(0), quiet_transformers():
        model = auto.from_config(transformers.AutoConfig.for_model(kind, **sizes | config))
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return str(folder)


@dataclass(frozen=True)
class _FixedNoiseRequest(Request):
    """Draws the same noise whatever its combination, so any difference is the control's doing."""

    @property
    def key(self) -> int:
        return self.sample


def check_method(name: str, options: Overrides | None = None) -> list[str]:
    """Benchmark `name` briefly on a GPT-2 and a Llama, and hold it to the contract.

    Returns what was checked. The first breach raises `MctgError`, saying what is wrong.
    """
    labels = [name]
    if issubclass(MethodRef.resolve(name).load(), JointMethod) and name == MethodRef(name).base:
        labels.append(META + name)
    sample = load("sample")
    dataset, checked = replace(sample, corpus=sample.corpus.divide(0.07)[1]), []
    with tempfile.TemporaryDirectory() as scratch:
        encoder = save_tiny_model("bert", Path(scratch, "bert"), dataset.corpus.texts)
        folder = RunFolder(Path(scratch, "run"), checkpoint_seconds=0)
        for kind in BACKBONES:
            backbone = save_tiny_model(kind, Path(scratch, kind), dataset.corpus.texts)
            models = {"backbone": backbone, "perplexity.model": backbone}
            models |= {"encoder": encoder, "judge.model": encoder}
            config = Config.load("small", _BRIEF, options, models)
            for label in labels:
                checked.append(f"{label} on {kind}")
                with _blamed_on(f"{label} on a tiny {kind} of two layers"):
                    train = _bench(label, config, dataset, folder)
                    saved = folder.job_path(train.name) / "generator"
                    if breach := _breach(train, saved):
                        raise MctgError(f"{breach}.")
    return checked


@contextmanager
def _blamed_on(subject: str) -> Iterator[None]:
    """Turn any failure into a breach, and keep the tiny run's messages quiet."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    except MctgError as error:
        raise MctgError(f"{subject} breaks the contract: {error}") from error
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        libraries = str(Path(torch.__file__).parents[1]), str(Path(__file__).parents[1])
        frame = ([f for f in frames if not f.filename.startswith(libraries)] or frames)[-1]
        raise MctgError(
            f"{subject} breaks the contract: it would crash in a run, with "
            f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})."
        ) from error
    finally:
        log.setLevel(level)


def _bench(label: str, config: Config, dataset: Dataset, folder: RunFolder) -> Train:
    """Plan, run and read one trial as `bench` does, and return its training job."""
    plan = Plan(config, [label], {}, [0], {}, optional=list(config.overrides))
    plan.add(dataset, [dataset_splits(dataset, "acd", SplitOptions(), 1)], None)
    # Workers get their jobs by pickle.
    jobs = pickle.loads(pickle.dumps(in_order([plan.trials[0].score])))
    plan.check([job for job in jobs if not folder.is_done(job.name)], "cpu")
    manifest = {"preset": "small", **plan.to_json()}
    folder.record(manifest)
    for job in jobs:
        folder.produce(job, "cpu")
    json_lines(Results.read(folder, manifest).rows)
    return next(job for job in jobs if isinstance(job, Train))


def _breach(train: Train, saved: Path) -> str | None:
    """Train once more, and compare that generator with itself and with the run's."""
    recipe = train.recipe.without_drafts()
    with _read_in_training(recipe.method.load()) as read:
        generator = fit_generator(recipe, train.seen, Session(), "cpu")
    if read:
        return (
            f"{min(read)} is in `decoding_settings`, but `build` or training reads it, so rows "
            "that differ in it would share their weights; take it out of `decoding_settings`"
        )
    if idle := _never_trained(recipe.build(train.seen.grid, "cpu"), generator.method):
        return (
            f"the parameter {idle} never trains; use it in the loss with no `detach`, or make it a "
            "buffer"
        )
    cells = train.seen.grid.combinations()
    requests = [Request(cell, opening) for cell in cells[::2] for opening in ("", _OPENING)]
    texts = generator.write(requests)
    if not all(text.startswith(_OPENING) for text in texts[1::2]):
        return "a text must begin with its opening"
    if (
        generator.write(requests[:2:-1]) != texts[:2:-1]
        or generator.write(requests[:1]) != texts[:1]
    ):
        return "a text must not depend on its batch; take randomness from `request.key`"
    if _same(*(_trace(generator, _FixedNoiseRequest(cell)) for cell in (cells[0], cells[-1]))):
        return "the combination must change what is written"
    if generator.method.partial_combinations:
        generator.write([Request(("", *cells[0][1:]))])
    reloaded = read_generator(saved, "cpu", train.recipe.method)
    trained = generator.method.trained_tensors()
    if not _same(list(trained.values()), list(reloaded.method.trained_tensors().values())):
        return "the same seed must give the same weights; take randomness from `session.seed`"
    if not _same(*(list(g.method.backbone.parameters()) for g in (generator, reloaded))):
        return "a weight of the backbone changed but is frozen, so it would not be saved"
    if reloaded.write(requests) != texts:
        return "it writes other texts once reloaded; keep what is learnt in tensors or `state`"
    return None


@contextmanager
def _read_in_training(kind: type[Method]) -> Iterator[set[str]]:
    """Yield the decoding settings that a method's `build` or `fit` reads within the block."""
    read: set[str] = set()

    def watch(settings: Any, name: str) -> Any:
        if name in kind.decoding_settings and any(
            frame.f_code.co_name in ("build", "fit")
            and isinstance(frame.f_locals.get("self"), Method)
            for frame, _ in traceback.walk_stack(inspect.currentframe())
        ):
            read.add(name)
        return object.__getattribute__(settings, name)

    kind.Settings.__getattribute__ = watch  # type: ignore[method-assign]
    try:
        yield read
    finally:
        del kind.Settings.__getattribute__


def _never_trained(fresh: Method, trained: Method) -> str | None:
    """A pretrained model counts as a whole, since it may hold weights that no task needs."""
    models = [name for name, part in fresh.named_modules() if hasattr(part, "from_pretrained")]
    moved: dict[str, bool] = defaultdict(bool)
    after = dict(trained.named_parameters())
    for name, before in fresh.named_parameters():
        if before.requires_grad and name in after:
            whole = next((model for model in models if name.startswith(f"{model}.")), name)
            moved[whole] |= not torch.equal(before, after[name])
    return next((name for name, did in moved.items() if not did), None)


def _trace(generator: Generator, request: Request) -> list[Tensor]:
    """The logits behind a text, and the text. A weak control shows in the first alone."""
    with recorded_logits() as logits:
        texts = [generator.write([replace(request, sample=i)])[0] for i in range(2)]
    return [*logits, torch.tensor(list("".join(texts).encode()))]


def _same(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    return len(first) == len(second) and all(map(torch.equal, first, second))
