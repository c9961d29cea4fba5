"""The questions that a tree answers."""

from __future__ import annotations

import abc
import math
from typing import TYPE_CHECKING, Literal, Optional

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _arguments, _core, _frames
from ._arguments import Array, lengths, scalars, vectors
from ._results import ClosestPairs, Collisions, Contacts, Floats, HitLists, Hits, Integers, Points
from ._snapshot import Snapshot

if TYPE_CHECKING:
    from . import _opencl

Cull = Optional[Literal["back", "front"]]

# A point is inside if its winding number is further from 0 than this.
INSIDE = 0.5


def rays(origins: ArrayLike, directions: ArrayLike, tmin: ArrayLike, tmax: ArrayLike) -> dict[str, Array]:
    """Checks the arrays of a batch of rays."""
    return {"origins": vectors("origins", origins), "directions": vectors("directions", directions),
            "tmin": scalars("tmin", tmin), "tmax": scalars("tmax", tmax)}


def spheres(points: ArrayLike, max_distance: ArrayLike) -> dict[str, Array]:
    """Checks the arrays of a batch of points, each with a distance to look within."""
    return {"points": vectors("points", points), "max_distance": lengths("max_distance", max_distance)}


def checked_accuracy(accuracy: float) -> float:
    """Checks the accuracy of winding numbers."""
    array = _arguments.real_array("accuracy", accuracy)
    if array.ndim or not array >= 1:
        raise ValueError(f"accuracy must be one number of at least 1, not {accuracy}")
    return float(array)


def placements(other: Queries | None, transform: ArrayLike | None) -> Array:
    """Checks a second tree and where it is put. Gives matrices of the shape (..., 3, 4)."""
    if other is None and transform is not None:
        raise ValueError("transform places other, which is missing")
    if other is not None and not isinstance(other, Queries):
        raise TypeError(f"other must be a Tree, not {type(other).__name__}")
    return np.eye(3, 4) if transform is None else _arguments.transforms("transform", transform)


