#   make python          the package, in $(BUILD)/python/site, with CMake and pybind11 alone. pip does not need it.
#   make test-python     its tests, which `make test` runs too. PYTEST='-k name' picks some.
#   make test-wheel      installs it with pip in each way, and tests that with NumPy 2 and trimesh: tools/setup.sh wheel

.PHONY: python test-python test-wheel

# Debian's packages are for this interpreter, which need not be the first on the path.
PYTHON ?= /usr/bin/python3
PYTHON_BUILD = $(abspath $(BUILD))/python
RUN_PYTEST = env PYTHONPATH=$(PYTHON_BUILD)/site $(PYTHON) -B -m pytest python/tests $(PYTEST)

$(PYTHON_BUILD)/Makefile:
	@cmake -S python -B $(@D) -G 'Unix Makefiles' -Wno-dev --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
	    -DCMAKE_CXX_FLAGS='$(WARNINGS)' -DCMAKE_INSTALL_MESSAGE=NEVER -DPython_EXECUTABLE=$(PYTHON) >/dev/null

python: $(PYTHON_BUILD)/Makefile
	+@$(MAKE) -s -C $(PYTHON_BUILD)
	@rm -rf $(PYTHON_BUILD)/site
	@cmake --install $(PYTHON_BUILD) --prefix $(PYTHON_BUILD)/site >/dev/null
	@cp python/tiny_bvh/*.* $(PYTHON_BUILD)/site/tiny_bvh

test-python: python
	@$(RUN_PYTEST)

test-wheel:
	@tests/run.sh 'python/tests/install_test.sh $(PYTHON)'

# Joins the scripts that `make test` runs and counts (tests/tests.mk), unless ONLY picks some tests.
ifeq ($(origin ONLY),undefined)
test: python
test: PYTHON_SCRIPT = '$(RUN_PYTEST)'
suite: SCRIPTS += $(PYTHON_SCRIPT)
endif
