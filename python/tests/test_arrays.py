"""Arrays of any type, order and shape give the same answers, and far coordinates keep their detail."""

import gc
import tracemalloc

import numpy as np
import pytest
import tiny_bvh
from kit import CUBE, MAP, TRIANGLE, close, moved, random_rays, same, soup, terrain

UP = np.array([0, 0, 1])


def misaligned(array):
    copy = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), offset=1)
    copy[...] = array
    return copy


def as_field(array):
    records = np.zeros(len(array), [("flag", "u1"), ("xyz", array.dtype, 3), ("rest", "u1", 3)])
    records["xyz"] = array
    return records["xyz"]


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


LAYOUTS = [np.asfortranarray, misaligned, as_field, read_only, np.ndarray.tolist,
           lambda array: array[::-1].copy()[::-1], lambda array: array[:, ::-1].copy()[:, ::-1],
           lambda array: np.pad(array, ((0, 0), (1, 4)))[:, 1:4]]
TYPES = ["f2", "f4", "f8", np.longdouble, ">f4", ">f8", "i1", "u1", "i2", ">i4", "i8", "u8"]


@pytest.mark.parametrize("dtype", TYPES)
def test_any_type_in_any_layout(dtype):
    random = np.random.default_rng(1)
    vertices, faces = random.integers(0, 20, (30, 3)), random.integers(0, 30, (40, 3))
    origins, directions = random.integers(0, 20, (200, 3)), random.integers(0, 5, (200, 3))
    expected = tiny_bvh.build(vertices.astype("f4"), faces.astype("u4")).intersect(origins, directions)
    assert expected.found.sum() > 20
    for layout in LAYOUTS:
        given = [layout(array.astype(dtype)) for array in (vertices, faces, origins, directions)]
        hits = tiny_bvh.build(*given[:2]).intersect(*given[2:])
        same(hits.t, expected.t)
        same(hits.prim, expected.prim)


@pytest.mark.parametrize("first, second", [((), ()), ((0,), ()), ((5, 0, 2), (2,)), ((7, 1), (9,)), ((), (13, 301)),
                                           ((3, 1, 70), (1, 11, 1)), ((40_001,), (1,)), ((2, 35, 33), (35, 33))])
def test_shapes_broadcast(device, first, second):
    tree = tiny_bvh.build(soup(100), device=device)
    origins, directions = random_rays(first)[0] / 2, random_rays(second)[1]
    shape = np.broadcast_shapes(first, second)
    tmax = np.random.default_rng(1).uniform(0.5, 2, shape[-1:])
    rows = [np.broadcast_to(array, (*shape, array.shape[-1])).reshape(-1, array.shape[-1])
            for array in (origins, directions, tmax[..., None])]
    expected = tree.to("cpu").intersect(rows[0], rows[1], tmax=rows[2][:, 0], threads=1)
    hits = tree.intersect(origins, directions, tmax=tmax)
    same(hits.prim, expected.prim.reshape(shape))
    close(hits.t, expected.t.reshape(shape))
    assert hits.uv.shape == (*shape, 2) and hits.normal.shape == (*shape, 3) and hits.path.shape == (*shape, 0)
    close(hits.normal, expected.normal.reshape(*shape, 3))
    same(tree.occluded(origins, directions, tmax=tmax), expected.found.reshape(shape))


def test_transposed_batches():
    tree, (origins, directions) = tiny_bvh.build(soup(100)), random_rays((5, 40, 37))
    turned = [array.transpose(2, 0, 1, 3)[::-1] for array in (origins, directions)]
    same(tree.intersect(*turned).t, tree.intersect(origins, directions).t.transpose(2, 0, 1)[::-1])


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_suitable_arrays_are_not_copied():
    count = 200_000
    tree, rays = tiny_bvh.build(CUBE[0] + MAP, CUBE[1]), np.ones((count, 6))
    for origins, directions in [(rays[:, :3], rays[:, 3:]), (np.asfortranarray(rays[:, :3], "f4"), [0, 0, 1]),
                                (rays[:500, None, :3], rays[:400, 3:])]:
        assert peak_bytes(lambda: tree.occluded(origins, directions)) < 1.2 * count


def test_a_tree_does_not_depend_on_the_callers_arrays():
    vertices, faces = TRIANGLE.copy(), np.array([[0, 1, 2]], np.uint32)
    tree = tiny_bvh.build(vertices, faces)
    vertices[:], faces[:] = 0, 99
    assert tree.intersect([0.2, 0.2, 0], [0, 0, 1]).t == 1
    tree.refit(TRIANGLE * 2)
    assert tree.intersect([0.2, 0.2, 0], [0, 0, 1]).t == 2


