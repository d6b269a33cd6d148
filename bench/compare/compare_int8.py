"""Times int8 models on jagged, ONNX Runtime and llama.cpp, and measures what int8 changes."""

import re
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path
from pydoc_data.topics import topics
from typing import Literal

import torch
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import quantize_dynamic  # type: ignore[import-untyped]
from transformers import AutoTokenizer

from contestants import fastest_contestant, median_seconds
from hub import MINILM, SMOLLM, model_folder
from peers import decoder
from peers.encoder import (
    ONNX_MODEL,
    Forward,
    fuse,
    onnx_forward,
    ours,
    random_ids,
    sorted_by_length,
)
from peers.onnx_models import EXPORTS, MODELS, imported, model_file
from report import markdown
from timing import keep_freed_memory, median_of_rounds, wait_for_idle_threads
from workloads import ENCODER_TIMER, add_threads_and_rounds, make_parser, parse_for_encoders

# On vectors of length 1. It tells a broken model from a quantized one.
TOLERANCE = 0.1
NEW_TOKENS = 64

Rows = list[list[str]]


def real_texts(repository: str, count: int) -> list[torch.Tensor]:
    """Sentences from all over Python's language reference."""
    sentences = re.split(r"(?<=\.) ", " ".join(" ".join(topics.values()).split()))
    chosen = sentences[:: len(sentences) // count][:count]
    encoded = AutoTokenizer.from_pretrained(repository)(chosen, truncation=True, max_length=256)
    return list(map(torch.tensor, encoded["input_ids"]))


def quantized_graphs(threads: int) -> dict[str, Forward]:
    published = Path(hf_hub_download(ONNX_MODEL, "onnx/model_quantized.onnx"))
    fused = fuse(Path(hf_hub_download(ONNX_MODEL, "onnx/model.onnx")))
    with tempfile.TemporaryDirectory() as scratch:
        floats, own = Path(scratch) / "floats.onnx", Path(scratch) / "model.onnx"
        fused.save_model_to_file(str(floats))
        quantize_dynamic(
            floats,
            own,
            per_channel=True,
            reduce_range=True,
            extra_options={"DefaultTensorType": 1},
        )
        paths = {"published file, ": published, "fused and quantized, ": own}
        return {name: onnx_forward(path.read_bytes(), threads) for name, path in paths.items()}


def encoder_rows(workloads: dict[str, list[int]], build: Path, threads: int, rounds: int) -> Rows:
    rows = [["MiniLM", "jagged, ms", "jagged in float32", "ONNX Runtime in int8"]]
    graphs = quantized_graphs(threads)
    for name, lengths in workloads.items():
        texts = random_ids(lengths)
        with tempfile.TemporaryDirectory() as scratch:
            start = partial(ours, build / ENCODER_TIMER, texts, threads, Path(scratch))
            with start("int8") as narrow, start("float32") as wide:
                expected = wide.run()[1].clone()
                forms = [x for n, run in graphs.items() for x in sorted_by_length(n, run, texts)]
                peer = fastest_contestant(forms, expected, min(rounds, 3), TOLERANCE)
                contestants = {"int8": narrow, "float32": wide, "peer": peer}
                seconds = median_seconds(contestants, expected, rounds, TOLERANCE)
        own, floats, theirs = seconds.values()
        ratios = [f"{floats / own:.2f}x", f"{theirs / own:.2f}x ({peer.name})"]
        rows.append([name, f"{own * 1e3:.0f}", *ratios])
    return rows


RESIDENT = """
import re, sys, jagged
kibibytes = lambda: int(re.search(r"RssAnon:\\s*(\\d+)", open("/proc/self/status").read())[1])
before = kibibytes()
with jagged.Context() as context:
    model = jagged.load_onnx(sys.argv[1], weights=sys.argv[2] or None)
    ids = jagged.position_ids(jagged.Ragged.from_lengths([1]))
    model(**{name: ids for name in model.inputs if name != "attention_mask"})
    context.release_memory()
    print(1024 * (kibibytes() - before))
"""


def resident_bytes(path: Path, weights: Literal["int8"] | None) -> int:
    """What a process of its own grows by, once it has called the model and emptied the pool."""
    return int(subprocess.check_output([sys.executable, "-c", RESIDENT, path, weights or ""]))


def accuracy_rows(threads: int) -> Rows:
    rows = [["Model", "Mean cosine to float32", "Least", "Resident weights"]]

    def add(name: str, found: torch.Tensor, expected: torch.Tensor, share: str) -> None:
        cosines = (found * expected).sum(1)
        rows.append([name, f"{cosines.mean():.4f}", f"{cosines.min():.4f}", share])

    for model in map(MODELS.__getitem__, ["MiniLM", "MPNet", "BERT-base"]):
        path = model_file(model)
        texts = real_texts(MINILM if model.is_published else model.repository, 64)
        expected = imported(path, texts, threads).run()[1]
        share = f"{resident_bytes(path, 'int8') / resident_bytes(path, None):.1%}"
        add(model.name, imported(path, texts, threads, "int8").run()[1], expected, share)
        if model.is_published:
            alone = sorted_by_length("", quantized_graphs(threads)["published file, "], texts)[0]
            add("MiniLM's published int8 file, in ONNX Runtime", alone.run()[1], expected, "")
    return rows


def decoder_rows(mixed: list[int], build: Path, threads: int, rounds: int) -> Rows:
    # The tests import this file, and have no llama.cpp.
    from peers.llama import LlamaCpp, write_gguf

    folder = model_folder(SMOLLM)
    EXPORTS.mkdir(parents=True, exist_ok=True)
    write_gguf(folder, EXPORTS / "SmolLM2.gguf")
    peer = LlamaCpp(EXPORTS / "SmolLM2.gguf", threads)
    command = [str(build / "tools/jagged-generate"), f"--model={folder}", f"--threads={threads}"]
    command += ["--weights=int8", "--ignore-eos"]
    works = {
        "One stream of 256 tokens": ([16], 256),
        "A prompt of 512 tokens": ([512], 1),
        f"{len(mixed)} mixed prompts, and {NEW_TOKENS} tokens for each": (mixed, NEW_TOKENS),
    }
    rows = [["SmolLM2-135M", "jagged, s", "llama.cpp in Q8_0"]]
    for name, (lengths, new_tokens) in works.items():
        prompts = decoder.real_prompts(folder, lengths)
        we = partial(decoder.ours, [*command, f"--max-new-tokens={new_tokens}"], prompts)
        expected = we()[1]
        forms = {
            f"{flash=}, {unified=}": partial(
                peer.generate, prompts, new_tokens, flash=flash, unified=unified
            )
            for flash in (True, False)
            for unified in ([False, True] if len(prompts) > 1 else [False])
        }
        turns = {form: partial(decoder_turn, run, expected) for form, run in forms.items()}
        trials = median_of_rounds(turns, 1)
        best = min(trials, key=trials.__getitem__)
        finalists = {"jagged": partial(decoder_turn, we, expected), best: turns[best]}
        own, theirs = median_of_rounds(finalists, rounds).values()
        rows.append([name, f"{own:.2f}", f"{theirs / own:.2f}x ({best})"])
    return rows


def decoder_turn(contestant: decoder.Generate, expected: decoder.Lines) -> float:
    """Two quantized models part at a near tie, so only their first tokens are compared."""
    wait_for_idle_threads()
    seconds, found = contestant()
    if statistics.mean(a[0] == b[0] for a, b in zip(found, expected, strict=True)) < 0.75:
        sys.exit("the peer gives other tokens than jagged, so the times would mean nothing")
    return seconds


def main() -> None:
    parts = ["encoder", "accuracy", "decoder"]
    parser = make_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    add_threads_and_rounds(parser, rounds=7)
    options, workloads = parse_for_encoders(parser)

    keep_freed_memory()
    print(f"{options.threads} thread(s); times as multiples of jagged's in int8")
    if "encoder" in options.parts:
        rows = encoder_rows(workloads, options.build, options.threads, options.rounds)
        print(f"\n{markdown(rows)}\n\nonnxruntime {version('onnxruntime')}", flush=True)
    if "accuracy" in options.parts:
        print(f"\n{markdown(accuracy_rows(options.threads))}", flush=True)
    if "decoder" in options.parts:
        mixed = [*workloads.values()][-1]
        rows = decoder_rows(mixed, options.build, options.threads, min(options.rounds, 3))
        print(f"\n{markdown(rows)}\n\nllama-cpp-python {version('llama-cpp-python')}")


if __name__ == "__main__":
    main()
