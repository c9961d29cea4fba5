"""The rays of a pinhole camera."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from . import _arguments
from ._results import Doubles, Floats


def one_vector(name: str, value: ArrayLike) -> Doubles:
    """Gives three finite doubles."""
    vector = _arguments.real_array(name, value).astype(np.float64)
    if vector.shape != (3,) or not np.isfinite(vector).all():
        raise ValueError(f"{name} must be three finite numbers")
    return vector


def unit(vector: Doubles, if_zero: str) -> Doubles:
    """Scales a vector to the length 1."""
    length = math.hypot(*vector)
    if length == 0:
        raise ValueError(if_zero)
    return vector / length


def camera_rays(eye: ArrayLike, target: ArrayLike, width: int, height: int, *, fov: float = 60,
                up: ArrayLike = (0, 1, 0)) -> tuple[Doubles, Floats]:
    """Gives origins and directions of the shape (height, width, 3), for rays through an image's pixel centres.

    Row 0 is the top, and `fov` is the vertical field of view in degrees. Directions have the length 1, so a hit's t is
    its distance. The origins are a read-only view of the eye.
    """
    width, height = _arguments.positive_integer("width", width), _arguments.positive_integer("height", height)
    angle = _arguments.real_array("fov", fov)
    if angle.ndim or not 0 < angle < 180:
        raise ValueError(f"fov must be between 0 and 180 degrees, not {fov}")
    origin = one_vector("eye", eye)
    forward = unit(one_vector("target", target) - origin, "target must differ from eye")
    right = unit(np.cross(forward, one_vector("up", up)), "up must not lie along the line from eye to target")
    pixel = 2 * math.tan(math.radians(float(angle)) / 2) / height
    x = (np.arange(width) - (width - 1) / 2)[:, np.newaxis] * pixel
    y = (np.arange(height) - (height - 1) / 2)[:, np.newaxis, np.newaxis] * pixel
    directions = (forward + x * right + y * np.cross(forward, right)) / np.sqrt(1 + x * x + y * y)
    return np.broadcast_to(origin, directions.shape), directions.astype(np.float32)
