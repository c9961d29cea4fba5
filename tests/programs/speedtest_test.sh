#!/bin/sh
# Tests the speedtest as its users run it. Usage: tests/programs/speedtest_test.sh build/speedtest
# It also needs python3, and build/speedtest-faulty and build/speedtest-no-opencl, which are targets of make.
set -u
speedtest=$1
here=$(dirname "$0")
tools=$here/../../tools
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export TINY_OCL_TUNING_FILE="$work/tuning.txt"
passed=0
failed=0

# Python starts some 250 times here. It does so in a third of the time without a launcher and without its site packages.
interpreter=$(python3 -c 'import sys; print(sys.executable)') || exit 1
python() { "$interpreter" -S "$@"; }

verdict() {
    if [ "$1" = 0 ]; then
        passed=$((passed + 1))
    else
        failed=$((failed + 1))
        echo "FAILED: $2"
        tail -n 12 "$work/err"
    fi
}

# expect STATUS PATTERN COMMAND...: the command exits with that status, and one of its outputs matches. Every run
# of the speedtest that does not end in an error also has its width, its tables and its Summary checked.
expect() {
    status=$1 pattern=$2
    shift 2
    timeout 300 "$@" >"$work/out" 2>"$work/err"
    [ $? = "$status" ] && cat "$work/out" "$work/err" | grep -Eq -- "$pattern"
    verdict $? "$* should exit with $status and print '$pattern'"
    [ "$status" = 2 ] || [ "$1" = python3 ] && return
    python "$here/speedtest_output.py" "$work/out" "$work/err" "$work/fields" 2>"$work/complaint"
    verdict $? "the output of $*: $(tail -n 4 "$work/complaint")"
}

# json EXPRESSION: holds for r, the JSON that the last command printed.
json() {
    python -c 'import json, sys; r = json.load(open(sys.argv[1], encoding="utf-8")); assert eval(sys.argv[2])' \
        "$work/out" "$1" 2>"$work/err"
    verdict $? "$1"
}

# A closed room with a screen in it, in every format. The diagonals of the screen and of the wall behind it run through
# pixel centres of the camera below, so those rays graze shared edges.
python3 - "$work" <<'EOF'
import os, struct, sys
os.chdir(sys.argv[1])
points = [(x, y, z) for z in (-4, 4) for y in (-4, 4) for x in (-4, 4)] + [(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)]
quads = [(0, 1, 3, 2), (4, 6, 7, 5), (0, 2, 6, 4), (1, 5, 7, 3), (0, 4, 5, 1), (2, 3, 7, 6), (8, 9, 10, 11)]
faces = [face for a, b, c, d in quads for face in ((a, b, c), (a, c, d))]
def write(name, data): open(name, "wb").write(data.encode() if isinstance(data, str) else data)
def raw(faces, move=0): return struct.pack("<I", len(faces)) + b"".join(
    struct.pack("<4f", *(x + move for x in points[i]), 0) for face in faces for i in face)
write("room.bin", raw(faces))
write("twins.bin", raw(faces * 2))
points += [(-1, 0.3, -1), (1, 0.3, -1), (0.2, 0.3, 1)]
write("pierced.bin", raw(faces + [(12, 13, 14)]))
del points[12:]
def quarters(face):
    a, b, c, ab, bc, ca = *face, *range(len(points), len(points) + 3)
    points.extend(tuple((x + y) / 2 for x, y in zip(points[i], points[j])) for i, j in ((a, b), (b, c), (c, a)))
    return (a, ab, ca), (ab, b, bc), (ca, bc, c), (ab, bc, ca)
write("tiled.bin", raw([tile for face in faces for quarter in quarters(face) for tile in quarters(quarter)]))
del points[12:]
write("far.bin", raw(faces, 1e5))
write("holed.bin", raw(faces)[:-16] + struct.pack("<4f", *[float("nan")] * 4))
write("none.bin", raw([]))
write("nan.bin", raw(faces, float("nan")))
write("huge.bin", b"\xff" * 52)
write("room.obj", "".join("v %d %d %d\n" % p for p in points) + "".join("f %d %d %d %d\n" % tuple(i + 1 for i in q) for q in quads))
write("wide.obj", open("room.obj").read().encode("utf-16"))
write("lines.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nl 1 2 3\n")
write("index.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 9\n")
ply = ("ply\nformat %s 1.0\nelement vertex 12\nproperty float x\nproperty float y\nproperty float z\n"
       "element face 14\nproperty list uchar int vertex_indices\nend_header\n")
