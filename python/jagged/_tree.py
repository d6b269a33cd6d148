"""Flattens a traced function's arguments and results into leaves and a treedef, and back."""

import enum
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from jagged._core import (
    AttentionResult,
    InvalidArgument,
    JaggedTensor,
    NestedTensor,
    PagedKV,
    Ragged,
    SymInt,
    Tensor,
)

if TYPE_CHECKING:
    from jagged._core import _TensorLike

# A trace holds for one value of these.
_SETTINGS = (bool, float, str, enum.Enum, type(None))


class _Leaf:
    """Stands where a leaf was."""

    def __repr__(self) -> str:
        return "_"


_LEAF = _Leaf()
# Where a NestedTensor's Ragged was, which its gradient keeps.
_LEVEL = _Leaf()


class _NestedFields(NamedTuple):
    inner: object
    ragged: object


class _PagedFields(NamedTuple):
    keys: object
    values: object
    page_table: object
    lengths: object


class _AttentionFields(NamedTuple):
    output: object
    lse: object


# The library's own records cannot hold a _Leaf, so these stand in for them.
_STAND_INS: dict[type, Any] = {PagedKV: _PagedFields, AttentionResult: _AttentionFields}
_RECORDS = {stand_in: record for record, stand_in in _STAND_INS.items()}


def is_foreign_array(x: object) -> bool:
    return not isinstance(x, Tensor) and hasattr(x, "__dlpack_device__")


def as_value(x: object) -> object:
    """An array as a Tensor; anything else as it is."""
    return Tensor(cast("_TensorLike", x)) if is_foreign_array(x) else x


def _shows_value(x: Any) -> bool:  # noqa: ANN401
    """Calls are told apart by repr, which a subclass may change."""
    if type(x) in _SETTINGS or isinstance(x, enum.Enum):
        return True
    return any(isinstance(x, base) and base.__repr__(x) in repr(x) for base in (int, float, str))


def _is_key(key: object) -> bool:
    if type(key) is tuple:
        return all(map(_is_key, key))
    # isinstance takes a SymInt for an int.
    return issubclass(type(key), (int, *_SETTINGS)) and _shows_value(key)


def _is_numpy_scalar(x: object) -> bool:
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(x, numpy.generic)


def _map(
    tree: object, on_leaf: Callable[[object, str], object], name: str, as_gradient: bool = False
) -> object:
    if _is_numpy_scalar(tree):
        tree = cast(Any, tree).item()
    if isinstance(tree, _SETTINGS):
        if not _shows_value(tree):
            raise TypeError(f"{name} is a {type(tree).__name__}, whose repr hides its value")
        return None if as_gradient else tree
    if isinstance(tree, NestedTensor):
        inner = _map(tree.inner(), on_leaf, f"{name}.inner()")
        on_leaf(tree.ragged(), f"{name}.ragged()")
        return _NestedFields(inner, _LEVEL)
    if isinstance(tree, _NestedFields):
        inner, ragged = (_map(part, on_leaf, name, as_gradient) for part in tree)
        return None if inner is None else NestedTensor(cast(Any, inner), cast(Ragged, ragged))
    if stand_in := _STAND_INS.get(type(tree)):
        return stand_in(*(on_leaf(getattr(tree, f), f"{name}.{f}") for f in stand_in._fields))
    if (record := _RECORDS.get(type(tree))) and not as_gradient:
        return record(*(on_leaf(leaf, name) for leaf in cast(Any, tree)))
    if isinstance(tree, Mapping):
        if not all(map(_is_key, tree)):
            raise TypeError(f"the keys of {name} must be numbers, strings or tuples of them")
        return {
            key: _map(part, on_leaf, f"{name}[{key!r}]", as_gradient) for key, part in tree.items()
        }
    if isinstance(tree, list | tuple) and (type(tree) in (list, tuple) or hasattr(tree, "_make")):
        parts = (_map(part, on_leaf, f"{name}[{i}]", as_gradient) for i, part in enumerate(tree))
        return getattr(tree, "_make", type(tree))(parts)
    return on_leaf(tree, name)


