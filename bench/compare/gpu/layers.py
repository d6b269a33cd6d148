"""Norms and linear layers, as problems for the contest."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F

from contestants import Variant
from gpu.cases import Linear, Norm
from gpu.forms import Forms, Problem, Source, joined, ours
from gpu.report import COMPILED, JAGGED

EPS = 1e-5
CHECKED_ROWS = 16
ACTIVATIONS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "none": lambda x: x,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
}


def ends(output: torch.Tensor) -> dict[int, torch.Tensor]:
    starts = [0, max(len(output) - CHECKED_ROWS, 0)]
    return {start: output[start : start + CHECKED_ROWS].clone() for start in starts}


def normalise(
    shape: Norm, x: torch.Tensor, other: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor
) -> list[torch.Tensor]:
    if shape.residual:
        x = x + other
    if shape.rms:
        y = F.rms_norm(x, weight.shape, weight, EPS)
    else:
        y = F.layer_norm(x, weight.shape, weight, bias, EPS)
    return [y, x] if shape.keeps_sum else [y]


def norm(shape: Norm, source: Source) -> Problem:
    matrices = 2 + shape.residual + shape.keeps_sum
    useful_bytes = matrices * shape.rows * shape.width * source.dtype.itemsize
    parameters = [source.normal(shape.width) for _ in range(2)]
    inputs = [
        [*(source.normal(shape.rows, shape.width, mean=1) for _ in range(2)), *parameters]
        for _ in source.sets(useful_bytes)
    ]

    def peer(compiled: bool, tensors: list[torch.Tensor]) -> Iterator[Variant]:
        function = torch.compile(normalise, dynamic=False) if compiled else normalise
        yield joined("functional", partial(function, shape, *tensors))

    contestants: dict[str, Forms] = {
        JAGGED: ours("norm", shape=shape, eps=EPS),
        "PyTorch": partial(peer, False),
        COMPILED: partial(peer, True),
    }
    expected = torch.cat(normalise(shape, *(x.float() for x in inputs[-1])), dim=1)
    return Problem(0, useful_bytes, inputs, contestants, ends(expected))


def linear(shape: Linear, source: Source) -> Problem:
    elements = shape.rows * (shape.inputs + shape.outputs) + shape.inputs * shape.outputs
    useful_bytes = elements * source.dtype.itemsize
    inputs = [
        [
            source.normal(shape.rows, shape.inputs),
            source.weight(shape.outputs, shape.inputs),
            *[source.normal(shape.outputs)] * shape.bias,
        ]
        for _ in source.sets(useful_bytes)
    ]

    def apply(*tensors: torch.Tensor) -> torch.Tensor:
        return ACTIVATIONS[shape.activation](F.linear(*tensors))

    def peer(tensors: list[torch.Tensor]) -> Iterator[Variant]:
        yield Variant("functional", partial(apply, *tensors), lambda y: y)
        if shape.activation == "gelu_tanh":
            x, weight, bias = tensors
            fused = partial(torch._addmm_activation, bias, x, weight.T, use_gelu=True)
            yield Variant("cuBLASLt's epilogue", fused, lambda y: y)

    contestants = {JAGGED: ours("linear", activation=shape.activation), "PyTorch": peer}
    flops = 2 * shape.rows * shape.inputs * shape.outputs
    expected = apply(*(x.float() for x in inputs[-1]))
    return Problem(flops, useful_bytes, inputs, contestants, ends(expected))
