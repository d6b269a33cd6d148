"""Views, padding and contexts, as Python spells them."""

import json
import subprocess
import sys
import threading
from importlib.resources import files
from pathlib import Path

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

import jagged

SEQUENCES = [torch.arange(n * 6.0).reshape(n, 1, 6) + 100 * n for n in (3, 0, 2)]


def lists(x):
    return [sequence.tolist() for sequence in x]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda x: jagged.transpose(x, -1, -2), lambda x: x.transpose(-1, -2)),
        (lambda x: jagged.flatten(x, -2), lambda x: x.flatten(-2)),
        (lambda x: jagged.unflatten(x, -1, [2, -1]), lambda x: x.unflatten(-1, (2, 3))),
        (lambda x: jagged.squeeze(x, -2), lambda x: x.squeeze(-2)),
        (lambda x: jagged.unsqueeze(x, -1), lambda x: x.unsqueeze(-1)),
        (lambda x: jagged.select(x, -1, 4), lambda x: x[..., 4]),
        (lambda x: jagged.slice(x, -1, 1, step=2), lambda x: x[..., 1::2]),
        (lambda x: jagged.slice(x, -3, stop=-1), lambda x: x[:-1]),
        (lambda x: jagged.split(x, 4, -1)[1], lambda x: x[..., 4:]),
        (lambda x: jagged.split_with_sizes(x, [1, 5], -1)[0], lambda x: x[..., :1]),
        (lambda x: jagged.expand(x, [*x.shape[:-2], 2, -1]), lambda x: x.expand(-1, 2, -1)),
        (lambda x: jagged.view(x, [*x.shape[:-2], 3, 2]), lambda x: x.view(len(x), 3, 2)),
        (lambda x: jagged.reshape(x, [*x.shape[:-2], 6]), lambda x: x.reshape(len(x), 6)),
        (
            lambda x: jagged.contiguous(jagged.permute(x, [*range(x.dim() - 3), -1, -3, -2])),
            lambda x: x.permute(2, 0, 1),
        ),
    ],
)
def test_views_match_pytorch_on_dense_and_jagged(ours, theirs):
    expected = lists(map(theirs, SEQUENCES))
    assert lists(ours(jagged.from_sequences(SEQUENCES))) == expected
    assert lists(map(ours, SEQUENCES)) == expected


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_matches_pytorch(side):
    x = jagged.from_sequences(SEQUENCES)
    padded = pad_sequence(SEQUENCES, batch_first=True, padding_value=-1, padding_side=side)
    mask = padded[:, :, 0, 0] >= 0
    assert jagged.to_padded(x, pad_value=-1, side=side).tolist() == padded.tolist()
    assert jagged.padding_mask(x.ragged(), side=side).tolist() == mask.tolist()
    for back in (
        jagged.from_padded(padded, [3, 0, 2], side=side),
        jagged.from_padded(padded, x.ragged(), side=side),
        jagged.from_padded_mask(padded, mask.long()),
        jagged.narrow(padded, mask.long().argmax(1), mask.sum(1)),
    ):
        assert back.shape == x.shape
        assert lists(back) == lists(SEQUENCES)


def test_a_batch_is_a_python_sequence():
    x = jagged.from_sequences(SEQUENCES)
    assert (len(x), x.min_seqlen(), x.max_seqlen()) == (3, 0, 3)
    assert lists(x[1:]) == lists(SEQUENCES[1:])
    assert (
        len({x.nested_int(), x.shape[1], jagged.Ragged.from_lengths((3, 0, 2)).nested_int()}) == 1
    )
    assert repr(x).startswith(f"f32[3, {x.nested_int()}, 1, 6] with lengths [3, 0, 2]")
    with pytest.raises(IndexError, match="out of range"):
        x[3]


def test_errors_are_jagged_errors_and_value_errors():
    x = jagged.from_sequences(SEQUENCES)
    with pytest.raises(jagged.Error, match="set truncate"):
        jagged.to_padded(x, length=2)
    with pytest.raises(ValueError, match="side must be 'right' or 'left', not 'up'"):
        jagged.to_padded(x, side="up")
    with pytest.raises(jagged.OutOfMemory, match="empty: cannot allocate"):
        jagged.empty([2**55])


def test_a_context_applies_inside_its_block():
    with jagged.Context(threads=2) as context:
        jagged.zeros([4])
    jagged.zeros([4])
    assert (context.threads(), context.counters().kernel_launches) == (2, 1)


def test_attention_releases_the_gil():
    x = jagged.from_dense(torch.randn(1, 4000, 1, 64))
    context = jagged.Context()

    def attend():
        with context:
            jagged.scaled_dot_product_attention(x, x, x)

    # The result is freed before the call's statement ends, and threads never switch unasked, so
    # this thread can see memory in use only while the other is inside the call.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        worker = threading.Thread(target=attend)
        worker.start()
        in_use = 0
        while worker.is_alive() and not in_use:
            in_use = context.counters().bytes_in_use
            worker.join(0.001)
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert in_use > 0


def test_the_interpreter_exits_cleanly_in_the_middle_of_calls():
    script = """
import threading, time, jagged
x = jagged.from_dense(jagged.zeros([1, 64, 1, 64]))
def forever():
    while True:
        jagged.scaled_dot_product_attention(x, x, x)
threading.Thread(target=forever, daemon=True).start()
jagged.Context(threads=2).__enter__()
time.sleep(0.1)
"""
    assert (
        subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).returncode
        == 0
    )


def test_a_context_writes_a_profile(tmp_path):
    with jagged.Context() as context:
        context.start_profile()
        jagged.exp(torch.ones(3))
        context.stop_profile()
    context.write_profile(tmp_path / "profile.json")
    events = json.loads((tmp_path / "profile.json").read_text())["traceEvents"]
    assert [event["name"] for event in events if event["ph"] == "X"] == ["exp"]


def test_the_manuals_example_runs():
    page = (Path(__file__).parents[2] / "docs/reference/python.md").read_text()
    names = {}
    exec(page.split("```python")[1].split("```")[0], names)
    assert torch.equal(names["padded"][1, 0], names["values"][3])


def test_the_package_ships_stubs_for_every_name():
    stubs = (files("jagged") / "_core.pyi").read_text()
    compiled = {name for name in dir(jagged._core) if not name.startswith("_")}
    assert compiled <= set(dir(jagged))
    assert all(f"def {name}(" in stubs or f"class {name}" in stubs for name in compiled)


def test_a_star_import_leaves_pytorch_alone():
    names = {}
    exec("import jagged.torch, torch; from jagged import *", names)
    assert (names["torch"], names["vmap"]) == (torch, jagged.vmap)
