"""Times attention's variants and MaxSim beside their peers, after checking every output."""

import argparse
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
from torch.utils.dlpack import from_dlpack

import jagged
import peers.attention
import peers.maxsim
import peers.variants
import variants
import variants_jagged
from contestants import Peers, Variant, fastest_variant
from report import markdown
from timing import keep_freed_memory, median_of_rounds, time_warm
from variants import Attention
from workloads import add_threads_and_rounds, histories, lengths_of

PASSAGES_PER_SEQUENCE = 8


@dataclass
class Rival:
    """It counts with the fastest of its peers. The target is a multiple of that speed."""

    peers: Peers
    target: float | None = None
    # What they must give, if it is not jagged's output.
    expected: torch.Tensor | None = None


@dataclass
class Work:
    ours: Variant
    flops: float
    rivals: dict[str, Rival]


@dataclass
class Row:
    work: str
    flops: float
    seconds: float
    rival: str
    target: float | None
    # By peer: its time, and its fastest form or why it did not run.
    peer_seconds: dict[str, float] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)


def ours(x: Attention) -> Variant:
    return Variant("jagged", variants_jagged.attention(x), lambda y: from_dlpack(y.values()))


def in_jagged(x: Attention) -> Rival:
    """The call without the option, which should cost no more than a tenth of its speed."""
    expected = torch.cat([x.reference(i) for i in range(len(x.lengths))])
    return Rival({"jagged": iter([ours(x)])}, 0.9, expected)


def with_flex(others: Peers, x: Attention, compiled: bool) -> Peers:
    return others | ({"FlexAttention": peers.variants.flex(x)} if compiled else {})


def maxsim(lengths: list[int], compiled: bool) -> Work:
    x = variants.retrieval(torch.randn, 1, 32, lengths, 128)
    rivals = {
        "PyTorch": Rival(peers.maxsim.in_torch(x, compiled), 3),
        "maxsim-cpu": Rival(peers.maxsim.in_maxsim_cpu(x), 2),
    }
    return Work(Variant("jagged", variants_jagged.maxsim(x), from_dlpack), x.flops, rivals)


def relative_bias(lengths: list[int], compiled: bool) -> Work:
    plain = variants.self_attention(torch.randn, lengths, 12, 64)
    x = variants.with_relative_bias(plain, torch.randn)
    rivals = {
        "no bias": in_jagged(plain),
        "PyTorch": Rival(with_flex(peers.variants.masked(x), x, compiled), 1.5),
    }
    return Work(ours(x), x.flops, rivals)


def as_ranges(x: Attention, name: str, built_in: Attention, compiled: bool) -> Work:
    """PyTorch too may use its own way to the same result, which needs no mask."""
    dense = peers.attention.in_torch(built_in.batch)
    others = with_flex({peer: dense[peer] for peer in ("loop", "buckets")}, x, compiled)
    return Work(ours(x), x.flops, {name: in_jagged(built_in), "PyTorch": Rival(others)})


def causal_ranges(lengths: list[int], compiled: bool) -> Work:
    plain = variants.self_attention(torch.randn, lengths, 8, 128)
    return as_ranges(variants.causal_by_ranges(plain), "causal", variants.causal(plain), compiled)


def block_diagonal(lengths: list[int], compiled: bool) -> Work:
    plain = variants.self_attention(torch.randn, lengths, 12, 64)
    x = variants.block_diagonal(plain, PASSAGES_PER_SEQUENCE)
    return as_ranges(x, "separate sequences", plain, compiled)


def pointwise(lengths: list[int], compiled: bool) -> Work:
    x = variants.pointwise(variants.self_attention(torch.randn, lengths, 4, 64), torch.randn)
    return Work(ours(x), x.flops, {"PyTorch": Rival(peers.variants.pointwise(x, compiled), 3.5)})


WORKS: dict[str, tuple[Callable[[list[int], bool], Work], list[int]]] = {
    "maxsim": (maxsim, lengths_of("passages", 1000)),
    "relative_bias": (relative_bias, lengths_of("passages", 32)),
    "causal_ranges": (causal_ranges, lengths_of("prompts", 8)),
    "block_diagonal": (block_diagonal, lengths_of("passages", 32)),
    "pointwise": (pointwise, histories()),
}


def compare(name: str, work: Work, rounds: int) -> list[Row]:
    output = work.ours.unpack(work.ours.run())
    rows = {x: Row(name, work.flops, 0, x, rival.target) for x, rival in work.rivals.items()}
    # By rival and peer.
    own = ("", "jagged")
    turns = {own: partial(time_warm, work.ours.run)}
    for rival_name, rival in work.rivals.items():
        expected = output if rival.expected is None else rival.expected
        for peer, forms in rival.peers.items():
            try:
                variant = fastest_variant(peer, forms, expected)
            except RuntimeError as error:
                rows[rival_name].notes[peer] = f"not run: {str(error).splitlines()[0]}"
            else:
                turns[rival_name, peer] = partial(time_warm, variant.run)
                rows[rival_name].notes[peer] = variant.name

    seconds = median_of_rounds(turns, rounds)
    for rival_name, row in rows.items():
        row.seconds = seconds[own]
        row.peer_seconds = {peer: x for (of, peer), x in seconds.items() if of == rival_name}
    return list(rows.values())


def format_table(rows: list[Row]) -> str:
    """Markdown: a row for each rival, and a note for each of its peers."""
    table = [["work", "jagged", "GFLOP/s", "against", "its best", "its time", "speed", "target"]]
    notes = []
    for row in rows:
        cells = ["-", "-", "-", "not judged"]
        if times := row.peer_seconds:
            best = min(times, key=times.__getitem__)
            speed, verdict = times[best] / row.seconds, "-"
            if row.target is not None:
                verdict = f"{row.target:.2f}x: {'met' if speed >= row.target else 'missed'}"
            cells = [best, f"{times[best] * 1e3:.2f}", f"{speed:.2f}x", verdict]
        own = [f"{row.seconds * 1e3:.2f}", f"{row.flops / row.seconds / 1e9:.0f}"]
        table.append([row.work, *own, row.rival, *cells])
        for peer, note in row.notes.items():
            time = f"{times[peer] * 1e3:.2f} ms, " if peer in times else ""
            notes += [f"- {row.work}, {row.rival}, {peer}: {time}{note}"] * (peer != "jagged")
    return "\n".join([markdown(table), "", "Each peer's fastest form:", *notes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_threads_and_rounds(parser, rounds=11)
    parser.add_argument("--only", nargs="+", choices=WORKS, default=WORKS, help="run only these")
    parser.add_argument("--no-compile", action="store_true", help="leave torch.compile's peers out")
    options = parser.parse_args()

    keep_freed_memory()
    torch.set_num_threads(options.threads)
    # maxsim-cpu reads these when it is first used.
    os.environ["RAYON_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = str(options.threads)
    rows = []
    with torch.no_grad(), jagged.Context(threads=options.threads):
        for name in options.only:
            print(f"timing {name}", file=sys.stderr)
            torch.manual_seed(0)
            # After a few shapes it would silently run eagerly.
            torch.compiler.reset()
            make, lengths = WORKS[name]
            rows += compare(name, make(lengths, not options.no_compile), options.rounds)
    print(f"float32, {options.threads} thread(s), PyTorch {torch.__version__}, times in ms\n")
    print(format_table(rows))


if __name__ == "__main__":
    main()
