#!/usr/bin/env python3
"""Prints Markdown tables that compare the speedtest's results with the peers': geometric means and worst rows."""

from __future__ import annotations

import sys
from statistics import geometric_mean
from typing import Iterator, NamedTuple

sys.dont_write_bytecode = True
from results import Figures, Run, by_machine, chosen_gpu_speeds, figures, figures_by_size  # noqa: E402
from results import gpu_of, gpu_peers, gpu_with_defines, kinds_of_row, optix_times, processor_of  # noqa: E402
from results import runs_from_arguments  # noqa: E402

DEVICE_LAYOUTS = ("bvh2", "bvh4", "cwbvh")
INCOHERENT = ("diffuse", "occlusion")
GENERATED = ("curves", "motion", "scenes")
EMBREE_QUALITIES = {"default": "MEDIUM", "high": "HIGH", "fast": "LOW"}


class Line(NamedTuple):
    label: str
    values: Figures
    higher_is_better: bool = True  # False for sizes and times


def ratios(values: Figures, others: Figures) -> Figures:
    return {key: value / others[key] for key, value in values.items() if key in others}


def cpu_lines(runs: list[Run]) -> Iterator[Line]:
    def ours(table: str, column: str = "speedup", **wanted: str | tuple[str, ...]) -> Figures:
        return figures(runs, table, column, layout="cpu", **wanted)

    for quality, theirs in EMBREE_QUALITIES.items():
        pair = f"{quality} over Embree's {theirs}"
        yield Line(f"Single rays, {pair}", ours("cpu", quality=quality, calls="single"))
        incoherent = ours("cpu", quality=quality, calls="batch", set=INCOHERENT)
        yield Line(f"Batches, diffuse and occlusion, {pair} single rays", incoherent)
        yield Line(f"Batches, primary, {pair} packets", ours("cpu", quality=quality, calls="batch", set="primary"))
        yield Line(f"Build speed, {pair}", ours("build", quality=quality))
        yield Line(f"Single rays through instances, {pair}", ours("instances", quality=quality, calls="single"))
        incoherent = ours("instances", quality=quality, calls="batch", set=INCOHERENT)
        yield Line(f"Batches through instances, diffuse and occlusion, {pair} single rays", incoherent)
        primary = ours("instances", quality=quality, calls="batch", set="primary")
        yield Line(f"Batches through instances, primary, {pair} packets", primary)
        yield Line(f"Closest points, {pair}", ours("points", quality=quality, calls="single"))
    default, fast = (ours("cpu", "speed", quality=quality, calls="single") for quality in ("default", "fast"))
    yield Line("Single rays, fast over default", ratios(fast, default))
    for kind in kinds_of_row(runs, "small_batches", "threads", "batch"):
        label = f"Batches of {kind['batch']} rays, {kind['threads']} threads over one"
        yield Line(label, figures(runs, "small_batches", "speedup", **kind))
    for label, column in (
        ("Bytes a triangle, default", "bytes_per_triangle"),
        ("Bytes a triangle, Embree's MEDIUM", "embree_bytes_per_triangle"),
        ("Peak memory of a build in sizes of its tree, default", "peak_over_tree"),
    ):
        yield Line(label, ours("build", column, quality="default"), higher_is_better=False)
    for operation in ("refit", "load"):
        speedups = ours("refit", quality="default", operation=operation)
        yield Line(f"Speed of a {operation} over a default build", speedups)
    for layout in DEVICE_LAYOUTS:
        sizes = figures(runs, "build", "bytes_per_triangle", layout=layout, quality="default")
        yield Line(f"Bytes a triangle, {layout}, default", sizes, higher_is_better=False)
        times = figures(runs, "build", "time_over_cpu_layout", layout=layout, quality="default")
        yield Line(f"Build speed over cpu's, {layout}, default", {key: 1 / time for key, time in times.items() if time})
    for part in GENERATED:
        for label, table, column in (
            ("Single rays", part, "speedup"),
            ("Memory", f"{part}_trees", "memory_over_embree"),
        ):
            for kind in kinds_of_row(runs, table, "workload", "embree_form", "quality"):
                pair = f"{kind['quality']} over Embree's {EMBREE_QUALITIES[kind['quality']]}"
                words = filter(None, (label, kind["workload"], pair, kind.get("embree_form")))
                yield Line(", ".join(words), ours(table, column, **kind), higher_is_better=column == "speedup")


