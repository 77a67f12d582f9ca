"""The four protocols: which splits each yields, and why a request cannot be met."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from pydantic import Field

from mctg.core.errors import MctgError, require_at_least
from mctg.core.grid import Combination, Grid, match_name
from mctg.core.hashing import derive_seed
from mctg.core.progress import log
from mctg.core.settings import Settings
from mctg.protocols.search import Cost, sample, search
from mctg.protocols.space import Floats, Mask, Space
from mctg.protocols.split import MODES, PROTOCOLS, Split, read_unseen

MAX_CELLS = 5_000
MAX_ACD_CELLS = 1_500
DEFAULT_COUNT = 10
_SLOW_ACD_CELLS = 500
_ALL_HOLD_OUTS_UP_TO = 100


class SplitOptions(Settings):
    """How splits are built. Setting any of these puts a data set's own split file aside."""

    k: int | None = Field(None, ge=1, description="unseen combinations of Hold-Out (1)")
    alpha: float | None = Field(None, gt=0, lt=1, description="the seen side's exponent (0.1)")
    divergence: Literal["max", "min", "random"] | float | None = None
    min_seen: int | None = Field(None, ge=1, description="seen combinations an attribute (1)")
    split_seed: int | None = None
    fresh_splits: bool = False


@dataclass(frozen=True)
class SplitSet:
    """A protocol's splits. `total` is how many it has, where more exist than were asked for."""

    protocol: str
    splits: list[Split]
    total: int
    origin: str
    """Whose they are; empty if that needs no word."""
    notes: list[str] = field(default_factory=list)

    def summary(self) -> str:
        return f"{len(self.splits)} of {self.origin} {self.total} {MODES[self.protocol]} split(s)"


def build_splits(
    grid: Grid,
    cells: Sequence[Combination],
    protocol: str,
    options: SplitOptions,
    count: int | None = None,
    records: Sequence[Any] = (),
) -> SplitSet:
    """The first `count` splits of `cells`. Split i is the same whatever `count` is."""
    protocol = match_name("protocol", protocol, PROTOCOLS)
    require_at_least(1, count=count)
    if protocol == "original":
        whole = Split(grid, protocol, 0, tuple(cells), (), 1.0, True)
        return SplitSet(protocol, [whole], 1, "the protocol's")
    space = _space(grid, cells, options)
    size = _seen_size(space, protocol, options)
    notes, source = [], protocol
    if protocol == "acd" and len(grid.aspects) == 2:
        notes.append("With two aspects every split has divergence 1, so ACD cannot rank them.")
        if size == space.smallest_cover().sum():
            notes.append("Few-Shot sees half of this grid, so its splits stand in for ACD's.")
            source = "few-shot"

    listed: list[frozenset[Combination]] = []
    if options == SplitOptions() and records:
        listed = read_unseen(records, grid, cells, protocol)
        listed = listed or read_unseen(records, grid, cells, source)
        if not listed:
            notes.append(f"The split file has no {MODES[protocol]} splits, so they were built.")
    if listed:
        masks = [np.array([cell not in unseen for cell in cells]) for unseen in listed]
        optimal = [_is_optimal(space, protocol, size, mask) for mask in masks[:count]]
        total = len(masks)
    else:
        found, exact = _find(space, source, size, options, count)
        few = protocol == "hold-out" and (
            len(cells) - size == 1 or len(found) <= _ALL_HOLD_OUTS_UP_TO
        )
        total = len(found) if few and exact else min(len(found), max(count or 0, DEFAULT_COUNT))
        masks, optimal = list(found[:total]), [exact] * total
        if protocol == "hold-out" and total < len(found) + (not exact):
            notes.append("There are too many Hold-Out splits to take all, so these are a sample.")
    if count is not None and count > total:
        notes.append(f"Only {total} such split(s) {'are listed' if listed else 'were found'}.")
    splits = [
        Split(
            grid,
            protocol,
            index,
            seen=tuple(cell for cell, seen in zip(cells, mask) if seen),
            unseen=tuple(cell for cell, seen in zip(cells, mask) if not seen),
            divergence=float(space.divergences(mask[None])[0]),
            optimal=optimal[index],
        )
        for index, mask in enumerate(masks[:count])
    ]
    origin = "the split file's" if listed else "the protocol's"
    return SplitSet(protocol, splits, total, origin, notes)