write("room.ply", ply % "ascii" + "".join("%d %d %d\n" % p for p in points) + "".join("3 %d %d %d\n" % f for f in faces))
for name, order in (("little", "<"), ("big", ">")):
    write(name + ".ply", (ply % ("binary_%s_endian" % name)).encode() + b"".join(
        [struct.pack(order + "3f", *p) for p in points] + [struct.pack(order + "B3i", 3, *f) for f in faces]))
write("room.stl", "solid room\n" + "".join("facet normal 0 0 0\nouter loop\n" + "".join(
    "vertex %d %d %d\n" % points[i] for i in face) + "endloop\nendfacet\n" for face in faces) + "endsolid room\n")
write("binary.stl", struct.pack("<80sI", b"solid", len(faces)) + b"".join(
    struct.pack("<12x9f2x", *(x for i in face for x in points[i])) for face in faces))
EOF
room=$work/room.bin
# The fewer triangles a scene has, the more rays the speedtest checks by brute force, each against 10,000 instances. That
# takes seconds for the room, so the runs that would only repeat it have the same room in 224 triangles.
tiled=$work/tiled.bin
view=--camera=0,0,3,0,0,0,0,1,0,90
cheap='--quick --only build --layout cpu'

# ---- Flags
expect 0 '^Usage: speedtest' "$speedtest" --help
for flag in only layout quality camera quick threads isa rounds list-devices device define tune loads overhead stats \
    json png heat-map help; do # those of release 1.0.0
    grep -q -- "^  --$flag " "$work/out"
    verdict $? "--help lists --$flag"
done
expect 0 '^  loads .*opt-in' "$speedtest" -h
expect 0 '^\| +0 \|' "$speedtest" --list-devices --json
expect 2 "unknown option '--fast'" "$speedtest" --fast
expect 2 'needs a value' "$speedtest" --png
expect 2 '--png needs a value' "$speedtest" --png=
expect 2 "unknown option '--quick=1'" "$speedtest" --quick=1
expect 2 "'walls' is not one of build, cpu, device" "$speedtest" --only all,walls
expect 2 "--rounds: '0' is not a whole number from 1 to 99" "$speedtest" --rounds 0
expect 2 "--define: 'x' is not a whole number" "$speedtest" --define=SIMD_AABBTEST=x
expect 2 'one scene at a time' "$speedtest" a.obj b.obj
expect 2 "'bvh3' is not one of cpu, bvh2" "$speedtest" --layout cpu,bvh3
expect 2 'not a whole number' "$speedtest" --threads -1
expect 2 'ten numbers' "$speedtest" --camera 1,2,3
expect 2 'along its view' "$speedtest" --camera 0,0,0,0,1,0,0,1,0,60
expect 2 'not NAME=VALUE' "$speedtest" --define SIMD_AABBTEST
expect 2 'USE_VLOAD_VSTORE' "$speedtest" "$room" --quick --define NO_SUCH=1
expect 2 "matches 'no such device'" "$speedtest" "$room" --quick --device 'no such device'
expect 2 'needs --png' "$speedtest" --heat-map
expect 2 'cannot write .*/no/x.png: No such file' "$speedtest" "$room" $cheap --png "$work/no/x.png"

