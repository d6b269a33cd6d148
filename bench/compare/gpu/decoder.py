"""A decode step of a Llama on random weights, from ids to logits, as a problem for the contest."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate

import torch
import torch.nn.functional as F

from contestants import Variant
from gpu.cases import Decoder
from gpu.forms import Forms, Problem, Source, ours, reference_attention, sample
from gpu.peers import VARLEN, offsets
from gpu.report import COMPILED, JAGGED

EPS = 1e-5
ROPE_BASE = 500_000

Layer = dict[str, torch.Tensor]
# From a layer's index and the new queries, keys and values.
Attend = Callable[[int, torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass
class Inputs:
    shape: Decoder
    ids: torch.Tensor
    # They are the output's weights too.
    embeddings: torch.Tensor
    norm: torch.Tensor
    layers: list[Layer]
    frequencies: torch.Tensor
    # Packed [layers, tokens, KV heads, head size]. The step fills each sequence's last token.
    keys: torch.Tensor
    values: torch.Tensor


def random_inputs(shape: Decoder, source: Source) -> Inputs:
    width = shape.heads * shape.head_size
    layers = [
        {
            "attention_norm": source.normal(width, mean=1, scale=0.1),
            "qkv": source.weight(width + 2 * shape.kv_heads * shape.head_size, width),
            "output": source.weight(width, width),
            "feed_forward_norm": source.normal(width, mean=1, scale=0.1),
            "gate_up": source.weight(2 * shape.inner, width),
            "down": source.weight(width, shape.inner),
        }
        for _ in range(shape.layers)
    ]
    cache = (shape.layers, sum(shape.lengths), shape.kv_heads, shape.head_size)
    pairs = torch.arange(0, shape.head_size, 2, device=source.generator.device)
    return Inputs(
        shape,
        ids=source.ids(len(shape.lengths), shape.vocabulary),
        embeddings=source.weight(shape.vocabulary, width),
        norm=source.normal(width, mean=1, scale=0.1),
        layers=layers,
        frequencies=ROPE_BASE ** (-pairs / shape.head_size),
        keys=source.normal(*cache),
        values=source.normal(*cache),
    )


def before_attention(
    x: torch.Tensor, layer: Layer, shape: Decoder, cos: torch.Tensor, sin: torch.Tensor
) -> tuple[torch.Tensor, ...]:
    x = F.rms_norm(x, x.shape[-1:], layer["attention_norm"], EPS)
    heads = F.linear(x, layer["qkv"]).unflatten(-1, (-1, shape.head_size))
    qk, v = heads[:, : -shape.kv_heads], heads[:, -shape.kv_heads :]
    # `sin` has the first half's sign in it.
    qk = torch.addcmul(qk * cos, qk.roll(shape.head_size // 2, -1), sin)
    return qk[:, : shape.heads], qk[:, shape.heads :], v


def after_attention(x: torch.Tensor, layer: Layer, attended: torch.Tensor) -> torch.Tensor:
    x = x + F.linear(attended.flatten(1), layer["output"])
    normed = F.rms_norm(x, x.shape[-1:], layer["feed_forward_norm"], EPS)
    gate, up = F.linear(normed, layer["gate_up"]).chunk(2, -1)
    return x + F.linear(F.silu(gate) * up, layer["down"])


def stepper(model: Inputs, compiled: bool) -> Callable[[Attend], torch.Tensor]:
    positions = torch.tensor(model.shape.lengths, device=model.ids.device) - 1
    angles = positions[:, None, None] * model.frequencies
    cos = torch.cat([angles.cos()] * 2, -1).to(model.norm.dtype)
    sin = torch.cat([-angles.sin(), angles.sin()], -1).to(model.norm.dtype)
    # The layers share these compilations, which keeps them to seconds.
    before = torch.compile(before_attention, dynamic=False) if compiled else before_attention
    after = torch.compile(after_attention, dynamic=False) if compiled else after_attention

    def step(attend: Attend) -> torch.Tensor:
        x = F.embedding(model.ids, model.embeddings)
        for i, layer in enumerate(model.layers):
            x = after(x, layer, attend(i, *before(x, layer, model.shape, cos, sin)))
        return F.linear(F.rms_norm(x, x.shape[-1:], model.norm, EPS), model.embeddings)

    return step


def peer(compiled: bool, model: Inputs) -> Iterator[Variant]:
    """Its cache is contiguous, which is faster than jagged's pages."""
    lengths, device = model.shape.lengths, model.ids.device
    starts = offsets(lengths, device)
    last = starts[1:].long() - 1
    step = stepper(model, compiled)

    def attending(kernel: Callable[..., torch.Tensor], rows: int) -> Attend:
        """Each sequence's queries become this many rows."""
        varlen = (offsets([rows] * len(lengths), device), starts, rows, max(lengths))

        def attend(i: int, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
            keys = model.keys[i].index_copy_(0, last, k)
            values = model.values[i].index_copy_(0, last, v)
            folded = q.unflatten(1, (-1, rows)).transpose(1, 2).flatten(0, 1)
            output = kernel(folded, keys, values, varlen)
            return torch.unflatten(output, 0, (-1, rows)).transpose(1, 2)

        return attend

    group = model.shape.heads // model.shape.kv_heads
    for name, kernel in VARLEN.items():
        for suffix, rows in (("", 1), (", heads as rows", group)):
            yield Variant(name + suffix, partial(step, attending(kernel, rows)), lambda y: y)


def reference(model: Inputs) -> dict[int, torch.Tensor]:
    members = sample(model.shape.lengths)
    starts = list(accumulate(model.shape.lengths, initial=0))
    exact = replace(
        model,
        shape=replace(model.shape, lengths=[model.shape.lengths[i] for i in members]),
        ids=model.ids[members],
        embeddings=model.embeddings.float(),
        norm=model.norm.float(),
        layers=[{name: x.float() for name, x in layer.items()} for layer in model.layers],
    )

    def attend(layer: int, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        outputs = []
        for row, i in enumerate(members):
            past = slice(starts[i], starts[i + 1] - 1)
            keys = torch.cat([model.keys[layer, past], k[row, None]])
            values = torch.cat([model.values[layer, past], v[row, None]])
            outputs.append(reference_attention(q[row, None], keys, values, causal=False))
        return torch.cat(outputs)

    return dict(zip(members, stepper(exact, compiled=False)(attend).split(1), strict=True))


def decoder(shape: Decoder, source: Source) -> Problem:
    model = random_inputs(shape, source)
    weights = model.embeddings.numel() + sum(x.numel() for d in model.layers for x in d.values())
    cache = 2 * model.keys.numel()
    flops = 2 * weights * len(shape.lengths) + 2 * cache * shape.heads // shape.kv_heads
    contestants: dict[str, Forms] = {
        JAGGED: ours("decode_step", eps=EPS),
        "PyTorch": partial(peer, False),
        COMPILED: partial(peer, True),
    }
    useful_bytes = (weights + cache) * source.dtype.itemsize
    # One input set is enough, as the weights alone are larger than the cache. Sixteen layers of
    # bfloat16 are about 3e-2 off, in PyTorch too.
    return Problem(flops, useful_bytes, [model], contestants, reference(model), 7e-2)
