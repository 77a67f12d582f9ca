"""Workers, shards, Ray and interruptions, in real processes. All must score as a plain run."""

import json
import signal
import sys
from unittest.mock import Mock

import pytest

import mctg
from mctg.benchmark.cluster import Cluster
from mctg.core.storage import read_json_lines
from tests.helpers import ROOT, flags, scores
from tests.processes import Command

# On its third update it sends itself the signal in the file `signal`, once.
PLUG_IN = (
    (ROOT / "examples" / "summed_prompt.py").read_text()
    + """
import os, pathlib

class Mortal(SummedPrompt):
    updates = 0

    def loss(self, batch):
        self.updates += 1
        order = pathlib.Path({order!r})
        if self.updates == 3 and order.exists():
            number = int(order.read_text())
            order.unlink()
            os.kill(os.getpid(), number)
        return super().loss(batch)
"""
)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scale")
    (folder / "mortal.py").write_text(PLUG_IN.replace("{order!r}", repr(str(folder / "signal"))))
    return folder


@pytest.fixture(scope="module")
def methods(home):
    return [f"{home}/mortal.py:Mortal", "real-text"]


@pytest.fixture(scope="module")
def bench(table, tiny, methods):
    return lambda out, **more: mctg.bench(
        table, methods, out=out, options=tiny, max_splits=1, **more
    )


@pytest.fixture(scope="module")
def plain(bench, home):
    return scores(bench(home / "plain"))


@pytest.fixture
def start(table, tiny, methods, tmp_path):
    given = ["--out", tmp_path, "--json", "--max-splits", "1", *flags(tiny)]
    given += [f"--method={method}" for method in methods]
    return lambda *extra, **options: Command("bench", table, *given, *extra, **options)


def texts(folder):
    return {path.parent.name: read_json_lines(path) for path in folder.glob("jobs/*/texts.jsonl")}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_goes_on_from_its_checkpoint(
    start, bench, plain, home, tmp_path, number, caplog
):
    (home / "signal").write_text(str(int(number)))
    status, _, errors = start("--checkpoint-seconds", "0").wait()
    assert status in (130, -signal.SIGKILL) and "Traceback" not in errors
    caplog.set_level("INFO", "mctg")
    assert scores(bench(tmp_path)) == plain
    assert "resuming after update 2" in caplog.text
    assert texts(tmp_path) == texts(home / "plain")
    assert not [*tmp_path.rglob("*.partial"), *tmp_path.glob("checkpoints/*")]


def test_a_run_whose_writes_fail_goes_on_once_there_is_space(start, bench, plain, tmp_path):
    status, out, errors = start(largest_file=50_000).wait()
    assert (status, json.loads(out)["jobs"]) == (1, {"ran": 7, "reused": 0, "failed": 5})
    assert "File too large" in errors and "Traceback" not in errors
    assert scores(bench(tmp_path)) == plain


def test_two_runs_on_one_folder_share_the_work(start, plain):
    outputs = [json.loads(process.wait()[1]) for process in [start(), start()]]
    assert [scores(output) for output in outputs] == [plain, plain]
    assert sum(output["jobs"]["ran"] for output in outputs) == 12


def test_shards_make_up_the_whole_run(bench, plain, tmp_path):
    first, second = (bench(tmp_path, shard=f"{i}/2") for i in range(2))
    assert (first.jobs["ran"], len(first.rows), second.jobs["ran"]) == (7, 2, 5)
    assert scores(second) == plain


def test_a_dead_worker_fails_only_its_own_job(bench, plain, home, tmp_path):
    (home / "signal").write_text(str(int(signal.SIGKILL)))
    assert bench(tmp_path, workers=2).jobs == {"ran": 6, "reused": 0, "failed": 6}
    assert scores(bench(tmp_path, workers=2)) == plain


@pytest.fixture
def cluster(monkeypatch):
    """Two nodes on loopback."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Makes Ray bind to loopback.
    from ray import cluster_utils

    # Even with the dashboard and usage statistics off, this process would look for a cloud's
    # metadata service and report that they are off. Tasks do not need it.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)

    node = {
        "num_cpus": 1,
        "num_gpus": 0,
        "object_store_memory": 100 * 2**20,
        "node_ip_address": "127.0.0.1",
    }
    cluster = cluster_utils.Cluster(
        initialize_head=True, head_node_args={**node, "include_dashboard": False}
    )
    try:
        cluster.add_node(**node)
        yield cluster
    finally:
        cluster.shutdown()


def test_ray_survives_a_killed_worker_and_needs_no_shared_files(
    cluster, bench, plain, home, tmp_path, monkeypatch
):
    from mctg.core.run_folder import RunFolder

    with pytest.raises(mctg.MctgError, match="No node of the cluster has"):
        bench(tmp_path / "gpu", ray=cluster.address, ray_gpus=1)
    record = RunFolder.record
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "driver"))  # The workers have another.

    def hide_the_plug_in(folder, plan):
        record(folder, plan)
        (home / "mortal.py").rename(home / "hidden")

    monkeypatch.setattr(RunFolder, "record", hide_the_plug_in)
    (home / "signal").write_text(str(int(signal.SIGKILL)))
    try:
        results = bench(tmp_path / "run", ray=cluster.address)
    finally:
        (home / "hidden").rename(home / "mortal.py")
    assert not (home / "signal").exists()
    assert results.jobs == {"ran": 12, "reused": 0, "failed": 0}
    assert scores(results) == plain
    for folder in (tmp_path / "run").glob("jobs/train-*/generator"):
        assert mctg.load_generator(folder).seen


def fake_ray(monkeypatch, head, groups=None, init=None):
    ray = Mock(**{"nodes.return_value": [{"Alive": True, "Resources": head}]})
    ray.is_initialized.return_value, ray.init.side_effect = False, init
    ray.exceptions.RayError = KeyError
    config = groups and Mock(node_group_configs=[Mock(resources=r, max_count=n) for r, n in groups])
    ray._private.state.state.get_cluster_config.return_value = config
    monkeypatch.setitem(sys.modules, "ray", ray)
    return ray


def test_a_ray_cluster_may_start_its_workers_on_demand(monkeypatch, caplog):
    ray = fake_ray(monkeypatch, {"CPU": 2}, [({"CPU": 8, "GPU": 2}, 3)])
    assert Cluster(None, "auto", None, 1).slots == 6
    assert ray.remote.call_args.kwargs["num_gpus"] == 1
    fake_ray(monkeypatch, {})
    assert Cluster(None, "auto", 1, 1).slots > 1 and "no worker yet" in caplog.text


def test_another_version_of_ray_is_a_mistake_with_a_fix(monkeypatch):
    fake_ray(monkeypatch, {}, init=RuntimeError("Version mismatch:\n  Ray: 2.40"))
    with pytest.raises(mctg.MctgError, match=r"Version mismatch: Ray: 2\.40.*same Ray"):
        Cluster(None, "auto", None, 1)