# ---- Files
for name in room.bin room.obj room.ply little.ply big.ply room.stl binary.stl; do
    expect 0 '^Triangles +14$' "$speedtest" "$work/$name" $cheap
    upper="$work/Café scene.$(echo "${name#*.}" | tr '[:lower:]' '[:upper:]')"
    cp "$work/$name" "$upper"
    expect 0 '^Triangles +14$' "$speedtest" "$upper" $cheap
    [ $name = room.obj ] && continue # nothing in an OBJ file says how long it is
    for percent in 20 60 95; do
        head -c $(($(wc -c <"$work/$name") * percent / 100)) "$work/$name" >"$work/cut-$name"
        expect 2 "cut-$name: it is truncated" "$speedtest" "$work/cut-$name" $cheap
    done
done
for name in room.obj room.ply room.stl; do
    sed 's/$/\r/' "$work/$name" >"$work/crlf-$name"
    expect 0 '^Triangles +14$' "$speedtest" "$work/crlf-$name" $cheap
    { printf '\357\273\277' && cat "$work/$name"; } >"$work/bom-$name"
    expect 0 '^Triangles +14$' "$speedtest" "$work/bom-$name" $cheap
done
# A lost vertex would shift the others, which the camera and the tree's cost would show.
awk '{ print (NR % 2 ? " \t" : "") $0 } NR == 12 { print "v 9 9 9" }' "$work/room.obj" >"$work/indented.obj"
awk 'NR > 12 { printf "%s %s\\\r\n  %s %s %s\r\n", $1, $2, $3, $4, $5; next } 1' "$work/room.obj" >"$work/continued.obj"
{ echo && tr '[:lower:]' '[:upper:]' <"$work/room.stl"; } >"$work/capitals.stl"
expect 0 '"triangles": *14' "$speedtest" "$room" $cheap --json
plain=$(python3 -c 'import json, sys; r = json.load(sys.stdin); print([r["camera"], r["build"][0]["sah_cost"]])' <"$work/out")
for name in indented.obj continued.obj capitals.stl; do
    expect 0 '"triangles": *14' "$speedtest" "$work/$name" $cheap --json
    json "[r['camera'], r['build'][0]['sah_cost']] == $plain"
done
: >"$work/empty.obj"
expect 2 'missing.obj: No such file' "$speedtest" "$work/missing.obj"
expect 2 'empty.obj: it is empty' "$speedtest" "$work/empty.obj"
expect 2 'it is a folder' "$speedtest" "$work"
expect 2 'none.bin: it holds no triangles' "$speedtest" "$work/none.bin"
expect 2 'lines.obj: it holds no triangles' "$speedtest" "$work/lines.obj"
expect 2 'index.obj: .*is out of range' "$speedtest" "$work/index.obj"
expect 2 'wide.obj: it is UTF-16' "$speedtest" "$work/wide.obj"
expect 2 'nan.bin: .*finite' "$speedtest" "$work/nan.bin"
expect 2 'huge.bin: .*4294967295 triangles' "$speedtest" "$work/huge.bin"

# ---- Measuring
odd=$(printf '%s/a "b"\\\t\351.bin' "$work")
cp "$room" "$odd"
expect 0 '^Results +every result was right' "$speedtest" "$odd" "$view" --quick --json --stats --define SIMD_AABBTEST=0
json 'r["scene"].endswith("/a \"b\"\\\t\ufffd.bin") and r["triangles"] == 14'
json 'all(r[t] for t in "build cpu instances refit points device device_instances device_moves device_refit device_points".split())'
json 'len(r["device"]) == 9 and all(row["speed"] > 0 and row["wrong"] == 0 for row in r["device"])'
json '{row["hit_percent"] for row in r["cpu"] if row["set"] == "primary"} == {100}'
json 'all(row["by_define"] == "SIMD_AABBTEST=0" for row in r["settings"]) and "tbvh_occluded_batch" in r["profile"]'
json '"loads" not in r and "launches" not in r and "frame" not in r'
json 'all(abs(row["time_over_cpu_layout"] - 1 / row["speed_over_cpu_layout"]) < 0.01 + 0.01 / row["speed_over_cpu_layout"] ** 2
          for row in r["build"][1:] if row["speed_over_cpu_layout"] > 0.01)'
json '(r["device_type"] == "CPU") == ("device_note" in r)'
expect 2 'No such file' "$speedtest" "$work/missing.obj" --json
json '"missing.obj" in r["error"]'
expect 0 '^Triangles +2[456][0-9]{4}$' "$speedtest" --quick --only build,cpu --layout cpu --json
json 'abs(r["build"][0]["peak_over_tree"] - r["build"][0]["peak_megabytes"] / r["build"][0]["megabytes"]) < 0.02'
expect 0 'not finite=1' "$speedtest" "$work/holed.bin" $cheap --json
expect 0 '^Results +every result was right' "$speedtest" "$work/far.bin" --quick --only cpu,instances,refit,points --layout cpu
expect 0 '^Instructions +portable' "$speedtest" "$room" $cheap --isa portable
expect 0 'no primary ray hits' "$speedtest" "$tiled" --quick --layout cpu --camera 0,0,9,0,0,10,0,1,0,60
expect 0 '^Device +none: ' env OCL_ICD_VENDORS="$work" "$speedtest" "$room" --quick --only cpu,device --json
expect 2 'cannot open an OpenCL device' env OCL_ICD_VENDORS="$work" "$speedtest" "$room" --quick --only device
expect 0 '^Results +every result was right' "$speedtest" "$room" --quick --layout bvh2 --tune --loads --overhead --json \
    --define SIMD_AABBTEST=0 --define TBVH_GROUP_SIZE=64 --define TBVH_NODE_STEPS=3
