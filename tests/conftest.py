import gc
import json
import pickle
import shutil
import threading
from dataclasses import dataclass
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import mctg
from mctg.benchmark.conformance import BACKBONES, save_tiny_model
from mctg.cli.main import main
from mctg.core.config import Config
from mctg.lm.backbone import Backbone
from mctg.lm.models import ModelRef
from mctg.methods.recipe import Recipe
from mctg.methods.references import DESCRIPTIONS
from mctg.reporting import plots
from mctg.scoring.registry import DEFAULTS
from tests.api import Api
from tests.helpers import records_of, write_lines

DRAW_PLOTS = plots.for_the_page

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """Tiny models gain nothing from threads, and subprocesses must round as this one does."""
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setenv("MKL_NUM_THREADS", "1")
        yield


@pytest.fixture(scope="session", autouse=True)
def own_state(tmp_path_factory):
    """Tests keep their generators' records and their data apart from the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("MCTG_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def pages_without_plots():
    """Every run ends with a report, and drawing its plots would take longer than the run."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plots, "for_the_page", lambda _: {"sides": [], "sweep": [], "against": []})
        yield


@pytest.fixture(scope="session", autouse=True)
def tiny_models_read_once():
    """Reading a tiny model takes longer than training it, so each later load is a copy."""
    load, loaded = ModelRef.load, {}

    def load_once(ref, auto_class, **options):
        if ref.on_hub or not Path(ref.name).is_dir():
            return load(ref, auto_class, **options)
        if (key := (ref, auto_class, *options.items())) not in loaded:
            loaded[key] = pickle.dumps(load(ref, auto_class, **options))
        return pickle.loads(loaded[key])

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ModelRef, "load", load_once)
        yield


@pytest.fixture
def with_plots(monkeypatch):
    monkeypatch.setattr(plots, "for_the_page", DRAW_PLOTS)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Each job ends by collecting garbage, which takes a second if it has to walk all that torch
    and transformers have imported."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def corpus():
    """Seventeen texts for each of the sample's twelve combinations."""
    return mctg.load("sample").corpus.divide(0.1)[1]


@pytest.fixture(scope="session")
def table(corpus, tmp_path_factory):
    return write_lines(tmp_path_factory.mktemp("data") / "reviews.jsonl", records_of(corpus))


@pytest.fixture(scope="session")
def models(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {k: save_tiny_model(k, folder / k, corpus.texts) for k in (*BACKBONES, "bert")}


@pytest.fixture(params=BACKBONES)
def kind(request):
    return request.param


@pytest.fixture
def backbone(models, kind):
    return Backbone(models[kind], "cpu")


@pytest.fixture(scope="session")
def tiny(models):
    """Options that make a benchmark of trained methods take a second or two."""
    return {
        "backbone": models["gpt2"],
        "max_tokens": 16,
        "max_updates": 4,
        "precision": "float32",
        "generation.max_tokens": 12,
        "generation.texts_per_side": 12,
        "judge.model": models["bert"],
        "judge.max_updates": 4,
        "judge.precision": "float32",
        "perplexity.model": models["gpt2"],
        "natural.max_positions": 1000,
        "natural.max_updates": 2,
        "natural.sense_model": "",
        "natural.enabled": False,
        "duplicates.enabled": False,
        "worth.enabled": False,
    }


@pytest.fixture(scope="session")
def every_scorer():
    """Options that put back the scorers which `tiny` leaves out."""
    return {f"{name}.enabled": True for name in DEFAULTS}


@pytest.fixture(scope="session")
def untrained(tiny):
    """`tiny` for a run of reference rows, which would refuse a method's settings."""
    return {name: value for name, value in tiny.items() if "." in name or name == "backbone"}


@pytest.fixture
def bench(table, tiny, untrained, tmp_path):
    def run(methods="ctrl", data=table, options=None, **arguments):
        arguments = {"out": tmp_path / "run", "max_splits": 1} | arguments
        labels = [methods] if isinstance(methods, str) else methods
        base = untrained if {*labels} <= DESCRIPTIONS.keys() else tiny
        return mctg.bench(data, methods, options=base | (options or {}), **arguments)

    return run


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setattr(ThreadingHTTPServer, "request_queue_size", 64)
    with ThreadingHTTPServer(("127.0.0.1", 0), Api) as server:
        server.key, server.url = "not-a-real-key-1234", f"http://127.0.0.1:{server.server_port}/v1"
        server.calls, server.paths, server.released = [], set(), threading.Event()
        server.headers = []
        server.answer = lambda body: f" reply {body['seed']} "
        monkeypatch.setenv("OPENAI_API_KEY", server.key)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.released.set()
        server.shutdown()


@pytest.fixture
def recipe(models, tiny):
    def make(name, kind="gpt2", **options):
        chosen = {"backbone": models[kind], "encoder": models["bert"]}
        return Recipe.from_config(name, Config.load("small", tiny, chosen, {name: options}))

    return make


@pytest.fixture
def build(recipe, corpus):
    """An untrained method."""
    return lambda *names, **options: recipe(*names, **options).build(corpus.grid, "cpu")


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Ran(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def page():
    """A page of headless Chromium. Requests that would leave this machine are listed, not sent."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        page = playwright.chromium.launch(executable_path=chromium, args=[offline]).new_page()
        page.outside = []
        page.route(
            lambda url: not url.startswith(("file:", "http://127.0.0.1:")),
            lambda route: page.outside.append(route.request.url) or route.abort(),
        )
        yield page
