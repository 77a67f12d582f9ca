"""The paper's summary figures: the compositional gap, A_avg, P_avg and G_avg."""

from collections.abc import Iterable, Mapping
from statistics import fmean

Cells = Mapping[tuple[str, str], float | None]
"""A figure for each (protocol, side), already averaged over data sets."""

MAIN_CELLS = (
    ("original", "seen"),
    ("hold-out", "seen"),
    ("hold-out", "unseen"),
    ("acd", "seen"),
    ("acd", "unseen"),
)
GAP_PROTOCOLS = ("hold-out", "acd")


def whole_mean(values: Iterable[float | None]) -> float | None:
    """The mean, or None if anything is missing: an average must not hide a hole."""
    listed = list(values)
    present = [value for value in listed if value is not None]
    return fmean(present) if present and len(present) == len(listed) else None


def gap(seen: float | None, unseen: float | None) -> float | None:
    """The share of seen accuracy that is lost on unseen combinations."""
    return (seen - unseen) / seen if seen and unseen is not None else None


def summarise(accuracy: Cells, perplexity: Cells) -> dict[str, float | None]:
    gaps = (gap(accuracy.get((p, "seen")), accuracy.get((p, "unseen"))) for p in GAP_PROTOCOLS)
    return {
        "A_avg": whole_mean(map(accuracy.get, MAIN_CELLS)),
        "P_avg": whole_mean(map(perplexity.get, MAIN_CELLS)),
        "G_avg": whole_mean(gaps),
    }