json 'len(r["loads"]) == 18 and len(r["launches"]) == 2 and len(r["host_arrays"]) == 4 and "|" in r["tuning"]'
json 'open(r["tuning_file"]).read()'
mv "$TINY_OCL_TUNING_FILE" "$work/tuned.txt"
expect 0 '^Picture' "$speedtest" "$room" $cheap --png "$work/plain.png"
expect 0 '^Heat map .* nodes' "$speedtest" "$room" $cheap --png "$work/heat.png" --heat-map --json
head -c 4 "$work/heat.png" | grep -q PNG && ! cmp -s "$work/plain.png" "$work/heat.png"
verdict $? 'the heat map is another PNG than the plain picture'

# ---- The Summary. `expect` compares it with the JSON.
quick() { pattern=$1 && shift && expect 0 "$pattern" "$@" "$room" "$view" --quick --json; }
quick_tiled() { pattern=$1 && shift && expect 0 "$pattern" "$@" "$tiled" "$view" --quick --json; }
quick_tiled '^  MRay/s +instanced: ' "$speedtest" --only instances
quick '^  MPoint/s +near ' "$speedtest" --only points --threads 1
quick '^Build +[0-9.]+ ms at default quality \(refit ' "$speedtest" --only refit
quick '\(batches, 1 thread\)' "$speedtest" --only cpu --threads 1 --rounds 2
quick '^Scene .* fast quality' "$speedtest" --only build,cpu,device --layout bvh4,cwbvh --quality fast,high
quick 'bvh4 on the device \(not compared' "$speedtest" --only device --layout bvh4 --device 0
quick_tiled 'the fastest in this run' "$speedtest" --quality all
quick_tiled '^Device +none: .*without OpenCL' "$speedtest-no-opencl"
for flag in --tune --loads --overhead --stats --list-devices --only=device; do
    expect 2 'built without OpenCL' "$speedtest-no-opencl" "$room" --quick $flag
done

# The longest Summary: a tuning by which occlusion has another layout and other values of the settings.
awk -F '\t' 'NR == 1; NR == 2 {
    n = split("intersect BVH4 best  occluded CWBVH best  occluded CWBVH TBVH_GROUP_SIZE=128 " \
              "intersect BVH4 SIMD_AABBTEST=0  occluded CWBVH SIMD_AABBTEST=1  occluded CWBVH TBVH_PRIM_STEPS=3 " \
              "intersect BVH4 USE_VLOAD_VSTORE=0  occluded CWBVH USE_VLOAD_VSTORE=1", w, " ")
    for (i = 1; i < n; i += 3) print $1 FS $2 FS $3 FS $4 FS $5 FS w[i] FS w[i + 1] FS w[i + 2]
}' "$work/tuned.txt" >"$work/split.txt"
quick_tiled "bvh4 on the device but cwbvh for occlusion \(the tuner's" \
    env TINY_OCL_TUNING_FILE="$work/split.txt" "$speedtest"

# Long names and paths are wrapped, and in the Summary shortened, but stay whole in the JSON.
long=$work/$(printf 'é%.0s' $(seq 110))
mkdir "$long" && cp "$room" "$long/${long##*/}.bin"
expect 0 '^Device +x+\.\.\.' env FAULT=long-names TINY_OCL_TUNING_FILE="$long/tuning.txt" "$speedtest-faulty" \
    "$long/${long##*/}.bin" --quick --json --layout bvh2 --tune --png "$long/view.png" \
    --camera=-1.234567e-11,-1.234567e-11,3.123456,-1.234567e-11,-1.234567e-11,-1.234567e-11,-1.234567e-11,1,0,89.12345 \
    --define SIMD_AABBTEST=0 --define TBVH_GROUP_SIZE=64 --define TBVH_NODE_STEPS=3
python3 -c 'import sys; open(sys.argv[1], encoding="utf-8").read()' "$work/err"
verdict $? 'no character is split between two lines'
json 'r["device_name"] == "x" * 255 and r["scene"].count("\u00e9") == 220'
expect 0 '^\| +0 \| xxx' env FAULT=long-names "$speedtest-faulty" --list-devices

