"""Columns to and from pyarrow, Polars and Parquet."""

import gc
import random

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import compare_arrow
import jagged
from jagged import DType

ROWS = [[1, 2, 3], [], [4], [5, 6]]
LISTS = [pa.list_, pa.large_list, pa.list_view, pa.large_list_view]
DTYPES = {
    DType.float32: pa.float32(),
    DType.float16: pa.float16(),
    DType.int64: pa.int64(),
    DType.int32: pa.int32(),
    DType.int16: pa.int16(),
    DType.int8: pa.int8(),
    DType.uint8: pa.uint8(),
}


def lists(x):
    return x.tolist() if isinstance(x, jagged.Tensor) else [lists(entry) for entry in x]


def read(data, **options):
    return lists(jagged.from_arrow(data, **options))


def exported(x, requested=None):
    column = pa.array(x, requested)
    column.validate(full=True)
    return column


def address(values):
    return values.numpy().ctypes.data


def batch(rows=ROWS):
    return jagged.from_sequences([np.array(row, np.float32) for row in rows])


@pytest.mark.parametrize("kind", LISTS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_lists_come_in_and_go_out_as_the_same_memory(kind, dtype):
    values = pa.array(np.arange(7).astype(DTYPES[dtype].to_pandas_dtype()))
    rows = [values[1:4], values[4:4], values[4:5], values[5:]]
    column = pa.array(rows, kind(values.type))[2:]
    x = jagged.from_arrow(column)
    assert (x.dtype, lists(x), x.values().tolist()) == (dtype, ROWS[2:], [4, 5, 6])
    assert address(x.values()) == column.values.buffers()[1].address + 3 * values.type.byte_width
    back = exported(x)
    assert (back.type, back.to_pylist()) == (pa.large_list(values.type), ROWS[2:])
    assert back.values.buffers()[1].address == address(x.values())


def test_shared_values_are_read_only_and_live_as_long_as_their_views():
    gc.collect()
    before = pa.total_allocated_bytes()
    row = jagged.from_arrow(pa.array(ROWS))[3]
    assert pa.total_allocated_bytes() > before
    assert row.tolist() == [5, 6]
    with pytest.raises(jagged.InvalidArgument, match="read-only"):
        jagged.copy_(row, jagged.zeros_like(row))
    del row
    gc.collect()
    assert pa.total_allocated_bytes() == before


@pytest.mark.parametrize("export", [pa.array, pl.Series, lambda x: x.__arrow_c_array__()])
def test_a_receiver_or_an_unclaimed_capsule_frees_the_tensor(export):
    with jagged.Context() as context:
        held = export(batch())
    assert context.counters().bytes_in_use > 0
    del held
    assert context.counters().bytes_in_use == 0


def random_column(rng, levels, rows):
    """Has offsets and nulls at every level, with values behind the nulls."""
    skipped = rng.randrange(10)
    count = skipped + rows + rng.randrange(2)
    share = rng.choice([0, 0.3])
    mask = pa.array([rng.random() < share for _ in range(count)], pa.bool_())
    if not levels:
        numbers = np.array([rng.randrange(100) for _ in range(count)], np.int32)
        column = pa.array(numbers, mask=mask.to_numpy(zero_copy_only=False))
    elif isinstance(levels[0], int):
        child = random_column(rng, levels[1:], count * levels[0])
        column = pa.FixedSizeListArray.from_arrays(child, levels[0], mask=mask)
    else:
        sizes = [rng.randrange(4) for _ in range(count)]
        offsets = np.cumsum([rng.randrange(3), *sizes]).tolist()
        child = random_column(rng, levels[1:], offsets[-1])
        if levels[0] in (pa.ListArray, pa.LargeListArray):
            column = levels[0].from_arrays(offsets, child, mask=mask)
        else:
            anywhere = [rng.randint(0, len(child) - size) for size in sizes]
            starts = rng.choice([anywhere, offsets[:-1]])
            column = levels[0].from_arrays(starts, sizes, child, mask=mask)
    return column.slice(skipped, rows)


def without_nulls(entry, levels):
    if entry is None:
        if not all(isinstance(level, int) for level in levels):
            return []
        return np.full(levels, -1).tolist()
    return [without_nulls(inner, levels[1:]) for inner in entry] if levels else entry


def leaves(entry):
    return [n for inner in entry for n in leaves(inner)] if isinstance(entry, list) else [entry]


def test_random_columns_read_as_pyarrow_reads_them():
    kinds = [pa.ListArray, pa.LargeListArray, pa.ListViewArray, pa.LargeListViewArray, 1, 3]
    for seed in range(600):
        rng = random.Random(seed)
        levels = rng.choices(kinds, k=rng.randrange(4))
        chunks = [random_column(rng, levels, rng.randrange(12)) for _ in range(rng.choice([1, 3]))]
        column = pa.chunked_array(chunks)
        expected = [without_nulls(row, levels) for row in column.to_pylist()]
        x = jagged.from_arrow(column, fill_value=-1, null_lists_as_empty=True)
        values = x if isinstance(x, jagged.Tensor) else x.values()
        assert lists(x) == expected, seed
        assert leaves(values.tolist()) == leaves(expected), seed
        assert exported(x).to_pylist() == expected, seed


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([[1], None]), "row 1 is null; set null_lists_as_empty"),
        (pa.array([None, [1], [2], None])[1:], "row 2 is null"),
        (pa.chunked_array([[[1], [2]], [[3], None]]), "row 3 is null"),
        (pa.array([[1], [], [2, None]]), r"row 2 at \[1\] is null; set fill_value"),
        (pa.array([[[1]], [[2], [], None]]), r"row 1 at \[2\] is null; set null_lists_as_empty"),
        (pa.array([[[1]], [[], [2, 3, None]]]), r"row 1 at \[1, 2\] is null"),
        (pa.array([1, 2, None]), "row 2 is null; set fill_value"),
        (pa.array([[1, 2], None], pa.list_(pa.int8(), 2)), "row 1 is null; set fill_value"),
        (pa.array([[], [[1, None]]], pa.list_(pa.list_(pa.int8(), 2))), r"row 1 at \[0, 1\] is"),
    ],
)
def test_a_null_is_an_error_that_names_its_row(column, message):
    with pytest.raises(jagged.InvalidArgument, match=f"from_arrow: {message}"):
        jagged.from_arrow(column)


