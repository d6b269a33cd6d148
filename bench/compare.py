"""Times jagged's attention beside PyTorch's, in one process, after checking every output."""

import argparse
import ctypes
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

import jagged
from peers import Batch, Variant, peers
from report import PEERS, Result, draw_chart, format_table

# Relative to the largest output, for two float32 sums in different orders.
TOLERANCE = 1e-5
# OpenMP's threads spin for some milliseconds after a call, and would slow whatever runs next.
SETTLE_SECONDS = 0.03
# Each turn repeats a call for this long, so that every contestant runs with warm caches.
TURN_SECONDS = 0.05


def keep_freed_memory() -> None:
    """Stops glibc from unmapping what PyTorch frees, and so spares the peers their page faults."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(mmap_max, 0)


def take_turn(run: Callable[[], object]) -> float:
    """The median time of one call."""
    time.sleep(SETTLE_SECONDS)
    times: list[float] = []
    while sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def check(name: str, output: torch.Tensor, expected: torch.Tensor) -> None:
    error = float((output - expected).abs().max() / expected.abs().max())
    if not error <= TOLERANCE:
        sys.exit(f"{name} differs from jagged by {error:.1e}, so the times would mean nothing")


def fastest(peer: str, variants: Iterator[Variant], expected: torch.Tensor) -> Variant:
    """Checks every variant, and gives the one that is fastest on this machine."""
    best: tuple[float, Variant] | None = None
    for variant in variants:
        start = time.perf_counter()
        output = variant.run()
        seconds = time.perf_counter() - start
        check(f"{peer} ({variant.name})", variant.unpack(output), expected)
        if best is None or seconds < 3 * best[0]:
            seconds = min(take_turn(variant.run) for _ in range(2))
        if best is None or seconds < best[0]:
            best = (seconds, variant)
    assert best is not None
    return best[1]


def random_batch(workload: dict[str, Any]) -> Batch:
    generator = torch.Generator().manual_seed(0)

    def normal(lengths: str, heads: str) -> torch.Tensor:
        shape = (sum(workload[lengths]), workload[heads], workload["head_dim"])
        return torch.randn(shape, generator=generator)

    return Batch(
        normal("query_lengths", "heads"),
        normal("key_lengths", "kv_heads"),
        normal("key_lengths", "kv_heads"),
        workload["query_lengths"],
        workload["key_lengths"],
        workload["causal"],
    )


def compare(workload: dict[str, Any], threads: int, rounds: int, chosen: list[str]) -> Result:
    batch = random_batch(workload)
    query = jagged.JaggedTensor(batch.query, jagged.Ragged.from_lengths(batch.query_lengths))
    key = jagged.JaggedTensor(batch.key, jagged.Ragged.from_lengths(batch.key_lengths))
    value = jagged.JaggedTensor(batch.value, key.ragged())

    def ours() -> jagged.JaggedTensor:
        return jagged.scaled_dot_product_attention(query, key, value, causal=batch.causal)

    torch.set_num_threads(threads)
    result = Result(workload["name"], threads, workload["flops"], 4 * workload["elements"])
    with jagged.Context(threads=threads):
        expected = from_dlpack(ours().values())
        runs: dict[str, Callable[[], object]] = {"jagged": ours}
        for peer, variants in peers(batch).items():
            if peer not in chosen:
                result.notes[peer] = "not asked for"
                continue
            try:
                variant = fastest(peer, variants, expected)
            except RuntimeError as error:
                result.notes[peer] = f"not run: {str(error).splitlines()[0]}"
                continue
            runs[peer], result.notes[peer] = variant.run, variant.name

        times: dict[str, list[float]] = {name: [] for name in runs}
        for _ in range(rounds):
            for name, run in runs.items():
                # A peer that is far behind cannot decide a ratio, so it gets fewer turns.
                if len(times[name]) < 2 or min(times[name]) < 10 * min(times["jagged"]):
                    times[name].append(take_turn(run))
    result.seconds = {name: statistics.median(turns) for name, turns in times.items()}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__,
        epilog="Other flags go to jagged-bench, such as --lengths FILE --heads 8 --causal.",
        allow_abbrev=False,
    )
    default_bench = Path(__file__).parent.parent / "build/release/bench/jagged-bench"
    parser.add_argument(
        "--bench", type=Path, default=default_bench, help="the jagged-bench program"
    )
    parser.add_argument("--threads", type=int, nargs="+", default=[2, 1])
    parser.add_argument("--rounds", type=int, default=11, help="turns for each contestant")
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD", help="run only these")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="time only these")
    parser.add_argument("--chart", type=Path, help="draw the first thread count to this file")
    options, bench_flags = parser.parse_known_args()
    if min(options.rounds, *options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    if not options.bench.is_file():
        parser.error(f"{options.bench} does not exist; run make build")

    listing = subprocess.run(
        [options.bench, "--print-workloads", *bench_flags], stdout=subprocess.PIPE, check=False
    )
    if listing.returncode != 0:
        sys.exit(listing.returncode)
    workloads = {workload["name"]: workload for workload in json.loads(listing.stdout)}
    names = options.only or list(workloads)
    if not set(names) <= set(workloads):
        parser.error(f"--only takes {', '.join(workloads)}")
    if any(workloads[name]["flops"] == 0 for name in names):
        parser.error("every sequence is empty, so there is nothing to time")

    keep_freed_memory()
    results = []
    with torch.no_grad():
        for threads in options.threads:
            for name in names:
                print(f"timing {name} on {threads} thread(s)", file=sys.stderr)
                result = compare(workloads[name], threads, options.rounds, options.peers)
                if len(result.seconds) == 1:
                    sys.exit(f"no peer could run {name}: {result.notes}")
                print(f"  {result.speed('jagged'):.2f}x", file=sys.stderr)
                results.append(result)
    print(f"float32, PyTorch {torch.__version__}, times in ms\n\n{format_table(results)}")
    if options.chart:
        draw_chart(results[: len(names)], torch.__version__, options.chart)


if __name__ == "__main__":
    main()
