#!/usr/bin/env python3
"""Prints Markdown tables that compare the speedtest's results with the peers': the geometric mean and the worst row."""

import sys
from statistics import geometric_mean

sys.dont_write_bytecode = True
from results import by_machine, chosen_gpu_speeds, figures, gpu_of, gpu_peers, processor_of, runs_from_arguments

DEVICE_LAYOUTS = ("bvh2", "bvh4", "cwbvh")
INCOHERENT = ("diffuse", "occlusion")
EMBREE_QUALITIES = {"default": "MEDIUM", "high": "HIGH", "fast": "LOW"}


def cpu_lines(runs):
    """Yields a label, its figures, and the function that picks the worst of them."""

    def ours(table, column="speedup", **wanted):
        return figures(runs, table, column, layout="cpu", **wanted)

    for quality, theirs in EMBREE_QUALITIES.items():
        pair = f"{quality} over Embree's {theirs}"
        yield f"Single rays, {pair}", ours("cpu", quality=quality, calls="single"), min
        yield f"Batches, diffuse and occlusion, {pair} single rays", ours(
            "cpu", quality=quality, calls="batch", set=INCOHERENT
        ), min
        yield f"Batches, primary, {pair} packets", ours("cpu", quality=quality, calls="batch", set="primary"), min
        yield f"Build speed, {pair}", ours("build", quality=quality), min
        yield f"Single rays through instances, {pair}", ours("instances", quality=quality, calls="single"), min
        yield f"Closest points, {pair}", ours("points", quality=quality, calls="single"), min
    yield "Bytes a triangle, default", ours("build", "bytes_per_triangle", quality="default"), max
    yield "Bytes a triangle, Embree's MEDIUM", ours("build", "embree_bytes_per_triangle", quality="default"), max
    yield "Peak memory of a build over its tree, default", ours("build", "peak_over_tree", quality="default"), max
    for operation in ("refit", "load"):
        yield f"Speed of a {operation} over a default build", ours("refit", quality="default", operation=operation), min
    for layout in DEVICE_LAYOUTS:
        for label, column in (("Bytes a triangle", "bytes_per_triangle"), ("Build time over cpu's", "time_over_cpu_layout")):
            yield f"{label}, {layout}, default", figures(runs, "build", column, layout=layout, quality="default"), max


def gpu_lines(runs):
    peers = gpu_peers()
    speeds, chooser = chosen_gpu_speeds(runs)
    over_best = {key: speed / max(peers[key].values()) for key, speed in speeds.items() if key in peers}
    yield f"The chosen layout ({chooser}) over the best peer", over_best, min
    for layout in DEVICE_LAYOUTS:
        speeds = figures(runs, "device", "speed", quality="high", layout=layout)
        over_same = {key: speed / peers[key][layout] for key, speed in speeds.items() if key in peers}
        yield f"{layout} over tinybvh's {layout}", over_same, min


def print_table(title, lines):
    lines = [line for line in lines if line[1]]
    if lines:
        print(f"### {title}\n\n| | Geometric mean | Worst | Worst row | Rows |\n|---|--:|--:|---|--:|")
        for label, values, pick_worst in lines:
            worst = pick_worst(values, key=values.get)
            row = " ".join(worst).strip().replace("|", "\\|")
            print(f"| {label} | {geometric_mean(values.values()):.2f} | {values[worst]:.2f} | {row} | {len(values)} |")
        print()
    return len(lines)


def main():
    runs = runs_from_arguments(__doc__)
    count = sum(print_table(name, cpu_lines(group)) for name, group in by_machine(runs, processor_of).items())
    for name, group in by_machine(runs, gpu_of).items():
        count += print_table(f"{name}, high quality, against the peers on an H100", gpu_lines(group))
    if not count:
        sys.exit("nothing to compare: these runs have no builds, no Embree, and no GPU at --quality high")


if __name__ == "__main__":
    main()
