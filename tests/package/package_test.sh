#!/bin/sh
# Releases the working tree, and uses the release from outside the checkout in each way that docs/installing.md gives.
out=$(mktemp -d) || exit 1
trap 'rm -rf "$out"' EXIT
. tests/kit/check.sh
unset MAKEFLAGS BUILD DESTDIR PREFIX

export CFLAGS=$no_forced_inlining

quietly() { "$@" >"$out/log" 2>&1 || { cat "$out/log" && false; }; }

mkdir "$out/repository" &&
    cp -R Makefile CMakeLists.txt LICENSE tiny_bvh.h tiny_ocl.h traverse.cl shaders examples tools \
        "$out/repository" &&
    cp -R tests/package "$out/user" &&
    cd "$out/repository" &&
    git init -q -b main && git add . &&
    git -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -q -m Release &&
    cd "$out" || exit 1

version=$(echo TBVH_VERSION_MAJOR TBVH_VERSION_MINOR TBVH_VERSION_PATCH |
    cc -E -P -include repository/tiny_bvh.h -x c - | tail -n 1 | tr ' ' .)
major=${version%%.*}
release=$out/tiny_bvh-$version
prefix=$out/prefix
export PKG_CONFIG_PATH="$prefix/share/pkgconfig"

unpacks() { quietly make -C repository dist && tar -xzf "repository/build/tiny_bvh-$version.tar.gz"; }

# Installs into a staging folder, as distributions do, and then moves the files away from the prefix that was named.
installs() {
    quietly make -C "$release" install DESTDIR="$out/staging area" PREFIX="$out/named" &&
        [ ! -e "$out/named" ] && mv "$out/staging area$out/named" "$prefix"
}

cmake_installs_the_same() {
    quietly cmake -S "$release" -B top -DCMAKE_INSTALL_PREFIX="$out/other" && quietly cmake --install top &&
        diff -r "$prefix" other
}

uninstalls() {
    touch "$prefix/include/other.h" && quietly make -C "$release" uninstall PREFIX="$prefix" &&
        [ "$(find "$prefix" -type f -o -name 'tiny*')" = "$prefix/include/other.h" ]
}

traces() { "$1" | grep -q 'triangle 1 at t = [12]'; }

# builds_with_pkg_config PACKAGE EXAMPLE
builds_with_pkg_config() {
    cc $CFLAGS "$release/examples/$2.c" $(pkg-config --cflags --libs "$1 = $version") -o "$2" && traces "./$2"
}

has_the_shaders() { diff -r "$release/shaders" "$1"; }

# Only the search for the file is tried, so no CUDA is needed.
pkg_config_finds_cuda_header() {
    echo '#include <traverse.cuh>' | cc $(pkg-config --cflags tiny_bvh) -M -MG -x c - | grep -q "$prefix/.*/traverse.cuh"
}

configure() { cmake -S user -B built -DEXAMPLES="$release/examples" "$@"; }
builds_with_cmake() { quietly configure "$@" && quietly cmake --build built && traces built/minimal; }

# is_refused MESSAGE ARGUMENTS...
is_refused() {
    message=$1
    shift
    ! configure "$@" >log 2>&1 && grep -q "$message" log
}

# exports_the_api NAME: the library has the functions that the header declares, and no other name.
exports_the_api() {
    sed -n 's/^T[A-Z]*_API [^(]*[ *]\([a-z0-9_]*\)(.*/\1/p' "$release/$1.h" | sort -u >declared &&
        nm -D --defined-only "$release/build/lib$1.so" | awk '{ print $3 }' | sort | diff declared -
}

binding_gives_the_version() {
    found=$(python3 user/binding.py "$release/build/libtiny_bvh.so") && [ "$found" = "$version" ]
}

links_to_shared_libraries() {
    grep -v _IMPLEMENTATION "$release/examples/minimal_gpu.c" >linked.c &&
        cc -I"$release" linked.c -L"$release/build" -Wl,-rpath,"$release/build" -ltiny_ocl -ltiny_bvh -o linked &&
        traces ./linked
}

no_opencl=-DCMAKE_DISABLE_FIND_PACKAGE_OpenCL

check unpacks
check installs
check cmake_installs_the_same
check builds_with_pkg_config tiny_bvh minimal
check builds_with_pkg_config tiny_ocl minimal_gpu
check has_the_shaders "$prefix/share/tiny_bvh/shaders"
check has_the_shaders "$(pkg-config --variable=shaderdir tiny_bvh)"
check pkg_config_finds_cuda_header

check builds_with_cmake -DCMAKE_PREFIX_PATH="$prefix" -DWANTED="$version;EXACT" $no_opencl=ON
check test ! -e built/minimal_gpu
check has_the_shaders built/shaders
check is_refused 'needs the OpenCL' -DWANTED='COMPONENTS;tiny_ocl'
check builds_with_cmake -DWANTED="$major;COMPONENTS;tiny_ocl" $no_opencl=OFF
check traces built/minimal_gpu
check is_refused "version: $version" -DWANTED=$major.999
check is_refused "version: $version" -DWANTED=$((major - 1)).1
check uninstalls

rm -rf built
check builds_with_cmake -DURL="file://$out/repository"
check traces built/minimal_gpu
check has_the_shaders built/shaders

check quietly make -C "$release" shared-ocl CFLAGS="-O0 $CFLAGS"
check exports_the_api tiny_bvh
check exports_the_api tiny_ocl
check binding_gives_the_version
check links_to_shared_libraries

check_summary
