"""Times jagged's linear beside PyTorch's, in one process, after checking every output."""

import argparse
import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch.utils.dlpack import from_dlpack

import jagged
from contestants import check_output
from report import markdown
from timing import keep_freed_memory, median_of_rounds, time_warm
from workloads import add_threads_and_rounds

# The inputs and outputs of each.
LAYERS = {
    "MiniLM QKV": (384, 1152),
    "MiniLM down": (1536, 384),
    "BERT up": (768, 3072),
    "2048 square": (2048, 2048),
}
# Cycling through copies of a weight that fill this much keeps each out of the caches, as the other
# layers of a large model would.
UNCACHED_BYTES = 256 << 20

Layer = Callable[[], object]
Prepare = Callable[[torch.Tensor], Layer]


@dataclass
class Case:
    layer: str
    rows: int
    cached: bool


@dataclass
class LinearResult:
    case: Case
    seconds: dict[str, float]
    strongest: str


def cases() -> list[Case]:
    kinds = [(4096, True), (8, True), (8, False)]
    return [Case(layer, rows, cached) for rows, cached in kinds for layer in LAYERS]


def torch_forms(x: torch.Tensor, bias: torch.Tensor) -> Iterator[tuple[str, Prepare]]:
    """The ways to run a layer in PyTorch. Each may first lay out its weight as it likes."""

    def plain(weight: torch.Tensor) -> Layer:
        return lambda: F.linear(x, weight, bias)

    def transposed(weight: torch.Tensor) -> Layer:
        columns = weight.T.contiguous()
        return lambda: torch.addmm(bias, x, columns)

    def onednn(weight: torch.Tensor) -> Layer:
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, len(x))
        run = torch.ops.mkldnn._linear_pointwise.default
        return lambda: run(x, packed, bias, "none", [], "")

    def mkl(weight: torch.Tensor) -> Layer:
        packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, len(x))
        run = torch.ops.mkl._mkl_linear.default
        return lambda: run(x, packed, weight, bias, len(x))

    yield "F.linear", plain
    yield "addmm, weight [K, N]", transposed
    # These two are what torch.compile makes of a frozen layer.
    if hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        yield "oneDNN, packed", onednn
    if hasattr(torch.ops.mkl, "_mkl_linear"):
        yield "MKL, packed", mkl


def compare(case: Case, threads: int, rounds: int) -> LinearResult:
    torch.manual_seed(0)
    inputs, outputs = LAYERS[case.layer]
    x, weight, bias = (
        torch.randn(case.rows, inputs),
        torch.randn(outputs, inputs),
        torch.randn(outputs),
    )
    expected = F.linear(x.double(), weight.double(), bias.double())
    own_x, own_bias = jagged.Tensor(x), jagged.Tensor(bias)

    def packed(weight: torch.Tensor) -> Layer:
        own = jagged.pack_weight(weight)
        return lambda: jagged.linear(own_x, own, own_bias)

    def unpacked(weight: torch.Tensor) -> Layer:
        own = jagged.Tensor(weight)
        return lambda: jagged.linear(own_x, own, own_bias)

    def checked(name: str, prepare: Prepare) -> Layer:
        copies = 1 if case.cached else UNCACHED_BYTES // weight.nbytes
        layers = itertools.cycle([prepare(weight.clone()) for _ in range(copies)])
        check_output(name, from_dlpack(next(layers)()), expected)
        return lambda: next(layers)()

    torch.set_num_threads(threads)
    with jagged.Context(threads=threads):
        forms = dict(torch_forms(x, bias)) | {"packed": packed, "unpacked": unpacked}
        turns = {name: partial(time_warm, checked(name, form)) for name, form in forms.items()}
        seconds = median_of_rounds(turns, rounds)
    peers = seconds.keys() - {"packed", "unpacked"}
    return LinearResult(case, seconds, min(peers, key=seconds.__getitem__))


def format_table(results: list[LinearResult]) -> str:
    heading = ["Layer", "M, K, N", "Weight", "jagged", "GFLOP/s", "Unpacked", "F.linear"]
    rows = [[*heading, "PyTorch's best", "Its form", "Speed-up"]]
    for result in results:
        case, seconds = result.case, result.seconds
        inputs, outputs = LAYERS[case.layer]
        cells = [
            case.layer,
            f"{case.rows}, {inputs}, {outputs}",
            "reused" if case.cached else "from memory",
            f"{seconds['packed'] * 1e3:.3f}",
            f"{2e-9 * case.rows * inputs * outputs / seconds['packed']:.0f}",
            *(f"{seconds[name] * 1e3:.3f}" for name in ("unpacked", "F.linear", result.strongest)),
            result.strongest,
            f"{seconds[result.strongest] / seconds['packed']:.2f}x",
        ]
        rows.append(cells)
    return markdown(rows, left=(0, 1, 2, 8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_threads_and_rounds(parser, rounds=7)
    options = parser.parse_args()

    keep_freed_memory()
    results = []
    with torch.no_grad():
        for case in cases():
            print(f"timing {case.layer} on {case.rows} rows", file=sys.stderr)
            results.append(compare(case, options.threads, options.rounds))
    print(f"float32, {options.threads} thread(s), PyTorch {torch.__version__}, times in ms\n")
    print(format_table(results))


if __name__ == "__main__":
    main()
