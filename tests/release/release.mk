# `make test-release` checks that what works with each release still works with today's library. It takes the releases
# from git, so it needs a clone with the whole history, and fails without one.

.PHONY: test-release

# A new release is one more entry in this list, as VERSION:COMMIT. The test then asks for the hash of its kernels in
# src/ocl/traverse/text.h.
RELEASES = 1.0.0:4cfea695e9b323d8f75d2ff88c5463a8f6243403

RELEASED_VERSIONS = $(foreach release,$(RELEASES),$(firstword $(subst :, ,$(release))))
RELEASE_TESTS = $(RELEASED_VERSIONS:%=$(OUT)/trees_test_%)

test-release: $(RELEASED_VERSIONS:%=$(BUILD)/releases/%/tiny_bvh.h) $(RELEASE_TESTS)
	@tests/run.sh $(foreach version,$(RELEASED_VERSIONS),\
	    'tests/release/programs_test.sh $(BUILD)/releases/$(version)' \
	    '$(OUT)/trees_test_$(version) $(version) $(BUILD)/releases/$(version)/traverse.cl')

$(BUILD)/releases/%/tiny_bvh.h: tests/release/release.mk
	@tests/release/unpack.sh $* $(patsubst $*:%,%,$(filter $*:%,$(RELEASES))) $(@D)

# Only the release's folder is on the include path, so this cannot find today's header by mistake. The release's
# functions are static, so that they do not clash with today's.
$(OUT)/release/library_%.o: tests/release/old_library.c tests/release/old_library.h $(BUILD)/releases/%/tiny_bvh.h
	@mkdir -p $(@D)
	@echo "compile $< (release $*)"
	@$(CC) -std=c99 -O0 $(WARNINGS) -I$(BUILD)/releases/$* -DTINY_BVH_STATIC -DTINY_BVH_IMPLEMENTATION -c $< -o $@

$(RELEASE_TESTS): $(OUT)/trees_test_%: $(OUT)/release/library_%.o $(OUT)/release/trees_test.o $(OUT)/kit.a
	@$(COMPILE) $^ $(TEST_LIBS) -o $@
