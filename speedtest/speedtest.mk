# `make speedtest` builds $(BUILD)/speedtest.
#   EMBREE=prefix   add Embree 4 as a peer
#   OPENCL=0        measure the CPU alone
#   ASSIMP=0        read .bin scenes alone, with no mesh library and no C++
#   STB=folder      compile stb_image_write.h from there, rather than link libstb

.PHONY: speedtest speedtest-always

OPENCL ?= 1
ASSIMP ?= 1
STB ?=

SPEEDTEST = $(BUILD)/speedtest$(if $(filter Windows,$(SYSTEM)),.exe)
SPEEDTEST_DIR = $(BUILD)/speedtest-objects
SPEEDTEST_SOURCES = $(filter-out support/tiny_ocl.c,$(wildcard support/*.c support/load/*.c))
SPEEDTEST_SOURCES += $(filter-out speedtest/opencl/% speedtest/shaders/%,$(wildcard speedtest/*.c speedtest/*/*.c))
SPEEDTEST_FLAGS = -std=c99 $(WARNINGS) $(CPPFLAGS) $(CFLAGS) -pthread -I. -DSPEEDTEST_CFLAGS='"$(CFLAGS)"'
SPEEDTEST_LIBS = $(LDFLAGS)

# Before Assimp, so that the C++ library that gets loaded is the prefix's, which may be newer than the system's.
ifneq ($(EMBREE),)
SPEEDTEST_FLAGS += -DSPEEDTEST_EMBREE -isystem $(EMBREE)/include
SPEEDTEST_LIBS += -L$(EMBREE)/lib -Wl,-rpath,$(abspath $(EMBREE)/lib) -lembree4
endif

ifeq ($(OPENCL),0)
SPEEDTEST_FLAGS += -DSPEEDTEST_NO_OPENCL
else
SPEEDTEST_SOURCES += support/tiny_ocl.c $(wildcard speedtest/opencl/*.c)
SPEEDTEST_LIBS += $(OPENCL_LIBS)
endif

ifeq ($(ASSIMP),0)
SPEEDTEST_FLAGS += -DSUPPORT_NO_ASSIMP
else
SPEEDTEST_LIBS += -lassimp -ltinyobjloader -lstdc++
OBJ_READER = $(SPEEDTEST_DIR)/support/load/import_obj.o
endif

ifeq ($(STB),)
SPEEDTEST_LIBS += -lstb
else
SPEEDTEST_FLAGS += -DSUPPORT_COMPILE_STB -isystem $(STB)
endif

SPEEDTEST_LIBS += $(LDLIBS) -lm -pthread
SPEEDTEST_OBJECTS = $(SPEEDTEST_SOURCES:%.c=$(SPEEDTEST_DIR)/%.o) $(OBJ_READER)

speedtest: $(SPEEDTEST)

$(SPEEDTEST): $(SPEEDTEST_OBJECTS)
	$(CC) $(CFLAGS) $^ $(SPEEDTEST_LIBS) -o $@

# The speedtest with faults put into the library's answers, for tests/programs/speedtest_test.sh.
# Each function for which those files have a __wrap_ is wrapped.
FAULT_SOURCES = $(wildcard tests/programs/speedtest*_faults.c)
$(SPEEDTEST)-faulty: $(SPEEDTEST_OBJECTS) $(FAULT_SOURCES:%.c=$(SPEEDTEST_DIR)/%.o)
	@echo "link $@"
	@$(CC) $(CFLAGS) $^ $(SPEEDTEST_LIBS) -o $@ $$(sed -n 's/.*__wrap_\([A-Za-z_]*\)(.*/-Wl,--wrap=\1/p' $(FAULT_SOURCES))

# What OPENCL=0 builds, for the same test. Only two files differ, so it shares the objects of the others.
SPEEDTEST_SWITCHED = speedtest/parts speedtest/device_parts
SPEEDTEST_WITH_OPENCL = $(patsubst %,$(SPEEDTEST_DIR)/%.o,$(SPEEDTEST_SWITCHED) speedtest/opencl/% support/tiny_ocl)
$(SPEEDTEST)-no-opencl: $(SPEEDTEST_OBJECTS)
	@echo "link $@"
	@$(CC) $(SPEEDTEST_FLAGS) -DSPEEDTEST_NO_OPENCL $(SPEEDTEST_SWITCHED:=.c) $(filter-out $(SPEEDTEST_WITH_OPENCL),$^) \
	    $(filter-out $(OPENCL_LIBS),$(SPEEDTEST_LIBS)) -o $@

# Prints the triangles of a file, for tests/programs/mesh_files_test.py.
PRINT_SCENE_SOURCES = tests/programs/print_scene.c support/scene.c support/camera.c $(wildcard support/load/*.c)
$(BUILD)/print_scene: $(PRINT_SCENE_SOURCES:%.c=$(SPEEDTEST_DIR)/%.o) $(OBJ_READER)
	@echo "link $@"
	@$(CC) $(CFLAGS) $^ $(SPEEDTEST_LIBS) -o $@

# Joins the scripts that `make test` runs and counts (tests/tests.mk), unless ONLY picks some tests.
ifeq ($(origin ONLY),undefined)
test: $(BUILD)/print_scene
test: MESH_FILES_SCRIPT = 'tests/programs/mesh_files_test.py $(BUILD)/print_scene'
suite: SCRIPTS += $(MESH_FILES_SCRIPT)
endif

$(SPEEDTEST_DIR)/%.o: %.c $(SPEEDTEST_DIR)/command
	@mkdir -p $(@D)
	@echo "compile $<"
	@$(CC) $(SPEEDTEST_FLAGS) -MMD -MP -c $< -o $@

# The C compiler's driver compiles C++ too, so that CC and CFLAGS hold for the whole program. Without type
# information, a sanitizer needs none of its C++ runtime, which that driver does not link.
$(SPEEDTEST_DIR)/%.o: %.cpp $(SPEEDTEST_DIR)/command
	@mkdir -p $(@D)
	@echo "compile $<"
	@$(CC) -std=c++11 -fno-rtti $(filter-out -std=%,$(SPEEDTEST_FLAGS)) -MMD -MP -c $< -o $@

# Its date changes only when the command does.
$(SPEEDTEST_DIR)/command: export SPEEDTEST_COMMAND = $(CC) $(SPEEDTEST_FLAGS) $(SPEEDTEST_LIBS)
$(SPEEDTEST_DIR)/command: speedtest-always
	@mkdir -p $(@D)
	@printf '%s\n' "$$SPEEDTEST_COMMAND" | cmp -s - $@ || printf '%s\n' "$$SPEEDTEST_COMMAND" > $@

-include $(SPEEDTEST_OBJECTS:.o=.d) $(wildcard $(SPEEDTEST_DIR)/tests/programs/*.d)
