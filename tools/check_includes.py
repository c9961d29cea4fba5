#!/usr/bin/env python3
"""Checks the includes of the files named as arguments, from the root of the repository.

Includes must follow tools/layers.txt and form no circle. A file in src/ must itself include the home of each name of
the library that it uses. A name's home is the first file to mention it, in the order in which they are generated.
In tiny_ocl.h, the public names of tiny_bvh.h are at home where that is included.
A file may also define a name again, as each of the kernels' layouts defines the same functions.
"""

import os
import re
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Iterator

LAYERS = "tools/layers.txt"
ROOTS = ("src/bvh/tiny_bvh.h", "src/kernels/traverse.cl", "src/kernels/build/build.cl", "src/ocl/tiny_ocl.h")
PUBLIC_NAMES = "src/bvh/api.h"
INCLUDE = re.compile(r'^#include "([^"]+)"', re.MULTILINE)
COMMENT_OR_STRING = re.compile(r'/\*.*?\*/|"(?:\\.|[^"\\\n])*"', re.DOTALL)
LIBRARY_NAME = re.compile(r"\b(?:tbvhi?|TBVHI?|tocli?|TOCLI?)_\w+")
DEFINED_NAME = re.compile(r"^(?:#define |} |typedef \w+ \*?|TBVHI_INLINE \w+ )(\w+)", re.MULTILINE)


def read_layers() -> dict[str, set[str]]:
    """Gives each layer with all the layers that it may include, itself among them."""
    layers: dict[str, set[str]] = {}
    for line in Path(LAYERS).read_text().splitlines():
        words = line.partition("#")[0].split()
        if not words:
            continue
        layer, *below = words
        for name in below:
            if name not in layers:
                sys.exit(f"{LAYERS}: {layer} names {name}, which is not on an earlier line")
        layers[layer] = {layer}.union(*(layers[name] for name in below))
    return layers


def layer_of(path: str, layers: dict[str, set[str]]) -> str:
    """A file is in its folder's layer, unless it has a line of its own."""
    return path if path in layers else os.path.dirname(path) + "/"


def includes_of(path: str) -> list[str]:
    """Looks beside the file and then in the root, as the compiler does."""
    names = INCLUDE.findall(Path(path).read_text())
    beside = [os.path.normpath(os.path.join(os.path.dirname(path), name)) for name in names]
    return [near if os.path.exists(near) else name for near, name in zip(beside, names)]


def names_in(path: str, pattern: re.Pattern[str]) -> set[str]:
    return set(pattern.findall(COMMENT_OR_STRING.sub(" ", Path(path).read_text())))


def wrong_directions(graph: dict[str, list[str]]) -> Iterator[str]:
    layers = read_layers()
    for path, includes in graph.items():
        layer = layer_of(path, layers)
        if layer not in layers:
            yield f"{path}: {LAYERS} has no line for {layer}"
            continue
        for included in includes:
            if layer_of(included, layers) not in layers[layer]:
                yield f"{path}: includes {included}, which {LAYERS} does not put below {layer}"


def circles(graph: dict[str, list[str]]) -> Iterator[str]:
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        yield "includes form a circle: " + " <- ".join(error.args[1])


def generated_order(path: str, seen: set[str]) -> Iterator[str]:
    """Yields the files of src/ that `path` reaches, each after those that it includes."""
    if path.startswith("src/") and path not in seen:
        seen.add(path)
        for included in includes_of(path):
            yield from generated_order(included, seen)
        yield path


def missing_includes(root: str) -> Iterator[str]:
    homes: dict[str, str] = {}
    for path in generated_order(root, set()):
        reached = {path, *includes_of(path)}
        defined = names_in(path, DEFINED_NAME)
        if "tiny_bvh.h" in reached:
            homes = dict.fromkeys(names_in(PUBLIC_NAMES, LIBRARY_NAME), path) | homes
        for name in sorted(names_in(path, LIBRARY_NAME)):
            home = homes.setdefault(name, path)
            if home not in reached and name not in defined:
                reached.add(home)
                yield f"{path}: uses {name}, but does not include {home}"


def main() -> int:
    graph = {path: includes_of(path) for path in sys.argv[1:]}
    faults = [*wrong_directions(graph), *circles(graph)]
    for root in ROOTS:
        faults += [fault for fault in missing_includes(root) if fault.partition(":")[0] in graph]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
