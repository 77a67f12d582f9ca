"""Run each baseline of the suite `core` that has no bundle yet, and write its bundle.

    python benchmarks/baselines.py runs/baselines

That is about a day of one core. Any number of copies of the command can share the folder.
"""

import logging
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

import mctg
from mctg.bundles.packing import pack
from mctg.core.memory import tune_memory
from mctg.core.run_folder import RunFolder
from mctg.suites.suite import Suite

JOINT = ("ctrl", "dcg", "contrastive-prefix")
OURS = ("compose", "fluent")
ONE_DRAFT = ", one draft"
REPEATED, SEEDS = "e2e", 3


def trials(suite: Suite) -> Iterator[tuple[str, str, int]]:
    """Each row's label, data set and seed."""
    metas = [f"meta-{name}" for name in JOINT]
    for label in [*(name + end for name in OURS for end in ("", ONE_DRAFT)), *JOINT, *metas]:
        yield from ((label, name, 0) for name in suite.about.data)
    for seed in range(1, SEEDS):
        yield from ((label, REPEATED, seed) for label in ("ctrl", "meta-ctrl"))


def run(suite: Suite, label: str, name: str, seed: int, out: Path, bundle: Path) -> None:
    method = label.removesuffix(ONE_DRAFT)
    options = {label: {"method": method, "best_of": 1}} if method != label else {}
    with tempfile.TemporaryDirectory() as scratch:
        alone = shutil.copy(suite.path, scratch)  # Away from its bundles, which need no scoring.
        results = mctg.bench(name, label, suite=alone, seed=seed, options=options, out=out / name)
    [(dataset, _)] = suite.parts([name])
    pack(RunFolder(out / name), results.manifest, {dataset.name: dataset}).write(bundle)


def main(suite: Suite, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    for label, name, seed in trials(suite):
        file = f"{label.replace(ONE_DRAFT, '-one-draft')}.{name}.{seed}.zip"
        with suppress(Timeout), FileLock(out / f"{file}.lock", timeout=0):
            if not (suite.folder / file).exists():
                run(suite, label, name, seed, out, suite.folder / file)


if __name__ == "__main__":
    tune_memory()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("mctg").setLevel(logging.INFO)
    main(Suite.find("core"), Path(sys.argv[1]))
