"""The module on a GPU, against PyTorch."""

import gc
import re
import subprocess
import sys
from itertools import accumulate
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence

import jagged
from jagged import JaggedTensor, Ragged, Tensor

pytestmark = pytest.mark.cuda

LENGTHS = [1, 17, 0, 130, 257]
# Of the output's norm.
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1e-2}


def on_gpu(numbers):
    return torch.tensor(list(numbers), dtype=torch.int32, device="cuda")


def context_on(stream):
    return jagged.Context(device="cuda", stream=stream.cuda_stream)


def stall(stream):
    """For some 50 ms, so that whatever fails to wait for the stream overtakes it."""
    with torch.cuda.stream(stream):
        torch.cuda._sleep(100_000_000)


def twice(test):
    """Loading a kernel or growing a pool can wait for the whole GPU, and so hide a race."""
    return pytest.mark.parametrize("number", [1, 2])(test)


def assert_attention(output, q, k, v, lengths, causal=False):
    expected = torch.cat(
        [
            F.scaled_dot_product_attention(
                *(x.cpu().double().transpose(0, 1) for x in sequence),
                is_causal=causal,
                enable_gqa=True,
            ).transpose(0, 1)
            for sequence in zip(*(x[: sum(lengths)].split(lengths) for x in (q, k, v)), strict=True)
            if len(sequence[0]) > 0
        ]
    )
    error = (output[: len(expected)].cpu() - expected).norm() / expected.norm()
    assert error <= TOLERANCES[q.dtype]


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("place", [list, on_gpu])
def test_attention_matches_pytorch(dtype, causal, place):
    fused = torch.randn(sum(LENGTHS), 8, 64, dtype=dtype, device="cuda")
    inputs = fused.split([4, 2, 2], dim=1)
    ragged = Ragged.from_lengths(place(LENGTHS))
    y = jagged.scaled_dot_product_attention(
        *(JaggedTensor(x, ragged) for x in inputs), causal=causal
    )
    assert_attention(torch.from_dlpack(y.values()), *inputs, LENGTHS, causal)


@pytest.mark.parametrize("dtype", [*TOLERANCES, torch.int32, torch.int64, torch.bool])
def test_memory_is_shared_both_ways(dtype):
    source = torch.arange(24, device="cuda").reshape(4, 6).to(dtype).T[1:, ::2]
    ours = Tensor(source)
    back = torch.from_dlpack(ours)
    assert (ours.device, back.device) == ("cuda:0", source.device)
    assert (back.data_ptr(), back.stride()) == (source.data_ptr(), source.stride())
    assert ours.tolist() == source.tolist()


def test_empty_tensors_and_parameters_are_shared():
    assert torch.from_dlpack(jagged.clone(torch.zeros(0, 2, device="cuda"))).shape == (0, 2)
    parameter = torch.ones(1, device="cuda", requires_grad=True)
    with torch.no_grad():
        assert Tensor(parameter).tolist() == [1]


def test_numpy_needs_a_move():
    x = jagged.full([2], 7, device=torch.device("cuda"))
    assert "7, 7" in repr(x)
    with pytest.raises(jagged.InvalidArgument, match="on cuda:0; move it"):
        x.numpy()
    assert jagged.to(x, "cpu").numpy().tolist() == [7, 7]
    assert np.from_dlpack(x, device="cpu").tolist() == [7, 7]


def test_factories_follow_the_context_and_lists_stay_on_the_cpu():
    with jagged.Context(device="cuda") as context:
        x = JaggedTensor(jagged.zeros([3]), Ragged.from_lengths([2, 1]))
        assert context.device == x.device == jagged.current_device() == "cuda:0"
        assert x.ragged().device == x.offsets().device == "cpu"
        assert jagged.zeros([1], device="cpu").device == "cpu"
    there = Ragged.from_lengths(on_gpu([2, 1]))
    assert there.device == there.offsets().device == "cuda:0"
    assert there.nested_int() == x.nested_int() == jagged.to(x, "cpu").nested_int()


def test_mixing_devices_is_an_error():
    with pytest.raises(jagged.InvalidArgument, match="cuda:0"):
        jagged.copy_(torch.zeros(1), torch.zeros(1, device="cuda"))


def test_padding_matches_pytorch():
    sequences = [torch.randn(n, 3, device="cuda") for n in LENGTHS]
    padded = pad_sequence(sequences, batch_first=True, padding_value=-1)
    ours = jagged.to_padded(jagged.from_sequences(sequences), pad_value=-1)
    assert torch.equal(torch.from_dlpack(ours), padded)
    back = jagged.from_padded(padded, LENGTHS)
    assert torch.equal(torch.from_dlpack(back.values()), torch.cat(sequences))


def test_lengths_on_the_gpu_need_no_synchronisation():
    with jagged.Context(device="cuda") as context:
        x = JaggedTensor(jagged.zeros([6, 1, 32]), Ragged.from_offsets(on_gpu([0, 2, 6])))
        jagged.scaled_dot_product_attention(x, x, x)
        assert context.counters().synchronizations == 0
        assert x.max_seqlen() == 4
        assert context.counters().synchronizations == 1


