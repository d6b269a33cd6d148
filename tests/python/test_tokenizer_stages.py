"""Each step that a tokenizer.json may have, against the `tokenizers` library."""

import json
import random

import pytest
from model_support import TEXTS, download, tokenize
from tokenizers import Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as N
from tokenizers import pre_tokenizers as P

from derive_character_tables import CHARACTERS
from minilm_attention import language_reference

QWEN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3 = QWEN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
BY_CATEGORY = r"[\p{Lu}\p{Lt}]+|[\p{Ll}\p{Lm}]+|\p{Lo}+|\p{M}+|\p{N}+|\p{P}+|\p{S}+|\s+"
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]

# The first two planes, and the parts of the others where characters differ from their neighbours.
SWEPT = [
    c
    for c in CHARACTERS
    if c < "\U00020000" or "\U0002ee00" <= c < "\U0002fb00" or "\U000e0000" <= c < "\U000e0200"
] + CHARACTERS[0x20000::97]


def random_texts(alphabet, count=3000):
    draw = random.Random(0)
    return ["".join(draw.choices(alphabet, k=draw.randrange(12))) for _ in range(count)]


def sweep(frame):
    return ["".join(map(frame.format, SWEPT[i : i + 64])) for i in range(0, len(SWEPT), 64)]


def assert_same(tokenizer, texts, tmp_path, decodes=False):
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    ours, theirs = tokenize(tmp_path, texts, tmp_path), tokenizer.encode_batch_fast(texts)
    rows = list(zip(texts, ours, theirs, strict=True))
    assert [text for text, own, other in rows if own[:2] != [other.ids, other.type_ids]] == []
    if decodes:
        assert [text for text, own, other in rows if own[2] != tokenizer.decode(other.ids)] == []


