#!/usr/bin/env python3
"""Compiles the kernels with Intel's and AMD's GPU compilers, and prints what each kernel needs. No GPU is used.

It fails if a kernel does not compile or spills registers where its variant does not allow that. Run it from the root of
the repository: see tools/vendors.mk.
"""

import argparse
import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Callable, Iterator, NamedTuple

LAYOUTS = {"BVH2": 1, "BVH4": 2, "CWBVH": 3}
BUILD_GROUP_SIZE = 256  # TOCLI_BUILD_GROUP_SIZE
AMD_REGISTER_BYTES = 4
HIP_GPU = "gfx1030"


class Variant(NamedTuple):
    """The macros that tiny_ocl.h would define, and the files that it would compile after traverse.cl."""

    defines: list[str]
    files: list[str]
    may_spill_on: str = ""  # a GPU that has too few registers for it


VARIANTS = {
    "single": Variant([], []),
    "instances": Variant(["TBVH_INSTANCES=1"], []),
    "callbacks": Variant(["TBVH_INSTANCES=1", "TBVH_FILTER=1", "TBVH_SHAPES=1", "TBVH_SHAPE_POINTS=1"],
                         ["tests/kit/callbacks.h", "tests/kit/callbacks.cl"]),
    "curves": Variant(["TBVH_CURVES=1"], [], "dg2"),
    "motion": Variant(["TBVH_INSTANCES=1", "TBVH_MOTION=1", "TBVH_EACH_KERNELS=1"], [], "dg2"),
    "nested": Variant(["TBVH_INSTANCES=1", "TBVH_LEVELS=4", "TBVH_MESH_MASKS=1"], [], "dg2"),
    "geometry": Variant(["TBVH_INSTANCES=1", "TBVH_NO_BATCH_KERNELS=1", "TBVH_COUNT_HITS_KERNEL=1",
                         "TBVH_WINDING_NUMBER_KERNEL=1", "TBVH_SIGNED_DISTANCE_KERNEL=1"], [], "dg2"),
    "build": Variant(["TBVH_NO_BATCH_KERNELS=1", f"TBVH_GROUP_SIZE={BUILD_GROUP_SIZE}"],
                     ["src/kernels/build/build.cl"]),
}


class Figures(NamedTuple):
    kernel: str
    instructions: int
    registers: int  # Intel gives every thread the same number, and fits a kernel into them by narrowing its SIMD.
    simd: int
    waves: int | None  # how many of AMD's waves share a SIMD unit
    stack: int  # bytes of a work-item
    spills: int  # bytes of a thread on Intel, and of a work-item on AMD


class Job(NamedTuple):
    gpu: str
    layout: str
    variant: str
    extra_options: list[str]
    toolchains: Path
    folder: Path  # gets the source and the assembly

    def options(self) -> list[str]:
        defines = [f"TBVH_LAYOUT={LAYOUTS[self.layout]}", *VARIANTS[self.variant].defines]
        return [f"-I{Path.cwd()}", *(f"-D{define}" for define in defines), *self.extra_options]


class Failure(Exception):
    """A compiler failed, or wrote something other than what is read here."""


