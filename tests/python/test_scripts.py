"""The comparison with PyTorch, and the run on a real model."""

import pytest
import torch

import compare
import minilm_attention
import report
import workloads
from ceilings import Ceilings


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
    monkeypatch.setattr(compare, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(compare, "TURN_SECONDS", 1e-9)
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
        Ceilings(workloads.BENCH),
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


def test_results_are_shares_of_the_ceilings():
    seconds = {"jagged": 2, "loop": 5, "one thread": 3.8, "float16": 1.25}
    result = report.Result("w", 2, 120e9, 8e9, fma_peak=80e9, read_bandwidth=20e9, seconds=seconds)
    table = " ".join(report.format_ceilings([result]).split())
    assert "| 60 | 80 | 75% | 4.0 | 20.0 | 20% | 1.90x | 1.60x | - |" in table


@pytest.mark.parametrize("wrong", [1.001, torch.nan])
def test_a_wrong_output_stops_the_comparison(wrong):
    with pytest.raises(SystemExit, match="differs"):
        compare.check("peer", torch.tensor([1, wrong]), torch.ones(2))


def test_minilm_layers_match_pytorch_on_real_text():
    texts = minilm_attention.language_reference()
    errors = minilm_attention.run(texts, threads=2)
    assert (len(texts), len(errors)) == (300, 6)
    assert all(error <= 1e-5 for error in errors)
