"""Meshes, brute force in doubles, and a way to run code that might take the interpreter with it."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
MAP = np.array([512_345.678, 5_678_901.234, 321.5])

TRIANGLE = np.array([[0, 0, 1], [1, 0, 1], [0, 1, 1]], np.float32)
CUBE_VERTICES = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)], np.float64)
CUBE_SIDES = np.array([(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)])
CUBE_FACES = CUBE_SIDES[:, [[0, 1, 2], [0, 2, 3]]].reshape(-1, 3)
CUBE = CUBE_VERTICES, CUBE_FACES


def soup(count, seed=1):
    random = np.random.default_rng(seed)
    return random.uniform(-1, 1, (count, 1, 3)) + random.uniform(-0.3, 0.3, (count, 3, 3))


def random_rays(shape, seed=2):
    random = np.random.default_rng(seed)
    return random.uniform(-1.5, 1.5, (*shape, 3)), random.normal(size=(*shape, 3))


def terrain(size, spacing=1.0):
    """A bumpy height field of size x size vertices over the plane z = 0."""
    x, y = np.meshgrid(np.arange(size), np.arange(size), indexing="ij")
    vertices = spacing * np.stack([x, y, np.sin(x) * np.cos(y)], axis=-1).reshape(-1, 3)
    corners = (x * size + y)[:-1, :-1].reshape(-1, 1, 1)
    return vertices, (corners + [[0, size, 1], [1, size, size + 1]]).reshape(-1, 3)


def moved(offset, scale=1.0):
    transform = np.eye(4)
    transform[:3, :3] *= scale
    transform[:3, 3] = offset
    return transform


def distances_along(triangles, origins, directions):
    """The t of each ray at each triangle, or inf."""
    first, second = triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]
    systems = np.stack(np.broadcast_arrays(-directions[:, None], first, second), axis=-1)
    t, u, v = np.moveaxis(np.linalg.solve(systems, (origins[:, None] - triangles[:, 0])[..., None])[..., 0], -1, 0)
    return np.where((t > 0) & (u >= 0) & (v >= 0) & (u + v <= 1), t, np.inf)


def cube_distances(points):
    beyond = np.abs(points) - 1
    return np.linalg.norm(np.maximum(beyond, 0), axis=-1) + np.minimum(beyond.max(axis=-1), 0)


def close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found, np.broadcast_to(expected, np.shape(found)), rtol=0, atol=tolerance)


def same(found, expected):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_array_equal(found, expected)


def run_python(code, **variables):
    """Runs code in an interpreter of its own, which must end well. Returns what it printed."""
    start = f"import sys; sys.path.append({str(HERE)!r})\nimport numpy as np, tiny_bvh\nfrom kit import *\n"
    done = subprocess.run([sys.executable, "-B", "-c", start + textwrap.dedent(code)], env={**os.environ, **variables},
                          capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, f"status {done.returncode}\n{done.stderr}"
    return done.stdout.strip()
