"""A compiled function equals its source, whatever happens to the tensors that it captured."""

import copy
import functools
import gc
import types
import weakref

import numpy as np
import pytest
import torch

import jagged

ONE = torch.ones(1)
# More elements than a program samples, and one that it does not.
LONG, UNSAMPLED = 4096, 100


class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(32, 32) for _ in range(2))
        self.steps = 0

    def eager(self, x):
        for layer in self.layers:
            x = jagged.linear(x, layer.weight, layer.bias)
        return x * 0.5 if self.training else x

    @jagged.compile
    def forward(self, x):
        return self.eager(x)


def poke(network):
    network.layers[0].weight[3, 5] = 7


def poke_with_jagged(network):
    jagged.copy_(network.layers[0].weight.detach()[3, 5], torch.tensor(7.0))


def step_optimizer(network):
    for parameter in network.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.SGD(network.parameters(), lr=0.1).step()


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.load_state_dict(Network().state_dict()),
        lambda m: m.load_state_dict(Network().state_dict(), assign=True),
        lambda m: m.eval(),
        lambda m: m.half(),
        lambda m: m.layers.append(torch.nn.Linear(32, 32)),
        lambda m: m.layers[1].weight.data.mul_(2),
        lambda m: setattr(m.layers[1], "bias", None),
        poke,
        poke_with_jagged,
        step_optimizer,
    ],
)
@torch.no_grad()
def test_a_module_follows_its_weights_and_mode(change):
    network, x = Network(), torch.randn(3, 32)
    before = network(x).tolist()
    change(network)
    for _ in range(2):
        network.steps += 1
        assert network(x).tolist() == network.eager(x).tolist() != before
    assert network.forward.stats().traces == 2


@pytest.mark.parametrize(
    ("make", "write"),
    [
        (jagged.clone, lambda w, value: jagged.copy_(w, torch.tensor(value))),
        (jagged.clone, lambda w, value: w.numpy().fill(value)),
        (jagged.Tensor, lambda w, value: jagged.copy_(w, torch.tensor(value))),
        (torch.clone, torch.Tensor.fill_),
        (torch.clone, lambda w, value: jagged.copy_(w, torch.tensor(value))),
        (torch.Tensor.numpy, np.ndarray.fill),
        (torch.inference_mode()(torch.clone), torch.inference_mode()(torch.Tensor.fill_)),
    ],
)
def test_written_weights_are_packed_again(make, write):
    weight, bias, gain = map(make, (torch.ones(600, 2), torch.zeros(600), torch.ones(600)))
    program = jagged.compile(lambda x: jagged.linear(x, weight, bias) * gain)
    assert program(torch.ones(2)).tolist() == [2] * 600
    for tensor, value in (weight, 2.0), (bias, 10.0), (gain, 3.0):
        write(tensor, value)
    assert program(torch.ones(2)).tolist() == program(torch.ones(2)).tolist() == [42] * 600
    assert program.stats().traces == 2


@pytest.mark.parametrize("make", [torch.Tensor.numpy, torch.inference_mode()(torch.clone)])
@torch.inference_mode()
def test_one_written_element_shows_in_an_array_without_a_version(make):
    weight = make(torch.zeros(1, LONG))
    program = jagged.compile(lambda x: jagged.linear(x, weight) + jagged.sum(weight))
    for value in range(3):
        weight[0, UNSAMPLED] = value
        assert program(torch.ones(LONG)).item() == 2 * value


@pytest.mark.parametrize("bypass", [lambda weight: weight.data, torch.Tensor.numpy])
@pytest.mark.parametrize("wrap", [lambda weight: weight, jagged.Tensor])
def test_one_written_element_shows_though_the_version_stays(bypass, wrap):
    weight = torch.zeros(1, LONG)
    captured = wrap(weight)
    program = jagged.compile(lambda x: jagged.linear(x, captured) + jagged.sum(captured))
    for value in range(3):
        bypass(weight)[0, UNSAMPLED] = value
        assert program(torch.ones(LONG)).item() == 2 * value


@torch.no_grad()
def test_a_fused_optimizer_is_followed():
    weight = torch.nn.Parameter(torch.zeros(1, LONG))
    program = jagged.compile(lambda x: jagged.linear(x, weight))
    assert program(torch.ones(LONG)).item() == 0
    weight.grad = torch.zeros(1, LONG)
    weight.grad[0, UNSAMPLED] = 1
    torch.optim.SGD([weight], lr=2, fused=True).step()
    assert program(torch.ones(LONG)).item() == -2


@torch.no_grad()
def test_a_tensors_gradient_attributes_and_layout_are_watched():
    weight = torch.nn.Parameter(torch.tensor([[1.0, 2.0], [3.0, 4.0]]))
    weight.grad, weight.scale = torch.ones(2, 2), 1

    def function(x):
        return x * (weight - weight.grad * weight.scale)

    program = jagged.compile(function)
    for change in [
        lambda: None,
        lambda: weight.grad.mul_(5),
        lambda: setattr(weight, "grad", torch.full((2, 2), 7.0)),
        lambda: setattr(weight, "scale", 3),
        lambda: setattr(weight, "data", weight.data.t()),
    ]:
        change()
        assert program(ONE).tolist() == function(ONE).tolist()


