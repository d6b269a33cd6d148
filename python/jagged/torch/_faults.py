"""Makes bad offsets on a GPU show in the results of the call that was given them.

jagged's kernels skip such a batch and report it in a later call, which may never come. Each check
here gives a bool that stays on the device, so that nothing waits for it.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import cast

import torch
from torch import Tensor

import jagged
from jagged import DType, JaggedTensor, Ragged
from jagged.torch._exchange import copy_to_torch

# jagged's limit. A GPU marks a Ragged as invalid by a last offset beyond it.
_MOST_TOKENS = 1 << 56


def is_checked_late(x: Tensor | JaggedTensor | Ragged) -> bool:
    return str(x.device) != "cpu"


def are_bad_offsets(offsets: Tensor, tokens: int) -> Tensor:
    """Whether they decrease, or lie outside 0 to `tokens`."""
    return (offsets != offsets.clamp(0, tokens).cummax(0).values).any()


def are_bad_ranges(key_ranges: JaggedTensor, k: JaggedTensor) -> Tensor:
    """In jagged's operations, which skip holes and already have the lengths on the device."""
    key_counts = jagged.sum(jagged.ones_like(k[:, :, :1, :1], DType.int64), 1, keepdim=True)
    begins, ends = key_ranges[..., :1], key_ranges[..., 1:]
    return copy_to_torch(jagged.any((begins < 0) | (begins > ends) | (ends > key_counts)))


def is_bad_batch(x: JaggedTensor | Ragged) -> Tensor:
    """Whether its Ragged was found invalid when it was built, or runs past its values."""
    tokens = x.values().shape[x.ragged_dim() - 1] if isinstance(x, JaggedTensor) else _MOST_TOKENS
    return copy_to_torch(x.offsets()[-1] > cast(int, tokens))


def offset_faults(*batches: tuple[Tensor, Tensor]) -> list[Tensor]:
    """Of each pair of values and offsets that the host has not checked."""
    # Self-attention gives the same offsets twice.
    distinct = {(id(offsets), len(values)): offsets for values, offsets in batches}
    return [are_bad_offsets(x, tokens) for (_, tokens), x in distinct.items() if is_checked_late(x)]


def poison_with_nan(results: Iterable[Tensor | None], faults: Sequence[Tensor]) -> None:
    """Fills the results with NaN if any of the faults on their device is true."""
    is_bad = {
        device: functools.reduce(torch.logical_or, (x for x in faults if x.device == device))
        for device in {x.device for x in faults}
    }
    for result in results:
        if result is None or result.device not in is_bad:
            continue
        if result.is_floating_point():
            result.masked_fill_(is_bad[result.device], torch.nan)
        else:
            # No integer shows that it is wrong, so this fails as PyTorch does on a bad index.
            torch._assert_async(~is_bad[result.device], "jagged.torch: a batch has bad offsets")