def showing(normalizer=None, *steps):
    """A tokenizer whose ids show every byte after these steps, and where each word begins."""
    pieces = [start + c for c in sorted(P.ByteLevel.alphabet()) for start in ("", "##")]
    vocabulary = {piece: i for i, piece in enumerate(["[UNK]", *pieces])}
    model = models.WordPiece(vocabulary, unk_token="[UNK]", max_input_chars_per_word=10**6)
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = P.Sequence(
        [*steps, P.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    return tokenizer


def in_short_words(normalizer):
    """WordPiece in `tokenizers` takes cubic time in a word's length."""
    return showing(normalizer, P.Split(Regex("[\\s\\S]"), "isolated"))


# Marks of several classes, jamo, and parts that only newer versions of Unicode compose or reorder.
COMPOSING = (
    "aeEĲ\u0301\u0323\u0302\u0334\u0345\u0344\u1100\u1161\u11a8\u11a7가\u0b47\u0b3e\u0f71\u0f72"
    "\u0f73ｶﾞ\u3099\u1ac0\U00011935\U00011930\u0915\u093c\u094d\u200d\u00a0²\r\n\u0600\u0897"
)


@pytest.mark.parametrize("form", [N.NFC, N.NFD, N.NFKC, N.NFKD])
def test_unicodes_forms(form, tmp_path):
    decomposed = [N.NFD().normalize_str(text) for text in sweep("{}")]
    texts = sweep("{}\u0334") + decomposed + random_texts(COMPOSING)
    assert_same(in_short_words(form()), texts, tmp_path)


def test_sentencepieces_rules(tmp_path):
    folder = download("FacebookAI/xlm-roberta-base", weights=False)
    rules = Tokenizer.from_file(str(folder / "tokenizer.json")).normalizer
    texts = sweep("²{}-") + sweep("{}\u0301") + random_texts(COMPOSING)
    assert_same(in_short_words(rules), texts, tmp_path)


@pytest.mark.parametrize(
    "normalizer",
    [
        N.Strip(left=True, right=False),
        N.Strip(left=False, right=True),
        N.Sequence([N.Prepend("▁"), N.Replace(" ", "▁")]),
        N.Replace(Regex(r" {2,}|^a|b$"), "_"),
        N.BertNormalizer(clean_text=False, strip_accents=False),
    ],
    ids=str,
)
def test_the_other_normalizers(normalizer, tmp_path):
    assert_same(in_short_words(normalizer), random_texts("abÉ  \n\x85中"), tmp_path)


@pytest.mark.parametrize(
    "step",
    [
        P.ByteLevel(add_prefix_space=False),
        P.Split(Regex(QWEN), "isolated"),
        P.Split(Regex(BY_CATEGORY), "isolated"),
        P.Sequence([P.Whitespace(), P.Digits()]),
    ],
    ids=["gpt2", "qwen", "categories", "words-and-digits"],
)
def test_every_character_is_cut_alike(step, tmp_path):
    assert_same(showing(None, step), sweep("a{0}1.{0} '{0}"), tmp_path)


@pytest.mark.parametrize(
    "step",
    [
        *(P.Split("-", how, invert) for how in BEHAVIORS for invert in (False, True)),
        P.Split(Regex(LLAMA3), "isolated"),
        P.Split(Regex("a*"), "isolated"),
        P.Split(Regex("(?=a)"), "isolated"),
        P.Punctuation("contiguous"),
        P.Digits(individual_digits=True),
        P.ByteLevel(add_prefix_space=True),
        *(
            P.Sequence([P.Punctuation(), P.Metaspace(prepend_scheme=scheme, split=split)])
            for scheme in ("always", "first", "never")
            for split in (False, True)
        ),
    ],
    ids=str,
)
def test_the_other_pre_tokenizers(step, tmp_path):
    tokenizer = showing(None, step)
    tokenizer.add_special_tokens(["<s>"])
    assert_same(tokenizer, random_texts([*"aS-- \n\r12'▁", "<s>"]), tmp_path)


def trained(model, trainer):
    """As Llama 2's and Phi-3's: on characters, with bytes for those that it lacks."""
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = P.Metaspace()
    special = ["<unk>", "<s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    options = {"unk_token": "<unk>"} if trainer is trainers.UnigramTrainer else {}
    trainer = trainer(vocab_size=800, special_tokens=special, show_progress=False, **options)
    tokenizer.train_from_iterator(language_reference(), trainer)
    return tokenizer


@pytest.mark.parametrize(
    "options",
    [
        {"byte_fallback": True},
        {"unk_token": "<unk>", "fuse_unk": True},
        {"unk_token": "<unk>"},
        {"ignore_merges": True},
        {"type": "Unigram", "byte_fallback": True},
        {"type": "Unigram"},
    ],
    ids=str,
)
def test_the_subword_models_and_their_decoding(options, tmp_path):
    is_unigram = "type" in options
    kind = (
        (models.Unigram(), trainers.UnigramTrainer)
        if is_unigram
        else (models.BPE(), trainers.BpeTrainer)
    )
    description = json.loads(trained(*kind).to_str())
    description["model"] |= options
    del description["added_tokens"][2:]
    if options.get("ignore_merges"):
        del description["model"]["merges"][100:]
    tokenizer = Tokenizer.from_str(json.dumps(description))
    tokenizer.pre_tokenizer = P.Metaspace(prepend_scheme="first", split="ignore_merges" in options)
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", pair="<s> $B:1 <s>:2 $A", special_tokens=[("<s>", 1)]
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    texts = [*TEXTS, *language_reference()[::5], ("one text", "and another")]
    assert_same(tokenizer, texts, tmp_path, decodes=True)


@pytest.mark.parametrize(
    "name",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "openai-community/gpt2",
        "google-t5/t5-small",
        "google-bert/bert-base-cased",
    ],
)
def test_a_published_file_encodes_and_decodes_alike(name, tmp_path):
    tokenizer = Tokenizer.from_file(str(download(name, weights=False) / "tokenizer.json"))
    texts = [*TEXTS, *language_reference(), "<|im_start|>user\n    12 34<|im_end|>"]
    assert_same(tokenizer, texts, tmp_path, decodes=True)
