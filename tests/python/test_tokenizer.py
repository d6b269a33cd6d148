"""The encoder's WordPiece against Hugging Face's."""

import json
import shutil
import unicodedata

import pytest
from example_support import TEXTS, download, run, write_lines
from tokenizers import AddedToken
from transformers import AutoTokenizer

from minilm_attention import language_reference

MODELS = ["bert-base-uncased", "bert-base-cased", "bert-base-multilingual-cased"]
# Old characters that Unicode has moved to another category since version 8.
RECLASSIFIED = {0x166D, 0x1734, 0x1885, 0x1886}
# A line cannot hold NUL, LF or CR. Of the planes that are private or nearly empty, a sample.
CODE_POINTS = [
    c
    for c in [*range(1, 0x34000), *range(0xE0000, 0xE0200), *range(0x34000, 0x110000, 251)]
    if c not in (10, 13) and not 0xD800 <= c < 0xE000
]


def differences(folder, lines, tmp_path):
    printed = run("jagged-bert-probe", "tokenize", folder, write_lines(tmp_path / "lines", lines))
    ours = [list(map(int, line.split())) for line in printed.splitlines()]
    theirs = AutoTokenizer.from_pretrained(folder)(lines, truncation=True)["input_ids"]
    return [i for i, (a, b) in enumerate(zip(ours, theirs, strict=True)) if a != b]


def copy_of(name, tmp_path):
    return shutil.copytree(download(f"google-bert/{name}", weights=False), tmp_path / "model")


def edit(path, change):
    content = json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("name", MODELS)
def test_real_text_gets_the_same_ids(name, tmp_path):
    folder = download(f"google-bert/{name}", weights=False)
    assert differences(folder, TEXTS + language_reference(), tmp_path) == []


@pytest.mark.parametrize("name", MODELS)
def test_only_recent_code_points_get_other_ids(name, tmp_path):
    """Hugging Face's categories are those of Unicode 8, and utf8proc's are newer."""
    folder = download(f"google-bert/{name}", weights=False)
    groups = [CODE_POINTS[i : i + 64] for i in range(0, len(CODE_POINTS), 64)]
    # Between two letters, each class of character has its own effect.
    lines = [" ".join(f"a{chr(c)}a" for c in group) for group in groups]
    suspects = [c for i in differences(folder, lines, tmp_path) for c in groups[i]]
    lines = [f"a{chr(c)}a" for c in suspects]
    different = {suspects[i] for i in differences(folder, lines, tmp_path)} - RECLASSIFIED

    assert len(different) < 1000
    assert {unicodedata.ucd_3_2_0.category(chr(c)) for c in different} <= {"Cn"}
    assert not set(map(chr, different)) & set((folder / "vocab.txt").read_text("utf-8"))


def test_words_of_a_hundred_languages_are_folded_alike(tmp_path):
    folder = copy_of("bert-base-multilingual-cased", tmp_path)
    words = (folder / "vocab.txt").read_text("utf-8").replace("\n##", "").split("\n")
    lines = [" ".join(words[i : i + 20]) for i in range(0, len(words), 20)]
    edit(folder / "tokenizer_config.json", lambda config: config.update(do_lower_case=True))
    assert differences(folder, lines, tmp_path) == []


@pytest.mark.parametrize(
    "options",
    [
        {"do_lower_case": True, "strip_accents": False},
        {"do_lower_case": False, "strip_accents": True},
        {"tokenize_chinese_chars": False},
        {"model_max_length": 7},
        {"additional_special_tokens": ["[unused1]"], "mask_token": "[unused2]"},
        {"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": True},
    ],
    ids=str,
)
def test_the_folders_options_apply(options, tmp_path):
    folder = copy_of("bert-base-multilingual-cased", tmp_path)
    edit(folder / "tokenizer_config.json", lambda config: config.update(options))
    assert differences(folder, TEXTS, tmp_path) == []


def test_a_config_that_is_silent_on_case_means_what_it_does_to_transformers(tmp_path):
    folder = copy_of("bert-base-cased", tmp_path)
    edit(folder / "tokenizer_config.json", lambda config: config.pop("do_lower_case"))
    assert differences(folder, TEXTS, tmp_path) == []


@pytest.mark.parametrize("absent", ["vocab.txt", "tokenizer.json"])
def test_either_file_of_tokens_is_enough(absent, tmp_path):
    folder = copy_of("bert-base-uncased", tmp_path)
    (folder / absent).unlink()
    assert differences(folder, TEXTS, tmp_path) == []


def test_added_tokens_are_matched_or_refused(tmp_path):
    folder = copy_of("bert-base-uncased", tmp_path)
    edit(folder / "config.json", lambda config: config.update(vocab_size=40000))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<e>", "<e>>", AddedToken("ick br", lstrip=True)], special_tokens=True)
    tokenizer.save_pretrained(folder)
    assert differences(folder, [*TEXTS, "a<e>b <e>>> <E>"], tmp_path) == []

    tokenizer.add_tokens(["Jagged"])
    tokenizer.save_pretrained(folder)
    with pytest.raises(RuntimeError, match="matched as they are typed"):
        differences(folder, TEXTS, tmp_path)
