"""Norms and reductions against PyTorch, one sequence at a time, in float64."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F

import jagged

LENGTHS = [3, 1, 130, 18]
FLOATS = [torch.float32, torch.float16, torch.bfloat16]
DTYPES = [*FLOATS, torch.int32, torch.int64, torch.bool]
REDUCTIONS = {
    "sum": torch.sum,
    "mean": torch.mean,
    "max": torch.amax,
    "min": torch.amin,
    "argmax": torch.argmax,
    "argmin": torch.argmin,
}


@pytest.fixture(autouse=True, params=["tuned", "reference"])
def kernels(request):
    torch.manual_seed(0)
    with jagged.Context(threads=2, kernels=request.param):
        yield


def batch(dtype, features=(5, 37)):
    """The JaggedTensor, and its sequences."""
    values = 4 * torch.randn(sum(LENGTHS), *features)
    values = values > 0 if dtype == torch.bool else values.to(dtype)
    return jagged.JaggedTensor(values, jagged.Ragged.from_lengths(LENGTHS)), values.split(LENGTHS)


def exact(x):
    return x.double() if x.is_floating_point() else x.long()


def check(actual, expected, dtype):
    actual = torch.from_dlpack(actual)
    assert actual.dtype == dtype
    step = max(torch.finfo(dtype).eps, 2e-6) if dtype.is_floating_point else 0
    torch.testing.assert_close(exact(actual), expected, rtol=step, atol=step / 2, equal_nan=True)


def check_each(result, expected, dtype):
    for actual, one in zip(result, expected, strict=True):
        check(actual, one, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", REDUCTIONS)
def test_reduction(name, dtype):
    x, sequences = batch(dtype)
    ours, theirs = getattr(jagged, name), REDUCTIONS[name]
    if name == "mean" and dtype not in FLOATS:
        with pytest.raises(jagged.InvalidArgument, match="mean: the input must be f32"):
            ours(x)
        return
    result = torch.int64 if "arg" in name else theirs(sequences[0]).dtype
    whole = torch.cat(sequences)
    check(ours(x), theirs(exact(whole)), result)
    check(ours(whole, keepdim=True), theirs(exact(whole)).view(1, 1, 1), result)
    for keepdim in (False, True):
        for dim in (-3, -2, -1):
            expected = [theirs(exact(one), dim, keepdim) for one in sequences]
            reduced = ours(x, dim, keepdim=keepdim)
            assert isinstance(reduced, jagged.Tensor if dim == -3 else jagged.JaggedTensor)
            check_each([reduced[i] for i in range(len(LENGTHS))], expected, result)
            check(ours(sequences[2], dim, keepdim=keepdim), expected[2], result)


@pytest.mark.parametrize("dim", [1, 2, 3])
def test_the_ragged_dimension_may_be_anywhere(dim):
    x, sequences = batch(torch.float32)
    x, sequences = jagged.transpose(x, 1, 2), [exact(one).transpose(0, 1) for one in sequences]
    check_each(jagged.softmax(x, dim), [one.softmax(dim - 1) for one in sequences], torch.float32)
    for keepdim in (False, True):
        sums = jagged.sum(x, dim, keepdim=keepdim)
        for i, one in enumerate(sequences):
            check(sums[i], one.sum(dim - 1, keepdim), torch.float32)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("order", [(2, 1, 3), (2, 3, 1), (3, 2, 1), (1, 3, 2)])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_an_index_into_all_elements_follows_the_callers_order(name, order, dtype):
    ragged = jagged.Ragged.from_offsets([0, 3, 4, 8], [2, 0, 3])
    compiled = jagged.compile(getattr(jagged, name))
    for trial in range(40):
        # A few extremes, which tie, also in the holes.
        values = torch.rand(8, 2, 3) < 0.06
        values = (values if name == "argmax" else ~values).to(dtype)
        if dtype in FLOATS and trial % 2:
            values[torch.rand(8, 2, 3) < 0.06] = math.nan
        x = jagged.permute(jagged.JaggedTensor(values, ragged), (0, *order))
        whole = torch.cat([torch.from_dlpack(one).flatten() for one in x])
        assert (
            getattr(jagged, name)(x).item() == compiled(x).item() == REDUCTIONS[name](exact(whole))
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dim", [-3, -2, -1])
def test_cumsum_and_topk(dim, dtype):
    x, sequences = batch(dtype)
    expected = [exact(one).cumsum(dim) for one in sequences]
    check_each(jagged.cumsum(x, dim), expected, sequences[0].cumsum(dim).dtype)
    for largest in (True, False):
        values, indices = jagged.topk(x, 4, dim, largest=largest)
        for i, one in enumerate(sequences):
            ordered = exact(one).sort(dim=dim, descending=largest, stable=True)
            count = min(4, one.shape[dim])
            check(values[i], ordered.values.narrow(dim, 0, count), dtype)
            check(indices[i], ordered.indices.narrow(dim, 0, count), torch.int64)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("dim", [-3, -2, -1])
def test_softmax_and_normalize(dim, dtype):
    x, sequences = batch(dtype)
    expected = [F.normalize(exact(one), dim=dim) for one in sequences]
    check_each(jagged.normalize(x, dim=dim), expected, dtype)
    for one in sequences:
        one[torch.rand(one.shape) < 0.3] = -math.inf
    for name in ("softmax", "log_softmax"):
        expected = [getattr(torch, name)(exact(one), dim) for one in sequences]
        check_each(getattr(jagged, name)(x, dim), expected, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [1, 43, 384])
def test_layer_norm_and_rms_norm(width, dtype):
    x, sequences = batch(dtype, (width,))
    sequences[2].add_(1000)
    weight, bias = torch.randn(width), torch.randn(width).half()
    expected = [F.layer_norm(exact(one), [width], exact(weight), exact(bias)) for one in sequences]
    check_each(jagged.layer_norm(x, weight, bias), expected, dtype)
    check(jagged.layer_norm(sequences[0], weight, bias), expected[0], dtype)
    expected = [F.rms_norm(exact(one), [width], exact(weight), 0.1) for one in sequences]
    check_each(jagged.rms_norm(x, weight, eps=0.1), expected, dtype)


@pytest.mark.parametrize("name", REDUCTIONS)
def test_nan_and_infinities(name):
    x = torch.randn(40, 40)
    x[3, 7] = x[3, 30] = x[20, 7] = math.nan
    x[5, 9], x[5, 11], x[6, 9] = math.inf, -math.inf, math.inf
    for dim in (0, 1):
        expected = REDUCTIONS[name](x.double(), dim)
        check(getattr(jagged, name)(x, dim), expected, torch.int64 if "arg" in name else x.dtype)


def reduced_by_groups(function, sequences, dims):
    """`function` on the elements that agree in all other coordinates, by those coordinates."""
    groups = {}
    for i, sequence in enumerate(sequences):
        for place in itertools.product(*map(range, sequence.shape)):
            key = tuple(0 if dim in dims else at for dim, at in enumerate((i, *place)))
            groups.setdefault(key, []).append(sequence[place].item())
    return {key: function(torch.tensor(x, dtype=torch.float64)).item() for key, x in groups.items()}


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize(
    "name", ["sum", "mean", "max", "prod", "any", "all", "var", "std", "logsumexp"]
)
@pytest.mark.parametrize("ragged_dim", [1, 2])
def test_every_set_of_dimensions(name, ragged_dim):
    sequences = [(torch.randn(n, 2, 3) + 0.5).relu() for n in (3, 1, 4)]
    x = jagged.from_sequences(sequences).transpose(1, ragged_dim)
    sequences = [one.transpose(0, ragged_dim - 1) for one in sequences]
    function = (lambda x: x.logsumexp(0)) if name == "logsumexp" else getattr(torch, name)
    for dims in (dims for count in range(1, 5) for dims in itertools.combinations(range(4), count)):
        kept, removed = (getattr(x, name)(dims, keepdim=keep) for keep in (True, False))
        kept, removed = kept.tolist(), removed.tolist()
        for key, expected in reduced_by_groups(function, sequences, dims).items():
            found, squeezed = kept, removed
            for dim, at in enumerate(key):
                found, squeezed = found[at], squeezed if dim in dims else squeezed[at]
            assert [found, squeezed] == pytest.approx(
                [expected] * 2, rel=2e-6, abs=1e-7, nan_ok=True
            ), dims


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_std_holds_where_squares_leave_float32(scale):
    x = torch.tensor([1.0, 2.0, 6.0]) * scale
    assert jagged.std(x).item() == pytest.approx(x.double().std().item(), rel=1e-6, abs=0)


def test_statistics_of_nothing_and_of_infinities():
    x = jagged.from_sequences([[], [-math.inf], [math.inf, 0.0], [1e4, 1e4]])
    assert x.logsumexp(1).tolist() == pytest.approx(
        [-math.inf, -math.inf, math.inf, 1e4 + math.log(2)]
    )
    assert [x.prod(1)[0].item(), x.any(1)[0].item(), x.all(1)[0].item()] == [1, False, True]
    assert x.var(1).isnan().tolist() == x.std(1).isnan().tolist() == [True, True, True, False]


def test_a_nested_tensor_reduces_a_level_with_features_or_all_levels():
    x = jagged.nested_tensor([[[[1, 2]], [[3, 4], [5, 6]]], [[[7, 8]]]], depth=2)
    assert x.sum((2, 3)).tolist() == [[3, 18], [15]]
    assert x.prod((1, 3)).tolist() == [[24, 30], [56]]
    assert x.sum((0, 1, 2), True).tolist() == [[[[16, 20]]]]
    assert x.float().var().item() == pytest.approx(6)
    with pytest.raises(jagged.InvalidArgument, match="one level"):
        x.sum((1, 2))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("descending", [False, True])
def test_sort_is_stable(dtype, descending):
    x, sequences = batch(dtype, (3,))
    if dtype in FLOATS:
        sequences[2][::7] = torch.tensor([math.nan, -0.0, 0.0])
    for found, one in zip(x.argsort(1, descending), sequences, strict=True):
        assert found.tolist() == one.argsort(dim=0, descending=descending, stable=True).tolist()
