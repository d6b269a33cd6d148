"""The ways to run MaxSim without jagged, prepared by the rules of attention.py."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from contestants import Peers, Variant
from gpu.forms import Copied
from peers.attention import by_grouping
from variants import Retrieval


def best_over_rows(queries: Tensor, documents: Tensor) -> Tensor:
    """[documents, query tokens], from queries [D, tokens] and documents [N, tokens, D]."""
    return (documents @ queries).amax(1)


def best_over_columns(queries: Tensor, documents: Tensor) -> Tensor:
    """The same from the transposes of both."""
    return torch.bmm(queries.expand(len(documents), -1, -1), documents).amax(2)


def in_buckets(
    x: Retrieval, name: str, groups: list[list[int]], compiled: bool = False
) -> Iterator[Variant]:
    order = torch.tensor([i for members in groups for i in members]).argsort()

    def run(best: Callable[..., Tensor], queries: Tensor, buckets: list[Tensor]) -> Tensor:
        each = [best(queries, documents) for documents in buckets]
        joined = torch.cat(each) if len(each) > 1 else each[0]
        return joined.view(len(joined), x.query_count, -1).sum(2)

    def unpack(scores: Tensor) -> Tensor:
        return scores.T[:, order.to(scores.device)]

    buckets = [x.padded(members) for members in groups]
    for way, best, queries, documents in (
        ("documents as rows", best_over_rows, x.queries.T.contiguous(), buckets),
        (
            "documents as columns",
            best_over_columns,
            x.queries,
            [b.mT.contiguous() for b in buckets],
        ),
    ):
        function = torch.compile(best, dynamic=len(groups) > 1) if compiled else best
        call = partial(run, function, queries, documents)
        yield Copied(f"{name}, {way}", call, unpack, buffers=lambda scores: [scores])


def packed(x: Retrieval) -> Iterator[Variant]:
    lengths, queries = torch.tensor(x.lengths), x.queries.T.contiguous()

    def run() -> Tensor:
        best = torch.segment_reduce(x.documents @ queries, "max", lengths=lengths, unsafe=True)
        return best.view(len(lengths), x.query_count, -1).sum(2)

    yield Variant("one product, segment_reduce", run, lambda scores: scores.T)


def padded_tokens(x: Retrieval, members: list[int]) -> int:
    return len(members) * max(x.lengths[i] for i in members)


def in_torch(x: Retrieval, compiled: bool) -> Peers:
    def grouped(compiled: bool) -> Peers:
        forms = partial(in_buckets, x, compiled=compiled)
        return by_grouping(x.lengths, partial(padded_tokens, x), forms)

    peers = grouped(False) | {"packed": packed(x)}
    return peers | ({"torch.compile": grouped(True)["buckets"]} if compiled else {})


def in_maxsim_cpu(x: Retrieval) -> Peers:
    """It takes one query."""
    query = x.queries.numpy()

    def functions() -> tuple[Callable[..., Any], Callable[..., Any]]:
        try:
            import maxsim_cpu
        except ImportError as error:
            raise RuntimeError("it is not installed") from error
        return maxsim_cpu.maxsim_scores, maxsim_cpu.maxsim_scores_variable

    def variable() -> Iterator[Variant]:
        run = partial(functions()[1], query, [document.numpy() for document in x.each_document])
        yield Variant("maxsim_scores_variable", run, lambda scores: torch.tensor(scores)[None])

    def uniform(name: str, groups: list[list[int]]) -> Iterator[Variant]:
        score, buckets = functions()[0], [x.padded(members).numpy() for members in groups]
        order = torch.tensor([i for members in groups for i in members]).argsort()
        yield Variant(
            f"{name}, maxsim_scores",
            lambda: [score(query, documents) for documents in buckets],
            lambda scores: torch.cat(list(map(torch.tensor, scores)))[None, order],
        )

    return {"list": variable()} | by_grouping(x.lengths, partial(padded_tokens, x), uniform)
