# Other vendors' compilers and runtimes, none of which needs a GPU. `tools/setup.sh vendors` and `tools/setup.sh runtimes`
# put them in TOOLCHAINS, and then run these.
#   make test-vendors    compiles every kernel for Intel's and AMD's GPUs, prints its figures, and fails on a spill.
#                        Only curves, motion and nesting on Intel may spill.
#                        The assembly stays in build/vendors/. These narrow it, and OPTIONS goes to the compilers:
#                            GPUS='dg2 gfx1031 gfx1100 hip', of which the last is traverse.cuh for gfx1030
#                            LAYOUTS='BVH2 BVH4 CWBVH'
#                            VARIANTS='single instances callbacks curves motion nested build'
#   make test-runtimes   the device tests on three more OpenCL runtimes. Each is a target too:
#   make test-intel-cpu  Intel's runtime for CPUs. CL_CONFIG_USE_VECTORIZER=False makes it compile seven times as fast.
#   make test-pocl       PoCL 7
#   make test-rusticl    Mesa's rusticl, on llvmpipe. It takes over 20 minutes on two cores.
# ONLY and JOBS are as for `make test`.

RUNTIME_TARGETS = test-intel-cpu test-pocl test-rusticl
.PHONY: test-vendors test-runtimes $(RUNTIME_TARGETS)

TOOLCHAINS ?= $(BUILD)/toolchains

test-vendors:
	@python3 tools/vendors.py --toolchains $(TOOLCHAINS) --out $(BUILD)/vendors --options='$(OPTIONS)' \
	    $(if $(GPUS),--gpus $(GPUS)) $(if $(LAYOUTS),--layouts $(LAYOUTS)) $(if $(VARIANTS),--variants $(VARIANTS)) \
	    $(if $(JOBS),--jobs $(JOBS))

# The other tests run only on the CPU or on the mock driver.
TRACING_TESTS = adverse buffers editing far features files instances points precision random safe_origin seals small \
    watertight kernels ocl_driver ocl_counts winding ocl_winding
BUILDING_TESTS = ocl_build ocl_editing ocl_input ocl_small_builds ocl_top_level ocl_traps

# llvmpipe cannot build trees. It ends a kernel's loops after 65,535 turns, and Mesa 22 counts local memory twice.
test-rusticl: BUILDING_TESTS =
test-rusticl: export ONLY_UPLOADS = 1

# One after the other, as they share their programs.
test-runtimes:
	+@status=0; for target in $(RUNTIME_TARGETS); do $(MAKE) --no-print-directory $$target || status=1; done; exit $$status

$(RUNTIME_TARGETS):
	+@TOOLCHAINS=$(TOOLCHAINS) TRACERS=$${TRACERS:-device} $(IN)plain suite RUNNER='tests/runners/runtime.sh $(@:test-%=%)' \
	    ONLY='$(if $(filter file,$(origin ONLY)),$(TRACING_TESTS) $(BUILDING_TESTS),$(ONLY))'
