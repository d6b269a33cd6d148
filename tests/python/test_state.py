"""A compiled function equals its source, whatever happens to the Python state that it reads."""

import array
import configparser
import contextvars
import copy
import dataclasses
import fractions
import functools
import itertools
import math
import numbers
import os
import pickle
import random
import threading
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import jagged

ONE = torch.ones(1)
SCALE = 2


class Scaled:
    def __init__(self, k=2):
        self.k = k

    @jagged.compile
    def forward(self, x):
        return x * self.k

    def plain(self, x):
        return x * self.k


def test_a_method_may_call_the_one_that_it_overrides():
    class Plain(Scaled):
        def forward(self, x):
            return super().forward(x) * 10

    class Compiled(Scaled):
        @jagged.compile
        def forward(self, x):
            return super().forward(x) * 10

    class ByName(Scaled):
        def forward(self, x):
            return Scaled.forward(self, x) * 10

    for layer in Plain(), Compiled(), ByName():
        assert [layer.forward(ONE).item() for _ in range(3)] == [20] * 3


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_has_programs_of_its_own(duplicate):
    a = Scaled(2)
    a.forward(ONE)
    b = duplicate(a)
    b.k = 5
    assert [x.forward(ONE).item() for x in (b, a, b)] == [5, 2, 5]
    assert a.forward.stats().traces == b.forward.stats().traces == 1


def test_state_behind_the_standard_librarys_objects_is_watched(monkeypatch):
    layer, plain, local = Scaled(1), {"k": 1}, threading.local()
    reference, proxy, values = weakref.ref(layer), types.MappingProxyType(plain), plain.values()
    variable, numbers = contextvars.ContextVar("k"), array.array("i", [1])
    many, settings = dict.fromkeys(range(20_000), 1), configparser.ConfigParser()
    cases = [
        (lambda: reference().k, lambda k: setattr(layer, "k", k)),
        (lambda: proxy["k"], lambda k: plain.update(k=k)),
        (lambda: sum(values), lambda k: plain.update(k=k)),
        (lambda: local.k, lambda k: setattr(local, "k", k)),
        (lambda: variable.get(), variable.set),
        (lambda: numbers[0], lambda k: numbers.insert(0, k)),
        (lambda: many[7], lambda k: many.update({7: k})),
        (lambda: settings.getint("a", "k"), lambda k: settings.read_dict({"a": {"k": k}})),
        (lambda: int(os.environ["K"]), lambda k: monkeypatch.setenv("K", str(k))),
    ]
    for read, write in cases:
        program = jagged.compile(lambda x, read=read: x * read())
        for k in 2, 3:
            write(k)
            assert program(ONE).item() == program(ONE).item() == k
        assert program.stats().traces == 2


def test_each_thread_keeps_a_trace_for_its_own_state():
    local = threading.local()
    program = jagged.compile(lambda x: x * local.k)
    with ThreadPoolExecutor(1) as a, ThreadPoolExecutor(1) as b:
        for k, pool in enumerate((a, b)):
            pool.submit(setattr, local, "k", k).result()
        assert [pool.submit(program, ONE).result().item() for pool in (a, b, a, b)] == [0, 1, 0, 1]
    assert program.stats().traces == 2


def test_a_scheduler_and_an_iterator_are_followed():
    optimizer = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=1)
    scheduler, counter = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5), itertools.count()
    scaled = jagged.compile(lambda x: x * scheduler.get_last_lr()[0])
    counted = jagged.compile(lambda x: x * next(counter))
    for step in range(3):
        assert (scaled(ONE).item(), counted(ONE).item()) == (0.5**step, step)
        optimizer.step()
        scheduler.step()


def test_an_operator_in_place_changes_an_array_argument_as_it_does_eagerly():
    def count(n):
        n += 1
        return n * 1

    program = jagged.compile(count)
    for make in jagged.clone, torch.clone, lambda x: x.numpy().copy(), jagged.clone:
        compiled, eager = make(ONE), make(ONE)
        assert [program(compiled).item() for _ in range(3)] == [
            count(eager).item() for _ in range(3)
        ]


def test_every_operator_in_place_is_followed_or_refused():
    def square(a):
        a @= a
        return a * 1

    def through_a_view(a):
        head = a[:1]
        head *= 2
        return a + 0

    array = np.full((2, 2), 3, np.float32)
    assert jagged.compile(square)(array).tolist() == array.tolist() == [[18, 18]] * 2
    assert jagged.compile(through_a_view)(jagged.ones([2])).tolist() == [1, 1]
    with pytest.raises(jagged.TraceError, match="a view of an array argument"):
        jagged.compile(through_a_view)(torch.ones(2))


def test_a_setting_or_a_key_whose_repr_hides_its_value_is_refused():
    class Secret(float):
        def __repr__(self):
            return "***"

    program = jagged.compile(lambda x, factor: x * factor)
    with pytest.raises(TypeError, match="factor is a Secret, whose repr hides its value"):
        program(ONE, Secret(1))
    with pytest.raises(TypeError, match="the keys of"):
        program(ONE, {Secret(1): 2})
    assert jagged.compile(lambda x, s: x * int(s >= "10.0"))(ONE, torch.__version__).item() == 0


@jagged.compile
def doubled(x):
    return x * 2


def test_a_program_pickles():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(jagged.compile(Scaled().plain))).stats().traces == 0