# ---- The Summary does not hide settings that the tuner found wrong
expect 0 '^Results .*, but the tuner rejected' env FAULT=rejected TINY_OCL_TUNING_FILE= "$speedtest-faulty" "$room" \
    --quick --layout bvh2 --tune --define SIMD_AABBTEST=0 --define TBVH_GROUP_SIZE=64 --define TBVH_NODE_STEPS=3

# ---- Wrong event times give way to the host's clock
for fault in stopped-clock slow-clock; do
    quick "^  MRay/s .*on the host's clock" env FAULT=$fault "$speedtest-faulty" --only device --layout bvh2 --stats
    json 'r["device_clock"] == "host" and "host" in r["profile"] and all(row["kernel_ms"] > 0 for row in r["device"])'
done

# ---- A setting that only some layouts have is not given as that of all
expect 0 '^\| layout .*TBVH_NODE_STEPS.*TBVH_PRIM_STEPS' "$speedtest" "$room" --quick --only device

# ---- Opt-in parts
quick '^Loads from' "$speedtest" --only loads
json '"loads" in r and "launches" not in r and "cpu" not in r'
quick_tiled '^Summary' "$speedtest" --only all --layout bvh2
json '"points" in r and "loads" not in r and "launches" not in r'
quick_tiled '^Summary' "$speedtest" --only all,overhead --layout bvh2
json '"points" in r and "loads" not in r and "launches" in r'
expect 2 'cannot open an OpenCL device' env OCL_ICD_VENDORS="$work" "$speedtest" "$room" --quick --only cpu,loads

quick '^Results +every result was right' "$speedtest" --only small-batches,forms --layout cpu,bvh2 --threads 2
json '{row["threads"] for row in r["small_batches"]} == {"pooled", "started"} and "cpu" not in r'
json '[row["form"] for row in r["device_forms"][::3]] == ["one instance", "refit", "device\x27s refit"]'

# ---- The camera turns with the scene, so a wall still fills half the picture's height and three eighths of its width
expect 0 '^Turned ' "$speedtest" "$room" --camera=0,0,12,0,0,0,0,1,0,90 --quick --json --turn --only cpu --layout cpu
json 'r["cpu"][0]["set"] == "primary" and abs(r["cpu"][0]["hit_percent"] - 18.75) < 0.5'

# ---- Building on the device
quick '^Results +every result was right' "$speedtest" --only frame,frame-scene --layout bvh2
json '[row["operation"] for row in r["frame"]] == ["build", "refit", "refit uploaded"] and len(r["frame_rays"]) == 3'
json 'all(len(r["frame_" + t]) == 2 and 0 < row["call_ms"] <= row["ms"] and row["wrong"] == 0
          for t in ("instances", "meshes", "sizes", "edits") for row in r["frame_" + t])'
json 'all(abs(row["speed_over_one_mesh"] * row["ms"] / row["one_mesh_ms"] - 1) < 0.1 for row in r["frame_meshes"])'
json '0 < r["frame_sizes"][1]["scratch_bytes"] < 200'
expect 1 'found with a refit on the device' env FAULT=no-refit "$speedtest-faulty" "$room" "$view" --quick \
    --only frame-scene --layout bvh2 --json
json '[row["wrong"] > 0 for row in r["frame"]] == [False, True, True]'

# ---- Curves, motion and scenes
quick '^  MRay/s +fur: primary ' "$speedtest" --only curves,motion,scenes --layout cpu,bvh2
json '[len({row["workload"] for row in r[t]}) for t in ("curves", "motion", "scenes")] == [3, 8, 2]'
json 'all(len(r["device_" + t]) == 3 * len({row["workload"] for row in r[t]}) for t in ("curves", "motion", "scenes"))'
json 'all(row["hit_percent"] > 5 for t in ("curves", "motion", "scenes") for row in r[t] if row["set"] == "primary")'
json 'all(row["megabytes"] > 16e-6 * row["primitives"] for row in r["curves_trees"])'
json 'all(r[t + "_hits"] for t in ("curves", "motion", "scenes")) and r["searched"] > 1000 and "cpu" not in r'
json '[row["operation"] for row in r["convert"]] == ["convert from bvh2", "convert from cpu"]'
quick '^  MRay/s +spheres: ' "$speedtest" --workload spheres,meshes --layout cpu --quality fast,high
json '[{row["workload"] for row in r[t]} for t in ("curves", "scenes")] == [{"spheres"}, {"meshes"}] and "motion" not in r'
expect 2 "--workload: 'wool' is not one of fur, diagonal" "$speedtest" --workload wool
for name in far holed; do
    expect 0 '^Results +every result was right' "$speedtest" "$work/$name.bin" --quick --layout cpu \
        --workload deform-large-5,move-large-2,meshes,nested
