"""Embeddings, numbering and managing a batch against PyTorch, one sequence at a time."""

import pytest
import torch
import torch.nn.functional as F

import jagged

LENGTHS = [3, 0, 130, 1, 40]
DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int64, torch.bool]


@pytest.fixture(autouse=True, params=["tuned", "reference"])
def _kernels(request):
    torch.manual_seed(0)
    with jagged.Context(threads=2, kernels=request.param):
        yield


def draw(*features, lengths=LENGTHS, dtype=torch.float32):
    return [(torch.randn(n, *features) * 9).round(decimals=1).to(dtype) for n in lengths]


def draw_ids(rows, dtype=torch.int64):
    return [torch.randint(rows, (n,), dtype=dtype) for n in LENGTHS]


def batch(sequences):
    """With holes, which hold what no id may be."""
    padded = torch.nn.utils.rnn.pad_sequence(sequences, batch_first=True, padding_value=-1)
    return jagged.narrow(padded, [len(sequence) for sequence in sequences])


def assert_same(actual, expected):
    if isinstance(actual, jagged.JaggedTensor):
        actual = [torch.from_dlpack(sequence) for sequence in actual]
    else:
        actual = torch.from_dlpack(actual)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_embedding(dtype):
    table, ids = torch.randn(50, 19), draw_ids(50, dtype)
    assert_same(jagged.embedding(batch(ids), table), [F.embedding(i, table) for i in ids])
    dense = ids[2].view(10, 13).T
    assert_same(jagged.embedding(dense, table), F.embedding(dense, table))
    with pytest.raises(jagged.InvalidArgument, match="index 50, at position 1"):
        jagged.embedding(torch.tensor([0, 50], dtype=dtype), table)


@pytest.mark.parametrize("dtype", DTYPES[:3])
@pytest.mark.parametrize(
    ("mode", "weighted"), [("sum", False), ("sum", True), ("mean", False), ("max", False)]
)
def test_embedding_bag(mode, weighted, dtype):
    table, ids = torch.randn(50, 77).to(dtype), draw_ids(50)
    weights = [torch.randn(n) for n in LENGTHS]
    expected = F.embedding_bag(
        torch.cat(ids),
        table.double(),
        torch.tensor([0, *LENGTHS[:-1]]).cumsum(0),
        mode=mode,
        per_sample_weights=torch.cat(weights).double() if weighted else None,
    )
    bags = jagged.embedding_bag(
        batch(ids), table, mode=mode, per_sample_weights=batch(weights) if weighted else None
    )
    torch.testing.assert_close(torch.from_dlpack(bags), expected.to(dtype))


def test_position_and_sequence_ids():
    x, starts = batch(draw()), [5, 0, 7, 100, 2]
    assert_same(jagged.position_ids(x), [torch.arange(n) for n in LENGTHS])
    assert_same(
        jagged.position_ids(x.ragged(), starts=starts, dtype=jagged.DType.int32),
        [torch.arange(s, s + n, dtype=torch.int32) for s, n in zip(starts, LENGTHS, strict=True)],
    )
    assert_same(jagged.sequence_ids(x), [torch.full((n,), i) for i, n in enumerate(LENGTHS)])


@pytest.mark.parametrize("bounds", [(0,), (37,), (-4, 9), (3, 100, 7), (5, -50, -2)])
def test_arange(bounds):
    assert_same(jagged.arange(*bounds), torch.arange(*bounds))
    assert_same(jagged.arange(*bounds, dtype=jagged.DType.float32), torch.arange(*bounds).float())


@pytest.mark.parametrize("dtype", DTYPES)
def test_first_and_last_token(dtype):
    x, fill = draw(2, 5, dtype=dtype), torch.ones(2, 5, dtype=dtype)
    for take, index in [(jagged.first_token, 0), (jagged.last_token, -1)]:
        assert_same(take(batch(x), fill=1), torch.stack([s[index] if len(s) else fill for s in x]))


def test_index_select():
    x, indices = draw(6, 5), [4, 1, 0, 4, 2]
    assert_same(jagged.index_select(batch(x), 0, indices), [x[i] for i in indices])
    assert_same(jagged.index_select(batch(x), 2, indices), [s[:, indices] for s in x])
    for dense in [x[4], x[4].permute(2, 0, 1), x[4][::3, 1:]]:
        for dim in range(-3, 3):
            expected = dense.index_select(dim, torch.tensor(indices))
            assert_same(jagged.index_select(dense, dim, indices), expected)


@pytest.mark.parametrize("first", DTYPES)
@pytest.mark.parametrize("second", DTYPES)
def test_cat_promotes_along_every_dimension(first, second):
    a, b = draw(2, 3, dtype=first), draw(2, 3, dtype=second)
    promoted = torch.promote_types(first, second)
    assert_same(jagged.cat([batch(a), batch(b)]), [s.to(promoted) for s in a + b])
    for dim in range(3):
        expected = [torch.cat(pair, dim) for pair in zip(a, b, strict=True)]
        assert_same(jagged.cat([batch(a), batch(b)], dim + 1), expected)
        assert_same(jagged.cat([a[4], b[4]], dim), expected[4])


def test_adding_tokens_and_splitting_them_off():
    x, token = draw(4), torch.randn(4)
    longer = jagged.append_token(jagged.prepend_token(batch(x), token), 2.5)
    expected = [torch.cat([token[None], s, torch.full((1, 4), 2.5)]) for s in x]
    assert_same(longer, expected)
    counts = [5, 1, 0, 2, 17]
    head, tail = jagged.split_sequences(longer, counts)
    assert_same(head, [s[:n] for s, n in zip(expected, counts, strict=True)])
    assert_same(tail, [s[n:] for s, n in zip(expected, counts, strict=True)])


def test_masked_select():
    x, mask = draw(7), [torch.rand(n) < 0.6 for n in LENGTHS]
    expected = [s[keep] for s, keep in zip(x, mask, strict=True)]
    assert_same(jagged.masked_select(batch(x), batch(mask)), expected)


def test_split_by_tokens():
    x = draw(2)
    pieces = jagged.split_by_tokens(batch(x), 41)
    for piece, expected in zip(pieces, [x[:2], x[2:3], x[3:]], strict=True):
        assert_same(piece, expected)
