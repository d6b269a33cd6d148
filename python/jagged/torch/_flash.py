"""FlashAttention 2's functions for packed batches, with its own signatures."""

from typing import Any

import torch
from torch import Tensor

from jagged import InvalidArgument
from jagged.torch._attention import varlen_attention
from jagged.torch._custom_op import check_pair, check_rank


def _check_stack(operation: str, name: str, x: Tensor, count: int) -> None:
    if x.dim() != 4 or x.shape[1] != count:
        raise InvalidArgument(
            f"{operation}: {name} must be [tokens, {count}, heads, head size], not {list(x.shape)}"
        )


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:  # noqa: ANN401 (return_attn_probs decides)
    """varlen_attention, called as FlashAttention's function of this name.

    The longest lengths are not needed, and the gradient is always deterministic.
    """
    if dropout_p != 0:
        raise InvalidArgument(
            f"flash_attn_varlen_func: dropout_p = {dropout_p}, but jagged's attention has no "
            "dropout; pass 0.0"
        )
    if block_table is not None:
        raise InvalidArgument(
            "flash_attn_varlen_func: block_table is not offered; for paged keys, give "
            "jagged.scaled_dot_product_attention a PagedKV"
        )
    if alibi_slopes is not None and alibi_slopes.dim() != 1:
        raise InvalidArgument(
            f"flash_attn_varlen_func: alibi_slopes is {list(alibi_slopes.shape)}, but all "
            "sequences share their slopes; pass them as [heads]"
        )
    offsets = {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    check_rank("flash_attn_varlen_func", "[B + 1]", 1, **offsets)
    if cu_seqlens_q.shape != cu_seqlens_k.shape:
        raise InvalidArgument(
            f"flash_attn_varlen_func: cu_seqlens_q has {len(cu_seqlens_q)} offsets, but "
            f"cu_seqlens_k has {len(cu_seqlens_k)}; give as many, or call varlen_attention to "
            "share one sequence of keys"
        )
    check_pair("flash_attn_varlen_func", "window_size", window_size)
    left, right = window_size
    output, lse = varlen_attention(
        q,
        k,
        v,
        cu_seqlens_q,
        cu_seqlens_k,
        causal=causal,
        scale=softmax_scale,
        window=(None if left < 0 else left, None if right < 0 else right),
        softcap=None if softcap <= 0 else softcap,
        alibi_slopes=alibi_slopes,
        return_lse=True,
    )
    if not return_attn_probs:
        return output
    # FlashAttention marks a query without keys by +inf, and gives probabilities only with dropout.
    return output, lse.masked_fill(lse.isneginf(), torch.inf).T.contiguous(), output.new_empty(0)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:  # noqa: ANN401
    """flash_attn_varlen_func on keys and values that are [tokens, 2, heads, head size]."""
    _check_stack("flash_attn_varlen_kvpacked_func", "kv", kv, 2)
    k, v = kv.unbind(1)
    batch = q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k
    options = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic
    return flash_attn_varlen_func(*batch + options, return_attn_probs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:  # noqa: ANN401
    """flash_attn_varlen_func on [tokens, 3, heads, head size]."""
    _check_stack("flash_attn_varlen_qkvpacked_func", "qkv", qkv, 3)
    q, k, v = qkv.unbind(1)
    batch = q, k, v, cu_seqlens, cu_seqlens, max_seqlen, max_seqlen
    options = dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes, deterministic
    return flash_attn_varlen_func(*batch + options, return_attn_probs)
