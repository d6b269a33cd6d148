"""The paged pool from Python. tests/ops holds its results to contiguous attention's."""

from pathlib import Path

import pytest
import torch

import jagged


def batch(lengths, heads):
    return jagged.JaggedTensor(
        torch.randn(sum(lengths), heads, 8), jagged.Ragged.from_lengths(lengths)
    )


def step(kv, query, key):
    jagged.append_kv(kv, key, key)
    return jagged.scaled_dot_product_attention(query, kv, causal=True)


def test_a_servers_own_pool_is_written_in_place():
    pool = torch.full((3, 2, 4, 1, 8), torch.nan)
    table = torch.tensor([[2, 0], [1, -1]], dtype=torch.int32)
    query, key = batch([6, 3], 2), batch([6, 3], 1)
    output = step(jagged.PagedKV(pool[:, 0], pool[:, 1], table, [6, 3]), query, key)
    expected = jagged.scaled_dot_product_attention(query, key, key, causal=True)
    assert torch.equal(torch.from_dlpack(output.values()), torch.from_dlpack(expected.values()))
    assert torch.equal(pool[0, 1, :2], torch.from_dlpack(key[0])[4:])


def test_a_cache_feeds_one_trace():
    caches = [jagged.PagedKVCache(pages=4, page_size=4, kv_heads=1, head_size=8) for _ in range(2)]
    ids = [[cache.add(), cache.add()] for cache in caches]
    program = jagged.compile(lambda kv, query, key: step(kv.layer(0), query, key))
    for counts in ([5, 2], [1, 1], [1, 0]):
        query, key = batch(counts, 2), batch(counts, 1)
        traced = program(caches[0].extend(ids[0], counts), query, key)
        eager = step(caches[1].extend(ids[1], counts).layer(0), query, key)
        assert torch.equal(torch.from_dlpack(traced.values()), torch.from_dlpack(eager.values()))
    assert program.stats().traces == 1
    assert "kv.page_table" in str(program.traces()[0])

    with pytest.raises(jagged.OutOfPages, match="only 1 of 4 are free"):
        caches[0].extend(ids[0], [9, 9])
    assert (caches[0].length(ids[0][0]), caches[0].free_pages) == (7, 1)


def test_the_manuals_example_runs():
    page = (Path(__file__).parents[2] / "docs/reference/paged.md").read_text()
    names = {}
    exec(page.split("```python")[1].split("```")[0], names)
    assert names["cache"].free_pages == 64 - 6
