"""Runs a program's items, in a new process after each failure, and can go on where it stopped."""

import math
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from checking.process import Process, append, run
from checking.programs import WITHOUT_CUBLAS, Outcome, Program, excerpt

# After so many processes in a row that died without a result, the program itself is broken.
MAX_SILENT_DEATHS = 6


def explains_exit_status(outcome: Outcome) -> bool:
    return outcome.verdict == "failed" or outcome.detail == WITHOUT_CUBLAS


@dataclass
class Step:
    """What the summary shows of one piece of work."""

    stage: str
    name: str
    seconds: float = 0
    # What went wrong outside any item.
    problem: str = ""
    # What this host lacks, for the step or a part of it.
    note: str = ""
    is_skipped: bool = False
    # None until they have been listed.
    pending: list[str] | None = None
    outcomes: list[Outcome] = field(default_factory=list)

    @property
    def is_open(self) -> bool:
        return not (self.is_skipped or self.problem or self.pending == [])

    @property
    def counts(self) -> Counter[str]:
        return Counter(outcome.verdict for outcome in self.outcomes)

    @property
    def verdict(self) -> str:
        if self.problem or self.counts["failed"]:
            return "failed"
        if self.is_open:
            return "unfinished"
        return "skipped" if self.is_skipped or set(self.counts) == {"skipped"} else "passed"


@dataclass(kw_only=True)
class Suite(Step):
    program: Program
    # Seconds for its first turn, so that it cannot starve the steps after it.
    share: float
    # An item that takes longer has hung.
    limit: float = math.inf
    # Items with this in their names repeat others, and so go last.
    repeats: str | None = None
    # Those that were running when a turn ended. They may hang, so they go after even those.
    interrupted: set[str] = field(default_factory=set)

    def advance(self, log: Path, until: float, on_progress: Callable[[], None]) -> None:
        begun = time.monotonic()
        silent_deaths = 0
        try:
            if self.pending is None:
                self.list_items(log, until)
            while self.is_open:
                silent_deaths = 0 if self.run_some(log, until, on_progress) else silent_deaths + 1
                if silent_deaths == MAX_SILENT_DEATHS and self.pending:
                    self.problem = f"{silent_deaths} processes in a row gave no result"
        except TimeoutError:
            append(log, f"== {self.name}: out of time")
        except (OSError, ValueError) as error:
            self.problem = str(error)
        finally:
            self.seconds += time.monotonic() - begun

    def list_items(self, log: Path, until: float) -> None:
        problem, lines = run(self.program.listing, log, until)
        if problem:
            self.problem = f"{problem}\n{excerpt(lines)}".strip()
            return
        self.pending = self.program.names(lines)
        if not self.pending:
            # GoogleTest would call that a success.
            self.problem = f"nothing matches {self.program.listing[-1]}"

    def rank(self, name: str) -> int:
        return 2 if name in self.interrupted else bool(self.repeats and self.repeats in name)

    def record(self, outcome: Outcome) -> None:
        assert self.pending
        self.pending.remove(outcome.name)
        self.outcomes.append(outcome)

    def run_some(self, log: Path, until: float, on_progress: Callable[[], None]) -> bool:
        """Runs one process, to its first failure. False if it gave no result."""
        assert self.pending
        first = min(map(self.rank, self.pending))
        queue = [name for name in self.pending if self.rank(name) == first]
        count = len(queue)
        lines: list[str] = []

        def next_limit() -> float:
            return min(until, time.monotonic() + self.limit)

        with (
            tempfile.TemporaryDirectory() as scratch,
            Process(self.program.command(queue, Path(scratch)), log, next_limit()) as process,
        ):
            try:
                for line in process:
                    lines.append(line)
                    outcome = self.program.outcome(lines)
                    if outcome is None or outcome.name not in queue:
                        continue
                    queue.remove(outcome.name)
                    self.record(outcome)
                    on_progress()
                    if outcome.verdict == "failed" and not self.program.recovers:
                        # It may have been a GPU fault, which would fail all the rest.
                        return True
                    lines.clear()
                    process.until = next_limit()
                problem = process.problem
            except TimeoutError:
                if process.until == until:
                    self.interrupted.update(queue[:1])
                    raise
                problem = f"no result in {self.limit:.0f} s"

        if queue:
            detail = f"{problem or 'the process ended before its result'}\n{excerpt(lines)}"
            self.record(Outcome(queue[0], "failed", detail.strip()))
        elif problem and not any(map(explains_exit_status, self.outcomes[-count:])):
            detail = f"{problem}\n{excerpt(lines)}".strip()
            self.outcomes.append(Outcome("the end of the process", "failed", detail))
        return len(queue) < count
