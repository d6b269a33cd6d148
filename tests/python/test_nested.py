"""NestedTensor against PyTorch on each sequence, and on padded tensors for the outer levels."""

import copy
import json
import math
import pickle
import random

import pytest
import safetensors
import torch
import torch.nn.functional as F

import jagged
from jagged import DType, InvalidArgument, JaggedTensor, NestedTensor, Ragged

DEPTHS = [2, 3, 4]


def draw(depth, seed=0, features=(4,), count=4):
    """Lists of lists of tensors, with empty ones on each level."""
    rng = random.Random(seed)
    generator = torch.Generator().manual_seed(seed)

    def entry(levels, least):
        length = rng.randint(least, 3)
        if levels == 1:
            return torch.randn(length, *features, generator=generator)
        return [entry(levels - 1, least if i == 0 else 0) for i in range(length)]

    return [entry(depth, 2 if i == 0 else 0) for i in range(count)]


def with_holes(lists, depth, features=(4,)):
    """The same, with a NaN-filled entry in a hole after each list."""
    if depth == 1:
        spare = torch.full((1, *features), math.nan)
        values = torch.cat([spare, *(x for sequence in lists for x in (sequence, spare))])
    else:
        spare = torch.full((2, *features), math.nan)
        for _ in range(depth - 2):
            spare = [spare]
        parts = [spare, *(x for group in lists for x in (*group, spare))]
        values = with_holes(parts, depth - 1, features)
    lengths = [len(x) for x in lists]
    offsets = torch.tensor([1, *(n + 1 for n in lengths)]).cumsum(0)
    ragged = Ragged.from_offsets(offsets, lengths)
    return (JaggedTensor if depth == 1 else NestedTensor)(values, ragged)


def each(function, *lists):
    if isinstance(lists[0], list):
        return [each(function, *parts) for parts in zip(*lists, strict=True)]
    return function(*lists)


def at_level(function, lists, dim):
    return function(lists) if dim == 0 else [at_level(function, x, dim - 1) for x in lists]


def as_lists(x):
    return torch.from_dlpack(x) if isinstance(x, jagged.Tensor) else [as_lists(e) for e in x]


def assert_same(x, expected):
    torch.testing.assert_close(as_lists(x), expected, equal_nan=True, atol=1e-5, rtol=1e-5)


def padded(lists, depth, value=math.nan):
    sizes, parts = [len(lists)], lists
    for _ in range(depth):
        sizes.append(max(map(len, parts)))
        parts = [entry for part in parts for entry in part]
    result = torch.full((*sizes, *parts[0].shape), value)

    def fill(index, x):
        if isinstance(x, list):
            for i, part in enumerate(x):
                fill((*index, i), part)
        else:
            result[index][: len(x)] = x

    fill((), lists)
    return result


def dense(x, **options):
    return torch.from_dlpack(jagged.to_padded(x, **options))


@pytest.mark.parametrize("depth", DEPTHS)
def test_equal_lengths_are_equal_shapes_however_built(depth):
    lists = draw(depth)
    x, holey = jagged.nested_tensor(lists), with_holes(lists, depth)
    assert (x.depth(), x.dim(), x.dtype, x.device) == (depth, depth + 2, DType.float32, "cpu")
    assert x.shape == holey.shape == jagged.nested_tensor(list(x)).shape
    assert x.inner().shape == holey.inner().shape
    assert x.shape != jagged.nested_tensor(draw(depth, 1)).shape
    assert_same(x, lists)
    assert_same(holey, lists)
    assert repr(x) == repr(holey)


def test_lists_of_numbers():
    lists = [[[1, 2], []], [], [[3]]]
    x = jagged.nested_tensor(lists)
    assert (x.dtype, x.depth(), x.tolist()) == (DType.int64, 2, lists)
    assert repr(x).endswith("\n[[[1, 2],\n  []],\n [],\n [[3]]]")
    assert jagged.nested_tensor([[[0.5]]]).dtype == DType.float32
    assert jagged.nested_tensor(lists, dtype=DType.float16).tolist() == lists
    assert jagged.nested_tensor([[[1, 2]], [[3, 4], [5, 6]]], depth=1).shape[2] == 2
    assert jagged.nested_tensor([[], []], depth=3).tolist() == [[], []]
    assert jagged.nested_tensor([], depth=2).depth() == 2
    with pytest.raises(InvalidArgument, match="one element"):
        bool(x == x)


