"""trace, examine and compile, for Python functions."""

import copy
import functools
import sys
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any, Generic, ParamSpec, TypeVar, cast

from jagged import _core
from jagged._call import Call, Operations, OutputTree
from jagged._core import Examination, GraphCapacity, ProgramStats, Trace
from jagged._state import State
from jagged._tree import (
    tree_unflatten,
)
from jagged._walk import ATTACHED, Traced

P = ParamSpec("P")
R = TypeVar("R")


def trace(function: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Trace:
    """Records the function on arguments shaped like these, and runs nothing."""
    return Call(function, args, kwargs).submit(_core._trace)


def examine(function: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Examination:
    """As trace, but it carries on past each obstacle, and estimates the cost."""
    return Call(function, args, kwargs).submit(_core._examine)


class _Traces:
    """One function's traces, which are dropped when the state that it reads has changed."""

    def __init__(self, max_traces: int = 16, graph: GraphCapacity | None = None) -> None:
        self.function = _core._Function(max_traces, graph)
        self.operations = Operations()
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

    def run(self, call: Call) -> tuple[list[Any], Any, Any]:
        """The result's leaves and treedef, and the rest of a differentiated call."""
        if _core.is_tracing():
            leaves, tree, backward_pass = self.function.run(call)
            return leaves, cast(OutputTree, tree).treedef, backward_pass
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
        return leaves, cast(OutputTree, tree).treedef, backward_pass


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
        leaves, treedef, _ = self._traces.run(Call(self._function, args, kwargs))
        return cast(R, tree_unflatten(treedef, iter(leaves)))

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
