"""The distributions of the random operations."""

import math

import pytest
import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper

import jagged

COUNT = 200_000


def draws(function, dtype=torch.float32, **options):
    like = jagged.from_dense(torch.zeros(100, 40, COUNT // 4000, dtype=dtype))
    return torch.from_dlpack(function(like, range(100), **options).values())


@pytest.mark.parametrize(
    ("function", "cdf"), [(jagged.uniform, lambda x: x), (jagged.normal, torch.special.ndtr)]
)
def test_draws_follow_their_distribution_and_are_uncorrelated(function, cdf):
    x = draws(function)
    ranks = torch.arange(COUNT) / COUNT
    # Kolmogorov and Smirnov's bound, for one failure in a thousand.
    assert (cdf(x.flatten().double().sort().values) - ranks).abs().max() < 1.95 / math.sqrt(COUNT)
    for other in x.roll(1, 0), x.roll(40, 0), x.roll(1, 1), draws(function, stream=1):
        assert torch.corrcoef(torch.stack([x.flatten(), other.flatten()]))[
            0, 1
        ].abs() < 4 / math.sqrt(COUNT)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sixteen_bits_never_round_up_to_one(dtype):
    assert draws(jagged.uniform, dtype).max() == 1 - torch.finfo(dtype).eps / 2


def test_dropout_keeps_the_mean_and_its_mask_for_the_gradient():
    x = torch.ones(10, COUNT // 10)
    y, pullback = jagged.vjp(lambda x: jagged.dropout(x, 0.2, range(10)), x)
    assert torch.from_dlpack(y).unique().tolist() == [0, 1.25]
    assert y.mean().item() == pytest.approx(1, abs=2 / math.sqrt(COUNT))
    assert pullback(x)[0].tolist() == y.tolist()
    assert not jagged.dropout(x, 1, range(10)).any()


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"),
    [(1, None, 1), (0.5, None, 0.8), (2, 6, 1), (1.5, 7, 0.7), (1, 99, 0)],
)
def test_sampling_has_transformers_distribution(temperature, top_k, top_p):
    logits = torch.randn(1, 12, generator=torch.Generator().manual_seed(0))
    logits[0, 3] = -math.inf
    warped = TopPLogitsWarper(top_p)(
        None, TopKLogitsWarper(top_k or 12)(None, logits / temperature)
    )
    expected = warped.softmax(1)[0].double() * COUNT
    options = {"temperature": temperature, "top_k": top_k, "top_p": top_p}
    classes = jagged.sample(logits.expand(COUNT, 12), torch.arange(COUNT), **options)
    counts = torch.from_dlpack(classes).bincount(minlength=12)
    assert ((counts - expected).abs() <= 4 * expected.sqrt()).all()
