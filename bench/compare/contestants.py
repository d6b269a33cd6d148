"""What a comparison times, the check of its output, and the search for a peer's fastest form."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from timing import median_of_rounds, time_warm, wait_for_idle_threads

# Relative to the largest output, for two float32 sums in different orders.
TOLERANCE = 1e-5
# On vectors of length 1.
VECTOR_TOLERANCE = 1e-5
# A variant that is this much slower than the best so far is not tried again.
HOPELESS = 1.3


@dataclass
class Variant:
    """One way to run a peer. `unpack` turns what `run` returns into the packed output."""

    name: str
    run: Callable[[], Any]
    unpack: Callable[[Any], torch.Tensor]
    # The queries, keys and values as `run` reads them.
    inputs: Sequence[torch.Tensor] = ()


# Each peer's variants, built as they are asked for.
Peers = dict[str, Iterator[Variant]]


def check_output(
    name: str, output: torch.Tensor, expected: torch.Tensor, tolerance: float = TOLERANCE
) -> None:
    error = float((output - expected).abs().max() / expected.abs().max())
    if not error <= tolerance:
        sys.exit(f"{name} differs from jagged by {error:.1e}, so the times would mean nothing")


def fastest_variant(peer: str, variants: Iterator[Variant], expected: torch.Tensor) -> Variant:
    """Checks every variant, and gives the one that is fastest on this machine."""
    best: tuple[float, Variant] | None = None
    for variant in variants:
        start = time.perf_counter()
        output = variant.run()
        seconds = time.perf_counter() - start
        check_output(f"{peer} ({variant.name})", variant.unpack(output), expected)
        if best is None or seconds < 3 * best[0]:
            seconds = min(time_warm(variant.run) for _ in range(2))
        if best is None or seconds < best[0]:
            best = (seconds, variant)
    assert best is not None
    return best[1]


@dataclass
class Contestant:
    """A whole model, which times itself."""

    name: str
    # Gives the seconds that it took, and a vector for each text.
    run: Callable[[], tuple[float, torch.Tensor]]


def checked_turn(
    contestant: Contestant, expected: torch.Tensor, tolerance: float = VECTOR_TOLERANCE
) -> float:
    wait_for_idle_threads()
    seconds, vectors = contestant.run()
    error = float((vectors - expected).abs().max())
    if not error <= tolerance:
        sys.exit(f"{contestant.name} differs by {error:.1e}, so the times would mean nothing")
    return seconds


def fastest_contestant(
    variants: list[Contestant],
    expected: torch.Tensor,
    trials: int,
    tolerance: float = VECTOR_TOLERANCE,
) -> Contestant:
    times: list[list[float]] = [[] for _ in variants]
    for trial in range(trials):
        best = min(map(min, times)) if trial > 0 else 0
        for variant, turns in zip(variants, times, strict=True):
            # The first turn also allocates, so every variant gets a second.
            if trial < 2 or min(turns) < HOPELESS * best:
                turns.append(checked_turn(variant, expected, tolerance))
    return variants[times.index(min(times, key=min))]


def median_seconds(
    contestants: dict[str, Contestant],
    expected: torch.Tensor,
    rounds: int,
    tolerance: float = VECTOR_TOLERANCE,
) -> dict[str, float]:
    turns = {name: partial(checked_turn, x, expected, tolerance) for name, x in contestants.items()}
    return median_of_rounds(turns, rounds)
