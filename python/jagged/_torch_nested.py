"""Conversions to and from torch.nested. PyTorch is imported only when one is called."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from jagged._core import InvalidArgument, JaggedTensor, Ragged, from_sequences

if TYPE_CHECKING:
    import torch


def from_torch_nested(nested: torch.Tensor) -> JaggedTensor:
    """Shares the values of a nested tensor with the jagged layout; copies a strided one."""
    import torch

    if not nested.is_nested:
        raise InvalidArgument("from_torch_nested: the tensor is not nested; use from_dense")
    if nested.layout != torch.jagged:
        return from_sequences([sequence.detach() for sequence in nested.unbind()])
    batch: Any = nested  # torch.Tensor's annotations lack offsets() and lengths().
    ragged_dim = next(d for d, size in enumerate(batch.shape) if not isinstance(size, int))
    ragged = Ragged.from_offsets(batch.offsets(), batch.lengths())
    return JaggedTensor(batch.values().detach(), ragged, ragged_dim)


def to_torch_nested(x: JaggedTensor, *, like: torch.Tensor | None = None) -> torch.Tensor:
    """A nested tensor with the jagged layout that shares x's values.

    PyTorch combines two nested tensors only if they hold the very same offsets tensor. The result
    holds that of `like`, whose sequences must lie as x's do.
    """
    import torch

    offsets = torch.from_dlpack(x.offsets())
    lengths = torch.from_dlpack(x.lengths()) if x.has_holes() else None
    if like is not None:
        model: Any = like
        theirs = from_torch_nested(like)
        if (
            like.layout != torch.jagged
            or theirs.nested_int() != x.nested_int()
            or theirs.offsets().tolist() != x.offsets().tolist()
        ):
            raise InvalidArgument(f"to_torch_nested: x has {x.ragged()}, like {theirs.ragged()}")
        offsets, lengths = model.offsets(), model.lengths()
    return torch.nested.nested_tensor_from_jagged(
        torch.from_dlpack(x.values()),
        offsets,
        lengths,
        jagged_dim=x.ragged_dim(),
        min_seqlen=x.min_seqlen(),
        max_seqlen=x.max_seqlen(),
    )
