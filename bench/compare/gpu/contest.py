"""Checks and times the contestants of one case, on a GPU."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

import gpu.attention
import gpu.bert
import gpu.decoder
import gpu.layers
import gpu.variants
from contestants import Variant
from gpu.cases import Case, RunOptions
from gpu.forms import Copied, Problem, Source
from gpu.report import COMPILED, HOPPER, NO_CAPTURE, OURS, Card, Result, describe
from gpu.worker import Announce

PROBLEMS: dict[str, Callable[[Any, Source], Problem]] = {
    "attention": gpu.attention.forward,
    "backward": gpu.attention.backward,
    "norms": gpu.layers.norm,
    "linear": gpu.layers.linear,
    "bert": gpu.bert.bert,
    "decoder": gpu.decoder.decoder,
    "variants": gpu.variants.attention,
    "maxsim": gpu.variants.maxsim,
}
TURN_SECONDS = 0.01
PRODUCT_SIZE = 8192
# Cycles per second.
FASTEST_CLOCK = 2.5e9


class CaptureFailed(Exception):
    """After it the process cannot use the GPU."""


def gpu_seconds(run: Callable[[], object], repeats: int) -> float:
    """The time of one call, among `repeats` back to back."""
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    # The GPU is busy with this one while the host prepares the first that counts.
    run()
    start.record()
    for _ in range(repeats):
        run()
    stop.record()
    stop.synchronize()
    return float(start.elapsed_time(stop)) / 1e3 / repeats


def queued_seconds(run: Callable[[], object]) -> float:
    """The GPU's time for an eager call, which the host enqueues while the GPU is kept waiting."""
    begun = time.perf_counter()
    run()
    host_seconds = time.perf_counter() - begun
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for margin in (2, 8):
        torch.cuda._sleep(int((margin * host_seconds + 1e-3) * FASTEST_CLOCK))
        start.record()
        run()
        stop.record()
        was_ahead = not start.query()
        stop.synchronize()
        if was_ahead:
            return float(start.elapsed_time(stop)) / 1e3
    raise RuntimeError("it waits for the GPU, so its kernels cannot be timed alone")


def measure_card(announce: Announce) -> Card:
    if not torch.cuda.is_available():
        raise RuntimeError(f"PyTorch {torch.__version__} finds no GPU")
    source = torch.randn(1 << 28, device="cuda")
    copy = partial(torch.empty_like(source).copy_, source)
    matrix = torch.randn(PRODUCT_SIZE, PRODUCT_SIZE, device="cuda", dtype=torch.bfloat16)
    product = partial(torch.mm, matrix, matrix.T, out=torch.empty_like(matrix))
    copy_seconds, product_seconds = (
        statistics.median(gpu_seconds(run, 10) for _ in range(9)) for run in (copy, product)
    )
    return Card(
        torch.cuda.get_device_name(),
        str(torch.__version__),
        copy_bandwidth=2 * source.nbytes / copy_seconds,
        product_rate=2 * PRODUCT_SIZE**3 / product_seconds,
    )


def check(output: torch.Tensor, problem: Problem) -> None:
    if not output.isfinite().all():
        raise RuntimeError("wrong output: some of it is unwritten or not finite")
    for start, rows in problem.expected.items():
        found = output[start : start + len(rows)].float().reshape(rows.shape)
        error = float((found - rows).norm() / rows.norm())
        if not error <= problem.tolerance:
            raise RuntimeError(f"wrong output: off by {error:.1e} on {len(rows)} rows")


@dataclass
class Entry:
    """One form of a contestant, ready to time. `lap` runs it once on each input set."""

    key: str
    lap: Callable[[], object]
    # A graph holds only the addresses of its inputs and outputs.
    variants: tuple[Variant, ...]
    outputs: list[Any]
    # Replays in a turn; 0 if `lap` is eager.
    laps: int = 0

    def take_turn(self) -> float:
        seconds = gpu_seconds(self.lap, self.laps) if self.laps else queued_seconds(self.lap)
        return seconds / len(self.variants)


