"""Conversions to and from torch.nested. PyTorch is imported only when one is called."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from jagged._core import (
    InvalidArgument,
    JaggedTensor,
    Ragged,
    contiguous,
    from_sequences,
    to,
)

if TYPE_CHECKING:
    import torch


def from_torch_nested(nested: torch.Tensor) -> JaggedTensor:
    """Shares the values of a nested tensor with the jagged layout; copies a strided one."""
    import torch

    if not nested.is_nested:
        raise InvalidArgument("from_torch_nested: the tensor is not nested; use from_dense")
    if nested.layout != torch.jagged:
        return from_sequences(nested.unbind())
    batch: Any = nested  # torch.Tensor's annotations lack offsets() and lengths().
    ragged_dim = next(d for d, size in enumerate(batch.shape) if not isinstance(size, int))
    ragged = Ragged.from_offsets(batch.offsets(), batch.lengths())
    return JaggedTensor(batch.values(), ragged, ragged_dim)


def to_torch_nested(x: JaggedTensor, *, like: torch.Tensor | None = None) -> torch.Tensor:
    """A nested tensor with the jagged layout that shares x's values.

    PyTorch's reductions read holes, and it has no read-only tensors, so such values are copied.

    PyTorch combines two nested tensors only if they hold the very same offsets tensor. The result
    holds that of `like`, which must have x's lengths and no holes.
    """
    import torch
    from torch.utils.dlpack import from_dlpack

    if x.has_holes():
        x = contiguous(x)
    # With its lengths on the GPU, even a packed batch may have spare tokens at the end.
    values = from_dlpack(x.values()).narrow(x.ragged_dim() - 1, 0, x.ragged().num_tokens())
    offsets = from_dlpack(to(x.offsets(), x.device))
    if like is not None:
        treedef: Any = like
        if (
            like.layout != torch.jagged
            or like.device != offsets.device
            or not torch.equal(treedef.offsets().long(), offsets)
            or treedef.lengths() is not None
        ):
            raise InvalidArgument(
                f"to_torch_nested: like must be on {x.device}, with no holes and the lengths of "
                f"{x.ragged()}"
            )
        offsets = treedef.offsets()
    return torch.nested.nested_tensor_from_jagged(
        values,
        offsets,
        jagged_dim=x.ragged_dim(),
        min_seqlen=x.min_seqlen(),
        max_seqlen=x.max_seqlen(),
    )
