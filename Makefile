# The headers need no build. This builds the speedtest and checks the library; nothing here installs a package.
#   make            the speedtest, as build/speedtest. EMBREE=prefix adds Embree 4 as a peer.
#   make generate   write tiny_bvh.h, traverse.cl, tiny_ocl.h and shaders/ from src/
#   make test       and the other checks: see tests/tests.mk
#   make lint       see tools/lint.mk

BUILD ?= build
CFLAGS ?= -O2
WARNINGS ?= -Wall -Wextra -Wconversion -Werror
EMBREE ?=
SYSTEM := $(if $(findstring mingw,$(CC)),Windows,$(shell uname))
OPENCL_LIBS = $(if $(filter Darwin,$(SYSTEM)),-framework OpenCL,-lOpenCL)

.PHONY: all generate check-generated clean
.DELETE_ON_ERROR:

all: speedtest

# In this order, because tiny_ocl.h embeds traverse.cl.
ROOTS = src/bvh/tiny_bvh.h src/kernels/traverse.cl src/ocl/tiny_ocl.h $(addprefix src/kernels/traverse.,cuh glsl hlsl)
AMALGAMATE = awk -f tools/translate.awk -f tools/amalgamate.awk
FILE_OF_ROOT = case $$root in *.h | *.cl) file=$${root\#\#*/} ;; *) file=shaders/$${root\#\#*/} ;; esac

# A file that has not changed keeps its date, so that nothing is rebuilt for it.
generate:
	@set -e; for root in $(ROOTS); do \
	    $(FILE_OF_ROOT); new=$$file.$$$$.new; \
	    $(AMALGAMATE) $$root > $$new || { rm $$new; exit 1; }; \
	    if cmp -s $$new $$file; then rm $$new; else mv $$new $$file; echo "wrote $$file"; fi; \
	done

check-generated:
	@for root in $(ROOTS); do \
	    $(FILE_OF_ROOT); $(AMALGAMATE) $$root | cmp -s - $$file || { echo "$$file is stale: run make generate"; exit 1; }; \
	done

clean:
	rm -rf $(BUILD)

include $(wildcard */*.mk) $(wildcard */shaders/*.mk)
