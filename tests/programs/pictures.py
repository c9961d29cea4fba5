"""Checks a claim about 8-bit RGB PNG files, and prints the value of each of its calls if it is false.

    python3 tests/programs/pictures.py 'rms("a.png", "b.png") < 2'
"""
import ast
import functools
import math
import struct
import sys
import zlib


@functools.lru_cache(maxsize=None)
def read(path):
    """The width, and the red, green and blue bytes row by row."""
    with open(path, "rb") as file:
        data = file.read()
    width, height = struct.unpack(">II", data[16:24])
    at, packed = 8, b""
    while at < len(data):
        size, kind = struct.unpack(">I4s", data[at:at + 8])
        if kind == b"IDAT":
            packed += data[at + 8:at + 8 + size]
        at += size + 12
    raw, stride = zlib.decompress(packed), 3 * width + 1
    values, above = [], [0] * (stride + 2)
    for y in range(height):
        row = [0, 0, 0]
        for x, byte in enumerate(raw[y * stride + 1:(y + 1) * stride]):
            left, up, corner = row[x], above[x + 3], above[x]
            paeth = min((left, up, corner), key=lambda value: abs(left + up - corner - value))
            row.append((byte + (0, left, up, (left + up) // 2, paeth)[raw[y * stride]]) & 255)
        values += row[3:]
        above = row
    return width, values


def pixel(path, x, y):
    width, values = read(path)
    return values[3 * (y * width + x):][:3]


def share(path, test):
    """Of the pixels whose red, green and blue pass the test."""
    values = read(path)[1]
    return 3 * sum(map(test, values[0::3], values[1::3], values[2::3])) / len(values)


def differences(a, b):
    return [x - y for x, y in zip(read(a)[1], read(b)[1])]


def rms(a, b):
    errors = differences(a, b)
    return math.sqrt(sum(error * error for error in errors) / len(errors))


def crop(path, left, top, right, bottom):
    """The pixels of a rectangle, whose right and bottom edges are outside it."""
    return [pixel(path, x, y) for y in range(top, bottom) for x in range(left, right)]


def tint(path, *rectangle):
    """The mean red over the mean green."""
    pixels = crop(path, *rectangle)
    return sum(rgb[0] for rgb in pixels) / sum(rgb[1] for rgb in pixels)


def changed(a, b, *rectangle):
    """The share of its pixels that differ."""
    same = [x == y for x, y in zip(crop(a, *rectangle), crop(b, *rectangle))]
    return same.count(False) / len(same)


def bias(a, b):
    """The largest mean difference of a channel."""
    errors = differences(a, b)
    return max(abs(3 * sum(errors[channel::3]) / len(errors)) for channel in range(3))


def worst(path, *radiance):
    """The largest difference from what the path tracers' film makes of that radiance."""
    levels = [255 * (1.055 * (1 - math.exp(-value)) ** (1 / 2.4) - 0.055) for value in radiance]
    return max(abs(value - levels[i % 3]) for i, value in enumerate(read(path)[1]))


if not eval(sys.argv[1]):
    for node in ast.walk(ast.parse(sys.argv[1])):
        if isinstance(node, ast.Call) and node.args and isinstance(node.args[0], ast.Constant):
            print(ast.unparse(node), "is", eval(ast.unparse(node)))
    sys.exit(1)
