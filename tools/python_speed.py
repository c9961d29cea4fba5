#!/usr/bin/env python3
"""Times the Python package on a million queries, against the C batches and Open3D's RaycastingScene, on all cores.

It needs the package, a C compiler, and Open3D unless the scenes are .bin files and --no-open3d is given. A scene's name
must be in docs/data/cameras.txt. It exits with 1 if the answers differ. docs/speedtest.md explains the table.
"""

import argparse
import ctypes
import importlib
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, Callable, NamedTuple

import numpy as np
import tiny_bvh

Array = Any
ROOT = Path(__file__).resolve().parent.parent
CPU_IMAGE, DEVICE_IMAGE = (1280, 800), (3200, 2400)
TILE = 8
LIFT, OCCLUSION_REACH, NEAR, SAME = 1e-5, 0.1, 0.01, 1e-4  # each over the diagonal of the bounds
MOST_DIFFERENT = 1e-3  # the share of answers on which Open3D, which is not watertight, may differ
RAY_BYTES = 32


class Work(NamedTuple):
    """A method of a tree, with its points, or its origins and directions."""

    name: str
    method: str
    arrays: tuple[Array, ...]
    tmax: float = math.inf

    def run(self, tree: tiny_bvh.Tree) -> Any:
        return getattr(tree, self.method)(*self.arrays, **({"tmax": self.tmax} if len(self.arrays) == 2 else {}))

    def answers(self, tree: tiny_bvh.Tree) -> Array:
        result = self.run(tree)
        return result.t if self.method == "intersect" else result.distance if self.method == "closest_point" else result

    def compare(self, tree: tiny_bvh.Tree, answers: Array, source: str) -> None:
        different = 1 - np.isclose(self.answers(tree), answers, rtol=0, atol=SAME * math.dist(*tree.bounds)).mean()
        if different > MOST_DIFFERENT:
            sys.exit(f"{self.name}: {different:.2%} of the answers of {source} differ")

    def structs(self) -> Array:
        """Gives tbvh_rays or tbvh_spheres. Those of an image come in tiles, as C traces them fastest."""
        zeros = np.zeros(self.arrays[0].shape[:-1] + (1,))
        fields = [self.arrays[0], zeros, self.arrays[1]] if len(self.arrays) == 2 else [self.arrays[0]]
        structs = np.concatenate([*fields, zeros + self.tmax], axis=-1, dtype=np.float32)
        return tiled(structs) if structs.ndim == 3 else structs


