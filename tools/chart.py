#!/usr/bin/env python3
"""Draws the speedtest's results beside the peers', as SVG on the standard output."""

from __future__ import annotations

import sys
from html import escape
from typing import Iterator, NamedTuple

sys.dont_write_bytecode = True
from results import Figures, Run, by_machine, chosen_gpu_speeds, figures  # noqa: E402
from results import gpu_of, gpu_peers, processor_of, runs_from_arguments  # noqa: E402

WIDTH, MARGIN, PANEL_HEIGHT, BAR_HEIGHT = 900, 24, 290, 170
LEGEND_PITCH = 300
COLORS = ("#0b6bcb", "#6fb1f2", "#7d8590", "#c4c9d0")  # two for this library, two for the peers


class Series(NamedTuple):
    """One bar of each group."""

    name: str
    color: str
    values: Figures


class Panel(NamedTuple):
    title: str
    series: list[Series]  # the first decides which groups there are
    decimals: int


def text(x: float, y: float, words: str, size: int = 12, anchor: str = "middle", weight: str = "normal") -> str:
    style = f'font-size="{size}" text-anchor="{anchor}" font-weight="{weight}"'
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, color: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{color}"/>'


def draw_panel(top: int, panel: Panel) -> Iterator[str]:
    title, series, decimals = panel
    groups = list(series[0].values)
    largest = max(values.get(group, 0) for _, _, values in series for group in groups)
    pitch = (WIDTH - 2 * MARGIN) / len(groups)
    bar, floor = min(pitch / (len(series) + 0.5), 48), top + PANEL_HEIGHT - 46
    yield text(MARGIN, top + 26, title, 15, "start", "bold")
    for index, (name, color, values) in enumerate(series):
        yield box(MARGIN + LEGEND_PITCH * index, top + 39, 11, 11, color)
        yield text(MARGIN + LEGEND_PITCH * index + 16, top + 49, name, anchor="start")
        for column, group in enumerate(groups):
            if group in values:
                x = MARGIN + pitch * (column + 0.5) + bar * (index - len(series) / 2)
                height = BAR_HEIGHT * values[group] / largest
                yield box(x, floor - height, bar - 1, height, color)
                yield text(x + bar / 2, floor - height - 3, f"{values[group]:.{decimals}f}", 8)
    for column, (scene, rays) in enumerate(groups):
        yield text(MARGIN + pitch * (column + 0.5), floor + 15, scene, 11, weight="bold")
        yield text(MARGIN + pitch * (column + 0.5), floor + 29, rays, 11)


def gpu_panel(name: str, runs: list[Run]) -> Panel:
    peers = gpu_peers()
    chosen = chosen_gpu_speeds(runs)[0]
    speeds = {key: chosen[key] for key in peers if key in chosen}
    tinybvh = {key: max(row["bvh2"], row["bvh4"], row["cwbvh"]) for key, row in peers.items()}
    series = [
        Series("tiny_bvh, watertight", COLORS[0], speeds),
        Series("C++ tinybvh 1.6.7, its best layout (H100)", COLORS[2], tinybvh),
        Series("OptiX 9.0, without RT cores (H100)", COLORS[3], {key: row["optix"] for key, row in peers.items()}),
    ]
    return Panel(f"{name}: MRay/s", series, 0)


def cpu_panel(name: str, runs: list[Run]) -> Panel:
    def ours(calls: str) -> Figures:
        return figures(runs, "cpu", "speedup", layout="cpu", quality="default", calls=calls)

    series = [
        Series("tiny_bvh, single rays", COLORS[0], ours("single")),
        Series("tiny_bvh, batches (primary: over packets)", COLORS[1], ours("batch")),
        Series("Embree", COLORS[2], dict.fromkeys(ours("single"), 1)),
    ]
    return Panel(f"{name}: speed over Embree's, one thread, default quality", series, 2)


def main() -> None:
    runs = [run for run in runs_from_arguments(__doc__) if "turned" not in run]
    panels = [gpu_panel(*group) for group in by_machine(runs, gpu_of).items()]
    panels += [cpu_panel(*group) for group in by_machine(runs, lambda run: processor_of(run).rsplit(",", 1)[0]).items()]
    panels = [panel for panel in panels if panel.series[0].values]
    if not panels:
        sys.exit("nothing to draw: these runs have neither Embree at the default quality nor a GPU at --quality high")
    height = PANEL_HEIGHT * len(panels)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}"'
        ' font-family="Helvetica, Arial, sans-serif" fill="#1f2328">',
        box(0, 0, WIDTH, height, "#ffffff"),
    ]
    for index, panel in enumerate(panels):
        parts += draw_panel(index * PANEL_HEIGHT, panel)
    sys.stdout.buffer.write("\n".join(parts + ["</svg>\n"]).encode("utf-8"))


if __name__ == "__main__":
    main()
