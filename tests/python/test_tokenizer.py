"""The tokenizers of real folders, and the options of their classes, against transformers."""

import shutil
from functools import cache
from itertools import product

import pytest
from model_support import TEXTS, download, edit, tokenize, write_lines
from tokenizers import AddedToken
from transformers import AutoTokenizer

import derive_character_tables
from minilm_attention import language_reference

ROBERTA, XLM_ROBERTA = "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"
MODELS = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "distilbert/distilbert-base-uncased",
    "sentence-transformers/all-mpnet-base-v2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    ROBERTA,
    XLM_ROBERTA,
    "answerdotai/ModernBERT-base",
    "google-t5/t5-small",
]
# A line of vocab.txt cannot hold NUL, LF or CR.
CHARACTERS = [c for c in derive_character_tables.CHARACTERS if c not in "\0\n\r"]


def differences(folder, inputs, tmp_path):
    """The texts or pairs whose ids or types are not those that transformers gives the model."""
    theirs = AutoTokenizer.from_pretrained(folder)(inputs, truncation=True)
    types = theirs.get("token_type_ids", [[0] * len(ids) for ids in theirs["input_ids"]])
    rows = zip(inputs, tokenize(folder, inputs, tmp_path), theirs["input_ids"], types, strict=True)
    return [text for text, ours, *expected in rows if ours[:2] != expected]


@cache
def words_of_a_hundred_languages():
    vocabulary = download("google-bert/bert-base-multilingual-cased", weights=False) / "vocab.txt"
    words = vocabulary.read_text("utf-8").replace("\n##", "").split("\n")
    return [" ".join(words[i : i + 20]) for i in range(0, len(words), 20)]


def tokenizer_alone(name, tmp_path):
    """Without the limit that sentence-transformers would add."""
    unwanted = shutil.ignore_patterns("modules.json", "1_*", "*sentence*", "*.safetensors", "onnx")
    return shutil.copytree(download(name, weights=False), tmp_path / "model", ignore=unwanted)


def copy_of(name, tmp_path):
    return tokenizer_alone(f"google-bert/{name}", tmp_path)


@pytest.mark.parametrize("name", MODELS)
def test_real_text_and_pairs_get_the_same_ids(name, tmp_path):
    texts = [*TEXTS, *language_reference(), *words_of_a_hundred_languages()[::4], "a\r\n\nb\0"]
    pairs = list(zip(TEXTS, reversed(TEXTS), strict=True))
    assert differences(tokenizer_alone(name, tmp_path), texts + pairs, tmp_path) == []


@pytest.mark.parametrize("name", [ROBERTA, XLM_ROBERTA])
def test_a_sweep_of_the_code_points_gets_the_same_ids(name, tmp_path):
    characters = CHARACTERS[:0x34000] + CHARACTERS[0x34000::61]
    lines = ["a".join(characters[i : i + 40]) for i in range(0, len(characters), 40)]
    assert differences(download(name, weights=False), lines, tmp_path) == []


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("limit", [10, 11])
def test_a_pair_is_cut_in_the_same_places(limit, side, tmp_path):
    folder = copy_of("bert-base-uncased", tmp_path)
    edit(folder / "tokenizer_config.json", {"model_max_length": limit, "truncation_side": side})
    texts = [" ".join("abcdefghijklmn"[:length]) for length in range(14)]
    assert differences(folder, texts + list(product(texts, texts)), tmp_path) == []


@pytest.mark.parametrize(
    ("name", "options"),
    [
        (ROBERTA, {"add_prefix_space": True}),
        (ROBERTA, {"tokenizer_class": "PreTrainedTokenizerFast"}),
        (XLM_ROBERTA, {"add_prefix_space": False}),
        ("openai-community/gpt2", {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True}),
    ],
    ids=str,
)
def test_the_options_of_the_other_classes_apply(name, options, tmp_path):
    folder = tokenizer_alone(name, tmp_path)
    edit(folder / "tokenizer_config.json", options)
    assert differences(folder, TEXTS, tmp_path) == []


def test_t5s_class_cuts_at_white_space_whatever_its_file_says(tmp_path):
    folder = tokenizer_alone("google-t5/t5-small", tmp_path)
    edit(folder / "tokenizer.json", {"pre_tokenizer": {"type": "Metaspace", "replacement": "▁"}})
    assert differences(folder, TEXTS, tmp_path) == []


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("name", [ROBERTA, "google-t5/t5-small"])
def test_a_long_text_is_cut_as_if_all_of_it_had_been_read(name, side, tmp_path):
    folder = tokenizer_alone(name, tmp_path)
    edit(folder / "tokenizer_config.json", {"truncation_side": side})
    prose = " ".join(TEXTS + language_reference()) * 4
    texts = [prose, "".join(prose.split()), f"start {' ' * 300_000} end", ("A query?", prose)]
    assert len(prose) > 1 << 16
    assert differences(folder, texts, tmp_path) == []


def test_robertas_two_older_files_are_enough(tmp_path):
    folder = tokenizer_alone(ROBERTA, tmp_path)
    (folder / "tokenizer.json").unlink()
    assert differences(folder, TEXTS, tmp_path) == []


