# `make lint` checks the format, runs clang-tidy, and compiles with gcc and clang as C99 and as C++11.
# `make format` mends the format. Both take FILES='a.c b.h' to look at just those.

.PHONY: lint lint-format format

FILES = $(shell find $(wildcard src tests speedtest support examples) -name '*.[ch]' -o -name '*.cl')
LINT_FLAGS = -I. -Isupport $(if $(EMBREE),-isystem $(EMBREE)/include)
LINT_UNITS = $(patsubst %,lint/%,$(filter %.c,$(FILES)))

lint: lint-format $(LINT_UNITS)

lint-format:
	@clang-format --dry-run --Werror $(FILES)

format:
	clang-format -i $(FILES)

# The analyser would otherwise spend a minute on the paths through the tests' nested loops.
lint/tests/%_test.c: TIDY_FLAGS = -Xclang -analyzer-config -Xclang max-nodes=40000

# The library is linted through tests/kit/tiny_bvh.c and tiny_ocl.c. Finding tiny_bvh.h in src/ first makes the
# messages name the source and not the generated file.
lint/%:
	@echo "lint $*"
	@set -e; for compiler in 'gcc -std=c99' 'clang -std=c99' 'g++ -x c++ -std=c++11' 'clang++ -x c++ -std=c++11'; do \
	    $$compiler -pedantic $(WARNINGS) $(LINT_FLAGS) -fsyntax-only $*; \
	done
	@report=$$(clang-tidy --quiet $* -- -std=c99 -Isrc/bvh $(LINT_FLAGS) $(TIDY_FLAGS) 2>&1) || { echo "$$report"; exit 1; }
