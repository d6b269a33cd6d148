"""The attention function behind transformers' attn_implementation="jagged"."""

from typing import Any

import torch
from torch import Tensor

from jagged import InvalidArgument
from jagged.torch._attention import Window, varlen_attention
from jagged.torch._transformers_mask import Keys, Mask

_NAME = 'attn_implementation="jagged"'
# Keywords by which models change attention, or ask for its weights. A model also passes on whatever
# else it was called with, so an unknown keyword is no error.
_REFUSED = ("head_mask", "output_attentions", "sinks", "indices", "block_indices", "block_table")

# The rows of the batch, and the queries and the slots for keys in each.
Shape = tuple[int, int, int]


def _check_request(module: torch.nn.Module, dropout: float, keywords: dict[str, Any]) -> None:
    for name in _REFUSED:
        if keywords.get(name) is not None and keywords[name] is not False:
            raise InvalidArgument(
                f"{_NAME}: {name} is not offered; leave it out, or load the model with "
                'attn_implementation="eager"'
            )
    if dropout != 0:
        config = getattr(getattr(module, "config", None), "__dict__", {})
        names = [name for name, value in config.items() if "drop" in name and value == dropout]
        names = [name for name in names if "att" in name] or names
        setting = " and ".join(f"{name}=0.0" for name in names) or "its attention dropout at 0.0"
        raise InvalidArgument(
            f"{_NAME}: the model asks for an attention dropout of {dropout}, but jagged's "
            f"attention has none; load or configure it with {setting}, or call eval() for inference"
        )


def _check_mask(mask: Mask | Tensor, shape: Shape) -> None:
    rows, queries, slots = shape
    if isinstance(mask, Mask):
        if mask.shape not in ((rows, 1, queries, slots), (rows, 1, 1, slots)):
            raise InvalidArgument(
                f"{_NAME}: the mask is {list(mask.shape)}, but there are {rows} rows of {queries} "
                f"queries and {slots} keys; give attention_mask an entry for each key"
            )
    elif mask.dim() != 4 or not (mask.dtype == torch.bool or mask.is_floating_point()):
        raise InvalidArgument(
            f"{_NAME}: a dense attention mask must be bools or floats [{rows}, heads or 1, "
            f"{queries}, {slots}], not {mask.dtype} {list(mask.shape)}"
        )


def _offsets(keywords: dict[str, Any], shape: Shape) -> tuple[Tensor, Tensor] | None:
    """Of a packed batch's documents, counting through all rows."""
    rows, queries, slots = shape
    cu_q, cu_k = keywords.get("cu_seq_lens_q"), keywords.get("cu_seq_lens_k")
    if cu_q is None and cu_k is None:
        return None
    if cu_q is None or cu_k is None or cu_q.shape != cu_k.shape:
        raise InvalidArgument(f"{_NAME}: give both cu_seq_lens_q and cu_seq_lens_k, of one size")
    # Models pass the same keywords to cross-attention, and to each step on a cache.
    if queries != slots and (cu_q[-1] != rows * queries or cu_k[-1] != rows * slots):
        raise InvalidArgument(
            f"{_NAME}: cu_seq_lens_q and cu_seq_lens_k end at {int(cu_q[-1])} and {int(cu_k[-1])}, "
            f"but a layer has {rows * queries} queries and {rows * slots} keys; pad this batch"
        )
    return cu_q, cu_k


def _documents_by_offsets(cu_q: Tensor, cu_k: Tensor, shape: Shape) -> Tensor:
    """[B, Q, 1, 2]: the slots of each query's document."""
    rows, queries, slots = shape
    tokens = torch.arange(rows * queries, device=cu_q.device).view(rows, queries, 1)
    document = torch.searchsorted(cu_q[1:].contiguous(), tokens, right=True)
    # Tokens after the last offset get an empty document there.
    ends = cu_k[torch.stack([document, document + 1], 3).clamp(max=len(cu_k) - 1)]
    row_starts = slots * torch.arange(rows, device=cu_k.device).view(rows, 1, 1, 1)
    return (ends - row_starts).clamp(0, slots)


