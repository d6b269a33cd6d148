"""Times jagged-serve under concurrent clients against jagged-embed, and checks the answers."""

import base64
import random
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from safetensors.numpy import load_file

from hub import MINILM, model_folder
from report import markdown
from running_server import post_all, running_server
from workloads import make_parser, parse_for_server

MAX_TOKENS = 256
# Enough that starting and stopping the clients counts for little.
LEAST_TOKENS = 20_000


def random_texts(model: Path, lengths: list[int]) -> list[str]:
    """Of words that are one token each."""
    words = re.findall(r"^[a-z]+$", (model / "vocab.txt").read_text(), re.MULTILINE)
    sizes = [min(max(length, 2), MAX_TOKENS) for length in lengths]
    draw = random.Random(0)
    repeats = -(-LEAST_TOKENS // sum(sizes))
    return [" ".join(draw.choices(words, k=size - 2)) for size in sizes * repeats]


def time_embed(
    program: Path, model: Path, texts: list[str], threads: int
) -> tuple[float, list[bytes]]:
    """Its own figure of tokens per second, which leaves out loading and saving."""
    with tempfile.TemporaryDirectory() as folder:
        lines, out = Path(folder, "texts.txt"), Path(folder, "out.safetensors")
        lines.write_text("".join(f"{text}\n" for text in texts))
        command = [
            str(part) for part in (program, "--model", model, "--threads", threads, lines, out)
        ]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return float(report.split()[-2]), [row.tobytes() for row in load_file(out)["embeddings"]]


def time_serve(port: int, texts: list[str], clients: int) -> tuple[float, list[bytes]]:
    bodies = [{"input": text, "encoding_format": "base64"} for text in texts]
    load = post_all(port, "/v1/embeddings", bodies, clients)
    tokens = sum(answer["usage"]["total_tokens"] for answer in load.answers)
    vectors = [base64.b64decode(answer["data"][0]["embedding"]) for answer in load.answers]
    return tokens / load.seconds, vectors


def main() -> None:
    parser = make_parser(__doc__)
    options, workloads = parse_for_server(parser, rounds=7)

    model, tools = model_folder(MINILM), options.build / "tools"
    rows = [["workload", "jagged-embed", "jagged-serve", "share"]]
    with running_server(tools / "jagged-serve", model, "--threads", options.threads) as server:
        for name, lengths in workloads.items():
            texts = random_texts(model, lengths)
            turns = []
            for _ in range(options.rounds):
                batch, expected = time_embed(tools / "jagged-embed", model, texts, options.threads)
                served, actual = time_serve(server.port, texts, options.clients)
                if actual != expected:
                    sys.exit("an answer's bits differ from jagged-embed's")
                turns.append((batch, served, served / batch))
            batch, served, share = map(statistics.median, zip(*turns, strict=True))
            rows.append([name, f"{batch:.0f}", f"{served:.0f}", f"{share:.0%}"])
    print(f"Tokens per second on {options.threads} thread(s), with {options.clients} clients\n")
    print(markdown(rows))


if __name__ == "__main__":
    main()
