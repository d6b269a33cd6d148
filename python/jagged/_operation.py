"""Operations of your own."""

import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from jagged import _core
from jagged._call import CURRENT_CALL
from jagged._core import DType
from jagged._tree import (
    as_value,
)
from jagged._walk import Traced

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
            CURRENT_CALL.get().used_operations.append(self)
        results = self._operation([cast(Any, as_value(x)) for x in inputs])
        return results[0] if len(results) == 1 else tuple(results)
