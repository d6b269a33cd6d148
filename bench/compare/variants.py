"""The inputs of attention's variants and of MaxSim, on any device, and their references."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import torch
import torch.nn.functional as F

from peers.attention import Batch

# Gives standard normal numbers of a shape.
Normal = Callable[..., torch.Tensor]

PREFIX_TOKENS = 1024
# As in MPNet and T5, whose last buckets start there.
FARTHEST_OFFSET = 128


@dataclass
class Attention:
    """Self-attention with as many KV heads as query heads. The options are as jagged has them."""

    batch: Batch
    # [tokens, 1, 2]
    key_ranges: torch.Tensor | None = None
    # [H, 2n - 1]
    relative_bias: torch.Tensor | None = None
    # [pairs of a query and a key, H]
    bias: torch.Tensor | None = None
    # Keys and values that every sequence sees before its own.
    prefix: tuple[torch.Tensor, torch.Tensor] | None = None
    pointwise: bool = False

    @property
    def lengths(self) -> list[int]:
        return self.batch.key_lengths

    @property
    def prefix_length(self) -> int:
        return len(self.prefix[0]) if self.prefix else 0

    @cached_property
    def starts(self) -> list[int]:
        return list(accumulate(self.lengths, initial=0))

    @cached_property
    def pair_starts(self) -> list[int]:
        return list(accumulate((n * n for n in self.lengths), initial=0))

    def for_each_token(self, values: list[int]) -> torch.Tensor:
        """Its sequence's value."""
        each = torch.tensor(values[: len(self.lengths)])
        return each.repeat_interleave(torch.tensor(self.lengths)).to(self.batch.query.device)

    @cached_property
    def positions(self) -> torch.Tensor:
        return torch.cat([torch.arange(n) for n in self.lengths]).to(self.batch.query.device)

    @cached_property
    def visible(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Where the own keys that each query sees begin and end."""
        begin, end = torch.zeros_like(self.positions), self.for_each_token(self.lengths)
        if self.key_ranges is not None:
            begin, end = self.key_ranges[:, 0].long().unbind(1)
        return begin, end.minimum(self.positions + 1) if self.batch.causal else end

    @property
    def flops(self) -> int:
        begin, end = self.visible
        return 4 * int((end - begin + self.prefix_length).sum()) * self.batch.query[0].numel()

    def addend(self, i: int) -> torch.Tensor:
        """All that is added to sequence i's scores, as float32 [H or 1, queries, keys]."""
        tokens = slice(self.starts[i], self.starts[i + 1])
        keys = self.positions[tokens]
        begin, end = (x[tokens, None] for x in self.visible)
        added = torch.where((begin <= keys) & (keys < end), 0.0, -torch.inf)[None]
        if self.relative_bias is not None:
            middle = self.relative_bias.shape[1] // 2
            offsets = (keys - keys[:, None]).clamp(-middle, middle)
            added = added + self.relative_bias[:, middle + offsets]
        if self.bias is not None:
            pairs = self.bias[self.pair_starts[i] : self.pair_starts[i + 1]]
            added = added + pairs.T.unflatten(1, (len(keys), len(keys)))
        return F.pad(added, (self.prefix_length, 0))

    def sequence(self, i: int) -> list[torch.Tensor]:
        """Its queries, keys and values as [H, tokens, D], with a copy of the prefix."""
        q, k, v = self.batch.sequences[i]
        if self.prefix:
            k, v = torch.cat([self.prefix[0], k]), torch.cat([self.prefix[1], v])
        return [x.transpose(0, 1) for x in (q, k, v)]

    def reference(self, i: int) -> torch.Tensor:
        """Sequence i's output in float32."""
        q, k, v = (x.float() for x in self.sequence(i))
        products, added = q @ k.mT * q.shape[2] ** -0.5, self.addend(i)
        if self.pointwise:
            weights = F.silu(products + added).masked_fill(added.isinf(), 0)
        else:
            weights = (products + added).softmax(-1)
        return (weights @ v).transpose(0, 1)


def self_attention(normal: Normal, lengths: list[int], heads: int, size: int) -> Attention:
    q, k, v = (normal(sum(lengths), heads, size) for _ in range(3))
    return Attention(Batch(q, k, v, lengths, lengths, causal=False))


def causal(x: Attention) -> Attention:
    return replace(x, batch=replace(x.batch, causal=True))


def with_ranges(x: Attention, begin: torch.Tensor, end: torch.Tensor) -> Attention:
    return replace(x, key_ranges=torch.stack([begin, end], dim=1)[:, None].int())


def causal_by_ranges(x: Attention) -> Attention:
    return with_ranges(x, torch.zeros_like(x.positions), x.positions + 1)


def block_diagonal(x: Attention, count: int) -> Attention:
    """The same work, with every `count` sequences joined into one."""
    firsts = range(0, len(x.lengths), count)
    joined = [sum(x.lengths[first : first + count]) for first in firsts]
    begin = x.for_each_token([start - x.starts[i - i % count] for i, start in enumerate(x.starts)])
    batch = replace(x.batch, query_lengths=joined, key_lengths=joined)
    return with_ranges(Attention(batch), begin, begin + x.for_each_token(x.lengths))


def prefix_lm(x: Attention, normal: Normal) -> Attention:
    """The first half of each sequence is seen whole, and the rest causally."""
    end = (x.positions + 1).maximum(x.for_each_token(x.lengths) // 2)
    return with_ranges(x, torch.zeros_like(end), end)


def with_relative_bias(x: Attention, normal: Normal) -> Attention:
    return replace(x, relative_bias=normal(x.batch.query.shape[1], 2 * FARTHEST_OFFSET + 1))


def with_bias(x: Attention, normal: Normal) -> Attention:
    return replace(x, bias=normal(x.pair_starts[-1], x.batch.query.shape[1]))


def with_shared_prefix(x: Attention, normal: Normal) -> Attention:
    keys, values = (normal(PREFIX_TOKENS, *x.batch.key.shape[1:]) for _ in range(2))
    return replace(causal(x), prefix=(keys, values))


def pointwise(x: Attention, normal: Normal) -> Attention:
    return replace(causal(x), pointwise=True)


OPTIONS: dict[str, Callable[[Attention, Normal], Attention]] = {
    "key_ranges": prefix_lm,
    "relative_bias": with_relative_bias,
    "bias": with_bias,
    "shared_prefix": with_shared_prefix,
    "pointwise": pointwise,
}


@dataclass
class Retrieval:
    """Packed unit vectors [tokens, D]. The queries are all of one length, as ColBERT's are."""

    queries: torch.Tensor
    documents: torch.Tensor
    query_count: int
    lengths: list[int]

    @property
    def flops(self) -> int:
        return 2 * len(self.queries) * self.documents.numel()

    @cached_property
    def each_document(self) -> list[torch.Tensor]:
        return list(self.documents.split(self.lengths))

    def padded(self, members: list[int]) -> torch.Tensor:
        """Padding repeats a document's last token, which changes no maximum and needs no mask."""
        tokens = torch.arange(max(self.lengths[i] for i in members), device=self.documents.device)
        documents = (self.each_document[i] for i in members)
        return torch.stack([x[tokens.clamp(max=len(x) - 1)] for x in documents])

    def reference(self) -> torch.Tensor:
        """[queries, documents] in float32."""
        best = [(self.queries.float() @ x.float().T).amax(1) for x in self.each_document]
        return torch.stack(best, dim=1).view(self.query_count, -1, len(best)).sum(1)


def retrieval(
    normal: Normal, queries: int, query_length: int, lengths: list[int], size: int
) -> Retrieval:
    q, d = (F.normalize(normal(tokens, size)) for tokens in (queries * query_length, sum(lengths)))
    return Retrieval(q, d, queries, lengths)
