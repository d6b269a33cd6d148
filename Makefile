# Thin wrappers over the CMake presets. Pass flags to bench, compare and minilm in ARGS.
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell nproc)
export CTEST_PARALLEL_LEVEL ?= $(CMAKE_BUILD_PARALLEL_LEVEL)

.PHONY: demo build test sanitize python python-test lint bench compare minilm clean

demo:
	@scripts/install-packages library
	cmake --preset demo --log-level=WARNING
	cmake --build --preset demo
	build/demo/examples/jagged-demo

build:
	@scripts/install-packages library test
	cmake --preset release --log-level=WARNING
	cmake --build --preset release

test: build
	ctest --preset release

sanitize:
	@scripts/install-packages library test
	cmake --preset sanitize --log-level=WARNING
	cmake --build --preset sanitize
	ctest --preset sanitize

.venv/.installed: requirements-dev.txt
	@scripts/install-packages python
	python3 -m venv .venv
	.venv/bin/pip install --quiet --upgrade -r requirements-dev.txt
	touch $@

python: .venv/.installed
	@scripts/install-packages library
	.venv/bin/pip install --quiet --no-build-isolation -Cbuild-dir=build/python \
	  -Ccmake.define.CMAKE_CXX_COMPILER_LAUNCHER=ccache \
	  -Ccmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON .

python-test: python
	.venv/bin/pytest

lint: build python
	@scripts/install-packages lint
	scripts/lint

bench: build
	build/release/bench/jagged-bench $(ARGS)

compare: build python
	.venv/bin/python bench/compare.py --chart build/speed.svg $(ARGS)

minilm: python
	.venv/bin/python examples/minilm_attention.py $(ARGS)

clean:
	rm -rf build
