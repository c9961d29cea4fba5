"""The library works in floats, which hold no detail far from 0. So each tree has a frame of its own: the caller's,
moved by a centre near the geometry. Positions lose the centre before they are rounded, and results get it back."""

from __future__ import annotations

import math
from typing import Sequence

import numpy as np

from ._arguments import Array

Center = tuple[float, float, float]

ORIGIN: Center = (0.0, 0.0, 0.0)

# About this many points decide a centre.
SAMPLE_SIZE = 4096

# Along an axis, geometry within this many times its spread of 0 stays where it is, as it would gain only a few bits.
NEAR_ZERO = 4


def sample_step(count: int) -> int:
    """Every so many of `count` points make a sample."""
    return count // SAMPLE_SIZE + 1


def center_of(sample: Array) -> Center:
    """The median lies where the detail is, whatever stray vertices or huge floors there are."""
    sample = np.sort(sample[np.isfinite(sample).all(axis=1)].astype(np.float64), axis=0)
    if len(sample) == 0:
        return ORIGIN
    quarter = len(sample) // 4
    spreads = [high - low for low, high in zip(sample[quarter].tolist(), sample[-1 - quarter].tolist())]
    # A flat axis need not be finer than the others. The widest does not count, as it may be full of no-data values.
    middle_spread = sorted(spreads)[1]
    x, y, z = (round_center(median, max(spread, middle_spread))
               for median, spread in zip(sample[(len(sample) - 1) // 2].tolist(), spreads))
    return x, y, z


def round_center(median: float, spread: float) -> float:
    """Rounds to a power of two below the spread, so that round coordinates stay round."""
    if abs(median) <= NEAR_ZERO * spread:
        return 0.0
    step = math.ldexp(0.25, math.frexp(spread)[1])
    return median - math.remainder(median, step) if spread and step else median


def weighted_sample(points: Array, weights: Array) -> Array:
    """Gives a sample that has each point about as often as its share of the weights says."""
    ends = np.cumsum(weights, dtype=np.float64)
    if len(ends) == 0 or ends[-1] == 0:
        return points[:0]
    count = min(SAMPLE_SIZE, 4 * len(points))
    sample: Array = points[np.searchsorted(ends, (np.arange(count) + 0.5) * (ends[-1] / count))]
    return sample


def rounded(positions: Array, center: Center) -> Array:
    """Gives rows of float32 in the frame of `center`.

    They are always a copy. A builder reads a vertex several times, and may crash if another thread changes it.
    """
    with np.errstate(all="ignore"):
        if center == ORIGIN:
            return positions.astype(np.float32, order="C")
        result = np.empty(positions.shape, np.float32)
        np.subtract(positions, np.array(center), out=result, casting="same_kind")
    return result


def placed_centers(transforms: Array, centers: Sequence[float] | Array) -> Array:
    """Gives the points to which transforms of the shape (..., 3, 4) take the centres of their trees."""
    with np.errstate(all="ignore"):
        placed: Array = np.einsum("...ij,...j->...i", transforms[..., :3], centers) + transforms[..., 3]
    return placed


def between_frames(transforms: Array, placed: Array, center: Center) -> Array:
    """Gives twelve floats for each transform, which lead from its tree's frame into that of `center`."""
    with np.errstate(all="ignore"):
        result = transforms.astype(np.float32)
        result[..., 3] = placed - center
    return result.reshape(transforms.shape[:-2] + (12,))