def generated_gpu_lines(runs: list[Run]) -> Iterator[Line]:
    for table in (f"device_{part}" for part in GENERATED):
        for kind in kinds_of_row(runs, table, "workload", "layout", "quality", "set"):
            yield Line(", ".join(kind.values()), figures(runs, table, "speed", **kind))


def gpu_lines(runs: list[Run]) -> Iterator[Line]:
    peers = gpu_peers()
    speeds, chooser = chosen_gpu_speeds(runs)
    over_best = {key: speed / max(peers[key].values()) for key, speed in speeds.items() if key in peers}
    yield Line(f"The chosen layout ({chooser}) over the best peer", over_best)
    for layout in DEVICE_LAYOUTS:
        speeds = figures(runs, "device", "speed", quality="high", layout=layout)
        over_same = {key: speed / peers[key][layout] for key, speed in speeds.items() if key in peers}
        yield Line(f"{layout} over that of tinybvh 1.6.7", over_same)
        default = figures(runs, "device", "speed", quality="default", layout=layout)
        yield Line(f"{layout}, default over high", ratios(default, speeds))
    for kind in kinds_of_row(runs, "device_forms", "layout", "quality", "form"):
        over_built = figures(runs, "device_forms", "speed_over_built", **kind)
        yield Line(", ".join(kind.values()) + ", over the tree as built", over_built)


def over_optix(times: Figures, operation: str) -> Figures:
    theirs = optix_times(operation)
    return {key: theirs[key] / time for key, time in times.items() if key in theirs and time}


def frame_lines(runs: list[Run]) -> Iterator[Line]:
    for layout in DEVICE_LAYOUTS:
        for label, operation, theirs in (
            ("build, over OptiX's fast-trace build", "build", "build"),
            ("refit, over OptiX's", "refit", "refit"),
            ("refit of an uploaded tree, over OptiX's", "refit uploaded", "refit"),
        ):
            times = figures(runs, "frame", "ms", layout=layout, operation=operation)
            yield Line(f"{layout}: {label}", over_optix(times, theirs))
        rays = figures(runs, "frame_rays", "speed_over_default", layout=layout)
        yield Line(f"{layout}: rays through the device's tree, over the CPU's default tree", rays)
        times = figures_by_size(runs, "frame_instances", "ms", "instances", layout=layout)
        yield Line(f"{layout}: top level, over OptiX's fast-trace build", over_optix(times, "build"))
        for operation in ("build", "refit"):
            many = figures_by_size(
                runs, "frame_meshes", "speed_over_one_mesh", "meshes", layout=layout, operation=operation
            )
            yield Line(f"{layout}: {operation} of many meshes, over one of the same triangles", many)
        scratch = figures(runs, "frame", "scratch_bytes", layout=layout)
        yield Line(f"{layout}: scratch bytes a triangle", scratch, higher_is_better=False)
        times = figures_by_size(runs, "frame_sizes", "ns_per_triangle", "triangles", layout=layout)
        for key, time in times.items():
            yield Line(f"{layout}: ns a triangle in a build of {key[0]}", {key: time}, higher_is_better=False)


def print_table(title: str, all_lines: Iterator[Line]) -> int:
    """Prints the lines that have figures, and returns their number."""
    lines = [line for line in all_lines if line.values]
    if lines:
        print(f"### {title}\n\nFor a ratio of speeds, higher is better.\n")
        print("| | Geometric mean | Worst | Worst row | Rows |\n|---|--:|--:|---|--:|")
        for label, values, higher_is_better in lines:
            worst = (min if higher_is_better else max)(values, key=values.__getitem__)
            row = " ".join(worst).strip().replace("|", "\\|")
            print(f"| {label} | {geometric_mean(values.values()):.2f} | {values[worst]:.2f} | {row} | {len(values)} |")
        print()
    return len(lines)


def main() -> None:
    runs = runs_from_arguments(__doc__)
    count = sum(print_table(name, cpu_lines(group)) for name, group in by_machine(runs, processor_of).items())
    for name, group in by_machine(runs, gpu_of).items():
        count += print_table(f"{name}, high quality, against the peers on an H100", gpu_lines(group))
        count += print_table(f"{name}, MRay/s through curves, motion and scenes", generated_gpu_lines(group))
    for name, group in by_machine(runs, gpu_with_defines).items():
        count += print_table(f"{name}, building on the device, against OptiX on an H200", frame_lines(group))
    if not count:
        sys.exit("nothing to compare: these runs have no builds, no Embree, and no GPU at --quality high or in frame")


if __name__ == "__main__":
    main()
