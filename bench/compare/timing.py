"""Timing calls so that no contestant disturbs another."""

import ctypes
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

# OpenMP's threads spin for some milliseconds after a call, and would slow whatever runs next.
SETTLE_SECONDS = 0.03
# Each turn repeats a call for this long, so that every contestant runs with warm caches.
TURN_SECONDS = 0.05
# Long enough that threads go to sleep, as they do between a server's requests.
PAUSE_SECONDS = 0.02
COLD_CALLS = 5

# Gives the time of one call.
Turn = Callable[[], float]
Key = TypeVar("Key")


def keep_freed_memory() -> None:
    """Stops glibc from unmapping what PyTorch frees, and so spares the peers their page faults."""
    trim_threshold, mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(mmap_max, 0)


def wait_for_idle_threads() -> None:
    """The peers' threads spin for a while after a call, and would slow whatever runs next."""
    for _ in range(200):
        before = time.process_time()
        time.sleep(0.02)
        if time.process_time() - before < 0.002:
            return
    sys.exit("a peer's threads keep spinning, so the times would mean nothing")


def time_warm(run: Callable[[], object]) -> float:
    """The median time of one call."""
    time.sleep(SETTLE_SECONDS)
    times: list[float] = []
    while sum(times) < TURN_SECONDS:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def time_cold(run: Callable[[], object]) -> float:
    """The median time of a call that follows a pause."""
    times: list[float] = []
    while len(times) < COLD_CALLS and sum(times) < TURN_SECONDS:
        time.sleep(PAUSE_SECONDS)
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def median_of_rounds(turns: Mapping[Key, Turn], rounds: int) -> dict[Key, float]:
    """Each round gives everyone a turn, so that a busy spell of the machine slows all alike."""
    times = [{key: turn() for key, turn in turns.items()} for _ in range(rounds)]
    return {key: statistics.median(each[key] for each in times) for key in turns}
