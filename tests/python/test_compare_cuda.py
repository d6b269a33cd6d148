"""The GPU comparison's own logic, with the CPU standing in for graphs, events and kernels."""

import contextlib
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

import compare_cuda
import cuda_contest
import cuda_peers
import cuda_report
import peers

CARD = cuda_report.Card("NVIDIA card", "2.0", copy_bandwidth=1e9, product_rate=4)


def workload(queries):
    return {
        "name": "decode",
        "query_lengths": queries,
        "key_lengths": [5, 9, 2, 30],
        "heads": 6,
        "kv_heads": 2,
        "head_dim": 8,
        "causal": True,
        "flops": 1,
        "elements": 1000,
    }


def varlen(q, k, v, query_starts, key_starts, causal):
    outputs = []
    lengths = [starts.diff().tolist() for starts in (query_starts, key_starts, key_starts)]
    for sequence in zip(*map(torch.split, (q, k, v), lengths), strict=True):
        heads = (x.transpose(0, 1) for x in sequence)
        output = F.scaled_dot_product_attention(*heads, is_causal=causal, enable_gqa=True)
        outputs.append(output.transpose(0, 1))
    return torch.cat(outputs)


class Graph:
    capturing = None

    def __init__(self):
        self.nodes = []

    def replay(self):
        for output, arguments in self.nodes:
            output.copy_(varlen(*arguments))

    @contextlib.contextmanager
    def capture(self, stream, capture_error_mode):
        Graph.capturing = self
        try:
            yield
        finally:
            Graph.capturing = None


def flash(q, k, v, query_starts, key_starts, max_q, max_k, dropout, causal, debug):
    arguments = (q, k, v, query_starts, key_starts, causal)
    output = varlen(*arguments)
    if Graph.capturing:
        Graph.capturing.nodes.append((output, arguments))
    return (output,)


def cudnn(q, k, v, bias, query_starts, key_starts, max_q, max_k, lse, dropout, causal, debug):
    """Wrong in one form, and not to be captured in the other."""
    if Graph.capturing:
        raise RuntimeError("it synchronises")
    return (varlen(q, k, v, query_starts, key_starts, causal) * (1.1 if lse else 1),)


@pytest.fixture
def worker(monkeypatch):
    generator = torch.Generator()
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", flash)
    monkeypatch.setattr(torch.ops.aten, "_cudnn_attention_forward", cudnn)
    monkeypatch.setattr(torch, "Generator", lambda device: generator)
    monkeypatch.setattr(cuda_contest, "side_stream", lambda: None)
    monkeypatch.setattr(cuda_contest, "gpu_seconds", lambda run, repeats: 1.0)
    monkeypatch.setattr(cuda_contest, "queued_seconds", lambda run: 2.0)
    for name, fake in {
        "CUDAGraph": Graph,
        "graph": Graph.capture,
        "stream": contextlib.nullcontext,
        "current_stream": lambda: None,
        "synchronize": lambda: None,
        "get_device_properties": lambda index: SimpleNamespace(L2_cache_size=1000),
    }.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    return SimpleNamespace(call=compare_cuda.in_worker, not_capturable={})


@pytest.mark.parametrize("queries", [[5, 9, 2, 30], [1, 1, 1, 1]])
def test_failing_peers_are_reported_and_the_rest_goes_on(queries, worker, tmp_path):
    names = ["cuDNN", "FlashAttention-2"]
    result = compare_cuda.compare(worker, workload(queries), names, rounds=2)
    assert list(result.seconds) == names
    assert result.seconds["cuDNN"] == 2 * result.seconds["FlashAttention-2"]
    assert "cuDNN (varlen)" in worker.not_capturable
    table = cuda_report.format_table(CARD, [result], names)
    assert "cuDNN (varlen), timed eagerly as it cannot be captured: it synchronises" in table
    assert "cuDNN (varlen with log-sum-exp): wrong output" in table
    assert ("FlashAttention-2 (varlen, heads as rows): 333.333 ms" in table) == (queries[0] == 1)
    cuda_report.draw_chart(CARD, [result], tmp_path / "chart.svg")
    assert "decode" in (tmp_path / "chart.svg").read_text()


def test_a_replay_that_writes_nothing_is_caught(worker, monkeypatch):
    monkeypatch.setattr(Graph, "replay", lambda self: None)
    result = compare_cuda.compare(worker, workload([5, 9, 2, 30]), ["FlashAttention-2"], rounds=1)
    assert not result.seconds
    assert "unwritten" in result.notes[0]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_torch_nested_takes_folded_heads(monkeypatch):
    monkeypatch.setattr(cuda_peers, "sdpa_kernel", contextlib.nullcontext)
    batch = peers.random_batch(workload([1, 1, 1, 1]), torch.Generator(), torch.float32)
    (variant,) = cuda_peers.PEER_FORMS["torch.nested"](batch)
    cuda_contest.check(variant.unpack(variant.run()), cuda_contest.reference(batch))


def test_targets_are_judged():
    results = [
        cuda_report.Result("sentences", 1, 1, {"jagged": 1, "FlashAttention-2": 1.9, "cuDNN": 1.5}),
        cuda_report.Result("decode", 1, 0.9e9, {"jagged": 1}),
    ]
    table = " ".join(cuda_report.format_table(CARD, results, ["jagged"]).split())
    assert "1.90x | 1.50x | 2.5x: missed" in table
    assert "25% | 1 | 90% | - | - | 80% of copy: met" in table
