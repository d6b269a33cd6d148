"""jagged.torch.differentiable: any jagged function under PyTorch's autograd."""

import copy
from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torch_support import (
    assert_all_nan,
    assert_same_with_gradients,
    attention,
    offsets,
    operations_run_by,
    tracked,
)

import jagged
from jagged import Ragged
from jagged.torch import Batch, _differentiable, _faults, differentiable

RAGGED = Ragged.from_lengths([3, 0, 2])


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def sums(x, lengths):
    return torch.stack([part.sum(0) for part in x.split(lengths)])


def test_trees_of_arguments_and_results_and_one_trace_for_all_lengths():
    traces = []

    @differentiable
    def layer(x, weights, *, scale):
        traces.append(None)
        y = jagged.gelu(jagged.linear(x, weights["w"], weights["b"])) * scale
        return {"y": y, "rest": (jagged.sum(y, 1), jagged.argmax(y, 2), x.ragged(), "text")}

    weights = {"w": tracked(3, 4), "b": torch.randn(3)}
    for lengths in [[3, 0, 2], [4, 7], [2, 2, 1, 6]]:
        x, ragged = tracked(sum(lengths), 4), Ragged.from_lengths(lengths)
        found = layer(Batch(x, ragged), weights, scale=0.5)
        pooled, best, same, text = found["rest"]
        y = F.gelu(F.linear(x, weights["w"], weights["b"])) * 0.5
        assert_same_with_gradients(
            (found["y"].values, pooled), (y, sums(y, lengths)), [x, weights["w"]]
        )
        assert torch.equal(best.values, y.argmax(1))
        assert same.nested_int() == found["y"].ragged.nested_int() == ragged.nested_int()
        assert text == "text"
    assert len(traces) == 1


def test_holes_get_zeros():
    x = tracked(9, 2)
    y = differentiable(jagged.exp)(Batch(x, Ragged.from_offsets([1, 4, 8], [2, 3])))
    assert y.ragged.offsets().tolist() == [0, 2, 5]
    assert_same_with_gradients(y.values, x[[1, 2, 4, 5, 6]].exp(), [x])


def test_a_nested_tensor_is_a_batch_of_a_batch():
    x = tracked(5, 2)
    nested = Batch(Batch(x, RAGGED), Ragged.from_lengths([2, 1]))
    squares, totals = differentiable(lambda x: (x * x, jagged.sum(x, 2)))(nested)
    assert squares.ragged.lengths().tolist() == [2, 1]
    found = squares.values.values, totals.values
    assert_same_with_gradients(found, (x * x, sums(x, [3, 0, 2])), [x])


def test_the_forward_pass_runs_once(tmp_path):
    x = tracked(5, 2, 4)
    attend = differentiable(jagged.scaled_dot_product_attention_with_lse)

    def step():
        found = attend(*[Batch(x, RAGGED)] * 3, causal=True)
        expected = attention(x, x, x, offsets(3, 0, 2), offsets(3, 0, 2), causal=True)
        assert_same_with_gradients((found.output.values, found.lse.values), expected, [x])

    # The backward kernel has the same name.
    assert operations_run_by(step, tmp_path).count("scaled_dot_product_attention") == 2


def test_results_and_gradients_share_no_memory():
    a, b = tracked(3), tracked(3)
    before = a.detach().clone()
    for _ in range(2):
        same, total = differentiable(lambda a, b: (a, a + b))(a, b)
        same.mul_(2)
        total.backward(torch.ones(3))
    assert torch.equal(a, before)
    assert a.grad.tolist() == b.grad.tolist() == [2, 2, 2]


@pytest.mark.parametrize("argument", [torch.ones(2), tracked(2)])
def test_a_captured_tensor_does_not_lose_its_gradient(argument):
    weight = torch.nn.Parameter(torch.full([2], 3.0))
    for function in (lambda x: x * weight, lambda x: x * weight.flip(0)):
        scaled = differentiable(function)
        with torch.no_grad():
            assert torch.equal(scaled(argument), argument * 3)
        with pytest.raises(jagged.InvalidArgument, match="pass the tensor as an argument"):
            scaled(argument)
    assert differentiable(lambda x, w: x * w)(argument, weight).requires_grad


def test_nor_does_one_that_is_unfrozen_later():
    weight = torch.ones(2)
    scaled = differentiable(lambda x: x * weight)
    scaled(tracked(2)).sum().backward()
    weight.requires_grad_()
    with pytest.raises(jagged.InvalidArgument, match="captures a tensor that requires grad"):
        scaled(tracked(2))


