"""Each query gives the right answers, on the CPU and on a device."""

import numpy as np
import pytest
import tiny_bvh
from kit import CUBE, TRIANGLE, close, cube_distances, distances_along, moved, random_rays, same, soup


@pytest.mark.parametrize("quality", ["fast", "default", "high"])
def test_rays_match_brute_force(device, quality):
    triangles, (origins, directions) = soup(150), random_rays((400,))
    tree = tiny_bvh.build(triangles, device=device, quality=quality)
    expected = distances_along(triangles, origins, directions)
    found = np.isfinite(expected).any(axis=1)
    hits = tree.intersect(origins, directions)
    assert 50 < found.sum() < 350
    close(hits.t, expected.min(axis=1), 1e-4)
    same(hits.prim, np.where(found, expected.argmin(axis=1), -1))
    same(hits.found, found)
    same(hits.instance, np.full(400, -1))
    same(tree.occluded(origins, directions), found)
    same(tree.count_hits(origins, directions), np.isfinite(expected).sum(axis=1))

    corners, (u, v) = triangles[hits.prim[found]], hits.uv[found].T[..., None]
    close((1 - u - v) * corners[:, 0] + u * corners[:, 1] + v * corners[:, 2], hits.position[found])
    close(hits.position[found], origins[found] + hits.t[found, None] * directions[found], 1e-4)
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    close(hits.normal[found], normals / np.linalg.norm(normals, axis=1, keepdims=True), 1e-4)
    assert np.isnan(hits.position[~found]).all() and not hits.normal[~found].any()


def test_all_hits_match_brute_force():
    triangles, (origins, directions) = soup(60), random_rays((50, 100))
    expected = distances_along(triangles, origins.reshape(-1, 3), directions.reshape(-1, 3))
    order = np.argsort(expected, axis=1)
    rays, ranks = np.nonzero(np.isfinite(np.take_along_axis(expected, order, axis=1)))
    hits = tiny_bvh.build(triangles).intersect_all(origins, directions)
    same(hits.ray, rays)
    same(hits.prim, order[rays, ranks])
    same(hits.count, np.isfinite(expected).sum(axis=1).reshape(50, 100))
    close(hits.t, expected[rays, hits.prim], 1e-3)
    assert hits.normal.shape == (len(rays), 3)


def test_long_lists_of_hits():
    layers = TRIANGLE + np.arange(500)[:, None, None] * [0, 0, 1]
    hits = tiny_bvh.build(layers).intersect_all([[0.2, 0.2, 0]] * 3, [0, 0, 1])
    same(hits.t, np.tile(np.arange(1, 501), 3))


def test_ranges_and_culling(device):
    tree, ray = tiny_bvh.build(*CUBE, device=device), ([0.1, 0.2, -3], [0, 0, 2])
    same(tree.intersect(*ray, tmin=[0, 1, 2, 0], tmax=[np.inf, np.inf, 9, 1]).t, [1, 2, np.inf, np.inf])
    assert tree.intersect(*ray, cull="back").t == 1 and tree.intersect(*ray, cull="front").t == 2
    assert not tree.occluded(*ray, tmax=1.5, cull="front") and tree.count_hits(*ray, cull="back") == 1


def test_no_ray_leaves_a_closed_mesh(device):
    vertices, faces = CUBE
    shares = np.linspace(0, 1, 101)[:, None, None, None]
    on_edges = shares * vertices[faces] + (1 - shares) * vertices[np.roll(faces, 1, axis=1)]
    eye, tree = np.array([0.1, 0.2, 0.3]), tiny_bvh.build(vertices, faces, device=device)
    assert tree.intersect(eye, on_edges - eye).found.all()
    assert (tree.count_hits(eye, on_edges - eye) == 1).all()


def test_distances_and_insides(device):
    tree, points = tiny_bvh.build(*CUBE, device=device), random_rays((30, 40))[0]
    expected = cube_distances(points)
    nearest = tree.closest_point(points)
    close(nearest.distance, abs(expected))
    close(np.linalg.norm(nearest.position - points, axis=-1), abs(expected))
    close((nearest.normal * nearest.position).sum(axis=-1), 1)
    close(tree.signed_distance(points), expected)
    close(tree.signed_distance(points, max_distance=0.25), expected.clip(-0.25, 0.25))
    close(tree.winding_number(points), expected < 0)
    same(tree.contains(points), expected < 0)

    near, far = tree.closest_point(points, max_distance=0.25), abs(expected) > 0.25
    same(near.found, ~far)
    assert np.isinf(near.distance[far]).all() and np.isnan(near.position[far]).all()


