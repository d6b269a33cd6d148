"""The documents of a packed batch, from offsets or from positions."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from jagged import InvalidArgument
from jagged.torch._faults import are_bad_offsets
from jagged.torch._transformers_mask import NAME, Mask

# The rows of the batch, and the queries and the slots for keys in each.
Shape = tuple[int, int, int]

# A check waits for the GPU, so the layers of one call share it.
_last_checked = WeakIdKeyDictionary()


def _check_offsets(cu_q: Tensor, cu_k: Tensor, shape: Shape, is_causal: bool) -> None:
    rows, queries, slots = shape
    q, k = cu_q.tolist(), cu_k.tolist()
    if q != sorted(q) or k != sorted(k):
        raise InvalidArgument(f"{NAME}: cu_seq_lens_q or _k decreases; give offsets, not lengths")
    # Models pass the same keywords to cross-attention, and to each step on a cache.
    if (q[0], k[0], q[-1], k[-1]) != (0, 0, rows * queries, rows * slots):
        raise InvalidArgument(
            f"{NAME}: cu_seq_lens_q runs from {q[0]} to {q[-1]} and cu_seq_lens_k from {k[0]} to "
            f"{k[-1]}, but a layer has {rows * queries} queries and {rows * slots} keys; count "
            "from 0 through all rows, with their padding"
        )
    ends = set(zip(q, k, strict=True))
    for row in range(1, rows):
        if (row * queries, row * slots) not in ends:
            raise InvalidArgument(
                f"{NAME}: a document spans rows {row - 1} and {row}; end one at {row * queries} "
                f"in cu_seq_lens_q and at {row * slots} in cu_seq_lens_k"
            )
    if is_causal and queries == slots and q != k:
        raise InvalidArgument(
            f"{NAME}: cu_seq_lens_q and cu_seq_lens_k differ, but the queries and the keys are the "
            "same tokens; give the same offsets"
        )


def _do_not_fit(cu_q: Tensor, cu_k: Tensor, shape: Shape, is_causal: bool) -> Tensor:
    """Whether _check_offsets would raise, as a bool that stays on the device."""
    rows, queries, slots = shape
    row = torch.arange(rows + 1, device=cu_q.device)[:, None]
    is_bad = ~((cu_q == row * queries) & (cu_k == row * slots)).any(1).all()
    is_bad |= are_bad_offsets(cu_q, rows * queries) | are_bad_offsets(cu_k, rows * slots)
    if is_causal and queries == slots:
        is_bad |= (cu_q != cu_k).any()
    return is_bad


def _is_capturing(x: Tensor) -> bool:
    return x.is_cuda and torch.cuda.is_current_stream_capturing()


@torch.library.custom_op("jagged::offsets_fault", mutates_args=())
def _fault(
    cu_q: Tensor, cu_k: Tensor, shape: list[int], is_causal: bool, of_this_call: Tensor
) -> Tensor:
    """Raises for bad offsets where the host reads them, and elsewhere gives true for them.

    As an operation, it reads the offsets with no break in torch.compile's graph.
    """
    rows, queries, slots = shape
    request = shape, is_causal, [(id(x), x.is_inference() or x._version) for x in (cu_q, cu_k)]
    is_capturing = _is_capturing(cu_q)
    if not is_capturing and _last_checked.get(of_this_call) != request:
        _check_offsets(cu_q, cu_k, (rows, queries, slots), is_causal)
        _last_checked[of_this_call] = request
    elif is_capturing or cu_q.is_inference() or cu_k.is_inference():
        # No version tells when these are refilled.
        return _do_not_fit(cu_q, cu_k.to(cu_q.device), (rows, queries, slots), is_causal)
    return cu_q.new_zeros((), dtype=torch.bool)


_fault.register_fake(lambda cu_q, *_: cu_q.new_empty((), dtype=torch.bool))


class Offsets(NamedTuple):
    """Of a packed batch's documents, counting through all rows."""

    cu_q: Tensor
    cu_k: Tensor
    is_bad: Tensor


