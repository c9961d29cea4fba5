from typing import Any, ClassVar, Optional, Sequence

from numpy.typing import NDArray

VERSION: tuple[int, int, int]
MAX_PRIMS: int

_Array = NDArray[Any]
_Mesh = tuple[_Array, Optional[_Array], int]


class Layout:
    __members__: ClassVar[dict[str, "Layout"]]
    cpu: ClassVar["Layout"]
    name: str


class Quality:
    __members__: ClassVar[dict[str, "Quality"]]
    name: str


class Cull:
    __members__: ClassVar[dict[str, "Cull"]]


class Options:
    def __init__(self, layout: Layout, quality: Quality, threads: int, /) -> None: ...


class Box:
    corners: list[list[float]]


class Stats:
    layout: Layout
    prims: int
    meshes: int
    levels: int
    slowdown: float
    bounds: Box


class Handle:
    stats: Stats


class Batch:
    def __init__(self, tree: Handle, center: Sequence[float], shape: Sequence[int], arrays: Sequence[_Array],
                 threads: int, mask: int, cull: Cull, winding_accuracy: float, /) -> None: ...


def build_meshes(meshes: Sequence[_Mesh], options: Options, /) -> Handle: ...
def build_scene(trees: list[Handle], numbers: _Array, transforms: _Array, masks: _Array, how: Options, /) -> Handle: ...
def refit_copy(tree: Handle, meshes: Sequence[_Mesh], options: Options, /) -> Handle: ...
def convert(tree: Handle, options: Options, /) -> Handle: ...
def save(tree: Handle, /) -> bytes: ...
def load(data: memoryview, options: Options, /) -> Handle: ...
def intersect(batch: Batch, /) -> dict[str, _Array]: ...
def occluded(batch: Batch, /) -> dict[str, _Array]: ...
def count_hits(batch: Batch, /) -> dict[str, _Array]: ...
def closest_point(batch: Batch, /) -> dict[str, _Array]: ...
def signed_distance(batch: Batch, /) -> dict[str, _Array]: ...
def winding_number(batch: Batch, /) -> dict[str, _Array]: ...
def first_contact(batch: Batch, /) -> dict[str, _Array]: ...
def get_surface(batch: Batch, /) -> dict[str, _Array]: ...
def locate(batch: Batch, /) -> dict[str, _Array]: ...
def intersect_all(batch: Batch, /) -> tuple[_Array, dict[str, _Array]]: ...
def collide(batch: Batch, second: Optional[Handle], /) -> dict[str, _Array]: ...
def collides(batch: Batch, second: Optional[Handle], /) -> dict[str, _Array]: ...
def closest_pair(batch: Batch, second: Handle, /) -> dict[str, _Array]: ...
