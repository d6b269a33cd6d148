"""x[...], by PyTorch's rules: integers and slices first, and then the lists and masks together."""

import builtins
import operator
from collections.abc import Sequence
from typing import Any, cast

from jagged import _core
from jagged._core import DType, InvalidArgument, JaggedTensor, NestedTensor, SymInt, Tensor
from jagged._lists import tensor
from jagged._tree import is_foreign_array

# A Tensor, a JaggedTensor or a NestedTensor: each step of an index may change which.
_Indexed = Any
_Tensors = Tensor | JaggedTensor | NestedTensor


def _is_ragged(x: _Indexed, dim: int) -> bool:
    return isinstance(x.size(dim), _core.NestedInt)


def _is_mask(entry: object) -> bool:
    return isinstance(entry, _Tensors) and entry.dtype == DType.boolean


def _is_basic(entry: object) -> bool:
    """In a trace, a tensor of no dimensions stands for an int."""
    return not isinstance(entry, _Tensors) or entry.dim() == 0


def _from_list(entries: Sequence[Any]) -> Tensor:
    kinds = {type(entry).__name__ for entry in entries}
    # _integers refuses a bool among ints, and keeps a trace's sizes.
    is_plain = kinds != {"bool"} and kinds.isdisjoint({"list", "tuple"})
    return _core._integers(entries) if is_plain else tensor(entries)


def _as_entry(given: Any) -> Any:  # noqa: ANN401
    """An int, a slice, None, an Ellipsis, or a tensor of i64 or bool."""
    if given is None or given is ... or type(given) in (slice, SymInt):
        return given
    if isinstance(given, list | tuple | range):
        given = _from_list(given)
    elif is_foreign_array(given):
        if str(given.dtype) == "torch.uint8":
            raise IndexError(
                "PyTorch reads a uint8 index as a mask; convert it with bool() or long()"
            )
        given = Tensor(given) if DType.boolean == given.dtype else _core._integers(given)
    if isinstance(given, _Tensors):
        if given.dtype in (DType.float32, DType.float16, DType.bfloat16):
            raise IndexError(f"an index must hold integers or bools, not {given.dtype.name}")
        if _is_mask(given) and given.dim() == 0:
            raise IndexError("a mask must have a dimension")
        if isinstance(given, Tensor) and given.dim() == 0 and not _core.is_tracing():
            return int(given)
        return given if _is_mask(given) else given.long()
    if isinstance(given, bool) or not hasattr(given, "__index__"):
        raise TypeError(
            "an index is made of ints, slices, None, ..., and lists or tensors of integers or "
            f"bools, not a {type(given).__name__}"
        )
    if not -(2**63) <= (number := operator.index(given)) < 2**63:
        raise IndexError(f"index {number} is out of range")
    return number


def _dims_taken(entry: Any) -> int:  # noqa: ANN401
    return entry.dim() if _is_mask(entry) else int(entry is not None and entry is not ...)


def _without_ellipsis(x: _Indexed, entries: list[Any]) -> list[Any]:
    spare = x.dim() - sum(map(_dims_taken, entries))
    if spare < 0:
        raise IndexError(f"the index takes {x.dim() - spare} dimensions, but there are {x.dim()}")
    if sum(entry is ... for entry in entries) > 1:
        raise IndexError("an index has at most one ...")
    return [e for entry in entries for e in ([slice(None)] * spare if entry is ... else [entry])]


def _bound(number: Any) -> Any:  # noqa: ANN401
    if number is None or type(number) is SymInt:
        return number
    is_number = not isinstance(number, bool) and getattr(number, "shape", ()) == ()
    if not is_number or not hasattr(number, "__index__"):
        raise TypeError(f"a slice takes integers, not {number!r}")
    return max(-(2**62), min(operator.index(number), 2**62))


def _sliced(x: _Indexed, dim: int, part: builtins.slice) -> _Indexed:
    start, stop, step = map(_bound, (part.start, part.stop, part.step))
    if step is None:
        step = 1
    if type(step) is int and step < 0:
        start, stop = (None if bound is None else -1 - bound for bound in (start, stop))
        return _sliced(x.flip(dim), dim, slice(start, stop, -step))
    if isinstance(x, NestedTensor) and _is_ragged(x, dim) and step > 1:
        if dim > 1:
            return NestedTensor(_sliced(x.inner(), dim - 1, part), x.ragged())
        entries = _sliced(
            JaggedTensor(_core.arange(x.inner().size(0), device="cpu"), x.ragged()), 1, part
        )
        return NestedTensor(cast(Any, x.inner())[entries.values()], entries.ragged())
    if isinstance(x, JaggedTensor) and _is_ragged(x, dim) and step > 1:
        x = _sliced(x, dim, slice(start, stop))
        return x.masked_select(x.position_ids() % step == 0)
    if start is None and stop is None and type(step) is int and step == 1:
        return x
    return x.slice(dim, 0 if start is None else start, stop, step)


def _selected(x: _Indexed, dim: int, at: Any) -> _Indexed:  # noqa: ANN401
    if isinstance(at, Tensor):
        x, at = _take(x, {dim: at[None]}), 0
    return x.select(dim, at)


