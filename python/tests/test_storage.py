"""Files and pickles."""

import copy
import multiprocessing
import os
import pickle

import numpy as np
import pytest
import tiny_bvh
from kit import CUBE, HERE, MAP, ROOT, TRIANGLE, close, moved, random_rays, same, soup

DOWN = MAP + [0.01, 0.005, 1], [0, 0, -1]


def far_cube():
    return tiny_bvh.build(CUBE[0] * 0.025 + MAP, CUBE[1])


def far_scene():
    pair = tiny_bvh.build_meshes([(CUBE[0] * 0.025, CUBE[1]), (TRIANGLE * 0.05, None)], masks=[1, 2])
    return tiny_bvh.build_instances([far_cube(), pair], [moved([0, 0, -1]), moved(MAP)], masks=[1, 3])


def test_a_file_opens_for_any_device(tmp_path, device):
    path = tmp_path / "Würfel 1.bvh"
    far_cube().to(device).save(path)
    for target in ("cpu", "opencl"):
        tree = tiny_bvh.load(str(path), device=target)
        assert tree.device == target
        close(tree.intersect(*DOWN).position, MAP + [0.01, 0.005, 0.025], 1e-7)
    with pytest.raises(ValueError, match="faces"):
        tree.refit(CUBE[0] + MAP)
    tree.refit(CUBE[0] * 0.05 + MAP, CUBE[1])
    tree.refit(CUBE[0] * 0.1 + MAP)
    close(tree.intersect(*DOWN).t, 0.9)
    assert os.listdir(tmp_path) == [path.name]


@pytest.mark.parametrize("path", sorted((ROOT / "tests/fixtures").glob("v1_mesh_*.bvh")), ids=lambda path: path.name)
def test_files_are_those_of_c(tmp_path, path):
    tree = tiny_bvh.load(path)
    assert tree.closest_point(tree.bounds).found.all()
    tiny_bvh.build(*CUBE).save(tmp_path / "plain")
    assert (tmp_path / "plain").read_bytes()[:12] == path.read_bytes()[:12]


@pytest.mark.parametrize("masks", [[2], [2, 4]])
def test_a_refit_does_not_drop_the_masks_of_a_file(tmp_path, masks):
    meshes = [CUBE] * len(masks)
    tiny_bvh.build_meshes(meshes, masks=masks).save(tmp_path / "masked")
    tree = tiny_bvh.load(tmp_path / "masked")
    with pytest.raises(ValueError, match="masks"):
        tree.refit_meshes(meshes)
    tree.refit_meshes(meshes, masks=masks)
    tree.refit_meshes(meshes)
    assert [tree.occluded([0, 0, 0], [0, 0, 1], mask=mask) for mask in (1, 2)] == [False, True]


def test_a_damaged_file_is_refused(tmp_path):
    path = tmp_path / "tree.bvh"
    far_cube().save(path)
    data = path.read_bytes()
    flipped = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1:] for at in [*range(80), len(data) // 2]]
    for damaged in [b"", b"solid cube", data[:20], data[:-1], *flipped]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="tree.bvh: .*(not a saved|truncated|damaged|newer)"):
            tiny_bvh.load(path)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    path = tmp_path / "tree.bvh"
    path.write_bytes(b"old")

    def fill_disk(self, data):
        with self.open("wb") as file:
            file.write(data[:5])
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(type(path), "write_bytes", fill_disk)
    with pytest.raises(OSError, match="No space.*tree.bvh"):
        far_cube().save(path)
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == ["tree.bvh"]


def check_far_scene(scene):
    hits = scene.intersect_all(*DOWN)
    close(hits.t, [0.95, 0.975, 1.025, 1.975, 2.025], 1e-6)
    same([hits.instance, hits.mesh], [[1, 1, 1, 0, 0], [1, 0, 0, 0, 0]])
    assert scene.count_hits(*DOWN, mask=2) == 1


def test_a_pickle_can_go_on_changing():
    cube = far_cube()
    for duplicate in (copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))):
        tree, scene = duplicate((cube, tiny_bvh.build_instances(cube, np.eye(4))))
        tree.refit(CUBE[0] * 0.5 + MAP)
        scene.update(moved([0, 0, -1]))
        close([each.intersect(*DOWN).t for each in (cube, tree, scene)], [0.975, 0.5, 1.5])


def test_stored_trees_of_version_1_still_open():
    """`far_scene` wrote both, and they must never be written again."""
    check_far_scene(tiny_bvh.load(HERE / "fixtures/centered_v1.bvh"))
    scene = pickle.loads((HERE / "fixtures/scene_v1.pickle").read_bytes())
    scene.update(masks=[1, 3])
    check_far_scene(scene)


def test_scenes_are_stored_whole(tmp_path):
    far_scene().save(tmp_path / "scene")
    check_far_scene(pickle.loads(pickle.dumps(tiny_bvh.load(tmp_path / "scene"))))
    check_far_scene(pickle.loads(pickle.dumps(far_scene())))


def test_results_pickle_without_their_tree():
    tree = tiny_bvh.build(soup(3000))
    for result in (tree.intersect(*random_rays((5,))), tree.intersect_all(*random_rays((2,))),
                   tree.closest_point([0, 0, 0]), tree.sweep(*random_rays((5,)), 0.1)):
        data = pickle.dumps(result)
        assert len(data) < 20_000
        for name in ("prim", "instance", "uv", "normal", "position", "mesh", "face", "path"):
            same(getattr(pickle.loads(pickle.dumps(pickle.loads(data))), name), getattr(result, name))


def test_trees_cross_to_other_processes(device):
    tree, rays = tiny_bvh.build(soup(100) + MAP, device=device), random_rays((2, 50))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        parts = pool.starmap(tree.intersect, zip(rays[0] + MAP, rays[1]))
    same([hits.t for hits in parts], tree.intersect(rays[0] + MAP, rays[1]).t)
