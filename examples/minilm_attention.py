"""Runs each attention layer of all-MiniLM-L6-v2, on real text, as one jagged batch.

The model runs in transformers. Each layer's queries, keys and values then go through jagged and
through PyTorch, and the script compares the outputs and the times.
"""

import argparse
import re
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
from torch.utils.dlpack import from_dlpack
from transformers import AutoModel, AutoTokenizer

import jagged

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256
TOLERANCE = 1e-5


def language_reference() -> list[str]:
    """200 sentences and 100 paragraphs of the prose that comes with Python."""
    blocks = (block for topic in topics.values() for block in topic.split("\n\n"))
    prose = (" ".join(block.split()) for block in blocks if block[:1].isupper())
    paragraphs = list(dict.fromkeys(text for text in prose if len(text) > 200))
    sentences = [part for text in paragraphs[100:] for part in re.split(r"(?<=\.) (?=[A-Z])", text)]
    return sentences[:200] + paragraphs[:100]


def projections(texts: list[str]) -> tuple[jagged.Ragged, list[list[torch.Tensor]]]:
    """The lengths, and each layer's queries, keys and values as [tokens, heads, head size]."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModel.from_pretrained(MODEL).eval()
    seen: list[list[list[torch.Tensor]]] = [[[], [], []] for _ in model.encoder.layer]
    for layer, lists in zip(model.encoder.layer, seen, strict=True):
        for name, outputs in zip(("query", "key", "value"), lists, strict=True):
            getattr(layer.attention.self, name).register_forward_hook(
                lambda _module, _inputs, output, outputs=outputs: outputs.append(output[0])
            )
    for text in texts:
        model(**tokenizer(text, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"))

    heads = model.config.num_attention_heads
    layers = [
        [torch.cat(parts).reshape(-1, heads, parts[0].shape[1] // heads) for parts in lists]
        for lists in seen
    ]
    return jagged.Ragged.from_lengths([len(query) for query in seen[0][0]]), layers


def milliseconds(run: Callable[[], object]) -> float:
    # PyTorch's threads spin for a while after a call, and would slow whatever runs next.
    time.sleep(0.05)
    times = []
    for _ in range(9):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def compare_layer(ragged: jagged.Ragged, inputs: list[torch.Tensor]) -> tuple[float, float, float]:
    """The relative error, jagged's time, and that of PyTorch with one call per sequence."""
    query, key, value = (jagged.JaggedTensor(x, ragged) for x in inputs)
    lengths = ragged.lengths().tolist()
    sequences = list(zip(*(x.transpose(0, 1)[None].split(lengths, 2) for x in inputs), strict=True))

    def ours() -> jagged.JaggedTensor:
        return jagged.scaled_dot_product_attention(query, key, value)

    def theirs() -> list[torch.Tensor]:
        return [F.scaled_dot_product_attention(*sequence) for sequence in sequences]

    expected = torch.cat(theirs(), 2)[0].transpose(0, 1)
    error = (from_dlpack(ours().values()) - expected).abs().max() / expected.abs().max()
    return float(error), milliseconds(ours), milliseconds(theirs)


def run(texts: list[str], threads: int) -> list[float]:
    """Prints the comparison, and gives each layer's error."""
    torch.set_num_threads(threads)
    with torch.no_grad(), jagged.Context(threads=threads):
        ragged, layers = projections(texts)
        print(
            f"{len(texts)} texts of {ragged.min_seqlen()} to {ragged.max_seqlen()} tokens, "
            f"{ragged.num_tokens()} in all; {threads} thread(s)\n\n"
            "layer  relative error  jagged (ms)  PyTorch, a call per text (ms)"
        )
        rows = [compare_layer(ragged, inputs) for inputs in layers]
    for layer, (error, ours, theirs) in enumerate(rows):
        print(f"{layer:5}  {error:14.1e}  {ours:11.2f}  {theirs:12.2f}")
    ours, theirs = (sum(row[column] for row in rows) for column in (1, 2))
    print(f"{'all':>5}  {'':14}  {ours:11.2f}  {theirs:12.2f}  ({theirs / ours:.1f}x)")
    return [row[0] for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="?", type=Path, help="a UTF-8 file with one text per line")
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    try:
        lines = (
            options.texts.read_text("utf-8-sig").splitlines()
            if options.texts
            else language_reference()
        )
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {options.texts}: {error}")
    texts = [line for line in lines if line.strip()]
    if not texts:
        parser.error(f"{options.texts} has no text")
    if options.threads < 1:
        parser.error("--threads must be at least 1")
    if not all(error <= TOLERANCE for error in run(texts, options.threads)):
        sys.exit(f"jagged and PyTorch differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
