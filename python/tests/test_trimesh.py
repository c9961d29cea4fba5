"""The adapter gives what trimesh's own intersector does. Debian has no trimesh, so `make test-wheel` runs these."""

import pickle

import numpy as np
import pytest
import tiny_bvh
from kit import MAP, TRIANGLE, close, random_rays, same

trimesh = pytest.importorskip("trimesh")


def adapted(mesh, **options):
    mesh.ray = tiny_bvh.TrimeshIntersector(mesh, **options)
    return mesh


def in_order(locations, rays, triangles):
    order = np.lexsort((triangles, rays))
    return locations[order], rays[order], triangles[order]


def check_against_trimesh(mesh, origins, directions):
    theirs = trimesh.ray.ray_triangle.RayMeshIntersector(mesh)
    for multiple_hits in (True, False):
        found, expected = (in_order(*each.intersects_location(origins, directions, multiple_hits=multiple_hits))
                           for each in (mesh.ray, theirs))
        same(found[1:], expected[1:])
        close(found[0], expected[0], 1e-7)
    same(mesh.ray.intersects_first(origins, directions), theirs.intersects_first(origins, directions))
    same(mesh.ray.intersects_any(origins, directions), theirs.intersects_any(origins, directions))


@pytest.mark.parametrize("offset", [0, MAP])
def test_random_rays(offset):
    mesh = adapted(trimesh.creation.torus(1, 0.4).apply_translation(np.zeros(3) + offset))
    origins, directions = random_rays((200,))
    check_against_trimesh(mesh, origins + offset, directions)


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize("lift", [0, 1e-5, -1e-5])
def test_a_hit_at_the_origin_counts_and_one_behind_it_does_not(size, lift):
    mesh = adapted(trimesh.creation.icosphere(1, size))
    directions = random_rays((len(mesh.faces),))[1]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    origins = mesh.triangles_center + lift * directions
    check_against_trimesh(mesh, origins, directions)
    same(mesh.ray.intersects_first(origins, directions) == np.arange(len(origins)), [lift <= 0] * len(origins))


def test_rims_count_and_shared_edges_count_once():
    mesh = adapted(trimesh.Trimesh(TRIANGLE, [[0, 1, 2]]))
    targets = np.vstack([TRIANGLE, (TRIANGLE + np.roll(TRIANGLE, 1, axis=0)) / 2])
    same(mesh.ray.intersects_location(targets - [0, 0, 1], [[0, 0, 1]] * 6)[0], targets)
    box = adapted(trimesh.creation.box())
    same(box.ray.intersects_location([[0, 0, -2]], [[0, 0, 1]])[0], [[0, 0, -0.5], [0, 0, 0.5]])
    same(box.ray.intersects_id([[0, 0, -2]] * 2, [[0, 0, 1]] * 2, max_hits=1)[1], [0, 1])
    assert len(adapted(box + box).ray.intersects_location([[0.1, 0.2, -2]], [[0, 0, 1]])[0]) == 2
    assert box.ray.intersects_location([[9, 9, 9]], [[0, 0, 1]])[0].shape == (0, 3)


def test_trimesh_calls_the_adapter_and_it_follows_the_mesh(device):
    mesh = adapted(trimesh.creation.box(), device=device)
    points = [[0, 0, 0], [3, 0, 0]]
    same(mesh.contains(points), [True, False])
    mesh.apply_translation([3, 0, 0])
    mesh.faces[0] = mesh.faces[0, ::-1]
    same(pickle.loads(pickle.dumps(mesh)).contains(points), [False, True])
    close(trimesh.proximity.longest_ray(mesh, [[2.5, 0.1, 0.2]], [[1, 0, 0]]), [1])
    same(adapted(trimesh.Trimesh(mesh.vertices, mesh.faces[1:])).contains(points), [False, True])


def test_an_unwelded_mesh_with_mixed_faces_has_an_inside():
    corners = trimesh.creation.icosphere(2).triangles.copy()
    corners[::2] = corners[::2, ::-1]
    mesh = adapted(trimesh.Trimesh(corners.reshape(-1, 3), np.arange(corners.size // 3).reshape(-1, 3), process=False))
    directions = random_rays((100,))[1]
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    assert mesh.contains(0.9 * directions).all() and not mesh.contains(1.1 * directions).any()