def run(job: Job, command: list[str], **environment: str) -> None:
    try:
        result = subprocess.run(command, cwd=job.folder, env=os.environ | environment, text=True,
                                stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    except FileNotFoundError:
        raise Failure(f"{command[0]} is missing: run tools/setup.sh vendors") from None
    if result.returncode != 0:
        raise Failure(f"{shlex.join(command)}\n{result.stdout}")


def field(text: str, pattern: str) -> str:
    match = re.search(pattern, text, re.MULTILINE)
    if not match:
        raise Failure(f"the compiler's output lacks {pattern}")
    return match[1]


def number(text: str, label: str) -> int:
    return int(field(text, re.escape(label) + r"\s*(\d+)"))


def write_opencl_source(job: Job) -> str:
    files = ["src/kernels/traverse.cl", *VARIANTS[job.variant].files]
    (job.folder / "kernels.cl").write_text("".join(f'#include "{file}"\n' for file in files))
    return "kernels.cl"


def read_intel(folder: Path) -> Iterator[Figures]:
    """The compiler dumps each width that it tries, but writes a .cos file only for the one that it keeps. If a kernel
    spills, it is compiled again in another way, and the file names of that attempt have "_1" before the width."""
    for path in sorted(folder.glob("*.cos"), key=lambda path: path.name.rpartition("_entry_")[2]):
        attempt = path.with_suffix(".asm")
        if not attempt.exists():
            attempt = folder / attempt.name.replace("_1_simd", "_simd")
        binary, assembly = path.read_text(), attempt.read_text()
        yield Figures(kernel=field(assembly, r"^//\.kernel (\w+)"),
                      instructions=number(assembly, "//.instCount"),
                      registers=number(binary, "NumGRFRequired ="),
                      simd=number(binary, "LargestCompiledSIMDSize ="),
                      waves=None,
                      stack=number(binary, "PerThreadPrivateMemorySize=") if "PerThreadPrivate" in binary else 0,
                      spills=number(assembly, "//.spill size") if "//.spill size" in assembly else 0)


def read_amd(path: Path) -> Iterator[Figures]:
    """Each kernel's code is followed by comments, and the file ends with an entry of metadata for each kernel."""
    code, _, metadata = path.read_text().partition(".amdgpu_metadata")
    for entry in re.split(r"^  - (?=\.a)", metadata, flags=re.MULTILINE)[1:]:
        kernel = field(entry, r"^    \.name:\s*(\w+)")
        body, _, comments = code.partition(f"\n{kernel}:")[2].partition("; Kernel info:")
        # Scalar registers spill into lanes of the vector registers, which are counted, and not into memory.
        yield Figures(kernel=kernel,
                      instructions=len(re.findall(r"^\t[a-z]", body, re.MULTILINE)),
                      registers=number(entry, ".vgpr_count:"),
                      simd=number(entry, ".wavefront_size:"),
                      waves=number(comments, "; Occupancy:"),
                      stack=number(entry, ".private_segment_fixed_size:"),
                      spills=number(entry, ".vgpr_spill_count:") * AMD_REGISTER_BYTES)


def compile_for_intel(job: Job) -> Iterator[Figures]:
    driver = job.toolchains / "intel-gpu/usr"
    options = shlex.join(["-cl-std=CL1.2", "-DISINTEL", *job.options()])
    run(job, [f"{driver}/bin/ocloc", "compile", "-file", write_opencl_source(job), "-device", f"{job.gpu}-g10",
              "-options", options],
        LD_LIBRARY_PATH=f"{driver}/lib/x86_64-linux-gnu", IGC_ShaderDumpEnable="1", IGC_DumpToCustomDir=".")
    return read_intel(job.folder)


def compile_for_amd(job: Job) -> Iterator[Figures]:
    run(job, ["clang-19", "-cl-std=CL1.2", "-O3", "-target", "amdgcn-amd-amdhsa", f"-mcpu={job.gpu}",
              f"--rocm-device-lib-path={job.toolchains}/amd-gpu/lib/amdgcn/bitcode", "-DISAMD", *job.options(),
              "-S", write_opencl_source(job), "-o", "kernels.s"])
    return read_amd(job.folder / "kernels.s")


def compile_with_hip(job: Job) -> Iterator[Figures]:
    run(job, ["hipcc", "-std=c++11", "-O3", f"--offload-arch={HIP_GPU}", "--cuda-device-only", *job.options(),
              "-S", str(Path("tools/vendors.cu").resolve()), "-o", "kernels.s"], HIP_PLATFORM="amd")
    return read_amd(job.folder / "kernels.s")


COMPILERS: dict[str, Callable[[Job], Iterator[Figures]]] = {
    "dg2": compile_for_intel,
    "gfx1031": compile_for_amd,
    "gfx1100": compile_for_amd,
    "hip": compile_with_hip,
}


def compile_job(job: Job) -> list[Figures] | Failure:
    shutil.rmtree(job.folder, ignore_errors=True)
    job.folder.mkdir(parents=True)
    try:
        return list(COMPILERS[job.gpu](job)) or Failure("the compiler wrote no kernel")
    except Failure as failure:
        return failure


def print_row(*cells: object) -> None:
    print("{:8}{:7}{:11}{:26}{:>12}{:>11}{:>6}{:>7}{:>7}{:>8}".format(*("-" if c is None else c for c in cells)),
          flush=True)


def report(job: Job, result: list[Figures] | Failure) -> Iterator[str]:
    """Prints the job's rows, and gives its faults."""
    name = f"{job.gpu} {job.layout} {job.variant}"
    if isinstance(result, Failure):
        yield f"{name}: {result}"
        return
    for figures in result:
        print_row(job.gpu, job.layout, job.variant, *figures)
        if figures.spills and job.gpu != VARIANTS[job.variant].may_spill_on:
            yield f"{name}: {figures.kernel} spills {figures.spills} bytes"


def read_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, names in ("--gpus", list(COMPILERS)), ("--layouts", list(LAYOUTS)), ("--variants", list(VARIANTS)):
        parser.add_argument(flag, nargs="+", choices=names, default=names)
    parser.add_argument("--options", type=shlex.split, default=[], help="more options for the compilers")
    parser.add_argument("--toolchains", type=Path, required=True, help="the folder that tools/setup.sh has filled")
    parser.add_argument("--out", type=Path, required=True, help="the folder for the assembly")
    parser.add_argument("--jobs", type=int, default=1, help="how many compilers run at a time")
    return parser.parse_args()


def main() -> int:
    given = read_arguments()
    jobs = [Job(gpu, layout, variant, given.options, given.toolchains.resolve(), given.out / gpu / layout / variant)
            for gpu, layout, variant in itertools.product(given.gpus, given.layouts, given.variants)
            if gpu != "hip" or variant not in ("geometry", "build")]  # Those two are OpenCL only.
    print_row("GPU", "Layout", "Variant", "Kernel", "Instructions", "Registers", "SIMD", "Waves", "Stack", "Spills")
    with ThreadPoolExecutor(given.jobs) as pool:
        faults = [fault for job, result in zip(jobs, pool.map(compile_job, jobs)) for fault in report(job, result)]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
