"""The ways to run variable-length attention on a GPU in PyTorch, each at its best.

As on the CPU, offsets and layouts are prepared outside the timed call. Here `unpack` gives a view
with the tokens first and the heads in order, which may span two dimensions.
"""

from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from typing import cast

import torch
import torch.nn.functional as F
import torch.utils.deterministic
from torch.nn.attention import SDPBackend, sdpa_kernel

from contestants import Variant
from gpu.forms import Forms, joined
from peers.attention import Batch

# The offsets of queries and of keys, and the longest of each.
Varlen = tuple[torch.Tensor, torch.Tensor, int, int]


def offsets(lengths: list[int], device: torch.device) -> torch.Tensor:
    return torch.tensor(list(accumulate(lengths, initial=0)), dtype=torch.int32, device=device)


def varlen_arguments(batch: Batch) -> Varlen:
    return (
        offsets(batch.query_lengths, batch.query.device),
        offsets(batch.key_lengths, batch.key.device),
        max(batch.query_lengths),
        max(batch.key_lengths),
    )


def flash_varlen(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, varlen: Varlen) -> torch.Tensor:
    results = torch.ops.aten._flash_attention_forward(q, k, v, *varlen, 0.0, False, False)
    return cast(torch.Tensor, results[0])


def cudnn_varlen(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, varlen: Varlen) -> torch.Tensor:
    results = torch.ops.aten._cudnn_attention_forward(q, k, v, None, *varlen, True)
    return cast(torch.Tensor, results[0])


# Unmasked attention, for the models.
VARLEN = {"FlashAttention-2": flash_varlen, "cuDNN": cudnn_varlen}


def flash(batch: Batch) -> Iterator[Variant]:
    arguments = (batch.query, batch.key, batch.value, *varlen_arguments(batch))
    run = partial(torch.ops.aten._flash_attention_forward, *arguments, 0.0, batch.masked, False)
    yield Variant("varlen", run, lambda results: results[0])


def cudnn(batch: Batch) -> Iterator[Variant]:
    """Its causal mask is top-left, so it is right only for as many queries as keys."""
    arguments = (batch.query, batch.key, batch.value, None, *varlen_arguments(batch))
    attend = torch.ops.aten._cudnn_attention_forward
    for name, lse in (("varlen", False), ("varlen with log-sum-exp", True)):
        run = partial(attend, *arguments, lse, 0.0, batch.masked, False)
        yield Variant(name, run, lambda results: results[0])


def nested(batch: Batch) -> Iterator[Variant]:
    if batch.group > 1 and not batch.masked:
        # It would need a copy of the keys for each query head, and so cannot beat folding.
        return

    def wrap(x: torch.Tensor, starts: torch.Tensor, lengths: list[int]) -> torch.Tensor:
        if x.shape[1] != batch.query.shape[1]:
            x = x.repeat_interleave(batch.group, dim=1)
        return torch.nested.nested_tensor_from_jagged(
            x, starts, min_seqlen=min(lengths), max_seqlen=max(lengths)
        ).transpose(1, 2)

    query_starts, key_starts, _, _ = varlen_arguments(batch)
    same = batch.query_lengths == batch.key_lengths
    q = wrap(batch.query, key_starts if same else query_starts, batch.query_lengths)
    k, v = (wrap(x, key_starts, batch.key_lengths) for x in (batch.key, batch.value))

    def run() -> torch.Tensor:
        # Its last resort pads every sequence to the longest, which would exhaust the memory.
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
            return F.scaled_dot_product_attention(q, k, v, is_causal=batch.masked)

    yield Variant("jagged layout", run, lambda output: output.transpose(1, 2).values())


def also_folded(forms: Forms, batch: Batch) -> Iterator[Variant]:
    """As rows of their KV head, a group's queries read each key once."""
    yield from forms(batch)
    if batch.group == 1 or batch.masked:
        return
    rows = batch.query.unflatten(1, (-1, batch.group)).transpose(1, 2).flatten(0, 1).contiguous()
    lengths = [length * batch.group for length in batch.query_lengths]

    def unfold(variant: Variant, output: object) -> torch.Tensor:
        return torch.unflatten(variant.unpack(output), 0, (-1, batch.group)).transpose(1, 2)

    for variant in forms(Batch(rows, batch.key, batch.value, lengths, batch.key_lengths, False)):
        yield Variant(f"{variant.name}, heads as rows", variant.run, partial(unfold, variant))


def flash_backward(batch: Batch, cotangent: torch.Tensor, deterministic: bool) -> Iterator[Variant]:
    inputs = (batch.query, batch.key, batch.value)
    options = (*varlen_arguments(batch), 0.0, batch.masked)
    output, lse, *random, _ = torch.ops.aten._flash_attention_forward(*inputs, *options, False)
    backward = torch.ops.aten._flash_attention_backward
    # The mode would also fill each new tensor with NaN, which is no part of the kernel's cost.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]

    def run() -> object:
        torch.use_deterministic_algorithms(deterministic)
        try:
            return backward(cotangent, *inputs, output, lse, *options, *random)
        finally:
            torch.use_deterministic_algorithms(False)

    yield joined("varlen", run)


def cudnn_backward(batch: Batch, cotangent: torch.Tensor) -> Iterator[Variant]:
    inputs = (batch.query, batch.key, batch.value)
    varlen = varlen_arguments(batch)
    found = torch.ops.aten._cudnn_attention_forward(*inputs, None, *varlen, True, 0.0, batch.masked)
    saved = (*inputs, *found[:2], *found[6:8], None, *varlen, 0.0, batch.masked)
    yield joined("varlen", partial(torch.ops.aten._cudnn_attention_backward, cotangent, *saved))


PEER_FORMS: dict[str, Forms] = {
    "FlashAttention-2": partial(also_folded, flash),
    "cuDNN": partial(also_folded, cudnn),
    "torch.nested": partial(also_folded, nested),
}
