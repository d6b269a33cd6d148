"""One call of a traced Python function, as the library reads it."""

import contextlib
import inspect
import operator
import os
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, cast

from jagged import _core
from jagged._core import TraceError
from jagged._state import State
from jagged._tree import (
    is_foreign_array,
    leaves_as_given,
    paths_of,
    tree_flatten,
    tree_unflatten,
)

if TYPE_CHECKING:
    from jagged._operation import Operation

R = TypeVar("R")

_PACKAGE = os.path.dirname(__file__)
# That of the trace in progress.
CURRENT_CALL: "ContextVar[Call]" = ContextVar("call")


def _writable(leaf: object) -> object:
    """PyTorch would write through a read-only view, as of a Ragged's lengths."""
    return _core.clone(leaf) if isinstance(leaf, _core.Tensor) and not leaf.is_writable() else leaf


def _pinned(leaf: object) -> object:
    """With plain ints for the integer, or the sizes, that a trace would keep symbolic."""
    for size in getattr(leaf, "shape", ()):
        if type(size) is _core.SymInt:
            int(size)
    return int(leaf) if isinstance(leaf, _core.SymInt) else leaf


def _in_place(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """`x += y` gives x a new tensor, unless x stands in a trace for an array, which it changes."""

    def method(x: _core.Tensor, other: object) -> object:
        array = CURRENT_CALL.get().array_argument_behind(x) if _core.is_tracing() else None
        if array is None:
            return NotImplemented
        if array is not x:
            # The array's own view would be written to, and one that jagged made would not.
            raise TraceError(
                "an augmented assignment to what may be a view of an array argument is ambiguous; "
                "write x = x + y for a new tensor, or copy_(x, x + y) to change the array"
            )
        _core.copy_(x, operation(x, other))
        return x

    return method


_OPERATORS = "add sub mul matmul truediv floordiv mod pow and or xor"
for _name in _OPERATORS.split():
    setattr(_core.Tensor, f"__i{_name}__", _in_place(getattr(operator, f"__{_name}__")))


def _contents(argument: object) -> list[object]:
    """It and all that it holds, in order, with None where each ends."""
    if isinstance(argument, Mapping):
        parts: Iterable[object] = [*argument, *argument.values()]
    else:
        parts = argument if isinstance(argument, list | tuple) else ()
    return [argument, *(x for part in parts for x in _contents(part)), None]


class OutputTree:
    """What a function returned, without its leaves. It lives as long as its trace."""

    def __init__(self, treedef: object) -> None:
        self.treedef: Any = treedef

    def names(self) -> list[str]:
        """Of the leaves: a dict's keys, or else y, y[0] and so on."""
        is_named = isinstance(self.treedef, dict) and all(type(k) is str for k in self.treedef)
        parts = self.treedef.items() if is_named else [("y", self.treedef)]
        return [path for name, part in parts for path in paths_of(part, name)]


# A trace refers to an Operation's functions weakly, since the garbage collector cannot see into it.
# So whoever can run the trace holds the Operations, in one of these.
Operations = weakref.WeakKeyDictionary[OutputTree, "list[Operation]"]


class Call:
    """A function and one call's arguments, as the library reads them."""

    def __init__(
        self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self.leaves: list[Any] = []
        # Which leaves get a gradient, and whether it is that of the first result alone.
        self.differentiation: tuple[list[bool], bool] | None = None
        # How many of the last results take no part in it; known after run.
        self.auxiliary = 0
        # These two only if the trace will be kept.
        self.operations: Operations | None = None
        self.state: State | None = None
        self.was_traced = False
        self.used_operations: list[Operation] = []
        # Whether the trace depends on which arguments are other libraries' arrays.
        self.tells_arrays_apart = False
        self._leaves_in_trace: list[Any] = []
        self._function = function
        self._given = args, kwargs
        try:
            self.treedef = cast(Any, tree_flatten(self._given, "arguments", self.leaves, []))
        except (TypeError, ValueError):
            self.names()  # Slower, but raises the same with the parameter's name.
            raise
        self.structure = repr(self.treedef if kwargs else self.treedef[0])

    def names(self) -> list[str]:
        args, kwargs = self._given
        try:
            parameters = list(inspect.signature(self._function).parameters.values())
        except ValueError:  # the library's own functions have no signature
            parameters = []
        declared = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        names: list[str] = []
        for i, part in enumerate(args):
            tree_flatten(part, declared[i] if i < len(declared) else f"x{i}", [], names)
        for name, part in kwargs.items():
            tree_flatten(part, name, [], names)
        return names

    def arrays(self) -> list[bool]:
        """For each leaf, whether the caller gave another library's array."""
        return [is_foreign_array(x) for x in leaves_as_given(self._given)]

    def array_argument_behind(self, x: _core.Tensor) -> object:
        """What stands in the trace for another library's array, if x is that or a view of it."""
        for leaf, is_array in zip(self._leaves_in_trace, self.arrays(), strict=True):
            if isinstance(leaf, _core.Tensor) and _core._is_traced_view_of(x, leaf):
                self.tells_arrays_apart = True
                return leaf if is_array else None
        return None

    def holds(self, borrowed: _core.Tensor) -> bool:
        return self.state is not None and self.state.holds(borrowed)

    def submit(self, use: Callable[["Call"], R]) -> R:
        token = CURRENT_CALL.set(self)
        try:
            return use(self)
        finally:
            CURRENT_CALL.reset(token)

    def run(self, symbolic: list[Any]) -> tuple[list[Any], OutputTree]:
        self.was_traced = True
        if self.state and self.state.needs_exact_ints:
            symbolic = list(map(_pinned, symbolic))
        self._leaves_in_trace = symbolic
        args, kwargs = cast(Any, tree_unflatten(self.treedef, iter(symbolic)))
        parts = [*args, *kwargs.values()]
        before = list(map(_contents, parts))
        with self.state.tracing() if self.state else contextlib.nullcontext():
            result = self._function(*args, **kwargs)
        for i, (part, old) in enumerate(zip(parts, before, strict=True)):
            new = _contents(part)
            if len(new) != len(old) or not all(map(operator.is_, old, new)):
                raise TraceError(
                    f"the function changes its argument {[*range(len(args)), *kwargs][i]!r}, a "
                    f"{type(part).__name__} of which it has only a copy; return the new value, "
                    "or write into a tensor with copy_"
                )
        leaves: list[Any] = []
        tree = OutputTree(tree_flatten(result, "the result", leaves, []))
        if self.operations is not None:
            self.operations[tree] = self.used_operations
        return [_writable(leaf) for leaf in leaves], tree

    def source(self) -> str:
        frame = inspect.currentframe()
        while frame is not None and os.path.dirname(frame.f_code.co_filename) == _PACKAGE:
            frame = frame.f_back
        if frame is None:
            return ""
        return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