done
expect 0 'no primary ray hits' "$speedtest" "$room" --quick --layout cpu --camera 0,0,9,0,0,10,0,1,0,60 \
    --workload deform-small-2,meshes
# Each has a fault, a workload, and what catches the fault.
for each in 'reference fur brute' 'reference-distance diagonal double' 'reference-v spheres double' 'normal fur tbvh_get' \
    'reference deform-small-2 brute' 'time deform-large-5 double' 'reference move-large-5 brute' \
    'time move-large-2 double' 'reference nested brute' 'mesh meshes tbvh_locate' 'path nested tbvh_locate' \
    'surface meshes tbvh_get' 'empty-copy meshes convert'; do
    set -- $each
    expect 1 "WRONG RESULT .* found with $3" env FAULT="$1" "$speedtest-faulty" "$room" "$view" --quick --layout cpu \
        --workload "$2"
done
expect 1 'found with the device' env FAULT=no-times "$speedtest-faulty" "$room" "$view" --quick --layout bvh2 \
    --workload deform-small-2

# ---- Queries beyond rays
quick '^Results +every result was right' "$speedtest" --only geometry --layout cpu,bvh2 --threads 2
json 'all(row["per_second"] > 0 and row["wrong"] == 0 for row in r["geometry"] + r["device_geometry"])'
json 'all(row["speed_over_ray"] > 0 and 0.1 < row["found"] < 0.9 for row in r["geometry"] if row["query"] == "sweep")'
json 'all(row["found"] >= 1 for row in r["geometry"] + r["device_geometry"] if "hits" in row["query"])'
json '[row["megabytes"] >= 0 and row["ms"] >= 0 for row in r["winding_data"]] == [True, True] and "cpu" not in r'
for name in far holed twins pierced; do
    expect 0 '^Results +every result was right' "$speedtest" "$work/$name.bin" --quick --only geometry --layout cpu
done
expect 0 'no primary ray hits' "$speedtest" "$room" --quick --only geometry --layout cpu --camera 0,0,9,0,0,10,0,1,0,60
# Each of these faults must show in every row.
for fault in inexact lost; do
    expect 1 'WRONG RESULT' env FAULT=$fault "$speedtest-faulty" "$work/pierced.bin" "$view" --quick --only geometry \
        --layout cpu --json
    json 'all(row["wrong"] for row in r["geometry"])'
done
expect 1 'WRONG RESULT .* of sweep' env FAULT=normal "$speedtest-faulty" "$room" "$view" --quick --only geometry --layout cpu
expect 1 'WRONG RESULT' env FAULT=unwritten "$speedtest-faulty" "$room" "$view" --quick --only geometry --layout bvh2 --json
json '[row["wrong"] for row in r["device_geometry"]] == [0, 0, 1, 1, 0]'

# ---- The JSON of all those runs has had every field of the release
awk 'NR == FNR { seen[$0]; next }
     /^#/ || $3 == "embree" && !("peer string" in seen) { next }
     { for (i = $3 == "embree" ? 4 : 3; i <= NF; i++) if (!((($1 == "-" ? "" : $1 ".") $i " " $2) in seen)) print $1, $i }' \
    "$work/fields" "$here/release_fields.txt" >"$work/err" && [ -s "$work/fields" ] && [ ! -s "$work/err" ]
verdict $? 'no field of the release is missing'

# ---- No file calls one that calls it back. The two folders that are left out belong to the shaders' speedtest.
(cd "$here/../.." && find speedtest support -name '*.c' -o -name '*.cpp') | grep -v '^speedtest/shaders/\|^support/compute/' |
    sed "s|^\(.*\.\)[cp]*$|$speedtest-objects/\1o|" | xargs python3 "$here/link_order.py" 2>"$work/err"
verdict $? 'the objects have an order'

# ---- Validation: each fault is caught, and answers that differ but are right are not
faulty() {
    expect "$1" "$2" env FAULT="$3" "$speedtest-faulty" "$work/$4" "$view" --quick --layout cpu --only "$5" --json
}
for fault in miss farther distance u prim instance unwritten crack light shadow reference; do
    faulty 1 'WRONG RESULT' $fault room.bin cpu
