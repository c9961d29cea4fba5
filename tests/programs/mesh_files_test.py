#!/usr/bin/env python3
"""Writes OBJ and PLY files in the forms that people save, and checks each triangle that is read from them.

Usage: tests/programs/mesh_files_test.py build/print_scene
"""

import itertools
import math
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

EXIT_REFUSED = 2
BOM = "\ufeff"
POINTS = [(0.5, 0, 0), (5, -0.5, 0), (1, 1, 0.001), (0, 1, 0)]
FACES = [(0, 1, 2), (0, 2, 3)]
LINE_FEED_POINTS = [(1 + 10 * 2**-23, 0, 0)] + POINTS[1:]  # As little-endian floats, these start with that byte.
verdicts = []


def single(number):
    return struct.unpack("f", struct.pack("f", float(number)))[0]


def load(extension, data):
    """Gives the exit status, the triangles and the message."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "scene." + extension)
        path.write_bytes(data.encode() if isinstance(data, str) else data)
        run = subprocess.run([sys.argv[1], path], capture_output=True, timeout=20)
    rows = [[single(word) for word in line.split()] for line in run.stdout.splitlines()]
    return run.returncode, [[tuple(row[i:i + 3]) for i in (0, 3, 6)] for row in rows], run.stderr.decode("latin-1")


def verdict(name, right, result):
    verdicts.append(right)
    if not right:
        print(f"FAILED: {name}: {str(result)[:200]}")


def reads(name, extension, data, points=POINTS, faces=FACES):
    expected = [[tuple(single(x) for x in points[i]) for i in face] for face in faces]
    result = load(extension, data)
    # As text, so that NaN equals itself.
    verdict(f"{extension}, {name}", repr(result) == repr((0, expected, "")), result)


def refuses(name, extension, data, pattern):
    result = load(extension, data)
    verdict(f"{extension}, {name}", result[0] == EXIT_REFUSED and bool(re.search(pattern, result[2])), result)


def reads_however_saved(extension, text):
    reads("clean", extension, text)
    reads("upper-case extension", extension.upper(), text)
    reads("BOM", extension, BOM + text)
    reads("no final newline", extension, text.rstrip())
    reads("tabs", extension, text.replace(" ", "\t"))
    reads("decimal commas", extension, re.sub(r"0\.", "0,", text))
    for name, end in (("CRLF", "\r\n"), ("CR", "\r"), ("blank lines", "\n\n"), ("padded lines", " \t\n  ")):
        reads(name, extension, text.replace("\n", end))
    for plain, spellings in (("0.5", ".5 +.5 5e-1 .5E0 00.50"), ("-0.5", "-.5 -5.e-1"), ("5", "5. +5 5E+00 .5e1"),
                             ("0.001", "1e-3 .001 0.00100000000000000000000001")):
        for spelling in spellings.split():
            reads(spelling, extension, re.sub(rf"(?<!\S){re.escape(plain)}(?!\S)", spelling, text))
    refuses("UTF-16", extension, text.encode("utf-16"), "UTF-16")


def obj_vertices(points, tail=""):
    return "".join("v %r %r %r%s\n" % (*point, tail) for point in points)


def test_obj():
    vertices, faces = obj_vertices(POINTS), "f 1 2 3\nf 1 3 4\n"
    text = vertices + faces
    reads_however_saved("obj", text)
    for tail in (" 1.0", " 1 0 .5", " 255 0 0 255", " # a note"):
        reads("vertices that end in" + tail, "obj", obj_vertices(POINTS, tail) + faces)
    for form in (r"\1/1", r"\1//1", r"\1/1/1", r"\1/-1/-1", r"\1//", r"\1/0/0", r"\1/9/9", r"+\1"):
        reads("corners as " + form, "obj", vertices + "vt .5 .5\nvn 0 0 1\n" + re.sub(r"(\d)", form, faces))
    for line in ("f 1 2", "f 1", "f", "l 1 2 3", "p 1 2 3", "vp .5", "vn -1.#IND 0 0", "g", "o a b", "s off",
                 "usemtl x", "mtllib missing file.mtl", "# v 9 9 9", "# C:\\models\\", "g caf\u00e9", "curv 0 1 1 2"):
        reads(line, "obj", f"{vertices}{line}\nf 1 2 3\n{line}\nf 1 3 4\n{line}")
    reads("comments after faces", "obj", vertices + "f 1 2 3 # 4\nf 1 3 4#2\n")
    reads("negative indices", "obj", obj_vertices(POINTS[:3]) + "f -3 -2 -1\nv 0 1 0\nf -4 3 -1\n")
    reads("faces first", "obj", faces + vertices)
    for joint in (" \\\n", "\\\r\n  "):
        reads(f"lines continued by {joint!r}", "obj", text.replace(" ", joint))
    reads("NaN", "obj", text.replace("0 1 0\n", "nan 1 0\n"), POINTS[:3] + [(math.inf,) * 3])
    reads("a line feed as the first byte", "obj", obj_vertices(LINE_FEED_POINTS) + faces, LINE_FEED_POINTS)
    for corner in ("5", "0", "-5", "x"):
        refuses("index " + corner, "obj", f"{text}f 1 2 {corner}\n{faces}", "out of range")
    for word in ("", "abc", "0.0.1", "1e", "1.#QNAN", "\u22121"):
        refuses("coordinate " + word, "obj", text.replace("0.001", word), "three numbers, and 'v 1 1 ")
    refuses("no faces", "obj", vertices + "f 1 2\n", "no triangles")


PLY_CODES = dict(zip("char uchar short ushort int uint float double".split(), "bBhHiIfd"))
PLY_FORMATS = {"ascii": None, "binary_little_endian": "<", "binary_big_endian": ">"}


def ply(form, *elements, end="\n"):
    """An element is its name, its properties with commas between them, and its records."""
    header, body = ["ply", f"format {form} 1.0", "comment end_header is below", "obj_info element x 1"], b""
    for name, properties, records in elements:
        properties = [text.split() for text in properties.split(",") if text]
        header += [f"element {name} {len(records)}"] + ["property " + " ".join(words) for words in properties]
        for record in records:
            values = []
            for words, value in zip(properties, record):
                is_list = words[0] == "list"
                values += [(words[1], len(value))] + [(words[2], x) for x in value] if is_list else [(words[0], value)]
            if form == "ascii":
                body += (" ".join(str(x) for _, x in values) + end).encode()
            else:
                body += b"".join(struct.pack(PLY_FORMATS[form] + PLY_CODES[kind], x) for kind, x in values)
    return end.join(header + ["end_header", ""]).encode() + body


def ply_vertices(points, kind="float"):
    return "vertex", f"{kind} x, {kind} y, {kind} z", points


def ply_faces(faces, declaration="uchar int vertex_indices", name="face"):
    return name, "list " + declaration, [[face] for face in faces]


def test_ply(form):
    def gives(name, *elements, end="\n", **expected):
        reads(f"{form}, {name}", "ply", ply(form, *elements, end=end), **expected)

    vertices, faces = ply_vertices(POINTS), ply_faces(FACES)
    camera = "camera", "float x, double y, uchar z", [(3, 1, 2)]
    grid = "range_grid", "short a, list ushort int vertex_indices, uchar b", [(3, (1, 2, 3), 0), (10, (), 13)]
    for other in (camera, grid):
        for order in itertools.permutations((vertices, other, faces)):
            gives(" ".join(element[0] for element in order), *order)
    gives("empty elements", ("edge", "int a", []), vertices, ("mark", "", [(), ()]), faces)
    gives("extra properties",
          ("vertex", "uchar red, float z, list uchar float w, double x, float y, float nx",
           [(10, z, (1, 2), x, y, 1) for x, y, z in POINTS]),
          ("face", "uchar flags, list uchar float texcoord, list uchar int vertex_indices, int material",
           [(3, (0, 1, 2, 3, 0, 1), face, -1) for face in FACES]))
    for declaration in ("uchar uint vertex_index", "int int vertex_indices"):
        gives(declaration, ply_vertices(POINTS, "double"), ply_faces(FACES, declaration))
    gives("a line feed as the first byte", ply_vertices(LINE_FEED_POINTS), faces, points=LINE_FEED_POINTS)
    gives("CRLF", vertices, camera, faces, end="\r\n")
    gives("short faces", vertices, ply_faces([(0, 1), FACES[0], (2,), FACES[1]]))

    strips = ply_faces([(1, 2, 0, 3)], "int int vertex_indices", "tristrips")
    refuses(form + ", strips", "ply", ply(form, vertices, strips), "triangle strips")
    refuses(form + ", index 4", "ply", ply(form, vertices, ply_faces([(0, 1, 4)])), "out of range")
    refuses(form + ", points", "ply", ply(form, vertices), "no triangles")
    whole = ply(form, vertices, faces, grid)
    refuses(form + ", huge count", "ply", whole.replace(b"grid 2", b"grid 4000000000"), "truncated")
    for size in range(len(whole) - len(b" 13\n"), 0, -29):
        refuses(f"{form}, cut to {size} bytes", "ply", whole[:size], "truncated")


def test_text_ply():
    text = ply("ascii", ply_vertices(POINTS), ply_faces(FACES)).decode()
    reads_however_saved("ply", text)
    reads("NaN", "ply", text.replace("0 1 0\n", "nan 1 -inf\n"), POINTS[:3] + [(math.nan, 1, -math.inf)])
    reads("undeclared colours", "ply", text.replace("3 0 1 2", "3 0 1 2 255 0 0"))
    reads("a comment among properties", "ply", text.replace("property float y", "comment y\nproperty float y"))
    reads("a remark without a keyword", "ply", text.replace("comment ", "Made by Andr\u00e9: "))
    refuses("a missing value", "ply", text.replace("5 -0.5 0", "5 -0.5"), "lacks values, after 1 of its 4 'vertex'")
    refuses("an OBJ file", "ply", obj_vertices(POINTS), "not PLY")


def twice_area(outline):
    return sum(a[0] * b[1] - a[1] * b[0] for a, b in zip(outline, outline[1:] + outline[:1]))


def covers(name, outline):
    """Triangles on a polygon's corners cover just the polygon if their inner edges cancel and none faces backwards."""
    count = len(outline)
    for axis, sign in itertools.product(range(3), (1, -1)):
        start = (2 * axis + (sign < 0)) % count
        corners = (outline[start:] + outline[:start])[::sign]
        points = [tuple(single(x) for x in ((u, v, u / 4 + 1000) * 2)[axis:axis + 3]) for u, v in corners]
        if axis == 0:
            result = load("ply", ply("ascii", ply_vertices(points), ply_faces([range(count)], "int int vertex_index")))
        else:
            result = load("obj", obj_vertices(points) + "f " + " ".join(str(i + 1) for i in range(count)))
        flat = dict(zip(points, corners))
        triangles = [[flat.get(point, (math.nan, 0)) for point in triangle] for triangle in result[1]]
        edges = [(t[i - 1], t[i]) for t in triangles + [corners[::-1]] for i in range(len(t))]
        right = len(triangles) == count - 2 and sorted(edges) == sorted((b, a) for a, b in edges)
        right = right and all(sign * twice_area(triangle) >= 0 for triangle in triangles)
        verdict(f"{name}, axis {axis}, sign {sign}", right, result)


def test_polygons():
    covers("dart", [(0, 0), (10, -1), (9, 0), (10, 1)])
    covers("L", [(0, 0), (3, 0), (3, 1), (1, 1), (1, 2), (0, 2)])
    covers("parabola of 300 corners", [(x, x * x) for x in range(-150, 150)])
    reads("a convex quad", "obj", obj_vertices(POINTS) + "f 1 2 3 4")


test_obj()
test_text_ply()
for ply_format in PLY_FORMATS:
    test_ply(ply_format)
test_polygons()
print(f"{sum(verdicts)} passed, {len(verdicts) - sum(verdicts)} failed")
sys.exit(not all(verdicts))
