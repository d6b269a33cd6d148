"""The ONNX files that are compared, and the ways to run one."""

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from torch.utils.dlpack import from_dlpack
from transformers import AutoModel

import jagged
from contestants import Contestant
from peers.encoder import ONNX_MODEL, Forward, exported_and_fused, onnx_forward, sorted_by_length

EXPORTS = Path(__file__).parents[3] / "build/onnx"


@dataclass
class Model:
    name: str
    repository: str
    hidden_size: int
    # A workload is cut to so many, or a run of a large model would take minutes. 0 only imports it.
    tokens: int

    @property
    def is_published(self) -> bool:
        return self.repository == ONNX_MODEL


MODELS = {
    model.name: model
    for model in [
        Model("MiniLM", ONNX_MODEL, 384, sys.maxsize),
        Model("MPNet", "sentence-transformers/all-mpnet-base-v2", 768, 1000),
        Model("RoBERTa", "FacebookAI/roberta-base", 768, 1000),
        Model("BERT-base", "google-bert/bert-base-uncased", 768, 0),
    ]
}


class HiddenStates(torch.nn.Module):
    def __init__(self, repository: str) -> None:
        super().__init__()
        # ONNX Runtime's optimiser knows this form of attention best.
        self.model = AutoModel.from_pretrained(repository, attn_implementation="eager")

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        hidden: torch.Tensor = self.model(input_ids=input_ids, attention_mask=attention_mask)[0]
        return hidden


def model_file(model: Model) -> Path:
    if model.is_published:
        return Path(hf_hub_download(ONNX_MODEL, "onnx/model.onnx"))
    path = EXPORTS / f"{model.name}.onnx"
    if not path.exists():
        EXPORTS.mkdir(parents=True, exist_ok=True)
        names = ["input_ids", "attention_mask"]
        example = torch.full((2, 9), 1000), torch.ones(2, 9, dtype=torch.int64).tril(6)
        axes = {name: {0: "batch", 1: "sequence"} for name in names}
        module = HiddenStates(model.repository).eval()
        torch.onnx.export(module, example, path, input_names=names, dynamic_axes=axes, dynamo=False)
    return path


def imported(
    path: Path, texts: list[torch.Tensor], threads: int, weights: Literal["int8"] | None = None
) -> Contestant:
    model = jagged.load_onnx(path, weights=weights)
    context = jagged.Context(threads=threads)
    ids = jagged.from_sequences(list(texts))
    types = {"token_type_ids": jagged.zeros_like(ids)} if "token_type_ids" in model.inputs else {}

    def run() -> tuple[float, torch.Tensor]:
        with context:
            start = time.perf_counter()
            means = jagged.mean(model(input_ids=ids, **types)[model.outputs[0]], 1)
            seconds = time.perf_counter() - start
        return seconds, F.normalize(from_dlpack(means))

    return Contestant("jagged", run)


def openvino_forward(path: Path, threads: int) -> Forward:
    # Otherwise importing it reports to its makers.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino  # type: ignore[import-untyped]

    # Its default on a processor with bfloat16 is not float32.
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino.Core().compile_model(path, "CPU", settings)
    request = compiled.create_infer_request()
    names = [port.any_name for port in compiled.inputs]

    def forward(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        given = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        inputs = {name: given[name].numpy() for name in names}
        return torch.from_numpy(request.infer(inputs, share_inputs=True, share_outputs=True)[0])

    return forward


def peers_of(
    model: Model, path: Path, threads: int
) -> Callable[[list[torch.Tensor]], dict[str, list[Contestant]]]:
    graphs = {
        f"{name} graph, ": onnx_forward(graph, threads)
        for name, graph in exported_and_fused(path, model.hidden_size).items()
    }
    compiled = openvino_forward(path, threads)
    return lambda texts: {
        "ONNX Runtime": [
            x for name, run in graphs.items() for x in sorted_by_length(name, run, texts)
        ],
        "OpenVINO": sorted_by_length("", compiled, texts),
    }


IMPORT = """
import re, sys, time, jagged
kibibytes = lambda key: int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
before, start = kibibytes("VmRSS"), time.perf_counter()
model = jagged.load_onnx(sys.argv[1])
ids = jagged.position_ids(jagged.Ragged.from_lengths([8]))
model(**{name: ids * (name == "input_ids") for name in model.inputs if name != "attention_mask"})
print(time.perf_counter() - start, 1024 * (kibibytes("VmHWM") - before))
"""


def measure_import(path: Path) -> str:
    """In a process of its own, with the file in the page cache."""
    size = len(path.read_bytes())
    printed = subprocess.check_output([sys.executable, "-c", IMPORT, path], text=True)
    seconds, peak = map(float, printed.split())
    return f"{seconds:.2f} s, with a peak of {peak / size:.2f}x the file's {size / 1e6:.0f} MB"
