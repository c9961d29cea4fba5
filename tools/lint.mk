# `make lint` runs all of these, and `make format` mends the format. Both take FILES='a.c b.h' to look at just those.
#   lint-format     clang-format
#   lint-includes   the direction of includes, circles and missing includes: see check_includes.py
#   lint-python     flake8, and mypy on all but the tests
#   each .c file    compiles with gcc and clang as C99 and as C++11, and passes clang-tidy
#   each .cpp file  does the same as C++11 alone, but for fcl_peer.cpp, which needs FCL; in python/, as C++17
#   each .h file    compiles alone, as an editor reads it
#   each .cl file   in src/ compiles alone, with no defines
# It needs the headers that support/compute.mk names. Without CUDA's toolkit, the two files that use it are not compiled.

.PHONY: lint lint-format lint-includes lint-python format

LINTED_FOLDERS = $(wildcard src tests speedtest support examples tools)
FILES = $(sort $(shell find $(LINTED_FOLDERS) -name '*.[ch]' -o -name '*.cpp' -o -name '*.cl' -o -name '*.py') $(SHADER_FILES))
FILES += $(wildcard python/*/*.py python/*/*.pyi python/native/*pp)
SHADER_FILES = $(wildcard $(foreach folder,examples support/compute tests/shaders,$(addprefix $(folder)/*.,$(SHADER_KINDS))))
SHADER_FILES += $(shell find src/kernels -type f ! -name '*.cl')
SHADER_KINDS = cu cuh comp shader
NATIVE_FILES = $(filter python/native/%,$(FILES))
C_FILES = $(filter-out $(NATIVE_FILES),$(filter %.c %.cpp %.h %.cl,$(FILES)))
FORMATTED_FILES = $(C_FILES) $(NATIVE_FILES) $(filter $(SHADER_FILES),$(FILES))
COMPILED_FILES = $(filter-out $(if $(CUDA),,$(CUDA_SOURCES)),$(filter %.c,$(FILES)))
PYTHON_FILES = $(filter %.py %.pyi,$(FILES))
TYPED_FILES = $(filter-out tests/% python/tests/%,$(PYTHON_FILES))
LINT_FLAGS = -I. $(COMPUTE_FLAGS) $(if $(EMBREE),-isystem $(EMBREE)/include)

# The quick checks come first, so that they fail early.
lint: $(if $(FORMATTED_FILES),lint-format) $(if $(C_FILES),lint-includes) $(if $(PYTHON_FILES),lint-python)
lint: $(patsubst %,lint-header/%,$(filter %.h,$(FILES))) $(patsubst %,lint-kernel/%,$(filter src/%.cl,$(FILES)))
lint: $(patsubst %,lint/%,$(COMPILED_FILES)) $(patsubst %,lint-cpp/%,$(filter-out tools/fcl_peer.cpp,$(filter %.cpp,$(C_FILES))))
lint: $(patsubst %,lint-native/%,$(filter %.cpp,$(NATIVE_FILES)))

lint-format:
	@clang-format --dry-run --Werror $(FORMATTED_FILES)

format:
	$(if $(FORMATTED_FILES),clang-format -i $(FORMATTED_FILES))

lint-includes:
	@python3 tools/check_includes.py $(C_FILES)

lint-python:
	@flake8 $(PYTHON_FILES)
	@$(if $(TYPED_FILES),mypy --strict --no-error-summary --cache-dir=$(BUILD)/mypy $(TYPED_FILES))

# A file that is compiled alone does not use all that it defines, nor define all that it declares.
ALONE = -fsyntax-only $(WARNINGS) -Wno-unused-function -Wno-unused-const-variable -Wno-undefined-internal

# As a module, immintrin.h is parsed once for all the library's headers, and is still visible only to those that include
# it. Elsewhere a module would hide what _POSIX_C_SOURCE turns on.
lint-header/src/bvh/%: MODULES = -fmodules -fmodules-cache-path=$(BUILD)/clang-modules

lint-header/%: | $(GUARDED_HEADERS)
	@clang -x c-header -std=c99 $(ALONE) $(MODULES) $(READ_ONCE) $(LINT_FLAGS) $*

lint-kernel/%:
	@clang -x cl -cl-std=CL1.2 -target spir64 $(ALONE) $*

# The analyser would spend minutes on the paths through the programs' nested loops, so only the library has its whole
# budget.
TIDY_FLAGS = -Xclang -analyzer-config -Xclang max-nodes=40000
lint/tests/kit/tiny_bvh.c lint/tests/kit/tiny_ocl.c: TIDY_FLAGS =

# The library goes through clang-tidy as part of tests/kit/tiny_bvh.c and tiny_ocl.c. Finding its headers in src/ first
# makes the messages name the source files and not the generated ones.
TIDY_INCLUDES = -Isrc/bvh -Isrc/ocl

# clang-tidy gives clang's own warnings too, so it stands for clang as C.
lint/%: | $(GUARDED_HEADERS)
	@echo "lint $*"
	@set -e; for compiler in 'gcc -std=c99' 'g++ -x c++ -std=c++11' 'clang++ -x c++ -std=c++11'; do \
	    $$compiler -pedantic $(WARNINGS) $(READ_ONCE) $(LINT_FLAGS) -fsyntax-only $*; \
	done
	@report=$$(clang-tidy --quiet $* -- -std=c99 -pedantic $(WARNINGS) \
	    $(TIDY_INCLUDES) $(LINT_FLAGS) $(TIDY_FLAGS) 2>&1) || { echo "$$report"; exit 1; }

# The headers that it includes are C, and are checked as C.
lint-cpp/%:
	@echo "lint $*"
	@set -e; for compiler in g++ clang++; do $$compiler -std=c++11 -pedantic $(WARNINGS) $(LINT_FLAGS) -fsyntax-only $*; done
	@report=$$(clang-tidy --quiet --header-filter='^$$' $* -- -std=c++11 $(LINT_FLAGS) 2>&1) || { echo "$$report"; exit 1; }

# `make python` compiles these with gcc and the warnings, and clang-tidy reports clang's.
lint-native/%:
	@echo "lint $*"
	@report=$$(clang-tidy --quiet --header-filter=python/native/ $* -- -std=c++17 $(WARNINGS) -I. $(TIDY_FLAGS) \
	    -isystem "$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_path("include"))')" 2>&1) || { echo "$$report"; exit 1; }
