"""The workloads that the comparisons run, as jagged-bench lists them, and their common flags."""

import argparse
import json
import random
import subprocess
import sys
from bisect import bisect
from pathlib import Path
from statistics import NormalDist
from typing import Any

Workload = dict[str, Any]
QUANTILES = Path(__file__).parents[1] / "micro/workloads.json"
BUILD = Path(__file__).parents[2] / "build/release"
# Within a build folder.
BENCH = "bench/jagged-bench"
ENCODER_TIMER = "bench/jagged-encoder-timer"


def shuffled(lengths: list[float]) -> list[int]:
    return [int(length + 0.5) for length in random.Random(1).sample(lengths, len(lengths))]


def lengths_of(distribution: str, count: int) -> list[int]:
    """Any number of lengths, by the rule that jagged-bench follows for its own batches."""
    file = json.loads(QUANTILES.read_text())
    percents, quantiles = file["percents"], file["distributions"][distribution]["quantiles"]
    lengths = []
    for percent in (100 * (i + 0.5) / count for i in range(count)):
        below = bisect(percents, percent) - 1
        share = (percent - percents[below]) / (percents[below + 1] - percents[below])
        lengths.append(quantiles[below] + share * (quantiles[below + 1] - quantiles[below]))
    return shuffled(lengths)


def histories(count: int = 64, shortest: int = 20, longest: int = 2700) -> list[int]:
    """The lengths of users' histories: evenly spaced quantiles of a log-normal distribution."""
    normal = [NormalDist().inv_cdf((i + 0.5) / count) for i in range(count)]
    return shuffled([shortest * (longest / shortest) ** ((1 + z / normal[-1]) / 2) for z in normal])


def positive_int(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {number}")
    return number


def add_rounds(parser: argparse.ArgumentParser, rounds: int) -> None:
    parser.add_argument(
        "--rounds", type=positive_int, default=rounds, help="turns for each contestant"
    )


def add_threads_and_rounds(
    parser: argparse.ArgumentParser, rounds: int, several_thread_counts: bool = False
) -> None:
    if several_thread_counts:
        parser.add_argument("--threads", type=positive_int, nargs="+", default=[2])
    else:
        parser.add_argument("--threads", type=positive_int, default=2)
    add_rounds(parser, rounds)


def require_built(parser: argparse.ArgumentParser, program: Path) -> Path:
    if not program.is_file():
        parser.error(f"{program} does not exist; run make build")
    return program


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description,
        epilog="Other flags go to jagged-bench, such as --models, or --lengths FILE --heads 8.",
        allow_abbrev=False,
    )
    parser.add_argument("--build", type=Path, default=BUILD, help="the programs' build folder")
    parser.add_argument("--bench", type=Path, help="jagged-bench, if not the one in --build")
    parser.add_argument(
        "--workloads", type=Path, help="saved output of jagged-bench --print-workloads"
    )
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD", help="run only these")
    return parser


def parse(
    parser: argparse.ArgumentParser, device: str
) -> tuple[argparse.Namespace, list[Workload]]:
    """The options, and the workloads that they choose."""
    options, bench_flags = parser.parse_known_args()
    options.bench = options.bench or options.build / BENCH
    if options.workloads:
        if bench_flags or not options.workloads.is_file():
            parser.error("--workloads takes a file, and none of jagged-bench's flags")
        listing = options.workloads.read_bytes()
    else:
        require_built(parser, options.bench)
        command = [options.bench, "--print-workloads", "--device", device, *bench_flags]
        process = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        if process.returncode != 0:
            sys.exit(process.returncode)
        listing = process.stdout

    workloads = {workload["name"]: workload for workload in json.loads(listing)}
    names = options.only or list(workloads)
    if not set(names) <= set(workloads):
        parser.error(f"--only takes {', '.join(workloads)}")
    if any(workloads[name]["flops"] == 0 for name in names):
        parser.error("every sequence is empty, so there is nothing to time")
    return options, [workloads[name] for name in names]


def parse_for_encoders(
    parser: argparse.ArgumentParser,
) -> tuple[argparse.Namespace, dict[str, list[int]]]:
    """The options, and the lengths of each chosen workload that is made of texts."""
    options, workloads = parse(parser, "cpu")
    names = ["sentences", "passages", "custom"]
    lengths = {x["name"]: x["key_lengths"] for x in workloads if x["name"] in names}
    if not lengths:
        parser.error("an encoder runs on sentences, on passages, or on --lengths FILE")
    return options, lengths


def parse_for_server(
    parser: argparse.ArgumentParser, rounds: int
) -> tuple[argparse.Namespace, dict[str, list[int]]]:
    """The same, with the flags of a comparison that puts jagged-serve under load."""
    add_threads_and_rounds(parser, rounds)
    parser.add_argument("--clients", type=int, default=32, choices=range(1, 129), metavar="N")
    return parse_for_encoders(parser)
