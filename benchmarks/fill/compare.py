"""`fill` with a frontier model against one plain prompt, and its checks on a replay of real rows.

    python benchmarks/fill/compare.py SGD.csv QUEUE [--development]

It writes scores/fill.jsonl and scores/fill-checks.jsonl. recorded.py says what QUEUE is for.
"""

import argparse
import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from recorded import recorded
from tables import Table, tables

import mctg
from mctg.chat.client import ChatClient, Question, Task
from mctg.chat.replies import Style, texts_in
from mctg.chat.settings import ChatSettings
from mctg.core.grid import nearest
from mctg.core.jobs import job_store
from mctg.core.storage import json_lines
from mctg.data.words import words
from mctg.filling.cells import Cell
from mctg.filling.chat_writer import ChatWriter
from mctg.filling.examples import Examples
from mctg.filling.selection import Screen, check
from mctg.filling.setup import resolve_setup

SCORES = Path(__file__).parents[1] / "scores"
ROWS, SEEDS, SHOTS = 20, 3, 24
RIGHT_ROWS, WRONG_ROWS = 40, 20


def server(url: str, lane: str) -> dict:
    return {"endpoint": url, "endpoint_model": lane, "timeout": 86_400}


def plain(table: Table, seed: int, url: str) -> list[dict]:
    """One request a hole, with as many examples as `fill` shows, chosen as it chooses them."""
    grid, examples = table.whole.grid, Examples(table.seen, (), SHOTS, seed, mask=True)

    def labels(cell: tuple) -> str:
        return "; ".join(map("{}: {}".format, grid.aspects, grid.words(cell)))

    def task(hole: tuple) -> Task:
        shown = examples.near(hole, 0).items()
        rows = "\n".join(f"{labels(c)}\t{examples.quoted(t)}" for c, own in shown for t in own)
        prompt = (
            f"Here are rows of a table of labelled texts:\n\n{rows}\n\nWrite {ROWS} new, varied "
            f"texts in the same style with these labels: {labels(hole)}\nReply with a JSON array "
            "of strings."
        )
        return Task(
            lambda _: Question(prompt, 16_000), lambda r: texts_in(r, Style(True, True, True))
        )

    answers = ChatClient(ChatSettings(**server(url, f"plain-{seed}"))).ask(
        list(map(task, table.holes))
    )
    return [
        {"text": text, **grid.named(hole)}
        for hole, answer in zip(table.holes, answers)
        for text in answer.value[:ROWS]
    ]


def filled(table: Table, seed: int, url: str, plans: bool) -> dict[str, list[dict]]:
    """With the critic, and then from the same answers without it."""
    lane, name = (f"plan-{seed}", "fill") if plans else (f"direct-{seed}", "fill --no-plan")
    shared = {"only": table.only, "seed": seed, "plan": plans, "options": server(url, lane)}
    return {
        name + " --no-critic" * (not critic): mctg.fill(
            table.dataset, ROWS, critic=critic, **shared
        ).rows
        for critic in (True, False)
    }


def replayed(table: Table, url: str) -> dict:
    """Each hole is offered its hidden rows, mixed with unseen real rows of the cells beside it."""
    rng, offered = random.Random(0), {}
    distinct = {tuple(words(text)): None for text in table.seen.texts}
    rows = [
        (text, cell)
        for text, cell in rng.sample(
            list(zip(table.test.texts, table.test.combinations)), len(table.test)
        )
        if distinct.setdefault(tuple(words(text)), text) is text
    ]
    for hole in table.holes:
        beside = nearest(hole, table.seen.cells)
        offered |= {(text, hole): True for text in [t for t, c in rows if c == hole][:RIGHT_ROWS]}
        wrong = [t for t, c in rows if c in beside and not any(t == o for o, _ in offered)]
        offered |= {(text, hole): False for text in wrong[:WRONG_ROWS]}
    corpus, cells = table.dataset.corpus, {h: Cell.short_of(0, ROWS, 1) for h in table.holes}
    writer = ChatWriter(corpus, resolve_setup(None, None, server(url, "plan-0"), 0, "cpu", False))
    with job_store(None) as store:
        writer.resume(store)
        writer.make_plan({}, store)
        check(rng.sample(list(offered), len(offered)), cells, writer, Screen.of(corpus, True))
    faults = {(t, hole): v.fault for hole, cell in cells.items() for t, v in cell.dropped}
    right = [faults.get(row) for row, is_right in offered.items() if is_right]
    passed = [
        text in cells[hole].passed for (text, hole), is_right in offered.items() if not is_right
    ]
    return {
        "data": table.name,
        "right": len(right),
        "right_passed": sum(
            t in cells[h].passed for (t, h), is_right in offered.items() if is_right
        ),
        **{fault: right.count(fault) for fault in ("duplicates", "mislabelled")},
        "wrong": len(passed),
        "wrong_stopped": passed.count(False),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sgd")
    parser.add_argument("queue", type=Path)
    parser.add_argument("--development", action="store_true")
    given = parser.parse_args()
    every, seeds = tables(given.sgd, given.development), range(1 if given.development else SEEDS)
    with recorded(given.queue, not given.development) as url, ThreadPoolExecutor(64) as pool:
        checks = [pool.submit(replayed, table, url) for table in every]
        jobs = [
            (
                table,
                seed,
                [
                    pool.submit(lambda *a: {"one plain prompt": plain(*a)}, table, seed, url),
                    *(pool.submit(filled, table, seed, url, plans) for plans in (True, False)),
                ],
            )
            for table in every
            for seed in seeds
        ]
        lines = {"fill-checks": [one.result() for one in checks], "fill": []}
        for table, seed, writers in jobs:
            for writer, rows in (pair for one in writers for pair in one.result().items()):
                found = {"rows": len(rows), "worth": table.worth(rows)}
                lines["fill"].append({"data": table.name, "writer": writer, "seed": seed, **found})
    for name, own in lines.items():
        print("\n".join(map(json.dumps, own)))
        if not given.development:
            (SCORES / f"{name}.jsonl").write_text(json_lines(own))


if __name__ == "__main__":
    main()
