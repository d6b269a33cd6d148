"""Times jagged's attention beside PyTorch's, in one process, after checking every output."""

import statistics
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

import jagged
from attention_contest import INPUTS, set_up_contest
from ceilings import Ceilings
from contestants import Variant, check_output, fastest_variant
from peers.attention import Batch, random_batch
from report import HALVES, ONE_THREAD, PEERS, Result, cold, draw_chart, format_table
from timing import SETTLE_SECONDS, Turn, keep_freed_memory, time_cold, time_warm
from workloads import Workload, add_threads_and_rounds, make_parser, parse

# Relative to the largest output, for inputs that were rounded to 16 bits.
HALF_TOLERANCE = 3e-2


def warm_and_cold(name: str, variant: Variant) -> dict[str, Turn]:
    return {name: partial(time_warm, variant.run), cold(name): partial(time_cold, variant.run)}


def own_turns(
    batch: Batch, ours: Variant, expected: torch.Tensor, threads: int, backward: bool
) -> dict[str, Turn]:
    """jagged; and to set beside it, jagged on one thread and on 16-bit inputs."""
    turns: dict[str, Turn] = warm_and_cold("jagged", ours)
    alone = jagged.Context(threads=1)

    def on_one_thread() -> float:
        with alone:
            return time_warm(ours.run)

    if threads > 1:
        turns[ONE_THREAD] = on_one_thread
    for name in [] if backward else HALVES:
        rounded = {x: getattr(batch, x).to(getattr(torch, name)) for x in INPUTS}
        half, _ = set_up_contest(replace(batch, **rounded), backward)
        check_output(name, half.unpack(half.run()), expected, HALF_TOLERANCE)
        turns[name] = partial(time_warm, half.run)
    return turns


def compare(
    workload: Workload,
    ceilings: Ceilings,
    threads: int,
    rounds: int,
    chosen: list[str],
    backward: bool,
) -> Result:
    batch = random_batch(workload, torch.Generator().manual_seed(0), torch.float32)
    ours, others = set_up_contest(batch, backward)
    torch.set_num_threads(threads)
    # The backward pass takes five products to the forward's two, and moves twice as much.
    flops, elements = (3.5, 3) if backward else (1, 1)
    result = Result(
        workload["name"], threads, flops * workload["flops"], 4 * elements * workload["elements"]
    )
    with jagged.Context(threads=threads):
        expected = ours.unpack(ours.run())
        turns = own_turns(batch, ours, expected, threads, backward)
        for peer, variants in others.items():
            if peer not in chosen:
                result.notes[peer] = "not asked for"
                continue
            try:
                variant = fastest_variant(peer, variants, expected)
            except RuntimeError as error:
                result.notes[peer] = f"not run: {str(error).splitlines()[0]}"
                continue
            turns |= warm_and_cold(peer, variant)
            result.notes[peer] = variant.name

        times: dict[str, list[float]] = {name: [] for name in turns}
        peaks, bandwidths = [], []
        for _ in range(rounds):
            time.sleep(SETTLE_SECONDS)
            peaks.append(ceilings.fma_peak(threads))
            bandwidths.append(ceilings.read_bandwidth([getattr(batch, x) for x in INPUTS], threads))
            for name, turn in turns.items():
                # A peer that is far behind cannot decide a ratio, so it gets fewer turns.
                if len(times[name]) < 2 or min(times[name]) < 10 * min(times["jagged"]):
                    times[name].append(turn())
    result.seconds = {name: statistics.median(seconds) for name, seconds in times.items()}
    result.fma_peak, result.read_bandwidth = statistics.median(peaks), statistics.median(bandwidths)
    return result


def main() -> None:
    parser = make_parser(__doc__)
    add_threads_and_rounds(parser, rounds=11, several_thread_counts=True)
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="time only these")
    parser.add_argument("--backward", action="store_true", help="time forward plus backward")
    parser.add_argument("--chart", type=Path, help="draw the first thread count to this file")
    options, workloads = parse(parser, "cpu")

    keep_freed_memory()
    try:
        ceilings = Ceilings(options.bench)
    except OSError as error:
        sys.exit(f"cannot measure the machine's ceilings; run `make build` first: {error}")
    results = []
    with torch.set_grad_enabled(options.backward):
        for threads in options.threads:
            for workload in workloads:
                name = workload["name"]
                print(f"timing {name} on {threads} thread(s)", file=sys.stderr)
                result = compare(
                    workload, ceilings, threads, options.rounds, options.peers, options.backward
                )
                if result.seconds.keys().isdisjoint(PEERS):
                    sys.exit(f"no peer could run {name}: {result.notes}")
                print(f"  {result.speed('jagged'):.2f}x", file=sys.stderr)
                results.append(result)
    print(f"float32, PyTorch {torch.__version__}, times in ms\n\n{format_table(results)}")
    if options.chart:
        draw_chart(results[: len(workloads)], torch.__version__, options.chart)


if __name__ == "__main__":
    main()