@pytest.mark.parametrize(
    ("options", "end"),
    [
        ({"do_lower_case": True}, 0x110000),
        ({"do_lower_case": False}, 0x20000),
        ({"do_lower_case": True, "strip_accents": False}, 0x20000),
        ({"do_lower_case": False, "strip_accents": True}, 0x20000),
    ],
    ids=str,
)
def test_every_code_point_gets_the_same_ids(options, end, tmp_path):
    """Each character of the first planes is a piece, so that a wrong one cannot hide in [UNK]."""
    folder = tmp_path / "model"
    folder.mkdir()
    pieces = [start + c for c in CHARACTERS[:0x30000] for start in ("", "##") if not c.isspace()]
    write_lines(folder / "vocab.txt", ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *pieces])
    edit(folder / "config.json", {"model_type": "bert", "vocab_size": len(pieces) + 5})
    edit(folder / "tokenizer_config.json", options)
    # Each class of character has its own effect here. The marks show whether it is reordered.
    words = [f"a\u302e{c}\u1b44" if c < "\U00020000" else f"a{c}a" for c in CHARACTERS[:end]]
    lines = [" ".join(words[i : i + 48]) for i in range(0, len(words), 48)]
    assert differences(folder, lines, tmp_path) == []


def test_words_of_a_hundred_languages_are_folded_alike(tmp_path):
    folder = copy_of("bert-base-multilingual-cased", tmp_path)
    edit(folder / "tokenizer_config.json", lambda config: config.update(do_lower_case=True))
    assert differences(folder, words_of_a_hundred_languages(), tmp_path) == []


@pytest.mark.parametrize(
    "options",
    [
        {"do_lower_case": True, "strip_accents": False},
        {"do_lower_case": False, "strip_accents": True},
        {"tokenize_chinese_chars": False},
        {"model_max_length": 7},
        {"additional_special_tokens": ["[unused1]"], "mask_token": "[unused2]"},
        {"tokenizer_class": "PreTrainedTokenizerFast", "do_lower_case": True},
        {"model_max_length": ..., "max_len": 7},
        {"entity_token": "[unused1]", "add_bos_token": True},
        {"extra_special_tokens": {"entity_token": "[unused1]"}},
        {"extra_special_tokens": ["[unused2]"], "additional_special_tokens": ["[unused1]"]},
        {"mask_token": {"__type": "AddedToken", "content": "[MASK]", "normalized": True}},
        {"mask_token": None, "added_tokens_decoder": {}},
        {"do_basic_tokenize": False, "never_split": ["doesn't"]},
        *(
            {"tokenizer_class": f"{model}Tokenizer{speed}", "do_lower_case": True}
            for model, speed in [
                ("DistilBert", "Fast"),
                ("Electra", ""),
                ("Electra", "Fast"),
                ("LayoutLM", ""),
                ("Lxmert", ""),
                ("MobileBert", ""),
                ("SqueezeBert", ""),
            ]
        ),
    ],
    ids=str,
)
def test_the_folders_options_apply(options, tmp_path):
    folder = copy_of("bert-base-cased", tmp_path)
    edit(folder / "tokenizer_config.json", options)
    assert differences(folder, TEXTS, tmp_path) == []


@pytest.mark.parametrize("tokenizer_class", ["BertTokenizer", "TokenizersBackend"])
def test_a_sequence_of_normalizers_counts_where_it_does_in_transformers(tokenizer_class, tmp_path):
    def lower_first(description):
        steps = [{"type": "Lowercase"}, description["normalizer"]]
        description["normalizer"] = {"type": "Sequence", "normalizers": steps}

    folder = copy_of("bert-base-cased", tmp_path)
    edit(folder / "tokenizer.json", lower_first)
    edit(folder / "tokenizer_config.json", {"tokenizer_class": tokenizer_class})
    assert differences(folder, TEXTS, tmp_path) == []


def test_added_tokens_get_their_ids_as_in_transformers(tmp_path):
    folder = copy_of("bert-base-uncased", tmp_path)
    edit(folder / "config.json", {"vocab_size": 40000})
    added = {"35000": "<b>", "9": "[unused1]", "31000": "<a>"}
    added = {number: {"content": text, "special": True} for number, text in added.items()}
    edit(folder / "tokenizer_config.json", {"added_tokens_decoder": added})
    assert differences(folder, [*TEXTS, "x<b><a>y"], tmp_path) == []


def test_spaces_after_a_piece_in_vocab_txt_are_not_part_of_it(tmp_path):
    folder = copy_of("bert-base-uncased", tmp_path)
    (folder / "tokenizer.json").unlink()
    pieces = (folder / "vocab.txt").read_bytes()
    (folder / "vocab.txt").write_bytes(pieces.replace(b"\n", " \t\u3000\n".encode()))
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


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", ROBERTA])
def test_added_tokens_of_every_kind_are_found(name, tmp_path):
    folder = tokenizer_alone(name, tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(["<e>", "<e>>", AddedToken("ick br", lstrip=True)], special_tokens=True)
    tokenizer.add_tokens(
        ["Jäg", AddedToken("ox", single_word=True), AddedToken("<r>", rstrip=True)]
    )
    tokenizer.save_pretrained(folder)
    texts = ["a<e>b <e>>> <E>", "JAG jäg Jägs", "ox, fox oxen ox_ éox (ox)", "a <r> \t <r>  b"]
    assert differences(folder, TEXTS + texts, tmp_path) == []


def test_added_tokens_json_is_read(tmp_path):
    folder = copy_of("bert-base-uncased", tmp_path)
    (folder / "tokenizer.json").unlink()
    edit(folder / "added_tokens.json", {"Jagged": 30522, "[E]": 30523})
    edit(folder / "tokenizer_config.json", {"additional_special_tokens": ["[E]"]})
    assert differences(folder, ["unJAGGED [E] [e]"], tmp_path) == []