def _documents_by_positions(
    position_ids: Tensor | None, shape: Shape, keys: Keys | None
) -> Tensor | None:
    """For causal attention: from where the positions last began anew, to the end of the row.

    A model leaves packing out of its mask if it has padding, or a cache, as most do by default.
    """
    rows, queries, slots = shape
    if position_ids is None or position_ids.shape[1:] != (queries,) or queries != slots:
        return None
    if keys is not None:
        is_padding = ~keys.is_real.to(position_ids.device)
        position_ids = torch.where(is_padding, position_ids.amax() + 1, position_ids)
    is_first = position_ids == position_ids.amin(1, keepdim=True)
    begins = (torch.arange(slots, device=is_first.device) * is_first).cummax(1).values
    ends = torch.full_like(begins, slots)
    return torch.stack([begins, ends], 2)[:, :, None].expand(rows, -1, -1, -1)


def _key_ranges(mask: Mask, documents: Tensor | None, queries: int) -> Tensor:
    """[B, Q, R, 2], among the real keys."""
    ranges = mask.ranges.expand(-1, queries, -1, -1)
    if documents is not None:
        ranges = ranges.clamp(*documents.to(ranges.device).split(1, 3))
    return mask.keys.ranks.gather(1, ranges.flatten(1)).view(ranges.shape)


def _packed_bias(bias: Tensor, shape: Shape, keys: Keys | None) -> Tensor:
    """From what broadcasts to [B, H, Q, K], to [pairs, H or 1] with the real keys alone."""
    rows, queries, slots = shape
    bias = bias[(None,) * (4 - bias.dim())].expand(rows, -1, queries, slots).permute(0, 2, 3, 1)
    if keys is None or keys.indices is None:
        return bias.flatten(0, 2)
    return bias[keys.is_real.to(bias.device)[:, None].expand(shape)]


def _window(sliding_window: int | tuple[int, int] | None) -> Window | None:
    """As transformers reads it for FlashAttention."""
    if isinstance(sliding_window, tuple):
        left, right = (None if side < 0 else side for side in sliding_window)
        return left, right
    return None if sliding_window is None else (sliding_window - 1, sliding_window - 1)


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Mask | Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    sliding_window: int | tuple[int, int] | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **keywords: Any,  # noqa: ANN401
) -> tuple[Tensor, None]:
    """From [B, H, tokens, D] to [B, Q, H, D]. A mask, if any, says all that a query sees.

    Padded keys are left out. Padded queries are not: a mask does not say whether the queries are
    the tokens that it describes, and some models read their results.
    """
    _check_request(module, dropout, keywords)
    # Learned queries may be one row for all.
    query = query.expand(len(key), -1, -1, -1)
    shape = rows, queries, slots = len(key), query.shape[2], key.shape[2]
    q, k, v = (x.transpose(1, 2).flatten(0, 1) for x in (query, key, value))
    row_numbers = torch.arange(rows + 1, device=q.device)
    cu_q, cu_k = row_numbers * queries, row_numbers * slots
    mask, bias = attention_mask, position_bias
    options: dict[str, Any] = {"scale": scaling, "softcap": softcap, "sinks": s_aux}

    if mask is None:
        is_causal = getattr(module, "is_causal", True) if is_causal is None else is_causal
        options |= {"causal": is_causal, "window": _window(sliding_window)}
    elif isinstance(mask, Mask) and mask.hides_nothing:
        mask, is_causal = None, False
    else:
        _check_mask(mask, shape)
        is_causal = isinstance(mask, Mask) and mask.is_causal

    keys = mask.keys if isinstance(mask, Mask) else None
    documents = None
    if offsets := _offsets(keywords, shape):
        if mask is None and bias is None:
            cu_q, cu_k = offsets
        else:
            documents = _documents_by_offsets(*offsets, shape)
    elif is_causal:
        documents = _documents_by_positions(keywords.get("position_ids"), shape, keys)
        if mask is None and queries > 1:
            options["alignment"] = "top_left"  # As under "sdpa".

    ranges = _key_ranges(mask, documents, queries) if isinstance(mask, Mask) else documents
    if keys is not None and keys.indices is not None:
        k, v = (x.index_select(0, keys.indices.to(x.device)) for x in (k, v))
        cu_k = keys.cu_seqlens.to(q.device)
    if isinstance(mask, Tensor):
        added = torch.where(mask, 0.0, -torch.inf) if mask.dtype == torch.bool else mask
        bias = added if bias is None else bias + added
    if ranges is not None:
        options["key_ranges"] = ranges.flatten(0, 1).to(q.device)
    if bias is not None:
        options["bias"] = _packed_bias(bias, shape, keys)
    return varlen_attention(q, k, v, cu_q, cu_k, **options).unflatten(0, (rows, queries)), None