def test_the_backward_pass_keeps_pytorchs_rules():
    square, x = differentiable(lambda x: jagged.sum(x * x)), tracked(3)
    loss = square(x)
    loss.backward(retain_graph=True)
    loss.backward()
    torch.testing.assert_close(x.grad, 4 * x)
    with pytest.raises(jagged.Error, match="retain_graph=True"):
        loss.backward()
    with pytest.raises(jagged.Error, match="no second derivative"):
        torch.autograd.grad(square(x), x, create_graph=True)
    changed = x * 1
    loss = square(changed)
    changed.add_(1)
    with pytest.raises(jagged.Error, match="written"):
        loss.backward()


@pytest.mark.parametrize(
    "run",
    [
        lambda f, x: checkpoint(f, x, use_reentrant=False),
        lambda f, x: torch.compile(f, backend="aot_eager")(x),
    ],
    ids=["checkpoint", "compile"],
)
def test_inside_pytorchs_transforms(run):
    pool, x = differentiable(lambda x: jagged.sum(x * x, 1)), tracked(5, 2)
    found = run(lambda x: pool(Batch(x.sin(), RAGGED)).cos(), x)
    assert_same_with_gradients(found, sums(x.sin() ** 2, [3, 0, 2]).cos(), [x])


def test_a_result_must_have_its_tokens_first():
    with pytest.raises(jagged.InvalidArgument, match="transpose it"):
        differentiable(lambda x: jagged.transpose(x, 1, 2))(Batch(tracked(5, 2), RAGGED))


class Scale(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("factor", torch.ones(1))
        self.bound = differentiable(self.scale)

    def scale(self, x):
        return x * self.factor

    decorated = differentiable(scale)


def test_a_copy_of_a_module_reads_its_own_state():
    original = Scale()
    assert original.bound(tracked(1) * 0 + 2).item() == 2
    duplicate = copy.deepcopy(original)
    duplicate.factor.fill_(7)
    assert [x.bound(torch.ones(1)).item() for x in (original, duplicate)] == [1, 7]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: Scale().decorated(x), "is a Scale.* pass it the module's parameters"),
        (lambda x: differentiable(jagged.mul)(x, [Scale()]), "pass it the module's parameters"),
        (lambda x: differentiable(jagged.exp)(Batch(x, offsets(2))), r"Ragged\.from_offsets"),
        (lambda x: torch.func.grad(differentiable(jagged.sum))(x), r"torch\.func; for gradients"),
    ],
)
def test_a_wrong_call_says_what_to_do(call, message):
    with pytest.raises((TypeError, jagged.InvalidArgument), match=message):
        call(tracked(2))


def test_a_bad_batch_that_is_checked_late_gives_nan(monkeypatch):
    monkeypatch.setattr(_differentiable, "is_checked_late", lambda _: True)
    pool, x = differentiable(lambda x: jagged.sum(x, 1)), tracked(5, 2)
    best = differentiable(lambda x: jagged.argmax(x, 2))
    assert_same_with_gradients(pool(Batch(x, RAGGED)), sums(x, [3, 0, 2]), [x])
    assert torch.equal(best(Batch(x, RAGGED)).values, x.argmax(1))

    # The CPU refuses to build a batch that is really bad.
    monkeypatch.setattr(_differentiable, "is_bad_batch", lambda _: torch.tensor(True))
    pooled = pool(Batch(x, RAGGED))
    assert_all_nan(pooled, *torch.autograd.grad(pooled.sum(), x))
    built = differentiable(lambda x, cu: jagged.JaggedTensor(x, Ragged.from_offsets(cu)))
    assert_all_nan(built(x, offsets(3, 2)).values)
    with pytest.raises(RuntimeError, match="bad offsets"):
        best(Batch(x, RAGGED))


@pytest.mark.parametrize("last", [5, 6, 0x7F7F7F7F7F7F7F7F])
def test_which_batches_are_bad(last):
    """The largest is kInvalidOffset, which marks bad offsets or a wrong length_bound."""
    batch, ragged = Mock(wraps=jagged.JaggedTensor(torch.ones(5, 2), RAGGED)), Mock()
    batch.__class__ = jagged.JaggedTensor
    batch.offsets = ragged.offsets = lambda: jagged.Tensor(torch.tensor([0, last]))
    assert _faults.is_bad_batch(batch) == (last > 5)
    assert _faults.is_bad_batch(ragged) == (last > 6)


@pytest.mark.cuda
def test_on_a_gpus_current_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.randn(7, 2, device="cuda", requires_grad=True)
        y = differentiable(jagged.exp)(Batch(x, Ragged.from_offsets(offsets(3, 2).cuda())))
        assert not y.values[5:].any()
        assert_same_with_gradients(y.values[:5], x[:5].exp(), [x])