done
faulty 1 'WRONG RESULT' instance tiled.bin instances
faulty 1 'WRONG RESULT' second-point room.bin points
faulty 1 'WRONG RESULT' position room.bin points
faulty 0 '^Results +every result was right' none room.bin cpu
faulty 0 'batch .*\| +1 \|$' twin twins.bin cpu
json 'max(row["differing"] for row in r["cpu"]) == 1 and r["wrong"] == 0'
expect 1 '^Results +WRONG' env FAULT=miss "$speedtest-faulty" "$tiled" "$view" --quick --layout cpu
faulty 0 '^Results +every result was right' second-point twins.bin points

# ---- The scripts, on made-up speeds: 2 and 8 times the peers', whose geometric mean is 4
cat >"$work/sponza.json" <<'EOF'
{"format": 1, "scene": "a/sponza.ply", "wrong": 0, "processor": "A <CPU> & co", "threads": 2, "isa": "avx2",
 "device_name": "A GPU", "device_type": "GPU",
 "cpu": [{"layout": "cpu", "quality": "default", "set": "primary", "calls": "single", "speedup": 2},
         {"layout": "cpu", "quality": "default", "set": "diffuse", "calls": "single", "speedup": 8}],
 "device": [{"layout": "bvh2", "quality": "high", "set": "primary", "speed": 10180, "chosen": "tuner"},
            {"layout": "bvh2", "quality": "high", "set": "diffuse", "speed": 14240, "chosen": "tuner"},
            {"layout": "bvh4", "quality": "high", "set": "diffuse", "speed": 99999}],
 "motion": [{"workload": "a", "layout": "cpu", "quality": "default", "set": "primary", "speedup": 2},
            {"workload": "a", "layout": "cpu", "quality": "default", "set": "diffuse", "speedup": 8}],
 "scenes_trees": [{"workload": "b", "embree_form": "c", "layout": "cpu", "quality": "default", "memory_over_embree": 0.5}],
 "device_curves": [{"workload": "d", "layout": "bvh4", "quality": "default", "set": "primary", "speed": 7}],
 "settings": [{"by_define": "TBVH_USE_PTX=0"}],
 "frame": [{"layout": "bvh2", "operation": "build", "ms": 0.76}, {"layout": "bvh2", "operation": "refit", "ms": 0.03125}],
 "frame_instances": [{"layout": "bvh2", "instances": 10000, "ms": 0.245},
                     {"layout": "bvh2", "instances": 1000000, "ms": 0.28875}]}
EOF
expect 0 'Single rays, default.*\| 4.00 \| 2.00 \| sponza primary' python3 "$tools/summary.py" "$work/sponza.json"
expect 0 'chosen layout.*\| 4.00 \| 2.00 \| sponza primary' python3 "$tools/summary.py" "$work/sponza.json"
for line in '^### A GPU, TBVH_USE_PTX=0, building' 'bvh2: build, over OptiX.*\| 2.00 \| 2.00 \| sponza' \
    'bvh2: refit, over OptiX.*\| 8.00 \|' 'bvh2: top level.*\| 4.00 \| 2.00 \| 10000 instances' \
    'Single rays, a, default.*\| 4.00 \| 2.00 \| sponza primary' 'Memory, b, default.* MEDIUM, c \| 0.50 ' \
    'd, bvh4, default, primary \| 7.00 '; do
    grep -Eq "$line" "$work/out"
    verdict $? "summary.py prints '$line'"
done
sed 's/"format": 1,/& "turned": "yes",/' "$work/sponza.json" >"$work/turned.json"
expect 0 'Single rays, default.*\| turned sponza primary' python3 "$tools/summary.py" "$work/turned.json"
! grep -Eq 'chosen layout|bvh2: build, over OptiX' "$work/out"
verdict $? "a turned scene is compared with no stored figure"
expect 0 '>14240<' python3 "$tools/chart.py" "$work/sponza.json"
python3 -c 'import sys, xml.dom.minidom as x; x.parse(sys.argv[1])' "$work/out" 2>"$work/err"
verdict $? 'the chart is well-formed XML'
expect 1 'room.obj: not the JSON' python3 "$tools/summary.py" "$work/room.obj"

echo "$passed passed, $failed failed"
[ "$failed" = 0 ]
