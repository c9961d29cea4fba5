# `make test-shaders` runs the tests' backends "on the device" with the files of shaders/ in place of OpenCL, and the
# Vulkan example. It needs what support/compute.mk names, and a language that cannot run fails. Where CUDA's toolkit
# is, it also compiles the CUDA programs, which needs no GPU.
#   LANGUAGES='glsl hlsl opengl cuda'   the first two run through Vulkan; the default is the first three
#   ALL=1                               every test that has such backends, and not only those that fit in CI
#   ONLY='a b'                          just a_test and b_test, or no_ray_lost with RAYS rays
# TEST, TRACERS, ALL_LAYOUTS and JOBS are as for `make test`. sources.h and device.c name more variables.
# Mesa's software devices end a shader's loops after 65,535 turns in all, so a walk through thousands of leaves may miss.

.PHONY: test-shaders shader-suite

# The slowest comes first.
LANGUAGES = hlsl glsl opengl
SHADER_OUT = $(OUT)/shaders

# main.c has the same list.
SHADER_SUITES = watertight no_ray_lost random features instances points safe_origin seals small precision far adverse
SHADER_SUITES += editing buffers files meshes surfaces per_ray nested curves motion combinations
QUICK_SHADER_SUITES = watertight no_ray_lost random features points safe_origin seals
ONLY_GIVEN = $(filter-out file,$(origin ONLY))
# OpenGL takes the same file as the GLSL on Vulkan, so its quick run is shorter.
QUICK_SUITES_OF_opengl = watertight
suites_in = $(if $(ONLY_GIVEN),$(ONLY),$(if $(ALL),$(SHADER_SUITES),$(or $(QUICK_SUITES_OF_$(1)),$(QUICK_SHADER_SUITES))))

define compile_suite
@mkdir -p $(@D)
@echo "compile $< (shaders)"
@$(COMPILE) $(WARNINGS) $(READ_ONCE) -I. -Dmain=$*_main -MMD -MP -c $< -o $@
endef

$(OUT)/suites/%.o: tests/cpu/%_test.c | $(GUARDED_HEADERS)
	$(compile_suite)

$(OUT)/suites/%.o: tests/long/%.c | $(GUARDED_HEADERS)
	$(compile_suite)

SHADER_KIT = $(filter-out $(patsubst %,$(OUT)/kit/%.o,device device_build tiny_ocl no_device),$(KIT))
SHADER_KIT += $(OUT)/kit/no_device_build.o $(SHADER_OUT)/device.o $(SHADER_OUT)/sources.o $(COMPUTE_OBJECTS)

$(OUT)/shader_tests: $(SHADER_SUITES:%=$(OUT)/suites/%.o) $(SHADER_OUT)/main.o
$(OUT)/cuda_text: $(SHADER_OUT)/cuda_text.o
$(OUT)/shader_tests $(OUT)/cuda_text: $(SHADER_KIT)
	@$(COMPILE) $^ $(filter-out -lOpenCL,$(TEST_LIBS)) $(COMPUTE_LIBS) -o $@

SHADER_COMMANDS = $(foreach language,$(LANGUAGES),'SHADER_LANGUAGE=$(language) $(OUT)/shader_tests $(call suites_in,$(language))')

# A shader with every feature is slow to compile, so the quick run tries each file of shaders/ in one layout. It has
# few rays, so Mesa's software devices save half the time if LLVM does not optimise what Mesa has already optimised.
LAYOUT_OF_hlsl = BVH2
LAYOUT_OF_opengl = CWBVH
LAYOUT_OF_cuda = BVH4
mixture_in = 'SHADER_LANGUAGE=$(1) TRACERS="$(LAYOUT_OF_$(1)) on the device" ALL_LAYOUTS=1 GALLIVM_PERF=nopt \
    TEST=every_feature_at_once $(OUT)/shader_tests combinations'

ifeq ($(ONLY_GIVEN)$(ALL),)
SHADER_COMMANDS += $(foreach language,$(filter-out glsl,$(LANGUAGES)),$(call mixture_in,$(language)))
endif

ifeq ($(ONLY_GIVEN),)
SHADER_COMMANDS += 'tests/shaders/manual_test.sh $(if $(CUDA),$(NVCC))'
ifneq ($(filter glsl,$(LANGUAGES)),)
shader-suite: $(BUILD)/minimal_vulkan
SHADER_COMMANDS += 'tests/shaders/example_test.sh $(BUILD)/minimal_vulkan $(BUILD)/minimal_vulkan.spv'
endif
ifneq ($(filter cuda,$(LANGUAGES)),)
SHADER_COMMANDS += 'tests/shaders/example_test.sh $(BUILD)/minimal_cuda'
endif
ifneq ($(CUDA),)
shader-suite: $(OUT)/cuda_text $(BUILD)/minimal_cuda
SHADER_COMMANDS += 'tests/shaders/cuda_test.sh $(NVCC) $(OUT)/cuda_text'
endif
endif

test-shaders:
	+@$(IN)plain shader-suite

shader-suite: export SHADER_CACHE = $(abspath $(BUILD))/shader-cache
shader-suite: export TRACERS ?= on the device
shader-suite: export RAYS ?= 200000
shader-suite: export FEW_SHADERS ?= $(if $(ALL)$(ONLY_GIVEN),0,1)
shader-suite: $(OUT)/shader_tests
	@mkdir -p "$$SHADER_CACHE"
	@tests/run.sh $(SHADER_COMMANDS)
