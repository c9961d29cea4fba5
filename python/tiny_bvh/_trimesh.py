"""An adapter for trimesh, which it does not need to import."""

from __future__ import annotations

from typing import Any, NamedTuple, Optional

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _arguments
from ._arguments import Array
from ._devices import DeviceChoice
from ._results import Doubles
from ._tree import Tree, build

Indices = NDArray[np.int64]

# trimesh counts a hit that lies less than this far behind a ray's origin.
BEHIND_ORIGIN = 1e-6

# It lists a location once, even where triangles lie on each other.
SAME_LOCATION = 1e-8

# Rays start earlier by this share of the mesh's size, and doubles decide which of the hits there are behind the origin.
MARGIN = 1e-4

# A line that is unlikely to run along the edges of a model.
BOTH_WAYS = np.outer([1, -1], [0.37, 0.59, 0.71])


class Found(NamedTuple):
    """Hits in order of their rays, and then of t."""

    triangles: Indices
    rays: Indices
    t: Doubles

    def only(self, chosen: Array) -> Found:
        """Gives the hits that an array of indices or of booleans picks."""
        return Found(self.triangles[chosen], self.rays[chosen], self.t[chosen])


class TrimeshIntersector:
    """Serves as a trimesh's `ray`: `mesh.ray = tiny_bvh.TrimeshIntersector(mesh)`.

    It builds a tree when it is first used, and again after the mesh has changed. As in trimesh, a hit at a ray's origin
    counts, and locations are worked out in doubles. A ray through a shared edge or vertex hits once.
    """

    def __init__(self, mesh: Any, *, device: DeviceChoice = "cpu") -> None:
        if not hasattr(mesh, "vertices") or not hasattr(mesh, "faces"):
            raise TypeError(f"mesh must be a Trimesh, not {type(mesh).__name__}")
        self.mesh = mesh
        self._device = device
        self._built: Optional[tuple[int, Tree]] = None

    @property
    def tree(self) -> Tree:
        """The tree of the mesh as it is now, for the queries that trimesh lacks."""
        version, built = hash(self.mesh), self._built
        if not built or built[0] != version:
            built = self._built = version, build(self.mesh.vertices, self.mesh.faces, device=self._device)
        return built[1]

    def intersects_id(self, ray_origins: ArrayLike, ray_directions: ArrayLike, *, multiple_hits: bool = True,
                      max_hits: int | None = None, return_locations: bool = False) -> tuple[Array, ...]:
        """Gives the triangle and the ray of each hit, and then their locations if asked. A ray's hits are in order."""
        origins, directions = unit_rays(ray_origins, ray_directions)
        limit = _arguments.optional_integer("max_hits", max_hits) if multiple_hits else 1
        found = self._hits(origins, directions, limit, return_locations)
        if not return_locations:
            return found.triangles, found.rays
        found = found.only((np.diff(found.rays, prepend=-1) > 0) | (abs(np.diff(found.t, prepend=0)) > SAME_LOCATION))
        return found.triangles, found.rays, origins[found.rays] + found.t[:, np.newaxis] * directions[found.rays]

    def intersects_location(self, ray_origins: ArrayLike, ray_directions: ArrayLike, multiple_hits: bool = True, *,
                            max_hits: int | None = None) -> tuple[Doubles, Indices, Indices]:
        """Gives the location, the ray and the triangle of each hit."""
        triangles, rays, locations = self.intersects_id(ray_origins, ray_directions, multiple_hits=multiple_hits,
                                                        max_hits=max_hits, return_locations=True)
        return locations, rays, triangles

    def intersects_first(self, ray_origins: ArrayLike, ray_directions: ArrayLike) -> Indices:
        """Gives the first triangle that each ray hits, or -1."""
        origins, directions = unit_rays(ray_origins, ray_directions)
        found = self._hits(origins, directions, 1, False)
        triangles = np.full(len(origins), -1, np.int64)
        triangles[found.rays] = found.triangles
        return triangles

    def intersects_any(self, ray_origins: ArrayLike, ray_directions: ArrayLike) -> NDArray[np.bool_]:
        """Tells whether each ray hits the mesh."""
        return self.intersects_first(ray_origins, ray_directions) >= 0

    def contains_points(self, points: ArrayLike) -> NDArray[np.bool_]:
        """Tells whether each point is inside. As in trimesh, crossings are counted, so faces may point either way."""
        points = _arguments.vectors("points", points)
        odd = self.tree.count_hits(points[..., np.newaxis, :], BOTH_WAYS) % 2 == 1
        inside, through_hole = np.array(odd[..., 0]), odd[..., 0] != odd[..., 1]
        if through_hole.any():
            inside[through_hole] = self.tree.contains(points[through_hole])
        return inside

    def _hits(self, origins: Doubles, directions: Doubles, limit: int, needs_t: bool) -> Found:
        """Gives the first `limit` hits of each ray, or with 0 all of them."""
        tree = self.tree
        margin = MARGIN * float(np.abs(tree._snapshot().stats.bounds.corners).max())
        first = tree.intersect(origins, directions, tmin=-margin)
        listed = np.flatnonzero(first.t < margin if limit == 1 else first.found)
        crossings = tree.intersect_all(origins[listed], directions[listed], tmin=-margin)
        # A ray that only touches a rim or a corner crosses nothing, but trimesh counts it. It keeps its first hit.
        keeps_first = first.found
        keeps_first[listed[crossings.count > 0]] = False
        found = Found(np.concatenate([first.prim[keeps_first], crossings.prim], dtype=np.int64),
                      np.concatenate([np.flatnonzero(keeps_first), listed[crossings.ray]], dtype=np.int64),
                      np.concatenate([first.t[keeps_first], crossings.t], dtype=np.float64))
        refined = np.flatnonzero((found.t < margin) | needs_t)
        found.t[refined] = self._exact_t(found.only(refined), origins, directions, margin)
        order = np.argsort(found.rays, kind="stable")
        found = found.only(order[found.t[order] > -BEHIND_ORIGIN])
        ranks = np.arange(len(found.rays)) - np.searchsorted(found.rays, found.rays)
        return found.only(ranks < limit) if limit else found

    def _exact_t(self, found: Found, origins: Doubles, directions: Doubles, margin: float) -> Doubles:
        """Meets each ray with its triangle's plane. One that runs almost within the plane keeps the t that it had."""
        vertices, faces = np.asarray(self.mesh.vertices), np.asarray(self.mesh.faces)[found.triangles]
        corner = vertices[faces[:, 0]]
        with np.errstate(all="ignore"):
            normal = np.cross(vertices[faces[:, 1]] - corner, vertices[faces[:, 2]] - corner)
            t = dot(normal, corner - origins[found.rays]) / dot(normal, directions[found.rays])
            return np.where(abs(t - found.t) < margin + MARGIN * abs(found.t), t, found.t)


def dot(first: Doubles, second: Doubles) -> Doubles:
    """Gives the dot product of each pair of rows."""
    products: Doubles = np.einsum("ij,ij->i", first, second)
    return products


def unit_rays(origins: ArrayLike, directions: ArrayLike) -> tuple[Doubles, Doubles]:
    """Gives rows of origins, and of directions with the length 1."""
    _, arrays = _arguments.broadcast({"ray_origins": _arguments.vectors("ray_origins", origins),
                                      "ray_directions": _arguments.vectors("ray_directions", directions)})
    starts, steps = (array.reshape(-1, 3).astype(np.float64, copy=False) for array in arrays)
    with np.errstate(all="ignore"):
        return starts, steps / np.sqrt(dot(steps, steps))[:, np.newaxis]