def _space(grid: Grid, cells: Sequence[Combination], options: SplitOptions) -> Space:
    if len(grid.aspects) < 2:
        raise MctgError(
            "With one aspect, an unseen combination is an attribute that was never seen. Add an "
            "aspect, or use the protocol 'original'."
        )
    if len(cells) > MAX_CELLS:
        raise MctgError(
            f"Splits are built for up to {MAX_CELLS:,} combinations, and here are {len(cells):,}. "
            "Use fewer aspects or attributes."
        )
    space = Space(grid, cells, options.alpha or 0.1, options.min_seen or 1)
    for (aspect, attribute), carriers in zip(grid.attributes(), space.attributes.sum(0)):
        if carriers < space.min_seen:
            raise MctgError(
                f"{aspect}={attribute} is in only {carriers:.0f} combination(s), so it cannot be "
                f"seen in {space.min_seen}. Lower --min-seen."
            )
    return space


def _seen_size(space: Space, protocol: str, options: SplitOptions) -> int:
    cells, least = len(space.cells), int(space.smallest_cover().sum())
    size = {"hold-out": cells - (options.k or 1), "acd": cells // 2, "few-shot": least}[protocol]
    times = "" if space.min_seen == 1 else f" {space.min_seen} times"
    if least == cells:
        raise MctgError(
            f"All {cells} combinations are needed to show every attribute{times}, so none can be "
            "unseen. Add text for more combinations, or use the protocol 'original'."
        )
    if size < least:
        raise MctgError(
            f"{MODES[protocol]} would see {max(size, 0)} of {cells} combinations, but it takes "
            f"{least} to show every attribute{times}. Use few-shot, or hold-out with --k "
            f"{cells - least} or less."
        )
    return size


def _is_optimal(space: Space, protocol: str, size: int, mask: Mask) -> bool:
    """Whether enumeration confirms that a listed split is one of the protocol's."""
    if protocol == "hold-out":
        return True
    rivals = space.enumerate(size) if mask.sum() == size else None
    if rivals is None:
        return False
    return bool(space.divergences(mask[None])[0] >= space.divergences(rivals).max() - 1e-9)


def _find(
    space: Space, protocol: str, size: int, options: SplitOptions, count: int | None
) -> tuple[Mask, bool]:
    """The masks that meet the goal, in a seeded order, and whether none could be better."""
    goal = options.divergence
    if goal is None:
        goal = "random" if protocol == "hold-out" else "max"
    rng = np.random.default_rng(derive_seed(options.split_seed or 0, "splits"))
    masks = space.enumerate(size)
    exact = masks is not None
    flat = len(space.grid.aspects) == 2 and not isinstance(goal, float)
    if goal == "random" or flat:
        if masks is None:
            masks = sample(space, size, max(count or 0, DEFAULT_COUNT), rng)
        elif protocol != "hold-out" or len(masks) > max(_ALL_HOLD_OUTS_UP_TO, len(space.cells)):
            masks = rng.permutation(masks)
        else:  # Each combination in turn.
            masks = masks[np.lexsort(masks.T[::-1])]
        return masks, exact and (protocol == "hold-out" or goal != "random")

    cost = _cost(goal)
    if masks is None:
        if protocol == "acd":
            _check_acd_size(len(space.cells))
        masks = np.unique(search(space, size, cost, rng), axis=0)
    masks = rng.permutation(masks)
    divergences = space.divergences(masks)
    costs = cost(divergences)
    if not isinstance(goal, float):
        return masks[costs <= costs.min() + 1e-9], exact
    near = np.flatnonzero(costs <= max(0.1 * goal, 0.005))
    if not len(near):
        raise MctgError(
            f"No split was found with a divergence within 10% of {goal:g}. The nearest has "
            f"{divergences[costs.argmin()]:.3f}; ask for that, or for 'min' or 'max'."
        )
    return masks[near[np.argsort(costs[near].round(9), kind="stable")]], False


def _check_acd_size(cells: int) -> None:
    if cells > MAX_ACD_CELLS:
        raise MctgError(
            f"The ACD search takes up to {MAX_ACD_CELLS:,} combinations, and here are {cells:,}. "
            "Use fewer aspects or attributes, pass --divergence random for a random half, or use "
            "--protocol hold-out or few-shot."
        )
    if cells > _SLOW_ACD_CELLS:
        log.info(f"Searching {cells:,} combinations; the limit for ACD is {MAX_ACD_CELLS:,}.")


def _cost(goal: str | float) -> Cost:
    def cost(divergences: Floats) -> Floats:
        return np.asarray(np.abs(divergences - target))

    target = float({"max": 1.0, "min": 0.0}[goal] if isinstance(goal, str) else goal)
    return cost
