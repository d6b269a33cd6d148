"""BERT on random weights, from ids to the last hidden states, as a problem for the contest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pad_sequence

from contestants import Variant
from gpu.cases import Bert
from gpu.forms import Copied, Forms, Problem, Source, ours, reference_attention, sample
from gpu.peers import VARLEN, offsets
from gpu.report import COMPILED, HOPPER, JAGGED, PADDED

EPS = 1e-12
# Those that take a mask. Which one PyTorch would choose depends on its version, not on speed.
PADDED_BACKENDS = {
    "memory-efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
}

Attend = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
# By name, a weight and a bias.
Layer = dict[str, tuple[torch.Tensor, torch.Tensor]]


@dataclass
class Inputs:
    shape: Bert
    ids: torch.Tensor
    words: torch.Tensor
    positions: torch.Tensor
    norm: tuple[torch.Tensor, torch.Tensor]
    layers: list[Layer]


def random_inputs(shape: Bert, source: Source) -> Inputs:
    width = shape.heads * shape.head_size

    def norm() -> tuple[torch.Tensor, torch.Tensor]:
        return source.normal(width, mean=1, scale=0.1), source.normal(width, scale=0.1)

    def dense(inputs: int, outputs: int) -> tuple[torch.Tensor, torch.Tensor]:
        return source.weight(outputs, inputs), source.normal(outputs, scale=0.1)

    layers = [
        {
            "qkv": dense(width, 3 * width),
            "output": dense(width, width),
            "attention_norm": norm(),
            "expand": dense(width, shape.inner),
            "contract": dense(shape.inner, width),
            "output_norm": norm(),
        }
        for _ in range(shape.layers)
    ]
    ids = source.ids(sum(shape.lengths), shape.vocabulary)
    tables = [source.normal(rows, width) for rows in (shape.vocabulary, max(shape.lengths))]
    return Inputs(shape, ids, tables[0], tables[1], norm(), layers)


def apply_layer(x: torch.Tensor, layer: Layer, heads: int, attend: Attend) -> torch.Tensor:
    q, k, v = F.linear(x, *layer["qkv"]).unflatten(-1, (3, heads, -1)).unbind(-3)
    x = x + F.linear(attend(q, k, v).flatten(-2), *layer["output"])
    x = F.layer_norm(x, x.shape[-1:], *layer["attention_norm"], eps=EPS)
    x = x + F.linear(F.gelu(F.linear(x, *layer["expand"])), *layer["contract"])
    return F.layer_norm(x, x.shape[-1:], *layer["output_norm"], eps=EPS)


def encode(
    model: Inputs,
    ids: torch.Tensor,
    positions: torch.Tensor,
    attend: Attend,
    apply: Callable[[torch.Tensor, Layer, int, Attend], torch.Tensor] = apply_layer,
) -> torch.Tensor:
    x = F.embedding(ids, model.words) + F.embedding(positions, model.positions)
    x = F.layer_norm(x, x.shape[-1:], *model.norm, eps=EPS)
    for layer in model.layers:
        x = apply(x, layer, model.shape.heads, attend)
    return x


def padded(compiled: bool, model: Inputs) -> Iterator[Variant]:
    """One batch, as long as its longest text."""
    lengths, device = model.shape.lengths, model.ids.device
    ids = pad_sequence(list(model.ids.split(lengths)), batch_first=True)
    longest = ids.shape[1]
    # Attention would copy a mask whose rows are not aligned.
    columns = torch.arange(longest + -longest % 16, device=device)
    is_token = columns < torch.tensor(lengths, device=device)[:, None]
    mask = torch.where(is_token, 0, -torch.inf).to(model.words.dtype)[:, None, None, :longest]
    # The layers share one compilation, which keeps it to seconds.
    apply = torch.compile(apply_layer, dynamic=False) if compiled else apply_layer

    def attend(backend: SDPBackend, *qkv: torch.Tensor) -> torch.Tensor:
        q, k, v = (x.transpose(1, 2) for x in qkv)
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2)

    for name, backend in PADDED_BACKENDS.items():
        run = partial(encode, model, ids, columns[:longest], partial(attend, backend), apply)
        yield Copied(name, run, lambda y: y[is_token[:, :longest]], buffers=lambda y: [y])


def packed(compiled: bool, model: Inputs) -> Iterator[Variant]:
    """Without padding, as jagged runs it."""
    lengths, device = model.shape.lengths, model.ids.device
    positions = torch.cat([torch.arange(n) for n in lengths]).to(device)
    starts, longest = offsets(lengths, device), max(lengths)
    apply = torch.compile(apply_layer, dynamic=False) if compiled else apply_layer
    for name, kernel in VARLEN.items():
        attend: Attend = partial(kernel, varlen=(starts, starts, longest, longest))
        if compiled:
            # It cannot trace cuDNN's call, and would fuse nothing with either.
            attend = torch.compiler.disable(attend)
        yield Variant(
            name, partial(encode, model, model.ids, positions, attend, apply), lambda y: y
        )


def reference(model: Inputs) -> dict[int, torch.Tensor]:
    exact = Inputs(
        model.shape,
        model.ids,
        model.words.float(),
        model.positions.float(),
        (model.norm[0].float(), model.norm[1].float()),
        [{name: (w.float(), b.float()) for name, (w, b) in x.items()} for x in model.layers],
    )
    starts = list(accumulate(model.shape.lengths, initial=0))
    outputs = {}
    for i in sample(model.shape.lengths):
        ids = model.ids[starts[i] : starts[i + 1]]
        positions = torch.arange(len(ids), device=ids.device)
        outputs[starts[i]] = encode(
            exact, ids, positions, partial(reference_attention, causal=False)
        )
    return outputs


def bert(shape: Bert, source: Source) -> Problem:
    model = random_inputs(shape, source)
    width, tokens = shape.heads * shape.head_size, sum(shape.lengths)
    weights = shape.layers * width * (4 * width + 2 * shape.inner)
    flops = 2 * weights * tokens + 4 * shape.layers * width * sum(n * n for n in shape.lengths)
    contestants: dict[str, Forms] = {
        JAGGED: ours("bert", eps=EPS),
        HOPPER: ours("bert", eps=EPS, kernels="hopper"),
        PADDED: partial(padded, False),
        "PyTorch, packed": partial(packed, False),
        f"{COMPILED}, padded": partial(padded, True),
        f"{COMPILED}, packed": partial(packed, True),
    }
    useful_bytes = (weights + 2 * tokens * width) * source.dtype.itemsize
    # One input set is enough, as the weights alone are larger than the cache.
    return Problem(flops, useful_bytes, [model], contestants, reference(model), 5e-2)
