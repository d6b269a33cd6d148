"""Attention and its backward pass, as problems for the contest."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate

import torch

from contestants import Variant
from gpu.forms import Forms, Problem, Source, ours, reference_attention, sample
from gpu.peers import PEER_FORMS, cudnn_backward, flash_backward
from gpu.report import DETERMINISTIC, FLASH, GPU_LENGTHS, HOPPER, JAGGED
from peers.attention import Batch, random_batch
from workloads import Workload


def reference(batch: Batch) -> dict[int, torch.Tensor]:
    starts = list(accumulate(batch.query_lengths, initial=0))
    outputs = {}
    for i in sample(batch.key_lengths):
        q, k, v = batch.sequences[i]
        outputs[starts[i]] = reference_attention(q, k, v, batch.causal)
    return outputs


def forward(workload: Workload, source: Source) -> Problem:
    useful_bytes = workload["elements"] * source.dtype.itemsize
    sets = source.sets(useful_bytes)
    batches = [random_batch(workload, source.generator, source.dtype) for _ in sets]
    contestants = {
        JAGGED: ours("attention"),
        GPU_LENGTHS: ours("attention", lengths_on_gpu=True),
        HOPPER: ours("attention", kernels="hopper"),
        **PEER_FORMS,
    }
    return Problem(workload["flops"], useful_bytes, batches, contestants, reference(batches[-1]))


@torch.enable_grad()
def reference_gradients(batch: Batch, cotangent: torch.Tensor) -> dict[int, torch.Tensor]:
    """Those of the queries, the keys and the values, side by side."""
    starts = list(accumulate(batch.query_lengths, initial=0))
    gradients = {}
    for i in sample(batch.key_lengths):
        q, k, v = (x.detach().float().requires_grad_() for x in batch.sequences[i])
        rows = cotangent[starts[i] : starts[i + 1]].float()
        # A head at a time, since autograd keeps the weights.
        for head in range(q.shape[1]):
            shared = [head // batch.group]
            output = reference_attention(q[:, [head]], k[:, shared], v[:, shared], batch.causal)
            output.backward(rows[:, [head]])
        gradients[starts[i]] = torch.cat([x.grad for x in (q, k, v) if x.grad is not None], dim=1)
    return gradients


def backward(workload: Workload, source: Source) -> Problem:
    """Without the forward pass. It has five products to that one's two, and twice the tensors."""
    useful_bytes = 2 * workload["elements"] * source.dtype.itemsize
    sets = source.sets(useful_bytes)
    batches = [random_batch(workload, source.generator, source.dtype) for _ in sets]
    inputs = [(batch, source.normal(*batch.query.shape)) for batch in batches]

    def peer(forms: Callable[[Batch, torch.Tensor], Iterator[Variant]]) -> Forms:
        return lambda pair: forms(*pair)

    contestants = {
        JAGGED: ours("attention_backward"),
        DETERMINISTIC: peer(partial(flash_backward, deterministic=True)),
        FLASH: peer(partial(flash_backward, deterministic=False)),
        "cuDNN": peer(cudnn_backward),
    }
    expected = reference_gradients(*inputs[-1])
    return Problem(2.5 * workload["flops"], useful_bytes, inputs, contestants, expected, 2e-2)
