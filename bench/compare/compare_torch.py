"""Times jagged.torch's attention, forward and backward, beside jagged's own vjp and PyTorch."""

import argparse
import json
import sys
from dataclasses import replace
from functools import partial

import torch

import jagged
import jagged.torch
from attention_contest import INPUTS, set_up_contest
from contestants import Variant, check_output, fastest_variant
from peers.attention import Batch, random_batch, with_backward
from report import PEERS, markdown
from timing import keep_freed_memory, median_of_rounds, time_warm
from workloads import QUANTILES, add_threads_and_rounds, lengths_of

WORKLOADS = ["sentences", "passages", "prompts"]
# The most time that it may take, as a multiple of vjp's.
TARGET = 1.10


def batch_of(name: str) -> Batch:
    workload = next(x for x in json.loads(QUANTILES.read_text())["workloads"] if x["name"] == name)
    lengths = lengths_of(workload["distribution"], workload["batch"]["cpu"])
    workload |= {"query_lengths": lengths, "key_lengths": lengths}
    return random_batch(workload, torch.Generator().manual_seed(0), torch.float32)


def under_autograd(batch: Batch) -> Variant:
    """It starts from cu_seqlens in each call, where vjp is given its Raggeds."""
    q, k, v = (getattr(batch, x).detach().requires_grad_() for x in INPUTS)
    cu_seqlens = torch.tensor([0, *batch.query_lengths]).cumsum(0).int()
    forward = Variant(
        "jagged.torch",
        lambda: jagged.torch.varlen_attention(q, k, v, cu_seqlens, cu_seqlens, causal=batch.causal),
        lambda output: output,
        (q, k, v),
    )
    # That of `set_up_contest`.
    cotangent = torch.randn(q.shape, generator=torch.Generator().manual_seed(1))
    return with_backward(forward, replace(batch, query=q, key=k, value=v), cotangent)


def compare(name: str, chosen: list[str], rounds: int) -> list[str]:
    """A row of the table."""
    batch = batch_of(name)
    vjp, others = set_up_contest(batch, backward=True)
    expected = vjp.unpack(vjp.run())
    ours = under_autograd(batch)
    check_output(ours.name, ours.unpack(ours.run()), expected)
    variants = {"ours": ours, "vjp": vjp}
    for peer in chosen:
        try:
            variants[peer] = fastest_variant(peer, others[peer], expected)
        except RuntimeError as error:
            print(f"  {peer} not run: {str(error).splitlines()[0]}", file=sys.stderr)

    turns = {contestant: partial(time_warm, x.run) for contestant, x in variants.items()}
    seconds = median_of_rounds(turns, rounds)
    own, of_vjp = seconds.pop("ours"), seconds.pop("vjp")
    verdict = f"{TARGET:.2f}x: {'met' if own <= TARGET * of_vjp else 'missed'}"
    row = [name, f"{own * 1e3:.2f}", f"{of_vjp * 1e3:.2f}", f"{own / of_vjp:.2f}x", verdict]
    if not seconds:
        return [*row, "-", "-", "-"]
    best = min(seconds, key=seconds.__getitem__)
    form = f"{best}: {variants[best].name}"
    return [*row, f"{seconds[best] * 1e3:.2f}", form, f"{seconds[best] / own:.2f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_threads_and_rounds(parser, rounds=11)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="time only these")
    options = parser.parse_args()

    keep_freed_memory()
    torch.set_num_threads(options.threads)
    heading = ["workload", "jagged.torch", "vjp", "of vjp's time", "target"]
    rows = [[*heading, "PyTorch's best", "its form", "speed-up"]]
    with jagged.Context(threads=options.threads):
        for name in options.only:
            print(f"timing {name}", file=sys.stderr)
            rows.append(compare(name, options.peers, options.rounds))
    print(f"float32, {options.threads} thread(s), PyTorch {torch.__version__}, times in ms\n")
    print(markdown(rows))


if __name__ == "__main__":
    main()
