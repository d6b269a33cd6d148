"""Tensors from nested lists."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

from jagged import _core
from jagged._core import (
    DType,
    InvalidArgument,
    JaggedTensor,
    NestedTensor,
    Ragged,
    Tensor,
    cat,
    to,
)
from jagged._tree import as_value

if TYPE_CHECKING:
    from jagged._core import _DTypeLike


def _is_list(x: object) -> bool:
    return isinstance(x, list | tuple | range)


def _levels_in(x: object) -> int:
    """How many ragged dimensions an entry brings along."""
    if isinstance(x, NestedTensor):
        return x.depth() + 1
    return 2 if isinstance(x, JaggedTensor) else int(isinstance(x, Tensor) and x.dim() > 0)


def _has_mask(x: object) -> bool:
    if not isinstance(x, list | tuple):
        return hasattr(x, "harden_mask")
    # The set of types keeps a long list of numbers from being walked in Python.
    return not set(map(type, x)) <= {int, float, bool} and any(map(_has_mask, x))


def _tokens(operation: str, numbers: object, wanted: "_DTypeLike | None") -> Tensor:
    """A copy in that dtype. An integer dtype must hold every number exactly."""
    import numpy as np  # Not at the top, so that importing jagged does not wait for it.

    if _has_mask(numbers):
        raise InvalidArgument(f"{operation}: the mask would be lost; call filled() first")
    try:
        array = np.array(numbers)
    except ValueError:
        raise InvalidArgument(
            f"{operation}: the lists differ in depth, or the tokens in shape; "
            "nested_tensor takes lists of different lengths on several levels"
        ) from None
    if array.dtype.kind not in "biuf":
        raise InvalidArgument(f"{operation}: the lists must end in numbers alone, or arrays alone")
    dtype = None if wanted is None else _core.empty([0], wanted, "cpu").dtype
    largest = np.abs(array).max(initial=0) if array.dtype == np.float64 else 0
    # NumPy makes floats of integers that share no integer type.
    are_ints = largest >= 2.0**63 and all(type(x) is int for x in np.array(numbers, object).flat)
    if dtype is None and (are_ints or (array.dtype.kind == "u" and array.itemsize > 1)):
        dtype = DType.int64
    if dtype is not None and "int" in dtype.name:
        with np.errstate(invalid="ignore"):
            exact = array.astype(dtype.name)
        if largest >= 2.0**53 or not np.array_equal(exact, array):
            raise InvalidArgument(
                f"{operation}: not all the numbers are integers that {dtype.name} holds; "
                "beside a float, they must also be below 2**53"
            )
        return Tensor(exact)
    if dtype == DType.boolean:
        return Tensor(array.astype(bool))
    result = Tensor(
        array.astype(np.float32) if dtype is not None or array.dtype == np.float64 else array
    )
    return result if dtype is None else to(result, dtype)


def _converted(operation: str, x: Any, wanted: "_DTypeLike | None") -> Any:  # noqa: ANN401
    """As `to`, but by the rule for lists: an integer dtype must hold every number exactly."""
    if wanted is None or x.dtype == wanted:
        return x
    result = to(x, wanted)
    if "int" in result.dtype.name and not _core.is_tracing():
        before, after = x.to(DType.int64), result.to(DType.int64)
        is_lost = before != after
        if "float" in x.dtype.name:
            is_lost = is_lost | (after.to(x.dtype) != x) | (x >= 2.0**63) | ~x.isfinite()
        if (is_lost.innermost() if isinstance(is_lost, NestedTensor) else is_lost).any():
            raise InvalidArgument(
                f"{operation}: not all the numbers are integers that {result.dtype.name} holds"
            )
    return result


def _joined(parts: list[Any]) -> JaggedTensor | NestedTensor:
    """Arrays as sequences, or batches as groups."""
    if len({type(part) for part in parts}) > 1:
        raise InvalidArgument("nested_tensor: the entries differ in depth")
    if isinstance(parts[0], Tensor):
        return _core.from_sequences(parts)
    return NestedTensor(cat(parts), Ragged.from_lengths([part.size(0) for part in parts]))


def tensor(data: object, dtype: "_DTypeLike | None" = None) -> Tensor:
    """Copies a number, an array, or nested lists of one length. Python's floats become float32."""
    if not hasattr(data, "__dlpack__") or hasattr(data, "__array_interface__"):
        return _tokens("tensor", data, dtype)
    return cast(Tensor, _converted("tensor", _core.clone(cast(Any, data)), dtype))


def from_sequences(sequences: Iterable[Any], dtype: "_DTypeLike | None" = None) -> JaggedTensor:
    """Copies arrays [length, ...], or lists of tokens, into one batch."""
    entries = list(sequences)
    if entries and all(map(_is_list, entries)):
        tokens = _tokens("from_sequences", [token for entry in entries for token in entry], dtype)
        return JaggedTensor(tokens, Ragged.from_lengths([len(entry) for entry in entries]))
    return cast(JaggedTensor, _converted("from_sequences", _core.from_sequences(entries), dtype))


def nested_tensor(
    entries: Sequence[Any], *, depth: int | None = None, dtype: "_DTypeLike | None" = None
) -> Any:  # noqa: ANN401
    """Copies nested lists of numbers, of arrays [length, ...] or of batches.

    Gives a NestedTensor, or a JaggedTensor if there is only one level. `depth` is the number of
    ragged dimensions: lists below it are features, and it tells the depth of empty lists.
    """
    levels: list[Ragged] = []
    parts: list[Any] = list(entries)
    while len(levels) != depth and (
        all(map(_is_list, parts)) if parts else len(levels) < (depth or 1)
    ):
        levels.append(Ragged.from_lengths([len(part) for part in parts]))
        parts = [entry for part in parts for entry in part]
    parts = [as_value(part) for part in parts]
    own = _levels_in(parts[0]) if parts and len(levels) != depth else 0
    found = len(levels) + own
    if found == 0 or depth not in (None, found):
        raise InvalidArgument(
            f"nested_tensor: the entries have {found} levels, not {depth or 'at least 1'}"
        )
    result = (
        _joined(parts)
        if own
        else JaggedTensor(_tokens("nested_tensor", parts, dtype), levels.pop())
    )
    for level in reversed(levels):
        result = NestedTensor(cast(Any, result), level)
    return _converted("nested_tensor", result, dtype)
