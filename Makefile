# The front door. Everything that it installs or builds goes into build/.

MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
PYTHON ?= python3
PREFIX ?= /usr/local

DEPS := build/deps
INSTALLER := $(DEPS)/installer/bin/python tools/deps.py
CMAKE := $(DEPS)/build/bin/cmake

.PHONY: build install serve test test-gpu fuzz lint format deps lock clean configure
# CMake builds the Python module only if the tests' Python is there before it.
.NOTPARALLEL:

build: configure
	$(CMAKE) --build build --target octavo

install: build
	$(CMAKE) --install build --prefix $(PREFIX)

serve: build
	build/bin/octavo serve $(MODEL) $(ARGS)

test: $(DEPS)/quantizers.done $(DEPS)/openmpi.done $(DEPS)/mpich.done $(DEPS)/ray.done $(DEPS)/browser.done configure
	$(CMAKE) --build build
	$(DEPS)/build/bin/ctest --test-dir build --output-on-failure
	$(DEPS)/test/bin/python -m pytest $(ARGS)

test-gpu: configure $(DEPS)/test.done
	$(CMAKE) --build build --target octavo
	tests/gpu_check.sh build $(DEPS)/test/bin/python $(ARGS)

fuzz: deps $(DEPS)/lint.done $(DEPS)/test.done
	$(CMAKE) --preset fuzz --log-level=WARNING
	$(CMAKE) --build build/fuzz --target fuzzers
	OCTAVO_BUILD=build/fuzz $(DEPS)/test/bin/python tests/python/fuzzing.py $(ARGS)

lint: $(DEPS)/lint.done $(DEPS)/test.done configure
	$(DEPS)/lint/bin/python tools/lint.py

format: $(DEPS)/lint.done
	$(DEPS)/lint/bin/python tools/lint.py --format

deps: $(DEPS)/build.done $(DEPS)/sources.done

configure: deps
	$(CMAKE) --preset release --log-level=WARNING $(CMAKE_ARGS)

lock: $(DEPS)/installer.done
	for environment in build test lint openmpi mpich; do $(INSTALLER) lock $$environment || exit; done

clean:
	rm -rf build

$(DEPS)/installer.done: deps/bootstrap.txt
	$(PYTHON) -m venv --clear $(DEPS)/installer
	$(DEPS)/installer/bin/python -m pip install --quiet --disable-pip-version-check --require-hashes -r $<
	touch $@

$(DEPS)/sources.done: deps/sources.txt | $(DEPS)/installer.done
	$(INSTALLER) unpack $(DEPS)/sources
	touch $@

$(DEPS)/quantizers.done: deps/quantizers.txt $(DEPS)/test.done
	$(DEPS)/installer/bin/python -m pip --python $(DEPS)/test/bin/python install --quiet --disable-pip-version-check \
		--no-deps --require-hashes -r $<
	touch $@

$(DEPS)/ray.done $(DEPS)/browser.done: $(DEPS)/%.done: deps/%.txt $(DEPS)/test.done
	rm -rf $(DEPS)/$*
	$(DEPS)/installer/bin/python -m pip --python $(DEPS)/test/bin/python install --quiet --disable-pip-version-check \
		--no-deps --require-hashes --no-compile --target $(DEPS)/$* -r $<
	touch $@

.SECONDEXPANSION:
$(DEPS)/%.done: deps/%.txt $$(wildcard deps/%.*.lock) | $(DEPS)/installer.done
	$(INSTALLER) install $* $(DEPS)/$*
	touch $@
