"""The comparison with PyTorch, and the run on a real model."""

import pytest
import torch

import compare
import minilm_attention
import report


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
    result = compare.compare(workload, threads=1, rounds=1, chosen=report.PEERS, backward=backward)
    assert {"jagged", "loop", "buckets", "padded"} <= set(result.seconds)
    assert "tiny" in report.format_table([result])
    report.draw_chart([result], torch.__version__, tmp_path / "chart.svg")
    assert "tiny" in (tmp_path / "chart.svg").read_text()


@pytest.mark.parametrize("wrong", [1.001, torch.nan])
def test_a_wrong_output_stops_the_comparison(wrong):
    with pytest.raises(SystemExit, match="differs"):
        compare.check("peer", torch.tensor([1, wrong]), torch.ones(2))


def test_minilm_layers_match_pytorch_on_real_text():
    texts = minilm_attention.language_reference()
    errors = minilm_attention.run(texts, threads=2)
    assert (len(texts), len(errors)) == (300, 6)
    assert all(error <= 1e-5 for error in errors)
