"""The ways to continue prompts greedily: jagged-generate, and transformers' generate."""

import re
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

Lines = list[list[int]]
# Gives the seconds that it took, and each prompt's new tokens.
Generate = Callable[[], tuple[float, Lines]]


def real_prompts(folder: Path, lengths: list[int]) -> Lines:
    """Pieces of Python's language reference."""
    text = " ".join(" ".join(topics.values()).split())
    ids = AutoTokenizer.from_pretrained(folder).encode(text, verbose=False)
    prompts = []
    start = 0
    for length in lengths:
        prompts.append([ids[i % len(ids)] for i in range(start, start + max(length, 1))])
        start += length
    return prompts


def ours(command: list[str], prompts: Lines) -> tuple[float, Lines]:
    """Its time includes tracing the model and allocating the cache, but not loading."""
    lines = "".join(" ".join(map(str, ids)) + "\n" for ids in prompts)
    process = subprocess.run([*command, "/dev/stdin"], input=lines, capture_output=True, text=True)
    seconds = re.search(r"in ([\d.]+) s", process.stderr)
    if process.returncode != 0 or seconds is None:
        sys.exit(process.stderr)
    return float(seconds[1]), [list(map(int, line.split())) for line in process.stdout.splitlines()]


def theirs(
    model: torch.nn.Module, prompts: Lines, batch_size: int, **options: object
) -> tuple[float, Lines]:
    """In batches of similar lengths. Padding them is not timed."""
    order = sorted(range(len(prompts)), key=lambda i: len(prompts[i]))
    generate: Any = model.generate
    seconds = 0.0
    results: Lines = [[] for _ in prompts]
    for first in range(0, len(order), batch_size):
        members = order[first : first + batch_size]
        width = len(prompts[members[-1]])
        ids = torch.tensor([[-1] * (width - len(prompts[i])) + prompts[i] for i in members])
        ids, mask = ids.clamp(min=0), (ids >= 0).long()
        start = time.perf_counter()
        with torch.inference_mode():
            output = generate(ids, attention_mask=mask, do_sample=False, pad_token_id=0, **options)
        seconds += time.perf_counter() - start
        for i, row in zip(members, output[:, width:].tolist(), strict=True):
            results[i] = row
    return seconds, results


def in_transformers(
    folder: Path, prompts: Lines, new_tokens: int
) -> dict[str, dict[str, Generate]]:
    """Each peer's forms."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    model.generation_config.eos_token_id = None

    def forms(batch_sizes: list[int]) -> dict[str, Generate]:
        return {
            f"{size} per batch, {cache} cache": partial(
                theirs, model, prompts, size, max_new_tokens=new_tokens, cache_implementation=cache
            )
            for size in batch_sizes
            for cache in ("dynamic", "static")
        }

    return {"padded": forms([len(prompts)]), "sorted": forms([max(len(prompts) // 2, 1)])}
