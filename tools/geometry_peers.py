#!/usr/bin/env python3
"""Times winding numbers and signed distances against libigl's and Open3D's, on one thread, and compares the answers.

It needs `pip install . libigl open3d`, and exits with 1 if the distances differ.
docs/speedtest.md explains the tables.
"""

import argparse
import importlib
import math
import os
import sys
import time
from pathlib import Path
from statistics import geometric_mean
from typing import Any, Callable, NamedTuple

# libigl reads this once. The peers are imported by name, so that mypy can check this file without them.
os.environ["IGL_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
try:
    np, tiny_bvh, igl, o3d = (importlib.import_module(name) for name in ("numpy", "tiny_bvh", "igl", "open3d"))
except ImportError as missing:
    sys.exit(f"{missing}: run pip install . libigl open3d")

Array = Any
NEAR = 0.01  # how far a near point may lie from the surface, over the diagonal of the bounds
SAME_DISTANCE = 1e-5  # over that diagonal
ACCURACIES = [1 + step / 20 for step in range(100)] + [math.inf]
GRID, HOLES, HOLE_RADIUS = 48, 12, 0.2


class Mesh(NamedTuple):
    """Doubles and 64-bit indices, which libigl takes without a copy. Every coordinate is a float's value."""

    name: str
    vertices: Array
    faces: Array

    def diagonal(self) -> float:
        return float(np.linalg.norm(np.ptp(self.vertices, axis=0)))


def build_tree(mesh: Mesh) -> Any:
    tree = tiny_bvh.build(mesh.vertices.astype(np.float32), mesh.faces, threads=1)
    tree.winding_number(mesh.vertices[0])  # makes the winding data
    return tree


def make_mesh(name: str, vertices: Array, faces: Array) -> Mesh:
    return Mesh(name, np.asarray(vertices, np.float32).astype(np.float64), np.ascontiguousarray(faces, np.int64))


def read_mesh(path: Path) -> Mesh:
    mesh = o3d.io.read_triangle_mesh(str(path))
    if not mesh.has_triangles():
        sys.exit(f"{path} has no triangles that Open3D can read")
    return make_mesh(path.stem, mesh.vertices, mesh.triangles)


def bumpy_ball() -> Mesh:
    """A closed mesh of 81,920 triangles."""
    ball = o3d.geometry.TriangleMesh.create_icosahedron().subdivide_midpoint(6)
    unit = np.asarray(ball.vertices) / np.linalg.norm(ball.vertices, axis=1, keepdims=True)
    radius = 1 + 0.15 * np.sin(7 * unit + 1).prod(axis=1) + 0.03 * np.sin(29 * unit + 2).prod(axis=1)
    return make_mesh("ball", unit * radius[:, None], ball.triangles)


def point_sets(mesh: Mesh, count: int) -> dict[str, Array]:
    """Both sets are in random order. The near points are spread evenly by area."""
    random = np.random.default_rng(1)
    corners = mesh.vertices[mesh.faces]
    areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
    chosen = corners[random.choice(len(areas), count, p=areas / areas.sum())]
    on_surface = (chosen * random.dirichlet([1, 1, 1], count)[:, :, None]).sum(axis=1)
    steps = random.normal(size=(count, 3))
    steps *= random.uniform(0, NEAR * mesh.diagonal(), (count, 1)) / np.linalg.norm(steps, axis=1, keepdims=True)
    uniform = random.uniform(mesh.vertices.min(axis=0), mesh.vertices.max(axis=0), (count, 3))
    return {"uniform": uniform.astype(np.float32), "near": (on_surface + steps).astype(np.float32)}


def race(calls: dict[str, Callable[[int], Array]], count: int, runs: int) -> tuple[dict[str, float], dict[str, Array]]:
    """Each call answers the first n points. Returns its microseconds a point, and its answers for all of them.

    libigl builds its trees in every call, so every side's best time for one point is taken off its best for all.
    """
    best: dict[tuple[str, int], float] = {}
    answers = {}
    for _ in range(runs):
        for name, call in calls.items():
            for n in (1, count):
                start = time.process_time()
                answers[name] = call(n)
                best[name, n] = min(best.get((name, n), math.inf), time.process_time() - start)
    for name in calls:
        if best[name, count] < 1.25 * best[name, 1]:
            print(f"In the next row, the time of {name} is mostly a build, and so is unsure: raise --points")
    return {name: 1e6 * abs(best[name, count] - best[name, 1]) / (count - 1) for name in calls}, answers


def inside(windings: Array) -> Array:
    return abs(windings) > 0.5


def compare_windings(mesh: Mesh, tree: Any, points: Array, exact: Array, runs: int) -> tuple[float, str]:
    """Ours run at the lowest accuracy whose error on the sample is no more than libigl's."""
    def error(windings: Array) -> float:
        return math.sqrt(np.mean((windings[:len(exact)] - exact) ** 2))

    def ours(count: int, accuracy: float) -> Array:
        return tree.winding_number(points[:count], accuracy=accuracy, threads=1)

    doubles = points.astype(np.float64)
    allowed = error(igl.fast_winding_number(mesh.vertices, mesh.faces, doubles[:len(exact)]))
    accuracy = next((a for a in ACCURACIES if error(ours(len(exact), a)) <= allowed), math.inf)
    times, answers = race({"ours": lambda n: ours(n, accuracy),
                           "libigl": lambda n: igl.fast_winding_number(mesh.vertices, mesh.faces, doubles[:n])},
                          len(points), runs)
    return times["libigl"] / times["ours"], (f"{times['ours']:8.2f}{times['libigl']:8.2f}{accuracy:10.2f}"
                                             f"{error(answers['ours']):11.5f}{error(answers['libigl']):11.5f}")


def compare_distances(mesh: Mesh, tree: Any, points: Array, exact: Array, runs: int) -> tuple[float, str]:
    """The faster peer counts even where its signs are wrong, as Open3D's are on an open mesh."""
    doubles = points.astype(np.float64)
    scene = o3d.t.geometry.RaycastingScene(nthreads=1)
    scene.add_triangles(*map(o3d.core.Tensor, (mesh.vertices.astype(np.float32), mesh.faces.astype(np.uint32))))
    scene.compute_distance(o3d.core.Tensor(points[:1]), nthreads=1)  # builds its tree
    times, answers = race({
        "ours": lambda n: tree.signed_distance(points[:n], threads=1),
        "Open3D": lambda n: scene.compute_signed_distance(o3d.core.Tensor.from_numpy(points[:n]), nthreads=1).numpy(),
        "libigl": lambda n: igl.signed_distance(doubles[:n], mesh.vertices, mesh.faces,
                                                igl.SIGNED_DISTANCE_TYPE_FAST_WINDING_NUMBER)}, len(points), runs)
    # libigl multiplies its distance by 1 - 2 |winding|, so the true one comes from its closest point.
    scaled, _, closest, _ = answers["libigl"]
    answers["libigl"] = np.copysign(np.linalg.norm(closest - doubles, axis=1), scaled)
    gaps = {name: abs(abs(found) - abs(answers["libigl"])) / mesh.diagonal() for name, found in answers.items()}
    if not gaps["ours"].max() <= SAME_DISTANCE:
        sys.exit(f"{mesh.name}: a distance differs from libigl's by {gaps['ours'].max():.2g} of the diagonal")
    wrong = [np.count_nonzero(((found[:len(exact)] < 0) != inside(exact)) | (gaps[name][:len(exact)] > SAME_DISTANCE))
             for name, found in answers.items()]
    return (min(times["Open3D"], times["libigl"]) / times["ours"],
            "".join(f"{each:8.2f}" for each in times.values()) + "".join(f"{each:8}" for each in wrong))


def cut_holes(closed: Mesh) -> Mesh:
    centers = closed.vertices[closed.faces].mean(axis=1)
    holes = centers[np.random.default_rng(1).choice(len(centers), HOLES)]
    kept = np.linalg.norm(centers[:, None] - holes, axis=2).min(axis=1) > HOLE_RADIUS
    return make_mesh(f"open {closed.name}", closed.vertices, closed.faces[kept])


def count_wrong_insides(closed: Mesh, holed: Mesh) -> None:
    """The truth is the inside of the mesh before the holes were cut, so even exact winding numbers miss a few."""
    axes = np.linspace(closed.vertices.min(axis=0), closed.vertices.max(axis=0), GRID).T
    grid = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3).astype(np.float32)
    doubles = grid.astype(np.float64)
    truth = inside(igl.winding_number(closed.vertices, closed.faces, doubles))
    ours, theirs = (np.count_nonzero(inside(windings) != truth) for windings in (
        build_tree(holed).winding_number(grid), igl.fast_winding_number(holed.vertices, holed.faces, doubles)))
    cut = 1 - len(holed.faces) / len(closed.faces)
    print(f"Wrong insides of {len(grid)}, with {cut:.0%} of the {closed.name} cut away: ours {ours}, libigl {theirs}")


