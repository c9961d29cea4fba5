"""Checks the output of one run of the speedtest. Usage: speedtest_output.py STDOUT_FILE STDERR_FILE [FIELDS_FILE]

It checks the text's width, tables and Summary. If the run wrote JSON, it works out the Summary's figures again from
that, and adds the JSON's fields to FIELDS_FILE.
"""

import json
import math
import re
import sys
from pathlib import Path

RATIOS = {"speedup", "vs cpu", "vs default", "vs one", "vs ray", "vload/typed", "% of limit", "Ratio"}

GENERATED = "curves motion scenes"


def check_tables(text):
    for match in re.finditer(r"^(\|.*\n)\|-.*\n((?:\|.*\n)+)", text, re.MULTILINE):
        lines = [match[1], *match[2].splitlines()]
        labels, *rows = [[cell.strip() for cell in line.strip().split("|")[1:-1]] for line in lines]
        assert all(len(row) == len(labels) for row in rows), f"a ragged table: {labels}"
        rows = [row for row in rows if row[0]]  # the others continue a wrapped cell
        for label, *cells in zip(labels, *rows):
            wrapped = len(rows) < len(lines) - 1
            assert len(cells) == 1 or wrapped or len(set(cells)) > 1, f"the column {label} is constant"
            if label in RATIOS:
                section = [part for part in text[:match.start()].split("\n\n") if part and part[0] != "|"][-1]
                assert re.search(f"^{re.escape(label)}: .*higher is better", section, re.MULTILINE), label
    if re.search(r"\| +differ \||differ=", text):
        assert len(re.findall(r"^differ: .*; wrong: .*\.$", text, re.MULTILINE)) == 1, "differ is not explained once"


def read_summary(text):
    """Gives each entry by its label. Those for speeds are in a list, under the label of their processor."""
    lines = text.splitlines()
    assert lines.count("Summary") == 1, "there is not one Summary"
    lines = lines[lines.index("Summary"):]
    assert len(lines) <= 15, f"the Summary has {len(lines)} lines"
    assert lines[-1].startswith("Results "), "something follows the Summary"
    entries, label = {}, None
    for line in lines[2:]:
        start, value = line[:14].rstrip(), line[14:]
        if not start:
            entries[label] += " " + value
        elif start.startswith(" "):
            entries.setdefault(label + " speeds", []).append(value)
        else:
            label = start
            entries[label] = value
    assert {"Scene", "Processor", "Device", "Build", "Layout", "Defines", "Results"} <= set(entries), entries
    return entries


def rows_of(run, tables, **wanted):
    """The matching rows of the first of the tables that the run has."""
    rows = next((run[table] for table in tables.split() if table in run), [])
    return [row for row in rows if all(row.get(key) == value for key, value in wanted.items())]


def of_first_workload(rows):
    return [row for row in rows if all(row.get(key) == rows[0].get(key) for key in ("workload", "embree_form"))]


def mean(values):
    return math.prod(values) ** (1 / len(values))


def speeds_in(entry):
    return {name: float(speed) for name, speed in re.findall(r"([a-z]+) (\d+\.\d+)", entry)}


def names(entry, name):
    return entry.startswith(name) or "..." in entry and name.startswith(entry.split("...")[0])


def check_cpu(run, entries, tree):
    assert names(entries["Processor"], run["processor"]) and f"{run['threads']} thread" in entries["Processor"]
    styles = ("single", "threads" if run["threads"] > 1 else "batch")
    groups = [rows_of(run, f"cpu instances points {GENERATED}", calls=calls, **tree) for calls in styles]
    expected = [{row["set"]: row["speed"] for row in of_first_workload(rows)} for rows in groups if rows]
    assert [speeds_in(entry) for entry in entries["Processor speeds"]] == (expected or [{}])

    for row in rows_of(run, "build", **tree):
        assert entries["Build"].startswith(f"{row['ms']:.2f} ms for {row['layout']}")
    for row in rows_of(run, "refit", **tree):
        assert f"{row['operation']} {row['ms']:.2f} ms" in entries["Build"]
    assert ("not measured" in entries["Build"]) == ("build" not in run and "refit" not in run)

    sources = {"rays": ("cpu", "single"), "batches": ("cpu", "batch"), "build": ("build", None),
               "instances": ("instances", "single"), "points": ("points", "single")}
    ratios = {name: [row["speedup"] for row in rows_of(run, table, calls=calls, **tree) if "speedup" in row]
              for name, (table, calls) in sources.items()}
    sources = {"fur": ("curves", {"workload": "fur"}), "motion": ("motion", {}),
               "meshes": ("scenes", {"workload": "meshes"}), "nested": ("scenes", {"embree_form": "flattened"})}
    ratios.update({name: [row["speedup"] for row in rows_of(run, table, **wanted, **tree) if "speedup" in row]
                   for name, (table, wanted) in sources.items()})
    shown = speeds_in(entries.get("Speed/Embree", ""))
    assert set(shown) == {name for name in ratios if ratios[name]}
    assert all(abs(value - mean(ratios[name])) < 0.00501 for name, value in shown.items())
    assert not shown or "higher is better" in entries["Speed/Embree"]


