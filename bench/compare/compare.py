"""Times jagged's attention beside PyTorch's, in one process, after checking every output."""

import ctypes
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch.utils.dlpack import from_dlpack

import jagged
from ceilings import Ceilings
from peers import Batch, Variant, peers, random_batch, with_backward
from report import HALVES, ONE_THREAD, PEERS, Result, cold, draw_chart, format_table
from workloads import Workload, make_parser, parse

# Relative to the largest output, for two float32 sums in different orders.
TOLERANCE = 1e-5
# The same, for inputs that were rounded to 16 bits.
HALF_TOLERANCE = 3e-2
# OpenMP's threads spin for some milliseconds after a call, and would slow whatever runs next.
SETTLE_SECONDS = 0.03
# Each turn repeats a call for this long, so that every contestant runs with warm caches.
TURN_SECONDS = 0.05
# Long enough that threads go to sleep, as they do between a server's requests.
PAUSE_SECONDS = 0.02
COLD_CALLS = 5
INPUTS = ("query", "key", "value")

# Gives the time of one call.
Turn = Callable[[], float]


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


def take_cold_turn(run: Callable[[], object]) -> float:
    """The median time of a call that follows a pause."""
    times: list[float] = []
    while len(times) < COLD_CALLS and sum(times) < TURN_SECONDS:
        time.sleep(PAUSE_SECONDS)
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def check(
    name: str, output: torch.Tensor, expected: torch.Tensor, tolerance: float = TOLERANCE
) -> None:
    error = float((output - expected).abs().max() / expected.abs().max())
    if not error <= tolerance:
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


def contest(batch: Batch, backward: bool) -> tuple[Variant, dict[str, Iterator[Variant]]]:
    """jagged, and each peer's variants."""
    query = jagged.JaggedTensor(batch.query, jagged.Ragged.from_lengths(batch.query_lengths))
    key = jagged.JaggedTensor(batch.key, jagged.Ragged.from_lengths(batch.key_lengths))
    value = jagged.JaggedTensor(batch.value, key.ragged())

    def attend(
        q: jagged.JaggedTensor, k: jagged.JaggedTensor, v: jagged.JaggedTensor
    ) -> jagged.JaggedTensor:
        return jagged.scaled_dot_product_attention(q, k, v, causal=batch.causal)

    if not backward:
        forward = partial(attend, query, key, value)
        return Variant("jagged", forward, lambda x: from_dlpack(x.values())), peers(batch)

    cotangent = torch.randn(batch.query.shape, generator=torch.Generator().manual_seed(1))
    of_output = jagged.JaggedTensor(cotangent, query.ragged())
    ours = Variant(
        "jagged",
        lambda: jagged.vjp(attend, query, key, value)[1](of_output),
        lambda gradients: torch.cat([from_dlpack(x.values()).flatten() for x in gradients]),
    )
    tracked = replace(batch, **{x: getattr(batch, x).detach().requires_grad_() for x in INPUTS})
    return ours, {
        peer: (with_backward(variant, tracked, cotangent) for variant in variants)
        for peer, variants in peers(tracked).items()
    }


def warm_and_cold(name: str, variant: Variant) -> dict[str, Turn]:
    return {name: partial(take_turn, variant.run), cold(name): partial(take_cold_turn, variant.run)}


def own_turns(
    batch: Batch, ours: Variant, expected: torch.Tensor, threads: int, backward: bool
) -> dict[str, Turn]:
    """jagged; and to set beside it, jagged on one thread and on 16-bit inputs."""
    turns: dict[str, Turn] = warm_and_cold("jagged", ours)
    alone = jagged.Context(threads=1)

    def on_one_thread() -> float:
        with alone:
            return take_turn(ours.run)

    if threads > 1:
        turns[ONE_THREAD] = on_one_thread
    for name in [] if backward else HALVES:
        rounded = {x: getattr(batch, x).to(getattr(torch, name)) for x in INPUTS}
        half, _ = contest(replace(batch, **rounded), backward)
        check(name, half.unpack(half.run()), expected, HALF_TOLERANCE)
        turns[name] = partial(take_turn, half.run)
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
    ours, others = contest(batch, backward)
    torch.set_num_threads(threads)
    # The way back takes five products to the forward's two, and moves twice as much.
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
                variant = fastest(peer, variants, expected)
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
    parser.add_argument("--threads", type=int, nargs="+", default=[2])
    parser.add_argument("--rounds", type=int, default=11, help="turns for each contestant")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=PEERS, help="time only these")
    parser.add_argument("--backward", action="store_true", help="time forward plus backward")
    parser.add_argument("--chart", type=Path, help="draw the first thread count to this file")
    options, workloads = parse(parser, "cpu")
    if min(options.rounds, *options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")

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