@pytest.mark.parametrize(
    ("lists", "options"),
    [
        ([1, 2], {}),
        ([[1], [[2]]], {}),
        ([[[1]], [2]], {}),
        ([["a"]], {}),
        ([[2**70]], {}),
        ([[1]], {"depth": 2}),
        ([[1]], {"depth": 0}),
        ([[torch.ones(1)], torch.ones(1)], {}),
        ([torch.ones(1), [torch.ones(1)]], {}),
    ],
)
def test_lists_that_are_no_tensor(lists, options):
    with pytest.raises(InvalidArgument, match="nested_tensor"):
        jagged.nested_tensor(lists, **options)


WEIGHT, BIAS = torch.randn(3, 4), torch.randn(4)
TOKENWISE = {
    "arithmetic": (lambda x: 2 - x * x / BIAS, None),
    "dense on the left": (lambda x: BIAS + x, None),
    "where": (lambda x: jagged.where(x > 0, x, BIAS), lambda x: torch.where(x > 0, x, BIAS)),
    "clamp": (lambda x: jagged.clamp(x, -1, 0.5), lambda x: x.clamp(-1, 0.5)),
    "gelu": (jagged.gelu, F.gelu),
    "cast": (lambda x: jagged.to(x, DType.int32), lambda x: x.int()),
    "full_like": (lambda x: jagged.full_like(x, 2), lambda x: torch.full_like(x, 2)),
    "layer_norm": (lambda x: jagged.layer_norm(x, BIAS), lambda x: F.layer_norm(x, (4,), BIAS)),
    "rms_norm": (jagged.rms_norm, lambda x: F.rms_norm(x, (4,), eps=1e-5)),
    "normalize": (jagged.normalize, lambda x: F.normalize(x, dim=-1)),
    "linear": (lambda x: jagged.linear(x, WEIGHT), lambda x: F.linear(x, WEIGHT)),
    "matmul": (lambda x: x @ WEIGHT.T, None),
    "softmax": (lambda x: jagged.softmax(x, -1), lambda x: x.softmax(-1)),
    "sum": (lambda x: jagged.sum(x, -1, keepdim=True), lambda x: x.sum(-1, keepdim=True)),
    "views": (
        lambda x: jagged.flatten(jagged.transpose(jagged.unflatten(x, -1, (2, 2)), -1, -2), -2),
        lambda x: x[:, [0, 2, 1, 3]],
    ),
    "reshape": (
        lambda x: jagged.select(jagged.reshape(x, (*x.shape[:-1], 2, -1)), -1, 1),
        lambda x: x[:, 1::2],
    ),
    "expand": (
        lambda x: jagged.expand(jagged.unsqueeze(x, -1), [-1] * x.dim() + [2]),
        lambda x: x[..., None].expand(-1, -1, 2),
    ),
    "features": (
        lambda x: jagged.cat([jagged.slice(x, -1, 2), jagged.index_select(x, -1, [1])], -1),
        lambda x: x[:, [2, 3, 1]],
    ),
}


@pytest.mark.parametrize("depth", [2, 3])
@pytest.mark.parametrize("name", TOKENWISE)
def test_tokenwise(name, depth):
    ours, theirs = TOKENWISE[name]
    program = jagged.compile(ours)
    for seed in range(3):
        lists = draw(depth, seed, count=2 + seed)
        for function in (ours, program):
            assert_same(function(with_holes(lists, depth)), each(theirs or ours, lists))
    assert program.stats().retrace_reasons == []


def test_broadcasting_from_each_level():
    lists = draw(3)
    x = with_holes(lists, 3)
    rows = torch.randn(4, 1, 1, 1, 4)
    assert_same(x + rows, [each(lambda t, i=i: t + rows[i, 0, 0], lists[i]) for i in range(4)])
    groups = [torch.randn(len(entry), 1, 1, 4) for entry in lists]
    expected = [
        [each(lambda t, row=row: row[0] * t, group) for group, row in zip(*pair, strict=True)]
        for pair in zip(lists, groups, strict=True)
    ]
    assert_same(with_holes(groups, 1, (1, 1, 4)) * x, expected)
    centred = x - jagged.mean(x, 3, keepdim=True)
    assert_same(centred, each(lambda t: t - t.mean(0), lists))


def test_embeddings():
    table = torch.randn(9, 3)
    lists = each(lambda t: (t.abs() * 3).long() % 9, draw(3, features=()))
    ids = jagged.nested_tensor(lists)
    assert_same(jagged.embedding(ids, table), each(lambda t: table[t], lists))
    bags = jagged.embedding_bag(ids, table, mode="sum", per_sample_weights=ids * 0.5)

    def rows(group):
        sums = [(table[t] * t[:, None] * 0.5).sum(0) for t in group]
        return torch.stack(sums) if sums else torch.empty(0, 3)

    assert_same(bags, at_level(rows, lists, 2))