def tiled(image: Array) -> Array:
    height, width, depth = image.shape
    return image.reshape(height // TILE, TILE, width // TILE, TILE, depth).swapaxes(1, 2).reshape(-1, depth)


def read_scene(path: Path) -> tuple[Array, Array]:
    if path.suffix == ".bin":
        vertices = np.fromfile(path, "<f4", offset=4).reshape(-1, 4)[:, :3]
        return np.ascontiguousarray(vertices), np.arange(len(vertices), dtype=np.uint32).reshape(-1, 3)
    mesh = importlib.import_module("open3d").io.read_triangle_mesh(str(path))
    if not mesh.has_triangles():
        sys.exit(f"{path} has no triangles that Open3D can read")
    return np.asarray(mesh.vertices, np.float32), np.asarray(mesh.triangles, np.uint32)


def workloads(name: str, tree: tiny_bvh.Tree, size: tuple[int, int], dtype: str) -> list[Work]:
    """The speedtest's three sets of rays, and points near what the camera sees and anywhere in the bounds."""
    cameras = dict(line.split() for line in (ROOT / "docs/data/cameras.txt").read_text().splitlines())
    if name not in cameras:
        sys.exit(f"docs/data/cameras.txt has no camera for {name}")
    view = [float(number) for number in cameras[name].split(",")]
    origins, directions = tiny_bvh.camera_rays(view[0:3], view[3:6], *size, up=view[6:9], fov=view[9])
    hits, diagonal = tree.intersect(origins, directions), math.dist(*tree.bounds)
    found = tiled(hits.found[..., np.newaxis])[:, 0]
    facing = hits.normal * -np.sign((hits.normal * directions).sum(axis=-1, keepdims=True))
    places, normals = tiled(hits.position)[found], tiled(facing)[found]
    random = np.random.default_rng(1)
    on_sphere = random.normal(size=places.shape)
    on_sphere /= np.linalg.norm(on_sphere, axis=1, keepdims=True)
    bounces = normals + on_sphere
    diffuse = places + LIFT * diagonal * normals, bounces / np.linalg.norm(bounces, axis=1, keepdims=True)
    near = random.permutation(places + NEAR * diagonal * on_sphere * random.random((len(places), 1)))
    works = [Work("primary", "intersect", (origins, directions)), Work("diffuse", "intersect", diffuse),
             Work("occlusion", "occluded", diffuse, OCCLUSION_REACH * diagonal), Work("near", "closest_point", (near,)),
             Work("anywhere", "closest_point", (random.uniform(tree.bounds[0], tree.bounds[1], near.shape),))]
    return [work._replace(arrays=tuple(np.array(array, dtype, order="C") for array in work.arrays)) for work in works]


def race(calls: dict[str, Callable[[], object]], runs: int) -> dict[str, float]:
    """The calls take turns, and the median of each counts, after a warm-up."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(runs + 1):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    return {name: median(seconds[1:]) for name, seconds in times.items()}


class CBatches:
    """The same tree in a C library of its own. Its results go into memory that has been used before."""

    def __init__(self, library: ctypes.CDLL, tree: tiny_bvh.Tree, folder: Path) -> None:
        tree.save(folder / "tree.bvh")
        data = (folder / "tree.bvh").read_bytes()
        library.load_tree.restype = ctypes.c_void_p
        self.library, self.tree = library, ctypes.c_void_p(library.load_tree(data, ctypes.c_size_t(len(data))))

    def __del__(self) -> None:
        self.library.free_tree(self.tree)

    def call(self, work: Work) -> Callable[[], None]:
        inputs = work.structs()
        results = np.ones((len(inputs), self.library.result_size()), np.uint8)

        def run() -> None:
            count = ctypes.c_size_t(len(inputs))
            if self.library.run_batch(self.tree, work.method.encode(), inputs.ctypes, count, results.ctypes):
                sys.exit("a C batch failed")
        return run


class Open3D:
    """It gets its queries as the tensors that it wants."""

    def __init__(self, vertices: Array, faces: Array) -> None:
        module = importlib.import_module("open3d")
        self.tensor, self.scene = module.core.Tensor, module.t.geometry.RaycastingScene()
        self.scene.add_triangles(self.tensor(vertices), self.tensor(faces))

    def call(self, work: Work) -> Callable[[], Array]:
        inputs = self.tensor(np.concatenate(work.arrays, axis=-1, dtype=np.float32))
        if work.method == "intersect":
            return lambda: self.scene.cast_rays(inputs)["t_hit"].numpy()
        if work.method == "occluded":
            return lambda: self.scene.test_occlusions(inputs, tfar=work.tmax).numpy()
        return lambda: self.scene.compute_distance(inputs).numpy()


def measure_cpu(tree: tiny_bvh.Tree, work: Work, batches: CBatches, peer: Any, runs: int) -> dict[str, float]:
    calls = {"ours": lambda: work.run(tree), "C": batches.call(work)}
    if peer:
        calls["Open3D"] = peer.call(work)
        work.compare(tree, calls["Open3D"](), "Open3D")
    if peer and work.method == "intersect":
        calls["normals"] = lambda: work.run(tree).normal
    times = race(calls, runs)
    row = {"million/s": work.arrays[0].size / 3e6 / times["ours"], "over C": times["C"] / times["ours"]}
    if peer:
        row["over Open3D"] = times["Open3D"] / times["ours"]
    if "normals" in times:
        row["with normals"] = times["Open3D"] / times["normals"]
    return row


def measure_device(tree: tiny_bvh.Tree, work: Work, on_device: tiny_bvh.Tree, runs: int) -> dict[str, float]:
    work.compare(tree, work.answers(on_device), "the device")
    speed = work.arrays[0].size / 3e6 / race({"ours": lambda: work.run(on_device)}, runs)["ours"]
    return {"million/s": speed, "GB/s of rays": speed * RAY_BYTES / 1e3}


def print_row(label: str, row: dict[str, float]) -> None:
    print(f"{label:24}" + "".join(f"{number:9.2f} {name}" for name, number in row.items()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="+", type=Path)
    parser.add_argument("--device", help="time 7.68 million rays on this OpenCL device instead")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32", help="of the package's queries")
    parser.add_argument("--no-open3d", action="store_true")
    parser.add_argument("--runs", type=int, default=5, help="of which the median counts (default: %(default)s)")
    arguments = parser.parse_args()
    if arguments.runs < 1:
        parser.error("it takes at least one run")
    rows: dict[str, list[dict[str, float]]] = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if not arguments.device:
            subprocess.run([os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", "-pthread", f"-I{ROOT}",
                            "-DTINY_BVH_IMPLEMENTATION", "-DTINY_BVH_STATIC", ROOT / "tools/python_speed.c",
                            "-o", folder / "batches.so", "-lm"], check=True)
        for path in arguments.scenes:
            vertices, faces = read_scene(path)
            tree = tiny_bvh.build(vertices, faces)
            works = workloads(path.stem, tree, DEVICE_IMAGE if arguments.device else CPU_IMAGE, arguments.dtype)
            if arguments.device:
                on_device, works = tree.to(arguments.device), [work for work in works if len(work.arrays) == 2]
            else:
                batches = CBatches(ctypes.CDLL(str(folder / "batches.so")), tree, folder)
                peer = None if arguments.no_open3d else Open3D(vertices, faces)
            for work in works:
                row = (measure_device(tree, work, on_device, arguments.runs) if arguments.device
                       else measure_cpu(tree, work, batches, peer, arguments.runs))
                rows.setdefault(work.name, []).append(row)
                print_row(f"{path.stem}, {work.name}", row)
    for name, group in rows.items():
        print_row(f"mean, {name}", {column: geometric_mean(row[column] for row in group) for column in group[0]})


if __name__ == "__main__":
    main()
