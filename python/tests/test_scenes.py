"""Several meshes, instances, and what changes them."""

import gc

import numpy as np
import pytest
import tiny_bvh
from kit import CUBE, TRIANGLE, close, moved, random_rays, same, soup

UP = [0.2, 0.1, -5], [0, 0, 1]


def test_meshes_have_numbers_and_masks():
    tree = tiny_bvh.build_meshes([CUBE, (TRIANGLE * 3, None), (TRIANGLE * 4, [[0, 0, 0], [0, 1, 2]])], masks=[1, 2, 6])
    hits = tree.intersect_all(*UP, mask=6)
    same([hits.t, hits.prim, hits.mesh, hits.face], [[8, 9], [12, 14], [1, 2], [0, 1]])
    assert tree.intersect(*UP, mask=4).mesh == 2 and tree.intersect(*UP, mask=~7).mesh == -1

    tree.refit_meshes([(CUBE[0], None), (TRIANGLE * 5, None), (TRIANGLE * 6, None)])
    same(tree.intersect_all(*UP, mask=6).t, [10, 11])
    tree.refit_meshes([(CUBE[0], None), (TRIANGLE * 5, None), (TRIANGLE * 6, None)], masks=[8, 8, 1])
    assert tree.intersect(*UP, mask=1).t == 11


def test_a_refit_gives_the_hits_of_a_build(device):
    tree, rays = tiny_bvh.build(soup(300, 1), device=device), random_rays((500,))
    assert tree.intersect(*rays).found.any() and tree.slowdown == 1
    tree.refit(soup(300, 2))
    same(tree.intersect(*rays).prim, tiny_bvh.build(soup(300, 2)).intersect(*rays).prim)
    assert tree.slowdown > 2


def test_results_keep_the_tree_as_it_was():
    tree = tiny_bvh.build(TRIANGLE)
    hits = tree.intersect(*UP)
    tree.refit(TRIANGLE[::-1] * 2)
    same(tree.intersect(*UP).normal, [0, 0, -1])
    del tree
    gc.collect()
    close([hits.normal, hits.position], [[0, 0, 1], [0.2, 0.1, 1]])


def test_instances(device):
    triangle, cube = tiny_bvh.build(TRIANGLE), tiny_bvh.build(*CUBE, device=device)
    transforms = [moved([0, 0, 0]), moved([0, 0, 10], [1, 2, 3]), moved([0, 0, 20], [1, 1, -1])]
    scene = tiny_bvh.build_instances([triangle, cube, triangle], transforms, masks=[1, 2, 4], device=device)
    hits = scene.intersect(*UP, tmin=[0, 7, 20])
    close(hits.t, [6, 12, 24])
    same(hits.instance, [0, 1, 2])
    same(hits.path, [[0], [1], [2]])
    close(hits.normal[:, 2], [1, -1, -1])
    assert scene.intersect(*UP, mask=4).instance == 2

    scene.update(moved([0, 0, 1]) @ transforms)
    close(scene.intersect(*UP, mask=6).t, 13)
    scene.update(masks=[4, 1, 1])
    close(scene.intersect(*UP, mask=4).t, 7)
    triangle.refit(TRIANGLE * 2)
    close(scene.intersect(*UP).t, 8)


def test_scenes_of_scenes_follow_their_trees():
    tree = tiny_bvh.build(TRIANGLE)
    row = tiny_bvh.build_instances(tree, [moved([x, 0, 0]) for x in (-4, -2, 0)])
    field = tiny_bvh.build_instances([tree, row, row], [moved([9, 9, 0]), moved([0, 5, 0]), moved([0, 0, 0])])
    hits = field.intersect([UP[0], [9.2, 9.2, 0]], UP[1])
    same(hits.path, [[2, 2], [0, -1]])
    same(hits.instance, [6, 0])
    tree.refit(TRIANGLE * 2)
    assert field.intersect(*UP).t == 7
    row.update([moved([x, 0, 1]) for x in (0, 2, 4)])
    assert field.intersect(*UP).t == 8 and list(field.intersect(*UP).path) == [2, 0]


def test_a_failed_change_changes_nothing():
    tree = tiny_bvh.build(TRIANGLE)
    scene = tiny_bvh.build_instances(tree, np.eye(4))
    with pytest.raises(ValueError):
        scene.update(moved(0, 0))
    with pytest.raises(IndexError):
        tree.refit(TRIANGLE * 2, [[0, 1, 3]])
    assert tree.intersect(*UP).t == scene.intersect(*UP).t == 6


def test_a_change_during_another_is_not_lost():
    scene = tiny_bvh.build_instances(tiny_bvh.build(TRIANGLE), np.eye(4))
    other_changes = [lambda: scene.update(masks=2)]

    class Meddling:
        def __array__(self, *_, **__):
            while other_changes:
                other_changes.pop()()
            return moved([0, 0, 1])

    scene.update(Meddling())
    assert scene.intersect(*UP, mask=2).t == 7 and not scene.occluded(*UP, mask=1)


def test_a_copy_is_on_its_own(device):
    tree = tiny_bvh.build(TRIANGLE)
    copy = tree.to(device)
    copy.refit(TRIANGLE * 2)
    assert (copy.device, copy.intersect(*UP).t, tree.intersect(*UP).t) == (device, 7, 6)
    assert tiny_bvh.build_instances(copy, np.eye(4)).device == device
    assert repr(copy) == f"<Tree of 1 primitives on '{device}'>"