def test_memory_is_used_again_only_when_every_view_is_gone():
    tree, origins = tiny_bvh.build(TRIANGLE), np.broadcast_to([0.2, 0.2, 0], (600_000, 3))
    hits = tree.intersect(origins, [0, 0, 1])
    address, kept = hits.t.ctypes.data, [hits.t[5:][::2], memoryview(hits.prim[7:])]
    del hits
    gc.collect()
    other = tree.intersect(origins, [0, 0, -1])
    assert (kept[0] == 1).all() and not any(kept[1][:100]) and np.isinf(other.t).all()
    del kept
    again = tree.intersect(origins, [0, 0, 2])
    assert address in (again.t.ctypes.data, again.prim.ctypes.data) and (again.t == 0.5).all()


def test_five_centimetres_at_map_coordinates(device):
    vertices, faces = terrain(40, 0.05)
    centers = vertices[faces].mean(axis=1) + MAP
    tree = tiny_bvh.build(vertices + MAP, faces, device=device)
    hits = tree.intersect(centers + [0, 0, 1], [0, 0, -1])
    same(hits.prim, np.arange(len(faces)))
    close(hits.t, 1)
    close(hits.position, centers)
    close(tree.closest_point(centers).position, centers)
    close(tree.bounds, [vertices.min(axis=0) + MAP, vertices.max(axis=0) + MAP], 1e-3)


def test_every_query_is_in_the_callers_frame():
    cube = tiny_bvh.build(CUBE[0] * 0.025 + MAP, CUBE[1])
    close(cube.signed_distance(MAP + [[0, 0, 0.02], [0, 0, 0.03]]), [-0.005, 0.005], 1e-7)
    close(cube.sweep(MAP + [0.01, 0, 1], [0, 0, -1], 0.01).position, MAP + [0.01, 0, 0.025], 1e-6)
    close(cube.intersect_all(MAP + [0.01, 0, 1], [0, 0, -1]).position[:, 2], MAP[2] + np.array([0.025, -0.025]), 1e-6)
    probe = tiny_bvh.build(CUBE[0] * 0.025 - MAP, CUBE[1])
    places = [moved(2 * MAP + [0, 0, lift]) for lift in (0.049, 0.051)]
    same(cube.collides(probe, places), [True, False])
    gap = cube.closest_pair(probe, places[1])
    close(gap.position[:, 2], MAP[2] + np.array([0.025, 0.026]), 1e-7)


def test_instances_and_refits_keep_the_detail():
    near, far = tiny_bvh.build(CUBE[0] * 0.025, CUBE[1]), tiny_bvh.build(CUBE[0] * 0.025 + MAP, CUBE[1])
    turn = moved(0, [-1, -1, 1])
    scene = tiny_bvh.build_instances([near, far], [moved(MAP), moved(MAP + [0.1, 0, 0]) @ turn @ moved(-MAP)])
    origins = MAP + np.array([[x, 0.001, 1] for x in (0.024, 0.026, 0.074, 0.076)])
    same(scene.intersect(origins, [0, 0, -1]).instance, [0, -1, -1, 1])
    near.refit(CUBE[0] * 0.025 + MAP)
    close(near.intersect(origins, [0, 0, -1]).t, [0.975, np.inf, np.inf, np.inf])


def test_stray_vertices_and_huge_floors_do_not_cost_the_detail():
    vertices, faces = terrain(20, 0.05)
    strays = [[0, 0, 0], [np.nan] * 3, [-1e7, -1e7, 0], [3e7, 0, 0], [0, 3e7, 0]]
    tree = tiny_bvh.build(np.vstack([strays, vertices + MAP]), np.vstack([faces + 5, [[2, 3, 4], [0, 1, 2]]]))
    same(tree.intersect(vertices[faces].mean(axis=1) + MAP + [0, 0, 1], [0, 0, -1]).prim, np.arange(len(faces)))


def test_strays_do_not_take_the_centre_of_a_scene():
    vertices, faces = terrain(20, 0.05)
    site, robot, empty = tiny_bvh.build(vertices + MAP, faces), tiny_bvh.build(*CUBE), tiny_bvh.build([])
    inner = tiny_bvh.build_instances(site, np.eye(4))
    for trees in ([site, robot, robot], [empty, site, empty], [robot, inner, robot]):
        hits = tiny_bvh.build_instances(trees, [np.eye(4)] * 3).intersect(vertices[faces].mean(1) + MAP + UP, -UP)
        same(hits.prim, np.arange(len(faces)))


def test_missing_heights_do_not_cost_the_detail():
    vertices, faces = terrain(20, 0.05)
    vertices[:140, 2] = -3.4e38
    sound = np.flatnonzero(faces.min(axis=1) >= 160)
    hits = tiny_bvh.build(vertices + MAP, faces).intersect(vertices[faces[sound]].mean(axis=1) + MAP + UP, -UP)
    same(hits.prim, sound)
