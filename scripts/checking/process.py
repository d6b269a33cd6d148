"""A child process whose output goes to a log as it comes, and which ends when its time does."""

import os
import select
import shlex
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

ROOT = Path(__file__).resolve().parents[2]
GRACE_SECONDS = 2
# A kernel that prints in a loop must not make the log too large to carry away.
MAX_LOG_BYTES = 12 << 20
MAX_LINE = 4000

Command = Sequence[str | Path]


def append(log: Path, line: str) -> None:
    with log.open("a", encoding="utf-8") as file:
        if file.tell() < MAX_LOG_BYTES:
            print(line[:MAX_LINE], file=file)


def descendants(pid: int) -> list[int]:
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, listing.read_text().split()):
                found += [child, *descendants(child)]
    return found


class Process:
    """Iterate over it for its lines. Past `until`, a monotonic time, that raises TimeoutError."""

    def __init__(self, command: Command, log: Path, until: float) -> None:
        self.log = log
        self.until = until
        append(log, f"== {time.strftime('%X')} {shlex.join(map(str, command))}")
        self.child = subprocess.Popen(
            command,
            cwd=ROOT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=0,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A launcher may give its child a group of its own, and that child would keep the GPU busy.
        family: list[int] = []
        with suppress(OSError):
            family = descendants(self.child.pid) if self.child.poll() is None else []
        for number in (signal.SIGTERM, signal.SIGKILL):
            for pid in (-self.child.pid, *family):
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
            # A process that is stuck in the driver outlives both signals.
            with suppress(subprocess.TimeoutExpired):
                self.child.wait(GRACE_SECONDS)
        assert self.child.stdout
        self.child.stdout.close()

    def chunks(self) -> Iterator[bytes]:
        assert self.child.stdout
        pipe = self.child.stdout.fileno()
        while time.monotonic() < self.until:
            # Its own children may keep the pipe open, so the pipe's end is not the only sign.
            has_ended = self.child.poll() is not None
            if select.select([pipe], [], [], 0.1)[0] and (chunk := os.read(pipe, 1 << 16)):
                yield chunk
            elif has_ended:
                return
            else:
                time.sleep(0.01)
        raise TimeoutError

    def __iter__(self) -> Iterator[str]:
        rest = b""
        try:
            for chunk in self.chunks():
                *lines, rest = (rest + chunk).split(b"\n")
                yield from map(self.logged, lines)
        finally:
            last = self.logged(rest) if rest else None
        if last:
            yield last

    def logged(self, raw: bytes) -> str:
        line = raw.decode(errors="replace")
        append(self.log, line)
        return line

    @property
    def problem(self) -> str:
        """How it ended, unless well."""
        status = self.child.returncode
        return f"exit status {status}" if status > 0 else f"signal {-status}" if status else ""


def run(command: Command, log: Path, until: float) -> tuple[str, list[str]]:
    """What went wrong, if anything, and the output."""
    try:
        with Process(command, log, until) as process:
            lines = list(process)
    except (FileNotFoundError, PermissionError) as error:
        return f"cannot run {command[0]}: {error.strerror}", []
    return process.problem, lines
