"""What int8 weights cost real models, on real text."""

import pytest
import torch
import torch.nn.functional as F
from model_support import MINILM, download, run, write_lines
from onnx_exports import VOCABULARY, export, tiny
from safetensors.torch import load_file
from transformers import AutoTokenizer

import compare_int8
import jagged
from hub import SMOLLM
from peers import decoder, onnx_models


def test_linear_and_embedding_take_a_quantized_weight():
    weight, bias, x = torch.randn(70, 100), torch.randn(70), torch.randn(5, 100)
    quantized = jagged.quantize_weight(weight)
    assert (quantized.dtype, quantized.shape) == (jagged.DType.int8, (70, 100))
    found = torch.from_dlpack(jagged.linear(x, quantized, bias, activation="relu"))
    expected = F.linear(x, weight, bias).relu()
    assert (found - expected).norm() < 0.02 * expected.norm()
    ids = jagged.from_sequences([torch.tensor([69, 0]), torch.tensor([3])])
    rows = torch.from_dlpack(jagged.embedding(ids, quantized).values())
    torch.testing.assert_close(rows, weight[[69, 0, 3]], atol=0.04, rtol=0)


def test_the_published_minilm_stays_close_in_a_quarter_of_the_memory():
    path = onnx_models.model_file(onnx_models.MODELS["MiniLM"])
    texts = compare_int8.real_texts(MINILM, 32)
    found = onnx_models.imported(path, texts, 2, "int8").run()[1]
    assert (found * onnx_models.imported(path, texts, 2).run()[1]).sum(1).mean() > 0.996
    assert torch.equal(onnx_models.imported(path, texts[5:6], 1, "int8").run()[1], found[5:6])
    with jagged.Context() as context:
        model = jagged.load_onnx(path, weights="int8")
        ids = jagged.from_sequences(texts[:1])
        model(input_ids=ids, token_type_ids=jagged.zeros_like(ids))
        # A table that stayed in floats would not be the context's, and so would not count.
        assert 0.24 < context.counters().bytes_in_use / path.stat().st_size < 0.3
    with pytest.raises(ValueError, match="weights must be 'int8', not 'int4'"):
        jagged.load_onnx(path, weights="int4")


@pytest.mark.parametrize("dtype", [None, jagged.DType.bfloat16])
@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_an_imported_model_is_quantized_and_saved(name, dtype, tmp_path):
    path = export(tiny(name), tmp_path / "model.onnx", dynamo=False)
    ids = jagged.from_sequences([torch.randint(3, VOCABULARY, (n,)) for n in (9, 2)])
    model = jagged.load_onnx(path, weights="int8", dtype=dtype)
    jagged.export_function(model, input_ids=ids).save(tmp_path / "saved")
    expected, found, loaded = (
        torch.from_dlpack(function(input_ids=ids)["output"].values()).float()
        for function in (jagged.load_onnx(path), model, jagged.load_function(tmp_path / "saved"))
    )
    assert "linear.int8" in [node.operation for node in model.traces()[0].nodes]
    assert F.cosine_similarity(found, expected).min() > 0.996
    assert torch.equal(loaded, found)


def test_jagged_embed(tmp_path):
    folder = download(MINILM)
    texts = AutoTokenizer.from_pretrained(folder).batch_decode(
        compare_int8.real_texts(MINILM, 32), skip_special_tokens=True
    )
    lines, output = write_lines(tmp_path / "texts", texts), tmp_path / "out.safetensors"

    def embed(*flags):
        run("jagged-embed", "--model", folder, *flags, lines, output)
        return load_file(output)["embeddings"].clone()

    assert 0.996 < F.cosine_similarity(embed("--weights", "int8"), embed()).mean() < 0.99999


@pytest.fixture(scope="module")
def smol():
    return download(SMOLLM)


def prompts_file(folder, prompts):
    return write_lines(folder / "prompts", [" ".join(map(str, ids)) for ids in prompts])


def test_smollm2s_perplexity_is_within_one_percent(smol, tmp_path):
    prompts = decoder.real_prompts(smol, [512] * 40)[::10]

    def perplexity(mode):
        run(
            "jagged-decoder-probe",
            mode,
            smol,
            tmp_path / mode,
            512,
            prompts_file(tmp_path, prompts),
        )
        logits = load_file(tmp_path / mode)["0"].unflatten(0, (len(prompts), -1))
        (tmp_path / mode).unlink()
        pairs = zip(logits, torch.tensor(prompts), strict=True)
        return torch.stack([F.cross_entropy(x[:-1], ids[1:]) for x, ids in pairs]).mean().exp()

    wide, narrow = perplexity("logits"), perplexity("logits-int8")
    print(f"perplexity: {wide:.3f} in float32, {narrow:.3f} in int8")
    assert 0 < abs(narrow / wide - 1) < 0.01


def test_jagged_generate_gives_a_prompt_the_same_tokens_in_any_batch(smol, tmp_path):
    prompts = decoder.real_prompts(smol, [30, 7, 130])

    def generate(some):
        flags = ["--weights=int8", "--max-new-tokens=16", "--ignore-eos"]
        return run("jagged-generate", "--model", smol, *flags, prompts_file(tmp_path, some))

    assert generate(prompts) == "".join(generate([ids]) for ids in prompts)


def test_adapters_train_on_a_quantized_decoder(smol, tmp_path):
    batch = prompts_file(tmp_path, decoder.real_prompts(smol, [20, 9]))

    def first_gradients(mode):
        run("jagged-decoder-probe", mode, smol, tmp_path / mode, 2, batch)
        results = load_file(tmp_path / mode)
        return torch.cat([x.flatten() for n, x in results.items() if n[0] == "0" and n[-1] == "B"])

    assert 0.9 < F.cosine_similarity(first_gradients("train-int8"), first_gradients("train"), 0) < 1
