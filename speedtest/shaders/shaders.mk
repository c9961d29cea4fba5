# `make shader-speedtest` builds $(BUILD)/shader-speedtest. It takes the speedtest's switches, but needs OpenCL, and what
# support/compute.mk names.

.PHONY: shader-speedtest

SHADER_SPEEDTEST_OBJECTS = $(patsubst %.c,$(SPEEDTEST_DIR)/%.o,$(wildcard speedtest/shaders/*.c))
SHADER_SPEEDTEST_OBJECTS += $(filter-out $(SPEEDTEST_DIR)/speedtest/main.o,$(SPEEDTEST_OBJECTS))

shader-speedtest: $(BUILD)/shader-speedtest

$(BUILD)/shader-speedtest: $(SHADER_SPEEDTEST_OBJECTS) $(COMPUTE_OBJECTS)
	@echo "link $@"
	@$(CC) $(CFLAGS) $^ $(SPEEDTEST_LIBS) $(COMPUTE_LIBS) -o $@

-include $(wildcard $(SPEEDTEST_DIR)/speedtest/shaders/*.d)
