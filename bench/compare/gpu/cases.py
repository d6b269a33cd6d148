"""What the comparison on a GPU runs. Listing it needs no PyTorch, which is slow to import."""

from dataclasses import dataclass
from typing import Any

from workloads import Workload, histories, lengths_of

GROUPS = ["attention", "backward", "norms", "linear", "bert", "decoder", "variants", "maxsim"]


@dataclass
class Norm:
    rows: int
    width: int
    rms: bool = False
    # Whether it normalises a sum, and whether that sum is a result too.
    residual: bool = False
    keeps_sum: bool = False


@dataclass
class Linear:
    rows: int
    inputs: int
    outputs: int
    activation: str = "none"
    bias: bool = True


@dataclass
class Bert:
    """By default BERT-base."""

    lengths: list[int]
    layers: int = 12
    heads: int = 12
    head_size: int = 64
    inner: int = 3072
    vocabulary: int = 30522


@dataclass
class Decoder:
    """By default Llama 3.2 1B. The lengths count each sequence's new token."""

    lengths: list[int]
    layers: int = 16
    heads: int = 32
    kv_heads: int = 8
    head_size: int = 64
    inner: int = 8192
    vocabulary: int = 128256


@dataclass
class Variants:
    """Self-attention with one of the options that `variants.OPTIONS` names."""

    option: str
    lengths: list[int]
    heads: int = 12
    head_size: int = 64


@dataclass
class MaxSim:
    queries: int
    document_lengths: list[int]
    query_length: int = 32
    size: int = 128


@dataclass
class Case:
    group: str
    name: str
    # A workload, or the class above that the group is named after.
    shape: Any

    def __str__(self) -> str:
        return f"{self.group}/{self.name}"


@dataclass
class RunOptions:
    """Who takes part, and for how many turns."""

    ours: bool = True
    # The starts of their names; None for all.
    peers: list[str] | None = None
    compiled: bool = False
    rounds: int = 11


LAYERS = [
    Case("norms", "layer_norm-768", Norm(65536, 768)),
    Case("norms", "layer_norm-768-residual", Norm(65536, 768, residual=True)),
    Case("norms", "rms_norm-4096", Norm(16384, 4096, rms=True)),
    Case("norms", "rms_norm-4096-residual-kept", Norm(16384, 4096, True, True, keeps_sum=True)),
    Case("norms", "rms_norm-8192-16-rows", Norm(16, 8192, rms=True)),
    Case("linear", "768-2304", Linear(16384, 768, 2304)),
    Case("linear", "768-3072-gelu", Linear(16384, 768, 3072, "gelu")),
    Case("linear", "768-3072-gelu_tanh", Linear(16384, 768, 3072, "gelu_tanh")),
    Case("linear", "3072-768", Linear(16384, 3072, 768)),
    Case("linear", "4096-14336-64-rows", Linear(64, 4096, 14336, bias=False)),
]

PASSAGES = lengths_of("passages", 128)
VARIANTS = [
    *(
        Case("variants", option, Variants(option, PASSAGES))
        for option in ("key_ranges", "relative_bias", "bias", "shared_prefix")
    ),
    Case("variants", "pointwise", Variants("pointwise", histories(), heads=4)),
    Case("maxsim", "1-query", MaxSim(1, lengths_of("passages", 1000))),
    Case("maxsim", "32-queries", MaxSim(32, lengths_of("passages", 1000))),
]


def all_cases(workloads: list[Workload]) -> list[Case]:
    cases = [Case("attention", w["name"], w) for w in workloads]
    cases += [
        Case("backward", w["name"], w) for w in workloads if w["query_lengths"] == w["key_lengths"]
    ]
    cases += LAYERS + VARIANTS
    # The lengths are in random order, so the first few are a fair sample.
    for workload in workloads:
        name, lengths = workload["name"], workload["key_lengths"]
        if name == "sentences":
            cases.append(Case("bert", name, Bert(lengths[:512])))
        elif name == "passages":
            cases.append(Case("bert", name, Bert([min(n, 512) for n in lengths[:64]])))
        elif name == "decode":
            cases.append(Case("decoder", name, Decoder(lengths[:64])))
    return cases
