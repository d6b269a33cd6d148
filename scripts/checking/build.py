"""One build for the tests, jagged-bench and the module, without whatever the host lacks."""

import shutil
import sys
import sysconfig
import time
from dataclasses import dataclass
from pathlib import Path

from checking.host import find_cublas_wheel
from checking.process import ROOT, run
from checking.programs import excerpt
from checking.steps import Step

MODULE_NAME = f"_core{sysconfig.get_config_var('EXT_SUFFIX')}"


@dataclass
class Products:
    folder: Path

    def __post_init__(self) -> None:
        self.tests = self.folder / "tests/jagged-tests"
        self.bench = self.folder / "bench/jagged-bench"
        self.site = self.folder / "site"
        self.module = self.site / "jagged" / MODULE_NAME


def borrow_cublas_headers(wheel: Path, folder: Path) -> Path:
    """Beside them lie other wheels' headers, which must not hide the toolkit's."""
    folder.mkdir(parents=True, exist_ok=True)
    for header in wheel.glob("include/cublas*.h"):
        shutil.copy2(header, folder)
    return folder


def configure(step: Step, folder: Path, architecture: str, log: Path, until: float) -> bool:
    """Tries with everything, then without each part that CMake misses. True if Python stayed."""
    options = {
        "CMAKE_CUDA_ARCHITECTURES": architecture,
        "Python_EXECUTABLE": sys.executable,
        "JAGGED_BUILD_PYTHON": "ON",
        "JAGGED_CUBLAS": "ON",
    }
    notes: dict[str, str] = {}
    wheel = find_cublas_wheel()
    while True:
        command: list[str | Path] = ["cmake", "--preset", "gpu-check", "-B", folder]
        command += ["-UCUBLAS_INCLUDE_DIR", *(f"-D{k}={v}" for k, v in options.items())]
        problem, lines = run(command, log, until)
        errors = "".join("\n".join(lines).partition("CMake Error")[1:])
        if not problem:
            step.note = "; ".join(notes.values())
            return options["JAGGED_BUILD_PYTHON"] == "ON"
        if "cublas" in errors.lower() and options["JAGGED_CUBLAS"] == "ON":
            if wheel and "CUBLAS_INCLUDE_DIR" not in options:
                options["CUBLAS_INCLUDE_DIR"] = str(borrow_cublas_headers(wheel, folder / "cublas"))
                notes["cuBLAS"] = "cuBLAS is from NVIDIA's wheel"
            else:
                options["JAGGED_CUBLAS"] = "OFF"
                notes["cuBLAS"] = "without cuBLAS, whose header is missing"
        elif "python/CMakeLists.txt" in errors and options["JAGGED_BUILD_PYTHON"] == "ON":
            options["JAGGED_BUILD_PYTHON"] = "OFF"
            notes["Python"] = "without the module, as Python's headers or nanobind are missing"
        else:
            step.problem = f"{problem}\n{excerpt(lines)}".strip()
            return False


def build(step: Step, products: Products, architecture: str, log: Path, until: float) -> None:
    begun = time.monotonic()
    built_module = products.folder / "python" / MODULE_NAME
    # If the build fails, later steps must not pass on an earlier one's programs.
    for product in (products.tests, products.bench, products.module, built_module):
        product.unlink(missing_ok=True)
    try:
        with_python = configure(step, products.folder, architecture, log, until)
        if step.problem:
            return
        command: list[str | Path] = ["cmake", "--build", products.folder, "--target"]
        command += ["jagged-tests", "jagged-bench", *["_core"] * with_python, "--", "-k", "0"]
        problem, lines = run(command, log, until)
        step.problem = problem and f"{problem}\n{excerpt(lines)}"
        step.pending = []
        if built_module.exists():
            shutil.copytree(ROOT / "python/jagged", products.module.parent, dirs_exist_ok=True)
            shutil.copy(built_module, products.module)
    except TimeoutError:
        step.note = "the deadline came first; the next run goes on from here"
    finally:
        step.seconds = time.monotonic() - begun
