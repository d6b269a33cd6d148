"""The ways to run attention's variants without jagged, prepared by the rules of attention.py."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.nn.utils.rnn import pad_sequence

from contestants import Peers, Variant
from gpu.forms import Copied
from peers.attention import (
    MAX_SCORE_BYTES,
    Batch,
    Bucket,
    bucketed,
    by_grouping,
    by_products,
    in_buckets,
)
from variants import Attention


def padded_addends(x: Attention, members: list[int]) -> Tensor:
    """[B, H or 1, queries, keys]. Padding queries see every key, so that they give no NaN."""
    addends = [x.addend(i).to(x.batch.query.dtype) for i in members]
    padded = addends[0].new_zeros(len(members), *max(added.shape for added in addends))
    for row, added in zip(padded, addends, strict=True):
        row[:, : added.shape[1], : added.shape[2]] = added
        row[:, : added.shape[1], added.shape[2] :] = -torch.inf
    return padded


class MaskedBucket(Bucket):
    """Its mask holds the variant's biases and ranges."""

    def __init__(self, x: Attention, batch: Batch, members: list[int], form: str) -> None:
        self.added = padded_addends(x, members)
        super().__init__(batch, members, form)

    def mask(self) -> Tensor:
        return self.added

    def products(self, q: Tensor, k: Tensor, v: Tensor) -> partial[Tensor]:
        added = self.added.expand(-1, q.shape[1], -1, -1)
        return partial(by_products, *(x.flatten(0, 1) for x in (q, k.mT.contiguous(), v, added)))


def masked(x: Attention) -> Peers:
    forms = partial(bucketed, x.batch, make=partial(MaskedBucket, x))
    return by_grouping(x.lengths, x.batch.score_bytes, forms)


def flex(x: Attention) -> Iterator[Variant]:
    """On all the tokens as one sequence, as FlexAttention's authors advise for documents."""
    q, k, v = x.batch.query, x.batch.key, x.batch.value
    if x.prefix:
        k, v = torch.cat([x.prefix[0], k]), torch.cat([x.prefix[1], v])
    prefix, relative_bias = x.prefix_length, x.relative_bias
    first_key = x.for_each_token(x.starts) + prefix
    begin, end = ((first_key + bound).int() for bound in x.visible)
    first_pair = x.for_each_token(x.pair_starts) + x.positions * x.for_each_token(x.lengths)
    pair_of_key_zero = first_pair - first_key
    bias = None if x.bias is None else x.bias.T.contiguous()

    def is_visible(b: Tensor, h: Tensor, query: Tensor, key: Tensor) -> Tensor:
        is_own = (begin[query] <= key) & (key < end[query])
        return is_own | (key < prefix) if prefix else is_own

    def with_biases(score: Tensor, b: Tensor, h: Tensor, query: Tensor, key: Tensor) -> Tensor:
        if relative_bias is not None:
            middle = relative_bias.shape[1] // 2
            score = score + relative_bias[h, middle + (key - prefix - query).clamp(-middle, middle)]
        if bias is not None:
            score = score + bias[h, (pair_of_key_zero[query] + key).clamp(0, bias.shape[1] - 1)]
        return score

    blocks = create_block_mask(is_visible, None, None, len(q), len(k), device=q.device)
    q, k, v = (t.transpose(0, 1).contiguous()[None] for t in (q, k, v))
    run = partial(torch.compile(flex_attention, dynamic=False), q, k, v, with_biases, blocks)
    yield Variant("packed, block mask", run, lambda output: output[0].transpose(0, 1))


def pointwise_products(q: Tensor, k: Tensor, v: Tensor, first_row: int = 0) -> Tensor:
    """Causal, for scaled queries and transposed keys. Padding has weight silu(0) = 0."""
    return torch.bmm(F.silu(torch.bmm(q, k), inplace=True).tril_(first_row), v)


def pointwise_in_bands(q: Tensor, k: Tensor, v: Tensor, rows: int) -> Tensor:
    """A band of rows skips the keys after it, and its scores stay in the caches."""
    bands = [
        pointwise_products(q[:, i : i + rows], k[..., : i + rows], v[:, : i + rows], i)
        for i in range(0, q.shape[1], rows)
    ]
    return torch.cat(bands, dim=1) if len(bands) > 1 else bands[0]


class PointwiseBucket(Bucket):
    def __init__(
        self, function: Callable[..., Tensor], batch: Batch, members: list[int], form: str
    ) -> None:
        self.function = function
        super().__init__(batch, members, "products")

    def products(self, q: Tensor, k: Tensor, v: Tensor) -> partial[Tensor]:
        inputs = (q * q.shape[3] ** -0.5, k.mT.contiguous(), v)
        return partial(self.function, *(x.flatten(0, 1) for x in inputs))


def pointwise(x: Attention, compiled: bool) -> Peers:
    def forms(ways: dict[str, Any], name: str, groups: list[list[int]]) -> Iterator[Variant]:
        fits = max(map(x.batch.score_bytes, groups)) <= MAX_SCORE_BYTES
        if not fits and len(groups) == 1:
            raise RuntimeError("its padded score matrix would pass 2 GiB")
        for way, function in ways.items() if fits else ():
            yield in_buckets(x.batch, name, groups, way, partial(PointwiseBucket, function))

    def grouped(ways: dict[str, Any]) -> Peers:
        return by_grouping(x.lengths, x.batch.score_bytes, partial(forms, ways))

    bands = {f"{n} rows at a time": partial(pointwise_in_bands, rows=n) for n in (64, 128, 256)}
    peers = grouped({"products": pointwise_products})
    peers |= {f"{peer}, in bands": grouped(bands)[peer] for peer in ("loop", "buckets")}
    if compiled:
        function = torch.compile(pointwise_products, dynamic=True)
        peers["torch.compile"] = grouped({"products": function})["loop"]
    return peers


def padded(x: Attention, compiled: bool) -> Iterator[Variant]:
    """One dense call, for a GPU. It takes any variant, and gives each sequence the prefix."""
    members = list(range(len(x.lengths)))
    sequences = zip(*(x.sequence(i) for i in members), strict=True)
    q, k, v = (
        pad_sequence([t.transpose(0, 1) for t in each], batch_first=True).transpose(1, 2)
        for each in sequences
    )
    if x.pointwise:
        function: Callable[..., Tensor] = pointwise_products
        inputs = [t.flatten(0, 1) for t in (q * q.shape[3] ** -0.5, k.mT, v)]
    else:
        function = F.scaled_dot_product_attention
        added = padded_addends(x, members)
        # The fused kernels copy a mask in each call unless its rows are aligned.
        inputs = [q, k, v, F.pad(added, (0, -added.shape[3] % 16))[..., : added.shape[3]]]
    run = partial(torch.compile(function, dynamic=False) if compiled else function, *inputs)

    def unpack(output: Tensor) -> Tensor:
        return output.reshape(q.shape).transpose(1, 2)[x.for_each_token(members), x.positions]

    yield Copied("padded", run, unpack, buffers=lambda output: [output])
