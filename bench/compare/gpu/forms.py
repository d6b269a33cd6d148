"""What each group of cases hands to the contest: inputs, contestants and the right answer."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from contestants import Variant

SAMPLED_SEQUENCES = 8

# From one input set to a contestant's forms.
Forms = Callable[[Any], Iterator[Variant]]


@dataclass
class Problem:
    flops: float
    useful_bytes: float
    input_sets: list[Any]
    contestants: dict[str, Forms]
    # Rows of the last set's output in float32, by the index of the first.
    expected: dict[int, torch.Tensor]
    # Of those rows' norm. Rounding to bfloat16 gives about 3e-3.
    tolerance: float = 1e-2


@dataclass
class Source:
    """Makes the inputs."""

    generator: torch.Generator
    dtype: torch.dtype
    cache_bytes: int

    def normal(self, *shape: int, scale: float = 1, mean: float = 0) -> torch.Tensor:
        x = torch.empty(shape, dtype=self.dtype, device=self.generator.device)
        return x.normal_(mean, scale, generator=self.generator)

    def weight(self, outputs: int, inputs: int) -> torch.Tensor:
        return self.normal(outputs, inputs, scale=inputs**-0.5)

    def ids(self, count: int, vocabulary: int) -> torch.Tensor:
        device = self.generator.device
        return torch.randint(vocabulary, (count,), generator=self.generator, device=device)

    def sets(self, useful_bytes: float) -> range:
        """No set is still in the L2 cache when its turn comes again, unless all are tiny."""
        return range(min(max(math.ceil(6 * self.cache_bytes / useful_bytes), 2), 48))


@dataclass(kw_only=True)
class Copied(Variant):
    """A form whose `unpack` gives no view, so that `buffers` must say what it writes."""

    buffers: Callable[[Any], Sequence[torch.Tensor]]


def joined(
    name: str, run: Callable[[], Any], buffers: Callable[[Any], Sequence[torch.Tensor]] = tuple
) -> Variant:
    """A form with several results, which are checked side by side."""
    return Copied(name, run, lambda results: torch.cat(list(buffers(results)), 1), buffers=buffers)


def ours(function: str, **options: object) -> Forms:
    """A function of gpu.ours, which is imported late so that the peers need no module."""

    def forms(inputs: object) -> Iterator[Variant]:
        import gpu.ours

        yield getattr(gpu.ours, function)(inputs, **options)

    return forms


def sample(lengths: list[int]) -> list[int]:
    """The indices of some sequences, spread from the shortest to the longest."""
    order = sorted((i for i, n in enumerate(lengths) if n > 0), key=lengths.__getitem__)
    last = SAMPLED_SEQUENCES - 1
    return sorted({order[n * (len(order) - 1) // last] for n in range(SAMPLED_SEQUENCES)})


def reference_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool
) -> torch.Tensor:
    """One sequence in float32, a head at a time so that the scores fit."""
    hidden = torch.full((len(q), len(k)), causal, device=q.device).triu(len(k) - len(q) + 1)
    group = q.shape[1] // k.shape[1]
    heads = []
    for head in range(q.shape[1]):
        scores = q[:, head].float() @ k[:, head // group].float().T * q.shape[2] ** -0.5
        weights = scores.masked_fill_(hidden, -torch.inf).softmax(-1)
        heads.append(weights @ v[:, head // group].float())
    return torch.stack(heads, dim=1)
