"""conv1d against PyTorch, one sequence at a time."""

import pytest
import torch
import torch.nn.functional as F

import jagged


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((5, 72, 3), {"padding": 1}),
        ((6, 24, 19), {"padding": 20, "stride": 3, "dilation": 2, "groups": 3}),
        ((72, 1, 4), {"padding": "same", "groups": 72}),
        ((144, 1, 1), {"stride": (2,), "groups": 72}),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_each_layout(shape, options, dtype):
    torch.manual_seed(0)
    weight, bias = (torch.randn(shape) / 8).to(dtype), torch.randn(shape[0]).to(dtype)
    sequences = [torch.randn(72, length).to(dtype) for length in (40, 1, 7)]
    x = jagged.from_sequences([one.T for one in sequences])
    last, first = (
        x.conv1d(weight, bias, **options),
        x.transpose(1, 2).conv1d(weight, bias, **options),
    )
    for i, one in enumerate(sequences):
        expected = F.conv1d(one.double(), weight.double(), bias.double(), **options).to(dtype)
        for found in last[i].transpose(0, 1), first[i], jagged.conv1d(one, weight, bias, **options):
            torch.testing.assert_close(torch.from_dlpack(found), expected)


def test_a_causal_one_keeps_the_lengths_and_a_short_sequence_becomes_empty():
    x = jagged.from_sequences([[[1.0], [2.0], [4.0]], [], [[8.0]]])
    weight = torch.tensor([[[10.0, 1.0]]])
    assert (x.conv1d(weight, padding=(1, 0)) - x)[..., 0].tolist() == [[0, 10, 20], [], [0]]
    assert x.conv1d(weight)[..., 0].tolist() == [[12, 24], [], []]


@pytest.mark.parametrize("outputs", [1, 2])
def test_memory_does_not_grow_with_the_taps(outputs):
    def peak(taps):
        with jagged.Context() as context:
            jagged.conv1d(torch.ones(1, 4000), torch.ones(outputs, 1, taps), padding="same")
            return context.counters().peak_bytes_in_use

    assert peak(251) < 1.2 * peak(17)
