"""Scenes of instances, which follow the changes of their trees."""

from __future__ import annotations

import math
from typing import NamedTuple, Optional, Protocol, Sequence

import numpy as np
from numpy.typing import ArrayLike

from . import _arguments, _core, _frames
from ._arguments import Array
from ._snapshot import Snapshot, options

# This is replaced after each change to any tree. While it is the same, no scene needs to look at its trees.
_latest_change = object()


def note_change() -> None:
    """Tells all scenes that one of their trees may have changed."""
    global _latest_change
    _latest_change = object()


class Changeable(Protocol):
    """What a scene needs of its trees."""

    def _snapshot(self) -> Snapshot: ...


class Placements(NamedTuple):
    """For each instance, the number of its tree, a transform of the shape (3, 4) and a mask."""

    numbers: Array
    transforms: Array
    masks: Array


def checked_transforms(transforms: ArrayLike) -> Array:
    """Gives doubles of the shape (n, 3, 4)."""
    array = _arguments.real_array("transforms", transforms)
    _arguments.check_limit("transforms", math.prod(array.shape[:-2]), "instances")
    return _arguments.transforms("transforms", array).reshape(-1, 3, 4)


class TopLevel(NamedTuple):
    """A scene as it was built, its trees as they were then, and the latest change that it is known to follow."""

    snapshot: Snapshot
    trees: Sequence[Snapshot]
    change: object


class Instances:
    """A scene. Its top level is built when it is needed, and again once one of its trees has changed."""

    def __init__(self, trees: Sequence[Changeable], placements: Placements, layout: _core.Layout, quality: str,
                 threads: int | None) -> None:
        self.trees, self.placements = trees, placements
        self.layout, self.quality, self.threads = layout, quality, threads
        self._options = options(layout, threads, quality)
        self._top_level: Optional[TopLevel] = None

    def snapshot(self) -> Snapshot:
        """The scene as it is now. Threads that find it out of date at once each build it, which does no harm."""
        change, known = _latest_change, self._top_level
        if known and known.change is change:
            return known.snapshot
        trees = [tree._snapshot() for tree in self.trees]
        snapshot = known.snapshot if known and known.trees == trees else self._build(trees)
        self._top_level = TopLevel(snapshot, trees, change)
        return snapshot

    def moved(self, transforms: ArrayLike | None, masks: ArrayLike | None) -> Instances:
        """Gives a scene of the same trees, with other transforms or masks."""
        placements, count = self.placements, len(self.placements.numbers)
        if transforms is not None:
            placements = placements._replace(transforms=checked_transforms(transforms))
            if len(placements.transforms) != count:
                raise ValueError(f"transforms has {len(placements.transforms)} matrices for {count} instances")
        if masks is not None:
            placements = placements._replace(masks=_arguments.masks("masks", masks, count))
        return Instances(self.trees, placements, self.layout, self.quality, self.threads)

    def converted(self, layout: _core.Layout) -> Instances:
        """Gives a scene of the same trees in a layout."""
        return Instances(self.trees, self.placements, layout, self.quality, self.threads)

    def _build(self, trees: Sequence[Snapshot]) -> Snapshot:
        numbers, transforms, masks = self.placements
        centers = np.array([tree.center for tree in trees]).reshape(-1, 3)
        placed = _frames.placed_centers(transforms, centers[numbers]) if centers.any() else transforms[..., 3]
        weights = np.array([tree.weight for tree in trees], np.float64)[numbers]
        center = _frames.center_of(_frames.weighted_sample(placed, weights))
        handles = [tree.in_layout(self.layout).handle for tree in trees]
        handle = _core.build_scene(handles, numbers[:, np.newaxis], _frames.between_frames(transforms, placed, center),
                                   masks[:, np.newaxis], self._options)
        return Snapshot(handle, center, float(weights.sum()))
