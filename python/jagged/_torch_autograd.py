"""Where the module meets PyTorch's autograd."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar, cast

from jagged import _core

P = ParamSpec("P")
R = TypeVar("R")


def detaching(function: Callable[P, R]) -> Callable[P, R]:
    """Lets the function take tensors that require grad, since it gives the gradients itself."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return cast(R, _core._call_detaching(function, args, kwargs))

    return call