def test_each_option_excuses_only_its_own_nulls():
    column = pa.array([[1, None], None])
    assert read(column, fill_value=9, null_lists_as_empty=True) == [[1, 9], []]
    with pytest.raises(ValueError, match="set fill_value"):
        jagged.from_arrow(column, null_lists_as_empty=True)
    with pytest.raises(ValueError, match="set null_lists_as_empty"):
        jagged.from_arrow(column, fill_value=9)
    with pytest.raises(ValueError, match="fill_value does not fit in i64"):
        jagged.from_arrow(column, fill_value=float("nan"))


def test_what_no_row_holds_is_neither_shown_nor_checked():
    values = pa.array([None, 1, None, 2**40, 2, None])
    column = pa.ListArray.from_arrays([1, 2, 4, 5], values, mask=pa.array([False, True, False]))
    x = jagged.from_arrow(column, dtype=DType.int32, null_lists_as_empty=True)
    assert (lists(x), x.values().tolist()) == ([[1], [], [2]], [1, 2])
    assert exported(x).values.to_pylist() == [1, 2]


def test_null_lists_with_nothing_behind_them_cost_no_copy():
    column = pa.array([[1], None, [2, 3]])
    x = jagged.from_arrow(column, null_lists_as_empty=True)
    assert (lists(x), address(x.values())) == ([[1], [], [2, 3]], column.buffers()[3].address)


def test_bools_are_unpacked_and_packed():
    rows = [[n % 3 == 0 for n in range(length)] for length in (3, 0, 13, 7)]
    x = jagged.from_arrow(pa.array(rows)[1:])
    assert (x.dtype, lists(x), exported(x).to_pylist()) == (DType.boolean, rows[1:], rows[1:])


@pytest.mark.parametrize("kind", ["float64", "uint16", "uint32", "uint64"])
def test_other_numbers_need_a_dtype(kind):
    column = pa.array(ROWS, pa.list_(pa.type_for_alias(kind)))
    with pytest.raises(ValueError, match=f"no tensor holds {kind}; set dtype"):
        jagged.from_arrow(column)
    for dtype in [*DTYPES, DType.bfloat16]:
        x = jagged.from_arrow(column, dtype=dtype)
        assert (x.dtype, lists(x)) == (dtype, ROWS)


@pytest.mark.parametrize(
    ("kind", "dtype", "last", "beyond"),
    [
        ("uint64", DType.int64, 2**63 - 1, 2**63),
        ("uint32", DType.int32, 2**31 - 1, 2**31),
        ("int64", DType.int8, -128, -129),
        ("int8", DType.uint8, 0, -1),
        ("int32", DType.boolean, 1, 2),
        ("float64", DType.int64, -(2.0**63), 2.0**63),
        ("float64", DType.int32, 3.0, 3.5),
        ("float32", DType.int32, 0.0, float("nan")),
        ("float64", DType.float32, float("inf"), 1e39),
        ("int32", DType.float16, 65504, 65520),
        ("float32", DType.bfloat16, 2.0**127, 3.4e38),
    ],
)
def test_a_conversion_refuses_what_does_not_fit(kind, dtype, last, beyond):
    column = pa.array([[last], [last, beyond]], pa.list_(pa.type_for_alias(kind)))
    assert read(column[:1], dtype=dtype) == [[last]]
    with pytest.raises(ValueError, match=r"row 1 at \[1\] is \S+, which does not fit in"):
        jagged.from_arrow(column, dtype=dtype)


