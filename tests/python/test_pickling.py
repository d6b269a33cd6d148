"""pickle, copy.copy and copy.deepcopy."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

import jagged
from jagged import JaggedTensor, Ragged, Tensor

DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)]
DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int64, torch.bool]


def pickled(x):
    return pickle.loads(pickle.dumps(x))


def lists(x):
    return [sequence.tolist() for sequence in x]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy, copy.copy])
def test_a_tensor_keeps_its_type_and_elements(duplicate, dtype, device):
    source = torch.arange(24, device=device).reshape(4, 6).to(dtype)
    for view in (source, source.T[1:, ::2], source[1, 1], source[:0], source[0].expand(2, 6)):
        back = duplicate(Tensor(view))
        assert back.device == device
        torch.testing.assert_close(torch.from_dlpack(back), view, rtol=0, atol=0)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_protocol_works(protocol):
    x = jagged.from_sequences([torch.ones(2), torch.zeros(1)])
    assert lists(pickle.loads(pickle.dumps(x, protocol))) == [[1, 1], [0]]


@pytest.mark.parametrize("make", [Tensor, lambda x: JaggedTensor(x, Ragged.from_lengths([2]))])
def test_only_a_shallow_copy_shares_memory(make):
    array = np.zeros(2, np.float32)
    x = make(array)
    shallow, *own = copy.copy(x), copy.deepcopy(x), pickled(x)
    array += 1
    assert [jagged.sum(y).item() for y in (shallow, *own)] == [2, 0, 0]
    for y in own:
        jagged.copy_(y, x)
        assert jagged.sum(y).item() == 2


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("duplicate", [pickled, copy.deepcopy, copy.copy])
def test_batches_still_combine(duplicate, device):
    offsets, lengths = (torch.tensor(x, device=device) for x in ([1, 4, 4, 6], [2, 0, 1]))
    ragged = Ragged.from_offsets(offsets, lengths)
    x = jagged.transpose(JaggedTensor(torch.arange(14.0, device=device).view(7, 2), ragged), 1, 2)
    a, b, same = duplicate((x, x * 2, ragged))
    assert (a.shape, a.device) == (x.shape, device)
    assert lists(a + b + x + duplicate(x)) == lists(x * 5)
    assert (same.device, same.nested_int()) == (device, x.nested_int())
    assert same.offsets().tolist() == [1, 4, 4, 6]
    assert duplicate(ragged.packed()).is_packed()


@pytest.mark.parametrize("lengths", [[], [0, 0]])
def test_empty_batches(lengths):
    x = JaggedTensor(torch.zeros(0, 3), Ragged.from_lengths(lengths))
    assert pickled(x).shape == copy.deepcopy(x).shape == copy.deepcopy(x.shape) == x.shape


def test_a_pickle_holds_nothing_of_the_holes():
    values = np.array([1, 777, 2, 777], np.int64)
    x = JaggedTensor(values, Ragged.from_offsets([0, 2, 4], [1, 1]))
    assert values[:1].tobytes() in pickle.dumps(x)
    assert values[1:2].tobytes() not in pickle.dumps(x)


def test_a_state_with_too_few_bytes_is_refused():
    with pytest.raises(jagged.InvalidArgument, match=r"4 bytes for f32\[2\]"):
        Tensor.__new__(Tensor).__setstate__((jagged.DType.float32, [2], bytes(4), "cpu"))


def test_functions_and_attention_results():
    assert pickled(jagged.gelu) is copy.deepcopy(jagged.gelu) is jagged.gelu
    x = jagged.from_sequences([torch.randn(2, 1, 4)])
    result = jagged.scaled_dot_product_attention_with_lse(x, x, x)
    assert list(map(lists, pickled(result))) == list(map(lists, result))


@pytest.mark.filterwarnings("ignore:This (DataLoader|process)")
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_a_data_loaders_workers_make_batches(start):
    data = [np.arange(n, dtype=np.int64) for n in (3, 0, 2, 1, 4)]
    loader = DataLoader(
        data,
        batch_size=2,
        num_workers=1,
        collate_fn=jagged.from_sequences,
        multiprocessing_context=start,
        timeout=300,
    )
    assert [x for batch in loader for x in lists(batch)] == lists(data)


def test_what_a_compiled_module_holds_can_be_copied():
    packed = copy.deepcopy(jagged.pack_weight(torch.ones(1, 2)))
    assert jagged.linear(torch.ones(2), packed).item() == 2
    capacity = jagged.GraphCapacity(tokens=64, sequences=4, length_bound=16)
    assert pickle.dumps(pickled(capacity)) == pickle.dumps(capacity)
    assert pickled(capacity).__reduce__()[0].keywords == {
        "tokens": 64,
        "sequences": 4,
        "length_bound": 16,
    }
