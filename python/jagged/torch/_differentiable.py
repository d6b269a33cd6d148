"""Any jagged function as a node in PyTorch's autograd."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, cast

import torch
from torch.utils._pytree import tree_map

import jagged
from jagged import Error, InvalidArgument, JaggedTensor, NestedTensor, Ragged, Tensor, _core
from jagged._call import Call
from jagged._gradients import _DifferentiatedCall
from jagged._torch_autograd import detaching
from jagged._tracing import _Traces
from jagged._tree import _Leaf, _NestedFields, as_value, leaves_as_given
from jagged.torch._custom_op import refuse_second_derivative, refuse_torch_func
from jagged.torch._exchange import copy_to_torch, on_current_stream
from jagged.torch._faults import is_bad_batch, is_checked_late, poison_with_nan


class Batch(NamedTuple):
    """A JaggedTensor over a PyTorch tensor [tokens, ...], or a NestedTensor over another Batch."""

    values: "torch.Tensor | Batch"
    ragged: Ragged


def _map_arguments(convert: Callable[[Any], object], tree: Any) -> Any:  # noqa: ANN401
    """To it, a Batch is a leaf."""
    if isinstance(tree, Mapping):
        return {key: _map_arguments(convert, part) for key, part in tree.items()}
    if isinstance(tree, Batch) or not isinstance(tree, list | tuple):
        return convert(tree)
    return getattr(tree, "_make", type(tree))(_map_arguments(convert, part) for part in tree)


def _as_jagged(x: Any) -> Any:  # noqa: ANN401
    if not isinstance(x, Batch):
        return as_value(x)
    if isinstance(x.values, Batch):
        return NestedTensor(_as_jagged(x.values), x.ragged)
    return JaggedTensor(x.values, x.ragged)


def _as_sources(x: object) -> object:
    """A tree with the leaves of _as_jagged(x), but with PyTorch's tensor for a JaggedTensor."""
    if isinstance(x, torch.nn.Module):
        raise TypeError(
            f"differentiable: an argument, or a method's self, is a {type(x).__name__}, but only "
            "tensors get gradients; decorate a plain function, and pass it the module's parameters"
        )
    if not isinstance(x, Batch):
        return x
    if not isinstance(x.ragged, Ragged):
        raise TypeError(
            f"differentiable: a Batch's ragged is a {type(x.ragged).__name__}; make it with "
            "jagged.Ragged.from_offsets(cu_seqlens) or from_lengths(lengths)"
        )
    return (_as_sources(x.values), x.ragged) if isinstance(x.values, Batch) else x.values


def _filled(treedef: object, leaves: Iterator[Any]) -> Any:  # noqa: ANN401
    def fill(x: object) -> Any:  # noqa: ANN401
        if isinstance(x, _NestedFields):
            return Batch(fill(x.inner), next(leaves))
        return next(leaves) if isinstance(x, _Leaf) else x

    return tree_map(fill, treedef, is_leaf=lambda x: isinstance(x, _NestedFields))


def _packed(result: object) -> object:
    if not isinstance(result, JaggedTensor):
        return result
    if result.ragged_dim() != 1:
        raise InvalidArgument(
            f"differentiable: a result has the shape {result.shape}, but a Batch is ragged in "
            "dimension 1; transpose it before returning it"
        )
    return jagged.contiguous(result)


class _Run:
    """One call's results and backward pass, by the leaves of its trees."""

    def __init__(self, call: Call, traces: _Traces, tracked: list[int]) -> None:
        try:
            results, self.treedef, self.backward_pass = traces.run(call)
        except InvalidArgument as error:
            if "requires grad" not in str(error):
                raise
            raise InvalidArgument(
                "differentiable: the function captures a tensor that requires grad, but only its "
                "arguments get gradients; pass the tensor as an argument, or detach() it"
            ) from error
        self.results: list[Any] = list(map(_packed, results))
        self.arguments = {i: call.leaves[i] for i in tracked}
        self.faults = [
            is_bad_batch(x)
            for x in (*call.leaves, *self.results)
            if isinstance(x, JaggedTensor | Ragged)
            and is_checked_late(x if isinstance(x, Ragged) else x.ragged())
        ]