TABLES = {
    "winding": (compare_windings, "Winding numbers, us a point", "    ours  libigl  accuracy  our error  its error"),
    "distance": (compare_distances, "Signed distance, us a point", "    ours  Open3D  libigl  wrong answers of each"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("meshes", nargs="*", type=Path, help="files to measure besides the generated balls")
    parser.add_argument("--only", choices=[*TABLES, "holes"])
    parser.add_argument("--points", type=int, default=200000, help="in each timed set (default: %(default)s)")
    parser.add_argument("--sample", type=int, default=2000, help="of those, with exact winding numbers (%(default)s)")
    parser.add_argument("--runs", type=int, default=3, help="of which the best counts (%(default)s)")
    arguments = parser.parse_args()
    if min(arguments.points - 1, arguments.sample, arguments.runs) < 1:
        parser.error("it takes at least two points, a sample of one, and one run")

    ball = bumpy_ball()
    tables = [table for name, table in TABLES.items() if arguments.only in (None, name)]
    cases = []
    for mesh in [ball, cut_holes(ball), *map(read_mesh, arguments.meshes)] if tables else []:
        tree = build_tree(mesh)
        for name, points in point_sets(mesh, arguments.points).items():
            exact = igl.winding_number(mesh.vertices, mesh.faces, points[:arguments.sample].astype(np.float64))
            cases.append((f"{mesh.name}, {name}", mesh, tree, points, exact))
    for compare, title, columns in tables:
        print(f"{title:28}   ratio{columns}")
        ratios = []
        for label, mesh, tree, points, exact in cases:
            ratio, details = compare(mesh, tree, points, exact, arguments.runs)
            ratios.append(ratio)
            print(f"{label:28}{ratio:8.2f}{details}", flush=True)
        print(f"{'geometric mean':28}{geometric_mean(ratios):8.2f}\n")
    if arguments.only in (None, "holes"):
        count_wrong_insides(ball, cut_holes(ball))


if __name__ == "__main__":
    main()
