# Each NAME_test.c in tests/cpu/ and tests/ocl/ is a program, linked with tests/kit/. ONLY='a b' runs just a_test and
# b_test, and JOBS=N runs N programs at a time.
#   make test           under AddressSanitizer and UndefinedBehaviorSanitizer, and then the scripts
#   make test-plain     the programs without sanitizers, for a GPU machine with just a C compiler and OpenCL
#   make test-races     under ThreadSanitizer
#   make test-oclgrind  the small cases on a simulated device that reports stray accesses and races
#   make test-flushed   some cases on a device that is told to flush denormal numbers to zero
#   make test-neon      the CPU tests for AArch64, under qemu
#   make test-long      what is too slow for every run: 5,000 threaded builds, every variant of the kernels, and curves,
#                       motion and nesting in every layout on the device
#   make test-release   the releases' programs, saved trees and kernels: see tests/release/release.mk
#   make test-shaders   the tests in GLSL, HLSL and CUDA: see tests/shaders/shaders.mk
#   make fast-math      checks at more length, with gcc and clang, that -ffast-math loses no ray
#   make fuzz           each tests/fuzz/fuzz_NAME.c, or those in FUZZERS, for FUZZ_SECONDS
#   make no-ray-lost    RAYS rays at the seams of closed meshes. EMBREE=prefix counts Embree's losses too.
#   make size           time and memory of large builds, up to MILLIONS million triangles
#   make fixtures       writes the latest version's files in tests/fixtures/, which only a new version should need

.PHONY: test test-plain test-races test-oclgrind test-flushed test-neon test-long fast-math fuzz no-ray-lost size fixtures
.PHONY: suite oclgrind-each fuzz-each program always

# A configuration is a compiler and its flags. Each has a folder, in which the library is compiled once. Those
# with a sanitizer also turn on the library's assertions, while `plain` compiles it as users do.
CONFIG = asan
OUT = $(BUILD)/$(CONFIG)
SANITIZE = -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all -fno-omit-frame-pointer
ASSERTIONS = -DTBVHI_ASSERTIONS
# Forced inlining doubles the time to compile the library. Only the tests run for long enough to win that back.
NO_FORCED_INLINING = -Dalways_inline=unused -Dflatten=unused
COMPILE_asan = $(CC) -std=c99 -O1 -g1 $(ASSERTIONS) $(SANITIZE)
COMPILE_plain = $(CC) -std=c99 $(CFLAGS)
COMPILE_tsan = clang -std=c99 -O1 -g1 $(ASSERTIONS) -fsanitize=thread
COMPILE_fuzz = clang -std=c99 -O1 -g1 $(ASSERTIONS) $(NO_FORCED_INLINING) $(SANITIZE) -fsanitize=fuzzer-no-link
COMPILE_neon = aarch64-linux-gnu-gcc -std=gnu99 -O2 -static
COMPILE = $(COMPILE_$(CONFIG))
IN = $(MAKE) --no-print-directory CONFIG=

# Where the three generated files are.
HEADERS = .
TEST_OPENCL = $(if $(filter tsan fuzz neon,$(CONFIG)),,-lOpenCL)
TEST_LIBS = $(TEST_OPENCL) -lm -pthread -ldl

TEST_SOURCES = $(wildcard tests/cpu/*_test.c tests/ocl/*_test.c)
ALL_TESTS = $(sort $(patsubst %_test.c,%,$(notdir $(TEST_SOURCES))))
ONLY = $(ALL_TESTS)
WITHOUT = $(if $(TEST_OPENCL),no_device no_device_build,device device_build tiny_ocl)
KIT = $(patsubst tests/%.c,$(OUT)/%.o,$(filter-out $(WITHOUT:%=tests/kit/%.c),$(wildcard tests/kit/*.c)))

# An implementation lies outside its header's guard, so a compiler skips over all its lines again at each #include. That
# is most of the time that it takes to parse a test. READ_ONCE puts a guarded header in front of each of the two.
READ_ONCE = -iquote $(BUILD)/once
GUARDED_HEADERS = $(BUILD)/once/tiny_bvh.h $(BUILD)/once/tiny_ocl.h

# Each gets its name last, as another make may be reading it.
$(GUARDED_HEADERS):
	@mkdir -p $(@D)
	@printf '#pragma once\n#include <$(@F)>\n' >$@.$$$$ && mv $@.$$$$ $@

$(OUT)/%.o: tests/%.c | $(GUARDED_HEADERS)
	@mkdir -p $(@D)
	@echo "compile $< ($(CONFIG))"
	@$(COMPILE) $(WARNINGS) $(READ_ONCE) -I$(HEADERS) -I. $(TEST_FLAGS) -MMD -MP -c $< -o $@

# PLAIN_LIBRARY may name a folder that already has the two implementations, compiled with the same CC and CFLAGS.
ifneq ($(and $(PLAIN_LIBRARY),$(filter plain,$(CONFIG))),)
$(OUT)/kit/tiny_bvh.o $(OUT)/kit/tiny_ocl.o: $(OUT)/kit/%: $(PLAIN_LIBRARY)/%
	@mkdir -p $(@D)
	@cp $< $@
endif
$(OUT)/kit/tiny_bvh.o $(OUT)/kit/tiny_ocl.o: $(HEADERS)/tiny_bvh.h
$(OUT)/kit/tiny_ocl.o: $(HEADERS)/tiny_ocl.h

# Brute force takes most of the tests' time and touches none of the library's memory, so it is not sanitized.
$(OUT)/kit/oracle_%.o $(OUT)/kit/meshes.o: TEST_FLAGS += -O2 -fno-sanitize=all

# The kit is an archive, so that a test that compiles an implementation itself does not get a second one.
$(OUT)/kit.a: $(KIT)
	@rm -f $@
	@$(AR) rcs $@ $^

FUZZERS = $(patsubst tests/fuzz/fuzz_%.c,%,$(wildcard tests/fuzz/fuzz_*.c))

# tests/FOLDER/NAME.c becomes the program $(OUT)/NAME.
define test_program
$(OUT)/$(basename $(notdir $(1))): $(1:tests/%.c=$(OUT)/%.o) $(OUT)/kit.a
	@$$(COMPILE) $$^ $$(TEST_LIBS) -o $$@
endef
$(foreach source,$(TEST_SOURCES) $(wildcard tests/long/*.c tests/fuzz/fuzz_*.c),$(eval $(call test_program,$(source))))

$(OUT)/memory_test: TEST_LIBS += -Wl,--wrap=malloc
$(OUT)/threads_test: TEST_LIBS += -Wl,--wrap=pthread_create,--wrap=pthread_join
$(OUT)/fuzz_%: TEST_LIBS += -fsanitize=fuzzer
$(OUT)/fuzz_tuning: TEST_LIBS += -lOpenCL

-include $(wildcard $(OUT)/*/*.d)

