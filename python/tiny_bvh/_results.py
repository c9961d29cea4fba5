"""What queries return. Each array starts with the shape of the batch, and a number that names nothing is -1.

Pickles name this module, so its classes must stay in it.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, Sequence

import numpy as np
from numpy.typing import NDArray

from . import _arguments, _core
from ._arguments import Array
from ._snapshot import Snapshot

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Integers = NDArray[np.int32]


class Places:
    """A place on a triangle for each query.

    `prim` is the triangle; with several meshes, the numbers run on through them all. `uv` has the shape (..., 2), and
    the place is (1 - u - v) v0 + u v1 + v v2. What follows from these is looked up when it is first read, in the tree
    as it was at the query, which the result holds on to.
    """

    prim: Integers
    uv: Floats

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
        """(..., 3): the point in the caller's frame, or NaN if nothing was found."""
        return _core.get_position(self._as_batch())["position"]

    @cached_property
    def normal(self) -> Floats:
        """(..., 3): the triangle's unit normal, on the side from which its vertices run anticlockwise, or 0."""
        return _core.get_normal(self._as_batch())["value"]

    @cached_property
    def _location(self) -> dict[str, Array]:
        return _core.locate(self._as_batch())

    def _as_batch(self) -> _core.Batch:
        numbers = {name: np.asarray(vars(self).get(name, -1), np.int32)[..., np.newaxis]
                   for name in ("prim", "instance")}
        return self._snapshot.batch({"uv": _arguments.floats("uv", self.uv), **numbers}, self._threads)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has everything looked up, and not the tree."""
        state = {name: getattr(self, name) for name in (*vars(self), "position", "normal", "_location")}
        return {name: value for name, value in state.items() if name not in ("_snapshot", "_threads")}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of shape {self.prim.shape}: {np.count_nonzero(self.found):,} found>"


class Hits(Places):
    """The closest hit of each ray, which is at origin + `t` direction. `t` is inf on a miss.

    `prim` is the triangle, and the hit is at (1 - u - v) v0 + u v1 + v v2 for its `uv`.
    """

    t: Floats


class HitLists(Hits):
    """Every hit of a batch of rays, in one row: in order of the ray, and then of t.

    `count` has the shape of the batch, and is the number of hits of each ray.
    """

    count: Integers

    @cached_property
    def ray(self) -> NDArray[np.intp]:
        """The ray of each hit, as an index into the flattened batch."""
        return np.repeat(np.arange(self.count.size), self.count.reshape(-1))


class Points(Places):
    """The closest point to each query point, with `prim` and `uv` as in `Hits`.

    `distance` is inf if there is none within `max_distance`.
    """

    distance: Floats


class Contacts(Places):
    """The first contact of each sweep, once the body has moved by `t` direction. `t` is inf on a miss.

    `prim` and `uv` are as in `Hits`, but `normal` points from the contact towards the body. `depth` is how far the body
    must move from its start along that to be clear. If it starts in overlap and nothing stops it, `position`, `normal`
    and `depth` describe the deepest overlap.
    """

    t: Floats
    depth: Floats


class Pairs:
    """Two triangles for each entry. The arrays have an axis of length 2, for this tree and the other."""

    prim: Integers
    instance: Integers

    def __init__(self, arrays: dict[str, Array], snapshots: Sequence[Snapshot], threads: int | None) -> None:
        vars(self).update(arrays)
        uv = np.broadcast_to(np.float32(0), self.prim.shape)
        self._sides = [Places({"prim": self.prim[..., side], "instance": self.instance[..., side], "uv": uv}, snapshot,
                              threads) for side, snapshot in enumerate(snapshots)]

    @cached_property
    def mesh(self) -> Integers:
        """Each triangle's mesh, in the list that `build_meshes` was given."""
        return np.stack([side.mesh for side in self._sides], axis=-1)

    @cached_property
    def face(self) -> Integers:
        """Each triangle within its mesh."""
        return np.stack([side.face for side in self._sides], axis=-1)


class Collisions(Pairs):
    """The triangles that touch. Its length is the number of pairs; `prim` and `instance` have the shape (pairs, 2)."""

    def __len__(self) -> int:
        return len(self.prim)

    def __repr__(self) -> str:
        return f"<Collisions: {len(self):,} pairs>"


class ClosestPairs(Pairs):
    """The nearest points of two trees for each transform, `distance` apart.

    `prim` and `instance` have the shape (..., 2), `uv` (..., 2, 2) and `position` (..., 2, 3). Both positions are in
    this tree's space. If there are none within `max_distance`, they are NaN and the distance is inf.
    """

    distance: Floats
    position: Doubles
    uv: Floats

    def __repr__(self) -> str:
        return f"<ClosestPairs of shape {self.distance.shape}>"
