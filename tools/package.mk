#   make install      the headers and the shaders, with files for pkg-config and CMake, under $(DESTDIR)$(PREFIX)
#   make uninstall    removes them
#   make dist         the last commit, as $(BUILD)/tiny_bvh-VERSION.tar.gz
#   make shared       $(BUILD)/libtiny_bvh.so (.dylib, .dll), for other languages' bindings
#   make shared-ocl   libtiny_ocl.so beside it
#   make test-package tries all of these as a user would, with the README's code and the ways to include the headers

.PHONY: install uninstall dist shared shared-ocl test-package

PREFIX ?= /usr/local

version_part = $(shell awk '$$2 == "TBVH_VERSION_$(1)" { print $$3 + 0; exit }' tiny_bvh.h)
VERSION = $(call version_part,MAJOR).$(call version_part,MINOR).$(call version_part,PATCH)

# CMakeLists.txt installs the same files. None of them holds the prefix, so the installed tree can be moved.
INSTALL_ROOT = $(DESTDIR)$(PREFIX)
FILL_IN = sed -e 's/@VERSION@/$(VERSION)/' -e 's/@OPENCL_LIBS@/$(OPENCL_LIBS)/'
IN_INCLUDE = tiny_bvh.h tiny_ocl.h
IN_SHARE = traverse.cl LICENSE
IN_SHADERS = $(addprefix shaders/traverse.,cuh glsl hlsl)
IN_PACKAGE = pkgconfig/tiny_bvh.pc pkgconfig/tiny_ocl.pc \
    $(patsubst %,cmake/tiny_bvh/tiny_bvh-%.cmake,config config-version targets)

install:
	umask 022 && mkdir -p $(patsubst %,"$(INSTALL_ROOT)/%",include share/tiny_bvh/shaders share/pkgconfig share/cmake/tiny_bvh)
	install -m 644 $(IN_INCLUDE) "$(INSTALL_ROOT)/include"
	install -m 644 $(IN_SHARE) "$(INSTALL_ROOT)/share/tiny_bvh"
	install -m 644 $(IN_SHADERS) "$(INSTALL_ROOT)/share/tiny_bvh/shaders"
	@umask 022; for file in $(IN_PACKAGE); do \
	    $(FILL_IN) tools/package/$${file##*/} > "$(INSTALL_ROOT)/share/$$file" || exit 1; \
	done

uninstall:
	rm -f $(IN_INCLUDE:%="$(INSTALL_ROOT)/include/%") $(IN_PACKAGE:%="$(INSTALL_ROOT)/share/%")
	rm -f $(patsubst %,"$(INSTALL_ROOT)/share/tiny_bvh/%",$(IN_SHARE) $(IN_SHADERS))
	@rmdir $(patsubst %,"$(INSTALL_ROOT)/share/%",tiny_bvh/shaders tiny_bvh cmake/tiny_bvh) 2>/dev/null || true

dist:
	@test -e .git || { echo "make dist needs a git checkout"; exit 1; }
	@mkdir -p $(BUILD)
	git archive --prefix=tiny_bvh-$(VERSION)/ -o $(BUILD)/tiny_bvh-$(VERSION).tar.gz HEAD

# Everything but the public functions is static, so nothing else is exported.
ifeq ($(SYSTEM),Windows)
SHARED_NAME = $(BUILD)/%.dll
SHARED_FLAGS = -shared -static-libgcc
else ifeq ($(SYSTEM),Darwin)
SHARED_NAME = $(BUILD)/lib%.dylib
SHARED_FLAGS = -dynamiclib -install_name @rpath/$(@F) -Wl,-rpath,@loader_path
else
SHARED_NAME = $(BUILD)/lib%.so
SHARED_FLAGS = -shared -fPIC -Wl,-soname,$(@F) -Wl,-rpath,'$$ORIGIN' -lm -pthread
endif
SHARED_BVH = $(patsubst %,$(SHARED_NAME),tiny_bvh)
SHARED_OCL = $(patsubst %,$(SHARED_NAME),tiny_ocl)
LINK_SHARED = $(CC) -std=c99 $(CPPFLAGS) $(CFLAGS) -x c $< -x none $(LDFLAGS) $(SHARED_FLAGS) -o $@

shared: $(SHARED_BVH)
shared-ocl: $(SHARED_OCL)

$(SHARED_BVH): tiny_bvh.h
	@mkdir -p $(@D)
	$(LINK_SHARED) -DTINY_BVH_IMPLEMENTATION

$(SHARED_OCL): tiny_ocl.h $(SHARED_BVH)
	$(LINK_SHARED) -DTINY_OCL_IMPLEMENTATION $(SHARED_BVH) $(OPENCL_LIBS)

test-package:
	@tests/run.sh 'tests/package/headers_test.sh gcc g++' 'tests/package/headers_test.sh clang clang++' tests/package/package_test.sh tests/package/readme_test.sh \
	    tests/package/traversal_test.sh tests/package/slide_test.sh
