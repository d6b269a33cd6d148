"""No argument is taken for something else."""

import enum
from fractions import Fraction

import numpy as np
import pytest
import torch

import jagged
from jagged import DType, JaggedTensor, Ragged, Tensor

DENSE = torch.arange(24.0).reshape(2, 3, 4)
BATCH = jagged.from_dense(DENSE)


def cache():
    cache = jagged.PagedKVCache(pages=2, kv_heads=1, head_size=2)
    cache.add(), cache.add()
    return cache


# Each takes 1 in this place.
DIMS = {
    "size": lambda n: BATCH.size(n),
    "sum": lambda n: jagged.sum(BATCH, n),
    "argmax": lambda n: jagged.argmax(DENSE, n),
    "softmax": lambda n: jagged.softmax(BATCH, n),
    "cumsum": lambda n: jagged.cumsum(DENSE, n),
    "normalize": lambda n: jagged.normalize(DENSE, dim=n),
    "topk": lambda n: jagged.topk(DENSE, 1, n),
    "transpose": lambda n: jagged.transpose(DENSE, 0, n),
    "permute": lambda n: jagged.permute(DENSE, [0, n, 2]),
    "unsqueeze": lambda n: jagged.unsqueeze(DENSE, n),
    "flatten": lambda n: jagged.flatten(DENSE, n),
    "slice": lambda n: jagged.slice(DENSE, n),
    "split": lambda n: jagged.split(DENSE, 1, n),
    "cat": lambda n: jagged.cat([BATCH, BATCH], n),
    "index_select": lambda n: jagged.index_select(DENSE, n, [0]),
    "ragged_dim": lambda n: JaggedTensor(DENSE, Ragged.from_lengths([2]), n),
}
SIZES = {
    "zeros": lambda n: jagged.zeros([2, n]),
    "view": lambda n: jagged.view(DENSE, [n, 24]),
    "arange": lambda n: jagged.arange(n),
    "k": lambda n: jagged.topk(DENSE, n),
    "select": lambda n: jagged.select(DENSE, 0, n),
    "length": lambda n: jagged.to_padded(BATCH, length=n, truncate=True),
    "lengths": lambda n: Ragged.from_lengths([2, n]).lengths(),
    "indices": lambda n: jagged.index_select(BATCH, 0, [0, n]),
    "window": lambda n: jagged.scaled_dot_product_attention(
        *[jagged.unsqueeze(BATCH, 2)] * 3, window=(n, 0)
    ),
    "ignore_index": lambda n: jagged.cross_entropy(DENSE[0], torch.arange(3), ignore_index=n),
    "sequence": lambda n: cache().length(n),
}
NO_INTEGERS = [True, np.True_, 1.0, np.float32(1), torch.tensor(True), torch.tensor(1.0)]
NO_INTEGERS += [torch.tensor([1]), np.array([1]), np.array(True)]


class Axis(enum.IntEnum):
    ONE = 1


@pytest.mark.parametrize("name", DIMS)
def test_a_dimension_is_an_integer(name):
    for same in (np.int32(1), Axis.ONE):
        assert repr(DIMS[name](same)) == repr(DIMS[name](1))
    for other in [*NO_INTEGERS, torch.tensor(1), np.array(1), jagged.full([], 1, DType.int64)]:
        if name == "sum" and isinstance(other, np.ndarray) and other.ndim == 1:
            assert repr(DIMS[name](other)) == repr(DIMS[name]([1]))
            continue
        with pytest.raises(TypeError):
            DIMS[name](other)


@pytest.mark.parametrize("name", SIZES)
def test_a_size_or_an_index_is_an_integer_or_a_tensor_of_one(name):
    for same in (np.int32(1), Axis.ONE, torch.tensor(1), np.array(1)):
        assert repr(SIZES[name](same)) == repr(SIZES[name](1))
    for other in NO_INTEGERS:
        with pytest.raises((TypeError, jagged.InvalidArgument)):
            SIZES[name](other)


@pytest.mark.parametrize("name", ["max", "min"])
def test_a_second_operand_is_compared_or_sent_to_maximum_or_minimum(name):
    function, binary = getattr(jagged, name), getattr(jagged, f"{name}imum")
    for x in (DENSE, BATCH):
        for other in (torch.tensor(1), torch.tensor([1]), np.array([1]), -x):
            assert function(x, other).tolist() == binary(x, other).tolist()
        with pytest.raises(TypeError, match=f"use {name}imum"):
            function(x, 0.5)


def test_an_integer_is_no_dtype():
    for call in (
        lambda: jagged.to(DENSE, 1),
        lambda: jagged.zeros([2], 3),
        lambda: jagged.ones_like(BATCH, 1),
    ):
        with pytest.raises(TypeError):
            call()


def test_a_number_keeps_its_value_whatever_holds_it():
    large = 2**60 + 1
    for held in (large, np.int64(large), torch.tensor(large), jagged.full([], large, DType.int64)):
        assert jagged.full([], held, DType.int64).item() == large
    for held in (0.5, np.float32(0.5), Fraction(1, 2), torch.tensor(0.5), jagged.full([], 0.5)):
        assert jagged.full([], held).item() == 0.5


def test_a_traced_size_still_adds_a_bool():
    assert jagged.compile(lambda x: jagged.arange(x.size(0) + True))(DENSE).tolist() == [0, 1, 2]


@pytest.mark.parametrize("make", [list, torch.tensor, np.array, lambda x: Tensor(np.array(x))])
@pytest.mark.parametrize(
    ("lengths", "selection"),
    [
        ([2], [False]),
        ([2], [True]),
        ([2, 0, 1], [True, False, True]),
        ([2, 0, 1], [1]),
        ([2, 0, 1], [2, 0, 2]),
    ],
)
def test_a_mask_or_a_list_selects_as_in_pytorch(make, lengths, selection):
    sequences = torch.arange(float(sum(lengths))).split(lengths)
    kept = torch.arange(len(lengths))[selection]
    chosen = jagged.from_sequences(sequences)[make(selection)]
    assert isinstance(chosen, JaggedTensor)
    assert [x.tolist() for x in chosen] == [sequences[i].tolist() for i in kept]
    rows = torch.rand(len(lengths), 2)
    assert torch.equal(torch.from_dlpack(Tensor(rows)[make(selection)]), rows[selection])


def test_other_indices():
    assert BATCH[torch.tensor(1)].tolist() == DENSE[1].tolist()
    assert len(BATCH[[]]) == 0
    assert len(BATCH[[np.True_, np.False_]]) == 1
    for index, message in (
        ([True], "the mask is"),
        (torch.tensor(False), "must have a dimension"),
        (torch.ones(2, 3, dtype=torch.bool), "the mask is"),
        (torch.tensor([1.0]), "float32"),
        ([2], "2"),
    ):
        with pytest.raises(IndexError, match=message):
            BATCH[index]
    for index in (True, np.False_, 1.0, slice(0.5), slice(torch.tensor([True]))):
        with pytest.raises(TypeError):
            BATCH[index]
    for index in ([True, 1], [1, True]):
        with pytest.raises(IndexError, match="is True, not a 64-bit integer"):
            BATCH[index]