def prepare(key: str, variants: tuple[Variant, ...], problem: Problem, eagerly: bool) -> Entry:
    """Checks the form, and unless `eagerly` captures it and checks a replay."""

    def lap() -> list[Any]:
        return [variant.run() for variant in variants]

    last = variants[-1]
    check(last.unpack(lap()[-1]), problem)
    entry = Entry(key, lap, variants, [])
    if not eagerly:
        graph = torch.cuda.CUDAGraph()
        try:
            # cuDNN plans during the capture, with calls that a stricter mode forbids.
            stream = torch.cuda.current_stream()
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="relaxed"):
                entry.outputs = lap()
        except Exception as error:
            # The first error has the reason; ending the capture raises another.
            raise CaptureFailed(f"{NO_CAPTURE}: {describe(error.__context__ or error)}") from error
        entry.lap, output = graph.replay, entry.outputs[-1]
        graph.replay()
        for buffer in last.buffers(output) if isinstance(last, Copied) else [last.unpack(output)]:
            buffer.fill_(torch.nan)
        graph.replay()
        check(last.unpack(output), problem)
        entry.laps = math.ceil(TURN_SECONDS / gpu_seconds(entry.lap, 1))
    return entry


@dataclass
class Trials:
    """Finds each contestant's fastest form that is right. The result hears of every form."""

    problem: Problem
    result: Result
    # The forms that ended an earlier attempt, with the reasons.
    failed_forms: dict[str, str]
    announce: Announce

    def complain(self, name: str, key: str, reason: str) -> None:
        is_failure = name in OURS and "without cuBLAS" not in reason
        (self.result.failures if is_failure else self.result.notes).append(f"{key}: {reason}")

    def survive(self, name: str, key: str, error: Exception) -> None:
        if isinstance(error, CaptureFailed):
            raise error
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            raise error from None
        self.complain(name, key, describe(error))

    def try_form(self, name: str, variants: tuple[Variant, ...]) -> tuple[float, Entry] | None:
        key = f"{name} ({variants[0].name})"
        reason = self.failed_forms.get(key, "")
        eagerly = reason.startswith(NO_CAPTURE)
        if reason:
            self.complain(name, key, f"timed eagerly as it {reason}" if eagerly else reason)
        if reason and not eagerly:
            return None
        self.announce(key)
        try:
            entry = prepare(key, variants, self.problem, eagerly)
            seconds = min(entry.take_turn() for _ in range(2))
        except Exception as error:
            self.survive(name, key, error)
            return None
        if name not in OURS:
            self.result.notes.append(f"{key}: {seconds * 1e3:.3f} ms in its trial")
        return seconds, entry

    def fastest(self, name: str) -> Entry | None:
        if name in self.failed_forms:
            self.complain(name, name, self.failed_forms[name])
            return None
        self.announce(name)
        try:
            inputs = self.problem.input_sets
            forms = list(zip(*map(self.problem.contestants[name], inputs), strict=True))
            torch.cuda.synchronize()
        except Exception as error:
            self.survive(name, name, error)
            return None
        trials = filter(None, (self.try_form(name, variants) for variants in forms))
        return min(trials, key=lambda trial: trial[0], default=(0, None))[1]


@cache
def side_stream() -> torch.cuda.Stream:
    """The default stream cannot be captured."""
    return torch.cuda.Stream()


def takes_part(name: str, options: RunOptions) -> bool:
    if name in OURS:
        return options.ours and (name != HOPPER or torch.cuda.get_device_capability()[0] == 9)
    is_named = options.peers is None or name.startswith(tuple(options.peers))
    return is_named and (options.compiled or not name.startswith(COMPILED))


def contest(
    case: Case, options: RunOptions, failed_forms: dict[str, str], announce: Announce
) -> Result:
    if options.compiled:
        # After a few shapes it would silently run eagerly.
        torch.compiler.reset()
    with torch.no_grad(), torch.cuda.stream(side_stream()):
        cache_bytes = torch.cuda.get_device_properties(0).L2_cache_size
        source = Source(torch.Generator("cuda").manual_seed(0), torch.bfloat16, cache_bytes)
        problem = PROBLEMS[case.group](case.shape, source)
        result = Result(case.group, case.name, problem.flops, problem.useful_bytes)
        trials = Trials(problem, result, failed_forms, announce)
        names = [name for name in problem.contestants if takes_part(name, options)]
        entries = {name: entry for name in names if (entry := trials.fastest(name))}
        turns: dict[str, list[float]] = {name: [] for name in names}
        for _ in range(options.rounds):
            for name, entry in entries.items():
                announce(entry.key)
                turns[name].append(entry.take_turn())
    result.seconds = {name: statistics.median(x) if x else None for name, x in turns.items()}
    if not entries and not options.ours:
        result.failures.append("no contestant ran")
    return result
