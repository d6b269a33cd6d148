"""trace, examine, compile and operations of your own, for Python functions."""

import contextlib
import copy
import functools
import inspect
import operator
import os
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Generic, ParamSpec, TypeVar, cast

from jagged import _core
from jagged._core import DType, Examination, GraphCapacity, ProgramStats, Trace, TraceError
from jagged._state import State
from jagged._tree import (
    as_value,
    is_foreign_array,
    leaves_as_given,
    paths_of,
    put_together,
    take_apart,
)
from jagged._walk import ATTACHED, Traced

P = ParamSpec("P")
R = TypeVar("R")

_PACKAGE = os.path.dirname(__file__)
# That of the trace in progress.
_CALL: "ContextVar[_Call]" = ContextVar("call")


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
        if not _core.is_tracing() or not _CALL.get().is_array_argument(x):
            return NotImplemented
        _core.copy_(x, operation(x, other))
        return x

    return method


for _name in ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"]:
    setattr(_core.Tensor, f"__i{_name}__", _in_place(getattr(operator, f"__{_name}__")))


def _contents(argument: object) -> list[object]:
    """It and all that it holds, in order, with None where each ends."""
    if isinstance(argument, Mapping):
        parts: Iterable[object] = [*argument, *argument.values()]
    else:
        parts = argument if isinstance(argument, list | tuple) else ()
    return [argument, *(x for part in parts for x in _contents(part)), None]


class _OutputTree:
    """What a function returned, with holes for the leaves. It lives as long as its trace."""

    def __init__(self, skeleton: object) -> None:
        self.skeleton: Any = skeleton

    def names(self) -> list[str]:
        """Of the leaves: a dict's keys, or else y, y[0] and so on."""
        is_named = isinstance(self.skeleton, dict) and all(type(k) is str for k in self.skeleton)
        parts = self.skeleton.items() if is_named else [("y", self.skeleton)]
        return [path for name, part in parts for path in paths_of(part, name)]


# A trace refers to an Operation's functions weakly, since the garbage collector cannot see into it.
# So whoever can run the trace holds the Operations, in one of these.
_Operations = weakref.WeakKeyDictionary[_OutputTree, "list[Operation]"]


