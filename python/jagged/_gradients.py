"""vjp and value_and_grad, called as in JAX."""

import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, cast

from jagged import _core
from jagged._call import Call, OutputTree
from jagged._core import DType, InvalidArgument, JaggedTensor, ProgramStats, Ragged, Tensor, Trace
from jagged._torch_autograd import detaching
from jagged._tracing import Program, _attached_to, _Traces
from jagged._tree import (
    count_leaves,
    leaves_like,
    levels_among,
    tree_unflatten,
    unflatten_gradients,
)
from jagged._walk import Traced

Function = Callable[..., Any]

_FLOATS = (DType.float32, DType.float16, DType.bfloat16)


def _holds_floats(leaf: object) -> bool:
    return isinstance(leaf, Tensor | JaggedTensor) and leaf.dtype in _FLOATS


class _DifferentiatedCall(Call):
    """Takes the gradients of the arguments at the indices in `chosen`."""

    def __init__(
        self,
        function: Function,
        given: tuple[tuple[Any, ...], dict[str, Any]],
        chosen: Sequence[int],
        *,
        of_loss: bool,
        has_aux: bool,
    ) -> None:
        super().__init__(function, *given)
        self._name = "value_and_grad" if of_loss else "vjp"
        self._of_loss = of_loss
        self._has_aux = has_aux
        self.structure += " with aux" * has_aux
        wanted = [
            i in chosen for i, x in enumerate(self.treedef[0]) for _ in range(count_leaves(x))
        ]
        self.differentiation = wanted + [False] * count_leaves(self.treedef[1]), of_loss

    def run(self, symbolic: list[Any]) -> tuple[list[Any], OutputTree]:
        leaves, tree = super().run(symbolic)
        treedef = tree.treedef
        if self._has_aux and not (isinstance(treedef, tuple | list) and len(treedef) == 2):
            raise TypeError(f"{self._name}: with has_aux, the function must return a pair")
        main = treedef[0] if self._has_aux else treedef
        count = count_leaves(main)
        if self._of_loss and (count != 1 or isinstance(main, tuple | list | dict)):
            raise TypeError(
                f"value_and_grad: the loss must be one tensor, not {main!r}; "
                "to return more, give (loss, the rest) and pass has_aux=True"
            )
        self.auxiliary = len(leaves) - count
        return leaves, tree


class Pullback:
    """One call's backward pass. It raises if a tensor that it needs has been written to."""

    def __init__(
        self,
        backward_pass: _core._BackwardPass,
        call: Call,
        treedef: object,
        leaves: Sequence[Any],
    ) -> None:
        self._backward_pass = backward_pass
        self._arguments = call.treedef[0]
        self._argument_levels = levels_among(self._arguments, call.leaves)
        self._operations = call.operations
        self._treedef = treedef
        self._result_levels = levels_among(treedef, leaves)
        # Not the results themselves, which the caller may want to free.
        self._types = [(x.dtype, x.device) if _holds_floats(x) else None for x in leaves]

    def __call__(self, cotangent: object) -> tuple[Any, ...]:
        """Each argument's gradient, given the result's. None means zero, or no gradient."""
        leaves: list[Any] = [None] * len(self._types)
        for i, x in enumerate(leaves_like(self._treedef, cotangent, "the cotangent")):
            level = self._result_levels.get(i)
            if level and isinstance(x, Ragged) and x.nested_int() != level.nested_int():
                raise InvalidArgument(
                    "pullback: a nested cotangent must have its result's lengths on every level"
                )
            if (kind := self._types[i]) is None:
                continue
            if not isinstance(x, Tensor | JaggedTensor | int | float | None):
                raise TypeError(f"pullback: the cotangent of result {i} is a {type(x).__name__}")
            leaves[i] = _core.full((), x, *kind) if isinstance(x, int | float) else x
        gradients = self._backward_pass.run(leaves)
        tree = unflatten_gradients(self._arguments, gradients, self._argument_levels)
        return cast(tuple[Any, ...], tree)

    def saved(self) -> list[Any]:
        """The tensors, Raggeds and integers that the forward trace kept for the backward one."""
        return self._backward_pass.saved()


def _traces_of(function: Function) -> _Traces:
    if isinstance(function, Program):
        return function._traces
    # Nothing else has a place to keep them.
    if inspect.ismethod(function) or not isinstance(getattr(function, "__dict__", None), dict):
        return _Traces()
    attached = _attached_to(function)
    return cast(_Traces, attached.get(vjp) or attached.setdefault(vjp, _Traces()))


@detaching
def vjp(function: Function, /, *args: object, has_aux: bool = False) -> tuple[Any, ...]:
    """Gives (result, pullback), or (result, pullback, aux) if the function returns (result, aux).

    The traces last as long as the function, or until what it captures changes, as with compile.
    """
    inner = function._function if isinstance(function, Program) else function
    call = _DifferentiatedCall(inner, (args, {}), range(len(args)), of_loss=False, has_aux=has_aux)
    leaves, treedef, backward_pass = _traces_of(function).run(call)
    result = cast(Any, tree_unflatten(treedef, iter(leaves)))
    pullback = Pullback(backward_pass, call, treedef[0] if has_aux else treedef, leaves)
    return (result[0], pullback, result[1]) if has_aux else (result, pullback)


class ValueAndGrad(Traced):
    """A program that also gives the gradients of its loss."""

    def __init__(self, function: Function, argnums: int | Sequence[int], has_aux: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._program = function if isinstance(function, Program) else Program(function)
        self._argnums = argnums
        self._has_aux = has_aux

    def _traced_functions(self) -> Iterable[object]:
        return [self._program]

    def __get__(self, instance: object, owner: type | None = None) -> "ValueAndGrad":
        """As a method, argnums does not count the object."""
        bound = self._program.__get__(instance, owner)
        return self if bound is self._program else ValueAndGrad(bound, self._argnums, self._has_aux)

    def _chosen(self, args: tuple[Any, ...]) -> list[int]:
        chosen = [self._argnums] if isinstance(self._argnums, int) else self._argnums
        for i in chosen:
            if not -len(args) <= i < len(args):
                raise InvalidArgument(
                    f"value_and_grad: argnums names argument {i}, but {len(args)} came by position"
                )
            if isinstance(args[i], int | float):
                raise TypeError(
                    f"value_and_grad: argument {i} is a plain number; pass it as a float tensor"
                )
        return [i % len(args) for i in chosen]

    @detaching
    def __call__(self, *args: object, **kwargs: object) -> tuple[Any, Any]:
        chosen = self._chosen(args)
        call = _DifferentiatedCall(
            self._program._function, (args, kwargs), chosen, of_loss=True, has_aux=self._has_aux
        )
        leaves, treedef, backward_pass = self._program._traces.run(call)
        levels = levels_among(call.treedef[0], call.leaves)
        found = cast(Any, unflatten_gradients(call.treedef[0], backward_pass.run([]), levels))
        gradients = tuple(found[i] for i in chosen)
        result = tree_unflatten(treedef, iter(leaves))
        return result, gradients[0] if isinstance(self._argnums, int) else gradients

    def stats(self) -> ProgramStats:
        return self._program.stats()

    def traces(self) -> list[Trace]:
        """Each forward trace in the cache, followed by its backward one."""
        return self._program.traces()


def value_and_grad(
    function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> ValueAndGrad:
    """The function returns a float tensor without dimensions; with has_aux, (that, aux)."""
    return ValueAndGrad(function, argnums, has_aux)
