"""The work on the GPU, most valuable first."""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from checking.build import Products
from checking.host import Gpu
from checking.programs import Comparison, GoogleBenchmark, GoogleTest, Pytest
from checking.steps import Suite

# The library checks every call, and expects some to fail.
SANITIZER = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]
TOOLS = {
    "memcheck": [*SANITIZER, "--tool", "memcheck"],
    # cuBLAS's kernels are slow to check, and not ours to fix.
    "racecheck": [*SANITIZER, "--tool", "racecheck", "--kernel-name", "kns=jagged"],
}
SANITIZER_SLOWDOWN = 4
KERNELS = "CudaKernels.*-*Hopper*"
HOPPER_KERNELS = "CudaKernels.*Hopper*"


def plan(products: Products, gpu: Gpu | None, limit: float) -> list[Suite]:
    """It depends on what has been built. `limit` is the seconds that one test may take."""
    has_torch = find_spec("torch") is not None

    def skip(suite: Suite, reason: str) -> None:
        suite.is_skipped, suite.note = True, reason

    def needing(product: Path, suite: Suite) -> Suite:
        if gpu is None:
            suite.problem = "there is no GPU: nvidia-smi lists none"
        elif "Hopper" in suite.name and gpu.architecture != "90":
            skip(suite, "the GPU is no Hopper")
        elif product == products.module and not product.exists():
            skip(suite, "the module has not been built")
        elif not product.exists():
            suite.problem = f"{product.name} has not been built"
        elif isinstance(suite.program, Pytest | Comparison) and not has_torch:
            skip(suite, "PyTorch is missing")
        elif suite.stage == "sanitize" and not shutil.which(SANITIZER[0]):
            skip(suite, f"{SANITIZER[0]} is not on the PATH")
        return suite

    def test(name: str, share: float, pattern: str, tool: str = "") -> Suite:
        suite = Suite(
            "sanitize" if tool else "test",
            name,
            program=GoogleTest(products.tests, pattern, TOOLS.get(tool, ())),
            share=share,
            limit=limit * (SANITIZER_SLOWDOWN if tool else 1),
            repeats="GpuLengths",
        )
        return needing(products.tests, suite)

    def pytest(name: str, share: float) -> Suite:
        files = ["cuda", "devices", "torch_operations", "torch_differentiable"]
        program = Pytest(sys.executable, *(f"tests/python/test_{name}.py" for name in files))
        suite = Suite("test", name, program=program, share=share, limit=limit)
        return needing(products.module, suite)

    def bench(name: str, share: float, pattern: str) -> Suite:
        program = GoogleBenchmark(products.bench, pattern)
        suite = Suite("bench", name, program=program, share=share, limit=limit)
        return needing(products.bench, suite)

    def compare(name: str, share: float, *flags: str) -> Suite:
        """It has no limit, since it ends a contestant that hangs by itself."""
        alone = not products.module.exists()
        program = Comparison(sys.executable, products.bench, *flags, *["--peers-only"] * alone)
        suite = Suite("bench", name, program=program, share=share, note="peers only" * alone)
        return needing(products.bench, suite)

    return [
        test("kernels", 45, KERNELS),
        test("Hopper kernels", 20, HOPPER_KERNELS),
        bench("attention alone", 20, "^attention/.*/bfloat16"),
        bench("Hopper attention alone", 15, "^hopper_attention/.*/bfloat16"),
        compare("attention", 100, "--groups", "attention"),
        compare(
            "layers and models", 90, "--groups", "norms", "linear", "bert", "decoder", "backward"
        ),
        compare("variants", 30, "--groups", "variants", "maxsim"),
        test("memcheck", 40, KERNELS, "memcheck"),
        pytest("Python", 30),
        test("C++", 60, "*Cuda*-CudaKernels.*:*Hopper*"),
        test("Hopper C++", 20, "*Hopper*-CudaKernels.*"),
        test("Hopper memcheck", 20, HOPPER_KERNELS, "memcheck"),
        test("racecheck", 40, KERNELS, "racecheck"),
        test("Hopper racecheck", 20, HOPPER_KERNELS, "racecheck"),
        compare("FlexAttention", 90, "--groups", "variants", "maxsim", "--compile"),
        compare("torch.compile", 90, "--groups", "bert", "decoder", "norms", "--compile"),
        bench("the rest alone", 30, "-^attention/.*/bfloat16|^hopper_"),
        bench("Hopper's rest alone", 15, "^hopper_(paged|attention/.*/float16)"),
    ]
