"""vjp and value_and_grad as Python spells them."""

import gc
import weakref
from pathlib import Path

import pytest
import torch

import jagged


def values(x):
    return torch.from_dlpack(x).tolist()


X = torch.tensor([1.0, 2.0])


def test_gradients_come_in_the_arguments_structure():
    def loss(parameters, x, *, factor):
        return jagged.sum(parameters["w"][0] * x) * factor * parameters["count"]

    parameters = {"w": [X, X], "count": 2, "name": "a", "eps": 0.1, "ids": torch.arange(2)}
    value, (of_x, found) = jagged.value_and_grad(loss, (-1, 0))(parameters, X + 1, factor=0.5)
    assert values(value) == 8
    assert values(of_x) == [1, 2]
    assert list(map(values, found.pop("w"))) == [[2, 3], [0, 0]]
    assert found == dict.fromkeys(["count", "name", "eps", "ids"])


def test_aux_is_passed_on_and_needs_no_rule():
    copy = jagged.Operation(
        "copy", lambda x: (x.dtype, x.shape), cpu=lambda i, o: jagged.copy_(o[0], i[0])
    )

    def function(x):
        return jagged.sum(x * x), {"copy": copy(x), "size": x.shape[0]}

    (loss, aux), gradient = jagged.value_and_grad(function, has_aux=True)(X)
    assert (values(loss), values(aux["copy"]), aux["size"], values(gradient)) == (
        5,
        [1, 2],
        2,
        [2, 4],
    )
    _, pullback, aux = jagged.vjp(function, X, has_aux=True)
    assert (values(pullback(2.0)[0]), aux["size"]) == ([4, 8], 2)
    with pytest.raises(jagged.TraceError, match="copy has no gradient rule"):
        jagged.vjp(function, X)


def test_aux_is_constant_only_to_its_own_transform():
    def inner(y):
        return jagged.sum(y * y), jagged.sum(y * 3)

    for aux in (
        lambda x: jagged.value_and_grad(inner, has_aux=True)(x)[0][1],
        lambda x: jagged.vjp(inner, x, has_aux=True)[2],
    ):
        assert values(jagged.value_and_grad(aux)(X)[1]) == [3, 3]


def test_none_is_a_cotangent_of_zero():
    _, pullback = jagged.vjp(lambda x: {"a": x * 2, "b": [x * 3, jagged.argmax(x)]}, X)
    assert values(pullback({"b": None, "a": X})[0]) == [2, 4]
    assert values(pullback({"a": None, "b": (X, None)})[0]) == [3, 6]
    with pytest.raises(jagged.InvalidArgument, match=r"cotangent\['b'\] must have the result's"):
        pullback({"a": X, "b": [X]})
    with pytest.raises(TypeError, match="result 0 is a list"):
        pullback({"a": [1.0, 2.0], "b": None})


def test_an_attention_result_is_a_result_and_a_cotangent():
    x = jagged.JaggedTensor(torch.full((1, 1, 1), 3.0), jagged.Ragged.from_lengths([1]))
    result, pullback = jagged.vjp(jagged.scaled_dot_product_attention_with_lse, x, x, x)
    assert values(result.lse.values()) == [[9]]
    assert [float(g.values()) for g in pullback(result)] == pytest.approx([27, 27, 3], abs=1e-4)
    assert [float(g.values()) for g in pullback((x, None))] == pytest.approx([0, 0, 3], abs=1e-4)


def test_a_function_is_traced_once_and_its_traces_die_with_it():
    calls = []

    def square(x):
        calls.append(x.shape)
        return x * x

    for size in (2, 5, 1):
        assert values(jagged.vjp(square, torch.ones(size))[1](torch.ones(size))[0]) == [2] * size
    assert len(calls) == 1
    reference = weakref.ref(square)
    del square
    gc.collect()
    assert reference() is None


def test_a_whole_step_compiles():
    step = jagged.compile(lambda x: x - jagged.value_and_grad(lambda y: jagged.sum(y * y))(x)[1])
    assert values(step(X)) == [-1, -2]
    assert values(step(torch.ones(3))) == [-1] * 3
    assert len(step.traces()) == 1


def test_an_operation_supplies_its_rule():
    def cube(gradient):
        operation = jagged.Operation(
            "cube",
            lambda x, _: (x.dtype, x.shape),
            cpu=lambda i, o: jagged.copy_(o[0], i[0] ** 3),
            gradient=gradient,
        )
        return jagged.vjp(lambda x: operation(x, x), X)[1](torch.ones(2))[0]

    assert values(
        cube(lambda inputs, _, cotangents: [3 * inputs[0] ** 2 * cotangents[0], None])
    ) == [3, 12]
    with pytest.raises(TypeError, match="cube: a gradient rule returns a list"):
        cube(lambda _inputs, _results, cotangents: cotangents[0])


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x, _: (jagged.sum(x), x), {}, "pass has_aux=True"),
        (lambda x, _: jagged.sum(x), {"has_aux": True}, "must return a pair"),
        (lambda x, _: x, {}, "reduce it, or use vjp"),
        (lambda x, _: jagged.sum(x), {"argnums": 1}, "argument 1 is a plain number"),
        (lambda x, _: jagged.sum(x), {"argnums": 2}, "but 2 came by position"),
    ],
)
def test_mistakes_are_named(function, options, message):
    with pytest.raises((TypeError, jagged.InvalidArgument), match=message):
        jagged.value_and_grad(function, **options)(X, 0.5)


def test_the_manuals_example_prints_what_it_shows(capsys):
    page = (Path(__file__).parents[2] / "docs/reference/gradients.md").read_text()
    exec(page.split("```python")[1].split("```")[0], {})
    assert capsys.readouterr().out.split() == page.split("```text")[1].split("```")[0].split()


def test_value_and_grad_binds_as_a_method():
    class Model:
        def __init__(self, factor):
            self.factor = factor

        @jagged.value_and_grad
        def loss(self, x):
            return jagged.sum(x * self.factor)

    assert [Model(factor).loss(torch.ones(1))[1].item() for factor in (2, 5)] == [2, 5]
