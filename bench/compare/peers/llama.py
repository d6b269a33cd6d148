"""Greedy generation by llama.cpp in Q8_0, through llama-cpp-python's bindings of its C API."""

import time
from pathlib import Path

import gguf  # type: ignore[import-not-found, unused-ignore]
import llama_cpp  # type: ignore[import-not-found, unused-ignore]
import numpy as np
from safetensors.torch import load_file
from transformers import AutoConfig

from peers.decoder import Lines

BATCH = 2048


def write_gguf(folder: Path, path: Path) -> None:
    """A Llama without its tokenizer."""
    config = AutoConfig.from_pretrained(folder)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, stored in load_file(folder / "model.safetensors").items():
        x = stored.float()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp turns neighbouring features, and transformers a head's two halves.
            x = x.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        kind = gguf.GGMLQuantizationType.Q8_0 if x.ndim == 2 else gguf.GGMLQuantizationType.F32
        own_name = f"{names[name.removesuffix('.weight')]}.weight"
        writer.add_tensor(own_name, gguf.quantize(x.numpy(), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCpp:
    def __init__(self, path: Path, threads: int) -> None:
        llama_cpp._logger.set_verbose(False)
        llama_cpp.llama_backend_init()
        settings = llama_cpp.llama_model_default_params()
        self.model = llama_cpp.llama_model_load_from_file(bytes(path), settings)
        vocabulary = llama_cpp.llama_model_get_vocab(self.model)
        self.vocabulary_size = llama_cpp.llama_vocab_n_tokens(vocabulary)
        self.batch = llama_cpp.llama_batch_init(BATCH, 0, 1)
        self.threads = threads

    def generate(
        self, prompts: Lines, new_tokens: int, *, flash: bool, unified: bool
    ) -> tuple[float, Lines]:
        """Allocating the cache is not timed."""
        settings = llama_cpp.llama_context_default_params()
        lengths = [len(ids) + new_tokens for ids in prompts]
        settings.n_ctx = sum(lengths) if unified else max(lengths) * len(prompts)
        settings.n_seq_max, settings.n_batch = len(prompts), BATCH
        settings.n_threads = settings.n_threads_batch = self.threads
        settings.flash_attn_type, settings.kv_unified = int(flash), unified
        context = llama_cpp.llama_init_from_model(self.model, settings)
        lines = [list(ids) for ids in prompts]
        seconds = 0.0
        for step in range(new_tokens):
            positions = [
                (i, position)
                for i, ids in enumerate(lines)
                for position in range(len(ids) - 1 if step else 0, len(ids))
            ]
            for first in range(0, len(positions), BATCH):
                seconds += self.decode(context, lines, positions[first : first + BATCH])
        llama_cpp.llama_free(context)
        return seconds, [ids[-new_tokens:] for ids in lines]

    def decode(self, context: int, lines: Lines, positions: list[tuple[int, int]]) -> float:
        """Adds a token to each line whose last is in `positions`. Python's loop is not timed."""
        batch, last = self.batch, {}
        batch.n_tokens = len(positions)
        for row, (i, position) in enumerate(positions):
            batch.token[row], batch.pos[row] = lines[i][position], position
            batch.n_seq_id[row], batch.seq_id[row][0] = 1, i
            batch.logits[row] = position == len(lines[i]) - 1
            if batch.logits[row]:
                last[row] = lines[i]
        start = time.perf_counter()
        if llama_cpp.llama_decode(context, batch) != 0:
            raise RuntimeError("llama_decode failed")
        llama_cpp.llama_synchronize(context)
        seconds = time.perf_counter() - start
        for row, ids in last.items():
            logits = llama_cpp.llama_get_logits_ith(context, row)
            ids.append(int(np.ctypeslib.as_array(logits, [self.vocabulary_size]).argmax()))
        return seconds
