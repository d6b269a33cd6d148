"""What the tests of the models and the tools share: their programs, models and texts."""

import json
import os
import subprocess
import unicodedata
from functools import cache
from pathlib import Path

from huggingface_hub import snapshot_download

# `make python-test` builds the programs there.
BUILD = Path(os.environ.get("JAGGED_BUILD", Path(__file__).parents[2] / "build/release"))
TOOLS = BUILD / "tools"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

TEXTS = [
    "",
    "   ",
    "The quick brown fox doesn't jump; it costs $3.50 (or ~€3) at 10:45—really?!",
    "Crème brûlée, naïve façade, Ångström, İstanbul'da ILIK, Straße, ǅungla, ﬁne",
    "Cafe\u0301 and café; ΟΔΥΣΣΕΥΣ, Ὀδυσσεύς; Привет, ёжик! Йод.",
    "我们在东京タワーの下でラーメンを食べました。한국어 문장도 있습니다.",
    "مَرْحَبًا بِالعَالَم، שָׁלוֹם עוֹלָם, नमस्ते दुनिया, สวัสดีชาวโลก, Tiếng Việt có dấu",
    "Tabs\tand\u00a0spaces\u2003of\u3000all\u2028kinds\x0bno\x0cbreak\x85here\u200b\u00ad\ufffd!",
    "Emoji 👩\u200d🔬 🇫🇷 ❤\ufe0f and maths: a≠b, x² ≤ ½, ∑ᵢ, 1\u20e3",
    "[CLS] typed[SEP]tokens [MASK]. [mask] [ PAD ] [[UNK]] [unused1] [SE\u200bP] ##ing",
    "Ring\u302e\u1b44\U0001d165\u0301\u1b44\u034f\u302e\u1b44 out of order",
    unicodedata.normalize("NFD", "Tiếng Việt, 한국어, がぎぐ") + " ｶﾞｷﾞ \uff21\uff22 ㍿ ﷺ ① ™ …",
    "I'LL say it's  1234567 or   12.5%,<s> <pad> <mask>  </s><unk> ▁a \u017f'\u017f \u180e ",
    " ".join(["a" * 100, "a" * 101, "é" * 100, "e\u0301" * 100, "한" * 33, "한" * 34]),
    "antidisestablishmentarianism, " * 150,
]


@cache
def download(name, weights=True):
    patterns = ["*.json", "*.txt", *["model.safetensors"] * weights]
    return Path(snapshot_download(name, allow_patterns=patterns))


def tokenize(folder, inputs, scratch):
    """Our ids, types and decoded text, for each text or pair."""
    (scratch / "inputs.json").write_text(json.dumps(inputs))
    printed = run("jagged-encoder-probe", "tokenize", folder, scratch / "inputs.json")
    return [json.loads(line) for line in printed.split("\n")[:-1]]


def write_lines(path, lines):
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return path


def edit(path, change):
    """Changes a JSON file with a function, or with keys to set, of which ... removes one."""
    content = json.loads(path.read_bytes()) if path.exists() else {}
    if callable(change):
        change(content)
    else:
        content = {key: value for key, value in (content | change).items() if value is not ...}
    path.write_text(json.dumps(content))


def run(program, *arguments):
    """Gives what the program prints, or raises its message."""
    folder = BUILD / "tests" if str(program).endswith("-probe") else TOOLS
    command = [folder / program, *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    if process.returncode != 0:
        raise RuntimeError(process.stderr)
    return process.stdout