class Queries(abc.ABC):
    """The queries of a `Tree`, which describes the arguments that they share."""

    @abc.abstractmethod
    def _snapshot(self) -> Snapshot:
        """The tree as it is now."""

    @abc.abstractmethod
    def _device_copy(self) -> _opencl.DeviceCopy | None:
        """The tree's place on its device, if it has one."""

    def intersect(self, origins: ArrayLike, directions: ArrayLike, *, tmin: ArrayLike = 0, tmax: ArrayLike = math.inf,
                  cull: Cull = None, mask: int | None = None, threads: int | None = None) -> Hits:
        """Finds each ray's closest hit, at origin + t direction with tmin < t < tmax.

        Directions need not have the length 1. `cull` passes over the "back" or the "front" of triangles. A ray with a
        NaN or a zero direction misses.
        """
        snapshot = self._snapshot()
        batch = snapshot.batch(rays(origins, directions, tmin, tmax), threads, mask, cull)
        return Hits((self._device_copy() or _core).intersect(batch), snapshot, threads)

    def occluded(self, origins: ArrayLike, directions: ArrayLike, *, tmin: ArrayLike = 0, tmax: ArrayLike = math.inf,
                 cull: Cull = None, mask: int | None = None, threads: int | None = None) -> NDArray[np.bool_]:
        """Tells whether each ray hits anything, sooner than `intersect` does."""
        batch = self._snapshot().batch(rays(origins, directions, tmin, tmax), threads, mask, cull)
        return (self._device_copy() or _core).occluded(batch)["value"]

    def intersect_all(self, origins: ArrayLike, directions: ArrayLike, *, tmin: ArrayLike = 0,
                      tmax: ArrayLike = math.inf, cull: Cull = None, mask: int | None = None,
                      threads: int | None = None) -> HitLists:
        """Finds every hit of each ray, on the CPU. A ray through a shared edge or vertex crosses once."""
        snapshot = self._snapshot()
        count, hits = _core.intersect_all(snapshot.batch(rays(origins, directions, tmin, tmax), threads, mask, cull))
        return HitLists({"count": count, **hits}, snapshot, threads)

    def count_hits(self, origins: ArrayLike, directions: ArrayLike, *, tmin: ArrayLike = 0, tmax: ArrayLike = math.inf,
                   cull: Cull = None, mask: int | None = None, threads: int | None = None) -> Integers:
        """Counts the hits that `intersect_all` would find. The count is odd from inside a closed mesh."""
        batch = self._snapshot().batch(rays(origins, directions, tmin, tmax), threads, mask, cull)
        return (self._device_copy() or _core).count_hits(batch)["value"]

    def closest_point(self, points: ArrayLike, *, max_distance: ArrayLike = math.inf, mask: int | None = None,
                      threads: int | None = None) -> Points:
        """Finds the nearest point of the surface to each point. A small `max_distance` makes it faster."""
        snapshot = self._snapshot()
        batch = snapshot.batch(spheres(points, max_distance), threads, mask)
        return Points((self._device_copy() or _core).closest_point(batch), snapshot, threads)

    def signed_distance(self, points: ArrayLike, *, max_distance: ArrayLike = math.inf, accuracy: float = 2,
                        mask: int | None = None, threads: int | None = None) -> Floats:
        """Gives each point's distance to the surface, which is negative where `contains` is true.

        Distances are cut off at `max_distance`, which gives a narrow band cheaply.
        """
        batch = self._snapshot().batch(spheres(points, max_distance), threads, mask, None, checked_accuracy(accuracy))
        return (self._device_copy() or _core).signed_distance(batch)["value"]

    def winding_number(self, points: ArrayLike, *, accuracy: float = 2, mask: int | None = None,
                       threads: int | None = None) -> Floats:
        """Tells how often the surface winds around each point: 1 inside, 0 outside, and in between near a hole.

        It is exact for a closed mesh. For an open one, the mean error is about 0.001; a higher `accuracy` lowers it.
        """
        batch = self._snapshot().batch({"points": vectors("points", points)}, threads, mask, None,
                                       checked_accuracy(accuracy))
        return (self._device_copy() or _core).winding_number(batch)["value"]

    def contains(self, points: ArrayLike, *, accuracy: float = 2, mask: int | None = None,
                 threads: int | None = None) -> NDArray[np.bool_]:
        """Tells whether each point is inside, going by its winding number, so the mesh may have holes."""
        return np.asarray(abs(self.winding_number(points, accuracy=accuracy, mask=mask, threads=threads)) > INSIDE)

    def sweep(self, origins: ArrayLike, directions: ArrayLike, radius: ArrayLike, *, axis: ArrayLike = (0, 0, 0),
              tmax: ArrayLike = math.inf, mask: int | None = None, threads: int | None = None) -> Contacts:
        """Moves spheres or capsules by t direction, up to tmax, until they touch a triangle. It runs on the CPU.

        A body is all that lies within `radius` of the segment from origin to origin + axis. One that starts in contact
        is stopped only if it moves further in.
        """
        snapshot = self._snapshot()
        arrays = {"origins": vectors("origins", origins), "directions": vectors("directions", directions),
                  "radius": lengths("radius", radius), "axis": vectors("axis", axis), "tmax": lengths("tmax", tmax)}
        return Contacts(_core.first_contact(snapshot.batch(arrays, threads, mask)), snapshot, threads)

    def collide(self, other: Queries | None = None, transform: ArrayLike | None = None, *,
                mask: int | None = None) -> Collisions:
        """Lists the pairs of triangles that have a point in common, on one thread of the CPU.

        `transform` takes the other tree into this one's space. Without another, the tree is tested against itself, and
        neighbours that only share an edge or a vertex do not count.
        """
        matrices = placements(other, transform)
        if matrices.size != 3 * 4:
            raise ValueError(f"transform must be one matrix, not {math.prod(matrices.shape[:-2])}")
        batch, trees = self._pairing(other, matrices, 0, mask, None)
        return Collisions(_core.collide(batch, None if other is None else trees[1].handle), trees, None)

    def collides(self, other: Queries | None = None, transform: ArrayLike | None = None, *, mask: int | None = None,
                 threads: int | None = None) -> NDArray[np.bool_]:
        """Tells whether `collide` would find a pair, for each of any number of transforms."""
        batch, trees = self._pairing(other, placements(other, transform), 0, mask, threads)
        return _core.collides(batch, None if other is None else trees[1].handle)["value"]

    def closest_pair(self, other: Queries, transform: ArrayLike | None = None, *, max_distance: ArrayLike = math.inf,
                     mask: int | None = None, threads: int | None = None) -> ClosestPairs:
        """Finds the nearest points of two trees, for each of any number of transforms. It runs on the CPU."""
        if other is None:
            raise TypeError("other must be a Tree, not None")
        batch, trees = self._pairing(other, placements(other, transform), max_distance, mask, threads)
        return ClosestPairs(_core.closest_pair(batch, trees[1].handle), trees, threads)

    def _pairing(self, other: Queries | None, matrices: Array, max_distance: ArrayLike, mask: int | None,
                 threads: int | None) -> tuple[_core.Batch, list[Snapshot]]:
        first = self._snapshot()
        second = first if other is None else other._snapshot()
        placed = _frames.placed_centers(matrices, second.center)
        arrays = {"transform": _frames.between_frames(matrices, placed, first.center),
                  "max_distance": lengths("max_distance", max_distance)}
        if np.isnan(arrays["max_distance"]).any():
            raise ValueError("max_distance must not be NaN")
        return first.batch(arrays, threads, mask), [first, second]
