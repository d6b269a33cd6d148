"""What the host has: a GPU, offline-deps/, and cuBLAS from NVIDIA's wheel."""

import os
import re
import subprocess
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from checking.process import ROOT

DEPS = ROOT / "offline-deps"


@dataclass
class Gpu:
    name: str
    architecture: str


def find_gpu() -> Gpu | None:
    query = ["nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, timeout=30, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.match(r"(.+), (\d+)\.(\d)", listing.stdout)
    return Gpu(found[1], found[2] + found[3]) if found else None


def find_cublas_wheel() -> Path | None:
    """The folder with its include/ and lib/. PyTorch brings it along."""
    package = find_spec("nvidia")
    for folder in (package and package.submodule_search_locations) or []:
        for header in sorted(Path(folder).glob("*/include/cublasLt.h")):
            return header.parents[1]
    return None


def prepare_environment(site: Path) -> None:
    """`site` is where the Python module will be."""

    def extend(name: str, before: list[Path], after: list[Path]) -> None:
        entries = [*before, *filter(None, [os.environ.get(name)]), *after]
        os.environ[name] = os.pathsep.join(map(str, entries))

    offline = DEPS.is_dir()
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    extend("PATH", [DEPS / "python/bin"] * offline, [toolkit / "bin"])
    extend("PYTHONPATH", [site, ROOT / "scripts", *[DEPS / "python"] * offline], [])
    if wheel := find_cublas_wheel():
        extend("LD_LIBRARY_PATH", [], [wheel / "lib"])
    if offline:
        # Only with Debian's compilers would CMake look in Debian's folder for the architecture.
        extend("CMAKE_PREFIX_PATH", [DEPS / "usr", *DEPS.glob("usr/lib/*/cmake")], [])
        # Some ways of carrying a folder lose this.
        (DEPS / "python/bin/ninja").chmod(0o755)
    os.environ.update(
        JAGGED_REQUIRE_CUDA="1", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1", PYTHONUNBUFFERED="1"
    )
