from pathlib import Path
from typing import Annotated

from typer import Option

import mctg
from mctg.cli.bench import finish, show
from mctg.cli.options import Device, Json, Tuning
from mctg.cli.output import cell_name, say


def command(
    *,
    out: Annotated[Path, Option(help="The run folder.")] = Path("runs/demo"),
    device: Device = "auto",
    as_json: Json = False,
    tuning: Tuning,
) -> None:
    """Benchmark the sample corpus on one split, in a few minutes."""
    results = mctg.demo(out, options=tuning.overrides(), device=device)
    show(results, as_json)
    for (_, method, _), runs in {} if as_json else results.runs.items():
        if runs and "training" in runs[0].record:
            say(f"\nThe first text of {method} for each combination that it never saw:")
            firsts = {cell_name(t.attributes): t for t in reversed(runs[0].sides["unseen"])}
            for name, text in reversed(firsts.items()):
                verdict = "" if all(text.hits.values()) else f" (judged {cell_name(text.verdict)})"
                say(f"  {name}: {' '.join(text.text.split())}{verdict}")
    finish(results, out)
