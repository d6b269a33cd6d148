"""Times taking in an Arrow column of lists, beside Awkward Array and PyTorch's nested tensors.

jagged checks every offset, and finds the shortest and the longest list. Awkward Array does neither
unless asked, so it is timed both ways.
"""

import argparse
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator

import awkward as ak
import numpy as np
import pyarrow as pa
import torch

import jagged
from report import markdown
from workloads import positive_int

TARGET_MS = 5
# Takes a column in, and gives a function that reads its lengths back, outside the timing.
Importer = Callable[[pa.Array], Callable[[], object]]


def columns(rows: int) -> Iterator[tuple[str, pa.Array]]:
    random = np.random.default_rng(0)
    lengths = random.integers(0, 17, rows + 1)
    offsets = np.concatenate([[0], lengths.cumsum()])
    values = random.standard_normal(offsets[-1], np.float32)
    longer = pa.ListArray.from_arrays(offsets.astype(np.int32), values)
    yield "list", longer[:rows]
    yield "large list", pa.LargeListArray.from_arrays(offsets, values)[:rows]
    yield "list, sliced", longer[1:]
    nulls = pa.array(lengths == 0)
    yield "list, 6% null", pa.ListArray.from_arrays(longer.offsets, values, mask=nulls)[:rows]
    yield "list view", pa.ListViewArray.from_arrays(offsets[:rows], lengths[:rows], values)


def with_jagged(column: pa.Array) -> Callable[[], object]:
    x = jagged.from_arrow(column, null_lists_as_empty=True)
    assert isinstance(x, jagged.JaggedTensor)
    return x.lengths


def with_awkward(column: pa.Array) -> Callable[[], object]:
    x = ak.from_arrow(column)
    return lambda: ak.fill_none(ak.num(x), 0)


def with_awkward_checked(column: pa.Array) -> Callable[[], object]:
    x = ak.from_arrow(column)
    ak.validity_error(x, exception=True)
    return lambda: ak.fill_none(ak.num(x), 0)


def with_torch(column: pa.Array) -> Callable[[], object]:
    column.validate(full=True)
    offsets = torch.from_numpy(column.offsets.to_numpy()).long()
    shortest, longest = (int(length) for length in offsets.diff().aminmax())
    values = torch.from_numpy(column.values.to_numpy())
    x = torch.nested.nested_tensor_from_jagged(
        values, offsets, min_seqlen=shortest, max_seqlen=longest
    )
    return lambda: x.offsets().diff()  # type: ignore[attr-defined]


IMPORTERS: dict[str, Importer] = {
    "jagged": with_jagged,
    "Awkward, checked": with_awkward_checked,
    "Awkward, unchecked": with_awkward,
    "pyarrow and torch.nested, checked": with_torch,
}


def milliseconds(name: str, column: pa.Array, calls: int) -> float:
    """The median of one call, with the freeing of its result."""
    expected = column.value_lengths().fill_null(0).to_numpy()
    if not np.array_equal(np.asarray(IMPORTERS[name](column)()), expected):
        sys.exit(f"{name} has other lengths than pyarrow, so the times would mean nothing")
    times = []
    for _ in range(calls):
        start = time.perf_counter()
        IMPORTERS[name](column)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=positive_int, default=1_000_000)
    parser.add_argument("--calls", type=positive_int, default=51, help="for each contestant")
    options = parser.parse_args()

    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    torch.set_num_threads(1)
    print(f"{options.rows} lists of 0 to 16 float32, one thread, times in ms")
    print(f"The target is {TARGET_MS} ms for a million.\n")
    rows = [["Column", *IMPORTERS]]
    with jagged.Context(threads=1):
        for kind, column in columns(options.rows):
            # Neither peer reads list views.
            names = ["jagged"] if pa.types.is_list_view(column.type) else IMPORTERS
            cells = dict.fromkeys(IMPORTERS, "-")
            cells |= {name: f"{milliseconds(name, column, options.calls):.2f}" for name in names}
            rows.append([kind, *cells.values()])
    print(markdown(rows, left=(0,)))


if __name__ == "__main__":
    main()
