# Thin wrappers over the CMake presets. Pass flags to bench, compare, gpu-check and minilm in ARGS.
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(shell nproc)
export CTEST_PARALLEL_LEVEL ?= $(CMAKE_BUILD_PARALLEL_LEVEL)

# ON, OFF, or AUTO for on if nvcc is found.
JAGGED_CUDA ?= AUTO
WITH_CUDA := $(filter ON,$(JAGGED_CUDA))$(and $(filter AUTO,$(JAGGED_CUDA)),$(shell command -v nvcc))
PYTHON ?= python3
# OFF compiles the demo's library as a release, which is sooner only if ccache has that.
JAGGED_QUICK_DEMO ?= ON

# Parts of NVIDIA's wheels that only the checks need.
PIP := build/tools/pip/bin/pip
CUTLASS := build/tools/cutlass/cutlass_library/source/include
CUOBJDUMP := build/tools/cuobjdump/nvidia/cu13/bin/cuobjdump

.PHONY: demo tools build test configure-sanitize sanitize check-kernels python python-test lint bench \
  compare compare-attention compare-backward compare-variants compare-linear compare-encoder \
  compare-onnx compare-int8 compare-generate compare-serve compare-cuda offline-deps gpu-check minilm clean check-races shared package \
  compare-rerank compare-torch compare-arrow wheel check-spark check-install check-packages test-clang test-newest test-aarch64

demo:
	@scripts/install-packages library
	cmake --preset demo --log-level=WARNING -DJAGGED_QUICK_DEMO=$(JAGGED_QUICK_DEMO)
	cmake --build --preset demo
	build/demo/examples/jagged-demo

tools:
	@scripts/install-packages library onnx models tools
	cmake --preset package --log-level=WARNING
	cmake --build build/package

build:
	@scripts/install-packages library onnx models tools test
	cmake --preset release --log-level=WARNING -DJAGGED_CUDA=$(JAGGED_CUDA)
	cmake --build --preset release

test: build
	ctest --preset release

$(PIP):
	@scripts/install-packages python
	python3 -m venv build/tools/pip

$(CUTLASS): | $(PIP)
	$(PIP) install --quiet --no-deps --no-compile --target build/tools/cutlass nvidia-cutlass==4.2.0.0

$(CUOBJDUMP): | $(PIP)
	$(PIP) install --quiet --no-deps --target build/tools/cuobjdump \
	  nvidia-cuda-cuobjdump==13.2.86 nvidia-cuda-nvdisasm==13.2.86

ifneq ($(WITH_CUDA),)
configure-sanitize: $(CUTLASS)
	@scripts/install-packages library onnx models tools test emulator
	cmake --preset sanitize --log-level=WARNING -DJAGGED_CUDA=EMULATED
else
configure-sanitize:
	@scripts/install-packages library onnx models tools test
	@echo "The CUDA code is left out: its emulator needs nvcc on the PATH, and JAGGED_CUDA not OFF."
	cmake --preset sanitize --log-level=WARNING -DJAGGED_CUDA=OFF
endif

sanitize: configure-sanitize
	cmake --build --preset sanitize
	ctest --preset sanitize

check-kernels: build $(CUOBJDUMP)
	$(PYTHON) scripts/check_kernels.py --cuobjdump $(CUOBJDUMP) build/release/libjagged.a

check-races:
	@scripts/install-packages library test clang
	cmake --preset races --log-level=WARNING
	cmake --build build/races --target jagged-tests
	build/races/tests/jagged-tests

shared: tools
	@scripts/install-packages package

package: shared
	cpack --config build/package/CPackConfig.cmake -B build/package

check-install: build shared
	tests/package/check-install build/release
	tests/package/check-install build/package

check-packages: shared
	@scripts/install-packages python
	tests/package/check-other-ways build/package

test-clang:
	@scripts/install-packages library onnx models tools test clang
	cmake --preset clang --log-level=WARNING
	cmake --build build/clang
	ctest --test-dir build/clang --output-on-failure

# conda-forge lacks libbacktrace and protozero, so it takes the system's.
NEWEST := build/tools/newest
test-newest:
	@scripts/install-packages library onnx
	micromamba create --quiet --yes --prefix $(CURDIR)/$(NEWEST) --channel conda-forge gxx_linux-64 \
	  cmake ninja libhwy fmt eigen nlohmann_json gtest gmock benchmark cli11 cpp-httplib dlpack \
	  libutf8proc openssl pcre2 prometheus-cpp
	ln -sfn /usr/include/protozero $(NEWEST)/include/protozero
	$(NEWEST)/bin/cmake --preset newest --log-level=WARNING \
	  -DBACKTRACE_LIBRARY=$$(g++ -print-file-name=libbacktrace.a)
	$(NEWEST)/bin/cmake --build build/newest
	$(NEWEST)/bin/ctest --test-dir build/newest --output-on-failure

build/tools/aarch64:
	scripts/aarch64-sysroot $@

test-aarch64: build/tools/aarch64
	@scripts/install-packages library onnx aarch64
	cmake --preset aarch64 --log-level=WARNING
	cmake --build build/aarch64
	ctest --test-dir build/aarch64 --output-on-failure

