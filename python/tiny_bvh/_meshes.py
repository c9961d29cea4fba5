"""Trees of triangles: building and refitting them."""

from __future__ import annotations

from typing import Iterable, NamedTuple, Optional, Sequence

import numpy as np
from numpy.typing import ArrayLike

from . import _arguments, _core, _frames
from ._arguments import Array
from ._snapshot import Snapshot, options

# See docs/formats.md.
FILE_VERSION_OFFSET, VERSION_WITHOUT_MASKS = 8, 1

NativeMesh = tuple[Array, Optional[Array], int]


class Topology(NamedTuple):
    """What a refit keeps of a mesh."""

    faces: Optional[Array]  # None if each three vertices make a triangle
    vertex_count: int
    mask: int

    def triangle_count(self) -> int:
        """The number of faces, listed or not."""
        return self.vertex_count // 3 if self.faces is None else len(self.faces)


class NamedMesh(NamedTuple):
    """The caller's arrays, and what errors call them."""

    vertices_name: str
    vertices: ArrayLike
    faces_name: str
    faces: Optional[ArrayLike]

    def checked(self, before: Topology | None, mask: int | None) -> tuple[Array, Topology]:
        """Gives vertices of the shape (n, 3) and their topology. What the caller left out stays as it was before."""
        vertices = _arguments.triples(self.vertices_name, _arguments.real_array(self.vertices_name, self.vertices))
        count = vertices.size // 3
        if mask is None:
            mask = before.mask if before else 0
        if self.faces is not None:
            faces = _arguments.triples(self.faces_name, _arguments.real_array(self.faces_name, self.faces))
            _arguments.check_limit(self.faces_name, faces.size // 3, "triangles")
            faces = _arguments.indices(self.faces_name, faces, count, "vertices")
            topology = Topology(faces.reshape(-1, 3), count, mask)
        elif before:
            if count != before.vertex_count:
                raise ValueError(f"{self.vertices_name} has {count} rows, but the mesh had {before.vertex_count}")
            topology = before._replace(mask=mask)
        else:
            if count % 3:
                raise ValueError(f"without faces, {self.vertices_name} needs three rows a triangle, but has {count}")
            _arguments.check_limit(self.vertices_name, count // 3, "triangles")
            topology = Topology(None, count, mask)
        return _arguments.floats(self.vertices_name, vertices).reshape(-1, 3), topology


def named_meshes(meshes: Iterable[tuple[ArrayLike, ArrayLike | None]]) -> list[NamedMesh]:
    """Takes the caller's list of pairs apart."""
    named = []
    for index, mesh in enumerate(_arguments.items("meshes", meshes)):
        if not isinstance(mesh, (tuple, list)) or len(mesh) != 2:
            raise TypeError(f"meshes[{index}] must be a pair of vertices and faces")
        named.append(NamedMesh(f"meshes[{index}].vertices", mesh[0], f"meshes[{index}].faces", mesh[1]))
    return named


class Prepared(NamedTuple):
    """Meshes as the library takes them, in the frame of `center`."""

    meshes: list[NativeMesh]
    center: _frames.Center
    topologies: list[Topology]


def prepare(given: Sequence[NamedMesh], masks: ArrayLike | None, before: Sequence[Topology] | None) -> Prepared:
    """Checks the meshes, and centres them unless all are floats already, which would gain nothing."""
    new_masks = [None] * len(given) if masks is None else _arguments.masks("masks", masks, len(given)).tolist()
    meshes = [mesh.checked(before[index] if before else None, new_masks[index]) for index, mesh in enumerate(given)]
    triangle_count = sum(topology.triangle_count() for _, topology in meshes)
    _arguments.check_limit("meshes", triangle_count, "triangles")
    center = _frames.ORIGIN
    if any(vertices.dtype == np.float64 for vertices, _ in meshes):
        step = _frames.sample_step(3 * triangle_count)
        center = _frames.center_of(np.concatenate([
            vertices[::step] if topology.faces is None else vertices[topology.faces.reshape(-1)[::step]]
            for vertices, topology in meshes]))
    native = [(_frames.rounded(vertices, center), topology.faces, topology.mask) for vertices, topology in meshes]
    return Prepared(native, center, [topology for _, topology in meshes])


class Meshes(NamedTuple):
    """A tree of meshes, or any tree from a file. A file holds no topologies."""

    built: Snapshot
    topologies: Optional[Sequence[Topology]]

    @classmethod
    def build(cls, given: Sequence[NamedMesh], masks: ArrayLike | None, chosen: _core.Options) -> Meshes:
        """Builds one tree of all the meshes."""
        meshes, center, topologies = prepare(given, masks, None)
        return cls(Snapshot(_core.build_meshes(meshes, chosen), center), topologies)

    def refitted(self, given: Sequence[NamedMesh], masks: ArrayLike | None, threads: int | None) -> Meshes:
        """Gives a copy that is fitted to other vertices."""
        stats = self.built.stats
        if len(given) != stats.meshes:
            raise ValueError(f"the tree has {stats.meshes} meshes, not {len(given)}: give them all to refit_meshes")
        if self.topologies is None:
            self._check_file_refit(given, masks)
        meshes, center, topologies = prepare(given, masks, self.topologies)
        count = sum(topology.triangle_count() for topology in topologies)
        if count != stats.prims:
            raise ValueError(f"the tree has {stats.prims} triangles, but the vertices and faces make {count}")
        handle = _core.refit_copy(self.built.handle, meshes, options(stats.layout, threads))
        return Meshes(Snapshot(handle, center), topologies)

    def _check_file_refit(self, given: Sequence[NamedMesh], masks: ArrayLike | None) -> None:
        """What the caller leaves out cannot stay as it was."""
        if masks is None and _core.save(self.built.handle)[FILE_VERSION_OFFSET] != VERSION_WITHOUT_MASKS:
            raise ValueError("this tree from a file may have masks: give them to refit_meshes, or masks=~0 for none")
        if len(given) == 1 and given[0].faces is None and np.size(given[0].vertices) != 9 * self.built.stats.prims:
            raise ValueError(f"a tree from a file has lost its faces, so give {given[0].faces_name} once")

    def snapshot(self) -> Snapshot:
        """The tree as it is now."""
        return self.built

    def converted(self, layout: _core.Layout) -> Meshes:
        """Gives a copy in a layout."""
        return Meshes(self.built.converted(layout), self.topologies)
