"""Times jagged-serve's reranking under concurrent clients, after checking every score.

Its peers run offline, with all the pairs at hand: jagged, CrossEncoder and ONNX Runtime.
"""

import random
import re
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder
from transformers import AutoModelForSequenceClassification, PreTrainedTokenizerBase

from contestants import Contestant, fastest_contestant, median_seconds
from hub import model_folder
from peers.encoder import exported_and_fused, onnx_session, timed_by
from report import markdown
from running_server import post_all, running_server
from timing import keep_freed_memory
from workloads import ENCODER_TIMER, make_parser, parse_for_server

MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
QUERY_WORDS = 9
MAX_DOCUMENT_WORDS = 500
# Of a request's documents together.
LEAST_WORDS = 400
TOLERANCE = 1e-4
BATCH_SIZES = [2, 4, 8, 16, 32]
ONNX_INPUTS = ["input_ids", "attention_mask", "token_type_ids"]

Pairs = list[tuple[str, str]]


def random_requests(model: Path, lengths: list[int], count: int) -> list[dict[str, Any]]:
    """Of words that are one token each, and all of one length, so that CrossEncoder's sorting by
    characters is a sorting by tokens."""
    words = re.findall(r"^[a-z]{5}$", (model / "vocab.txt").read_text(), re.MULTILINE)
    draw = random.Random(0)
    sizes = [min(max(length - 2, 1), MAX_DOCUMENT_WORDS) for length in lengths]
    documents = -(-LEAST_WORDS * len(sizes) // sum(sizes))

    def text(size: int) -> str:
        return " ".join(draw.choices(words, k=size))

    return [
        {"query": text(QUERY_WORDS), "documents": list(map(text, draw.choices(sizes, k=documents)))}
        for _ in range(count)
    ]


def timed(name: str, score: Callable[[], Any]) -> Contestant:
    def run() -> tuple[float, torch.Tensor]:
        start = time.perf_counter()
        scores = score()
        return time.perf_counter() - start, torch.as_tensor(scores)

    return Contestant(name, run)


def onnx_graphs(model: Path, scratch: Path) -> dict[str, bytes]:
    network = AutoModelForSequenceClassification.from_pretrained(model, attn_implementation="eager")
    example = {name: torch.ones(2, 9, dtype=torch.int64) for name in ONNX_INPUTS}
    axes = {name: {0: "batch", 1: "sequence"} for name in ONNX_INPUTS}
    file = scratch / "model.onnx"
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network.eval(),
            (),
            file,
            kwargs=example,
            input_names=ONNX_INPUTS,
            dynamic_axes=axes,
            dynamo=False,
        )
    return exported_and_fused(file)


def onnx_variants(
    graphs: dict[str, bytes], tokenizer: PreTrainedTokenizerBase, pairs: Pairs, threads: int
) -> list[Contestant]:
    """They are not charged for tokenizing, sorting or padding."""
    order = np.argsort([len(ids) for ids in tokenizer(pairs)["input_ids"]], kind="stable")

    def score(run: Callable[..., Any], batches: list[dict[str, Any]]) -> torch.Tensor:
        scores = np.concatenate([run(None, batch)[0][:, 0] for batch in batches])
        return torch.from_numpy(scores[order.argsort()])

    variants = []
    for name, graph in graphs.items():
        session = onnx_session(graph, threads)
        for size in BATCH_SIZES:
            groups = [
                [pairs[i] for i in order[at : at + size]] for at in range(0, len(order), size)
            ]
            batches = [
                dict(tokenizer(group, padding=True, return_tensors="np")) for group in groups
            ]
            variants.append(
                timed(f"{name} graph, batches of {size}", partial(score, session.run, batches))
            )
    return variants


def served(
    port: int, requests: list[dict[str, Any]], clients: int, latencies: list[float]
) -> Contestant:
    def run() -> tuple[float, torch.Tensor]:
        load = post_all(port, "/v1/rerank", requests, clients)
        latencies.extend(load.latencies)
        in_order = (sorted(x["results"], key=lambda result: result["index"]) for x in load.answers)
        return load.seconds, torch.tensor([x["relevance_score"] for row in in_order for x in row])

    return Contestant("jagged-serve", run)


def compare(
    requests: list[dict[str, Any]],
    model: Path,
    build: Path,
    threads: int,
    clients: int,
    rounds: int,
) -> dict[str, str]:
    """Gives a row of the table."""
    pairs = [(x["query"], document) for x in requests for document in x["documents"]]
    cross_encoder = CrossEncoder(str(model), device="cpu")
    tokens = cross_encoder.tokenizer(pairs)
    inputs = {
        name: [torch.tensor(row) for row in tokens[key]]
        for name, key in [("ids", "input_ids"), ("types", "token_type_ids")]
    }
    latencies: list[float] = []
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        timer = build / ENCODER_TIMER
        offline = stack.enter_context(timed_by(timer, model, inputs, threads, scratch))
        server = stack.enter_context(
            running_server(build / "tools/jagged-serve", model, "--threads", threads)
        )
        expected = offline.run()[1].clone()
        peers = {
            "CrossEncoder": [
                timed(f"batches of {size}", partial(cross_encoder.predict, pairs, batch_size=size))
                for size in BATCH_SIZES
            ],
            "ONNX Runtime": onnx_variants(
                onnx_graphs(model, scratch), cross_encoder.tokenizer, pairs, threads
            ),
        }
        best = {
            name: fastest_contestant(variants, expected, 1, TOLERANCE)
            for name, variants in peers.items()
        }
        print({name: peer.name for name, peer in best.items()}, file=sys.stderr)
        online = served(server.port, requests, clients, latencies)
        contestants = {"online": online, "offline": offline, **best}
        seconds = median_seconds(contestants, expected, rounds, TOLERANCE)
        alone = post_all(server.port, "/v1/rerank", requests[:clients], 1).latencies
    own = seconds["online"]
    return {
        "documents": str(len(requests[0]["documents"])),
        "pairs/s": f"{len(pairs) / own:.0f}",
        "of offline": f"{seconds['offline'] / own:.0%}",
        **{name: f"{seconds[name] / own:.2f}x" for name in best},
        "median, ms": f"{np.percentile(latencies, 50) * 1e3:.0f}",
        "99th, ms": f"{np.percentile(latencies, 99) * 1e3:.0f}",
        "one client, ms": f"{statistics.median(alone) * 1e3:.0f}",
    }


def main() -> None:
    parser = make_parser(__doc__)
    options, workloads = parse_for_server(parser, rounds=5)

    keep_freed_memory()
    torch.set_num_threads(options.threads)
    model, rows = model_folder(MODEL), {}
    for name, lengths in workloads.items():
        requests = random_requests(model, lengths, 2 * options.clients)
        rows[name] = compare(
            requests, model, options.build, options.threads, options.clients, options.rounds
        )
    print(f"{MODEL} in float32 on {options.threads} thread(s), with {options.clients} clients\n")
    header = ["workload", *next(iter(rows.values()))]
    print(markdown([header, *([name, *row.values()] for name, row in rows.items())]))


if __name__ == "__main__":
    main()
