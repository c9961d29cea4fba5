# `make examples` builds the programs of this folder in $(BUILD), and `make build/wavefront` just that one. They are
# compiled and linked as the speedtest is, share its objects, and take its switches: see speedtest/speedtest.mk.

.PHONY: examples

EXAMPLE_OBJECTS = $(BUILD)/speedtest-objects
EXAMPLE_SOURCES = examples/cli.c $(filter-out support/tiny_ocl.c,$(wildcard support/*.c support/load/*.c))
EXAMPLE_OBJ_READER = $(if $(filter 0,$(ASSIMP)),,$(EXAMPLE_OBJECTS)/support/load/import_obj.o)
EXAMPLE_SHARED = $(EXAMPLE_SOURCES:%.c=$(EXAMPLE_OBJECTS)/%.o) $(EXAMPLE_OBJ_READER)
EXAMPLES = $(addprefix $(BUILD)/,path_tracer wavefront animation crowd distance_slice spheres forest)
MINIMAL_EXAMPLES = $(BUILD)/minimal $(BUILD)/minimal_gpu
KERNEL_EXAMPLES = $(BUILD)/wavefront $(BUILD)/crowd
OPENCL_EXAMPLES = $(KERNEL_EXAMPLES) $(BUILD)/minimal_gpu
MPI_EXAMPLE = $(BUILD)/path_tracer_mpi

examples: $(filter-out $(if $(filter 0,$(OPENCL)),$(OPENCL_EXAMPLES)),$(MINIMAL_EXAMPLES) $(EXAMPLES))

$(EXAMPLES): $(BUILD)/%: $(EXAMPLE_OBJECTS)/examples/%.o $(EXAMPLE_SHARED)
	$(CC) $(CFLAGS) $(filter %.o,$^) $(SPEEDTEST_LIBS) -o $@

$(BUILD)/path_tracer $(MPI_EXAMPLE) $(BUILD)/wavefront: $(EXAMPLE_OBJECTS)/examples/render_setup.o
$(BUILD)/path_tracer $(MPI_EXAMPLE): $(EXAMPLE_OBJECTS)/examples/paths.o
$(BUILD)/wavefront $(MPI_EXAMPLE): $(EXAMPLE_OBJECTS)/examples/tiles.o
$(BUILD)/forest: $(EXAMPLE_OBJECTS)/examples/forest_land.o $(EXAMPLE_OBJECTS)/examples/forest_cub.o
$(KERNEL_EXAMPLES): %: %.cl $(EXAMPLE_OBJECTS)/examples/opencl.o $(EXAMPLE_OBJECTS)/support/tiny_ocl.o

$(KERNEL_EXAMPLES:=.cl): $(BUILD)/%: examples/%
	@mkdir -p $(@D)
	cp $< $@

# These need nothing but the headers.
$(MINIMAL_EXAMPLES) $(BUILD)/minimal_vulkan: $(BUILD)/%: examples/%.c tiny_bvh.h
	@mkdir -p $(@D)
	$(CC) -std=c99 $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -I. $< $(LDFLAGS) $(MINIMAL_LIBS) -lm -pthread -o $@

$(BUILD)/minimal_gpu: tiny_ocl.h
$(BUILD)/minimal_gpu: MINIMAL_LIBS = $(OPENCL_LIBS)

# Each of these examples holds a whole implementation. Made static, only what it calls is compiled, in half the time.
ONLY_WHAT_IS_CALLED = -DTINY_BVH_STATIC -DTINY_OCL_STATIC
$(BUILD)/minimal $(BUILD)/minimal_gpu $(BUILD)/minimal_vulkan: CPPFLAGS += $(ONLY_WHAT_IS_CALLED) $(NO_FORCED_INLINING)
$(BUILD)/minimal_cuda: NVCC_FLAGS += $(ONLY_WHAT_IS_CALLED)

# `make examples` leaves these two out: one needs libvulkan-dev and glslang-tools, and the other nvcc.
$(BUILD)/minimal_vulkan: $(BUILD)/minimal_vulkan.spv
$(BUILD)/minimal_vulkan: MINIMAL_LIBS = -lvulkan

$(BUILD)/minimal_vulkan.spv: examples/minimal_vulkan.comp shaders/traverse.glsl
	@mkdir -p $(@D)
	glslangValidator --quiet -V -Ishaders $< -o $@

$(BUILD)/minimal_cuda: examples/minimal_cuda.cu shaders/traverse.cuh tiny_bvh.h
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_FLAGS) -I. -Ishaders $< -o $@

# It leaves this one out too, which needs libopenmpi-dev or another MPI. MPICC only tells the flags, so that CC compiles
# the whole program. MPI's C++ bindings are not used.
MPICC ?= mpicc
HAS_MPI := $(shell command -v $(MPICC))
MPI_COMMAND = $(if $(HAS_MPI),$(shell $(MPICC) -show),$(error $(MPICC) is missing: install libopenmpi-dev or set MPICC))
MPI_FLAGS = $(patsubst -I%,-isystem %,$(filter -I%,$(MPI_COMMAND))) -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX
MPI_LIBS = $(filter-out -I%,$(wordlist 2,$(words $(MPI_COMMAND)),$(MPI_COMMAND)))

$(MPI_EXAMPLE): $(EXAMPLE_OBJECTS)/examples/path_tracer_mpi.o $(EXAMPLE_SHARED)
	$(CC) $(CFLAGS) $^ $(SPEEDTEST_LIBS) $(MPI_LIBS) -o $@

$(EXAMPLE_OBJECTS)/examples/path_tracer_mpi.o: examples/path_tracer_mpi.c $(EXAMPLE_OBJECTS)/command
	@mkdir -p $(@D)
	@echo "compile $<"
	@$(CC) $(SPEEDTEST_FLAGS) $(MPI_FLAGS) -MMD -MP -c $< -o $@

lint/examples/path_tracer_mpi.c: LINT_FLAGS += $(MPI_FLAGS)

# Joins the scripts that `make test` runs and counts (tests/tests.mk), unless ONLY picks some tests. That for MPI
# runs where MPI is installed, as it is by `tools/setup.sh test`.
ifeq ($(origin ONLY),undefined)
test: examples $(if $(HAS_MPI),$(MPI_EXAMPLE))
test: EXAMPLES_SCRIPT = 'tests/programs/examples_test.sh $(BUILD)' $(if $(HAS_MPI),'tests/programs/mpi_test.sh $(BUILD)')
suite: SCRIPTS += $(EXAMPLES_SCRIPT)
endif

-include $(wildcard $(EXAMPLE_OBJECTS)/examples/*.d)
