"""Checks of the caller's arguments. Every error names the argument, and an array that will do is not copied."""

from __future__ import annotations

import math
import operator
from typing import Any, Iterable, Mapping, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core

Array = NDArray[Any]
Item = TypeVar("Item")

UINT32_MAX = 0xFFFFFFFF
MASK_RULE = "must have some of 32 bits set, as in 5 or ~2"
FLOAT32_MAX = float(np.finfo(np.float32).max)


def real_array(name: str, value: ArrayLike) -> Array:
    """Gives an array of booleans, integers or floats."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} is not an array: {error}") from None
    if array.dtype.kind not in "biuf":
        given = array.dtype if array.ndim or isinstance(value, np.ndarray) else type(value).__name__
        raise TypeError(f"{name} must hold real numbers, not {given}")
    return array


def floats(name: str, value: ArrayLike) -> Array:
    """Gives float32 if that holds every number of the array's type, and otherwise float64."""
    array = real_array(name, value)
    return array.astype(np.float32 if np.can_cast(array.dtype, np.float32) else np.float64, copy=False)


def triples(name: str, array: Array) -> Array:
    """Checks the last axis. An empty list has none to check."""
    if array.shape == (0,):
        return array.reshape(0, 3)
    if array.shape[-1:] != (3,):
        raise ValueError(f"{name} must have the shape (..., 3), not {array.shape}")
    return array


def vectors(name: str, value: ArrayLike) -> Array:
    """Gives floats of the shape (..., 3)."""
    return triples(name, floats(name, value))


def scalars(name: str, value: ArrayLike) -> Array:
    """Gives floats of the shape (..., 1), which broadcast as vectors do."""
    if isinstance(value, (int, float)) and (abs(value) <= FLOAT32_MAX or abs(value) == math.inf):
        return np.array([value], np.float32)  # The library would round it for each query.
    return floats(name, value)[..., np.newaxis]


def lengths(name: str, value: ArrayLike) -> Array:
    """As `scalars`, for numbers that must not be negative."""
    array = scalars(name, value)
    if (array < 0).any():
        raise ValueError(f"{name} must not be negative")
    return array


def check_limit(name: str, count: int, counted: str) -> None:
    """Refuses what no tree can hold, before any of it is copied."""
    if count > _core.MAX_PRIMS:
        raise ValueError(f"{name} has {count:,} {counted}, but a tree holds at most {_core.MAX_PRIMS:,}")


def indices(name: str, value: ArrayLike, limit: int, counted: str) -> Array:
    """Gives a uint32 copy of whole numbers below `limit`. No other thread can change it once it has been checked."""
    array = real_array(name, value)
    if array.dtype == np.bool_:
        raise TypeError(f"{name} must hold indices, not booleans")
    with np.errstate(invalid="ignore"):
        narrow: Array = array.astype(np.uint32, order="C")
    wrong = (narrow != array) | (narrow >= limit)
    if wrong.any():
        place = np.unravel_index(wrong.argmax(), wrong.shape)
        entry = f"{name}[{', '.join(map(str, place))}] is {array[place]}"
        if array[place] != np.floor(array[place]):
            raise ValueError(f"{entry}, which is not a whole number")
        raise IndexError(f"{entry}, but there are {limit} {counted}")
    return narrow


def transforms(name: str, value: ArrayLike) -> Array:
    """Gives a float64 copy of the shape (..., 3, 4)."""
    array = real_array(name, value)
    if array.shape == (0,):
        return np.empty((0, 3, 4))
    if array.shape[-2:] not in ((3, 4), (4, 4)):
        raise ValueError(f"{name} must have the shape (..., 4, 4) or (..., 3, 4), not {array.shape}")
    if array.shape[-2] == 4 and not np.allclose(array[..., 3, :], [0, 0, 0, 1], rtol=0, atol=1e-6):
        raise ValueError(f"the last row of {name} must be (0, 0, 0, 1): the translation belongs in the last column")
    return array[..., :3, :].astype(np.float64, order="C")


def masks(name: str, value: ArrayLike | None, count: int) -> Array:
    """Gives a mask for each of `count` things. The library takes 0 for all bits, which here is None."""
    if value is None:
        return np.zeros(count, np.uint32)
    array = real_array(name, value).reshape(-1)
    if len(array) not in (1, count):
        raise ValueError(f"{name} must be one mask or {count}, not {len(array)}")
    numbers = array.astype(np.float64)
    if not ((numbers != 0) & (abs(numbers) <= UINT32_MAX) & (numbers == np.floor(numbers))).all():
        raise ValueError(f"{name} {MASK_RULE}")
    return np.broadcast_to(numbers, count).astype(np.int64).astype(np.uint32)


def mask(value: int | None) -> int:
    """The same for a query's mask."""
    number = 0 if value is None else integer("mask", value)
    if value is not None and not 0 < abs(number) <= UINT32_MAX:
        raise ValueError(f"mask {MASK_RULE}")
    return number & UINT32_MAX


def integer(name: str, value: int) -> int:
    """Takes NumPy's integers too."""
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None


def positive_integer(name: str, value: int) -> int:
    """Gives a number of 32 bits."""
    number = integer(name, value)
    if not 1 <= number <= UINT32_MAX:
        raise ValueError(f"{name} must be from 1 to 0xffffffff, not {number}")
    return number


def optional_integer(name: str, value: int | None) -> int:
    """The same, or 0 for None, which is how the library is told to use its default."""
    return 0 if value is None else positive_integer(name, value)


def choice(name: str, value: object, choices: Mapping[str, Item]) -> Item:
    """Gives what a word stands for."""
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return choices[value]


def items(name: str, value: Iterable[Item]) -> list[Item]:
    """Gives a list of the caller's list, tuple or generator."""
    if not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a list, not {type(value).__name__}")
    return list(value)


def broadcast(arrays: Mapping[str, Array]) -> tuple[tuple[int, ...], list[Array]]:
    """Gives the shape that the arrays share before their last axes, and a view of each in that shape."""
    shapes = {array.shape[:-1] for array in arrays.values()} - {()}
    try:
        shape = np.broadcast_shapes(*shapes) if len(shapes) > 1 else next(iter(shapes), ())
    except ValueError:
        listed = ", ".join(f"{name} {array.shape[:-1]}" for name, array in arrays.items() if array.ndim > 1)
        raise ValueError(f"these numbers of queries do not broadcast together: {listed}") from None
    return shape, [array if array.shape[:-1] == shape else np.broadcast_to(array, shape + array.shape[-1:])
                   for array in arrays.values()]
