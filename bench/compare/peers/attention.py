"""The ways to run variable-length attention in PyTorch, each at its best.

Whatever depends on the lengths alone (masks, buckets, indices) is prepared outside the timed call,
as a model would do once for all its layers. Inputs are also laid out beforehand as each peer likes
them, and its result is left in its own layout, so no peer pays for padding or unpadding.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence

from contestants import Peers, Variant
from workloads import Workload

# A form that would need more than this for one score matrix is left out.
MAX_SCORE_BYTES = 2 << 30
# Up to about this length, separate products beat the fused kernel.
SHORT = 256


@dataclass
class Batch:
    """Packed queries, keys and values, each [tokens, heads, head size]."""

    query: torch.Tensor
    key: torch.Tensor
    value: torch.Tensor
    query_lengths: list[int]
    key_lengths: list[int]
    causal: bool

    @property
    def group(self) -> int:
        return self.query.shape[1] // self.key.shape[1]

    @property
    def masked(self) -> bool:
        """A lone query at the end of its sequence sees every key."""
        return self.causal and max(self.query_lengths) > 1

    def score_bytes(self, members: list[int]) -> int:
        """The size of these sequences' padded score matrix."""
        queries = max(self.query_lengths[i] for i in members)
        keys = max(self.key_lengths[i] for i in members)
        return 4 * len(members) * self.query.shape[1] * queries * keys

    @cached_property
    def sequences(self) -> list[tuple[torch.Tensor, ...]]:
        return list(
            zip(
                self.query.split(self.query_lengths),
                self.key.split(self.key_lengths),
                self.value.split(self.key_lengths),
                strict=True,
            )
        )


def random_batch(workload: Workload, generator: torch.Generator, dtype: torch.dtype) -> Batch:
    """Standard normal, on the generator's device."""

    def normal(lengths: str, heads: str) -> torch.Tensor:
        shape = (sum(workload[lengths]), workload[heads], workload["head_dim"])
        return torch.randn(shape, generator=generator, dtype=dtype, device=generator.device)

    return Batch(
        normal("query_lengths", "heads"),
        normal("key_lengths", "kv_heads"),
        normal("key_lengths", "kv_heads"),
        workload["query_lengths"],
        workload["key_lengths"],
        workload["causal"],
    )


def by_products(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, bias: torch.Tensor
) -> torch.Tensor:
    """Two batched products and a softmax, which beat the fused kernel on short sequences."""
    return torch.bmm(torch.baddbmm(bias, q, k, alpha=q.shape[2] ** -0.5).softmax(-1), v)