ALONG = {
    "sum": lambda p, dim: p.nansum(dim),
    "mean": lambda p, dim: p.nanmean(dim),
    "max": lambda p, dim: p.nan_to_num(-math.inf).amax(dim),
    "min": lambda p, dim: p.nan_to_num(math.inf).amin(dim),
    "argmax": lambda p, dim: p.nan_to_num(-math.inf).argmax(dim),
    "argmin": lambda p, dim: p.nan_to_num(math.inf).argmin(dim),
    "cumsum": lambda p, dim: p.nan_to_num(0).cumsum(dim),
    "softmax": lambda p, dim: p.nan_to_num(-1e30).softmax(dim),
    "log_softmax": lambda p, dim: p.nan_to_num(-1e30).log_softmax(dim),
}


@pytest.mark.parametrize(("depth", "dim"), [(d, i + 1) for d in DEPTHS for i in range(d)])
@pytest.mark.parametrize("name", ALONG)
def test_along_each_level(name, depth, dim):
    def function(x):
        return getattr(jagged, name)(x, dim)

    program = jagged.compile(function)
    for seed in range(3):
        lists = draw(depth, seed)
        whole = padded(lists, depth)
        expected = ALONG[name](whole, dim)
        present = ~whole.isnan() if expected.shape == whole.shape else ~whole.isnan().all(dim)
        for y in (function(with_holes(lists, depth)), program(with_holes(lists, depth))):
            torch.testing.assert_close(dense(y)[present], expected[present])
            # An empty sequence of the last level is still reduced to a row.
            if dim < depth:
                assert torch.equal(dense(jagged.ones_like(y, DType.boolean)), present)
    assert program.stats().retrace_reasons == []


@pytest.mark.parametrize("depth", DEPTHS)
def test_indexing_and_slicing(depth):
    lists = draw(depth, count=6)
    x = with_holes(lists, depth)
    assert_same(x[-2], lists[-2])
    assert_same(x[1::2], lists[1::2])
    assert_same(x[4:2], [])
    assert_same(x[[5, 0, 0]], [lists[5], lists[0], lists[0]])
    assert_same(x[torch.arange(6) > 3], lists[4:])
    assert not jagged.nested_tensor(lists)[1:3].innermost().has_holes()
    for dim in range(1, depth + 1):
        for start, stop in [(1, None), (0, -1), (-2, 9), (2, 1)]:
            part = slice(start, stop)
            expected = at_level(lambda entries, part=part: entries[part], lists, dim)
            assert_same(jagged.slice(x, dim, start, stop), expected)
    for index in (6, [6], [-7]):
        with pytest.raises(IndexError, match="out of range"):
            x[index]


@pytest.mark.parametrize(("depth", "dim"), [(d, i) for d in DEPTHS for i in range(d + 1)])
def test_cat(depth, dim):
    lists = draw(depth)
    x = with_holes(lists, depth)

    def joined(entries):
        if isinstance(entries, list):
            return entries + each(torch.neg, entries[1:])
        return torch.cat([entries, -entries[1:]])

    def function(x):
        return jagged.cat([x, -jagged.slice(x, dim, 1)], dim)

    assert_same(function(x), at_level(joined, lists, dim))
    assert_same(jagged.compile(function)(x), at_level(joined, lists, dim))


@pytest.mark.parametrize("depth", DEPTHS)
def test_padding_both_ways(depth):
    lists = draw(depth)
    x = with_holes(lists, depth)
    levels = [x.ragged(level) for level in range(depth)]
    whole = padded(lists, depth, 7.0)
    assert torch.equal(dense(x, pad_value=7), whole)
    assert_same(jagged.nested_from_padded(whole, levels), lists)
    assert_same(jagged.nested_from_padded(dense(x, side="left"), levels, side="left"), lists)
    cut = whole[(slice(None), *[slice(2)] * depth)]
    assert torch.equal(dense(x, pad_value=7, lengths=[2] * depth, truncate=True), cut)
    with pytest.raises(InvalidArgument, match="more than length = 1"):
        dense(x, lengths=[1] * depth)
    for unpad in (jagged.nested_from_padded, jagged.nested_narrow):
        with pytest.raises(InvalidArgument):
            unpad(whole[:, :1].contiguous(), levels)

    view = jagged.nested_narrow(whole, levels)
    assert view.shape == x.shape
    whole.neg_()
    assert_same(view, each(torch.neg, lists))


