"""Functions with named inputs and outputs: exported ones, saved ones and ONNX models."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from jagged import _core
from jagged._call import Call
from jagged._core import InvalidArgument, ProgramStats, Trace
from jagged._operation import Operation
from jagged._state import State
from jagged._tree import tree_flatten
from jagged._walk import Traced

if TYPE_CHECKING:
    from jagged._core import _DTypeLike, _TorchDevice

_Path = str | os.PathLike[str]
_Names = str | Iterable[str]


class Function(Traced):
    """Takes its inputs by name or in order, and gives a dict of its outputs."""

    def __init__(self, function: _core._Function, operations: Iterable[Operation] = ()) -> None:
        self._function = function
        # The library refers to their Python functions only weakly.
        self._operations = list(operations)

    def _traced_functions(self) -> Iterable[object]:
        return self._operations

    @property
    def inputs(self) -> list[str]:
        return self._function.inputs()

    @property
    def outputs(self) -> list[str]:
        return self._function.outputs()

    def _by_name(self, args: Sequence[object], kwargs: dict[str, object]) -> dict[str, Any]:
        given = dict(zip(self.inputs, args, strict=False))
        if len(given) < len(args) or given.keys() & kwargs.keys():
            raise InvalidArgument(f"Function: give each of the inputs {self.inputs} at most once")
        named: dict[str, Any] = {}
        for name, value in (given | kwargs).items():
            leaves: list[object] = []
            tree_flatten(value, name, leaves, [])
            if value is not None and (
                len(leaves) != 1 or isinstance(value, list | tuple | Mapping)
            ):
                raise TypeError(f"{name} must be a tensor, not a {type(value).__name__}")
            named.update((name, leaf) for leaf in leaves)
        return named

    def __call__(self, /, *args: object, **kwargs: object) -> dict[str, Any]:
        results = self._function.call_by_name(self._by_name(args, kwargs))
        return {name: results[name] for name in self.outputs}

    def __repr__(self) -> str:
        return f"Function({', '.join(self.inputs)}) -> {', '.join(self.outputs)}"

    def save(self, path: _Path) -> None:
        """Writes what export_function or load_function gave, with its weights, atomically."""
        self._function.save(path)

    def stats(self) -> ProgramStats:
        return self._function.stats()

    def traces(self) -> list[Trace]:
        """Those in the cache, oldest first, as they run: after the passes."""
        return self._function.traces()


def export_function(function: Callable[..., Any], /, *args: object, **kwargs: object) -> Function:
    """Records the function on arguments like these, with a copy of what it captures.

    The result can be saved, and takes any inputs that pass the trace's guards.
    """
    if isinstance(function, Function):
        exported = _core._export_function(function._function, function._by_name(args, kwargs))
        return Function(exported, function._operations)
    call = Call(function, args, kwargs)
    call.state = State(function)
    return Function(call.submit(_core._export_call), call.used_operations)


def load_function(
    path: _Path, *, device: "str | _TorchDevice | None" = None, operations: Sequence[Operation] = ()
) -> Function:
    """Reads what Function.save wrote. `operations` are your own that it calls."""
    found = _core._load_function(path, device, [operation._operation for operation in operations])
    return Function(found, operations)


def _listed(names: _Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def load_onnx(
    path: _Path,
    *,
    batch_dimensions: _Names = (),
    sequence_dimensions: _Names = (),
    dtype: "_DTypeLike | None" = None,
    device: "str | _TorchDevice | None" = None,
    outputs: _Names = (),
    weights: Literal["int8"] | None = None,
) -> Function:
    """The model for batches without padding. attention_mask may be left out."""
    dimensions = _listed(batch_dimensions), _listed(sequence_dimensions)
    return Function(_core._load_onnx(path, *dimensions, dtype, device, _listed(outputs), weights))


def inspect_onnx(
    path: _Path,
    *,
    batch_dimensions: _Names = (),
    sequence_dimensions: _Names = (),
    outputs: _Names = (),
) -> str:
    """Its inputs and outputs, what becomes attention, and what loops over the sequences."""
    dimensions = _listed(batch_dimensions), _listed(sequence_dimensions)
    return _core._inspect_onnx(path, *dimensions, _listed(outputs))
