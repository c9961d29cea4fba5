"""The tree that callers hold, and the functions that make one. Pickles name this module, so `Tree` must stay in it."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, Callable, Iterable, Literal, Optional, Sequence

import numpy as np
from numpy.typing import ArrayLike

from . import _arguments, _core, _devices, _instances, _storage
from ._arguments import Array
from ._devices import DeviceChoice, Tuning
from ._instances import Instances, Placements, checked_transforms
from ._meshes import Meshes, NamedMesh, named_meshes
from ._queries import Queries, rays
from ._results import Doubles
from ._snapshot import Snapshot, options

if TYPE_CHECKING:
    from . import _opencl

Quality = Literal["default", "fast", "high"]

DEVICE_LAYOUTS = [layout for layout in _core.Layout.__members__.values() if layout != _core.Layout.cpu]


class Tree(Queries):
    """A tree over meshes or instances, from `build`, `build_meshes`, `build_instances` or `load`.

    A query's points and directions have the shape (..., 3), and its other numbers the shape (...). They may be of any
    real type, they broadcast, and the results have their common shape. A query sees a mesh or an instance if their
    masks share a bit; None is all bits. It uses at most `threads` threads, or else one for each processor.

    Any number of threads may use a tree. A query that is under way when the tree changes sees it as it was before.
    """

    _geometry: _storage.Geometry
    _device: str
    _copy: Optional[_opencl.DeviceCopy] = None

    def __init__(self) -> None:
        raise TypeError("a Tree comes from build, build_meshes, build_instances or load")

    @property
    def device(self) -> str:
        """Where queries run: "cpu", or the name or number by which a device was chosen."""
        return self._device

    @property
    def bounds(self) -> Doubles:
        """(2, 3): the lowest and the highest corner, slightly padded. An empty tree has them the wrong way round."""
        snapshot = self._snapshot()
        return np.array(snapshot.stats.bounds.corners) + snapshot.center

    @property
    def slowdown(self) -> float:
        """Estimates how many times as long rays take since refits moved the triangles. It is 1 after a build."""
        return self._snapshot().stats.slowdown

    def refit(self, vertices: ArrayLike, faces: ArrayLike | None = None, *, threads: int | None = None) -> None:
        """Fits the tree of one mesh to new vertices, much sooner than a build. Scenes that hold the tree follow.

        The faces stay as they are unless you give as many others. A tree from a file has none, so give them once.
        """
        self._refit([NamedMesh("vertices", vertices, "faces", faces)], None, threads)

    def refit_meshes(self, meshes: Iterable[tuple[ArrayLike, ArrayLike | None]], *, masks: ArrayLike | None = None,
                     threads: int | None = None) -> None:
        """As `refit`, with a pair of vertices and faces for each mesh. Faces and masks that are None stay as they are.

        A tree from a file has neither, so give them once.
        """
        self._refit(named_meshes(meshes), masks, threads)

    def update(self, transforms: ArrayLike | None = None, *, masks: ArrayLike | None = None) -> None:
        """Gives the instances of a scene new transforms or masks, and builds its top level again."""
        def moved(scene: _storage.Geometry) -> Instances:
            if not isinstance(scene, Instances):
                raise TypeError("update needs a tree from build_instances")
            return scene.moved(transforms, masks)

        self._change(moved)

    def to(self, device: DeviceChoice) -> Tree:
        """Gives a copy for a device or for the CPU, without building again. That of a scene follows the same trees."""
        name = _devices.device_name(device)
        return new_tree(self._geometry.converted(_devices.layout_for(name)), name)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes what queries need to a file, for `load`. Use pickle to keep the faces and a scene's trees as well."""
        _storage.write_whole(checked_path(path), _storage.to_bytes(self._snapshot()))

    def tune(self, origins: ArrayLike, directions: ArrayLike, *, tmin: ArrayLike = 0,
             tmax: ArrayLike = math.inf) -> Tuning:
        """Finds the fastest layout and kernel settings of the tree's device for rays like these: a million or more.

        They hold for this tree and for later ones, in later runs too. It can take minutes, and cannot be interrupted.
        """
        if self._device == _devices.HOST:
            raise ValueError("tune needs a tree on an OpenCL device, such as tree.to(\"gpu\")")
        device = _devices.open_device(self._device)
        batch = self._snapshot().batch(rays(origins, directions, tmin, tmax), None)
        tuning = Tuning(*device.tune(batch, DEVICE_LAYOUTS))
        self._change(lambda geometry: geometry.converted(device.best_layout()))
        return tuning

    def __getstate__(self) -> dict[str, Any]:
        return {**_storage.to_state(self._geometry), "device": self._device}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The device is opened by the first query, so a worker that has none can still call `to`."""
        self._geometry, self._device = _storage.from_state(state), state["device"]

    def __repr__(self) -> str:
        stats = self._snapshot().stats
        return f"<Tree of {stats.prims:,} {'instances' if stats.levels else 'primitives'} on {self._device!r}>"

    def _snapshot(self) -> Snapshot:
        return self._geometry.snapshot()

    def _device_copy(self) -> _opencl.DeviceCopy | None:
        if self._copy is None and self._device != _devices.HOST:
            self._copy = _devices.new_copy(self._device)
        return self._copy

    def _change(self, change: Callable[[_storage.Geometry], _storage.Geometry]) -> None:
        """If another thread changes the tree meanwhile, this starts again from there, so that no change is lost."""
        while True:
            before = self._geometry
            after = change(before)
            after.snapshot()  # A scene that cannot be built fails here, while nothing has changed.
            if self._geometry is before:
                self._geometry = after
                return _instances.note_change()

    def _refit(self, meshes: Sequence[NamedMesh], masks: ArrayLike | None, threads: int | None) -> None:
        def refitted(tree: _storage.Geometry) -> Meshes:
            if not isinstance(tree, Meshes) or not tree.built.stats.meshes:
                raise TypeError("a refit needs a tree of meshes; refit a scene's trees, or call update")
            return tree.refitted(meshes, masks, threads)

        self._change(refitted)


def new_tree(geometry: _storage.Geometry, device: str) -> Tree:
    """Gives a tree whose top level, if it is a scene, has been built."""
    geometry.snapshot()
    tree = Tree.__new__(Tree)
    tree._geometry, tree._device = geometry, device
    return tree


def checked_path(path: str | os.PathLike[str]) -> Path:
    """Checks the name of a file."""
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise TypeError(f"path must be the name of a file, not {type(path).__name__}")
    return Path(os.fsdecode(path))


def build(vertices: ArrayLike, faces: ArrayLike | None = None, *, device: DeviceChoice = "cpu",
          quality: Quality = "default", threads: int | None = None) -> Tree:
    """Builds the tree of a mesh. The arrays may be changed afterwards.

    `vertices` has the shape (..., 3), and `faces` has three indices for each triangle. Without faces, each three
    vertices make one. No query finds a triangle that has no area, or a vertex that is not finite.

    `device` is "cpu", "gpu", "opencl" for the best OpenCL device of any kind, one of `devices()`, its number, or a part
    of its name. `quality` is "default", "fast" for a tree that is built each frame, or "high" for very many queries.
    """
    name = _devices.device_name(device)
    chosen = options(_devices.layout_for(name), threads, quality)
    return new_tree(Meshes.build([NamedMesh("vertices", vertices, "faces", faces)], None, chosen), name)


def build_meshes(meshes: Iterable[tuple[ArrayLike, ArrayLike | None]], *, masks: ArrayLike | None = None,
                 device: DeviceChoice = "cpu", quality: Quality = "default", threads: int | None = None) -> Tree:
    """As `build`, for several pairs of vertices and faces in one tree. Results name them in `mesh` and `face`."""
    name = _devices.device_name(device)
    chosen = options(_devices.layout_for(name), threads, quality)
    return new_tree(Meshes.build(named_meshes(meshes), masks, chosen), name)


def build_instances(trees: Tree | Iterable[Tree], transforms: ArrayLike, *, masks: ArrayLike | None = None,
                    device: DeviceChoice = None, quality: Quality = "default", threads: int | None = None) -> Tree:
    """Builds a scene that places trees without copying them, and follows their refits and updates.

    `transforms` has the shape (..., 4, 4) or (..., 3, 4), with translations in the last column. `trees` is one tree for
    all of them, or a tree for each. Those may be scenes, up to 8 levels. The device is the first tree's by default.
    """
    matrices = checked_transforms(transforms)
    distinct, numbers = numbered_trees(trees, len(matrices))
    name = distinct[0].device if device is None and distinct else _devices.device_name(device)
    placements = Placements(numbers, matrices, _arguments.masks("masks", masks, len(matrices)))
    return new_tree(Instances(distinct, placements, _devices.layout_for(name), quality, threads), name)


def numbered_trees(trees: Tree | Iterable[Tree], count: int) -> tuple[list[Tree], Array]:
    """Gives the distinct trees, and the number of each instance's among them."""
    if isinstance(trees, Tree):
        return [trees], np.zeros(count, np.uint32)
    listed = _arguments.items("trees", trees)
    if len(listed) != count:
        raise ValueError(f"trees has {len(listed)} entries, but transforms has {count}")
    for index, tree in enumerate(listed):
        if not isinstance(tree, Tree):
            raise TypeError(f"trees[{index}] must be a Tree, not {type(tree).__name__}")
    numbers = {tree: number for number, tree in enumerate(dict.fromkeys(listed))}
    return list(numbers), np.array([numbers[tree] for tree in listed], np.uint32)


def load(path: str | os.PathLike[str], *, device: DeviceChoice = "cpu", threads: int | None = None) -> Tree:
    """Reads a file from `Tree.save` or from C's tbvh_save, for any device. A damaged one raises ValueError."""
    name, file = _devices.device_name(device), checked_path(path)
    chosen = options(_core.Layout.cpu, threads)
    try:
        snapshot = _storage.from_bytes(file.read_bytes(), chosen)
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None
    return new_tree(Meshes(snapshot.in_layout(_devices.layout_for(name)), None), name)
