"""What the custom operations share."""

from typing import NoReturn

import torch
from torch.autograd.forward_ad import unpack_dual

from jagged import Error, InvalidArgument


def check_rank(operation: str, layout: str, rank: int, **tensors: object) -> None:
    """So that an error speaks of the caller's packed tensors, and comes before any compiling."""
    for name, x in tensors.items():
        if not isinstance(x, torch.Tensor):
            raise TypeError(f"{operation}: {name} must be a torch.Tensor, not a {type(x).__name__}")
        if x.dim() != rank:
            raise InvalidArgument(f"{operation}: {name} must be {layout}, not {list(x.shape)}")


def check_pair(operation: str, name: str, window: object) -> None:
    if not isinstance(window, tuple | list) or len(window) != 2:
        raise TypeError(
            f"{operation}: {name} must be a pair (left, right), not {window!r}; (n, 0) shows a "
            "query its own key and the n before it"
        )


def check_transforms(operation: str, *tensors: torch.Tensor | None) -> None:
    """Refuses forward mode and torch.func.grad."""
    # torch.func.jvp would take the tangent of a custom operation's result to be zero.
    if any(x is not None and unpack_dual(x).tangent is not None for x in tensors):
        raise InvalidArgument(
            f"{operation}: an input has a tangent, but there is no forward-mode differentiation; "
            "use backward(), or detach() the input"
        )
    # Dynamo cannot trace the question.
    if not torch.compiler.is_compiling() and any(
        x is not None and torch._C._functorch.is_gradtrackingtensor(x) for x in tensors
    ):
        refuse_torch_func(operation)


def refuse_torch_func(operation: str) -> NoReturn:
    raise InvalidArgument(
        f"{operation}: it cannot run under this transform of torch.func; for gradients, use "
        "backward() or torch.autograd.grad"
    )


def autocast(x: torch.Tensor) -> torch.Tensor:
    """As PyTorch casts the operands of its own products."""
    device = x.device.type
    if x.is_meta or not torch.is_autocast_enabled(device):
        return x
    is_eligible = x.is_floating_point() and x.dtype != torch.float64
    return x.to(torch.get_autocast_dtype(device)) if is_eligible else x


def refuse_second_derivative(operation: str) -> NoReturn:
    raise Error(
        f"{operation}: there is no second derivative; differentiate once, or write this part "
        "with PyTorch's own operations"
    )
