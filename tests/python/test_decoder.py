"""The decoder against transformers, on small random models and a real one."""

import json
import random
from functools import partial

import pytest
import torch
from model_support import TOOLS, download, edit, run, write_lines
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, GenerationConfig

import compare_generate
import generate
import jagged
from hub import SMOLLM
from peers.decoder import in_transformers, ours

SWITCH = 40
SMALL = {
    "vocab_size": 97,
    "hidden_size": 64,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 320,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": None,
}


def long_rope(pairs):
    return {
        "original_max_position_embeddings": SWITCH,
        "rope_parameters": {
            "rope_type": "longrope",
            "short_factor": [1 + i / pairs for i in range(pairs)],
            "long_factor": [2 + 9 * i / pairs for i in range(pairs)],
        },
    }


def yarn(**settings):
    kind = {"rope_type": "yarn", "original_max_position_embeddings": 20, "rope_theta": 100.0}
    return {"rope_parameters": kind | settings}


PHI3 = {"hidden_size": 384, "sliding_window": 50, **long_rope(48)}


def make_model(folder, model_type, stored=torch.float32, **settings):
    """Its norms and biases are random too, and its weights large enough for positions to matter."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **SMALL | settings))
    with torch.no_grad():
        for weight in model.parameters():
            weight.normal_(std=weight.shape[1] ** -0.5 if weight.dim() == 2 else 0.3)
            weight += weight.dim() == 1
    model.to(stored).save_pretrained(folder)
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def random_prompts(lengths):
    return [torch.randint(97, (length,)).tolist() for length in lengths]


def write_prompts(path, prompts):
    return write_lines(path, [" ".join(map(str, ids)) for ids in prompts])


def assert_same_logits(model, folder, batches, chunk):
    files = [write_prompts(folder / f"{i}.txt", prompts) for i, prompts in enumerate(batches)]
    assert (
        run("jagged-decoder-probe", "logits", folder, folder / "out.safetensors", chunk, *files)
        == "1\n"
    )
    logits = load_file(folder / "out.safetensors")
    for i, prompts in enumerate(batches):
        with torch.no_grad():
            expected = torch.cat([model(torch.tensor([ids])).logits[0] for ids in prompts])
        torch.testing.assert_close(logits[str(i)], expected, rtol=0, atol=1e-4)


def our_tokens(folder, prompts, tmp_path, count, *flags):
    file = write_prompts(tmp_path / "prompts.txt", prompts)
    printed = run("jagged-generate", "--model", folder, "--max-new-tokens", count, *flags, file)
    return [list(map(int, line.split())) for line in printed.splitlines()]


@pytest.mark.parametrize("chunk", [1000, 17])
def test_phi3_gives_transformers_logits_over_15_batches_with_one_trace(chunk, tmp_path):
    model = make_model(tmp_path, "phi3", **PHI3)
    draw = random.Random(0)
    lengths = [[SWITCH - 1, SWITCH, SWITCH + 1], [1], [1, 1], [300, 2]]
    lengths += [[draw.randint(1, 90) for _ in range(draw.randint(1, 7))] for _ in range(11)]
    assert_same_logits(model, tmp_path, list(map(random_prompts, lengths)), chunk)


def test_sampling_follows_each_prompts_own_seed(tmp_path):
    model = make_model(tmp_path, "llama")
    prompts = random_prompts([5, 40, 9])
    flags = "--temperature", 0.8, "--top-k", 20, "--top-p", 0.9
    together = our_tokens(tmp_path, prompts, tmp_path, 6, *flags, "--seed", 7)
    for i, (prompt, tokens) in enumerate(zip(prompts, together, strict=True)):
        with torch.no_grad():
            logits = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
        options = {"temperature": 0.8, "top_k": 20, "top_p": 0.9, "starts": [len(prompt)]}
        assert jagged.sample(jagged.from_sequences([logits]), [7 + i], **options).tolist() == [
            tokens
        ]
    assert our_tokens(tmp_path, prompts[2:], tmp_path, 6, *flags, "--seed", 9) == together[2:]
    greedy = our_tokens(tmp_path, prompts, tmp_path, 6)
    assert our_tokens(tmp_path, prompts, tmp_path, 6, "--top-k", 1) == greedy != together


def attach_adapters(model, stored):
    """Gives their factors by name."""
    model.requires_grad_(False)
    factors = {
        name.removeprefix("initial/"): x.requires_grad_()
        for name, x in stored.items()
        if name.startswith("initial/")
    }
    for name in {name.split("/")[0] for name in factors}:
        a, b = factors[f"{name}/A"], factors[f"{name}/B"]
        model.get_submodule(name).register_forward_hook(
            lambda _module, inputs, output, a=a, b=b: output + inputs[0] @ a.T @ b.T
        )
    return factors


def test_phi3s_adapters_train_as_in_pytorch_for_15_steps_with_one_trace_each_way(tmp_path):
    model = make_model(tmp_path, "phi3", **PHI3)
    draw = random.Random(1)
    lengths = [[SWITCH - 1, SWITCH, SWITCH + 1], [2], [1, 2], [300, 2]]
    lengths += [[draw.randint(2, 90) for _ in range(draw.randint(1, 7))] for _ in range(11)]
    batches = list(map(random_prompts, lengths))
    files = [write_prompts(tmp_path / f"{i}.txt", prompts) for i, prompts in enumerate(batches)]
    out = tmp_path / "out.safetensors"
    assert run("jagged-decoder-probe", "train", tmp_path, out, 4, *files) == "2\n"

    ours = load_file(out)
    factors = attach_adapters(model, ours)
    assert len(factors) == 2 * 4 * 2
    optimizer = torch.optim.SGD(factors.values(), lr=0.1)
    for step, prompts in enumerate(batches):
        optimizer.zero_grad()
        loss = sum(
            torch.nn.functional.cross_entropy(
                model(ids[None]).logits[0, :-1], ids[1:], reduction="sum"
            )
            for ids in map(torch.tensor, prompts)
        ) / sum(len(ids) - 1 for ids in prompts)
        loss.backward()
        torch.testing.assert_close(ours[f"{step}/loss"], loss, rtol=0, atol=1e-4)
        for name, factor in factors.items():
            # Small gradients are held to 1e-4 of their own size.
            size = min(float(factor.grad.abs().max()), 1)
            assert size > 0 or (step == 0 and name.endswith("A"))
            torch.testing.assert_close(
                ours[f"{step}/{name}"], factor.grad, rtol=0, atol=1e-4 * size
            )
        optimizer.step()


LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 24}),
        ("llama", {"rope_parameters": LLAMA3, "tie_word_embeddings": True}),
        ("llama", {"rope_parameters": {"rope_type": "linear", "factor": 4.0}}),
        ("mistral", {"sliding_window": 7, "stored": torch.float16}),
        ("qwen2", {"rms_norm_eps": 0.1}),
        ("qwen3", {"rms_norm_eps": 0.1}),
        ("qwen3", {"head_dim": 8, "attention_bias": True, "tie_word_embeddings": True}),
        ("qwen3", {"head_dim": 32, "max_position_embeddings": 20, **yarn(factor=16.0)}),
        ("llama", yarn(factor=None, beta_fast=2, beta_slow=0.1, truncate=False)),
        ("mistral", yarn(factor=8.0, mscale=2.0, mscale_all_dim=0.5)),
        ("qwen2", yarn(factor=4.0, attention_factor=0.7)),
        ("phi3", {"partial_rotary_factor": 0.75, "stored": torch.bfloat16, **long_rope(6)}),
    ],
)
def test_each_setting_has_its_effect(model_type, settings, tmp_path):
    model = make_model(tmp_path, model_type, **settings)
    assert_same_logits(model, tmp_path, [random_prompts([5, 90])], 32)


def test_phi3s_own_config_format_reads_the_same(tmp_path):
    model = make_model(tmp_path, "phi3", **PHI3 | {"rope_theta": 300.0})
    config = json.loads((tmp_path / "config.json").read_text())
    rope = config.pop("rope_parameters")
    config |= {
        "rope_theta": rope["rope_theta"],
        "rope_scaling": {"type": "su"} | {k: rope[k] for k in ("short_factor", "long_factor")},
        "attention_bias": False,
        "auto_map": {
            "AutoConfig": "configuration_phi3.Phi3Config",
            "AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM",
        },
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert_same_logits(model, tmp_path, [random_prompts([5, 90])], 1000)


def test_a_sequence_that_crosses_the_switch_is_prefilled_again(tmp_path):
    model = make_model(tmp_path, "phi3", **PHI3)
    prompts = random_prompts([SWITCH - 5, SWITCH, 3, SWITCH + 1])
    expected = [list(ids) for ids in prompts]
    for ids in expected:
        for _ in range(12):
            ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
    tokens = our_tokens(tmp_path, prompts, tmp_path, 12, "--prefill-chunk=16", "--token-budget=18")
    assert tokens == [ids[-12:] for ids in expected]


@pytest.mark.parametrize(
    ("model_type", "changes"),
    [
        ("llama", {"gradient_checkpointing": True, "id2label": {"0": "a"}, "label2id": {"a": 0}}),
        ("llama", {"architectures": ["LLaMAForCausalLM"], "hidden_act": "swish", "logit_scale": 2}),
        ("llama", {"sliding_window": 320, "partial_rotary_factor": 0.5, "rope_interleaved": True}),
        ("llama", {"rope_scaling": {"type": "linear", "factor": 2.0, "finetuned": True}}),
        ("llama", {"rope_parameters": {k: v for k, v in LLAMA3.items() if "original" not in k}}),
        ("mistral", {"max_position_embeddings": ..., "sliding_window": ..., "mlp_bias": True}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 4, "layer_types": ...}),
        ("phi3", {"original_max_position_embeddings": ...}),
    ],
    ids=str,
)
def test_an_edited_config_means_what_it_does_to_transformers(model_type, changes, tmp_path):
    make_model(tmp_path, model_type, **long_rope(8) if model_type == "phi3" else {})
    edit(tmp_path / "config.json", changes)
    model = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert_same_logits(model, tmp_path, [random_prompts([5, 90])], 32)


def greedy_tokens(folder, prompts, count):
    model = AutoModelForCausalLM.from_pretrained(folder)
    options = {"max_new_tokens": count, "do_sample": False, "return_dict_in_generate": True}
    batches = [torch.tensor([ids]) for ids in prompts]
    results = [model.generate(x, attention_mask=torch.ones_like(x), **options) for x in batches]
    return [y.sequences[0, len(ids) :].tolist() for ids, y in zip(prompts, results, strict=True)]


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
@pytest.mark.parametrize(
    "settings", [{"repetition_penalty": 1.1}, {"repetition_penalty": 0.7}, {"eos_token_id": []}]
)
def test_generation_settings_count_where_they_do_in_transformers(file, settings, tmp_path):
    make_model(tmp_path, "llama")
    prompts = random_prompts([1, 9, 60])
    plain = greedy_tokens(tmp_path, prompts, 20)
    settings = {key: value or [plain[0][3]] for key, value in settings.items()}
    edit(tmp_path / file, settings)
    if file == "config.json":
        assert our_tokens(tmp_path, prompts, tmp_path, 20) == plain
        assert greedy_tokens(tmp_path, prompts, 20) == plain
        (tmp_path / "generation_config.json").unlink()
    expected = greedy_tokens(tmp_path, prompts, 20)
    assert expected != plain
    assert our_tokens(tmp_path, prompts, tmp_path, 20, "--token-budget=16") == expected


REFUSED = {
    "assistant_ensemble_weight": 0.5,
    "bad_words_ids": [[5]],
    "begin_suppress_tokens": [5],
    "cache_implementation": "quantized",
    "constraints": [{}],
    "dola_layers": "high",
    "encoder_no_repeat_ngram_size": 2,
    "encoder_repetition_penalty": 1.5,
    "exponential_decay_length_penalty": [2, 1.5],
    "force_words_ids": [[5]],
    "forced_bos_token_id": 0,
    "forced_eos_token_id": 0,
    "guidance_scale": 2.0,
    "is_assistant": True,
    "max_time": 1.0,
    "min_length": 9,
    "min_new_tokens": 1,
    "no_repeat_ngram_size": 2,
    "num_beams": 2,
    "num_return_sequences": 2,
    "penalty_alpha": 0.6,
    "sequence_bias": [[[5], 1.0]],
    "stop_strings": ["."],
    "suppress_tokens": [5],
    "token_healing": True,
    "watermarking_config": {},
}
WITHOUT_EFFECT = {
    **{"do_sample": True, "temperature": 0.6, "top_k": 3, "top_p": 0.9, "min_p": 0.1, "top_h": 0.5},
    **{"typical_p": 0.9, "epsilon_cutoff": 0.1, "eta_cutoff": 0.1, "renormalize_logits": True},
    **{"early_stopping": True, "length_penalty": 2.0, "diversity_penalty": 1.0, "low_memory": True},
    **{"max_length": 3, "max_new_tokens": 2, "pad_token_id": 0, "bos_token_id": 1},
    **{"num_beam_groups": 2, "remove_invalid_values": True, "decoder_start_token_id": 1},
    **{"use_cache": False, "disable_compile": True, "output_scores": True, "output_logits": True},
}
# They choose how the same tokens are computed or returned.
MECHANICS = """
    _from_model_config assistant_confidence_threshold assistant_early_exit assistant_lookbehind
    cache_config compile_config continuous_batching_config max_cache_len max_matching_ngram_size
    num_assistant_tokens num_assistant_tokens_schedule output_attentions output_hidden_states
    prefill_chunk_size prompt_lookup_num_tokens return_dict_in_generate speculation_type
    target_lookbehind transformers_version use_mtp
