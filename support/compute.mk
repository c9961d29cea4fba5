# The runner of compute shaders, for tests/shaders/shaders.mk and the shaders' speedtest. On Debian it needs
# libvulkan-dev, libegl-dev and libgl-dev to be built, and glslang-tools and the drivers to be run.
#   CUDA=folder   CUDA's toolkit. The default is that of the nvcc on PATH, if it has NVRTC, and CUDA= leaves it out.

NVCC := $(if $(CUDA),$(CUDA)/bin/)nvcc

# The nvcc on PATH may be a script that calls the real one, so it is asked where it lies. The script's own folder comes
# second, for a toolkit that is spread over /usr.
ifeq ($(origin CUDA),undefined)
NVCC_FOLDERS := $(shell nvcc --dryrun -E -x cu /dev/null 2>&1 | sed -n 's/^.. _HERE_=//p') $(dir $(shell command -v nvcc))
CUDA := $(patsubst %/include/nvrtc.h,%,$(abspath $(firstword $(wildcard $(NVCC_FOLDERS:%=%/../include/nvrtc.h)))))
endif

NVCC_FLAGS ?= $(filter -O%,$(CFLAGS)) -Werror all-warnings

CUDA_SOURCES = support/compute/cuda.c support/compute/cubin.c
COMPUTE_SOURCES = $(filter-out $(if $(CUDA),,$(CUDA_SOURCES)),$(wildcard support/compute/*.c))
COMPUTE_DIR = $(BUILD)/compute-objects$(if $(CUDA),-cuda)
COMPUTE_OBJECTS = $(COMPUTE_SOURCES:support/compute/%.c=$(COMPUTE_DIR)/%.o)
COMPUTE_FLAGS = $(if $(CUDA),-DCOMPUTE_WITH_CUDA -isystem $(CUDA)/include)
NVRTC_LIBS = -L$(CUDA)/lib64 -Wl,-rpath,$(CUDA)/lib64 -lnvrtc -ldl
COMPUTE_LIBS = -lvulkan -lEGL $(if $(CUDA),$(NVRTC_LIBS))

$(COMPUTE_DIR)/%.o: support/compute/%.c
	@mkdir -p $(@D)
	@echo "compile $<"
	@$(CC) -std=c99 $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -I. $(COMPUTE_FLAGS) -MMD -MP -c $< -o $@

-include $(wildcard $(COMPUTE_DIR)/*.d)
