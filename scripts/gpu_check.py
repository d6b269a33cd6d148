"""Builds, tests, sanitizes and benchmarks on a GPU host, offline and within a deadline."""

import argparse
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from threading import Thread

from checking.build import Products, build
from checking.host import find_gpu, prepare_environment
from checking.plan import plan
from checking.process import ROOT, run
from checking.steps import Step, Suite
from checking.summary import Summary, row

BUILD = ROOT / "build/gpu-check"
STAGES = ["build", "test", "sanitize", "bench"]
# Kept back from the deadline, to end the last process and write the summary.
RESERVE_SECONDS = 10


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"any of {', '.join(STAGES)}; by default all")
    parser.add_argument("--logs", type=Path, default=BUILD / "logs", help="a folder for results")
    parser.add_argument("--deadline", type=int, default=540, help="seconds for the whole run")
    parser.add_argument("--limit", type=int, default=40, help="seconds for one test")
    options = parser.parse_args()
    if not set(options.stages) <= set(STAGES):
        parser.error(f"the stages are {', '.join(STAGES)}")
    if min(options.deadline, options.limit) < 1:
        parser.error("--deadline and --limit are at least 1")
    options.stages = options.stages or STAGES
    options.logs = options.logs.resolve()
    try:
        options.logs.mkdir(parents=True, exist_ok=True)
        for name in ["summary.md", *(f"{stage}.log" for stage in STAGES)]:
            (options.logs / name).unlink(missing_ok=True)
    except OSError as error:
        parser.error(f"--logs: {error}")
    return options


def load_pytorch(until: float) -> None:
    """A new host takes long to read PyTorch's libraries. It can do that during the build."""
    code = "import torch; x = torch.ones(8, 8, device='cuda'); print(x @ x)"
    with suppress(TimeoutError):
        run([sys.executable, "-c", code], Path(os.devnull), until)


def work_through(suites: list[Suite], logs: Path, until: float, summary: Summary) -> None:
    """Each has a turn of at most its share. Any time that is left goes to the unfinished."""
    while any(suite.is_open for suite in suites):
        for suite in (suite for suite in suites if suite.is_open):
            if time.monotonic() >= until:
                return
            end = min(until, time.monotonic() + suite.share)
            suite.advance(logs / f"{suite.stage}.log", end, summary.save_now_and_then)
            # Or an item that is longer than the share would never finish.
            suite.share *= 2
            summary.save()
            print(row(suite), flush=True)


def main() -> None:
    begun = time.monotonic()
    options = parse_options()
    until = begun + options.deadline - min(RESERVE_SECONDS, options.deadline / 4)
    products = Products(BUILD)
    prepare_environment(products.site)
    gpu = find_gpu()
    summary = Summary(options.logs, begun, gpu)
    print(f"gpu-check has {options.deadline} s, and writes to {options.logs}", flush=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        if "build" in options.stages:
            summary.steps.append(step := Step("build", "build"))
            summary.save()
            if gpu:
                Thread(target=load_pytorch, args=[min(until, begun + 60)], daemon=True).start()
            architecture = os.environ.get("CUDAARCHS") or f"{gpu.architecture if gpu else 90}-real"
            build(step, products, architecture, options.logs / "build.log", until)
            print(row(step), flush=True)
        if not any(step.is_open for step in summary.steps):
            suites = [s for s in plan(products, gpu, options.limit) if s.stage in options.stages]
            summary.steps += suites
            summary.save()
            work_through(suites, options.logs, until, summary)
        summary.has_ended = True
    sys.exit(summary.finish())


if __name__ == "__main__":
    main()
