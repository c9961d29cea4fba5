"""What queries return. Each array starts with the shape of the batch, and a number that names nothing is -1."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _core
from ._arguments import Array
from ._snapshot import Snapshot

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Integers = NDArray[np.int32]


class Places:
    """A place on a triangle for each query. What follows from it is looked up when it is first read, in the tree as it
    was at the query, which the result holds on to."""

    prim: Integers
    """The triangle. With several meshes, the numbers run on through them all."""
    uv: Floats
    """(..., 2): the place is (1 - u - v) v0 + u v1 + v v2."""

    def __init__(self, arrays: dict[str, Array], snapshot: Snapshot, threads: int | None) -> None:
        vars(self).update(arrays)
        self._snapshot, self._threads = snapshot, threads

    @property
    def found(self) -> NDArray[np.bool_]:
        """Whether the query found a triangle."""
        return self.prim >= 0

    @cached_property
    def instance(self) -> Integers:
        """The instance, or -1 outside a scene. In a scene of scenes, the numbers run on through them all."""
        return np.full(self.prim.shape, -1, np.int32)

    @property
    def mesh(self) -> Integers:
        """The mesh, in the list that `build_meshes` was given."""
        return self._location["mesh"]

    @property
    def face(self) -> Integers:
        """The triangle within that mesh."""
        return self._location["face"]

    @property
    def path(self) -> Integers:
        """(..., levels): the instance in each scene on the way to the triangle, the outermost first."""
        return self._location["path"]

    @cached_property
    def position(self) -> Doubles:
        """(..., 3): the place, or NaN."""
        return self._surface["position"]

    @cached_property
    def normal(self) -> Floats:
        """(..., 3): the triangle's unit normal, on the side from which its vertices run anticlockwise, or 0."""
        return self._surface["normal"]

    @cached_property
    def _location(self) -> dict[str, Array]:
        return _core.locate(self._as_batch())

    @cached_property
    def _surface(self) -> dict[str, Array]:
        return _core.get_surface(self._as_batch())

    def _as_batch(self) -> _core.Batch:
        numbers = {name: np.asarray(getattr(self, name), np.int32)[..., np.newaxis] for name in ("prim", "instance")}
        return self._snapshot.batch({"uv": _arguments.floats("uv", self.uv), **numbers}, self._threads)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has everything looked up, and not the tree."""
        state = {name: getattr(self, name) for name in (*vars(self), "position", "normal", "_location")}
        return {name: value for name, value in state.items() if name not in ("_snapshot", "_threads", "_surface")}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of shape {self.prim.shape}: {np.count_nonzero(self.found):,} found>"


class Hits(Places):
    """The closest hit of each ray."""

    t: Floats
    """The hit is at origin + t direction. It is inf on a miss."""


class HitLists(Hits):
    """Every hit of a batch of rays, in one row: in order of the ray, and then of t."""

    count: Integers
    """The number of hits of each ray, in the shape of the batch."""

    @cached_property
    def ray(self) -> NDArray[np.intp]:
        """The ray of each hit, as an index into the flattened batch."""
        return np.repeat(np.arange(self.count.size), self.count.reshape(-1))


class Points(Places):
    """The closest point to each query point."""

    distance: Floats
    """It is inf if there is none within `max_distance`."""


class Contacts(Places):
    """The first contact of each sweep. Its `normal` points from the contact towards the body.

    If a body starts in overlap and nothing stops it, `position`, `normal` and `depth` describe the deepest overlap.
    """

    t: Floats
    """The body has moved by t direction. It is inf on a miss."""
    depth: Floats
    """How far the body must move from its start along the normal to be clear."""


class Collisions(NamedTuple):
    """The pairs of triangles that touch, as arrays of the shape (pairs, 2). The second column is the other tree's."""

    prim: Integers
    instance: Integers


class ClosestPairs(NamedTuple):
    """The nearest points of two trees. All but `distance` have an axis of length 2, for this tree and the other.

    Both positions are in this tree's space. If there are none within `max_distance`, they are NaN and the distance inf.
    """

    distance: Floats
    position: Doubles
    prim: Integers
    instance: Integers
    uv: Floats