def test_floats_convert_as_in_numpy():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    for numbers in (halves, np.random.default_rng(0).standard_normal(100)):
        x = jagged.from_arrow(pa.array(numbers), dtype=DType.float32)
        np.testing.assert_array_equal(x.numpy(), numbers.astype(np.float32))


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array([["a"]]), "holds strings"),
        (pa.array([7, 9]).dictionary_encode(), "holds dictionary indices"),
        (pa.array([1], pa.timestamp("s")), "holds dates or times"),
        (pa.array([[], []]), "null type; set dtype"),
        (pa.table({"id": [1], "text": ["a"]}), r"\['id', 'text'\]; pass one of them"),
    ],
)
def test_other_types_are_errors(column, message):
    with pytest.raises(jagged.InvalidArgument, match=message):
        jagged.from_arrow(column)


def test_only_arrow_data_is_taken():
    with pytest.raises(TypeError, match="a list has neither __arrow_c_array__"):
        jagged.from_arrow(ROWS)
    with pytest.raises(TypeError, match="expected a capsule named 'arrow_schema'"):
        batch().__arrow_c_array__(pa.float32())


def test_empty_columns_are_ordinary():
    kind = pa.list_(pa.list_(pa.float32(), 3))
    for column in (pa.array([], kind), pa.chunked_array([], kind), pa.array([[], []], kind)):
        x = jagged.from_arrow(column)
        assert (len(x), x.values().shape) == (len(column), (0, 3))
        assert exported(x).to_pylist() == pl.Series(x).to_list() == column.to_pylist()
    assert read(pa.array([[], [None]]), dtype=DType.int32, fill_value=7) == [[], [7]]
    assert read(exported(jagged.zeros([2, 0]))) == [[], []]
    assert exported(jagged.zeros([2, 0]), pa.list_(pa.float32())).to_pylist() == [[], []]


def test_a_column_is_picked_from_a_table_or_from_structs():
    table = pa.table({"text": list("abcd"), "ids": ROWS})
    for source in (table[1:], table.to_batches()[0][1:], pl.DataFrame(table)[1:]):
        assert read(source, column="ids") == ROWS[1:]
    events = pa.array([[{"at": 1, "item": 5}, None], [{"at": 2, "item": 6}]])
    assert read(events, column="item", fill_value=0) == [[5, 0], [6]]
    with pytest.raises(ValueError, match=r"row 0 at \[1\] is null"):
        jagged.from_arrow(events, column="item")
    with pytest.raises(ValueError, match=r"'id' must name exactly one of \['text', 'ids'\]"):
        jagged.from_arrow(table, column="id")
    with pytest.raises(ValueError, match="needs a table or struct"):
        jagged.from_arrow(table["ids"], column="ids")


def test_a_stream_that_fails_is_an_error():
    first = pa.record_batch({"ids": ROWS})

    def batches():
        yield first
        raise OSError("the disk is gone")

    with pytest.raises(jagged.Error, match=r"the stream failed: .*the disk is gone"):
        jagged.from_arrow(pa.RecordBatchReader.from_batches(first.schema, batches()), column="ids")


def test_dense_tensors_are_fixed_size_lists():
    array = np.arange(24, dtype=np.float32).reshape(4, 2, 3)
    column = exported(jagged.Tensor(array))
    assert column.type == pa.list_(pa.list_(pa.float32(), 3), 2)
    assert pa.field(jagged.Tensor(array)).type == column.type
    back = jagged.from_arrow(column[1:])
    assert (back.tolist(), address(back)) == (array[1:].tolist(), array[1:].ctypes.data)
    assert exported(jagged.Tensor(array[:, 1, 2])).to_pylist() == array[:, 1, 2].tolist()