def checked_offsets(
    cu_q: Tensor | None, cu_k: Tensor | None, shape: Shape, is_causal: bool, mask: object
) -> Offsets | None:
    if cu_q is None and cu_k is None:
        return None
    if cu_q is None or cu_k is None or cu_q.shape != cu_k.shape or cu_q.dim() != 1 or not len(cu_q):
        raise InvalidArgument(
            f"{NAME}: give both cu_seq_lens_q and cu_seq_lens_k, each as [documents + 1]"
        )
    # A mask is new in each call, which covers offsets that are refilled under inference_mode.
    of_this_call = mask.ranges if isinstance(mask, Mask) else cu_q
    return Offsets(cu_q, cu_k, _fault(cu_q, cu_k, list(shape), is_causal, of_this_call))


def documents_by_offsets(cu_q: Tensor, cu_k: Tensor, shape: Shape) -> Tensor:
    """[B, Q, 1, 2]: the slots of each query's document."""
    rows, queries, slots = shape
    tokens = torch.arange(rows * queries, device=cu_q.device).view(rows, queries, 1)
    document = torch.searchsorted(cu_q[1:].contiguous(), tokens, right=True)
    # Bad offsets end as NaN, but must not index out of bounds on the way.
    ends = cu_k[torch.stack([document, document + 1], 3).clamp(max=len(cu_k) - 1)]
    row_starts = slots * torch.arange(rows, device=cu_k.device).view(rows, 1, 1, 1)
    return (ends - row_starts).clamp(0, slots)


def _begins_anew(positions: Tensor, is_real: Tensor | None) -> Tensor:
    """[B, Q]: whether a position fails to follow that of the real token before it."""
    if is_real is None:
        return F.pad(positions.diff() != 1, (1, 0))
    tokens = torch.arange(positions.shape[1], device=positions.device)
    previous = F.pad(torch.where(is_real, tokens, -1).cummax(1).values[:, :-1], (1, 0), value=-1)
    has_previous = is_real & (previous >= 0)
    step = positions - positions.gather(1, previous.clamp(min=0))
    # Beside a mask, transformers lets positions repeat or skip. Only going back shows packing.
    is_packed = (has_previous & (step < 0)).any(1, keepdim=True)
    if len(positions) == 1:
        # In a lone row without padding, "flash_attention_2" also finds a first document of 1 token.
        is_packed = is_packed | (is_real.all() & (step[0, 1] == 0))
    # Positions may count the padding between two tokens, or not.
    return is_packed & has_previous & ((step < 1) | (step > tokens - previous))


def documents_by_positions(
    position_ids: Tensor | None, shape: Shape, is_causal: bool, mask: Mask | None
) -> Tensor | None:
    """As documents_by_offsets. The first document takes in what a cache already holds.

    transformers leaves packing out of a mask if there is padding or a cache, and some models always
    do.
    """
    rows, queries, slots = shape
    if position_ids is None or position_ids.shape[1:] != (queries,) or queries <= 1:
        return None
    # Cross-attention is given the queries' positions, which say nothing of its keys.
    if not is_causal and (mask is None or not mask.is_of_encoder):
        return None
    positions, is_real = torch.arange(queries, device=position_ids.device), None
    if mask is not None:
        positions = mask.query_slots.to(positions.device)
        if mask.has_padding_mask:
            is_real = mask.keys.is_real.to(positions.device)[:, positions]
    is_first = _begins_anew(position_ids.expand(rows, -1), is_real)
    begins = torch.where(is_first, positions, 0).cummax(1).values
    next_begins = F.pad(torch.where(is_first, positions, slots)[:, 1:], (0, 1), value=slots)
    ends = next_begins.flip(1).cummin(1).values.flip(1)
    return torch.stack([begins, ends], 2)[:, :, None]
