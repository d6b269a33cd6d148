"""Checks and times the contestants on one workload, on a GPU."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate
from typing import Any

import torch

from cuda_peers import PEER_FORMS, Forms
from cuda_report import NO_CAPTURE, OURS, Card, Result, Spoiled
from peers import Batch, Variant, random_batch
from workloads import Workload

# Of each sequence's norm. Rounding to bfloat16 gives about 3e-3.
TOLERANCE = 1e-2
SAMPLED_SEQUENCES = 8
TURN_SECONDS = 0.01
PRODUCT_SIZE = 8192
# Cycles per second.
FASTEST_CLOCK = 2.5e9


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


def measure_card() -> Card:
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


def reference(batch: Batch) -> dict[int, torch.Tensor]:
    """float32 outputs by first token, for sequences spread from the shortest to the longest."""
    members = [i for i, length in enumerate(batch.query_lengths) if length > 0]
    members.sort(key=batch.key_lengths.__getitem__)
    starts = list(accumulate(batch.query_lengths, initial=0))
    outputs = {}
    for n in range(SAMPLED_SEQUENCES):
        i = members[n * (len(members) - 1) // (SAMPLED_SEQUENCES - 1)]
        q, k, v = (x.float() for x in batch.sequences[i])
        hidden = torch.full((len(q), len(k)), batch.causal, device=q.device)
        hidden = hidden.triu(len(k) - len(q) + 1)
        heads = []
        for head in range(q.shape[1]):
            scores = q[:, head] @ k[:, head // batch.group].T * q.shape[2] ** -0.5
            weights = scores.masked_fill_(hidden, -torch.inf).softmax(-1)
            heads.append(weights @ v[:, head // batch.group])
        outputs[starts[i]] = torch.stack(heads, dim=1)
    return outputs


def check(output: torch.Tensor, expected: dict[int, torch.Tensor]) -> None:
    if not output.isfinite().all():
        raise RuntimeError("wrong output: some of it is unwritten or not finite")
    for start, rows in expected.items():
        found = output[start : start + len(rows)].float().reshape(rows.shape)
        error = float((found - rows).norm() / rows.norm())
        if not error <= TOLERANCE:
            raise RuntimeError(f"wrong output: off by {error:.1e} on {len(rows)} queries")


@dataclass
class Entry:
    """One form of a contestant, ready to time. `lap` runs it once on each input set."""

    name: str
    lap: Callable[[], object]
    # A graph holds only the addresses of its inputs and outputs.
    variants: tuple[Variant, ...]
    outputs: list[Any]
    # Replays in a turn; 0 if `lap` is eager.
    laps: int = 0

    def take_turn(self) -> float:
        seconds = gpu_seconds(self.lap, self.laps) if self.laps else queued_seconds(self.lap)
        return seconds / len(self.variants)


def describe(error: Exception) -> str:
    return (str(error).strip() or repr(error)).splitlines()[0]


def prepare(
    key: str, variants: tuple[Variant, ...], expected: dict[int, torch.Tensor], eagerly: bool
) -> Entry:
    """Checks the form, and unless `eagerly` captures it and checks a replay."""

    def lap() -> list[Any]:
        return [variant.run() for variant in variants]

    unpack = variants[-1].unpack
    check(unpack(lap()[-1]), expected)
    entry = Entry(variants[0].name, lap, variants, [])
    if not eagerly:
        graph = torch.cuda.CUDAGraph()
        try:
            # cuDNN plans during the capture, with calls that a stricter mode forbids.
            stream = torch.cuda.current_stream()
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="relaxed"):
                entry.outputs = lap()
        except Exception as error:
            # The first error has the reason; ending the capture raises another.
            cause = error.__context__ if isinstance(error.__context__, Exception) else error
            raise Spoiled(key, f"{NO_CAPTURE}: {describe(cause)}") from None
        entry.lap = graph.replay
        graph.replay()
        unpack(entry.outputs[-1]).fill_(torch.nan)
        graph.replay()
        check(unpack(entry.outputs[-1]), expected)
        entry.laps = math.ceil(TURN_SECONDS / gpu_seconds(entry.lap, 1))
    return entry


def forms_of(name: str) -> Forms:
    if name not in OURS:
        return PEER_FORMS[name]
    from cuda_jagged import forms

    return partial(forms, lengths_on_gpu=name == OURS[1])


def fastest(
    name: str,
    batches: list[Batch],
    expected: dict[int, torch.Tensor],
    spoiled: dict[str, str],
    notes: list[str],
) -> Entry | None:
    """The contestant's fastest form that is right. `notes` hears of every form."""
    best: tuple[float, Entry] | None = None
    for variants in zip(*map(forms_of(name), batches), strict=True):
        key = f"{name} ({variants[0].name})"
        eagerly = spoiled.get(key, "").startswith(NO_CAPTURE) and name not in OURS
        if eagerly:
            key += f", timed eagerly as it {spoiled[key]}"
        if key in spoiled:
            notes.append(f"{key}: {spoiled[key]}")
            continue
        try:
            entry = prepare(key, variants, expected, eagerly)
            seconds = min(entry.take_turn() for _ in range(2))
        except Spoiled:
            raise
        except Exception as error:
            try:
                torch.cuda.synchronize()
            except RuntimeError:
                raise Spoiled(key, describe(error)) from None
            notes.append(f"{key}: {describe(error)}")
            continue
        if name not in OURS:
            notes.append(f"{key}: {seconds * 1e3:.3f} ms in its trial")
        if best is None or seconds < best[0]:
            best = (seconds, entry)
    return best[1] if best else None


@cache
def side_stream() -> torch.cuda.Stream:
    """The default stream cannot be captured."""
    return torch.cuda.Stream()


def contest(workload: Workload, names: list[str], rounds: int, spoiled: dict[str, str]) -> Result:
    """`spoiled` has the forms that ended an earlier attempt, with the reasons."""
    result = Result(workload["name"], workload["flops"], 2 * workload["elements"])
    # No set is still in the L2 cache when its turn comes again. Inputs are over half the bytes.
    cache_bytes = torch.cuda.get_device_properties(0).L2_cache_size
    sets = min(max(math.ceil(6 * cache_bytes / result.useful_bytes), 2), 48)
    with torch.no_grad(), torch.cuda.stream(side_stream()):
        generator = torch.Generator("cuda").manual_seed(0)
        batches = [random_batch(workload, generator, torch.bfloat16) for _ in range(sets)]
        expected = reference(batches[-1])
        entries = {}
        for name in names:
            try:
                if entry := fastest(name, batches, expected, spoiled, result.notes):
                    entries[name] = entry
            except Spoiled:
                raise
            except Exception as error:
                result.notes.append(f"{name}: {describe(error)}")
        turns = [{name: e.take_turn() for name, e in entries.items()} for _ in range(rounds)]
    result.seconds = {name: statistics.median(turn[name] for turn in turns) for name in entries}
    return result
