"""Wrong arguments raise ordinary exceptions that name them."""

import numpy as np
import pytest
import tiny_bvh
from kit import CUBE, TRIANGLE, moved
from tiny_bvh import build, build_instances, build_meshes, camera_rays

tree = build(*CUBE)
scene = build_instances(tree, [np.eye(4)] * 2)
POINT, POINTS = [0, 0, 0], np.zeros((4, 3))
TOO_MANY = 250_000_001


def nest(levels):
    inner = tree
    for _ in range(levels):
        inner = build_instances(inner, np.eye(4))


CASES = [
    (ValueError, r"vertices .* not \(3, 2\)", lambda: build(np.zeros((3, 2)))),
    (ValueError, "vertices is not an array", lambda: build([[0, 0, 0], np.zeros((3, 2))])),
    (TypeError, "vertices .* complex", lambda: build(TRIANGLE + 1j)),
    (TypeError, "vertices .* NoneType", lambda: build(None)),
    (TypeError, "vertices .* str", lambda: build("cube.ply")),
    (ValueError, "vertices needs three rows", lambda: build(POINTS)),
    (ValueError, r"faces .* not \(1, 4\)", lambda: build(POINTS, [[0, 1, 2, 3]])),
    (IndexError, r"faces\[1, 2\] is 4, but there are 4", lambda: build(POINTS, [[0, 1, 2], [0, 1, 4]])),
    (IndexError, r"faces\[0, 0\] is -1", lambda: build(POINTS, [[-1, 1, 2]])),
    (IndexError, r"faces\[0, 1\] is 4294967297", lambda: build(POINTS, [[0, 2**32 + 1, 2]])),
    (ValueError, r"faces\[0, 1\] is 1.5", lambda: build(POINTS, [[0, 1.5, 2]])),
    (ValueError, r"faces\[0, 1\] is nan", lambda: build(POINTS, [[0, np.nan, 2]])),
    (TypeError, "faces must hold indices", lambda: build(POINTS, [[True, False, True]])),
    (ValueError, "faces has 250,000,001", lambda: build(POINTS, np.broadcast_to([0, 1, 2], (TOO_MANY, 3)))),
    (ValueError, "vertices has 250,000,001", lambda: build(np.broadcast_to(POINT, (TOO_MANY, 3, 3)))),
    (ValueError, "quality must be one of", lambda: build(*CUBE, quality="best")),
    (ValueError, "threads", lambda: build(*CUBE, threads=0)),
    (TypeError, "device", lambda: build(*CUBE, device=1.5)),
    (ValueError, "device", lambda: build(*CUBE, device="gpu\0")),
    (RuntimeError, "device 'abacus'", lambda: build(*CUBE, device="abacus")),
    (TypeError, "meshes must be a list", lambda: build_meshes(3)),
    (TypeError, r"meshes\[0\] must be a pair", lambda: build_meshes(CUBE)),
    (IndexError, r"meshes\[1\].faces\[0, 2\]", lambda: build_meshes([CUBE, (TRIANGLE, [[0, 1, 3]])])),
    (ValueError, "masks must be one mask or 2", lambda: build_meshes([CUBE, CUBE], masks=[1, 2, 4])),
    (ValueError, "masks", lambda: build_meshes([CUBE], masks=[0])),
    (ValueError, "transforms must have the shape", lambda: build_instances(tree, np.eye(3))),
    (ValueError, "last row of transforms", lambda: build_instances(tree, moved([1, 2, 3]).T)),
    (ValueError, r"transforms\[1\] is singular", lambda: build_instances(tree, [np.eye(4), moved(0, 0)])),
    (ValueError, r"transforms\[0\] .* finite", lambda: build_instances(tree, moved(np.nan))),
    (ValueError, "transforms has 250,000,001", lambda: build_instances(tree, np.broadcast_to(0, (TOO_MANY, 3, 4)))),
    (ValueError, "trees has 1 entries", lambda: build_instances([tree], [np.eye(4)] * 2)),
    (TypeError, r"trees\[0\]", lambda: build_instances([None], np.eye(4))),
    (ValueError, "trees .* 8 levels", lambda: nest(9)),
    (ValueError, "vertices has 4 rows, but the mesh had 8", lambda: tree.refit(POINTS)),
    (ValueError, "12 triangles, but the vertices and faces make 1", lambda: tree.refit(POINTS, [[0, 1, 2]])),
    (ValueError, "has 2 meshes", lambda: build_meshes([CUBE, CUBE]).refit(CUBE[0])),
    (ValueError, "number of faces", lambda: build_meshes([CUBE, (POINTS, [])]).refit_meshes([(POINTS, []), CUBE])),
    (ValueError, "masks", lambda: build_meshes([CUBE]).refit_meshes([CUBE], masks=2)),
    (TypeError, "refit", lambda: scene.refit(POINTS)),
    (TypeError, "update", lambda: tree.update(np.eye(4))),
    (ValueError, "transforms has 1 matrices for 2", lambda: scene.update(np.eye(4))),
    (ValueError, r"origins .* not \(2,\)", lambda: tree.intersect([0, 0], POINT)),
    (ValueError, r"directions .* not \(\)", lambda: tree.occluded(POINT, 1)),
    (ValueError, r"origins \(4,\), directions \(3,\)", lambda: tree.intersect(POINTS, POINTS[:3])),
    (ValueError, r"tmax \(2,\)", lambda: tree.intersect_all(POINTS, POINT, tmax=[1, 2])),
    (TypeError, "tmin", lambda: tree.count_hits(POINT, POINT, tmin=None)),
    (ValueError, "cull", lambda: tree.intersect(POINT, POINT, cull=True)),
    (ValueError, "mask", lambda: tree.intersect(POINT, POINT, mask=2**32)),
    (TypeError, "threads", lambda: tree.intersect(POINT, POINT, threads="all")),
    (ValueError, "max_distance", lambda: tree.closest_point(POINT, max_distance=-1)),
    (ValueError, "points", lambda: tree.contains(POINTS.T)),
    (ValueError, "accuracy", lambda: tree.signed_distance(POINT, accuracy=0.5)),
    (ValueError, "radius", lambda: tree.sweep(POINT, POINT, -1)),
    (TypeError, "other", lambda: tree.collide(CUBE)),
    (TypeError, "other", lambda: tree.closest_pair(None)),
    (ValueError, "transform", lambda: tree.collide(None, np.eye(4))),
    (ValueError, "transform must be one matrix", lambda: tree.collide(tree, [np.eye(4)] * 2)),
    (ValueError, "^transform is singular", lambda: tree.collides(tree, [np.eye(4)] * 99 + [moved(0, 0)])),
    (ValueError, "^transform is singular", lambda: tree.collide(tree, moved(np.inf))),
    (ValueError, "max_distance", lambda: tree.closest_pair(tree, max_distance=np.nan)),
    (ValueError, "tune", lambda: tree.tune(POINT, POINT)),
    (TypeError, "path", lambda: tree.save(None)),
    (TypeError, "comes from build", lambda: tiny_bvh.Tree()),
    (TypeError, "mesh", lambda: tiny_bvh.TrimeshIntersector(CUBE)),
    (ValueError, "target", lambda: camera_rays(POINT, POINT, 4, 4)),
    (ValueError, "up", lambda: camera_rays(POINT, [0, 1, 0], 4, 4)),
    (ValueError, "fov", lambda: camera_rays(POINT, [0, 0, 1], 4, 4, fov=180)),
    (ValueError, "height", lambda: camera_rays(POINT, [0, 0, 1], 4, 0)),
    (MemoryError, None, lambda: tree.intersect(np.broadcast_to(0.0, (2**55, 3)), POINT)),
]


@pytest.mark.parametrize("error, message, call", CASES)
def test_error(error, message, call):
    with pytest.raises(error, match=message):
        call()
