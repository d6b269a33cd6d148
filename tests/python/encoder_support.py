"""Runs the encoders, and holds them to sentence-transformers."""

import torch
from model_support import BUILD, run, write_lines
from safetensors.torch import load_file
from sentence_transformers import CrossEncoder, SentenceTransformer


def embed(folder, texts, tmp_path, *flags, program="jagged-embed"):
    lines, output = write_lines(tmp_path / "texts.txt", texts), tmp_path / "out.safetensors"
    run(program, "--model", folder, *flags, lines, output)
    return load_file(output)["embeddings"].clone()


def assert_matches_sentence_transformers(folder, texts, tmp_path, *flags, **options):
    model = SentenceTransformer(str(folder), device="cpu")
    expected = model.encode(texts, batch_size=4, convert_to_tensor=True, **options)
    torch.testing.assert_close(embed(folder, texts, tmp_path, *flags), expected, rtol=0, atol=1e-4)


def assert_ranks_as_cross_encoder(folder, query, documents):
    """Through the example, which prints each score and its document, best first."""
    printed = run(BUILD / "examples/rerank", folder, query, *documents)
    scores = {
        text: float(score) for score, text in (x.split("\t", 1) for x in printed.split("\n")[:-1])
    }
    assert list(scores.values()) == sorted(scores.values(), reverse=True)
    pairs = [(query, document) for document in documents]
    expected = CrossEncoder(str(folder), device="cpu").predict(
        pairs, batch_size=4, convert_to_tensor=True
    )
    actual = torch.tensor([scores[document] for document in documents])
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4)