"""


def test_every_generation_setting_of_transformers_is_applied_refused_or_without_effect(tmp_path):
    known = {"eos_token_id", "repetition_penalty", *REFUSED, *WITHOUT_EFFECT, *MECHANICS.split()}
    assert set(GenerationConfig().to_dict()) <= known

    make_model(tmp_path, "llama")
    prompts, file = random_prompts([9]), tmp_path / "generation_config.json"
    for key, value in REFUSED.items():
        file.write_text(json.dumps({key: value}))
        with pytest.raises(RuntimeError, match=f"generation_config.json: {key} is "):
            our_tokens(tmp_path, prompts, tmp_path, 8)
    file.write_text(json.dumps(GenerationConfig._get_default_generation_params() | WITHOUT_EFFECT))
    assert our_tokens(tmp_path, prompts, tmp_path, 8) == greedy_tokens(tmp_path, prompts, 8)


def test_a_count_with_a_leading_zero_is_decimal(tmp_path):
    make_model(tmp_path, "llama")
    assert len(our_tokens(tmp_path, [[5]], tmp_path, "010", "--cache-tokens=019")[0]) == 10


QUESTIONS = [
    "What is the capital of France?",
    "Hi",
    "Write a Python function that reverses a string.",
    "Summarise this: " + "A jagged tensor holds sequences of different lengths. " * 60,
    "Wie heißt der höchste Berg Österreichs? 🏔",
]


@pytest.fixture(scope="module")
def smol():
    folder = download(SMOLLM)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    chats = [[{"role": "user", "content": text}] for text in QUESTIONS]
    prompts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=False)
    return folder, prompts


def test_smollm2_gives_transformers_tokens(smol, tmp_path):
    folder, prompts = smol
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = [
        model.generate(torch.tensor([ids]), max_new_tokens=24, do_sample=False)[
            0, len(ids) :
        ].tolist()
        for ids in prompts
    ]
    assert {len(ids) < 24 for ids in expected} == {True, False}
    assert our_tokens(folder, prompts, tmp_path, 24) == expected


def test_a_prompt_gives_the_same_tokens_alone_and_in_any_batch(smol, tmp_path):
    folder, prompts = smol
    # In bfloat16 near ties are common, so a difference in the last bits would show.
    flags = ["--dtype=bfloat16", "--prefill-chunk=64"]
    alone = [our_tokens(folder, [ids], tmp_path, 24, *flags)[0] for ids in prompts]
    assert our_tokens(folder, prompts, tmp_path, 24, *flags, "--threads=3") == alone
    tight = ["--token-budget=70", "--cache-tokens=800", "--threads=1"]
    assert our_tokens(folder, prompts[::-1], tmp_path, 24, *flags, *tight) == alone[::-1]


def test_text_goes_in_and_comes_out(smol, tmp_path):
    folder, tokenizer = smol[0], AutoTokenizer.from_pretrained(smol[0])
    texts = ["The capital of France is", "def reverse(text):", "东京是"]
    completions = our_tokens(folder, tokenizer(texts)["input_ids"], tmp_path, 9)
    expected = tokenizer.batch_decode(completions, skip_special_tokens=True)
    continued = partial(run, "jagged-generate", "--model", folder, "--max-new-tokens", 9)
    (tmp_path / "texts.txt").write_text("\ufeff" + "\r\n\r\n".join(texts))
    printed = continued("--text", tmp_path / "texts.txt")
    assert list(map(json.loads, printed.splitlines())) == expected
    assert continued("--prompt", texts[1]) == expected[1] + "\n"
    with pytest.raises(RuntimeError, match="line 2 has more tokens than the model's 8192"):
        continued("--text", write_lines(tmp_path / "texts.txt", ["a", "a " * 9000]))
    with pytest.raises(RuntimeError, match="the prompt has no tokens"):
        continued("--prompt", "")


def test_the_script_answers_in_words(smol, capsys):
    program = f"--program={TOOLS / 'jagged-generate'}"
    generate.main([f"--model={smol[0]}", program, "--threads=1", "--no-graphs", QUESTIONS[0]])
    assert capsys.readouterr().out == f"> {QUESTIONS[0]}\nThe capital of France is Paris.\n\n"


def test_the_comparison_checks_every_peer(tmp_path):
    make_model(tmp_path, "llama")
    prompts = random_prompts([3, 20, 9, 1])
    command = [TOOLS / "jagged-generate", f"--model={tmp_path}", "--max-new-tokens=3"]
    we = partial(ours, command, prompts)
    peers = in_transformers(tmp_path, prompts, 3)
    assert len(compare_generate.compare(we, peers, rounds=1)) == 3
    with pytest.raises(SystemExit, match="other tokens"):
        compare_generate.compare(lambda: (1.0, we()[1][::-1]), peers, rounds=1)
