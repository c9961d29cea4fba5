"""Memory for results. The system clears each new page, which for a large batch takes longer than a GPU's work on it. So
the memory of the last few results that were dropped is kept for the next ones."""

from __future__ import annotations

import collections
import contextlib
import math
import weakref
from typing import Sequence

import numpy as np

from ._arguments import Array

CACHE_LINE = 64
SMALLEST_BLOCK = 1 << 21
MOST_SPARE_BYTES = 1 << 28

# The oldest comes first. Any thread may change this at any time, by dropping a result.
spare_blocks: collections.deque[Array] = collections.deque()


def empty(shape: Sequence[int], dtype: str) -> Array:
    """As np.empty. The native code calls it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not SMALLEST_BLOCK <= size <= MOST_SPARE_BYTES:
        return np.empty(shape, dtype)
    block = block_of(size)
    # NumPy does not look through a memoryview for an owner, so every view of the result keeps this array alive.
    flat = np.frombuffer(block.data, dtype)
    weakref.finalize(flat, keep, block).atexit = False
    return flat.reshape(shape)


def keep(block: Array) -> None:
    """Adds a spare block, and drops the oldest to make room."""
    spare_blocks.append(block)
    with contextlib.suppress(IndexError):
        while sum(spare.size for spare in spare_blocks.copy()) > MOST_SPARE_BYTES:
            spare_blocks.popleft()


def block_of(size: int) -> Array:
    """Gives bytes that nothing else uses."""
    with contextlib.suppress(IndexError):
        for _ in range(len(spare_blocks)):
            block = spare_blocks.pop()
            if block.size == size:
                return block
            spare_blocks.appendleft(block)
    # Threads write neighbouring parts of a result, and would slow each other down if those shared a cache line.
    block = np.empty(size + CACHE_LINE, np.uint8)
    start = -block.ctypes.data % CACHE_LINE
    return block[start:start + size]
