#!/bin/sh
# Installs what is missing on Debian or Ubuntu, then builds and runs:
#   tools/setup.sh speedtest [ARGUMENTS]   the speedtest, with its own arguments
#   tools/setup.sh test [ARGUMENTS]        the tests, with arguments for make
#   tools/setup.sh portable [ARGUMENTS]    the tests for other systems, under emulators, with arguments for make
#   tools/setup.sh vendors [ARGUMENTS]     Intel's and AMD's GPU compilers on the kernels, with arguments for make
#   tools/setup.sh runtimes [ARGUMENTS]    the device tests on other OpenCL runtimes, with arguments for make
#   tools/setup.sh wheel [ARGUMENTS]       the Python package as pip installs it, with arguments for make
#   tools/setup.sh install PACKAGE...      nothing more than those of the packages that are missing
# vendors, runtimes and wheel need Debian 12 on x86-64, and micromamba. They keep what they fetch in TOOLCHAINS (build/toolchains).
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
build=${BUILD:-build}
toolchains=${TOOLCHAINS:-$build/toolchains}
case $toolchains in /*) ;; *) toolchains=$root/$toolchains ;; esac

install() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu, so nothing is installed. Their names for what is needed: $*" >&2
        return
    fi
    missing=
    for package in "$@"; do
        dpkg-query -W -f '${Status}\n' "$package" 2>/dev/null | grep -q 'ok installed' || missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    as_root=
    [ "$(id -u)" -eq 0 ] || as_root=sudo
    echo "Installing$missing" >&2
    $as_root apt-get update -qq >&2
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing >&2
}

# PoCL runs OpenCL on the CPU, for machines where no driver offers a device.
install_basics() {
    install gcc g++ libc6-dev make ocl-icd-opencl-dev opencl-c-headers clinfo \
        libassimp-dev libtinyobjloader-dev libstb-dev "$@"
    clinfo -l 2>/dev/null | grep -q Device || install pocl-opencl-icd
}

# Older releases ship the sanitizers' runtime with clang itself.
install_clang_runtime() {
    [ -e "$(clang -print-libgcc-file-name --rtlib=compiler-rt)" ] || install libclang-rt-dev
}

# unpack FOLDER PACKAGE. Installing a driver would put it in the system's list, where every program would find it.
unpack() (
    folder=$toolchains/$1
    [ ! -d "$folder" ] || exit 0
    echo "Unpacking $2 into $folder" >&2
    mkdir -p "$folder.new"
    cd "$folder.new"
    apt-get download -qq "$2" >&2
    dpkg -x "$2"_*.deb .
    rm "$2"_*.deb
    mv "$folder.new" "$folder"
)

# from_conda_forge FOLDER PACKAGE=VERSION [PACKAGE...]
from_conda_forge() {
    folder=$toolchains/$1
    ! ls "$folder/conda-meta/${2%=*}"-*.json >/dev/null 2>&1 || return 0
    if ! command -v micromamba >/dev/null; then
        echo "$2 comes from conda-forge. Install micromamba, and run this again." >&2
        exit 1
    fi
    echo "Installing $2 into $folder" >&2
    shift
    micromamba create -q -y -p "$folder" --override-channels -c conda-forge "$@" >&2
}

action=${1:-}
[ $# -eq 0 ] || shift
case $action in
speedtest)
    install_basics
    make -s -C "$root" -j "$(nproc)" BUILD="$build" speedtest >&2
    exec "$(cd "$root" && cd "$build" && pwd)/speedtest" "$@"
    ;;
test)
    install_basics clang openmpi-bin libopenmpi-dev \
        cmake python3 python3-dev pybind11-dev python3-numpy python3-pytest python3-pil python3-distributed
    install_clang_runtime
    exec make --no-print-directory -C "$root" -j "$(nproc)" JOBS="$(nproc)" BUILD="$build" test "$@"
    ;;
portable)
    install make opencl-c-headers gcc-mingw-w64-x86-64-win32 g++-mingw-w64-x86-64-win32 wine wine64 \
        gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user gcc-i686-linux-gnu libc6-dev-i386-cross \
        clang lld llvm wasi-libc libclang-rt-dev-wasm32
    command -v node >/dev/null || install nodejs
    exec make --no-print-directory -C "$root" -k JOBS="$(nproc)" BUILD="$build" test-portable "$@"
    ;;
vendors)
    install make python3 clang-19 hipcc libigc1 libigdfcl1 libigdgmm12
    unpack intel-gpu intel-opencl-icd
    from_conda_forge amd-gpu rocm-device-libs=6.4.3
    exec make --no-print-directory -C "$root" JOBS="$(nproc)" BUILD="$build" TOOLCHAINS="$toolchains" test-vendors "$@"
    ;;
runtimes)
    install_basics libclc-15 libllvmspirvlib15 libclang-cpp15 libgl1-mesa-dri
    unpack rusticl mesa-opencl-icd
    from_conda_forge intel-cpu intel-opencl-rt=2026.2
    from_conda_forge pocl pocl-cpu=7.1
    exec make --no-print-directory -C "$root" JOBS="$(nproc)" BUILD="$build" TOOLCHAINS="$toolchains" test-runtimes "$@"
    ;;
wheel)
    install_basics cmake git
    from_conda_forge python python=3.13 pip python-build scikit-build-core pybind11 numpy pytest pillow trimesh rtree
    exec make --no-print-directory -C "$root" BUILD="$build" PYTHON="$toolchains/python/bin/python" test-wheel "$@"
    ;;
install)
    install "$@"
    ;;
*)
    sed -n '2,10s/^# //p' "$0" >&2
    exit 2
    ;;
esac
