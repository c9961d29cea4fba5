# `make test-portable` runs the CPU tests on other systems. It takes 10 to 20 minutes, mostly in qemu.
# Each part is a target too:
#   make test-windows   MinGW under Wine, with Win32 threads
#   make test-neon      AArch64 under qemu: see tests/tests.mk
#   make test-x87       32-bit x86 with x87 arithmetic
#   make test-sse2      32-bit x86 with SSE2
#   make test-wasm      WebAssembly under Node, without threads
# ONLY and JOBS are as for `make test`. `tools/setup.sh portable` installs the compilers and emulators first.

.PHONY: test-portable test-windows test-x87 test-sse2 test-wasm

MINGW = x86_64-w64-mingw32
WINE_OPENCL = $(wildcard /usr/lib/*/wine/x86_64-windows/opencl.dll)

# MinGW's own printf knows %zu, but gcc checks the tests' formats against Microsoft's. And its isfinite warns of a
# conversion in a branch that is not taken. headers_test.sh compiles the library with both warnings on.
COMPILE_windows = $(MINGW)-gcc -std=gnu99 -O2 -static -D__USE_MINGW_ANSI_STDIO=1 -Wno-format -Wno-float-conversion
COMPILE_x87 = i686-linux-gnu-gcc -std=gnu99 -O2 -static
COMPILE_sse2 = $(COMPILE_x87) -msse2 -mfpmath=sse
COMPILE_wasm = clang --target=wasm32-wasi -std=c99 -O2

ifeq ($(CONFIG),windows)
TEST_LIBS = -pthread
else ifeq ($(CONFIG),wasm)
TEST_LIBS = -Wl,-z,stack-size=1048576
AR = llvm-ar
endif

# cpu_suite CONFIG, TESTS TO LEAVE OUT
cpu_suite = $(IN)$(1) suite TEST_OPENCL= ONLY='$(filter-out ocl_% kernels $(2),$(ONLY))'

test-portable: test-windows test-neon test-x87 test-sse2 test-wasm

# threads_test counts calls of pthread_create, which the library does not make here. The Khronos headers are the host's.
# Wine is started alone first, as two at once cannot both make its folder.
test-windows:
	@WINEDEBUG=-all wine cmd /c exit
	+@$(call cpu_suite,windows,threads) RUNNER=tests/runners/wine.sh
	@FLAGS='-DWITH_OPENCL -idirafter /usr/include' LIBS='-static $(WINE_OPENCL)' RUNNER=tests/runners/wine.sh \
	    tests/package/headers_test.sh $(MINGW)-gcc $(MINGW)-g++

test-x87 test-sse2:
	+@$(call cpu_suite,$(@:test-%=%))

test-wasm:
	+@$(call cpu_suite,wasm,threads races) RUNNER='node --no-warnings tests/runners/wasi.js'