export JOBS

# The scripts take longest, so they start first.
suite: $(ONLY:%=$(OUT)/%_test)
	@tests/run.sh $(SCRIPTS) $(ONLY:%='$(RUNNER) $(OUT)/%_test')

ifeq ($(origin ONLY),file)
test: SCRIPTS = 'tests/cpu/compilers_test.sh $(BUILD)' 'tests/cpu/compilers_test.sh $(BUILD) fast-math'
test: SCRIPTS += tests/ocl/kernel_variants_test.sh 'tests/programs/speedtest_test.sh $(BUILD)/speedtest'
test: SCRIPTS += tests/tools/check_includes_test.sh
test: $(BUILD)/speedtest $(BUILD)/speedtest-faulty $(BUILD)/speedtest-no-opencl
endif
test: suite

test-plain:
	+@$(IN)plain suite

test-races:
	+@$(IN)tsan suite ONLY=races

test-neon:
	+@$(IN)neon suite RUNNER=qemu-aarch64 ONLY='$(filter-out ocl_% kernels,$(ONLY))'

test-long:
	+@BUILDS=5000 ALL_SWITCHES=1 $(IN)plain suite ONLY='threads kernels'
	+@ALL_LAYOUTS=1 TRACERS=device $(IN)plain suite ONLY='combinations curves meshes motion nested per_ray surfaces ocl_counts winding'

# A build is slow there, so only ocl_small_builds has any: with groups of 16 in each layout, and of 256 in one. A CPU
# builds in groups of one, and its trees must be the same.
test-oclgrind:
	+@ONLY_UPLOADS=1 $(IN)plain oclgrind-each
OCLGRIND = tests/runners/oclgrind.sh

oclgrind-each: $(OUT)/ocl_small_builds_test $(OUT)/small_test
	@mkdir -p $(OUT)/trees
	@export WRITE_TREES=$(OUT)/trees TINY_OCL_DEVICE=cpu TEST=tiles; JOBS=1 tests/run.sh '$<' 'TRIANGLES=700 $<'
	@COMPARE_TREES=$(OUT)/trees tests/run.sh '$(OCLGRIND) $(OUT)/small_test' 'TRACERS=BVH2 $(OCLGRIND) $<' \
	    'OCLGRIND_MAX_WGSIZE=16 TRIANGLES=700 $(OCLGRIND) $<'

# The library takes no options for its build kernels, so those flush only on PoCL, which has a variable for that.
test-flushed:
	+@KERNEL_OPTIONS=-cl-denorms-are-zero POCL_EXTRA_BUILD_FLAGS=-cl-denorms-are-zero TRACERS=device \
	    $(IN)plain suite ONLY='far precision ocl_input'

fast-math:
	@tests/cpu/compilers_test.sh $(BUILD) fast-math all

fixtures:
	+@WRITE_FIXTURES=1 TEST=version_2 $(IN)$(CONFIG) suite ONLY=sections

FUZZ_SECONDS = 10
FUZZ_FLAGS = -seed=1 -timeout=20 -max_total_time=$(FUZZ_SECONDS)
SEEDS_load = tests/fixtures

fuzz:
	+@$(IN)fuzz fuzz-each

# What a run finds stays in the build folder, for the next run to go on from.
fuzz-each: $(FUZZERS:%=$(OUT)/fuzz_%)
	@mkdir -p $(FUZZERS:%=$(OUT)/corpus_%)
	@tests/run.sh $(foreach name,$(FUZZERS),\
	    '$(OUT)/fuzz_$(name) $(FUZZ_FLAGS) -verbosity=0 -print_final_stats=1 -artifact_prefix=$(OUT)/ $(OUT)/corpus_$(name) $(SEEDS_$(name))')

no-ray-lost size:
	+@$(IN)$(PROGRAM_CONFIG) program PROGRAM=$(subst -,_,$@)
PROGRAM_CONFIG = plain

program: $(OUT)/$(PROGRAM)
	@ALL_LAYOUTS=1 RAYS=$(RAYS) MILLIONS=$(MILLIONS) $<

# Compiled each time, as EMBREE may have changed.
$(OUT)/long/no_ray_lost.o: always
ifneq ($(EMBREE),)
$(OUT)/long/no_ray_lost.o: TEST_FLAGS += -DWITH_EMBREE -isystem $(EMBREE)/include
$(OUT)/no_ray_lost: TEST_LIBS += -L$(EMBREE)/lib -Wl,-rpath,$(abspath $(EMBREE)/lib) -lembree4
endif

include tests/release/release.mk
