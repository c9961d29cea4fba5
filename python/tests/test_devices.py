"""Listing, choosing and tuning devices, and doing without."""

import subprocess

import tiny_bvh
from kit import TRIANGLE, run_python

WITHOUT_OPENCL = """
        assert tiny_bvh.devices() == [] and tiny_bvh.build(*CUBE).contains([0, 0, 0])
        try:
            tiny_bvh.build(*CUBE, device="gpu")
        except RuntimeError as error:
            print(error)
"""


def test_a_device_has_several_names():
    first = tiny_bvh.devices()[0]
    assert first.number == 0 and first.name and first.memory > 0
    for name in (first, 0, first.name.upper()):
        assert tiny_bvh.build(TRIANGLE, device=name).intersect([0.2, 0.2, 0], [0, 0, 1]).t == 1


def test_without_a_driver(tmp_path):
    assert "OpenCL driver" in run_python(WITHOUT_OPENCL, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES="")


def test_without_the_library(tmp_path):
    """The loader finds a library of that name that has nothing in it."""
    subprocess.run(["cc", "-shared", "-x", "c", "/dev/null", "-o", tmp_path / "libOpenCL.so.1"], check=True)
    assert "library cannot be loaded" in run_python(WITHOUT_OPENCL, LD_LIBRARY_PATH=str(tmp_path))


def test_tuning_is_stored(tmp_path):
    """Each trial compiles a kernel, so all but one setting are fixed, in one layout."""
    table = run_python("""
        from tiny_bvh import _core, _devices, _tree
        _tree.DEVICE_LAYOUTS = [_core.Layout.bvh2]
        for name, value in dict(TBVH_GROUP_SIZE=64, TBVH_NODE_STEPS=3, SIMD_AABBTEST=0, TBVH_USE_PTX=0).items():
            _devices.open_device("opencl").override(name, value)
        tree, rays = tiny_bvh.build(soup(100) + MAP, device="opencl"), random_rays((2000,))
        before = tree.intersect(rays[0] + MAP, rays[1])
        tuning = tree.tune(rays[0] + MAP, rays[1])
        same(tree.intersect(rays[0] + MAP, rays[1]).prim, before.prim)
        assert tuning.stored
        print(tuning.table)
        """, TINY_OCL_TUNING_FILE=str(tmp_path / "tuning.txt"))
    assert "USE_VLOAD_VSTORE" in table and "USE_VLOAD_VSTORE" in (tmp_path / "tuning.txt").read_text()