def test_bad_offsets_raise_at_the_next_synchronisation():
    with jagged.Context(device="cuda") as context:
        Ragged.from_offsets(on_gpu([0, 4, 2]))
        with pytest.raises(jagged.Error, match="offset"):
            context.synchronize()
        assert jagged.full([1], 1).tolist() == [1]


@twice
@pytest.mark.parametrize("shared_in_context", [True, False])
def test_jagged_waits_for_the_producer(number, shared_in_context):
    theirs, ours = torch.cuda.Stream(), torch.cuda.Stream()
    context = context_on(ours)
    with torch.cuda.stream(theirs):
        x = torch.zeros(1000, device="cuda")
        with context:
            jagged.clone(x)
        torch.cuda.synchronize()
        stall(theirs)
        x.fill_(number)
        source = x if shared_in_context else Tensor(x)
        with context:
            assert jagged.clone(source).tolist() == [number] * 1000


@twice
def test_the_consumer_waits_for_jagged(number):
    theirs, ours = torch.cuda.Stream(), torch.cuda.Stream()
    with context_on(ours), torch.cuda.stream(theirs):
        x = jagged.zeros([1000])
        source = jagged.full([], number)
        stall(ours)
        jagged.copy_(x, source)
        assert torch.from_dlpack(x).tolist() == [number] * 1000


@twice
def test_memory_is_not_reused_under_the_consumer(number):
    theirs, ours = torch.cuda.Stream(), torch.cuda.Stream()
    with context_on(ours), torch.cuda.stream(theirs):
        copy = torch.zeros(1000, device="cuda")
        x = torch.from_dlpack(jagged.full([1000], number))
        stall(theirs)
        copy.copy_(x)
        del x
        jagged.full([1000], -1)
        assert copy.tolist() == [number] * 1000


@twice
def test_borrowed_memory_is_kept_until_the_gpu_is_done_with_it(number):
    ours = torch.cuda.Stream()
    gc.collect()
    with context_on(ours) as context:
        y = jagged.zeros([1 << 20])
        x = torch.full((1 << 20,), float(number), device="cuda")
        with_x = torch.cuda.memory_allocated()
        stall(ours)
        jagged.copy_(y, x)
        del x
        torch.full((1 << 20,), -1.0, device="cuda")
        assert y[-1].tolist() == number
        context.synchronize()
        jagged.zeros([1])
    assert torch.cuda.memory_allocated() < with_x


def test_a_graph_replays_with_other_lengths():
    values = torch.randn(500, 4, 64, dtype=torch.bfloat16, device="cuda")
    offsets = on_gpu(accumulate(LENGTHS, initial=0))
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    context = context_on(stream)

    def attend():
        x = JaggedTensor(values, Ragged.from_offsets(offsets, length_bound=400))
        y = jagged.scaled_dot_product_attention(x, x, x, causal=True)
        return torch.from_dlpack(y.values()), torch.from_dlpack(jagged.to_padded(y, length=400))

    with context:
        # These are let go in the middle of the capture.
        output, padded = attend()
    with torch.cuda.graph(graph, stream=stream), context:
        output, padded = attend()
    for lengths in (LENGTHS, [400, 0, 0, 99, 1], [3, 3, 3, 0, 0]):
        offsets.copy_(on_gpu(accumulate(lengths, initial=0)))
        values.normal_()
        graph.replay()
        assert_attention(output, values, values, values, lengths, causal=True)
        assert torch.equal(padded[0, : lengths[0]], output[: lengths[0]])
        assert not padded[0, lengths[0] :].any()


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_torch_nested_round_trip():
    sequences = [torch.randn(n, 2, device="cuda") for n in (3, 0, 2)]
    nested = torch.nested.nested_tensor(sequences, layout=torch.jagged)
    ours = jagged.from_torch_nested(nested)
    assert ours.ragged().device == "cuda:0"
    total = nested + jagged.to_torch_nested(jagged.clone(ours), like=nested)
    assert torch.equal(total.values(), 2 * nested.values())
    spare = JaggedTensor(torch.cat([*sequences, sequences[0]]), ours.ragged())
    for x in (jagged.from_sequences(sequences), spare):
        back = jagged.to_torch_nested(x)
        assert back.offsets().is_cuda
        assert torch.equal(back.values(), nested.values())


def test_the_manuals_example_runs():
    page = (Path(__file__).parents[2] / "docs/reference/python.md").read_text()
    blocks = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (example,) = (block for block in blocks if "torch.cuda" in block)
    names = {}
    exec(example, names)
    assert_attention(names["output"], *[names["values"]] * 3, [1, 1, 4])


def test_the_interpreter_exits_cleanly_with_shared_memory():
    script = """
import torch, jagged
theirs = torch.ones(4, device="cuda")
ours = jagged.Tensor(theirs)
back = torch.from_dlpack(jagged.clone(ours))
torch.cuda._sleep(100_000_000)
jagged.clone(torch.ones(4, device="cuda"))
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert (process.returncode, b"leaked" in process.stderr) == (0, False), process.stderr


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_tensor_comes_in_from_a_gpu_that_is_not_current():
    x = torch.arange(3.0, device="cuda:1")
    assert torch.from_dlpack(jagged.cumsum(x, 0)).tolist() == [0, 1, 3]
    assert torch.cuda.current_device() == 0
