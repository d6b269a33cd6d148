"""What a user of PyTorch or NumPy types without looking it up."""

import collections
import inspect
import types

import numpy as np
import pytest
import torch

import jagged
from jagged import DType

LISTS = [[1.0, 2.0, 6.0], [], [4.0]]
X = jagged.from_sequences(LISTS)
D = jagged.tensor([[1, 2, 3], [4, 5, 6]])


def test_operations_are_methods_of_the_types_that_they_take():
    assert X.sum(1).tolist() == [9, 0, 4]
    assert X.mul(2).to(torch.int32).tolist() == [[2, 4, 12], [], [8]]
    assert (X.ndim, D.ndim, D.size(), D.size(1)) == (2, 2, (2, 3), 3)
    assert D.view(3, 2).tolist() == D.reshape([3, -1]).tolist() == [[1, 2], [3, 4], [5, 6]]
    assert D.permute(1, 0).shape == (3, 2)
    assert D.to("cpu", torch.float16).float().dtype == DType.float32
    assert D.topk(1).indices.squeeze().tolist() == [2, 2]
    assert jagged.nested_tensor([LISTS]).max(-1).tolist() == [[6, -np.inf, 4]]
    assert "The sum along dim" in inspect.getdoc(jagged.JaggedTensor.sum)
    # PyTorch's x.where(condition, y) would have its arguments in another order.
    assert not any(hasattr(D, name) for name in ("where", "to_padded", "zeros", "record_read"))


def test_numpys_functions_do_not_call_the_methods():
    assert np.sum(D, axis=0).tolist() == [5, 7, 9]
    assert np.concatenate([D, np.transpose(D).T]).shape == (4, 3)


@pytest.mark.parametrize("dtype", DType)
def test_other_libraries_dtypes_serve_and_compare_equal(dtype):
    name = dtype.name.removesuffix("ean")
    others = [getattr(torch, name)]
    others += [] if name == "bfloat16" else [np.dtype(name), getattr(np, name)]
    for other in others:
        assert jagged.zeros([1], other).dtype is dtype
        assert [x for x in DType if x == other] == [x for x in DType if other == x] == [dtype]
    assert all(dtype != other for other in (torch.float64, np.float64, None, name, dtype.value))
    assert {dtype: 1}[dtype] == 1


def test_a_tensor_of_one_element_is_a_number():
    assert f"{X.mean():.2f} {D.max()} {D[0, :1]:03d}" == "3.25 6 001"
    assert f"{D}" == repr(D)
    assert "abc"[D[0].argmax()] == "c"
    assert list(range(D[0, 1])) == [0, 1]
    for wrong in X.mean(), D[0], D.any():
        with pytest.raises(TypeError, match="only a tensor of one integer"):
            "abc"[wrong]


def test_batches_come_from_lists_and_lengths_from_any_integers():
    assert X.tolist() == LISTS
    assert jagged.from_sequences(iter([[[1, 2]], []]), np.int32).shape[2] == 2
    assert jagged.tensor(np.float64(0.5)).dtype == DType.float32
    assert jagged.tensor(np.array([1.5, 0]), torch.bool).tolist() == [True, False]
    for numbers, dtype in (
        ([70000], torch.int16),
        ([-1], np.uint8),
        ([2**63, -1], None),
        ([0.5], int),
    ):
        with pytest.raises(jagged.InvalidArgument, match="not all the numbers are integers"):
            jagged.from_sequences([numbers], dtype)
    for name in "int8", "uint8", "int16", "uint16", "uint32", "uint64":
        for lengths in np.array([3, 1], name), torch.tensor([3, 1], dtype=getattr(torch, name)):
            assert jagged.Ragged.from_lengths(lengths).offsets().tolist() == [0, 3, 4]
    with pytest.raises(jagged.InvalidArgument, match="does not fit in i64"):
        jagged.Ragged.from_lengths(np.array([2**63], np.uint64))