def tree_flatten(tree: object, name: str, leaves: list[object], names: list[str]) -> object:
    """Adds the leaves and their names to the lists, and gives the treedef: a _Leaf for each."""

    def take(leaf: object, path: str) -> _Leaf:
        leaf = as_value(leaf)
        if not isinstance(leaf, Tensor | JaggedTensor | Ragged | SymInt) and not hasattr(
            leaf, "__index__"
        ):
            raise TypeError(
                f"{path} is a {type(leaf).__name__}, but a traced function takes and returns "
                "tensors, Raggeds, PagedKVs, numbers and strings, and tuples, lists and dicts "
                "of them; let it capture anything else"
            )
        if type(leaf) is not SymInt and isinstance(leaf, int) and not -(2**63) <= leaf < 2**63:
            raise InvalidArgument(f"{path} = {leaf} does not fit in i64")
        leaves.append(leaf)
        names.append(path)
        return _LEAF

    return _map(tree, take, name)


def leaves_as_given(tree: object) -> list[object]:
    leaves: list[object] = []
    _map(tree, lambda leaf, _path: leaves.append(leaf), "")
    return leaves


def paths_of(treedef: object, name: str) -> list[str]:
    paths: list[str] = []

    def note(_leaf: object, path: str) -> None:
        paths.append(f"{path}#{len(paths)}" if path in paths else path)

    _map(treedef, note, name, as_gradient=True)
    return paths


def tree_unflatten(treedef: object, leaves: Iterator[object]) -> object:
    return _map(treedef, lambda _leaf, _path: next(leaves), "")


def _leaves_of(treedef: object) -> list[object]:
    leaves: list[object] = []
    _map(treedef, lambda leaf, _path: leaves.append(leaf), "", as_gradient=True)
    return leaves


def count_leaves(treedef: object) -> int:
    return len(_leaves_of(treedef))


def levels_among(treedef: object, leaves: Sequence[Any]) -> dict[int, Ragged]:
    """The outer levels of its NestedTensors, by their indices among the leaves."""
    if not any(isinstance(leaf, Ragged) for leaf in leaves):
        return {}
    return {i: leaves[i] for i, x in enumerate(_leaves_of(treedef)) if x is _LEVEL}


def unflatten_gradients(
    treedef: object, gradients: Iterable[object], levels: dict[int, Ragged]
) -> object:
    """Settings have no gradient, and become None."""
    leaves = (levels.get(i, gradient) for i, gradient in enumerate(gradients))
    return _map(treedef, lambda _leaf, _path: next(leaves), "", as_gradient=True)


def leaves_like(treedef: object, tree: object, name: str) -> Iterator[object]:
    """What `tree` has at each of the treedef's leaves. None stands for all below it."""
    if isinstance(tree, AttentionResult):
        tree = tree.output, tree.lse
    if isinstance(tree, NestedTensor) and isinstance(treedef, _NestedFields):
        tree = tree.inner(), tree.ragged()
    if isinstance(treedef, _Leaf):
        yield as_value(cast(Any, tree).item() if _is_numpy_scalar(tree) else tree)
    elif tree is None or not isinstance(treedef, dict | list | tuple):
        yield from [None] * count_leaves(treedef)
    elif isinstance(treedef, dict) and isinstance(tree, Mapping) and treedef.keys() == set(tree):
        for key, part in treedef.items():
            yield from leaves_like(part, tree[key], f"{name}[{key!r}]")
    elif (
        not isinstance(treedef, dict)
        and isinstance(tree, list | tuple)
        and len(treedef) == len(tree)
    ):
        for i, part in enumerate(treedef):
            yield from leaves_like(part, tree[i], f"{name}[{i}]")
    else:
        raise InvalidArgument(f"pullback: {name} must have the result's structure, {treedef!r}")