def test_an_operation_on_captured_inputs_runs_in_each_call():
    layer = types.SimpleNamespace(k=1)
    fill = jagged.Operation(
        "fill",
        lambda x: (x.dtype, x.shape),
        cpu=lambda _, results: results[0].numpy().fill(layer.k),
    )
    program = jagged.compile(lambda x: x * fill(ONE))
    for layer.k in 1, 5:
        assert program(ONE).item() == layer.k


def test_a_trace_from_no_grad_does_not_serve_a_call_in_grad_mode():
    weight = torch.nn.Parameter(torch.ones(1))
    program = jagged.compile(lambda x: x * weight.detach())
    with torch.no_grad():
        program(ONE)
    program(ONE)
    assert "in grad mode" in program.stats().retrace_reasons[0]


def test_a_wrapped_tensor_is_watched_and_not_copied():
    table = torch.ones(LONG)
    wrapped = jagged.Tensor(table)
    with jagged.Context() as context:
        program = jagged.compile(lambda x: x * wrapped + jagged.sum(wrapped))
        assert jagged.max(program(ONE)).item() == LONG + 1
        assert context.counters().bytes_in_use < LONG
        table[UNSAMPLED] = 2
        assert jagged.max(program(ONE)).item() == LONG + 3


@pytest.mark.parametrize("zeros", [torch.zeros, functools.partial(np.zeros, dtype=np.float32)])
def test_a_buffer_that_the_function_refills_is_read_at_each_use(zeros):
    def function(x, size):
        buffer = zeros(int(size))
        shared = jagged.Tensor(buffer)
        for i in range(3):
            buffer[:] = i
            x = x + shared
        return x

    program = jagged.compile(function)
    assert [program(ONE, 1).item() for _ in range(2)] == [4, 4]
    if zeros is torch.zeros:
        with pytest.raises(jagged.TraceError, match="give the operation a clone"):
            program(ONE, LONG)
    else:
        assert program(ONE, LONG).tolist() == [4] * LONG


@pytest.mark.parametrize("make", [jagged.clone, torch.clone])
def test_a_pullback_refuses_a_tensor_that_was_written_to(make):
    x, weight = make(torch.full([LONG], 3.0)), make(torch.ones(LONG))
    for written, message in (x, "an argument that it needs"), (weight, "the function captured"):
        _, pullback = jagged.vjp(lambda y: jagged.sum(y * y * weight), x)
        assert pullback(1)[0].tolist()[0] == 6
        jagged.copy_(written[UNSAMPLED], torch.tensor(100.0))
        with pytest.raises(jagged.InvalidArgument, match=message):
            pullback(1)


def test_a_pullback_sees_pytorchs_writes_and_is_safe_from_numpys():
    def pullback_at(x):
        return jagged.vjp(lambda y: jagged.sum(y * y), x)[1]

    tensor, array = torch.full([LONG], 3.0), np.full(LONG, 3, np.float32)
    owned = jagged.clone(tensor)
    watched, *copied = map(pullback_at, (tensor, array, owned))
    tensor[UNSAMPLED] = array[UNSAMPLED] = owned.numpy()[UNSAMPLED] = 100
    assert [pullback(1)[0].tolist() for pullback in copied] == [[6] * LONG] * 2
    with pytest.raises(jagged.InvalidArgument, match="has been written to"):
        watched(1)


class Doubler:
    def __init__(self):
        self.operation = jagged.Operation("double", self.rule, cpu=self.kernel, gradient=self.back)

    def rule(self, x):
        return x.dtype, x.shape

    def kernel(self, inputs, results):
        jagged.copy_(results[0], inputs[0] * 2)

    def back(self, _inputs, _results, cotangents):
        return [self.operation(cotangents[0])]

    @jagged.compile
    def forward(self, x):
        return self.operation(x)


def test_an_object_with_an_operation_and_a_program_is_collected():
    layer = copy.deepcopy(Doubler())
    assert layer.forward(ONE).item() == 2
    layer.pullback = jagged.vjp(layer.forward, ONE)[1]
    reference = weakref.ref(layer)
    del layer
    gc.collect()
    assert reference() is None


def test_a_trace_keeps_its_operations_alive():
    program = jagged.compile(lambda x: Doubler().operation(x))
    pullback = jagged.vjp(lambda x: Doubler().operation(x), ONE)[1]
    program(ONE)
    gc.collect()
    assert program(ONE).item() == pullback(ONE)[0].item() == 2
    assert program.stats().traces == 1


def test_a_captured_mask_is_fused_for_as_long_as_it_is_causal():
    mask = torch.ones(64, 64).tril()
    wrapped = jagged.Tensor(mask)

    def attend(x):
        hidden = wrapped[: x.shape[0], : x.shape[0]] == 0
        return jagged.softmax((x @ x.transpose(0, 1)).masked_fill(hidden, -np.inf), -1) @ x

    program, x = jagged.compile(jagged.vmap(attend)), torch.randn(9, 4)
    for is_causal in True, False:
        found = program(jagged.from_sequences([x]))[0].numpy()
        np.testing.assert_allclose(found, attend(jagged.Tensor(x)).numpy(), atol=1e-5)
        assert ("causal=true" in str(program.traces()[-1])) == is_causal
        mask.data[1, 5] = 1
