"""Prints the tokenizer's character_tables.h, from what `tokenizers` does with each code point.

That library takes its categories, decompositions and cases from several versions of Unicode, so no
other library agrees with it on all of them.
"""

import struct
import textwrap
from collections.abc import Callable, Iterable

from tokenizers import Regex, normalizers, pre_tokenizers

CHARACTERS = [chr(c) for c in range(0x110000) if not 0xD800 <= c < 0xE000]
# The marks with the highest and the lowest combining class.
LAST_MARK, FIRST_MARK = "\u0345", "\u0334"
CATEGORIES = textwrap.wrap("CcCfCnCoLlLmLoLtLuMcMeMnNdNlNoPcPdPePfPiPoPsScSkSmSoZlZpZs", 2)

HEAD = """\
#pragma once

// Made by scripts/derive_character_tables.py. Do not edit.

#include <cstdint>

namespace jagged::models::tokenizer::tables {

struct Range {
  char32_t first, last;
};

// Every `step`th character from `first` to `last` has its lower case `offset` further on.
struct CaseRun {
  char32_t first, last;
  int32_t step, offset;
};

// The general category in regular expressions, from `first` up to the next run.
struct CategoryRun {
  char32_t first;
  char name[3];
};

// clang-format off"""
TAIL = "// clang-format on\n\n}  // namespace jagged::models::tokenizer::tables"


def bert_stage(stage: str) -> Callable[[str], str]:
    off = dict.fromkeys(["clean_text", "handle_chinese_chars", "strip_accents", "lowercase"], False)
    normalize: Callable[[str], str] = normalizers.BertNormalizer(
        **off | {stage: True}
    ).normalize_str
    return normalize


def ranges(belongs: Callable[[str], bool]) -> list[str]:
    runs: list[list[int]] = []
    for code in map(ord, filter(belongs, CHARACTERS)):
        if runs and runs[-1][1] == code - 1:
            runs[-1][1] = code
        else:
            runs.append([code, code])
    return [f"{{{first:#x},{last:#x}}}" for first, last in runs]


def case_runs() -> list[str]:
    lower = bert_stage("lowercase")
    # The tokenizer knows this one by name.
    assert [c for c in CHARACTERS if len(lower(c)) != 1] == ["\u0130"]
    runs: list[list[int]] = []
    for code, offset in ((ord(c), ord(lower(c)[0]) - ord(c)) for c in CHARACTERS if lower(c) != c):
        first, last, step, last_offset = runs[-1] if runs else [0, 0, 0, 0]
        if offset == last_offset and (first == last or code - last == step):
            runs[-1] = [first, code, code - last, offset]
        else:
            runs.append([code, code, 1, offset])
    return [f"{{{first:#x},{last:#x},{step},{offset}}}" for first, last, step, offset in runs]


def category_runs() -> list[str]:
    text, runs = "".join(CHARACTERS), []
    for name in CATEGORIES:
        keep = pre_tokenizers.Split(Regex(rf"\p{{{name}}}+"), "removed", invert=True)
        runs += [(ord(run[0]), name) for run, _ in keep.pre_tokenize_str(text)]
    return [f'{{{first:#x},"{name}"}}' for first, name in sorted(runs)]


def joined_by_nfc() -> set[str]:
    nfd = normalizers.NFD().normalize_str
    return {part for parts in map(nfd, CHARACTERS) if len(parts) > 1 for part in parts}


def replacing_graphemes_of_a() -> Callable[[str], str]:
    """SentencePiece's normalizer with one rule: a grapheme that begins with a becomes b."""
    units = [0] * 512
    units[0] = 256 << 10
    units[256 ^ ord("a")] = 1 << 10 | 1 << 8 | ord("a")
    units[256 ^ ord("a") ^ 1] = 1 << 31
    rules = struct.pack("<513I", 4 * len(units), *units) + b"b\0"
    normalize: Callable[[str], str] = normalizers.Precompiled(rules).normalize_str
    return normalize


def table(declaration: str, entries: Iterable[str]) -> str:
    lines = textwrap.wrap(", ".join(entries), 100, initial_indent="  ", subsequent_indent="  ")
    return "\n".join([f"inline constexpr {declaration}[] = {{", *lines, "};"])


def header() -> str:
    clean, pad, strip = map(bert_stage, ["clean_text", "handle_chinese_chars", "strip_accents"])
    split = pre_tokenizers.BertPreTokenizer().pre_tokenize_str
    digits = pre_tokenizers.Digits().pre_tokenize_str
    words = pre_tokenizers.Whitespace().pre_tokenize_str
    nfd, nfkd = normalizers.NFD().normalize_str, normalizers.NFKD().normalize_str
    replace, joined = replacing_graphemes_of_a(), joined_by_nfc()

    def is_moved_by_nfd(c: str) -> bool:
        return nfd(LAST_MARK + c) != LAST_MARK + c or nfd(c + FIRST_MARK) != c + FIRST_MARK

    classes: dict[str, Callable[[str], bool]] = {
        "kDropped": lambda c: clean(c) == "",
        "kSpaces": lambda c: clean(c) == " ",
        "kIdeographs": lambda c: pad(c) != c,
        "kPunctuation": lambda c: len(split(f"a{c}a")) == 3,
        "kAccents": lambda c: strip(c) == "",
        "kDecomposedOrReordered": is_moved_by_nfd,
        "kCompatibilityForms": lambda c: nfkd(c) != nfd(c),
        "kComposing": joined.__contains__,
        "kGraphemeExtenders": lambda c: replace("a" + c) == "b",
        "kNumeric": lambda c: len(digits(f"a{c}a")) == 3,
        "kWordCharacters": lambda c: len(words(f"a{c}a")) == 1,
    }
    tables = [table(f"Range {name}", ranges(belongs)) for name, belongs in classes.items()]
    tables.append(table("CaseRun kCapitals", case_runs()))
    tables.append(table("CategoryRun kCategories", category_runs()))
    return "\n".join([HEAD, *tables, TAIL])


if __name__ == "__main__":
    print(header())
