"""A tiny encoder and a Parquet data set for it, for the checks on Ray and on Spark."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import jagged

ROWS, FILES, VOCABULARY, WIDTH = 1200, 12, 50, 16


def write(folder):
    """Writes encoder.safetensors and texts/."""
    random = np.random.default_rng(0)
    table = random.standard_normal((VOCABULARY, WIDTH), np.float32)
    weight = random.standard_normal((WIDTH, WIDTH), np.float32)

    def encode(input_ids):
        heads = jagged.unflatten(jagged.embedding(input_ids, table), 2, [2, -1])
        attended = jagged.scaled_dot_product_attention(heads, heads, heads)
        return jagged.linear(jagged.flatten(attended, 2), weight)

    texts = [random.integers(VOCABULARY, size=n) for n in random.integers(1, 70, ROWS)]
    rows = pa.table({"id": range(ROWS), "input_ids": texts})
    function = jagged.export_function(encode, jagged.from_arrow(rows["input_ids"]))
    function.save(folder / "encoder.safetensors")
    (folder / "texts").mkdir()
    for first in range(0, ROWS, ROWS // FILES):
        pq.write_table(rows.slice(first, ROWS // FILES), folder / f"texts/{first:04}.parquet")


def check(folder):
    """embedded/ must have each row once, with the bits that one call on all rows gives."""
    function = jagged.load_function(folder / "encoder.safetensors")
    texts = pq.read_table(folder / "texts").sort_by("id")
    expected = jagged.mean(function(jagged.from_arrow(texts["input_ids"]))["y"], 1).numpy()
    assert len(np.unique(expected, axis=0)) > ROWS * 0.9

    embedded = pq.read_table(folder / "embedded").sort_by("id")
    assert embedded["id"].to_pylist() == list(range(ROWS))
    found = np.array(embedded["embedding"].to_pylist(), np.float32)
    np.testing.assert_array_equal(found.view(np.uint32), expected.view(np.uint32))
