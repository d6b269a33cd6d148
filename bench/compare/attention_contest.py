"""Attention on one batch in jagged and in PyTorch: forward, or forward and backward."""

from dataclasses import replace
from functools import partial

import torch
from torch.utils.dlpack import from_dlpack

import jagged
from contestants import Peers, Variant
from peers.attention import Batch, in_torch, with_backward

INPUTS = ("query", "key", "value")


def set_up_contest(batch: Batch, backward: bool) -> tuple[Variant, Peers]:
    """jagged, and each peer's variants."""
    query = jagged.JaggedTensor(batch.query, jagged.Ragged.from_lengths(batch.query_lengths))
    key = jagged.JaggedTensor(batch.key, jagged.Ragged.from_lengths(batch.key_lengths))
    value = jagged.JaggedTensor(batch.value, key.ragged())

    def attend(
        q: jagged.JaggedTensor, k: jagged.JaggedTensor, v: jagged.JaggedTensor
    ) -> jagged.JaggedTensor:
        return jagged.scaled_dot_product_attention(q, k, v, causal=batch.causal)

    if not backward:
        forward = partial(attend, query, key, value)
        return Variant("jagged", forward, lambda x: from_dlpack(x.values())), in_torch(batch)

    cotangent = torch.randn(batch.query.shape, generator=torch.Generator().manual_seed(1))
    of_output = jagged.JaggedTensor(cotangent, query.ragged())
    ours = Variant(
        "jagged",
        lambda: jagged.vjp(attend, query, key, value)[1](of_output),
        lambda gradients: torch.cat([from_dlpack(x.values()).flatten() for x in gradients]),
    )
    tracked = replace(batch, **{x: getattr(batch, x).detach().requires_grad_() for x in INPUTS})
    return ours, {
        peer: (with_backward(variant, tracked, cotangent) for variant in variants)
        for peer, variants in in_torch(tracked).items()
    }
