"""Fails if object files call each other in a circle, which includes do not show. Usage: link_order.py OBJECT..."""

import subprocess
import sys
from graphlib import TopologicalSorter


def symbols(path, which):
    listing = subprocess.run(["nm", "-g", "-P", which, path], capture_output=True, text=True, check=True).stdout
    return {line.split()[0] for line in listing.splitlines()}


homes = {symbol: path for path in sys.argv[1:] for symbol in symbols(path, "--defined-only")}
calls = {path: {homes[symbol] for symbol in symbols(path, "-u") if symbol in homes} for path in sys.argv[1:]}
assert any(calls.values()), "no object calls another"
TopologicalSorter(calls).prepare()
