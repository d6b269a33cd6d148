"""int8, uint8 and int16 against PyTorch and NumPy."""

import itertools
import pickle
import re

import numpy as np
import pytest
import torch

import jagged
from jagged import DType, JaggedTensor, Ragged, Tensor

STORAGE = [DType.int8, DType.uint8, DType.int16]


@pytest.fixture(params=["tuned", "reference", pytest.param("cuda", marks=pytest.mark.cuda)])
def device(request):
    options = {"device": "cuda"} if request.param == "cuda" else {"kernels": request.param}
    with jagged.Context(**options):
        yield options.get("device", "cpu")


def torch_dtype(dtype):
    return torch.bool if dtype == DType.boolean else getattr(torch, dtype.name)


def every_value(dtype, device="cpu"):
    limits = torch.iinfo(torch_dtype(dtype))
    return torch.arange(limits.min, limits.max + 1, device=device).to(torch_dtype(dtype))


def assert_equal(ours, theirs):
    torch.testing.assert_close(torch.from_dlpack(ours), theirs, rtol=0, atol=0)


def cast_saturating(x, dtype):
    """PyTorch's cast, but for its wrapping around."""
    if not dtype.is_floating_point and dtype != torch.bool:
        x = x.double().clamp(torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return x.to(dtype)


@pytest.mark.parametrize("dtype", STORAGE)
def test_casts_both_ways(device, dtype):
    stored = every_value(dtype, device)
    numbers = torch.linspace(-40000, 40000, 100001, device=device)
    for other in DType:
        assert_equal(jagged.to(stored, other), cast_saturating(stored, torch_dtype(other)))
        source = cast_saturating(numbers, torch_dtype(other))
        assert_equal(jagged.to(source, dtype), cast_saturating(source, stored.dtype))


def test_cat_promotes_every_pair(device):
    numbers = torch.tensor([-30000, -100, 0, 1, 200, 30000], device=device)
    for pair in itertools.product(STORAGE, DType):
        parts = [cast_saturating(numbers, torch_dtype(dtype)) for dtype in pair]
        for ordered in (parts, parts[::-1]):
            assert_equal(jagged.cat(ordered), torch.cat(ordered))


@pytest.mark.parametrize("dtype", STORAGE)
def test_numpy_shares_and_pickles_keep_every_value(dtype):
    array = every_value(dtype).numpy()
    x = Tensor(array)
    assert (x.dtype, x.numpy().dtype) == (dtype, array.dtype)
    assert np.shares_memory(x.numpy(), array)
    assert x.tolist() == array.tolist()
    assert x[-1].item() == array[-1]
    assert_equal(pickle.loads(pickle.dumps(x)), every_value(dtype))


@pytest.mark.parametrize("name", ["uint16", "uint32", "uint64"])
def test_other_unsigned_integers_are_refused(name):
    with pytest.raises(jagged.InvalidArgument, match=f"array of {name}.*int8, uint8 or int16"):
        Tensor(np.zeros(2, name))


@pytest.mark.parametrize("dtype", STORAGE)
def test_arange_and_a_mask(device, dtype):
    theirs = torch.arange(127, 0, -5, dtype=torch_dtype(dtype), device=device)
    assert_equal(jagged.arange(127, 0, -5, dtype=dtype), theirs)
    padded = theirs[:4].reshape(2, 2)
    mask = torch.tensor([[1, 0], [1, 1]], dtype=theirs.dtype, device=device)
    assert [row.tolist() for row in jagged.from_padded_mask(padded, mask)] == [[127], [117, 112]]


@pytest.mark.parametrize("dtype", STORAGE)
def test_a_compiled_function_looks_up_and_dequantizes(device, dtype):
    table = every_value(dtype, device).reshape(-1, 4)

    @jagged.compile
    def look_up(ids):
        rows = jagged.embedding(ids, table)
        return rows, jagged.to(rows, DType.float32) * 0.5 + 1

    for lengths in ([2, 0, 1], [5, 4]):
        ids = len(table) - 1 - torch.arange(sum(lengths), device=device)
        rows, floats = look_up(JaggedTensor(ids, Ragged.from_lengths(lengths)))
        assert_equal(rows.values(), table[ids])
        assert_equal(floats.values(), table[ids] * 0.5 + 1)


REFUSED = {
    "add": lambda x: jagged.add(x, 1),
    "mul": lambda x: jagged.mul(torch.ones(2), x),
    "eq": lambda x: jagged.eq(x, 1),
    "exp": jagged.exp,
    "bitwise_not": jagged.bitwise_not,
    "where": lambda x: jagged.where(x, torch.ones(2), 0),
    "sum": jagged.sum,
    "mean": jagged.mean,
    "argmax": jagged.argmax,
    "cumsum": lambda x: jagged.cumsum(x, 0),
    "topk": lambda x: jagged.topk(x, 1),
    "softmax": lambda x: jagged.softmax(x, 0),
    "linear": lambda x: jagged.linear(x, torch.ones(3, 2)),
    "embedding": lambda x: jagged.embedding(x, torch.ones(2, 3)),
}


@pytest.mark.parametrize("name", REFUSED)
@pytest.mark.parametrize("dtype", STORAGE)
def test_the_cast_that_an_error_names_is_accepted(name, dtype):
    x = jagged.ones([2], dtype)
    with pytest.raises(jagged.InvalidArgument, match=f"{name}: .* only for storage") as refusal:
        REFUSED[name](x)
    cast = re.search(r"to\(x, DType::(\w+)\)", str(refusal.value))[1]
    REFUSED[name](jagged.to(x, DType[cast]))


@pytest.mark.parametrize("dtype", STORAGE)
def test_lengths_and_indices_may_have_any_integer_type(dtype):
    x = jagged.to(torch.tensor([2, 0]), dtype)
    assert jagged.JaggedTensor(torch.arange(2), Ragged.from_lengths(x)).tolist() == [[0, 1], []]
    assert jagged.index_select(torch.tensor([5, 6, 7]), 0, x).tolist() == [7, 5]
