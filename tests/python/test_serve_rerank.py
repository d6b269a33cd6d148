"""jagged-serve with several models, a reranker among them, through Cohere's client."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import cohere
import httpx
import numpy as np
import pytest
from model_support import BUILD, MINILM, RERANKER, TEXTS, TOOLS, download, edit
from sentence_transformers import CrossEncoder
from serve_support import ask, client_of, embed

import compare_rerank
from running_server import running_server

QUERY = "How much does the fox cost?"
DOCUMENTS = [*TEXTS[:10], 'A "quoted"\nline \\ </b>']
TOO_LONG = TEXTS[-1]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    (folder / "plain").symlink_to(download(MINILM))
    prompted = shutil.copytree(download(MINILM), folder / 'with "prompts"')
    edit(
        prompted / "config_sentence_transformers.json",
        {"prompts": {"query": "q: ", "passage": "p: "}},
    )
    others = ["--model", f"{prompted}/", "--model", f"reranker={download(RERANKER)}"]
    with running_server(
        TOOLS / "jagged-serve", folder / "plain", *others, "--threads", 2
    ) as started:
        yield started


@pytest.fixture(scope="module")
def cross_encoder():
    return CrossEncoder(str(download(RERANKER)), device="cpu")


def rerank(server, **fields):
    return ask(server, {"query": QUERY, "documents": DOCUMENTS} | fields, path="/v1/rerank")


def scores(server, **fields):
    results = rerank(server, **fields)[1]["results"]
    return [result["relevance_score"] for result in sorted(results, key=lambda x: x["index"])]


@pytest.mark.parametrize("client", [cohere.Client, cohere.ClientV2])
def test_coheres_clients_get_the_best_documents_first(client, server, cross_encoder):
    with httpx.Client(trust_env=False) as direct:
        own = client("unused", base_url=f"http://127.0.0.1:{server.port}", httpx_client=direct)
        results = own.rerank(model="rerank-v3.5", query=QUERY, documents=DOCUMENTS, top_n=3).results
    expected = cross_encoder.rank(QUERY, DOCUMENTS, top_k=3)
    assert [x.index for x in results] == [x["corpus_id"] for x in expected]
    actual = [x.relevance_score for x in results]
    assert actual == pytest.approx([x["score"] for x in expected], abs=1e-4)


def test_jinas_form_gives_the_documents_back(server):
    objects = [{"text": text, "id": i} for i, text in enumerate(DOCUMENTS)]
    status, answer = rerank(server, documents=objects, return_documents=True, top_n=99, priority=1)
    assert (status, answer["model"], len(answer["results"])) == (200, "reranker", len(DOCUMENTS))
    assert all(x["document"] == {"text": DOCUMENTS[x["index"]]} for x in answer["results"])
    assert rerank(server, query="a", documents=["b"])[1]["usage"] == {"total_tokens": 5}
    assert rerank(server, documents=[])[1]["results"] == []


def test_a_long_document_is_cut_if_that_is_asked_for(server, cross_encoder):
    expected = cross_encoder.predict([(QUERY, TOO_LONG)])
    for field in ({"truncation": True}, {"max_tokens_per_doc": 4096}):
        assert scores(server, documents=[TOO_LONG], **field) == pytest.approx(expected, abs=1e-4)
    cut = scores(server, documents=["one two three"], max_tokens_per_doc=2)
    assert cut == scores(server, documents=["one two"])


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"query": None}, "the field query is missing"),
        ({"query": ["a"]}, "query must be a string"),
        ({"documents": "a"}, "documents must be a list"),
        ({"documents": ["a", {"title": "b"}]}, "documents[1] must be a string"),
        ({"documents": ["a", "b", TOO_LONG]}, "documents[2], with the query, is longer than"),
        ({"documents": ["a"] * 2049}, "more than 2048 texts"),
        ({"top_n": 0}, "top_n must be an integer of at least 1"),
        ({"topN": 1}, "no field topN; write top_n"),
        ({"rank_fields": ["title"]}, "rank_fields would change the result"),
        ({"model": "plain"}, "plain is not a reranker"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_its_cause(server, fields, cause):
    status, answer = rerank(server, **fields)
    assert status == 400
    assert cause in answer["error"]["message"]


def test_the_models_are_listed_and_chosen_by_name(server):
    with client_of(server) as client:
        assert [x.id for x in client.models.list()] == ["plain", 'with "prompts"', "reranker"]
    status, answer = ask(server, {"input": "a", "model": "other"})
    assert (status, answer["error"]["message"]) == (
        404,
        'model must be one of plain, with "prompts"',
    )


@pytest.mark.parametrize(
    ("field", "prompt"),
    [
        ({}, ""),
        ({"prompt_name": "query"}, "q: "),
        ({"input_type": "search_query"}, "q: "),
        ({"task_type": "RETRIEVAL_QUERY"}, "q: "),
        ({"input_type": "clustering"}, ""),
        ({"input_type": "document"}, "p: "),
        ({"task": "retrieval.passage"}, "p: "),
    ],
    ids=str,
)
def test_a_request_chooses_a_prompt(server, field, prompt):
    actual = embed(server, "a text", 'with "prompts"', extra_body=field)
    assert np.array_equal(actual, embed(server, prompt + "a text", "plain"))


def test_a_kind_of_text_that_no_prompt_fits_is_refused(server):
    status, answer = ask(server, {"input": "a", "model": 'with "prompts"', "input_type": "qeury"})
    assert status == 400
    assert "no prompt for the kind of text qeury" in answer["error"]["message"]


def test_clients_of_two_models_get_the_bits_that_they_get_alone(server):
    def both(i):
        return scores(server, documents=DOCUMENTS[i : i + 2]), embed(
            server, DOCUMENTS[i], "plain"
        ).tolist()

    alone = list(map(both, range(8)))
    with ThreadPoolExecutor(32) as pool:
        assert list(pool.map(both, [*range(8)] * 4)) == alone * 4


def test_every_contestant_of_the_comparison_gives_the_same_scores():
    requests = [{"query": QUERY, "documents": ["a fox", "costs a lot"]}] * 2
    row = compare_rerank.compare(
        requests, download(RERANKER), BUILD, threads=1, clients=2, rounds=1
    )
    assert row["documents"] == "2"
    assert {"CrossEncoder", "ONNX Runtime", "99th, ms"} < row.keys()