def test_a_mesh_with_a_hole_has_an_inside():
    tree = tiny_bvh.build(CUBE[0], CUBE[1][2:])
    close(tree.winding_number([0, 0, 0], accuracy=np.inf), 5 / 6)
    same(tree.contains([[0, 0, 0], [-3, 0, 0]]), [True, False])


def test_queries_that_are_not_finite_find_nothing(device):
    tree, points = tiny_bvh.build(*CUBE, device=device), [[np.nan, 0, 0], [0, np.inf, 0], [0, 0, 1e300], [0, 0, 0]]
    same(tree.intersect(points, [1, 0, 0]).t, [np.inf] * 3 + [1])
    same(tree.closest_point(points).distance, [np.inf] * 3 + [1])
    same(tree.signed_distance(points), [np.nan] * 3 + [-1])
    same(tree.contains(points), [False] * 3 + [True])
    same(tree.sweep(points, [1, 0, 0], 0.5).found, [False] * 3 + [True])


def test_sweeps(device):
    tree = tiny_bvh.build(*CUBE, device=device)
    contacts = tree.sweep([0.2, 0.3, 5], [0, 0, -1], [0.5, 1, 0.5, 0.5], axis=[[0, 0, 0]] * 3 + [[0, 0, -2]],
                          tmax=[9, 9, 1, 9])
    close(contacts.t, [3.5, 3, np.inf, 1.5])
    close(contacts.position[contacts.found], [0.2, 0.3, 1])
    close(contacts.normal[contacts.found], [0, 0, 1])
    assert np.isnan(contacts.position[2]).all()

    stuck = tree.sweep([0.2, 0.3, 1.25], [0, 0, 0], 0.5)
    assert not stuck.found
    close([stuck.depth, *stuck.normal, *stuck.position], [0.25, 0, 0, 1, 0.2, 0.3, 1])


def test_collisions(device):
    cube, blade = tiny_bvh.build(*CUBE, device=device), tiny_bvh.build([[0, 0, 0], [0.1, 0, 2], [0, 0.1, 2]])
    pairs = cube.collide(blade, moved([0.5, -0.5, 0]))
    same(pairs.prim, [[cube.intersect([0.5, -0.5, 0], [0, 0, 1]).prim, 0]])
    same(pairs.instance, [[-1, -1]])
    assert len(pairs) == 1 and not cube.collide() and not cube.collides() and cube.collides(blade)
    parts = tiny_bvh.build_meshes([(TRIANGLE * 9, None), CUBE])
    for found in (parts.collide(blade, moved([0.5, -0.5, 0])), parts.closest_pair(blade, [moved([0.5, -0.5, 1.1])])):
        same([found.mesh, found.face], [[[1, 0]], pairs.prim])

    heights = np.linspace(-0.9, 3.1, 60).reshape(6, 10)
    transforms = np.array([[moved([0.5, -0.5, height]) for height in row] for row in heights])
    same(cube.collides(blade, transforms), heights <= 1)
    gaps = cube.closest_pair(blade, transforms, max_distance=2)
    close(gaps.distance, np.where(heights > 3, np.inf, np.maximum(heights - 1, 0)))
    close(gaps.position[4, 0], [[0.5, -0.5, 1], [0.5, -0.5, heights[4, 0]]])
    same(gaps.prim[-1, -1], [-1, -1])


def test_many_collisions():
    tree = tiny_bvh.build([TRIANGLE] * 70)
    same(tree.collide(tree).prim, np.indices((70, 70)).reshape(2, -1).T)


def test_an_empty_tree(device):
    tree = tiny_bvh.build([], [], device=device)
    assert tree.intersect([0, 0, 0], [0, 0, 1]).t == np.inf and not tree.contains([0, 0, 0])
    assert not tiny_bvh.build_meshes([]).occluded([0, 0, 0], [0, 0, 1])
    assert not tiny_bvh.build_instances([], []).closest_point([0, 0, 0]).found


def test_camera_rays():
    origins, directions = tiny_bvh.camera_rays([1, 2, 3], [1, 2, -5], 4, 2, fov=90)
    same(origins, np.tile([1, 2, 3], (2, 4, 1)))
    close(np.linalg.norm(directions, axis=-1), 1)
    close(directions / -directions[..., 2:], [[[x, y, -1] for x in (-1.5, -0.5, 0.5, 1.5)] for y in (0.5, -0.5)])
