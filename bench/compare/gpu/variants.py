"""Attention's variants and MaxSim, as problems for the contest."""

from collections.abc import Iterator
from functools import partial

import peers.maxsim
import peers.variants
import variants
from contestants import Variant
from gpu.cases import MaxSim, Variants
from gpu.forms import Forms, Problem, Source, ours, sample
from gpu.report import COMPILED, FLEX, JAGGED, PADDED
from peers.attention import groupings


def attention(shape: Variants, source: Source) -> Problem:
    def draw() -> variants.Attention:
        plain = variants.self_attention(source.normal, shape.lengths, shape.heads, shape.head_size)
        return variants.OPTIONS[shape.option](plain, source.normal)

    first = draw()
    options = [first.key_ranges, first.relative_bias, first.bias, *(first.prefix or ())]
    useful_bytes = 4 * first.batch.query.nbytes + sum(x.nbytes for x in options if x is not None)
    inputs = [first, *(draw() for _ in source.sets(useful_bytes)[1:])]
    contestants: dict[str, Forms] = {
        JAGGED: ours("attention_variant"),
        PADDED: partial(peers.variants.padded, compiled=False),
    }
    if first.pointwise:
        # FlexAttention always takes a softmax.
        contestants[f"{COMPILED}, padded"] = partial(peers.variants.padded, compiled=True)
    else:
        contestants[FLEX] = peers.variants.flex
    expected = {first.starts[i]: inputs[-1].reference(i) for i in sample(shape.lengths)}
    return Problem(first.flops, useful_bytes, inputs, contestants, expected)


def maxsim(shape: MaxSim, source: Source) -> Problem:
    lengths = shape.document_lengths
    tokens = shape.queries * shape.query_length + sum(lengths)
    useful_bytes = tokens * shape.size * source.dtype.itemsize
    inputs = [
        variants.retrieval(source.normal, shape.queries, shape.query_length, lengths, shape.size)
        for _ in source.sets(useful_bytes)
    ]

    def peer(ways: list[str], compiled: bool, x: variants.Retrieval) -> Iterator[Variant]:
        for _, name, groups in groupings(lengths):
            if name in ways:
                yield from peers.maxsim.in_buckets(x, name, groups, compiled)

    contestants: dict[str, Forms] = {
        JAGGED: ours("maxsim"),
        PADDED: partial(peer, ["one call"], False),
        "PyTorch, buckets": partial(peer, ["lengths within 25%", "lengths within 50%"], False),
        f"{COMPILED}, padded": partial(peer, ["one call"], True),
    }
    return Problem(inputs[0].flops, useful_bytes, inputs, contestants, {0: inputs[-1].reference()})
