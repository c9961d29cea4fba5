"""A tree at one moment."""

from __future__ import annotations

from typing import Mapping

from . import _arguments, _core
from ._arguments import Array
from ._frames import Center

CULLS = {name: cull for name, cull in _core.Cull.__members__.items() if name != "none"}
NO_CULL = _core.Cull.__members__["none"]


def options(layout: _core.Layout, threads: int | None, quality: str = "default") -> _core.Options:
    """Checks the options of a build."""
    return _core.Options(layout, _arguments.choice("quality", quality, _core.Quality.__members__),
                         _arguments.optional_integer("threads", threads))


class Snapshot:
    """It never changes: a refit or an update makes another. So queries and results that hold one need no lock."""

    def __init__(self, handle: _core.Handle, center: Center, weight: float | None = None) -> None:
        self.handle = handle
        self.center = center
        self.stats = handle.stats
        # Its say in the centre of a scene: the number of triangles, through all instances where that is known.
        self.weight = self.stats.prims if weight is None else weight
        self._conversions: dict[_core.Layout, Snapshot] = {}

    def converted(self, layout: _core.Layout) -> Snapshot:
        """Gives a copy in a layout."""
        return Snapshot(_core.convert(self.handle, options(layout, None)), self.center, self.weight)

    def in_layout(self, layout: _core.Layout) -> Snapshot:
        """Gives itself, or a copy that it keeps for the next time."""
        if layout == self.stats.layout:
            return self
        if layout not in self._conversions:
            self._conversions[layout] = self.converted(layout)
        return self._conversions[layout]

    def batch(self, arrays: Mapping[str, Array], threads: int | None, mask: int | None = None, cull: str | None = None,
              accuracy: float = 0.0) -> _core.Batch:
        """Describes queries to the native code, which takes the arrays in the order of native/inputs.hpp."""
        shape, views = _arguments.broadcast(arrays)
        return _core.Batch(self.handle, self.center, shape, views, _arguments.optional_integer("threads", threads),
                           _arguments.mask(mask),
                           NO_CULL if cull is None else _arguments.choice("cull", cull, CULLS), accuracy)