def defines_of(run, layout, query):
    row = rows_of(run, "settings", layout=layout, query=query)[0]
    settings = " ".join(value for key, value in row.items() if key.startswith("by_")).split()
    return {f"TBVH_LAYOUT=TBVH_LAYOUT_{layout.upper()}", *settings}


def check_device(run, entries, quality):
    assert names(entries["Device"], run["device_name"])
    assert ("a CPU" in entries["Device"]) == (run["device_type"] == "CPU")
    layout, other = re.search(r"(\w+) on the device(?: but (\w+) for occlusion)?", entries["Layout"]).groups()
    occlusion_layout = other or layout
    rows = rows_of(run, "device device_instances device_points device_curves device_motion device_scenes",
                   quality=quality)

    tuned = {row["query"]: row["layout"] for row in rows_of(run, "settings", chosen="tuner")}
    if "intersect" in tuned:
        assert (layout, occlusion_layout) == (tuned["intersect"], tuned.get("occluded", layout))
    elif rows:
        means = {row["layout"]: mean([r["speed"] for r in rows if r["layout"] == row["layout"]]) for row in rows}
        assert math.isclose(means[layout], max(means.values())) and not other

    rows = of_first_workload(rows)
    expected = {row["set"]: row["speed"] for row in rows if row["layout"] == layout}
    expected.update({r["set"]: r["speed"] for r in rows if (r["layout"], r["set"]) == (other, "occlusion")})
    assert [speeds_in(entry) for entry in entries["Device speeds"]] == [expected]
    for row in rows_of(run, "build", layout=layout, quality=quality):
        assert f"{row['ms']:.2f} ms for {layout}" in entries["Build"]

    assert ("Frame" in entries) == ("frame" in run)
    if "frame" in run:
        shown = speeds_in(entries["Frame"])
        for operation in ("build", "refit"):
            assert shown[operation] == rows_of(run, "frame", layout=layout, operation=operation)[0]["ms"]
        ratios = [row["speed_over_default"] for row in rows_of(run, "frame_rays", layout=layout)]
        assert abs(shown["at"] - mean(ratios)) < 0.00501

    closest, _, changes = entries["Defines"].partition("; for occlusion ")
    assert set(closest.split()) == defines_of(run, layout, "intersect")
    assert set(changes.split()) == defines_of(run, occlusion_layout, "occluded") - set(closest.split())


def check_against_json(run, entries):
    quality = re.search(r", (\d+) triangles, (\w+) quality$", entries["Scene"])
    assert int(quality[1]) == run["triangles"]
    first_rows = rows_of(run, f"build cpu instances refit points {GENERATED}")
    first_rows = first_rows or [{"layout": "cpu", "quality": quality[2]}]
    assert first_rows[0]["quality"] == quality[2]
    check_cpu(run, entries, {"layout": first_rows[0]["layout"], "quality": quality[2]})
    if "device_name" in run:
        check_device(run, entries, quality[2])
    else:
        assert entries["Device"] == run.get("no_device", "not used in this run") and "device" not in entries["Layout"]
    if run["wrong"]:
        assert entries["Results"].startswith(f"WRONG: at least {run['wrong']} of the {run['checked']} checked")
    elif run["checked"]:
        assert entries["Results"].startswith(f"every result was right ({run['checked']} checked)")
    else:
        assert "none to check" in entries["Results"]


def fields_of(run):
    """Yields lines such as "cpu.speed number"."""
    for key, value in run.items():
        members = [(f"{key}.{name}", cell) for row in value for name, cell in row.items()] if isinstance(value, list) \
            else [(key, value)]
        for name, member in members:
            yield f"{name} {'string' if isinstance(member, str) else 'number'}\n"


def main():
    out, err = (Path(path).read_bytes() for path in sys.argv[1:3])
    run = json.loads(out) if out.startswith(b"{") else None
    for line in (err if run else out + err).split(b"\n"):
        assert len(line) <= 100, f"too wide: {line}"
    text = (err if run else out).decode("latin-1")
    check_tables(text)
    if not re.match(r"Usage: |\nOpenCL devices", text):
        entries = read_summary(text)
        if run:
            check_against_json(run, entries)
    if run and len(sys.argv) > 3:
        with open(sys.argv[3], "a") as fields:
            fields.writelines(fields_of(run))


if __name__ == "__main__":
    main()
