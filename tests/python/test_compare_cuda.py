"""The GPU comparison's own logic, with the CPU standing in for graphs, events and kernels."""

import contextlib
import json
import os
import sys
import time
from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F

import compare_cuda
import cuda_tables
import gpu.bert
import gpu.contest
import gpu.peers
import gpu.report
import gpu.worker
import variants
from checking.programs import Comparison
from gpu.cases import Bert, Case, Decoder, Linear, MaxSim, Norm, RunOptions, Variants
from gpu.forms import Source
from gpu.report import FLASH, HOPPER, JAGGED, Result

pytestmark = pytest.mark.filterwarnings(
    "ignore:The PyTorch API of nested tensors", "ignore:This process .* is multi-threaded"
)

CARD = gpu.report.Card("NVIDIA card", "2.0", copy_bandwidth=1e9, product_rate=4)
LENGTHS = [5, 9, 2, 33]
PEERS = RunOptions(ours=False, rounds=2)


def workload(queries=LENGTHS, causal=True):
    return {
        "name": "tiny",
        "query_lengths": queries,
        "key_lengths": LENGTHS,
        "heads": 6,
        "kv_heads": 2,
        "head_dim": 8,
        "causal": causal,
        "flops": 1,
        "elements": 1000,
    }


def varlen(q, k, v, query_starts, key_starts, causal):
    outputs = []
    lengths = [starts.diff().tolist() for starts in (query_starts, key_starts, key_starts)]
    for sequence in zip(*map(torch.split, (q, k, v), lengths), strict=True):
        q, k, v = (x.transpose(0, 1).float() for x in sequence)
        outputs.append(F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True))
    return torch.cat(outputs, 1).transpose(0, 1).contiguous().to(sequence[0].dtype)


def varlen_gradients(cotangent, q, k, v, *arguments):
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False):
        return torch.autograd.functional.vjp(
            lambda *x: varlen(*x, *arguments), (q, k, v), cotangent
        )[1]


class Graph:
    """It replays FlashAttention's calls."""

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


class Kernels:
    """PyTorch checks each call against the real operator's schema before it comes here."""

    def __init__(self):
        self.deterministic_calls = []
        self.before_cudnn = lambda lse: 1

    def flash_attention_forward(self, q, k, v, query_starts, key_starts, *rest):
        arguments = (q, k, v, query_starts, key_starts, rest[3])
        output = varlen(*arguments)
        if Graph.capturing:
            Graph.capturing.nodes.append((output, arguments))
        return output, *(torch.empty(0) for _ in range(4))

    def flash_attention_backward(self, cotangent, q, k, v, output, lse, *rest):
        fills = torch.utils.deterministic.fill_uninitialized_memory
        self.deterministic_calls.append(torch.are_deterministic_algorithms_enabled() and not fills)
        return varlen_gradients(cotangent, q, k, v, *rest[:2], rest[5])

    def cudnn_attention_forward(self, q, k, v, bias, query_starts, key_starts, *rest):
        if Graph.capturing:
            raise RuntimeError("it synchronises")
        factor = self.before_cudnn(lse=rest[2])
        output = varlen(q, k, v, query_starts, key_starts, any(rest[4:5])) * factor
        others = [torch.empty(0) for _ in range(6)]
        return output, *others[:3], *rest[:2], *others[3:]

    def cudnn_attention_backward(self, cotangent, q, k, v, output, lse, seed, offset, bias, *rest):
        return varlen_gradients(cotangent, q, k, v, *rest[:2], rest[5])


@pytest.fixture
def kernels(monkeypatch):
    kernels = Kernels()
    for module in (gpu.peers, gpu.bert):
        monkeypatch.setattr(module, "sdpa_kernel", contextlib.nullcontext)
    with torch.library._scoped_library("aten", "IMPL") as library:
        for name in vars(Kernels):
            if "_attention_" in name:
                library.impl(f"_{name}", getattr(kernels, name), "CPU")
        yield kernels


@pytest.fixture
def worker(monkeypatch, kernels):
    generator = torch.Generator()
    monkeypatch.setattr(torch, "Generator", lambda device: generator)
    monkeypatch.setattr(gpu.contest, "side_stream", lambda: None)
    monkeypatch.setattr(gpu.contest, "gpu_seconds", lambda run, repeats: 1.0)
    monkeypatch.setattr(gpu.contest, "queued_seconds", lambda run: 2.0)
    for name, fake in {
        "CUDAGraph": Graph,
        "graph": Graph.capture,
        "stream": contextlib.nullcontext,
        "current_stream": lambda: None,
        "synchronize": lambda: None,
        "get_device_name": lambda: CARD.name,
        "get_device_capability": lambda: (8, 0),
        "get_device_properties": lambda index: SimpleNamespace(L2_cache_size=1000),
    }.items():
        monkeypatch.setattr(torch.cuda, name, fake)
    # A forked child would wait for OpenMP threads that it does not have.
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    worker = gpu.worker.Worker()
    yield worker
    worker.stop()
    torch.set_num_threads(threads)