.venv/.installed: requirements-dev.txt
	@scripts/install-packages python
	python3 -m venv .venv
	.venv/bin/pip install --quiet --upgrade -r requirements-dev.txt
	touch $@

# With the presets' compiler name and flags, ccache has the library already.
python: .venv/.installed
	@scripts/install-packages library python
	CXX=$${CXX:-c++} .venv/bin/pip install --quiet --no-build-isolation -Cbuild-dir=build/python \
	  -Ccmake.define.JAGGED_CUDA=$(JAGGED_CUDA) \
	  -Ccmake.define.CMAKE_CXX_COMPILER_LAUNCHER=ccache \
	  -Ccmake.define.CMAKE_CUDA_COMPILER_LAUNCHER=ccache \
	  -Ccmake.define.CMAKE_EXPORT_COMPILE_COMMANDS=ON .

python-test: build python
	.venv/bin/pytest

# Not in requirements-dev.txt, since it is large and CI does not need it.
.venv/.pyspark: .venv/.installed
	.venv/bin/pip install --quiet pyspark
	touch $@

check-spark: python .venv/.pyspark
	@scripts/install-packages java
	PYTHONPATH=$(CURDIR)/examples .venv/bin/python tests/cluster/check_spark.py

WHEEL_TOOLS := $(CURDIR)/build/tools/wheel/bin
$(WHEEL_TOOLS)/auditwheel:
	@scripts/install-packages python
	$(PYTHON) -m venv build/tools/wheel
	$(WHEEL_TOOLS)/pip install --quiet auditwheel patchelf scikit-build-core 'nanobind>=3.1,<4'

# auditwheel gives it the oldest tag that this system's glibc and libstdc++ allow.
wheel: $(WHEEL_TOOLS)/auditwheel
	@scripts/install-packages library python
	rm -rf build/unaudited build/dist
	CXX=$${CXX:-c++} $(WHEEL_TOOLS)/pip wheel --quiet --no-deps --no-build-isolation \
	  --wheel-dir build/unaudited -Cbuild-dir=build/wheel -Ccmake.define.JAGGED_CUDA=$(JAGGED_CUDA) \
	  -Ccmake.define.CMAKE_CXX_COMPILER_LAUNCHER=ccache \
	  -Ccmake.define.CMAKE_CUDA_COMPILER_LAUNCHER=ccache .
	PATH="$(WHEEL_TOOLS):$$PATH" auditwheel repair --wheel-dir build/dist build/unaudited/*.whl
	PYTHON=$(WHEEL_TOOLS)/python tests/package/check-wheel build/dist/*.whl

lint: build python configure-sanitize
	@scripts/install-packages lint
	cmake --preset demo --log-level=WARNING -DJAGGED_QUICK_DEMO=$(JAGGED_QUICK_DEMO)
	scripts/lint

bench: build
	build/release/bench/jagged-bench $(ARGS)

# One after the other, even under -j. Flags are attention's, so with flags only that runs.
compare:
	$(MAKE) -j1 compare-attention $(if $(ARGS),,compare-backward compare-variants \
	  compare-linear compare-encoder compare-onnx compare-int8 compare-generate compare-serve \
	  compare-rerank compare-torch compare-arrow)

compare-attention: build python
	.venv/bin/python bench/compare/compare.py --chart build/speed.svg $(ARGS)

compare-backward: build python
	.venv/bin/python bench/compare/compare.py --backward --only sentences passages prompts $(ARGS)

compare-variants: python
	.venv/bin/python bench/compare/compare_variants.py $(ARGS)

compare-linear: python
	.venv/bin/python bench/compare/compare_linear.py $(ARGS)

compare-torch: python
	.venv/bin/python bench/compare/compare_torch.py $(ARGS)

compare-arrow: python
	.venv/bin/python bench/compare/compare_arrow.py $(ARGS)

compare-encoder: build python
	.venv/bin/python bench/compare/compare_encoder.py $(ARGS)

compare-onnx: build python
	.venv/bin/python bench/compare/compare_onnx.py $(ARGS)

# From source, so that it is compiled for this processor.
.venv/.llama-cpp: .venv/.installed
	.venv/bin/pip install --quiet --no-binary llama-cpp-python -Ccmake.define.LLAVA_BUILD=OFF \
	  gguf llama-cpp-python
	touch $@

compare-int8: build python .venv/.llama-cpp
	.venv/bin/python bench/compare/compare_int8.py $(ARGS)

compare-generate: build python
	.venv/bin/python bench/compare/compare_generate.py $(ARGS)

compare-rerank: build python
	.venv/bin/python bench/compare/compare_rerank.py $(ARGS)

compare-serve: build .venv/.installed
	.venv/bin/python bench/compare/compare_serve.py $(ARGS)

compare-cuda: build python
	.venv/bin/python bench/compare/compare_cuda.py --chart build/speed-cuda.svg $(ARGS)

offline-deps: $(PIP)
	@scripts/install-packages library onnx models tools test
	scripts/offline-deps $(PIP)

# Installs nothing, so that it works offline.
gpu-check:
	@$(PYTHON) scripts/gpu_check.py $(ARGS)

minilm: python
	.venv/bin/python examples/minilm_attention.py $(ARGS)

clean:
	rm -rf build offline-deps
