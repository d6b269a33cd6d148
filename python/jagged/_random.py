"""Telling whether a function drew random numbers, which a trace would freeze."""

import pickle
import random
import re
import sys
from collections.abc import Iterable
from typing import Any

# Another thread may draw from the global generators, so they count only for code with such a name.
_DRAWS = re.compile(
    "rand|normal(?!i)|gauss|uniform|bernoulli|multinomial|poisson|dropout|choice|shuffle|sample"
)


def may_draw(name: str) -> bool:
    return _DRAWS.search(name.lower()) is not None


def is_generator(kind: type) -> bool:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy.random")
    return (
        kind is random.Random
        or (torch is not None and kind is torch.Generator)
        or (numpy is not None and kind in (numpy.Generator, numpy.RandomState))
    )


def global_generators() -> list[Any]:
    generators: list[Any] = [random.getstate.__self__]  # type: ignore[attr-defined]
    if numpy := sys.modules.get("numpy.random"):
        generators.append(numpy.get_bit_generator())
    if torch := sys.modules.get("torch"):
        generators += [torch.default_generator, *torch.cuda.default_generators]
    return generators


def states_of(generators: Iterable[Any]) -> list[bytes]:
    # A pickled tensor holds its address, so PyTorch's states are compared by their elements.
    return [
        bytes(x.get_state().tolist()) if hasattr(x, "manual_seed") else pickle.dumps(x)
        for x in generators
    ]
