"""The encoder against sentence-transformers and transformers, on real models."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from encoder_support import assert_matches_sentence_transformers, embed
from model_support import BUILD, MINILM, RERANKER, TEXTS, download, edit, run, write_lines
from safetensors.torch import load_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoModel, AutoTokenizer

import compare_encoder
from contestants import Contestant, checked_turn
from minilm_attention import language_reference
from peers.encoder import EncoderPeers


@pytest.mark.parametrize(
    ("name", "step"),
    [
        (MINILM, 3),
        ("sentence-transformers/all-mpnet-base-v2", 30),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 10),
    ],
)
def test_a_published_model_matches_sentence_transformers(name, step, tmp_path):
    texts = TEXTS + language_reference()[::step]
    assert_matches_sentence_transformers(download(name), texts, tmp_path)


def assert_near_float32(vectors, texts, tmp_path):
    exact = embed(download(MINILM), texts, tmp_path)
    assert not torch.equal(vectors, exact)
    assert torch.cosine_similarity(vectors, exact).min() >= 0.999


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_minilm_keeps_its_directions_in_16_bits(dtype, tmp_path):
    texts = TEXTS + language_reference()[::10]
    assert_near_float32(embed(download(MINILM), texts, tmp_path, "--dtype", dtype), texts, tmp_path)


def test_minilm_keeps_its_directions_on_the_emulated_gpu(tmp_path):
    build = Path(__file__).parents[2] / "build/sanitize"
    program = build / "tools/jagged-embed"
    if not program.exists() or not (build / "tests/emulator").exists():
        pytest.skip("needs the emulator's programs, from `make sanitize`")
    texts = TEXTS[:5] + [text for text in language_reference() if len(text) < 200][::25]
    vectors = embed(download(MINILM), texts, tmp_path, "--device", "cuda", program=program)
    assert_near_float32(vectors, texts, tmp_path)


def test_a_text_has_the_same_bits_in_any_company(tmp_path):
    texts = language_reference()[::10]
    together = embed(download(MINILM), texts, tmp_path, "--threads", 3)
    apart = embed(download(MINILM), texts[::-3], tmp_path, "--threads", 1)
    assert torch.equal(together.flip(0)[::3], apart)


@pytest.mark.parametrize(
    "files",
    [
        {"1_Pooling/config.json": {"embedding_dimension": 384, "pooling_mode": "max"}},
        {"1_Pooling/config.json": {"embedding_dimension": 384, "pooling_mode_cls_token": True}},
        {
            "sentence_bert_config.json": {"do_lower_case": True},
            "tokenizer_config.json": {"do_lower_case": False, "model_max_length": 40},
        },
        {"sentence_bert_config.json": {}, "sentence_distilbert_config.json": {"max_seq_length": 9}},
    ],
    ids=["max", "cls", "lower-case-and-limit", "older-name"],
)
def test_the_folders_recipe_applies(files, tmp_path):
    folder = shutil.copytree(download(MINILM), tmp_path / "model")
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    assert_matches_sentence_transformers(folder, TEXTS, tmp_path)


@pytest.mark.parametrize("lower_case", [False, True])
def test_a_folder_as_sentence_transformers_saves_it(lower_case, tmp_path):
    folder = shutil.copytree(download(MINILM), tmp_path / "published")
    edit(folder / "sentence_bert_config.json", {"do_lower_case": lower_case})
    SentenceTransformer(str(folder), device="cpu").save(str(tmp_path / "model"))
    assert_matches_sentence_transformers(tmp_path / "model", TEXTS, tmp_path)


def test_absent_keys_have_the_defaults_of_transformers(tmp_path):
    folder = shutil.copytree(download(MINILM), tmp_path / "model")
    keys = ["type_vocab_size", "vocab_size", "max_position_embeddings", "num_attention_heads"]
    edit(folder / "config.json", dict.fromkeys(keys, ...))
    assert_matches_sentence_transformers(folder, TEXTS[:5], tmp_path)


def test_a_cross_encoder_is_refused_as_published_and_as_saved_again(tmp_path):
    published = download(RERANKER)
    CrossEncoder(str(published), device="cpu").save(str(tmp_path / "model"))
    for folder in (published, tmp_path / "model"):
        with pytest.raises(RuntimeError, match="gives scores or labels"):
            embed(folder, TEXTS, tmp_path)


def test_a_sharded_folder_of_transformers_alone(tmp_path):
    folder = tmp_path / "model"
    AutoModel.from_pretrained(download(MINILM)).save_pretrained(folder, max_shard_size="20MB")
    AutoTokenizer.from_pretrained(download(MINILM)).save_pretrained(folder)
    assert not (folder / "model.safetensors").exists()
    assert_matches_sentence_transformers(folder, TEXTS, tmp_path)


def test_hidden_states_match_transformers_on_bert_base(tmp_path):
    folder, output = download("google-bert/bert-base-uncased"), tmp_path / "out.safetensors"
    run(
        "jagged-encoder-probe", "hidden", folder, write_lines(tmp_path / "texts.txt", TEXTS), output
    )

    tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder)
    with torch.inference_mode():
        inputs = (tokenizer(text, truncation=True, return_tensors="pt") for text in TEXTS)
        expected = torch.cat([model(**ids).last_hidden_state[0] for ids in inputs])
    torch.testing.assert_close(load_file(output)["hidden"], expected, rtol=1e-4, atol=1e-4)


def test_every_peer_computes_what_the_encoder_does():
    peers, timer = EncoderPeers(threads=1), BUILD / "bench/jagged-encoder-timer"
    result = compare_encoder.compare("tiny", [9, 0, 30], peers, timer, threads=1, rounds=1)
    assert result.tokens == 41
    assert len(result.seconds) == 4
    assert "ONNX Runtime" in compare_encoder.format_table([result])


@pytest.mark.parametrize("wrong", [1.001, torch.nan])
def test_a_wrong_vector_stops_the_comparison(wrong):
    peer = Contestant("peer", lambda: (1.0, torch.tensor([1, wrong])))
    with pytest.raises(SystemExit, match="differs"):
        checked_turn(peer, torch.ones(2))