@pytest.mark.parametrize(
    "kind", [collections.OrderedDict, collections.UserDict, types.MappingProxyType]
)
def test_any_mapping_is_a_dict(kind):
    loss = jagged.value_and_grad(lambda batch: (batch["x"] * batch["w"]).sum())
    _, gradients = loss(kind({"x": X, "w": jagged.ones([])}))
    assert gradients["w"].item() == 13
    _, pullback = jagged.vjp(lambda x: kind({"y": x * 2}), X)
    assert pullback(kind({"y": X}))[0].tolist() == (X * 2).tolist()


WRONG_CALLS = {
    "X.sum(axis=1)": "sum: there is no parameter axis; it takes x, dim, keepdim",
    "X.sum('1')": "sum: dim must be an int or a list of int, not a str",
    "jagged.exp([1.0])": (
        "exp: x must be a JaggedTensor, a dense tensor or a NestedTensor, not a list of 1 float"
    ),
    "jagged.to_padded(D)": "to_padded: x must be a JaggedTensor or a NestedTensor, not a Tensor",
    "X.softmax()": "softmax: dim is missing",
    "X.softmax(1, dim=1)": "softmax: dim is given twice",
    "X.gelu('tanh')": (
        "gelu: there are too many arguments, since it takes x; approximate must be given by name"
    ),
    "D.unsqueeze(2**70)": "unsqueeze: dim must be an int, not an int of more than 64 bits",
    "jagged.JaggedTensor(D, [1, 1])": "JaggedTensor: ragged must be a Ragged, not a list of 2 int",
    "jagged.Ragged.from_lengths(3)": (
        "Ragged.from_lengths: lengths must be a dense tensor or a list of int, not 3"
    ),
    "jagged.zeros([1], torch.float64)": (
        "zeros: dtype must be one of the dtypes "
        "float32/float16/bfloat16/int32/int64/boolean/int8/uint8/int16, not torch.float64"
    ),
    "jagged.scaled_dot_product_attention(X, X, X, window=5)": (
        "scaled_dot_product_attention: window must be a pair of int, not 5"
    ),
    "jagged.load_onnx('m.onnx', weights=DType.int8)": (
        "load_onnx: weights must be a str, not DType.int8"
    ),
}


@pytest.mark.parametrize("call", WRONG_CALLS)
def test_a_wrong_call_gets_one_sentence(call):
    with pytest.raises(TypeError) as raised:
        eval(call)
    assert str(raised.value) == WRONG_CALLS[call]


def test_every_function_can_explain_a_wrong_call():
    classes = [x for x in vars(jagged._core).values() if type(x) is type(jagged.Tensor)]
    members = [x for scope in [jagged._core, *classes] for x in vars(scope).values()]
    functions = [x for x in members if hasattr(x, "__nb_signature__") and "__" not in x.__name__]
    assert len(functions) > 400
    for function in functions:
        with pytest.raises(TypeError, match=r"^[\w.]+: [^\n]+$"):
            function(nonsense=object())


CONSTRUCTORS = [
    lambda x, dtype: jagged.tensor(x, dtype),
    lambda x, dtype: jagged.from_sequences([x], dtype).values(),
    lambda x, dtype: jagged.nested_tensor([[x]], dtype=dtype).values(),
]


@pytest.mark.parametrize("construct", CONSTRUCTORS)
def test_an_array_is_converted_as_exactly_as_a_list(construct):
    assert construct(torch.tensor([-3.0, 100.0]), torch.int8).tolist() == [-3, 100]
    assert construct(torch.tensor([True]), torch.uint8).tolist() == [1]
    lossy = [(2**40, torch.int32), (300, torch.int8), (1.7, torch.int64), (2.0**31, torch.int32)]
    for number, dtype in [*lossy, (2.0**63, torch.int64), (float("nan"), torch.int64)]:
        with pytest.raises(jagged.InvalidArgument, match="not all the numbers are integers"):
            construct(torch.tensor([number]), dtype)


def test_a_masked_array_is_refused_wherever_it_stands():
    masked = np.ma.array([1.0, 2.0], mask=[0, 1])
    for data in masked, [masked], [[1.0, np.ma.masked]]:
        with pytest.raises(jagged.InvalidArgument, match="filled"):
            jagged.tensor(data)
