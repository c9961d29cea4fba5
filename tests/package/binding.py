"""binding.py LIBRARY uses the shared library as a binding for another language would.

It checks the library's version, traces a ray, and prints the version.
"""
import sys
from ctypes import CDLL, Structure, byref, c_bool, c_float, c_size_t, c_uint32, c_void_p, cast


class Mesh(Structure):
    _fields_ = [("vertices", c_void_p), ("vertex_count", c_size_t), ("vertex_stride", c_size_t),
                ("indices", c_void_p), ("index_size", c_size_t), ("triangle_count", c_size_t),
                ("mask", c_uint32), ("key_frames", c_void_p), ("key_frame_count", c_size_t)]


class Hit(Structure):
    _fields_ = [("t", c_float), ("u", c_float), ("v", c_float), ("prim", c_uint32), ("instance", c_uint32)]


library = CDLL(sys.argv[1])
library.tbvh_version.restype = c_uint32
library.tbvh_intersect.restype = c_bool

# A binding cannot see the header's macros, so it asks the library whether its structs are the right ones.
version = library.tbvh_version()
major, minor, patch = version // 10000, version // 100 % 100, version % 100
assert major == 1, version

triangle = (c_float * 9)(0, 0, 2, 1, 0, 2, 0, 1, 2)
mesh = Mesh(vertices=cast(triangle, c_void_p), vertex_count=3, triangle_count=1)
bvh = c_void_p()
status = library.tbvh_build(byref(mesh), None, byref(bvh))
assert status == 0, status

ray = (c_float * 8)(0.25, 0.5, 0, 0, 0, 0, 1, float("inf"))  # origin, tmin, direction, tmax
hit = Hit()
found = library.tbvh_intersect(bvh, ray, byref(hit))
library.tbvh_free(bvh)
assert found and (hit.t, hit.u, hit.v, hit.prim) == (2, 0.25, 0.5, 0)
print(f"{major}.{minor}.{patch}")
