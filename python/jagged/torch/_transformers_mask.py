"""transformers' masks, as ranges of keys for each query."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, NoReturn

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import masking_utils

from jagged import InvalidArgument

NAME = 'attn_implementation="jagged"'

# Whether a query sees a key, given the indices of the row, the head, the query and the key.
MaskFunction = Callable[[Any, Any, Any, Any], Any]

# Under masks that are built from these alone, a query sees one run of keys, around its own place.
_ONE_RUN = {
    "and_masks",
    "bidirectional_mask_function",
    "causal_mask_function",
    "chunked_overlay",
    "packed_sequence_mask_function",
    "remap_positions_for_packed_sequence",
    "sliding_window_bidirectional_overlay",
    "sliding_window_overlay",
}
_CHUNKS = {"and_masks", "causal_mask_function", "chunked_overlay"}
# The settings of models that may have cross-attention.
_NOT_AN_ENCODER = ("is_decoder", "is_encoder_decoder", "add_cross_attention")
# Any other mask is evaluated on about this many pairs at a time.
_BLOCK = 1 << 22
_READS_THE_MASK = (
    f"{NAME}: this model computes with its attention mask itself, which needs "
    'a dense one; load it with attn_implementation="sdpa" or "eager"'
)


class Keys(NamedTuple):
    """Which slots of keys [B, K] are real, and where those go when they are packed."""

    is_real: Tensor
    # Of the real ones among all B * K; None if that is all of them.
    indices: Tensor | None
    # [B, K + 1]: how many real keys a row has before each slot.
    ranks: Tensor
    cu_seqlens: Tensor

    @staticmethod
    def from_mask(is_real: Tensor) -> "Keys":
        indices = is_real.flatten().nonzero()[:, 0]
        ranks = F.pad(is_real.cumsum(1), (1, 0))
        cu_seqlens = F.pad(ranks[:, -1].cumsum(0), (1, 0))
        return Keys(
            is_real, None if len(indices) == is_real.numel() else indices, ranks, cu_seqlens
        )


class Mask:
    """What a model passes to its layers in place of a dense mask [B, 1, Q, K].

    It is no tensor, so that a model which would add it to its scores fails and is not just wrong.
    """

    # generate() passes a mask that it made back to the model, which leaves it alone at this rank.
    ndim = 4

    def __init__(
        self,
        keys: Keys,
        ranges: Tensor,
        parts: set[str],
        *,
        query_slots: Tensor,
        has_padding_mask: bool,
        config: object,
    ) -> None:
        self.keys = keys
        # [B, Q, R, 2], in slots.
        self.ranges = ranges
        self.shape = torch.Size((len(ranges), 1, ranges.shape[1], keys.is_real.shape[1]))
        self.is_causal = "causal_mask_function" in parts
        self.hides_nothing = parts == {"bidirectional_mask_function"} and keys.indices is None
        # [Q]: where the queries' own keys lie, in self-attention.
        self.query_slots = query_slots
        self.has_padding_mask = has_padding_mask
        may_cross = any(getattr(config, name, False) for name in _NOT_AN_ENCODER)
        self.is_of_encoder = not may_cross and self.shape[2] == self.shape[3]
        self.chunk_size: int | None = (
            getattr(config, "attention_chunk_size", None) if parts == _CHUNKS else None
        )

    @classmethod
    def __torch_function__(cls, *_: object, **__: object) -> NoReturn:
        raise InvalidArgument(_READS_THE_MASK)

    def __getitem__(self, index: object) -> NoReturn:
        raise InvalidArgument(_READS_THE_MASK)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"{_READS_THE_MASK} (it asks for {name})")


def _parts_of(function: MaskFunction) -> Iterator[str]:
    """The names of the functions that transformers built it from."""
    if not inspect.isfunction(function) or function.__module__ != masking_utils.__name__:
        yield "a model's own"
        return
    yield function.__qualname__.partition(".")[0]
    for cell in function.__closure__ or ():
        held = cell.cell_contents
        for part in filter(callable, held if isinstance(held, tuple) else [held]):
            yield from _parts_of(part)


def _one_run(sees: Callable[[Tensor], Tensor], positions: Tensor, key_count: int) -> Tensor:
    """Bisects for both ends of each query's run, from the slot [B, Q] that is nearest to it."""
    inside = positions.clamp(0, key_count - 1)[..., None].expand(-1, -1, 2)
    sees_any = sees(inside)
    outside = inside.new_tensor([-1, key_count])
    for _ in range(key_count.bit_length()):
        middle = torch.where((outside - inside).abs() > 1, (inside + outside) // 2, inside)
        is_seen = sees(middle)
        inside, outside = middle.where(is_seen, inside), outside.where(is_seen, middle)
    return ((inside + inside.new_tensor([0, 1])) * sees_any)[:, :, None]


def _all_runs(visible: Tensor) -> Tensor:
    """The ends of the runs of true in [B, Q, K], as [B, Q, 2R], with zeros for those left over."""
    is_edge = F.pad(visible, (1, 0)) != F.pad(visible, (0, 1))
    row, query, key = is_edge.nonzero(as_tuple=True)
    ends = key.new_zeros(*visible.shape[:2], max(int(is_edge.sum(2).max()), 2))
    ends[row, query, is_edge.cumsum(2)[row, query, key] - 1] = key
    return ends


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    mask_function: MaskFunction = masking_utils.causal_mask_function,
    attention_mask: Tensor | Mask | None = None,
    use_vmap: bool = False,
    device: torch.device | str = "cpu",
    config: object = None,
    **_: object,
) -> Mask:
    """Called as transformers' sdpa_mask is."""
    if isinstance(attention_mask, Mask):
        return attention_mask
    if attention_mask is not None and attention_mask.dim() != 2:
        raise InvalidArgument(
            f"{NAME}: attention_mask must be [batch, keys] or [batch, heads "
            f"or 1, queries, keys], not {list(attention_mask.shape)}"
        )
    padding = masking_utils.prepare_padding_mask(attention_mask, kv_length, kv_offset)
    if padding is None:
        is_real = torch.ones(batch_size, kv_length, dtype=torch.bool, device=device)
    else:
        is_real = padding[:batch_size, kv_offset : kv_offset + kv_length].bool()

    query_slots = torch.arange(q_length, device=device) + q_offset - kv_offset

    def by_bisection() -> Tensor:
        rows = torch.arange(batch_size, device=device)[:, None, None]
        queries = (query_slots + kv_offset).expand(batch_size, -1)

        def sees(slots: Tensor) -> Tensor:
            seen: Tensor = mask_function(rows, 0, queries[..., None], slots + kv_offset)
            return seen

        return _one_run(sees, queries - kv_offset, kv_length)

    def by_evaluation() -> Tensor:
        step = max(_BLOCK // (batch_size * kv_length), 1)
        blocks = []
        for first in range(0, q_length, step):
            visible: Any = masking_utils.sdpa_mask(
                batch_size=batch_size,
                q_length=min(step, q_length - first),
                kv_length=kv_length,
                q_offset=q_offset + first,  # type: ignore[arg-type]
                kv_offset=kv_offset,
                mask_function=mask_function,
                allow_is_causal_skip=False,
                use_vmap=use_vmap,
                device=device,
            )
            blocks.append(_all_runs(visible[:, 0]))
        width = max(block.shape[2] for block in blocks)
        ends = torch.cat([F.pad(block, (0, width - block.shape[2])) for block in blocks], 1)
        return ends.view(batch_size, q_length, -1, 2)

    parts = set(_parts_of(mask_function))
    ranges = by_bisection() if parts <= _ONE_RUN else by_evaluation()
    return Mask(
        Keys.from_mask(is_real),
        ranges,
        parts,
        query_slots=query_slots.clamp(0, kv_length - 1),
        has_padding_mask=padding is not None,
        config=config,
    )
