"""The decoder against transformers, on small random models and a real one."""

import json
import random
from functools import partial

import pytest
import torch
from example_support import PROGRAMS, download, run, write_lines
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import compare_generate
import generate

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


QUESTIONS = [
    "What is the capital of France?",
    "Hi",
    "Write a Python function that reverses a string.",
    "Summarise this: " + "A jagged tensor holds sequences of different lengths. " * 60,
    "Wie heißt der höchste Berg Österreichs? 🏔",
]


@pytest.fixture(scope="module")
def smol():
    folder = download(compare_generate.MODEL)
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


def test_the_script_answers_in_words(smol, capsys):
    program = f"--program={PROGRAMS / 'jagged-generate'}"
    generate.main([f"--model={smol[0]}", program, "--threads=1", QUESTIONS[0]])
    assert capsys.readouterr().out == f"> {QUESTIONS[0]}\nThe capital of France is Paris.\n\n"


def test_the_comparison_checks_every_peer(tmp_path):
    make_model(tmp_path, "llama")
    prompts = random_prompts([3, 20, 9, 1])
    command = [PROGRAMS / "jagged-generate", f"--model={tmp_path}", "--max-new-tokens=3"]
    we = partial(compare_generate.ours, command, prompts)
    peers = compare_generate.peers(tmp_path, prompts, 3)
    assert len(compare_generate.compare(we, peers, rounds=1)) == 3
    with pytest.raises(SystemExit, match="other tokens"):
        compare_generate.compare(lambda: (1.0, we()[1][::-1]), peers, rounds=1)
