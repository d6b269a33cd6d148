"""Times ONNX files on jagged, ONNX Runtime and OpenVINO, after checking every output."""

import sys
import tempfile
from contextlib import ExitStack
from importlib.metadata import version
from itertools import accumulate
from pathlib import Path

import torch

from contestants import fastest_contestant, median_seconds
from peers.encoder import ours, random_ids
from peers.onnx_models import MODELS, Model, imported, measure_import, model_file, peers_of
from report import markdown
from timing import keep_freed_memory
from workloads import ENCODER_TIMER, add_threads_and_rounds, make_parser, parse_for_encoders


def first_texts(lengths: list[int], tokens: int) -> list[torch.Tensor]:
    texts = random_ids(lengths)
    return texts[: max(1, sum(total <= tokens for total in accumulate(map(len, texts))))]


def compare(
    model: Model,
    path: Path,
    workloads: dict[str, list[int]],
    timer: Path,
    threads: int,
    rounds: int,
) -> list[list[str]]:
    variants_of = peers_of(model, path, threads)
    rows = []
    for workload, lengths in workloads.items():
        print(f"timing {model.name} on {workload}", file=sys.stderr)
        texts = first_texts(lengths, model.tokens)
        contestants = {"jagged": imported(path, texts, threads)}
        expected = contestants["jagged"].run()[1]
        for peer, variants in variants_of(texts).items():
            contestants[peer] = fastest_contestant(variants, expected, trials=min(rounds, 3))
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
            if model.is_published:
                own = ours(timer, texts, threads, Path(scratch))
                contestants["hand-written"] = stack.enter_context(own)
            seconds = median_seconds(contestants, expected, rounds)
        base = seconds["jagged"]
        cells = [f"{seconds[who] / base:.2f}x ({x.name})" for who, x in contestants.items()]
        tokens = str(sum(map(len, texts)))
        rows.append([model.name, workload, tokens, f"{base * 1e3:.0f}", *[*cells, ""][1:4]])
    return rows


def main() -> None:
    parser = make_parser(__doc__)
    add_threads_and_rounds(parser, rounds=7)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    options, workloads = parse_for_encoders(parser)
    timer = options.build / ENCODER_TIMER

    keep_freed_memory()
    header = [
        "model",
        "workload",
        "tokens",
        "jagged, ms",
        "ONNX Runtime",
        "OpenVINO",
        "hand-written",
    ]
    rows, imports = [header], []
    for model in map(MODELS.__getitem__, options.models):
        path = model_file(model)
        imports.append(f"- {model.name}: {measure_import(path)}")
        if model.tokens > 0:
            rows += compare(model, path, workloads, timer, options.threads, options.rounds)
    versions = ", ".join(f"{p} {version(p)}" for p in ("onnxruntime", "openvino"))
    print(f"float32, {options.threads} thread(s), {versions}")
    print(f"Times as multiples of jagged's, with each peer's fastest form\n\n{markdown(rows)}")
    print("\nImporting, and the first call:", *imports, sep="\n")


if __name__ == "__main__":
    main()
