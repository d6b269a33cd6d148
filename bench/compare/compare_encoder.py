"""Times all-MiniLM-L6-v2 on jagged, ONNX Runtime and transformers, after checking every output."""

import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from contestants import fastest_contestant, median_seconds
from peers.encoder import EncoderPeers, ours, random_ids
from report import markdown
from timing import keep_freed_memory
from workloads import (
    ENCODER_TIMER,
    add_threads_and_rounds,
    make_parser,
    parse_for_encoders,
    require_built,
)


@dataclass
class Result:
    workload: str
    threads: int
    tokens: int
    # By contestant, beginning with "jagged".
    seconds: dict[str, float]
    # By peer: its fastest variant.
    notes: dict[str, str]


def compare(
    name: str, lengths: list[int], peers: EncoderPeers, timer: Path, threads: int, rounds: int
) -> Result:
    texts = random_ids(lengths)
    with tempfile.TemporaryDirectory() as scratch, ours(timer, texts, threads, Path(scratch)) as we:
        expected = we.run()[1].clone()
        best = {
            peer: fastest_contestant(variants, expected, trials=min(rounds, 4))
            for peer, variants in peers.variants(texts).items()
        }
        seconds = median_seconds({"jagged": we, **best}, expected, rounds)
    notes = {peer: variant.name for peer, variant in best.items()}
    return Result(name, threads, sum(map(len, texts)), seconds, notes)


def format_table(results: list[Result]) -> str:
    """Markdown, with the notes below it."""
    peers = list(results[0].notes)
    rows = [["workload", "threads", "tokens/s", "jagged", *peers]]
    notes = []
    for result in results:
        own = result.seconds["jagged"]
        rows.append(
            [
                result.workload,
                str(result.threads),
                f"{result.tokens / own:.0f}",
                f"{own * 1e3:.0f}",
                *(f"{result.seconds[p] * 1e3:.0f} ({result.seconds[p] / own:.2f}x)" for p in peers),
            ]
        )
        notes += [
            f"- {result.workload}, {result.threads} thread(s), {peer}: {variant}"
            for peer, variant in result.notes.items()
        ]
    return "\n".join([markdown(rows), "", "Each peer's fastest form:", *notes])


def main() -> None:
    parser = make_parser(__doc__)
    add_threads_and_rounds(parser, rounds=11, several_thread_counts=True)
    options, workloads = parse_for_encoders(parser)
    timer = require_built(parser, options.build / ENCODER_TIMER)

    keep_freed_memory()
    results = []
    for threads in options.threads:
        peers = EncoderPeers(threads)
        for name, lengths in workloads.items():
            print(f"timing the encoder on {name} on {threads} thread(s)", file=sys.stderr)
            results.append(compare(name, lengths, peers, timer, threads, options.rounds))
    versions = ", ".join(f"{p} {version(p)}" for p in ("onnxruntime", "transformers", "torch"))
    print(f"all-MiniLM-L6-v2, float32, {versions}")
    print(f"Times in ms, and as multiples of jagged's\n\n{format_table(results)}")


if __name__ == "__main__":
    main()
