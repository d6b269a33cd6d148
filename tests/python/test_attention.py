"""Attention against PyTorch, one sequence at a time, in float64."""

import pytest
import torch
import torch.nn.functional as F

import jagged

QUERIES, KEYS = [1, 7, 0, 130, 40, 3], [600, 7, 4, 130, 25, 0]
SLOPES = 2 ** -torch.arange(3.0, 9.0)


def batch(lengths, heads, size, dtype=torch.float32):
    values = torch.randn(sum(lengths), heads, size).to(dtype)
    return jagged.JaggedTensor(values, jagged.Ragged.from_lengths(lengths))


def sequences(x):
    return [torch.from_dlpack(sequence).double().transpose(0, 1) for sequence in x]


def in_pytorch(
    q,
    k,
    v,
    *,
    scale=None,
    causal=False,
    alignment="bottom_right",
    window=(None, None),
    softcap=None,
    alibi_slopes=None,
    sinks=None,
):
    k, v = (x.repeat_interleave(len(q) // len(x), 0) for x in (k, v))
    scores = q @ k.mT * (scale or q.shape[2] ** -0.5)
    position = torch.arange(q.shape[1]) + (
        0 if alignment == "top_left" else k.shape[1] - q.shape[1]
    )
    ahead = torch.arange(k.shape[1]) - position[:, None]
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    if alibi_slopes is not None:
        scores -= alibi_slopes[:, None, None] * ahead.abs()
    left, right = (torch.inf if side is None else side for side in window)
    scores = scores.masked_fill((ahead < -left) | (ahead > (0 if causal else right)), -torch.inf)
    lse = scores.logsumexp(-1)
    if sinks is not None:
        lse = lse.logaddexp(sinks[:, None])
    return (scores - lse[..., None]).exp().nan_to_num() @ v, lse


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("kernels", ["tuned", "reference"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True},
        {"causal": True, "alignment": "top_left"},
        {"causal": True, "window": (127, 0)},
        {"window": (None, 2), "scale": 0.3},
        {"softcap": 1.5, "alibi_slopes": SLOPES},
        {"sinks": torch.linspace(-2, 5, 6), "window": (3, None)},
    ],
    ids=lambda options: "-".join(options) or "plain",
)
def test_every_option(options, kernels):
    inputs = batch(QUERIES, 6, 40), batch(KEYS, 2, 40), batch(KEYS, 2, 24)
    with jagged.Context(threads=2, kernels=kernels):
        output, lse = jagged.scaled_dot_product_attention_with_lse(*inputs, **options)
    for *qkv, ours, our_lse in zip(*map(sequences, (*inputs, output, lse)), strict=True):
        torch.testing.assert_close(
            (ours, our_lse), in_pytorch(*qkv, **options), rtol=1e-5, atol=1e-5
        )


@pytest.mark.parametrize(
    ("dtype", "rounding"), [(torch.float32, 0), (torch.float16, 2**-11), (torch.bfloat16, 2**-8)]
)
def test_pytorchs_own_kernel_agrees_up_to_one_rounding(dtype, rounding):
    inputs = (
        batch([5, 70], 8, 64, dtype),
        batch([9, 200], 2, 64, dtype),
        batch([9, 200], 2, 64, dtype),
    )
    output = jagged.scaled_dot_product_attention(*inputs, causal=True, alignment="top_left")
    for *qkv, ours in zip(*map(sequences, (*inputs, output)), strict=True):
        theirs = F.scaled_dot_product_attention(*qkv, is_causal=True, enable_gqa=True)
        torch.testing.assert_close(ours, theirs, rtol=rounding, atol=1e-5)


def test_merges_into_the_result_that_a_pytorch_buffer_received():
    q, kv = batch([2, 3], 2, 8), batch([9, 4], 2, 8)
    buffer = torch.empty(5, 2, 8)
    jagged.scaled_dot_product_attention(q, kv, kv, out=jagged.JaggedTensor(buffer, q.ragged()))
    halves = jagged.slice(kv, 1, 0, 5), jagged.slice(kv, 1, 5)
    merged = jagged.merge_attention(
        *(jagged.scaled_dot_product_attention_with_lse(q, x, x) for x in halves)
    )
    torch.testing.assert_close(torch.from_dlpack(merged.output.values()), buffer)
