"""The comparisons with PyTorch, and the examples in Python."""

import re

import pytest
import torch

import compare
import compare_variants
import hstu
import minilm_attention
import report
import timing
import workloads
from ceilings import Ceilings
from contestants import check_output


@pytest.mark.parametrize(
    ("queries", "causal"),
    [
        ([5, 9, 0, 9, 30], False),
        ([5, 9, 0, 9, 30], True),
        ([1, 1, 0, 1, 1], True),
        ([3, 3, 0, 3, 3], True),
    ],
)
@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_every_peer_computes_what_jagged_does(queries, causal, backward, monkeypatch, tmp_path):
    monkeypatch.setattr(timing, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(timing, "TURN_SECONDS", 1e-9)
    workload = {
        "name": "tiny",
        "query_lengths": queries,
        "key_lengths": [5, 9, 0, 9, 30],
        "heads": 4,
        "kv_heads": 2,
        "head_dim": 8,
        "causal": causal,
        "flops": 1,
        "elements": 1,
    }
    result = compare.compare(
        workload,
        Ceilings(workloads.BUILD / workloads.BENCH),
        threads=2,
        rounds=1,
        chosen=report.PEERS,
        backward=backward,
    )
    assert {"jagged", "loop", "buckets", "padded", "one thread"} <= set(result.seconds)
    assert ({"float16", "bfloat16"} <= set(result.seconds)) != backward
    assert result.fma_peak > 0
    assert result.read_bandwidth > 0
    assert "tiny" in report.format_table([result])
    report.draw_chart([result], torch.__version__, tmp_path / "chart.svg")
    assert "tiny" in (tmp_path / "chart.svg").read_text()


@pytest.mark.parametrize("name", compare_variants.WORKS)
@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
@torch.no_grad()
def test_every_peer_of_a_variant_computes_what_jagged_does(name, monkeypatch):
    monkeypatch.setattr(timing, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(timing, "TURN_SECONDS", 1e-9)
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    torch.manual_seed(0)
    make, _ = compare_variants.WORKS[name]
    work = make([35, 40, 140, 40, 33, 36, 70, 34, 50], compiled=True)
    rows = compare_variants.compare(name, work, rounds=1)
    assert [row.rival for row in rows] == list(work.rivals)
    for row in rows:
        if row.rival == "maxsim-cpu":
            pytest.importorskip("maxsim_cpu")
        assert row.peer_seconds.keys() == work.rivals[row.rival].peers.keys(), row.notes


@pytest.mark.parametrize(
    ("peer_seconds", "ending"),
    [
        ({"loop": 0.009, "padded": 0.0058}, "| padded | 5.80 | 2.90x | 3.00x: missed |"),
        ({"loop": 0.0061}, "| loop | 6.10 | 3.05x | 3.00x: met |"),
        ({}, "| - | - | - | not judged |"),
    ],
)
def test_a_variant_is_judged_against_the_fastest_peer(peer_seconds, ending):
    row = compare_variants.Row("maxsim", 1e8, 0.002, "PyTorch", 3, peer_seconds)
    table = " ".join(compare_variants.format_table([row]).split())
    assert f"| maxsim | 2.00 | 50 | PyTorch {ending}" in table


def test_lengths_follow_their_distributions(monkeypatch):
    monkeypatch.setattr("sys.argv", ["compare", "--only", "passages"])
    _, (passages,) = workloads.parse(workloads.make_parser(None), "cpu")
    assert sorted(workloads.lengths_of("passages", 32)) == sorted(passages["key_lengths"])
    histories = sorted(workloads.histories())
    assert (len(histories), histories[0], histories[-1]) == (64, 20, 2700)
    assert histories[32] < 250


def test_results_are_shares_of_the_ceilings():
    seconds = {"jagged": 2, "loop": 5, "one thread": 3.8, "float16": 1.25}
    result = report.Result("w", 2, 120e9, 8e9, fma_peak=80e9, read_bandwidth=20e9, seconds=seconds)
    table = " ".join(report.format_ceilings([result]).split())
    assert "| 60 | 80 | 75% | 4.0 | 20.0 | 20% | 1.90x | 1.60x | - |" in table


@pytest.mark.parametrize("wrong", [1.001, torch.nan])
def test_a_wrong_output_stops_the_comparison(wrong):
    with pytest.raises(SystemExit, match="differs"):
        check_output("peer", torch.tensor([1, wrong]), torch.ones(2))


def test_minilm_layers_match_pytorch_on_real_text():
    texts = minilm_attention.language_reference()
    errors = minilm_attention.run(texts, threads=2)
    assert (len(texts), len(errors)) == (300, 6)
    assert all(error <= 1e-5 for error in errors)


def test_hstu_matches_pytorch_and_learns_with_one_trace(capsys):
    hstu.main()
    printed = capsys.readouterr().out
    assert float(re.search(r"from PyTorch: (.*)", printed)[1]) < 1e-5
    # Without its history, a user's clicks cannot be told better than 0.56.
    assert float(re.findall(r"loss (.*)", printed)[-1]) < 0.2
    assert printed.endswith("Traces for 150 batches: 1\n")