def test_state_is_found_wherever_the_function_reads_it(monkeypatch):
    @dataclasses.dataclass(slots=True)
    class Slots:
        k: float

    class Base:
        k = 1

        @property
        def twice(self):
            return 2 * self.k

    def helper(x, options):
        return x * options["nested"][0].k * SCALE

    slots, base, table = Slots(1), Base(), np.ones(2)
    options = {"nested": [types.SimpleNamespace(k=1)]}
    bound, shift = functools.partial(helper, options=options), 0

    def function(x):
        return bound(x) * slots.k * base.twice * float(table[1]) + shift

    program = jagged.compile(function)

    def check():
        assert program(ONE).item() == function(jagged.Tensor(ONE)).item()

    changes = [
        lambda: setattr(slots, "k", 2),
        lambda: setattr(Base, "k", 3),
        lambda: setattr(base, "k", 5),
        lambda: delattr(base, "k"),
        lambda: setattr(options["nested"][0], "k", 7),
        lambda: options["nested"].insert(0, Slots(11)),
        lambda: monkeypatch.setitem(globals(), "SCALE", 13),
        lambda: table.fill(17),
    ]
    check()
    for change in changes:
        change()
        check()
    shift = 1
    check()
    assert program.stats().traces == len(changes) + 2
    assert program.stats().retrace_reasons[-1] == "shift has changed"


def test_attributes_that_are_read_by_a_computed_name_are_watched():
    layer = Scaled(2)
    program = jagged.compile(lambda x, name: x * getattr(layer, name))
    assert program(ONE, "k").item() == 2
    layer.k = 3
    assert program(ONE, "k").item() == 3


def test_what_the_function_does_not_read_causes_no_trace():
    layer, log = Scaled(2.5), []

    @jagged.compile
    def function(x):
        log.append("traced")
        layer.last = x
        return x * layer.k

    for i in range(3):
        layer.other, layer.k = i, float("2.5")
        function(ONE)
    assert log == ["traced"]


def test_a_function_that_updates_what_it_reads_runs_each_time_or_raises():
    layer = Scaled(0)

    @jagged.compile
    def count(x):
        layer.k += 1
        return x * layer.k

    assert count(ONE).item() == 1
    layer.k = 0
    assert [count(ONE).item() for _ in range(3)] == [1, 2, 3]

    @jagged.compile
    def accumulate(x):
        layer.k = layer.k + x
        return layer.k

    assert accumulate(ONE).item() == 4
    with pytest.raises(jagged.TraceError, match="outside its trace"):
        accumulate(ONE)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: random.random(),
        lambda: np.random.rand(),
        lambda: torch.rand(1),
        lambda: torch.empty(1).exponential_(),
        functools.partial(torch.nn.Sequential(torch.nn.RReLU()), -ONE),
        random.SystemRandom().random,
        np.random.default_rng(0).random,
        functools.partial(torch.rand, 1, generator=torch.Generator()),
    ],
)
def test_random_numbers_are_drawn_in_each_call(draw):
    program = jagged.compile(lambda x: x * draw())
    assert len({program(ONE).item() for _ in range(3)}) == 3


def test_changing_an_arguments_container_is_an_error():
    def accumulate(state, x):
        state["n"] = state["n"] + x
        return state["n"]

    with pytest.raises(jagged.TraceError, match="changes its argument 0, a dict"):
        jagged.compile(accumulate)({"n": ONE}, ONE)
    with pytest.raises(jagged.TraceError, match="changes its argument 'cache', a tuple"):
        jagged.compile(lambda x, cache: cache[0].append(x))(ONE, cache=([],))


def test_gradients_follow_a_closure():
    def function(x):
        return jagged.sum(x * k)

    step = jagged.value_and_grad(function)
    whole = jagged.compile(lambda x: step(x)[1])
    for k in 2, 5:
        result, pullback = jagged.vjp(function, ONE)
        found = result, pullback(1)[0], step(ONE)[1], whole(ONE)
        assert [x.item() for x in found] == [k] * 4


@pytest.mark.parametrize(
    "use",
    [
        lambda n: 1 if isinstance(n, int) else 0,
        lambda n: isinstance(n, numbers.Integral) and not isinstance(n, bool | float),
        lambda n: (round(n), round(n, -1), ~n, math.floor(n), math.ceil(n), math.trunc(n)),
        lambda n: f"{n:03d}",
        lambda n: f"{n}",
        lambda n: str(n),
        lambda n: repr([n]),
        lambda n: "%d %s" % (n, n),  # noqa: UP031
        lambda n: (n.bit_length(), n.real, n.numerator, n.to_bytes(2, "big", signed=True).hex()),
        lambda n: (n & (2**64 - 1)) % 1000,
        lambda n: (n < 2**70, n == fractions.Fraction(17), float(n * fractions.Fraction(1, 2))),
        lambda n: {3: "a", -1: "b"}.get(n, "c"),
        lambda n: copy.deepcopy(n),
        lambda n: n + True,
        lambda n: type(n) is int,
        lambda n: {int: 5}.get(type(n)),
        lambda n: type(n) in (int, float),
    ],
)
def test_each_use_of_an_int_equals_eager(use):
    program = jagged.compile(use)
    assert [program(n) for n in (3, 17, -1, 3)] == [use(n) for n in (3, 17, -1, 3)]


def test_a_size_has_the_type_that_it_has_eagerly():
    program = jagged.compile(lambda x: x.shape[0] * (type(x.shape[0]) is int))
    assert [program(torch.ones(n)) for n in (2, 3)] == [2, 3]
