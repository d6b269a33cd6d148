"""The attention function behind transformers' attn_implementation="jagged"."""

from typing import Any

import torch
from torch import Tensor

from jagged import InvalidArgument
from jagged.torch._attention import Window, varlen_attention
from jagged.torch._transformers_mask import NAME, Keys, Mask
from jagged.torch._transformers_packing import (
    Shape,
    checked_offsets,
    documents_by_offsets,
    documents_by_positions,
)

# Keywords by which models change attention, or ask for its weights. A model also passes on whatever
# else it was called with, so an unknown keyword is no error.
_REFUSED = ("head_mask", "output_attentions", "sinks", "indices", "block_indices", "block_table")


def _check_request(module: torch.nn.Module, dropout: float, keywords: dict[str, Any]) -> None:
    for name in _REFUSED:
        if keywords.get(name) is not None and keywords[name] is not False:
            raise InvalidArgument(
                f"{NAME}: {name} is not offered; leave it out, or load the model with "
                'attn_implementation="eager"'
            )
    if dropout != 0:
        config = getattr(getattr(module, "config", None), "__dict__", {})
        names = [name for name, value in config.items() if "drop" in name and value == dropout]
        names = [name for name in names if "att" in name] or names
        setting = " and ".join(f"{name}=0.0" for name in names) or "its attention dropout at 0.0"
        raise InvalidArgument(
            f"{NAME}: the model asks for an attention dropout of {dropout}, but jagged's "
            f"attention has none; load or configure it with {setting}, or call eval() for inference"
        )


def _check_mask(mask: Mask | Tensor, shape: Shape) -> None:
    rows, queries, slots = shape
    if isinstance(mask, Mask):
        if mask.shape not in ((rows, 1, queries, slots), (rows, 1, 1, slots)):
            raise InvalidArgument(
                f"{NAME}: the mask is {list(mask.shape)}, but there are {rows} rows of {queries} "
                f"queries and {slots} keys; give attention_mask an entry for each key"
            )
    elif mask.dim() != 4 or not (mask.dtype == torch.bool or mask.is_floating_point()):
        raise InvalidArgument(
            f"{NAME}: a dense attention mask must be bools or floats [{rows}, heads or 1, "
            f"{queries}, {slots}], not {mask.dtype} {list(mask.shape)}"
        )


def _key_ranges(mask: Mask, documents: Tensor | None, queries: int) -> Tensor:
    """[B, Q, R, 2], among the real keys."""
    ranges = mask.ranges.expand(-1, queries, -1, -1)
    if documents is not None:
        begins, ends = documents.to(ranges.device).split(1, 3)
        if mask.chunk_size is not None:
            # A document's chunks count from its own first token.
            positions = mask.query_slots[:, None, None].expand_as(begins)
            own = torch.cat([positions - (positions - begins) % mask.chunk_size, positions + 1], 3)
            ranges = own.where(begins > 0, ranges)
        ranges = ranges.clamp(begins, ends)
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
        is_causal = bool(getattr(module, "is_causal", True) if is_causal is None else is_causal)
        options |= {"causal": is_causal, "window": _window(sliding_window)}
    elif isinstance(mask, Mask) and mask.hides_nothing:
        mask, is_causal = None, False
    else:
        _check_mask(mask, shape)
        is_causal = isinstance(mask, Mask) and mask.is_causal

    keys = mask.keys if isinstance(mask, Mask) else None
    documents = None
    given = keywords.get("cu_seq_lens_q"), keywords.get("cu_seq_lens_k")
    offsets = checked_offsets(*given, shape, is_causal, attention_mask)
    if offsets is not None:
        if mask is None and bias is None:
            cu_q, cu_k = offsets.cu_q, offsets.cu_k
        else:
            documents = documents_by_offsets(offsets.cu_q, offsets.cu_k, shape)
    elif not isinstance(attention_mask, Tensor):
        positions = keywords.get("position_ids")
        documents = documents_by_positions(positions, shape, is_causal, attention_mask)
        if mask is None and is_causal and queries > 1:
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
    if offsets is not None:
        # varlen_attention answers a negative offset with NaN, and with an error once it can.
        marked = cu_q.masked_fill(offsets.is_bad.to(cu_q.device), -1)
        cu_q, cu_k = marked, marked if cu_k is cu_q else cu_k
    return varlen_attention(q, k, v, cu_q, cu_k, **options).unflatten(0, (rows, queries)), None
