"""x[...] against PyTorch on dense tensors, and against lists of sequences on batches."""

import itertools

import numpy as np
import pytest
import torch

import jagged

DENSE = torch.arange(120.0).view(4, 5, 6)
SEQUENCES = [torch.arange(n * 6.0).view(n, 2, 3) + 100 * n for n in (3, 5, 2, 4)]
ALL = slice(None)


def holey():
    padded = torch.nn.utils.rnn.pad_sequence(SEQUENCES, True, torch.nan)
    return jagged.narrow(padded, [len(x) for x in SEQUENCES])


def test_every_short_index_of_a_dense_tensor_is_pytorchs():
    entries = [-1, slice(1, None, 2), None, ..., [2, -1], torch.tensor([[1], [0]]), ALL]
    indices = [index for count in (1, 2, 3) for index in itertools.product(entries, repeat=count)]
    mask = DENSE % 7 == 0
    indices += [(), mask, mask[..., 0], (ALL, mask[0]), (mask[:, 0, 0], ALL, [1]), [], range(2)]
    for index in indices:
        if isinstance(index, tuple) and sum(entry is ... for entry in index) > 1:
            continue
        expected = DENSE[list(index) if isinstance(index, range) else index]
        assert torch.equal(torch.from_dlpack(jagged.Tensor(DENSE)[index]), expected), index


def test_slices_are_pythons_on_every_kind_of_dimension():
    lists = [[0, 1, 2, 3, 4], [], [5, 6], [7]]
    x = jagged.from_sequences(lists)
    nested = jagged.nested_tensor([lists, lists[1:], []])
    bounds = [None, -7, -2, -1, 0, 1, 3, 2**70]
    for part in itertools.starmap(slice, itertools.product(bounds, bounds, [None, 2, -1, -2])):
        assert x[part].tolist() == lists[part]
        assert x[:, part].tolist() == [one[part] for one in lists]
        assert x[0, part].tolist() == lists[0][part]
        groups = nested.tolist()
        assert nested[:, part].tolist() == [group[part] for group in groups]
        assert nested[..., part].tolist() == [[one[part] for one in g] for g in groups]


@pytest.mark.parametrize(
    "rest",
    [
        (0,),
        (-2,),
        (slice(2), 1),
        (..., 0),
        (..., None),
        (ALL, [1, 0]),
        ([1, -1],),
        (None,),
        (1, 0, 2),
    ],
    ids=str,
)
def test_an_index_after_the_batch_applies_to_each_sequence(rest):
    assert holey()[:, *rest].tolist() == [x[rest].tolist() for x in SEQUENCES]
    assert holey()[1, *rest].tolist() == SEQUENCES[1][rest].tolist()
    heads_first = [x.transpose(0, 1)[rest].tolist() for x in SEQUENCES]
    assert holey().transpose(1, 2)[:, *rest].tolist() == heads_first


def test_lists_and_masks_of_a_batch():
    x, lists = holey(), [one.tolist() for one in SEQUENCES]
    for picked in (
        [3, -4],
        np.array([3, 0], np.uint8),
        torch.tensor([3, 0]),
        x.lengths()[[0, 2]] - 3,
    ):
        assert x[picked].tolist() == [lists[int(i)] for i in picked]
    assert x[x.lengths() > 3].tolist() == [lists[1], lists[3]]
    assert x[range(4), x.lengths() - 1].tolist() == [one[-1] for one in lists]
    assert x[x[..., 0, 0] % 12 == 0].tolist() == [
        [t for t in s if t[0][0] % 12 == 0] for s in lists
    ]
    ids = jagged.from_sequences([[3, 0], [], [-1]])
    assert jagged.Tensor(DENSE)[ids].tolist() == [DENSE[i].tolist() for i in ([3, 0], [], [-1])]


def test_a_nested_tensor_loses_a_level_to_an_integer():
    lists = [[[[1, 2]], [[3, 4], [5, 6]]], [[[7, 8]]]]
    x = jagged.nested_tensor(lists, depth=2)
    assert x[0, 1, -1, 0].item() == 5
    assert x[..., 1].tolist() == [[[2], [4, 6]], [[8]]]
    assert x[:, -1].tolist() == [lists[0][-1], lists[1][-1]]
    assert x[:, :, 0].tolist() == [[[1, 2], [3, 4]], [[7, 8]]]
    assert x[x[..., 0] > 3].tolist() == [[[], [[5, 6]]], [[[7, 8]]]]
    assert x[[1, 0], :1].tolist() == [lists[1], lists[0][:1]]


@pytest.mark.parametrize(
    ("index", "error", "message"),
    [
        ((ALL, 2), IndexError, "it needs 3 tokens, but sequence 2 has 2"),
        ((ALL, [2]), IndexError, "id 2, at token 0 of sequence 2"),
        ([0, -5], IndexError, r"indices\[1\] = -5 is out of range"),
        ((0, 0, 0, 0, 0), IndexError, "takes 5 dimensions, but there are 4"),
        ((0, [0, 1], [0, 2]), IndexError, "index 2, at position 1, is out of range for 2"),
        ([True, False], IndexError, r"the mask is \(2,\)"),
        ((..., ...), IndexError, "at most one"),
        (torch.zeros(1), IndexError, "must hold integers or bools"),
        (torch.ones(4, dtype=torch.uint8), IndexError, "as a mask"),
        (holey() > 0, IndexError, "a mask of tokens"),
        (1.0, TypeError, "not a float"),
        (True, TypeError, "not a bool"),
    ],
)
def test_a_bad_index_says_why(index, error, message):
    with pytest.raises(error, match=message):
        holey()[index]


def test_indices_are_traced_once():
    def function(x, rows):
        return x[:, : rows.shape[1], 1, ::2], x[:, -1], rows[:, [2, 0], None], x[x[..., 0, 0] > 305]

    compiled = jagged.compile(function)
    for count in 4, 3:
        arguments = holey()[:count].clone(), jagged.Tensor(DENSE[:count])
        assert [y.tolist() for y in compiled(*arguments)] == [
            y.tolist() for y in function(*arguments)
        ]
    assert compiled.stats().traces == 1


def test_a_tensor_of_one_integer_is_an_int_in_a_trace_too():
    def function(dense, x, i):
        return dense[i, :, [0, 1, 2, 0, 1]], x[i], x[:, i], x[[3, 1], -1 - i, i]

    arguments = jagged.Tensor(DENSE), holey(), jagged.tensor(1)
    compiled = jagged.compile(function)(*arguments)
    assert [y.tolist() for y in compiled] == [y.tolist() for y in function(*arguments[:2], 1)]


def test_a_saved_choice_of_a_token_takes_a_batch_of_none():
    assert jagged.export_function(lambda x: x[:, -1], holey())(holey()[:0])["y"].shape == (0, 2, 3)
