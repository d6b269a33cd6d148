"""jagged's entries in the comparison on a GPU. Only they need the module.

They run on their inputs' device, so that tests can check them on the CPU.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

import gpu.bert
import gpu.decoder
import jagged
import variants_jagged
from contestants import Variant
from gpu.cases import Norm
from gpu.forms import joined
from gpu.peers import offsets
from jagged import JaggedTensor, Ragged, Tensor
from peers.attention import Batch
from variants import Attention, Retrieval

PAGE_SIZE = 16


@cache
def cached_context(device: str, stream: int | None, kernels: str) -> jagged.Context:
    return jagged.Context(device=device, stream=stream, kernels=kernels)


def context_for(x: torch.Tensor, kernels: str = "tuned") -> jagged.Context:
    stream = torch.cuda.current_stream().cuda_stream if x.is_cuda else None
    return cached_context(x.device.type, stream, kernels)


def form(name: str, context: jagged.Context, call: Callable[[], Sequence[Any]]) -> Variant:
    """`call` gives a list of tensors or batches."""

    def run() -> Sequence[Any]:
        with context:
            return call()

    def buffers(results: Sequence[Any]) -> list[torch.Tensor]:
        with context:
            context.synchronize()
            return [from_dlpack(x.values() if isinstance(x, JaggedTensor) else x) for x in results]

    return joined(name, run, buffers)


def attention(batch: Batch, lengths_on_gpu: bool = False, kernels: str = "tuned") -> Variant:
    # Self-attention has one Ragged.
    lists = [batch.query_lengths]
    if batch.key_lengths != batch.query_lengths:
        lists.append(batch.key_lengths)
    with context_for(batch.query, kernels) as context:
        q, k, v = (Tensor(x) for x in (batch.query, batch.key, batch.value))
        known = [Ragged.from_lengths(lengths) for lengths in lists]
        starts = [(Tensor(offsets(n, batch.query.device)), max(n)) for n in lists]

    def call() -> list[JaggedTensor]:
        raggeds = known
        if lengths_on_gpu:
            raggeds = [Ragged.from_offsets(s, length_bound=n) for s, n in starts]
        query = JaggedTensor(q, raggeds[0])
        key, value = (JaggedTensor(x, raggeds[-1]) for x in (k, v))
        return [jagged.scaled_dot_product_attention(query, key, value, causal=batch.causal)]

    name = "Ragged built in each call" if lengths_on_gpu else "Ragged built once"
    return form(name, context, call)


def attention_backward(inputs: tuple[Batch, torch.Tensor]) -> Variant:
    batch, cotangent = inputs

    def attend(q: JaggedTensor, k: JaggedTensor, v: JaggedTensor) -> JaggedTensor:
        return jagged.scaled_dot_product_attention(q, k, v, causal=batch.causal)

    with context_for(batch.query) as context:
        ragged = Ragged.from_lengths(batch.key_lengths)
        tensors = (batch.query, batch.key, batch.value, cotangent)
        *qkv, shared = (JaggedTensor(x, ragged) for x in tensors)
        _, pullback = jagged.vjp(attend, *qkv)
    return form("pullback", context, lambda: pullback(shared))


def attention_variant(attention: Attention) -> Variant:
    with context_for(attention.batch.query) as context:
        attend = variants_jagged.attention(attention)
    return form("eager", context, lambda: [attend()])


def maxsim(retrieval: Retrieval) -> Variant:
    with context_for(retrieval.queries) as context:
        score = variants_jagged.maxsim(retrieval)
    return form("eager", context, lambda: [score()])


def norm(inputs: list[torch.Tensor], shape: Norm, eps: float) -> Variant:
    @jagged.compile
    def normalise(x: Tensor, other: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
        if shape.residual:
            x = x + other
        if shape.rms:
            y = jagged.rms_norm(x, weight, eps=eps)
        else:
            y = jagged.layer_norm(x, weight, bias, eps=eps)
        return [y, x] if shape.keeps_sum else [y]

    with context_for(inputs[0]) as context:
        tensors = list(map(Tensor, inputs))
    return form("compiled", context, lambda: normalise(*tensors))


def linear(inputs: list[torch.Tensor], activation: str) -> Variant:
    with context_for(inputs[0]) as context:
        x, weight, *rest = map(Tensor, inputs)
    bias = rest[0] if rest else None
    return form("eager", context, lambda: [jagged.linear(x, weight, bias, activation=activation)])


def bert(model: gpu.bert.Inputs, eps: float, kernels: str = "tuned") -> Variant:
    heads = model.shape.heads
    with context_for(model.ids, kernels) as context:
        batch = JaggedTensor(model.ids, Ragged.from_lengths(model.shape.lengths))
        words, positions, gain, shift = map(Tensor, (model.words, model.positions, *model.norm))
        layers = [{k: (Tensor(w), Tensor(b)) for k, (w, b) in x.items()} for x in model.layers]

    @jagged.compile
    def encode(ids: JaggedTensor) -> list[JaggedTensor]:
        x = jagged.embedding(ids, words) + jagged.embedding(jagged.position_ids(ids), positions)
        x = jagged.layer_norm(x, gain, shift, eps=eps)
        for layer in layers:
            qkv = jagged.unflatten(jagged.linear(x, *layer["qkv"]), -1, (3 * heads, -1))
            q, k, v = jagged.split(qkv, heads, -2)
            attended = jagged.flatten(jagged.scaled_dot_product_attention(q, k, v), -2)
            x = x + jagged.linear(attended, *layer["output"])
            x = jagged.layer_norm(x, *layer["attention_norm"], eps=eps)
            inner = jagged.linear(x, *layer["expand"], activation="gelu")
            x = x + jagged.linear(inner, *layer["contract"])
            x = jagged.layer_norm(x, *layer["output_norm"], eps=eps)
        return [x]

    return form("compiled", context, lambda: encode(batch))


def in_shuffled_pages(model: gpu.decoder.Inputs) -> jagged.PagedKV:
    """As in a server that has run for long. The new tokens' slots are NaN until the step."""
    lengths, device = model.shape.lengths, model.ids.device
    counts = [-(-length // PAGE_SIZE) for length in lengths]
    table = torch.randperm(sum(counts), generator=torch.Generator().manual_seed(0))
    slots = (table[:, None] * PAGE_SIZE + torch.arange(PAGE_SIZE)).split(counts)
    used = torch.cat([x.flatten()[:n] for x, n in zip(slots, lengths, strict=True)]).to(device)
    new = used[offsets(lengths, device)[1:] - 1]

    def pool(packed: torch.Tensor) -> torch.Tensor:
        tokens = packed.new_zeros(len(packed), len(table) * PAGE_SIZE, *packed.shape[2:])
        tokens.index_copy_(1, used, packed).index_fill_(1, new, torch.nan)
        return torch.unflatten(tokens, 1, (-1, PAGE_SIZE))

    rows = JaggedTensor(table.int().to(device), Ragged.from_lengths(counts))
    return jagged.PagedKV(pool(model.keys), pool(model.values), rows, Ragged.from_lengths(lengths))


def decode_step(model: gpu.decoder.Inputs, eps: float) -> Variant:
    heads, kv_heads, lengths = model.shape.heads, model.shape.kv_heads, model.shape.lengths
    with context_for(model.ids) as context:
        ones = Ragged.from_lengths([1] * len(lengths))
        new_ids = JaggedTensor(model.ids, ones)
        new_positions = JaggedTensor(torch.tensor(lengths, device=model.ids.device) - 1, ones)
        cache = in_shuffled_pages(model)
        table, gain, frequencies = map(Tensor, (model.embeddings, model.norm, model.frequencies))
        layers = [{name: Tensor(x) for name, x in layer.items()} for layer in model.layers]

    @jagged.compile
    def step(ids: JaggedTensor, positions: JaggedTensor, kv: jagged.PagedKV) -> list[JaggedTensor]:
        x = jagged.embedding(ids, table)
        for i, layer in enumerate(layers):
            normed = jagged.rms_norm(x, layer["attention_norm"], eps=eps)
            qkv = jagged.linear(normed, layer["qkv"])
            qkv = jagged.unflatten(qkv, -1, (heads + 2 * kv_heads, -1))
            qk, v = jagged.split_with_sizes(qkv, (heads + kv_heads, kv_heads), -2)
            qk = jagged.rotary_embedding(qk, frequencies, positions=positions)
            q, k = jagged.split_with_sizes(qk, (heads, kv_heads), -2)
            jagged.append_kv(kv.layer(i), k, v)
            attended = jagged.scaled_dot_product_attention(q, kv.layer(i), causal=True)
            x = x + jagged.linear(jagged.flatten(attended, -2), layer["output"])
            normed = jagged.rms_norm(x, layer["feed_forward_norm"], eps=eps)
            gate, up = jagged.split(jagged.linear(normed, layer["gate_up"]), model.shape.inner, -1)
            x = x + jagged.linear(jagged.silu(gate) * up, layer["down"])
        return [jagged.linear(jagged.rms_norm(x, gain, eps=eps), table)]

    return form("compiled, paged", context, lambda: step(new_ids, new_positions, cache))