@pytest.mark.parametrize("depth", DEPTHS)
def test_saving_and_pickling(depth, tmp_path):
    lists = draw(depth)
    x = with_holes(lists, depth)
    path = tmp_path / "x.safetensors"
    jagged.save_safetensors(path, {"x": x, "batch": x.innermost()})
    file = jagged.load_safetensors(path)
    assert file.names() == ["batch", "x"]
    assert (file.is_nested("x"), file.is_jagged("x"), file.is_nested("batch")) == (1, 0, 0)
    for same in (file.nested("x"), pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert same.shape == x.shape
        assert not same.innermost().has_holes()
        assert_same(same, lists)
    with safetensors.safe_open(path, "pt") as theirs:
        assert json.loads(theirs.metadata()["__jagged__.x"]) == {"version": 2, "depth": depth}
        assert json.loads(theirs.metadata()["__jagged__.batch"])["version"] == 1
        assert theirs.get_tensor("x.offsets.0").diff().tolist() == [len(e) for e in lists]


def test_empty_batches_share_the_trace():
    def function(x):
        y = jagged.softmax(x, 1) + jagged.max(x, 2, keepdim=True)
        return jagged.sum(jagged.cat([y, y[::2]]), 1)

    program = jagged.compile(function)
    program(with_holes(draw(2), 2))
    nothing = torch.empty(0, 4)
    assert_same(program(with_holes([], 2)), [])
    assert_same(program(with_holes([[], [nothing]], 2)), [nothing] * 3)
    assert program.stats().retrace_reasons == []


def test_a_program_checks_each_level_in_each_call():
    program = jagged.compile(lambda a, b: a + b)
    x = jagged.nested_tensor([[[1], [2]], [[3]]])
    assert program(x, jagged.clone(x)).tolist() == [[[2], [4]], [[6]]]
    with pytest.raises(InvalidArgument, match="list 0 of dimension 1 has length 2"):
        program(x, jagged.nested_tensor([[[1]], [[2], [3]]]))


def test_a_program_builds_and_captures_nested_tensors():
    captured = jagged.nested_tensor([[[10.0], [20.0, 30.0]]])
    program = jagged.compile(lambda x, groups: NestedTensor(x, groups) + captured)
    x = jagged.nested_tensor([[1.0], [2.0, 3.0]])
    assert program(x, Ragged.from_lengths([2])).tolist() == [[[11], [22, 33]]]
    x = jagged.nested_tensor([[9.0], [1.0], [2.0, 3.0]])
    assert program(x, Ragged.from_offsets([1, 3])).tolist() == [[[11], [22, 33]]]
    jagged.copy_(captured, captured * 2)
    assert program(x, Ragged.from_offsets([1, 3])).tolist() == [[[21], [42, 63]]]


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_gradients_through_each_level(dim):
    def loss(x, weight):
        y = jagged.linear(x, weight)
        return jagged.sum(jagged.sum(jagged.softmax(y, dim) * y, dim) ** 2)

    step = jagged.value_and_grad(loss, argnums=(0, 1))
    for seed in range(3):
        lists = draw(3, seed)
        x = with_holes(lists, 3)
        value, (x_gradient, weight_gradient) = step(x, WEIGHT)
        absent = padded(lists, 3).isnan()[..., :1]
        whole, weight = padded(lists, 3, 0.0).requires_grad_(), WEIGHT.clone().requires_grad_()
        y = F.linear(whole, weight).masked_fill(absent, 0)
        expected = (y.masked_fill(absent, -1e30).softmax(dim) * y).sum(dim).square().sum()
        expected.backward()
        assert x_gradient.shape == x.shape
        torch.testing.assert_close(
            (torch.from_dlpack(value), dense(x_gradient), torch.from_dlpack(weight_gradient)),
            (expected.detach(), whole.grad, weight.grad),
            atol=1e-4,
            rtol=1e-4,
        )
    assert step.stats().retrace_reasons == []


def test_a_pullback_takes_a_nested_cotangent():
    lists = draw(2)
    ids = jagged.nested_tensor([[[1]]])
    y, pullback = jagged.vjp(lambda _ids, x: x * x, ids, with_holes(lists, 2))
    none, gradient = pullback(y)
    assert none is None
    assert_same(gradient, each(lambda t: 2 * t**3, lists))
    regrouped = NestedTensor(y.inner(), Ragged.from_lengths([y.inner().size(0)]))
    with pytest.raises(InvalidArgument, match="cotangent"):
        pullback(regrouped)
