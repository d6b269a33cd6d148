"""What vmap and saved functions add in Python. The C++ tests have the rules."""

import gc

import pytest
import torch
from model_support import run

import jagged as J


def batch(*lengths, features=4):
    return J.from_sequences([torch.randn(length, features) for length in lengths])


def as_torch(x):
    return torch.from_dlpack(x.values() if isinstance(x, J.JaggedTensor) else x)


class Block:
    def __init__(self):
        self.weight = torch.randn(4, 4)

    def __call__(self, x, temperature=1.0):
        q = J.linear(x, self.weight)
        positions = J.arange(x.shape[0])
        is_seen = J.unsqueeze(positions, 0) <= J.unsqueeze(positions, 1)
        scores = J.where(is_seen, q @ J.transpose(x, 0, 1) / temperature, float("-inf"))
        y = J.softmax(scores, -1) @ x
        return {"tokens": y, "mean": J.mean(y, 0)}

    @J.vmap
    def projected(self, x):
        return J.linear(x, self.weight)


def test_trees_settings_and_changed_state():
    block = Block()
    mapped = J.vmap(block)
    for x in batch(3, 5), batch(1, 9, 2):
        block.weight.mul_(2)
        found = mapped(x, temperature=2.0)
        for name, expected in block(x[1], 2.0).items():
            torch.testing.assert_close(as_torch(found[name][1]), as_torch(expected))
        torch.testing.assert_close(as_torch(block.projected(x)), as_torch(x) @ block.weight.T)
    assert "causal=true" in str(mapped.traces()[0])


def test_sorting_lookups_and_draws_need_no_loop():
    boundaries = torch.tensor([0.5, -1.0])

    def of_one(x, seed):
        order = x.argsort(0)
        noise = J.normal(x, seed.expand(x.shape[0]), starts=J.arange(x.shape[0]))
        picked = x.gather(0, order.flip(0)) + x.gather(1, x.argsort(1)) + noise
        return picked + x.bucketize(boundaries), x.var(), x.prod(0), x.std((0, 1))

    x, seeds = batch(3, 2, 7), torch.tensor([4, 5, 6])
    mapped = J.vmap(of_one)
    found = mapped(x, seeds)
    for i in range(3):
        for ours, alone in zip(found, of_one(x[i], J.Tensor(seeds)[i]), strict=True):
            torch.testing.assert_close(as_torch(ours[i]), as_torch(alone))
    assert not any("loop" in node.operation for node in mapped.traces()[0].nodes)


def test_two_lengths_an_integer_and_rows():
    mapped = J.vmap(lambda x, row: (x @ J.transpose(x, 0, 1), x.shape[0], x * row))
    pairs, lengths, scaled = mapped(batch(2, 3), torch.zeros(2, 4))
    assert isinstance(pairs, J.NestedTensor)
    assert as_torch(lengths).tolist() == [2, 3]
    assert not as_torch(scaled).any()


def test_the_gradient_of_a_captured_argument():
    x, weight = batch(2, 3), torch.randn(4, 4, requires_grad=True)

    def loss(weight, x):
        return J.sum(J.vmap(lambda one: J.mean(J.tanh(J.linear(one, weight))))(x))

    _, found = J.value_and_grad(loss)(weight.detach(), x)
    sum((as_torch(x[i]) @ weight.T).tanh().mean() for i in range(2)).backward()
    torch.testing.assert_close(as_torch(found), weight.grad)


def test_python_cannot_count_the_tokens():
    with pytest.raises(J.TraceError, match=r"test_vmap.py:\d+: the value of L depends on data"):
        J.vmap(lambda x: [x[i] for i in range(x.shape[0])])(batch(2))


def test_a_saved_function_has_the_same_bits_in_a_cpp_process(tmp_path):
    block = Block()
    mapped = J.vmap(block)
    function = J.export_function(lambda words: mapped(words), batch(2, 3))
    assert (function.inputs, function.outputs) == (["words"], ["tokens", "mean"])
    x = batch(40, 1, 7)
    expected = mapped(x)
    block.weight.zero_()
    function.save(tmp_path / "f")
    J.save_safetensors(tmp_path / "in", {"words": x})
    run("jagged-function-probe", tmp_path / "f", tmp_path / "in", tmp_path / "out")
    found = J.load_safetensors(tmp_path / "out")
    assert torch.equal(as_torch(found.jagged("tokens")), as_torch(expected["tokens"]))
    assert torch.equal(as_torch(found.tensor("mean")), as_torch(expected["mean"]))


def test_a_function_keeps_its_operations_alive(tmp_path):
    def doubling():
        def kernel(inputs, results):
            J.copy_(results[0], inputs[0] * 2)

        return J.Operation("twice", lambda x: (x.dtype, x.shape), cpu=kernel)

    x = batch(2, 1)
    exported = J.export_function(doubling(), x)
    exported.save(tmp_path / "f")
    loaded = J.load_function(tmp_path / "f", operations=[doubling()])
    gc.collect()
    for function in exported, loaded, J.compile(loaded):
        assert torch.equal(as_torch(function(x)["y"]), 2 * as_torch(x))
    with pytest.raises(J.InvalidArgument, match="at most once"):
        loaded(x, x)