def _masked(x: _Indexed, dim: int, mask: JaggedTensor | NestedTensor) -> _Indexed:
    if dim != 0 or mask.shape != x.shape[: mask.dim()] or not _is_ragged(mask, -1):
        raise IndexError(
            f"a mask of tokens has the batch's dimension and the ragged ones of {x.shape}, and no "
            f"other, but this is {mask.shape}; for single elements, use masked_fill or where"
        )
    if isinstance(mask, NestedTensor):
        return x.with_innermost(x.innermost().masked_select(mask.innermost()))
    return x.masked_select(mask)


def _from_start(indices: _Indexed, size: object) -> _Indexed:
    """One that is out of range stays as it is, for the error to show."""
    wrapped = indices + size
    return _core.where((indices < 0) & (wrapped >= 0), wrapped, indices)


def _where_true(x: _Indexed, dim: int, mask: Tensor) -> list[Tensor]:
    sizes = x.shape[dim : dim + mask.dim()]
    if mask.shape != sizes:
        raise IndexError(f"the mask is {mask.shape}, but the dimensions that it takes are {sizes}")
    return [Tensor(indices.copy()) for indices in mask.cpu().numpy().nonzero()]


def _take_dense(x: Tensor, lists: dict[int, Any]) -> _Indexed:
    """The lists broadcast together. Unless they are adjacent, their dimensions go to the front."""
    first, *_, last = [*lists, max(lists)]
    flat: Any = None
    for dim, indices in lists.items():
        size = x.size(dim)
        own = _from_start(indices.to(x.device), size)
        if len(lists) > 1:
            # The lookup checks each index, which a sum in range would hide.
            own = _core.embedding(own, _core.arange(size, device=x.device)[:, None])[..., 0]
        flat = own if flat is None else flat * size + own
    if last - first >= len(lists):
        x, first = x.permute([*lists, *(dim for dim in range(x.dim()) if dim not in lists)]), 0
    x = x.flatten(first, first + len(lists) - 1)
    if not isinstance(flat, Tensor):
        if first > 0:
            raise IndexError("a batch of indices takes the first dimensions of a dense tensor")
        rows = _core.embedding(flat, x.unsqueeze(1).flatten(1))
        return rows.view((*flat.shape, *x.shape[1:]))
    taken = x.index_select(first, flat.flatten())
    return taken.reshape((*x.shape[:first], *flat.shape, *x.shape[first + 1 :]))


def _take_tokens(x: JaggedTensor, positions: Tensor) -> Tensor:
    """[B, K, ...] for positions [B, K] or [1, K], with the ragged dimension at 1."""
    lengths = x.lengths().to(x.device)[:, None]
    own = _from_start(positions.to(x.device), lengths)
    index: Tensor = own.view((*own.shape, *[1] * (x.dim() - 2))).expand((*own.shape, *x.shape[2:]))
    return _core.gather(x, 1, index)


def _take_from_batch(x: _Indexed, lists: dict[int, Any]) -> _Indexed:
    dim, indices = next(iter(lists.items()))
    is_plain = all(isinstance(entry, Tensor) and entry.dim() == 1 for entry in lists.values())
    is_jagged = isinstance(x, JaggedTensor)
    if is_plain and len(lists) == 1 and not _is_ragged(x, dim):
        return x.index_select(dim, _from_start(indices, x.size(dim)))
    if is_plain and len(lists) == 1 and is_jagged:
        return _take_tokens(x.transpose(1, dim), indices[None]).transpose(1, dim)
    if is_plain and list(lists) == [0, 1] and is_jagged and x.ragged_dim() == 1:
        sequences = _take_from_batch(x, {0: indices + lists[1].zeros_like()})
        return _take_tokens(sequences, lists[1][:, None])[:, 0]
    raise IndexError(
        "a batch takes one list or dense mask of one dimension, a list of sequences with one of "
        "positions, or a mask [B, j]; for anything else use gather, or index to_padded(x)"
    )


def _take(x: _Indexed, lists: dict[int, Any]) -> _Indexed:
    return _take_dense(x, lists) if isinstance(x, Tensor) else _take_from_batch(x, lists)


def _apply(x: _Indexed, entries: list[Any]) -> _Indexed:
    first, *rest = entries or [...]
    is_list = isinstance(first, Tensor) and first.dim() == 1
    if is_list and rest and all(map(_is_basic, rest)):
        # Sequences that it leaves out need not have the tokens that the rest asks for.
        return _apply(_apply(x, [first]), [slice(None), *rest])
    lists: dict[int, Any] = {}
    dim = 0
    for entry in _without_ellipsis(x, entries):
        if entry is None:
            x, dim = x.unsqueeze(dim), dim + 1
        elif isinstance(entry, slice):
            x, dim = _sliced(x, dim, entry), dim + 1
        elif _is_basic(entry):
            x = _selected(x, dim, entry)
        elif _is_mask(entry) and not isinstance(entry, Tensor):
            x, dim = _masked(x, dim, entry), dim + entry.dim()
        else:
            for indices in _where_true(x, dim, cast(Tensor, entry)) if _is_mask(entry) else [entry]:
                lists[dim] = indices
                dim += 1
    return _take(x, lists) if lists else x


def index(x: _Indexed, given: object) -> _Indexed:
    try:
        return _apply(x, [_as_entry(e) for e in (given if isinstance(given, tuple) else [given])])
    except InvalidArgument as error:
        raise IndexError(str(error)) from None