def test_fixed_shape_tensors_keep_their_shape_and_permutation():
    array = np.arange(48, dtype=np.float32).reshape(2, 2, 3, 4)
    storage = pa.FixedSizeListArray.from_arrays(array.ravel(), 24)
    kind = pa.fixed_shape_tensor(
        pa.float32(), [2, 3, 4], dim_names=["shape", "b", "c"], permutation=[2, 0, 1]
    )
    column = pa.ExtensionArray.from_storage(kind, storage)
    logical = array.transpose(0, 3, 1, 2).tolist()
    assert read(column) == logical
    assert read(pa.ListArray.from_arrays([0, 0, 2], column)) == [[], logical]

    plain = pa.fixed_shape_tensor(pa.float32(), [2, 3, 4])
    x = jagged.JaggedTensor(array, jagged.Ragged.from_lengths([2]))
    assert exported(x, pa.list_(plain)).values.to_numpy_ndarray().tolist() == array.tolist()
    assert exported(Capsules(x.values(), plain)).to_numpy_ndarray().tolist() == array.tolist()
    assert exported(x.values(), plain).to_pylist() == storage.to_pylist()
    with pytest.raises(ValueError, match="no permutation"):
        pa.array(x, pa.list_(kind))


def test_holes_and_strides_stay_behind():
    padded = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    column = exported(jagged.narrow(padded, [1, 2]))
    assert column.values.to_pylist() == [padded[0, 0].tolist(), *padded[1, :2].tolist()]
    x = jagged.slice(jagged.from_dense(padded), 2, 0, step=2)
    assert exported(x).to_pylist() == padded[..., ::2].tolist()
    assert exported(batch()[2:]).values.to_pylist() == [4, 5, 6]


class Capsules:
    """Keeps pyarrow from casting what it is given."""

    def __init__(self, x, requested):
        self.capsules = x.__arrow_c_array__(requested.__arrow_c_schema__())

    def __arrow_c_array__(self, requested_schema=None):
        return self.capsules


def test_a_requested_schema_chooses_the_kind_of_list():
    floats = pa.list_(pa.float32())
    for x in (batch(), jagged.ones([2, 3]), jagged.to(batch(), DType.bfloat16)):
        column = exported(Capsules(x, floats))
        assert (column.type, column.to_pylist()) == (floats, lists(x))
    assert exported(Capsules(batch(), pa.list_(pa.float64()))).type == floats
    with pytest.raises(ValueError, match="has 0 levels of lists, but the tensor has 1"):
        pa.array(batch(), pa.float32())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jagged.to(batch(), DType.bfloat16), "no bfloat16; convert"),
        (lambda: jagged.ones([]), "has no rows"),
        (lambda: jagged.transpose(jagged.unsqueeze(batch(), 2), 1, 2), "use transpose"),
    ],
)
def test_what_arrow_cannot_hold_is_an_error(make, message):
    with pytest.raises(jagged.InvalidArgument, match=f"to_arrow: .*{message}"):
        pa.array(make())


def test_polars_goes_both_ways():
    series = pl.Series(ROWS, dtype=pl.List(pl.Float32))
    assert read(series[2:]) == ROWS[2:]
    assert read(pl.concat([series, series[:1]], rechunk=False)) == ROWS + ROWS[:1]
    hidden = pl.select(pl.when(series.list.len() != 3).then(series)).to_series()
    assert jagged.from_arrow(hidden, null_lists_as_empty=True).values().tolist() == [4, 5, 6]

    pairs = pl.Series([[1, 2], None, [3, 4], [5, 6]], dtype=pl.Array(pl.Int32, 2))
    assert read(pairs[1:3], fill_value=0) == [[0, 0], [3, 4]]
    for given in (series, pairs[2:], pl.Series([ROWS, [], ROWS[1:]])):
        back = pl.Series(jagged.from_arrow(given))
        assert (back.dtype, back.to_list()) == (given.dtype, given.to_list())


def test_parquet_keeps_every_bit(tmp_path):
    values = np.random.default_rng(0).standard_normal((9, 4), np.float32)
    tokens = jagged.JaggedTensor(values, jagged.Ragged.from_lengths([3, 0, 1, 2, 3]))
    documents = jagged.NestedTensor(tokens, jagged.Ragged.from_lengths([2, 0, 1, 1, 1]))
    tensors = {"tokens": tokens, "documents": documents, "pooled": jagged.sum(tokens, 1)}
    path = tmp_path / "tensors.parquet"
    pq.write_table(pa.table(tensors), path, row_group_size=2)
    for table in (pq.read_table(path), pl.read_parquet(path)):
        for name, x in tensors.items():
            back = jagged.from_arrow(table[name])
            assert (type(back), back.shape, lists(back)) == (type(x), x.shape, lists(x))


def test_the_benchmarks_contestants_agree_with_pyarrow(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["compare_arrow", "--rows=100", "--calls=1"])
    monkeypatch.setattr("torch.set_num_threads", lambda threads: None)
    compare_arrow.main()
    assert capsys.readouterr().out.count("\n| l") == 5
