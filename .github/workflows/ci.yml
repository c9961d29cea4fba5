name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    container: debian:12 # what clang-format and clang-tidy accept depends on their version
    steps:
      # The release test takes old commits from git. Without git in the container, checkout would unpack an archive.
      - run: apt-get update && apt-get install -y --no-install-recommends git ca-certificates bzip2
      - uses: mamba-org/setup-micromamba@v2
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE" # the container's user does not own it
      - run: .ci/run

  portable:
    runs-on: ubuntu-latest
    container: debian:12
    env:
      WINEPREFIX: /tmp/wine # Wine refuses a home folder that another user owns
    steps:
      - uses: actions/checkout@v4
      - run: tools/setup.sh portable

  # The tests use GNU C, so this runs the programs that stand for a user's.
  msvc:
    runs-on: windows-2022
    defaults:
      run:
        shell: cmd
    steps:
      - uses: actions/checkout@v4
      - name: Include the headers from C and C++
        run: |
          call "%ProgramFiles%\Microsoft Visual Studio\2022\Enterprise\VC\Auxiliary\Build\vcvars64.bat" || exit 1
          for %%c in (cl clang-cl) do for %%l in (TC TP) do (
            %%c /nologo /O2 /W3 /%%l /I. /c tests\package\drop_in.c /Fomain.obj || exit 1
            %%c /nologo /O2 /W3 /%%l /I. /c tests\package\drop_in.c /Fopublic.obj /DPUBLIC_COPY || exit 1
            %%c /nologo /Od /W3 /%%l /I. /c tests\package\drop_in.c /Foprivate.obj /DPRIVATE_COPY || exit 1
            %%c /nologo main.obj public.obj private.obj /Fedrop_in.exe || exit 1
            drop_in.exe || exit 1
          )
      - name: Install, and build a user's project, with the OpenCL loader from vcpkg
        run: |
          call vcpkg install opencl:x64-windows || exit 1
          cmake -S . -B build/top || exit 1
          cmake --install build/top --prefix "%CD%/build/prefix" || exit 1
          cmake -S tests/package -B build/user "-DEXAMPLES=%CD:\=/%/examples" "-DWANTED=COMPONENTS;tiny_ocl" ^
            "-DCMAKE_PREFIX_PATH=%CD:\=/%/build/prefix;%VCPKG_INSTALLATION_ROOT:\=/%/installed/x64-windows" || exit 1
          cmake --build build/user --config Release || exit 1
          build\user\Release\minimal.exe | findstr /c:"triangle 1 at t = 2"

  # Apple's linker has no --wrap, which the memory and threads tests need.
  macos:
    runs-on: macos-latest
    steps:
      - uses: actions/checkout@v4
      - run: make test-plain TEST_OPENCL= ONLY='all_hits errors features files instances overlap races random small watertight'
      - run: LIBS='-framework OpenCL' tests/package/headers_test.sh clang clang++
      - run: make shared shared-ocl && python3 tests/package/binding.py build/libtiny_bvh.dylib
      - name: Install, and build a user's project
        run: |
          make install PREFIX="$PWD/build/prefix"
          cmake -S tests/package -B build/user -DEXAMPLES="$PWD/examples" -DCMAKE_PREFIX_PATH="$PWD/build/prefix"
          cmake --build build/user
          build/user/minimal | grep 'triangle 1 at t = 2'
