"""trace, examine, compile and operations of your own, for Python functions."""

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, cast

from jagged import _core
from jagged._core import DType, Examination, GraphCapacity, ProgramStats, Trace
from jagged._tree import as_value, put_together, take_apart

P = ParamSpec("P")
R = TypeVar("R")

_PACKAGE = os.path.dirname(__file__)


def _writable(leaf: object) -> object:
    """PyTorch would write through a read-only view, as of a Ragged's lengths."""
    return _core.clone(leaf) if isinstance(leaf, _core.Tensor) and not leaf.is_writable() else leaf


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
        self._function = function
        self._given = args, kwargs
        try:
            self.model = cast(Any, take_apart(self._given, "arguments", self.leaves, []))
        except (TypeError, ValueError):
            self.names()  # Slower, but raises the same with the parameter's name.
            raise
        self.structure = repr(self.model if kwargs else self.model[0])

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

    def run(self, symbolic: list[Any]) -> tuple[list[Any], Any]:
        args, kwargs = cast(Any, put_together(self.model, iter(symbolic)))
        leaves: list[Any] = []
        model = take_apart(self._function(*args, **kwargs), "the result", leaves, [])
        return [_writable(leaf) for leaf in leaves], model

    def source(self) -> str:
        frame = inspect.currentframe()
        while frame is not None and os.path.dirname(frame.f_code.co_filename) == _PACKAGE:
            frame = frame.f_back
        if frame is None:
            return ""
        return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def trace(function: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Trace:
    """Records the function on arguments shaped like these, and runs nothing."""
    return _core._trace(_Call(function, args, kwargs))


def examine(function: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Examination:
    """As trace, but it carries on past each obstacle, and estimates the cost."""
    return _core._examine(_Call(function, args, kwargs))


class Program(Generic[P, R]):
    """A function that is traced on its first call, and again whenever no trace's guards hold."""

    def __init__(
        self, function: Callable[P, R], *, max_traces: int = 16, graph: GraphCapacity | None = None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._options = max_traces, graph
        self._cache = _core._TraceCache(max_traces, graph)

    def __set_name__(self, owner: type, name: str) -> None:
        self._attribute = name

    def __get__(self, instance: object, owner: type | None = None) -> "Program[..., R]":
        """As a method, each object gets a program of its own, which captures it."""
        if instance is None or not hasattr(self._function, "__get__"):
            return self
        max_traces, graph = self._options
        bound: Program[..., R] = Program(
            self._function.__get__(instance, owner), max_traces=max_traces, graph=graph
        )
        return cast("Program[..., R]", vars(instance).setdefault(self._attribute, bound))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        if _core.is_tracing():
            return self._function(*args, **kwargs)
        leaves, model, _ = self._cache.run(_Call(self._function, args, kwargs))
        return cast(R, put_together(model, iter(leaves)))

    def stats(self) -> ProgramStats:
        return self._cache.stats()

    def traces(self) -> list[Trace]:
        """Those in the cache, oldest first, as they run: after the passes."""
        return self._cache.traces()


def compile(
    function: Callable[P, R], *, max_traces: int = 16, graph: GraphCapacity | None = None
) -> Program[P, R]:
    """What the function captures is constant. Its int arguments are symbolic."""
    return Program(function, max_traces=max_traces, graph=graph)


ResultType = tuple[DType, Sequence[Any]]
Kernel = Callable[[Sequence[Any], Sequence[Any]], object]
GradientRule = Callable[[Sequence[Any], Sequence[Any], Sequence[Any]], Sequence[Any]]


class Operation:
    """An operation of your own. It runs at once, or is recorded in a trace.

    shape_rule(*inputs) gives (dtype, shape), or a list of those for a tuple of results. A kernel
    takes the list of inputs and the list of results, which it fills. gradient(inputs, results,
    cotangents) is traced, and gives a list with each input's gradient, or None for zero.
    """

    def __init__(
        self,
        name: str,
        shape_rule: Callable[..., ResultType | list[ResultType]],
        *,
        cpu: Kernel | None = None,
        cuda: Kernel | None = None,
        gradient: GradientRule | None = None,
    ) -> None:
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

        self._operation = _core._Operation(
            name, rule, without_result(cpu), without_result(cuda), gradients if gradient else None
        )

    def __call__(self, *inputs: object) -> Any:  # noqa: ANN401 (the shape rule decides)
        results = self._operation([cast(Any, as_value(x)) for x in inputs])
        return results[0] if len(results) == 1 else tuple(results)
