"""Trees as bytes, in files and in pickles. docs/formats.md describes both."""

from __future__ import annotations

import math
import os
import secrets
import struct
import zlib
from pathlib import Path
from typing import Any, Union

from . import _core, _frames
from ._instances import Instances, Placements
from ._meshes import Meshes, Topology
from ._snapshot import Snapshot, options

Geometry = Union[Meshes, Instances]

# A tree with a centre has this before it, so that a C program refuses it rather than put it in the wrong place.
PREFIX = struct.Struct("<8sI3d")
CHECKSUM = struct.Struct("<I")
PREFIX_MAGIC = b"TBVHCNTR"
PREFIX_VERSION = 1

PICKLE_VERSION = 1


def to_bytes(snapshot: Snapshot) -> bytes:
    """Gives what tbvh_save writes, after the centre if there is one."""
    if snapshot.center == _frames.ORIGIN:
        return _core.save(snapshot.handle)
    prefix = PREFIX.pack(PREFIX_MAGIC, PREFIX_VERSION, *snapshot.center)
    return prefix + CHECKSUM.pack(zlib.crc32(prefix)) + _core.save(snapshot.handle)


def from_bytes(data: bytes, chosen: _core.Options) -> Snapshot:
    """Checks the data, and raises ValueError if it is no sound tree."""
    center, start = _frames.ORIGIN, 0
    if data.startswith(PREFIX_MAGIC):
        start = PREFIX.size + CHECKSUM.size
        if len(data) < start:
            raise ValueError("The saved tree is truncated.")
        _, version, x, y, z = PREFIX.unpack_from(data)
        center = x, y, z
        if version > PREFIX_VERSION:
            raise ValueError("The tree was saved by a newer version of tiny_bvh.")
        (checksum,) = CHECKSUM.unpack_from(data, PREFIX.size)
        if checksum != zlib.crc32(data[:PREFIX.size]) or not all(map(math.isfinite, center)):
            raise ValueError("The saved tree is damaged: its centre is wrong.")
    return Snapshot(_core.load(memoryview(data)[start:], chosen), center)


def write_whole(path: Path, data: bytes) -> None:
    """Replaces a file only once all of the new one has been written. A pipe or a device is simply written to."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)
        return
    target = path.resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        draft.write_bytes(data)
        if target.exists():
            draft.chmod(target.stat().st_mode)
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def to_state(geometry: Geometry) -> dict[str, Any]:
    """Gives all that a tree needs to go on changing, in built-in types, arrays and the trees of a scene."""
    if isinstance(geometry, Instances):
        return {"version": PICKLE_VERSION, "trees": list(geometry.trees), "placements": tuple(geometry.placements),
                "layout": geometry.layout.name, "quality": geometry.quality, "threads": geometry.threads}
    topologies = None if geometry.topologies is None else [tuple(topology) for topology in geometry.topologies]
    return {"version": PICKLE_VERSION, "saved": to_bytes(geometry.built), "topologies": topologies}


def from_state(state: dict[str, Any]) -> Geometry:
    """The reverse of `to_state`."""
    if state["version"] > PICKLE_VERSION:
        raise ValueError("The tree was pickled by a newer version of tiny_bvh.")
    if "trees" in state:
        return Instances(state["trees"], Placements(*state["placements"]), _core.Layout.__members__[state["layout"]],
                         state["quality"], state["threads"])
    topologies = None if state["topologies"] is None else [Topology(*fields) for fields in state["topologies"]]
    return Meshes(from_bytes(state["saved"], options(_core.Layout.cpu, None)), topologies)
