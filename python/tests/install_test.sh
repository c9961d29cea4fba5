#!/bin/sh
# install_test.sh PYTHON installs the package as users do, with an interpreter that has the tools which
# `tools/setup.sh wheel` names. These builds are not optimised, as `make python` has one that is.
python=$1
out=$(mktemp -d) || exit 1
trap 'rm -rf "$out"' EXIT
. tests/kit/check.sh
export SKBUILD_CMAKE_BUILD_TYPE=None CFLAGS=-Dalways_inline=unused

quietly() { "$@" >"$out/log" 2>&1 || { cat "$out/log" && false; }; }

# pip_install FOLDER WHAT
pip_install() { quietly "$python" -m pip install --no-index --no-deps --no-build-isolation --target "$out/$1" "$2"; }

# with FOLDER ARGUMENTS runs Python with what was installed there.
with() (
    export PYTHONPATH="$out/$1"
    shift
    quietly "$python" -B "$@"
)

# The wheel is built from the source archive.
check quietly "$python" -m build --no-isolation --outdir "$out/dist"
check pip_install wheel "$out"/dist/tiny_bvh-*.whl
check with wheel -c '
import importlib.metadata as metadata, tiny_bvh, trimesh, PIL
assert metadata.version("tiny_bvh") == tiny_bvh.__version__
assert [need.split(">")[0] for need in metadata.requires("tiny_bvh")] == ["numpy"]
assert {"py.typed", "_core.pyi", "LICENSE"} <= {file.name for file in metadata.files("tiny_bvh")}'
check with wheel -m pytest python/tests --ignore python/tests/test_safety.py --ignore python/tests/test_devices.py

# pip clones the last commit and installs that checkout, here as if the machine had no OpenCL.
export SKBUILD_CMAKE_DEFINE=CMAKE_DISABLE_FIND_PACKAGE_OpenCL=ON
check pip_install git "git+file://$PWD"
check with git -c '
import pytest, tiny_bvh
triangle = [(0, 0, 1), (1, 0, 1), (0, 1, 1)]
assert tiny_bvh.devices() == [] and tiny_bvh.build(triangle).intersect((0.2, 0.2, 0), (0, 0, 1)).t == 1
pytest.raises(RuntimeError, tiny_bvh.build, triangle, device="gpu").match("built without OpenCL")'

check_summary