class _Call:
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
        self.operations: _Operations | None = None
        self.state: State | None = None
        self.was_traced = False
        self.used_operations: list[Operation] = []
        # Whether the trace depends on which arguments are other libraries' arrays.
        self.tells_arrays_apart = False
        self._leaves_in_trace: list[Any] = []
        self._function = function
        self._given = args, kwargs
        try:
            self.skeleton = cast(Any, take_apart(self._given, "arguments", self.leaves, []))
        except (TypeError, ValueError):
            self.names()  # Slower, but raises the same with the parameter's name.
            raise
        self.structure = repr(self.skeleton if kwargs else self.skeleton[0])

    def names(self) -> list[str]:
        args, kwargs = self._given
        try:
            parameters = list(inspect.signature(self._function).parameters.values())
        except ValueError:  # the library's own functions have no signature
            parameters = []
        declared = [p.name for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        names: list[str] = []
        for i, part in enumerate(args):
            take_apart(part, declared[i] if i < len(declared) else f"x{i}", [], names)
        for name, part in kwargs.items():
            take_apart(part, name, [], names)
        return names

    def arrays(self) -> list[bool]:
        """For each leaf, whether the caller gave another library's array."""
        return [is_foreign_array(x) for x in leaves_as_given(self._given)]

    def is_array_argument(self, x: _core.Tensor) -> bool:
        found = [i for i, leaf in enumerate(self._leaves_in_trace) if leaf is x]
        self.tells_arrays_apart |= bool(found)
        return bool(found) and self.arrays()[found[0]]

    def holds(self, borrowed: _core.Tensor) -> bool:
        return self.state is not None and self.state.holds(borrowed)

    def submit(self, use: Callable[["_Call"], R]) -> R:
        token = _CALL.set(self)
        try:
            return use(self)
        finally:
            _CALL.reset(token)

    def run(self, symbolic: list[Any]) -> tuple[list[Any], _OutputTree]:
        self.was_traced = True
        if self.state and self.state.needs_exact_ints:
            symbolic = list(map(_pinned, symbolic))
        self._leaves_in_trace = symbolic
        args, kwargs = cast(Any, put_together(self.skeleton, iter(symbolic)))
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
        tree = _OutputTree(take_apart(result, "the result", leaves, []))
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


def trace(function: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Trace:
    """Records the function on arguments shaped like these, and runs nothing."""
    return _Call(function, args, kwargs).submit(_core._trace)


def examine(function: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Examination:
    """As trace, but it carries on past each obstacle, and estimates the cost."""
    return _Call(function, args, kwargs).submit(_core._examine)


class _Traces:
    """One function's traces, which are dropped when the state that it reads has changed."""

    def __init__(self, max_traces: int = 16, graph: GraphCapacity | None = None) -> None:
        self.function = _core._Function(max_traces, graph)
        self.operations = _Operations()
        # Its attribute `state`, if any, is for all threads, or else each thread has its own.
        self._holder: Any = types.SimpleNamespace()
        # Whether a trace has PyTorch tensors that the state lacks, as behind a jagged.Tensor.
        self._polls_versions = False
        self._tells_arrays_apart = False

    def _current_state(self, function: object) -> State:
        state: State | None = getattr(self._holder, "state", None)
        if state is not None and (reason := state.change()):
            self.function.forget(reason)
            state = None
        if state is None:
            state = State(function)
            if state.is_per_thread and not isinstance(self._holder, threading.local):
                self._holder = threading.local()
            self._holder.state = state
        return state

    def run(self, call: _Call) -> tuple[list[Any], Any, Any]:
        """The result's leaves and skeleton, and the rest of a differentiated call."""
        if _core.is_tracing():
            leaves, tree, backward_pass = self.function.run(call)
            return leaves, cast(_OutputTree, tree).skeleton, backward_pass
        state = self._current_state(call._function)
        if state.is_per_thread:
            call.structure += f" in the thread of state {state.serial}"
        if self._polls_versions:
            self.function.poll_versions()
        # A trace from no_grad must not serve a call that would lose gradients.
        if state.needs_autograd():
            call.structure += " in grad mode"
        if self._tells_arrays_apart:
            call.structure += f" with the arrays {call.arrays()}"
        call.operations, call.state = self.operations, state
        try:
            leaves, tree, backward_pass = call.submit(self.function.run)
        finally:
            self._tells_arrays_apart |= call.tells_arrays_apart
            if call.was_traced and not state.watches_all(self.function.version_sources()):
                self._polls_versions = True
        return leaves, cast(_OutputTree, tree).skeleton, backward_pass


class _Attached(dict[object, Any]):
    """The programs of one object. A copy or a pickle of the object has none of them."""

    owner = (0, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ()


def _attached_to(owner: object) -> _Attached:
    """They lie in the object, so that they are collected with it though they refer to it."""
    namespace = vars(owner)
    found = namespace.get(ATTACHED)
    identity = id(owner), id(namespace)
    if not isinstance(found, _Attached) or found.owner != identity:
        found = _Attached()
        found.owner = identity
        namespace[ATTACHED] = found
    return found


class Program(Traced, Generic[P, R]):
    """A function that is traced on its first call, and again whenever no trace's guards hold."""

    def __init__(
        self, function: Callable[P, R], *, max_traces: int = 16, graph: GraphCapacity | None = None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._options: dict[str, Any] = {"max_traces": max_traces, "graph": graph}
        self._traces = _Traces(max_traces, graph)
        self._class: type | None = None

    def _traced_functions(self) -> Iterable[object]:
        return [self._function]

    def __deepcopy__(self, memo: dict[int, Any]) -> "Program[P, R]":
        return Program(copy.deepcopy(self._function, memo), **self._options)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """A decorated function goes by its name, as a plain one does."""
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return functools.partial(Program, **self._options), (self._function,)

    def __set_name__(self, owner: type, name: str) -> None:
        if hasattr(self._function, "__get__"):
            self._class = owner

    def __get__(self, instance: object, owner: type | None = None) -> "Program[..., R]":
        """As a method, each object gets a program of its own, which captures it."""
        if instance is None or not hasattr(self._function, "__get__"):
            return self
        programs = _attached_to(instance)
        if self not in programs:
            bound = Program(self._function.__get__(instance, owner), **self._options)
            programs.setdefault(self, bound)
        return cast("Program[..., R]", programs[self])

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if _core.is_tracing():
            return self._function(*args, **kwargs)
        if self._class is not None and args and isinstance(args[0], self._class):
            return self.__get__(args[0], self._class)(*args[1:], **kwargs)
        leaves, skeleton, _ = self._traces.run(_Call(self._function, args, kwargs))
        return cast(R, put_together(skeleton, iter(leaves)))

    def stats(self) -> ProgramStats:
        return self._traces.function.stats()

    def traces(self) -> list[Trace]:
        """Those in the cache, oldest first, as they run: after the passes."""
        return self._traces.function.traces()


def compile(
    function: Callable[P, R], *, max_traces: int = 16, graph: GraphCapacity | None = None
) -> Program[P, R]:
    """The function is traced again when what it captured changes. Int arguments are symbolic."""
    return Program(function, max_traces=max_traces, graph=graph)


ResultType = tuple[DType, Sequence[Any]]
Kernel = Callable[[Sequence[Any], Sequence[Any]], object]
GradientRule = Callable[[Sequence[Any], Sequence[Any], Sequence[Any]], Sequence[Any]]


class Operation(Traced):
    """An operation of your own. It runs at once, or is recorded in a trace.

    shape_rule(*inputs) gives (dtype, shape), or a list of those for a tuple of results. A kernel
    takes the list of inputs and the list of results, which it fills. gradient(inputs, results,
    cotangents) is traced, and gives a list with each input's gradient, or None for zero.
    batch_invariant is your word that each sequence's results depend on that sequence alone, which
    a CUDA graph needs.
    """

    def __init__(
        self,
        name: str,
        shape_rule: Callable[..., ResultType | list[ResultType]],
        *,
        cpu: Kernel | None = None,
        cuda: Kernel | None = None,
        gradient: GradientRule | None = None,
        batch_invariant: bool = False,
    ) -> None:
        self._definition: dict[str, Any] = {
            "name": name,
            "shape_rule": shape_rule,
            "cpu": cpu,
            "cuda": cuda,
            "gradient": gradient,
            "batch_invariant": batch_invariant,
        }

        def rule(inputs: Sequence[Any]) -> list[ResultType]:
            declared = shape_rule(*inputs)
            return declared if isinstance(declared, list) else [declared]

        def without_result(kernel: Kernel | None) -> Callable[..., None] | None:
            def run(inputs: Sequence[Any], results: Sequence[Any]) -> None:
                if kernel is not None and kernel(inputs, results) is not None:
                    raise TypeError(f"{name}: a kernel fills its results, and returns nothing")

            return run if kernel is not None else None

        def gradients(*call: Sequence[Any]) -> list[Any]:
            found: object = cast(GradientRule, gradient)(*call)
            if not isinstance(found, list | tuple):
                raise TypeError(f"{name}: a gradient rule returns a list, with one for each input")
            return [as_value(x) for x in found]

        kernels = without_result(cpu), without_result(cuda)
        self._functions = rule, *kernels, gradients if gradient else None
        # Weakly, since the garbage collector cannot see the library's references.
        arguments: list[Any] = [*(f and weakref.proxy(f) for f in self._functions), batch_invariant]
        self._operation = _core._Operation(name, *arguments)

    def _traced_functions(self) -> Iterable[object]:
        return self._definition["shape_rule"], self._definition["gradient"]

    def __getstate__(self) -> dict[str, Any]:
        return self._definition

    def __setstate__(self, definition: dict[str, Any]) -> None:
        Operation.__init__(self, **definition)

    def __call__(self, *inputs: object) -> Any:  # noqa: ANN401 (the shape rule decides)
        if _core.is_tracing():
            _CALL.get().used_operations.append(self)
        results = self._operation([cast(Any, as_value(x)) for x in inputs])
        return results[0] if len(results) == 1 else tuple(results)
