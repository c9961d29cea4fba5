"""Threads, signals, forks and exits. Each case has an interpreter of its own, so that a crash is only a failure."""

import pytest
from kit import run_python


def test_changes_during_queries(device):
    """A query must see one whole state of the tree, or of the scene."""
    assert run_python(f"""
        from concurrent.futures import ThreadPoolExecutor
        vertices, faces = terrain(100)
        vertices[:, 2] = 0
        tree = tiny_bvh.build(vertices, faces, device={device!r})
        scene = tiny_bvh.build_instances(tree, np.eye(4))
        origins = np.random.default_rng(1).uniform((1, 1, 1000), (98, 98, 1000), (40_000, 3))

        def query(target):
            for _ in range(8):
                hits = target.intersect(origins, [0, 0, -1])
                close(hits.t, hits.t[0], 1e-2)
                close(hits.position[:, 2], 1000 - hits.t[0], 1e-2)

        with ThreadPoolExecutor() as pool:
            queries, step = [pool.submit(query, target) for target in (tree, scene, tree, scene)], 0
            while not all(each.done() for each in queries):
                step += 1
                tree.refit(vertices + [0, 0, step % 100])
                scene.update(moved([0, 0, step % 7]))
        print([each.result() for each in queries] and step > 1)
        """) == "True"


def test_arrays_that_change_during_a_build():
    assert run_python("""
        import threading
        versions = [soup(6000, 1), soup(6000, 2) * 1e30, np.full((6000, 3, 3), np.nan), np.zeros((6000, 3, 3))]
        vertices, running = versions[0].astype("f4"), True

        def scribble():
            while running:
                for version in versions:
                    vertices[:] = version

        threading.Thread(target=scribble).start()
        try:
            for quality in 5 * ["fast", "default", "high"]:
                tree = tiny_bvh.build(vertices, quality=quality)
                tree.refit(vertices)
                hits = tree.intersect(*random_rays((20,)))
                assert (hits.prim < 6000).all() and hits.normal.shape == (20, 3)
        finally:
            running = False
        print("done")
        """) == "done"


ENDLESS = {
    "rays": "tree.occluded(np.broadcast_to([0.9, 0.9, 0], (10**9, 3)), [0, 0, 1])",
    "lists": "tree.intersect_all(np.broadcast_to([0.9, 0.9, 0], (10**8, 3)), [0, 0, 1])",
    "pairs": "tree.collide(tree)",
    "device": "on_device.occluded(np.broadcast_to([0.9, 0.9, 0], (10**9, 3)), [0, 0, 1])",
}
SLOW_TREE = """
        import os, signal, threading, time
        tree = tiny_bvh.build([TRIANGLE] * 20_000)
        on_device = tiny_bvh.build([TRIANGLE] * 50, device="opencl")
        on_device.occluded([0, 0, 0], [0, 0, 1])
"""


@pytest.mark.parametrize("name", ENDLESS)
def test_queries_release_the_gil_and_can_be_interrupted(name):
    """Another thread sends the signal, which it can only do while the query has given up the GIL."""
    assert run_python(SLOW_TREE + f"""
        def on_signal(*_):
            for each in (tree, on_device):
                each.refit(np.ones((3 * each._snapshot().stats.prims, 3)))
                assert not each.occluded([0.2, 0.2, 0], [0, 0, 1])
            raise KeyboardInterrupt

        signal.signal(signal.SIGINT, on_signal)
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            {ENDLESS[name]}
        except KeyboardInterrupt:
            print("interrupted")
        """) == "interrupted"


def test_exit_while_daemon_threads_query():
    assert run_python(SLOW_TREE + f"""
        for call in {list(ENDLESS.values())}:
            threading.Thread(target=exec, args=(call, globals()), daemon=True).start()

        class SlowToGo:
            def __del__(self, sleep=time.sleep):
                sleep(0.5)

        slow = SlowToGo()
        time.sleep(0.2)
        print("done")
        """) == "done"


def test_exit_handlers_have_their_results_and_the_device():
    assert run_python("""
        import atexit, queue, threading
        jobs, origins = queue.Queue(), np.zeros((600_000, 3))

        @atexit.register
        def last_words():
            jobs.put(None)
            jobs.join()
            tree.intersect(origins, [0, 0, 2])
            print(hits.t.min(), hits.prim.max())

        def serve():
            jobs.get()
            on_device.occluded([0, 0, 0], [0, 0, 1])
            jobs.task_done()

        tree, on_device = tiny_bvh.build(TRIANGLE), tiny_bvh.build(TRIANGLE, device="opencl")
        hits = tree.intersect(origins, [0, 0, 1])
        threading.Thread(target=serve, daemon=True).start()
        """) == "1.0 0"


def test_a_small_stack_is_enough():
    assert run_python("""
        import threading

        def work():
            tree, rays = tiny_bvh.build(soup(2000)), random_rays((40, 40))
            for each in (tree, tiny_bvh.build_instances(tree, [np.eye(4)] * 2)):
                each.intersect(*rays).normal, each.intersect_all(*rays), each.signed_distance(rays[0])
                each.sweep(*rays, 0.1), each.collide(), each.closest_pair(tree, moved([5, 0, 0]))
            print("done")

        threading.stack_size(128 << 10)
        threading.Thread(target=work).start()
        """) == "done"


def test_queries_use_several_threads():
    assert run_python("""
        import os, threading
        tree, points = tiny_bvh.build(soup(2000)), np.broadcast_to([0.1, 0.2, 0.3], (100_000, 3))
        for threads, expected in [(1, 1), (None, min(len(os.sched_getaffinity(0)), 195))]:
            before, most = set(os.listdir("/proc/self/task")), 0
            query = threading.Thread(target=lambda: tree.closest_point(points, threads=threads))
            query.start()
            while query.is_alive():
                most = max(most, len(set(os.listdir("/proc/self/task")) - before))
            print(min(most, 2) == min(expected, 2))
        """).split() == ["True", "True"]


def test_a_forked_child_has_the_cpu_and_is_told_about_the_device():
    assert run_python("""
        import os
        tree = tiny_bvh.build(*CUBE, device="opencl")
        rays = np.zeros((50_000, 3)), [0, 0, 1]
        assert tree.occluded(*rays).all() and tree.to("cpu").occluded(*rays).all()
        if os.fork() == 0:
            for call in (lambda: tree.occluded(*rays), tiny_bvh.devices, lambda: tree.to("0")):
                try:
                    call()
                except RuntimeError as error:
                    print("spawn" in str(error))
            print(tree.to("cpu").occluded(*rays).all(), flush=True)
            del tree
            os._exit(0)
        print(os.wait()[1])
        """).split() == ["True"] * 4 + ["0"]


def test_results_that_were_tampered_with():
    assert run_python("""
        random, triangles = np.random.default_rng(1), soup(50)
        triangles[::3], triangles[1] = np.nan, 0
        mesh = tiny_bvh.build(triangles)
        for tree in (mesh, mesh.to("opencl"), tiny_bvh.build_instances(mesh, [np.eye(4)] * 3)):
            hits = tree.intersect_all([0, 0, 0], [0, 0, 0])
            hits.prim, hits.instance = np.meshgrid([*range(-2, 60), 2**31 - 1], [-2, -1, 0, 2, 3, 2**31 - 1])
            hits.uv = random.choice([0.3, np.nan, np.inf, -1e38], (*hits.prim.shape, 2))
            assert hits.normal.shape == (6, 63, 3) and hits.face.max() == 49
        print("done")
        """) == "done"