class _Node(torch.autograd.Function):
    """It copies what it returns. A result may be a view of an argument, and two gradients may be
    one tensor, which autograd would not know when it later writes to one of them."""

    @staticmethod
    def forward(ctx: Any, run: _Run, device: torch.device, *_: torch.Tensor) -> tuple[Any, ...]:  # noqa: ANN401
        ctx.set_materialize_grads(False)
        ctx.device, ctx.faults = device, run.faults
        ctx.pullback = run.backward_pass, run.arguments
        ctx.raggeds = [x.ragged() if isinstance(x, JaggedTensor) else None for x in run.results]
        results = [
            copy_to_torch(x, x) if isinstance(x, Tensor | JaggedTensor) else None
            for x in run.results
        ]
        poison_with_nan(results, run.faults)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[Any, ...]:  # noqa: ANN401
        if torch.is_grad_enabled():
            refuse_second_derivative("differentiable, with create_graph=True")
        if ctx.pullback is None:
            raise Error(
                "differentiable: the first backward pass freed what the call had saved; give it "
                "retain_graph=True"
            )
        backward_pass: _core._BackwardPass
        backward_pass, arguments = ctx.pullback
        # PyTorch frees only the tensors that it saved itself.
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            ctx.pullback = None
        with on_current_stream(ctx.device):
            gradients = backward_pass.run(list(map(_cotangent, cotangents, ctx.raggeds)))
            results = [copy_to_torch(gradients[i], x) for i, x in arguments.items()]
        poison_with_nan(results, ctx.faults)
        return None, None, *results


def _cotangent(x: torch.Tensor | None, ragged: Ragged | None) -> Tensor | JaggedTensor | None:
    if x is None:
        return None
    return Tensor(x) if ragged is None else JaggedTensor(x, ragged)


# Only here: while the function runs, a captured tensor that requires grad must be refused.
@detaching
def _make_call(function: Callable[..., Any], given: object, wanted: list[bool]) -> Call:
    args, kwargs = _map_arguments(_as_jagged, given)
    if not any(wanted):
        return Call(function, args, kwargs)
    call = _DifferentiatedCall(function, (args, kwargs), (), of_loss=False, has_aux=False)
    call.differentiation = wanted, False
    return call


def _wrap(function: Callable[..., Any]) -> Callable[..., Any]:
    traces = _Traces()

    @functools.wraps(function, updated=())
    def wrapped(*args: object, **kwargs: object) -> Any:  # noqa: ANN401
        if torch._C._are_functorch_transforms_active():
            refuse_torch_func("differentiable")
        given = args, kwargs
        sources: list[Any] = leaves_as_given(_map_arguments(_as_sources, given))
        in_grad_mode = torch.is_grad_enabled()
        wanted = [in_grad_mode and isinstance(x, torch.Tensor) and x.requires_grad for x in sources]
        tracked = [i for i, is_wanted in enumerate(wanted) if is_wanted]
        gpus = (x.device for x in sources if isinstance(x, torch.Tensor) and x.is_cuda)
        device = next(gpus, torch.device("cpu"))
        with on_current_stream(device):
            run = _Run(_make_call(function, given, wanted), traces, tracked)
            tensors = _Node.apply(run, device, *(sources[i] for i in tracked))
        return _filled(run.treedef, map(_as_result, run.results, tensors))

    return cast(Callable[..., Any], torch.compiler.disable(wrapped))


class _Stateful:
    """For a callable with state, since a deepcopy of a closure would still read the original."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self._wrapped = function, _wrap(function)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Stateful, (self._function,)

    def __call__(self, *args: object, **kwargs: object) -> Any:  # noqa: ANN401
        return self._wrapped(*args, **kwargs)


def differentiable(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function on PyTorch's tensors, with gradients for the arguments that require them.

    A Batch stands for a JaggedTensor or a NestedTensor, among the arguments and among the results.
    The function is traced as by jagged.compile.
    """
    if isinstance(function, jagged.Program):
        function = function._function
    if inspect.ismethod(function) or isinstance(function, torch.nn.Module | functools.partial):
        return _Stateful(function)
    return _wrap(function)


def _as_result(leaf: object, tensor: torch.Tensor | None) -> object:
    if tensor is None:
        return leaf
    return Batch(tensor, leaf.ragged()) if isinstance(leaf, JaggedTensor) else tensor
