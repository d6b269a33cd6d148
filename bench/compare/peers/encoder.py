"""The ways to run all-MiniLM-L6-v2 on a list of token ids, each at its best.

Sorting and padding happen outside the timed call, and results stay in each peer's own order.
"""

import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import onnxruntime  # type: ignore[import-untyped]
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from onnxruntime.transformers import optimizer  # type: ignore[import-untyped]
from safetensors.torch import load_file, save_file
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModel

from contestants import Contestant
from hub import MINILM, model_folder

ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
SUB_BATCH_SIZES = [1, 2, 4, 8, 16, 32, 64, 128]

# From padded ids and their mask, to the last hidden states.
Forward = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def random_ids(lengths: list[int]) -> list[torch.Tensor]:
    """Ids of ordinary tokens between [CLS] and [SEP], cut at the model's limit."""
    generator = torch.Generator().manual_seed(0)
    texts = []
    for length in lengths:
        ids = torch.randint(1000, 30000, (min(max(length, 2), MAX_TOKENS),), generator=generator)
        ids[0], ids[-1] = 101, 102
        texts.append(ids)
    return texts


def in_batches(
    name: str, forward: Forward, texts: list[torch.Tensor], groups: list[torch.Tensor]
) -> Contestant:
    """Each group lists the texts of one padded batch."""
    batches = []
    for group in groups:
        ids = pad_sequence([texts[i] for i in group], batch_first=True)
        mask = pad_sequence([torch.ones_like(texts[i]) for i in group], batch_first=True)
        batches.append((ids, mask, (mask / mask.sum(1, keepdim=True))[:, None].numpy()))
    inverse_order = torch.cat(groups).argsort()

    def run() -> tuple[float, torch.Tensor]:
        start = time.perf_counter()
        # NumPy pools, since PyTorch's threads would compete with ONNX Runtime's.
        means = [weights @ forward(ids, mask).numpy() for ids, mask, weights in batches]
        seconds = time.perf_counter() - start
        vectors = F.normalize(torch.cat([torch.from_numpy(m[:, 0]) for m in means]))
        return seconds, vectors[inverse_order]

    return Contestant(name, run)


def sorted_by_length(name: str, forward: Forward, texts: list[torch.Tensor]) -> list[Contestant]:
    order = torch.tensor([len(text) for text in texts]).argsort(stable=True)
    return [
        in_batches(f"{name}sub-batches of {size}", forward, texts, list(order.split(size)))
        for size in SUB_BATCH_SIZES
        if size < 2 * len(texts)
    ]


def fuse(path: Path, hidden_size: int = 384) -> optimizer.BertOnnxModel:
    """ONNX Runtime's fusions for a BERT of 12 heads, by default of MiniLM's width."""
    return optimizer.optimize_model(
        str(path), "bert", num_heads=12, hidden_size=hidden_size, opt_level=0
    )


def exported_and_fused(path: Path, hidden_size: int = 384) -> dict[str, bytes]:
    fused = fuse(path, hidden_size).model.SerializeToString()
    return {"exported": path.read_bytes(), "fused": fused}


def onnx_session(graph: bytes, threads: int) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def onnx_forward(graph: bytes, threads: int) -> Forward:
    session = onnx_session(graph, threads)
    has_types = len(session.get_inputs()) > 2

    def forward(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        inputs = {"input_ids": ids.numpy(), "attention_mask": mask.numpy()}
        if has_types:
            inputs["token_type_ids"] = 0 * inputs["input_ids"]
        return torch.from_numpy(session.run(None, inputs)[0])

    return forward


class EncoderPeers:
    def __init__(self, threads: int) -> None:
        graphs = exported_and_fused(Path(hf_hub_download(ONNX_MODEL, "onnx/model.onnx")))
        self.graphs = {name: onnx_forward(graph, threads) for name, graph in graphs.items()}
        torch.set_num_threads(threads)
        self.model = AutoModel.from_pretrained(model_folder(MINILM)).eval()

    @torch.inference_mode()
    def transformers(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        hidden: torch.Tensor = self.model(input_ids=ids, attention_mask=mask).last_hidden_state
        return hidden

    def variants(self, texts: list[torch.Tensor]) -> dict[str, list[Contestant]]:
        whole = [torch.arange(len(texts))]
        return {
            "ONNX Runtime": [
                variant
                for name, forward in self.graphs.items()
                for variant in sorted_by_length(f"{name} graph, ", forward, texts)
            ],
            "transformers, sorted": sorted_by_length("", self.transformers, texts),
            "transformers, padded": [in_batches("one batch", self.transformers, texts, whole)],
        }


def ours(
    timer: Path, texts: list[torch.Tensor], threads: int, scratch: Path, weights: str = "float32"
) -> AbstractContextManager[Contestant]:
    return timed_by(timer, model_folder(MINILM), {"ids": texts}, threads, scratch, weights)


@contextmanager
def timed_by(
    timer: Path,
    model: Path,
    inputs: dict[str, list[torch.Tensor]],
    threads: int,
    scratch: Path,
    weights: str = "float32",
) -> Iterator[Contestant]:
    """The C++ model, in a process that sleeps between its turns."""
    ids, output = scratch / "ids.safetensors", scratch / "results.safetensors"
    lengths = torch.tensor(list(map(len, inputs["ids"])))
    save_file({name: torch.cat(rows) for name, rows in inputs.items()} | {"lengths": lengths}, ids)
    command = list(map(str, [timer, model, ids, output, threads, weights]))
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def run() -> tuple[float, torch.Tensor]:
            assert process.stdin
            assert process.stdout
            process.stdin.write(b"\n")
            process.stdin.flush()
            seconds = process.stdout.readline()
            if not seconds:
                raise RuntimeError(f"{timer} stopped")
            return float(seconds), load_file(output)["results"]

        yield Contestant("jagged", run)
