"""vmap, for Python functions."""

import functools
from collections.abc import Callable
from typing import Any, cast

from jagged import _core
from jagged._core import GraphCapacity
from jagged._tracing import Program
from jagged._tree import tree_flatten, tree_unflatten
from jagged._walk import Traced


class _Mapped(Traced):
    """Runs only in a trace."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function

    def _traced_functions(self) -> list[object]:
        return [self._function]

    def __get__(self, instance: object, owner: type | None = None) -> "_Mapped":
        bind = getattr(self._function, "__get__", None)
        return self if bind is None else _Mapped(bind(instance, owner))

    def __call__(self, *args: object, **kwargs: object) -> object:
        batches: list[Any] = []
        arguments = tree_flatten((args, kwargs), "arguments", batches, [])
        treedefs = []

        def of_one(sequence: list[Any]) -> list[Any]:
            own_args, own_kwargs = cast(Any, tree_unflatten(arguments, iter(sequence)))
            results: list[Any] = []
            result = self._function(*own_args, **own_kwargs)
            treedefs.append(tree_flatten(result, "the result", results, []))
            return results

        mapped = _core._map_sequences(batches, cast(Any, of_one))
        return tree_unflatten(treedefs[0], iter(mapped))


def vmap(
    function: Callable[..., Any], *, max_traces: int = 16, graph: GraphCapacity | None = None
) -> Program[..., Any]:
    """From a function of one sequence's dense tensors, [L, ...], to a program for batches.

    A JaggedTensor argument gives the function one sequence, and a dense one gives it one row. Each
    sequence's result is what the function gives for that sequence alone.
    """
    return Program(_Mapped(function), max_traces=max_traces, graph=graph)
