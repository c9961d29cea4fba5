"""Reads the JSON files of `speedtest --json`, for summary.py and chart.py."""

from __future__ import annotations

import argparse
import csv
import json
import statistics
import sys
from pathlib import Path, PureWindowsPath
from typing import Any, Callable, Dict, Tuple

Run = Dict[str, Any]
Figures = Dict[Tuple[str, str], float]  # by scene and set

DATA = Path(__file__).resolve().parent.parent / "docs" / "data"


def read_run(path: str) -> Run:
    try:
        run = json.loads(Path(path).read_bytes())
    except OSError as error:
        sys.exit(f"{path}: {error.strerror}")
    except ValueError:
        run = None
    if not isinstance(run, dict) or run.get("format") != 1:
        sys.exit(f"{path}: not the JSON of speedtest --json")
    if run.get("wrong") != 0:
        sys.exit(f"{path}: that run did not end well: {run.get('error', 'it has no validated results')}")
    if "quick" in run or "warning" in run:
        print(f"{path}: a quick or unoptimised run, whose figures should not be published", file=sys.stderr)
    return run


def runs_from_arguments(description: str | None) -> list[Run]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("files", nargs="+", metavar="RUN.json", help="the output of speedtest --json")
    return [read_run(path) for path in parser.parse_args().files]


def by_machine(runs: list[Run], describe: Callable[[Run], str | None]) -> dict[str, list[Run]]:
    """Groups the runs by describe(run), and leaves out those for which it is None. Turned scenes stand apart."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        machine = describe(run)
        if machine is not None:
            groups.setdefault(machine + (", turned" if "turned" in run else ""), []).append(run)
    return groups


def processor_of(run: Run) -> str:
    return f"{run['processor']}, {run['isa']}, {run['threads']} threads"


def gpu_of(run: Run) -> str | None:
    return str(run["device_name"]) if run.get("device_type") == "GPU" else None


def gpu_with_defines(run: Run) -> str | None:
    """The GPU and the settings that --define fixed."""
    gpu = gpu_of(run)
    defines = {define for row in run.get("settings", []) for define in row.get("by_define", "").split()}
    return gpu and ", ".join([gpu, *sorted(defines)])


def figures(runs: list[Run], table: str, column: str, **wanted: str | tuple[str, ...]) -> Figures:
    """The column's median over the runs, from the rows that have the wanted values. A tuple allows any member."""
    choices = {key: value if isinstance(value, tuple) else (value,) for key, value in wanted.items()}
    found: dict[tuple[str, str], list[float]] = {}
    for run in runs:
        scene = PureWindowsPath(run["scene"]).stem  # it knows both kinds of separator
        if "turned" in run:
            scene = "turned " + scene  # so that no stored figure of the upright scene matches
        for row in run.get(table, []):
            if column in row and all(row.get(key) in values for key, values in choices.items()):
                found.setdefault((scene, row.get("set", "")), []).append(row[column])
    return {key: statistics.median(values) for key, values in found.items()}


def figures_by_size(runs: list[Run], table: str, column: str, unit: str, **wanted: str) -> Figures:
    """As figures, for a table of generated geometry. In place of a scene it has a size, such as "1000 meshes"."""
    rows = [row for run in runs for row in run.get(table, [])]
    return figures([{"scene": f"{row[unit]} {unit}", table: [row]} for row in rows], table, column, **wanted)


def kinds_of_row(runs: list[Run], table: str, *keys: str) -> list[dict[str, str]]:
    """Each combination of values that the table has in those columns, in order. A row may lack some of them."""
    kinds = (tuple((key, row[key]) for key in keys if key in row) for run in runs for row in run.get(table, []))
    return [dict(kind) for kind in dict.fromkeys(kinds)]


def chosen_gpu_speeds(runs: list[Run]) -> tuple[Figures, str]:
    """The speeds of the layout that the tuner chose, or else of the default one, and "tuner" or "default"."""
    for chooser in ("tuner", "default"):
        speeds = figures(runs, "device", "speed", quality="high", chosen=chooser)
        if speeds:
            break
    return speeds, chooser


def stored_rows(name: str) -> list[dict[str, str]]:
    lines = [line for line in (DATA / name).read_text(encoding="utf-8").splitlines() if not line.startswith("#")]
    return list(csv.DictReader(lines, delimiter="\t"))


def gpu_peers() -> dict[tuple[str, str], dict[str, float]]:
    """{(scene, set): {peer: MRay/s}}"""
    return {
        (row.pop("scene"), row.pop("set")): {peer: float(speed) for peer, speed in row.items()}
        for row in stored_rows("gpu-peers.tsv")
    }


def optix_times(operation: str) -> Figures:
    """The ms of its "build" or its "refit"."""
    return {(row["scene"], ""): float(row[operation]) for row in stored_rows("gpu-build-peers.tsv")}