def by_unmasked_products(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """The same for queries that are already scaled."""
    return torch.bmm(torch.bmm(q, k).softmax(-1), v)


class Bucket:
    """Some sequences, padded to one length and run as one dense call."""

    def __init__(self, batch: Batch, members: list[int], form: str) -> None:
        self.batch = batch
        self.members = members
        self.query_lengths = [batch.query_lengths[i] for i in members]
        self.key_lengths = [batch.key_lengths[i] for i in members]
        q, k, v = (
            pad_sequence([batch.sequences[i][n] for i in members], batch_first=True).transpose(1, 2)
            for n in range(3)
        )
        self.output_shape = q.shape
        if form == "products if short":
            form = "products" if k.shape[2] <= SHORT else "fused, head-major"
        if form != "fused, token-major":
            q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
        self.run = self.products(q, k, v) if form == "products" else self.fused(q, k, v)

    def mask(self) -> torch.Tensor | None:
        """Additive, which is what PyTorch would turn a boolean mask into on each call."""
        keys = torch.arange(max(self.key_lengths))
        ends = torch.tensor(self.key_lengths)[:, None, None, None]
        if self.batch.masked:
            first = ends - torch.tensor(self.query_lengths)[:, None, None, None]
            visible = keys <= first + torch.arange(max(self.query_lengths))[:, None]
        else:
            visible = keys < ends
        return None if visible.all() else torch.where(visible, 0.0, -torch.inf)

    def fused(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> partial[torch.Tensor]:
        attend = F.scaled_dot_product_attention
        if not self.batch.masked:
            # As rows of their KV head, a group's queries read each key once.
            rows = q.reshape(len(q), k.shape[1], -1, q.shape[3])
            return partial(attend, rows, k, v, self.mask())
        if self.query_lengths == self.key_lengths:
            # Padding lies to the right of every real query, so the causal mask hides it too.
            return partial(attend, q, k, v, is_causal=True, enable_gqa=self.batch.group > 1)
        return partial(attend, q, k, v, self.mask(), enable_gqa=self.batch.group > 1)

    def products(self, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> partial[torch.Tensor]:
        rows = q.reshape(len(q) * k.shape[1], -1, q.shape[3])
        keys, values = k.flatten(0, 1).mT.contiguous(), v.flatten(0, 1)
        mask = self.mask()
        if mask is None:
            return partial(by_unmasked_products, rows * q.shape[3] ** -0.5, keys, values)
        bias = mask.repeat(1, k.shape[1], self.batch.group if self.batch.masked else 1, 1)
        return partial(by_products, rows, keys, values, bias.flatten(0, 1))

    def unpack(self, output: torch.Tensor) -> Iterator[tuple[int, torch.Tensor]]:
        rows = output.reshape(self.output_shape).transpose(1, 2)
        for member, length, row in zip(self.members, self.query_lengths, rows, strict=True):
            yield member, row[:length]


MakeBucket = Callable[[Batch, list[int], str], Bucket]


def in_buckets(
    batch: Batch, name: str, groups: list[list[int]], form: str, make: MakeBucket = Bucket
) -> Variant:
    buckets = [make(batch, members, form) for members in groups]

    def unpack(outputs: list[torch.Tensor]) -> torch.Tensor:
        rows = dict(row for b, o in zip(buckets, outputs, strict=True) for row in b.unpack(o))
        return torch.cat([rows[i] for i in sorted(rows)])

    inputs = [x for bucket in buckets for x in bucket.run.args[:3]]
    return Variant(f"{name}, {form}", lambda: [bucket.run() for bucket in buckets], unpack, inputs)


def bucketed(
    batch: Batch, name: str, groups: list[list[int]], make: MakeBucket = Bucket
) -> Iterator[Variant]:
    yield in_buckets(batch, name, groups, "fused, token-major", make)
    yield in_buckets(batch, name, groups, "fused, head-major", make)
    if max(map(batch.score_bytes, groups)) <= MAX_SCORE_BYTES:
        yield in_buckets(batch, name, groups, "products", make)
    if min(batch.key_lengths) <= SHORT < max(batch.key_lengths) and len(groups) > 1:
        yield in_buckets(batch, name, groups, "products if short", make)


def nested(batch: Batch) -> Iterator[Variant]:
    if batch.masked:
        raise RuntimeError("it has no causal attention on the CPU")
    if batch.score_bytes(list(range(len(batch.key_lengths)))) > MAX_SCORE_BYTES:
        raise RuntimeError("its padded score matrix would pass 2 GiB")

    def offsets(lengths: list[int]) -> torch.Tensor:
        return torch.tensor([0, *lengths]).cumsum(0)

    def wrap(x: torch.Tensor, starts: torch.Tensor, lengths: list[int]) -> torch.Tensor:
        x = x.repeat_interleave(batch.query.shape[1] // x.shape[1], dim=1)
        return torch.nested.nested_tensor_from_jagged(
            x, starts, min_seqlen=min(lengths), max_seqlen=max(lengths)
        ).transpose(1, 2)

    key_starts = offsets(batch.key_lengths)
    same = batch.query_lengths == batch.key_lengths
    q = wrap(batch.query, key_starts if same else offsets(batch.query_lengths), batch.query_lengths)
    k, v = (wrap(x, key_starts, batch.key_lengths) for x in (batch.key, batch.value))
    yield Variant(
        "jagged layout",
        lambda: F.scaled_dot_product_attention(q, k, v),
        lambda output: output.transpose(1, 2).values(),
        (q, k, v),
    )


def with_backward(variant: Variant, batch: Batch, cotangent: torch.Tensor) -> Variant:
    """Forward and backward, in the peer's own layout. It unpacks to the three gradients, joined."""
    outputs = variant.run()
    cotangents = [
        torch.empty_like(output).copy_(x)
        for output, x in zip(
            outputs if isinstance(outputs, list) else [outputs],
            torch.autograd.grad(variant.unpack(outputs), outputs, cotangent),
            strict=True,
        )
    ]

    def unpack(gradients: Sequence[torch.Tensor]) -> torch.Tensor:
        packed = batch.query, batch.key, batch.value
        found = torch.autograd.grad(variant.inputs, packed, gradients, retain_graph=True)
        return torch.cat([x.flatten() for x in found])

    return Variant(
        variant.name, lambda: torch.autograd.grad(variant.run(), variant.inputs, cotangents), unpack
    )


def groupings(lengths: list[int]) -> Iterator[tuple[str, str, list[list[int]]]]:
    """The ways to deal sequences into dense calls: the peer, the way's name, and the groups."""
    order = [i for i, length in enumerate(lengths) if length > 0]
    by_length = sorted(order, key=lengths.__getitem__)
    yield "loop", "one call per sequence", [[i] for i in order]
    for size in (4, 16, 64):
        if size < len(order):
            groups = [by_length[i : i + size] for i in range(0, len(order), size)]
            yield "buckets", f"{size} per bucket", groups
    for slack in (0, 10, 25, 50):
        groups = []
        for i in by_length:
            shortest = lengths[groups[-1][0]] if groups else 0
            if lengths[i] * 100 > shortest * (100 + slack):
                groups.append([])
            groups[-1].append(i)
        yield "buckets", f"lengths within {slack}%", groups
    yield "padded", "one call", [order]


def by_grouping(
    lengths: list[int],
    cost: Callable[[list[int]], int],
    forms: Callable[[str, list[list[int]]], Iterator[Variant]],
) -> Peers:
    """The loop, the buckets and the padded batch. `cost` is that of one group, once padded."""
    unpadded = sum(cost([i]) for i in range(len(lengths)))

    def variants(peer: str) -> Iterator[Variant]:
        for own, name, groups in groupings(lengths):
            # Buckets that are mostly padding cannot win, and would take most of the run.
            if own == peer and (peer != "buckets" or sum(map(cost, groups)) <= 3 * unpadded):
                yield from forms(name, groups)

    return {peer: variants(peer) for peer in ("loop", "buckets", "padded")}


def in_torch(batch: Batch) -> Peers:
    dense = by_grouping(batch.key_lengths, batch.score_bytes, partial(bucketed, batch))
    return dense | {"torch.nested": nested(batch)}