TINY = [
    Case("attention", "causal", workload()),
    Case("attention", "decode", workload([1, 1, 1, 1])),
    Case("backward", "causal", workload()),
    Case("backward", "unmasked", workload(causal=False)),
    Case("norms", "layer", Norm(20, 24)),
    Case("norms", "residual", Norm(20, 24, residual=True)),
    Case("norms", "kept", Norm(3, 24, rms=True, residual=True, keeps_sum=True)),
    Case("linear", "gelu", Linear(20, 8, 12, "gelu")),
    Case("linear", "tanh", Linear(20, 8, 12, "gelu_tanh")),
    Case("linear", "bare", Linear(3, 8, 12, bias=False)),
    Case("bert", "tiny", Bert(LENGTHS, layers=2, heads=2, head_size=8, inner=24, vocabulary=50)),
    Case("decoder", "tiny", Decoder([1, 16, 17, 40], 2, 4, 2, 8, inner=24, vocabulary=50)),
]
TINY_VARIANTS = [
    # The longest passes the relative bias's last offset.
    *(Case("variants", x, Variants(x, [*LENGTHS, 140], 2, 16)) for x in variants.OPTIONS),
    Case("maxsim", "tiny", MaxSim(3, LENGTHS, query_length=4, size=8)),
]


@pytest.mark.parametrize("case", TINY + TINY_VARIANTS, ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("ours", [True, False], ids=["jagged", "peers"])
@torch.no_grad()
def test_every_form_computes_what_the_reference_does(case, dtype, ours, kernels):
    source = Source(torch.Generator().manual_seed(0), dtype, cache_bytes=0)
    problem = gpu.contest.PROBLEMS[case.group](case.shape, source)
    if dtype == torch.float32:
        # On the CPU, PyTorch's epilogue has the exact GELU.
        problem.tolerance = 1e-3 if case.name == "tanh" and not ours else 1e-5
    checked = 0
    for name, forms in problem.contestants.items():
        if (name in gpu.report.OURS) != ours or name.startswith((HOPPER, gpu.report.COMPILED)):
            continue
        # The CPU has no causal attention on nested tensors.
        if name == "torch.nested" and case.name == "causal":
            continue
        for variant in forms(problem.input_sets[-1]):
            variant.run()
            output = variant.unpack(variant.run())
            gpu.contest.check(output, problem)
            with pytest.raises(RuntimeError, match="wrong output"):
                gpu.contest.check(output * 1.1, problem)
            checked += 1
    assert checked > 0


@pytest.mark.parametrize("case", TINY_VARIANTS, ids=str)
@pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile")
@torch.no_grad()
def test_the_variants_compiled_peers_are_given_the_same_problem(case, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    source = Source(torch.Generator().manual_seed(0), torch.float32, cache_bytes=0)
    problem = gpu.contest.PROBLEMS[case.group](case.shape, source)
    problem.tolerance = 1e-5
    (name,) = (name for name in problem.contestants if name.startswith(gpu.report.COMPILED))
    assert (name == gpu.report.FLEX) == (case.group == "variants" and case.name != "pointwise")
    forms = list(problem.contestants[name](problem.input_sets[-1]))
    assert forms
    for variant in forms:
        gpu.contest.check(variant.unpack(variant.run()), problem)


def test_only_the_deterministic_peer_is_slowed_by_determinism(kernels):
    source = Source(torch.Generator(), torch.float32, cache_bytes=0)
    problem = gpu.contest.PROBLEMS["backward"](workload(), source)
    for name in (gpu.report.DETERMINISTIC, FLASH):
        (variant,) = problem.contestants[name](problem.input_sets[0])
        variant.run()
        assert not torch.are_deterministic_algorithms_enabled()
    assert kernels.deterministic_calls == [True, False]


@pytest.mark.parametrize("case", TINY[:2], ids=str)
def test_failing_peers_are_reported_and_the_rest_goes_on(case, worker, kernels, tmp_path):
    kernels.before_cudnn = lambda lse: 1.1 if lse else 1
    skipped = {}
    result = compare_cuda.compare(worker, case, PEERS, skipped)
    assert result.seconds["cuDNN"] == 2 * result.seconds[FLASH]
    assert "cuDNN (varlen)" in skipped
    assert not result.failures
    table = gpu.report.format_tables(CARD, [result])
    assert "cuDNN (varlen): timed eagerly as it cannot be captured: it synchronises" in table
    assert "cuDNN (varlen with log-sum-exp): wrong output" in table
    assert (f"{FLASH} (varlen, heads as rows): 333.333 ms" in table) == (case.name == "decode")
    gpu.report.draw_chart(CARD, [result], tmp_path / "chart.svg")
    assert case.name in (tmp_path / "chart.svg").read_text()


def fault():
    def synchronize():
        raise RuntimeError("an illegal memory access")

    torch.cuda.synchronize = synchronize
    synchronize()


@pytest.mark.parametrize(
    ("mishap", "reason", "lasts"),
    [
        (fault, "an illegal memory access", False),
        (partial(os._exit, 1), "it ended the process", False),
        (partial(time.sleep, 600), "it hung", True),
    ],
)
def test_a_form_that_spoils_the_worker_costs_only_itself(
    mishap, reason, lasts, worker, kernels, monkeypatch
):
    monkeypatch.setattr(gpu.worker, "PATIENCE", 5 if lasts else 100)
    kernels.before_cudnn = lambda lse: mishap() if lse else 1
    skipped = {}
    result = compare_cuda.compare(worker, TINY[0], PEERS, skipped)
    culprit = "cuDNN (varlen with log-sum-exp)"
    assert f"{culprit}: {reason}" in result.notes
    assert result.seconds[FLASH]
    assert result.seconds["cuDNN"]
    assert (culprit in skipped) == lasts


def test_a_replay_that_writes_nothing_is_caught(worker, monkeypatch):
    monkeypatch.setattr(Graph, "replay", lambda self: None)
    result = compare_cuda.compare(worker, TINY[0], RunOptions(rounds=1), {})
    assert (result.seconds[JAGGED], result.seconds[FLASH]) == (None, None)
    assert "unwritten" in result.notes[0]
    assert "unwritten" in result.failures[0]
    assert HOPPER not in result.seconds


def test_a_case_that_cannot_be_set_up_fails(worker):
    result = compare_cuda.compare(worker, Case("norms", "bad", Norm(-1, 8)), PEERS, {})
    assert result.failures[0].startswith("not finished: ")


def measure_card(announce):
    return CARD


def test_results_travel_from_the_comparison_to_the_tables(worker, monkeypatch, tmp_path, capsys):
    (tmp_path / "workloads.json").write_text(json.dumps([workload()]))
    monkeypatch.setattr(gpu.contest, "measure_card", measure_card)
    flags = ["--workloads", str(tmp_path / "workloads.json"), "--groups", "attention"]
    program = Comparison("python", tmp_path, *flags, "--peers-only")

    def output_of(main, command):
        monkeypatch.setattr(sys, "argv", list(map(str, command[1:])))
        main()
        return capsys.readouterr().out.splitlines()

    names = program.names(output_of(compare_cuda.main, program.listing))
    outcome = program.outcome(output_of(compare_cuda.main, program.command(names, tmp_path)))
    assert (outcome.name, outcome.verdict) == ("attention/tiny", "passed")

    summary = tmp_path / "summary.json"
    summary.write_text(json.dumps({"steps": [{"items": [vars(outcome)]}]}))
    table = " ".join(" ".join(output_of(cuda_tables.main, ["python", "tables", summary])).split())
    assert "| FlashAttention-2 | cuDNN |" in table
    assert "| 333.3333 | 666.6667 |" in table


@pytest.mark.parametrize(
    ("case", "seconds", "verdict"),
    [
        ("attention/sentences", {FLASH: 7.9, "cuDNN": 9}, "7.90x of 8.00x: missed"),
        ("attention/passages", {FLASH: 1.6, "cuDNN": 0.5}, "1.60x of 1.60x: met"),
        ("attention/skewed", {FLASH: None, "cuDNN": 9}, "not judged"),
        ("attention/decode", {}, "85.0% of 90.0%: missed"),
        ("norms/any", {}, "85.0% of 80.0%: met"),
        ("norms/rms_norm-8192-16-rows", {}, ""),
        ("backward/any", {FLASH: 0.5, gpu.report.DETERMINISTIC: 1.1}, "1.10x of 1.00x: met"),
        (
            "bert/sentences",
            {"PyTorch, padded": 3, "torch.compile, padded": 1.9},
            "1.90x of 2.00x: missed",
        ),
    ],
)
def test_targets_are_judged(case, seconds, verdict):
    result = Result(*case.split("/"), 1, 0.85e9, {JAGGED: 1, **seconds})
    row = gpu.report.format_group(CARD, [result]).splitlines()[-1]
    assert row.split("|")[-2].strip() == verdict


def test_both_kernels_get_a_row():
    result = Result("attention", "prompts", 2, 0.5e9, {JAGGED: 1, HOPPER: None, FLASH: 1.5})
    table = " ".join(gpu.report.format_group(CARD, [result]).split())
    assert "| portable | 1000.0000 | 0.0 | 50% | 50% | 1500.0000 | 1.50x |" in table
    assert "| Hopper | failed | - | - | - | 1500.0000 | - | not judged |" in table
