"""Times jagged-generate beside transformers' generate in float32, after checking every token."""

import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch

from hub import SMOLLM, model_folder
from peers.decoder import Generate, Lines, in_transformers, ours, real_prompts
from report import markdown
from timing import keep_freed_memory, median_of_rounds, wait_for_idle_threads
from workloads import add_threads_and_rounds, make_parser, parse, positive_int, require_built


def take_turn(name: str, contestant: Generate, expected: Lines) -> float:
    wait_for_idle_threads()
    seconds, tokens = contestant()
    if tokens != expected:
        sys.exit(f"{name} gives other tokens than jagged, so the times would mean nothing")
    print(f"  {name}: {seconds:.2f} s", file=sys.stderr)
    return seconds


def compare(we: Generate, others: dict[str, dict[str, Generate]], rounds: int) -> dict[str, float]:
    """The median seconds of jagged, and of each peer in its fastest form."""
    expected = we()[1]
    contestants = {"jagged": we}
    for peer, forms in others.items():
        # The first turn also allocates, so it does not count.
        take_turn(peer, next(iter(forms.values())), expected)
        best = min(forms, key=lambda form: take_turn(form, forms[form], expected))
        contestants[f"transformers, {peer} ({best})"] = forms[best]
    turns = {name: partial(take_turn, name, x, expected) for name, x in contestants.items()}
    return median_of_rounds(turns, rounds)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--model", help=f"a folder; by default {SMOLLM}")
    add_threads_and_rounds(parser, rounds=3)
    parser.add_argument("--new-tokens", type=positive_int, default=64)
    options, workloads = parse(parser, "cpu")
    chosen = [workload for workload in workloads if workload["name"] in ("passages", "custom")]
    if not chosen:
        parser.error("the prompts have the lengths of passages, or of --lengths FILE")
    program = require_built(parser, options.build / "tools/jagged-generate")

    keep_freed_memory()
    torch.set_num_threads(options.threads)
    folder = Path(options.model) if options.model else model_folder(SMOLLM)
    prompts = real_prompts(folder, chosen[0]["key_lengths"])
    command = [str(program), f"--model={folder}", f"--threads={options.threads}"]
    command += [f"--max-new-tokens={options.new_tokens}", "--ignore-eos"]
    seconds = compare(
        partial(ours, command, prompts),
        in_transformers(folder, prompts, options.new_tokens),
        options.rounds,
    )
    lengths = list(map(len, prompts))
    print(f"{options.model or SMOLLM}, float32, transformers {version('transformers')}")
    print(
        f"{len(prompts)} prompts of {min(lengths)} to {max(lengths)} tokens ({sum(lengths)} in all)"
    )
    rows = [[name, f"{s:.2f}", f"{s / seconds['jagged']:.2f}x"] for name, s in seconds.items()]
    print(f"\n{markdown([['', 'seconds', 'of jagged'], *rows])}")


if __name__ == "__main__":
    main()
