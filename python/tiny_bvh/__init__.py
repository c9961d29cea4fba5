"""Watertight ray casting, distances and collisions for triangle meshes, on the CPU and on any OpenCL device.

    tree = tiny_bvh.build(vertices, faces)      # device="gpu" for OpenCL
    hits = tree.intersect(origins, directions)  # hits.t (inf on a miss), .prim, .instance, .uv, .normal

`Tree` has all the queries. docs/python.md is the manual.
"""

from . import _core
from ._camera import camera_rays
from ._devices import Device, Tuning, devices
from ._results import ClosestPairs, Collisions, Contacts, HitLists, Hits, Points
from ._tree import Tree, build, build_instances, build_meshes, load
from ._trimesh import TrimeshIntersector

__version__ = ".".join(map(str, _core.VERSION))

__all__ = [
    "ClosestPairs", "Collisions", "Contacts", "Device", "HitLists", "Hits", "Points", "Tree", "TrimeshIntersector",
    "Tuning", "build", "build_instances", "build_meshes", "camera_rays", "devices", "load",
]
