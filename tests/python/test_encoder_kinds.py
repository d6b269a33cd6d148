"""Each kind of encoder and module against sentence-transformers, on small random models."""

from functools import partial

import pytest
import torch
import transformers
from encoder_support import (
    assert_matches_sentence_transformers,
    assert_ranks_as_cross_encoder,
    embed,
)
from model_support import MINILM, RERANKER, TEXTS, download, edit
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from minilm_attention import language_reference

SIZES = {"hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2}
# The models whose tokenizers and other settings they take.
KINDS = {
    "bert": MINILM,
    "distilbert": "distilbert/distilbert-base-uncased",
    "roberta": "FacebookAI/roberta-base",
    "xlm-roberta": "FacebookAI/xlm-roberta-base",
    "camembert": "FacebookAI/roberta-base",
    "mpnet": "sentence-transformers/all-mpnet-base-v2",
    "modernbert": "answerdotai/ModernBERT-base",
}
QUERY = "What does a résumé <pad> say?"


def save_random(kind, auto_class, folder):
    published = download(KINDS[kind], weights=False)
    config = transformers.AutoConfig.from_pretrained(published)
    if kind == "camembert":
        config = transformers.CamembertConfig(**config.to_diff_dict() | {"model_type": kind})
    inner = "hidden_dim" if kind == "distilbert" else "intermediate_size"
    config.update(SIZES | {inner: 48, "num_labels": 1, "initializer_range": 0.2})
    if kind == "modernbert":
        config.layer_types = config.layer_types[:2]
    torch.manual_seed(0)
    model = auto_class.from_config(config).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(published).save_pretrained(folder)
    return model


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "modernbert"])
def test_each_relative_of_bert_embeds_and_reranks(kind, tmp_path):
    folder = tmp_path / "model"
    save_random(kind, transformers.AutoModelForSequenceClassification, folder)
    assert_ranks_as_cross_encoder(folder, QUERY, TEXTS)
    edit(folder / "config.json", {"architectures": ...})
    assert_matches_sentence_transformers(folder, TEXTS, tmp_path)


class OneOutput(torch.nn.Module):
    def __init__(self, model, inputs):
        super().__init__()
        self.model, self.inputs = model, inputs

    def forward(self, *values):
        return self.model(**dict(zip(self.inputs, values, strict=True)))[0]


def export(model, inputs, output, folder):
    (folder / "onnx").mkdir()
    ones = torch.ones(2, 9, dtype=torch.int64)
    torch.onnx.export(
        OneOutput(model, inputs).eval(),
        tuple(ones.clone() for _ in inputs),
        folder / "onnx/model.onnx",
        input_names=inputs,
        output_names=[output],
        dynamic_axes={name: {0: "batch", 1: "sequence"} for name in inputs},
        dynamo=False,
    )


@pytest.mark.filterwarnings("ignore")
def test_another_model_embeds_through_its_onnx_file(tmp_path):
    folder = tmp_path / "model"
    model = save_random("modernbert", transformers.AutoModel, folder)
    with pytest.raises(RuntimeError, match=r"needs an onnx/model\.onnx"):
        embed(folder, TEXTS, tmp_path)
    export(model, ["input_ids", "attention_mask"], "last_hidden_state", folder)
    assert_matches_sentence_transformers(folder, TEXTS, tmp_path)


@pytest.mark.filterwarnings("ignore")
def test_another_model_reranks_through_its_onnx_file_with_token_types(tmp_path):
    folder = tmp_path / "model"
    config = transformers.ElectraConfig(**SIZES, num_labels=1, initializer_range=0.2)
    model = transformers.ElectraForSequenceClassification(config).eval()
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(download(MINILM)).save_pretrained(folder)
    export(model, ["input_ids", "attention_mask", "token_type_ids"], "logits", folder)
    assert_ranks_as_cross_encoder(folder, QUERY, TEXTS)


def test_the_published_reranker_matches_also_when_saved_again(tmp_path):
    documents = list(dict.fromkeys(TEXTS + language_reference()[::10]))
    assert_ranks_as_cross_encoder(download(RERANKER), "How are exceptions handled?", documents)
    model = CrossEncoder(str(download(RERANKER)), device="cpu", max_length=32)
    model.activation_fn = torch.nn.Tanh()
    model.save(str(tmp_path))
    assert_ranks_as_cross_encoder(tmp_path, TEXTS[2], TEXTS)


@pytest.fixture(scope="module")
def small_bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    save_random("bert", transformers.AutoModel, folder)
    return folder


def save_with(small_bert, folder, *later, **options):
    torch.manual_seed(0)
    parts = [modules.Transformer(str(small_bert)), *later]
    SentenceTransformer(modules=parts, device="cpu", **options).save(
        str(folder), create_model_card=False
    )
    return folder


@pytest.mark.parametrize("include_prompt", [True, False])
def test_every_pooling_mode_with_every_way_to_a_prompt(include_prompt, small_bert, tmp_path):
    pooling = modules.Pooling(32, modules.Pooling.POOLING_MODES[::-1], include_prompt)
    prompts = {"query": "Find this for me: ", "usual": "Un"}
    folder = save_with(
        small_bert, tmp_path / "model", pooling, prompts=prompts, default_prompt_name="usual"
    )
    check = partial(assert_matches_sentence_transformers, folder, TEXTS, tmp_path)
    check()
    check("--prompt-name", "query", prompt_name="query")
    check("--prompt", "", "--normalize", prompt="", normalize_embeddings=True)


def test_dense_modules_and_a_shorter_vector(small_bert, tmp_path):
    later = [
        modules.Pooling(32, "lasttoken"),
        modules.Dense(32, 20),
        modules.Normalize(),
        modules.Dense(20, 20, bias=False, activation_function=None, use_residual=True),
        modules.Dense(20, 12, activation_function=torch.nn.GELU(), use_residual=True),
        modules.Normalize(),
    ]
    folder = save_with(small_bert, tmp_path / "model", *later, truncate_dim=7)
    assert_matches_sentence_transformers(folder, TEXTS, tmp_path)
