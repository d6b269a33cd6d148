"""jagged-serve, through the official client and through plain HTTP."""

import gzip
import http.client
import json
import select
import signal
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import openai
import pytest
from model_support import MINILM, TEXTS, TOOLS, download, run, write_lines
from prometheus_client.parser import text_string_to_metric_families
from safetensors.numpy import load_file
from serve_support import ask, client_of, embed

from running_server import running_server

# The last of TEXTS is past the model's limit.
*FITTING, TOO_LONG = TEXTS
# Seconds of work for one thread.
HEAVY = ["word " * 250] * 40
# Minutes of it.
ENDLESS = {"input": ["word " * 250] * 2048}


def serving(*flags):
    return running_server(TOOLS / "jagged-serve", download(MINILM), *flags)


def health(server):
    return ask(server, method="GET", path="/health")[1]


def start_heavy_request(server, pool):
    answer = pool.submit(embed, server, HEAVY)
    while health(server)["requests"] == 0:
        assert not answer.done()
        time.sleep(0.005)
    return answer


def wait_for_requests(server, count):
    while health(server)["requests"] != count:
        time.sleep(0.005)


def start_endless_request(server):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.request("POST", "/v1/embeddings", json.dumps(ENDLESS))
    wait_for_requests(server, 1)
    return connection


@pytest.fixture(scope="module")
def server():
    with serving("--threads", 2) as started:
        yield started


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """jagged-embed's vector for each of TEXTS, from a run on that text alone."""
    folder = tmp_path_factory.mktemp("alone")
    out = folder / "out.safetensors"
    rows = []
    for text in TEXTS:
        run(
            "jagged-embed", "--model", download(MINILM), write_lines(folder / "in.txt", [text]), out
        )
        rows.append(load_file(out)["embeddings"][0].copy())
    return np.array(rows)


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}, {"dimensions": 384}])
def test_the_official_client_gets_the_bits_of_jagged_embed(server, alone, options):
    assert embed(server, FITTING, **options).tobytes() == alone[:-1].tobytes()
    assert embed(server, TEXTS[2], **options).tobytes() == alone[2].tobytes()


def test_fewer_dimensions_are_normalized_again(server, alone):
    start = alone[:-1, :100]
    expected = start / np.linalg.norm(start, axis=1, keepdims=True)
    np.testing.assert_allclose(embed(server, FITTING, dimensions=100), expected, rtol=0, atol=1e-7)


def test_fields_that_change_no_result_are_ignored(server):
    extra = {"input_type": "passage", "task": "text-matching", "truncate": "START", 'a"\n': 1}
    extra |= {"normalize": True, "embedding_type": ["float"], "options": {"seed": [1]}}
    assert ask(server, {"input": "a", **extra}) == ask(server, {"input": "a"})


def test_token_ids_give_what_their_text_does_and_are_counted(server):
    hello = [101, 7592, 102]
    assert embed(server, hello).tobytes() == embed(server, "hello").tobytes()
    status, answer = ask(server, {"input": [hello, hello], "user": "someone", "dimensions": None})
    assert (status, answer["object"], answer["model"]) == (200, "list", download(MINILM).name)
    assert answer["usage"] == {"prompt_tokens": 6, "total_tokens": 6}


def test_32_clients_get_their_own_bits_beside_bad_requests(server, alone):
    def one_client(number):
        with client_of(server) as client:
            for turn in range(4):
                place = (number + turn) % len(FITTING)
                answer = client.embeddings.create(model="any", input=FITTING[place])
                assert np.float32(answer.data[0].embedding).tobytes() == alone[place].tobytes()
                with pytest.raises(openai.BadRequestError, match="token id from 0 to 30521"):
                    client.embeddings.create(model="any", input=[101, 30522, 102])

    before = health(server)
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(one_client, range(32)))
    after = health(server)
    assert after["texts"] - before["texts"] == 128
    assert after["requests"] == 0


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"", 400, "not valid JSON"),
        (b'{"input": "a"', 400, "not valid JSON"),
        (b'{"input": "\xff"}', 400, "UTF-8"),
        (b'{"input": "\\ud800"}', 400, "surrogate"),
        (b'{"input": [1e999]}', 400, "overflow"),
        (b'["a"]', 400, "must be a JSON object"),
        (b"[" * 1_000_000, 400, "nested deeper"),
        ({"model": "any"}, 400, "input is missing"),
        ({"input": []}, 400, "empty list"),
        ({"input": 7}, 400, "input must be a string or a list, but is number"),
        ({"input": ["a", None]}, 400, "input[1] must be a string"),
        ({"input": [{"text": "a"}]}, 400, "input[0] must be a string or a list, but is object"),
        ({"input": ["a"] * 2049}, 400, "more than 2048 texts"),
        ({"input": [[101, 102]] * 2049}, 400, "more than 2048 texts"),
        ({"input": [["a"] * 257]}, 400, "longer than the model's limit"),
        ({"input": "a", "tags": [{}] * 10_000}, 400, "more values than 2048 texts need"),
        ({"input": ["a", TOO_LONG]}, 400, "input[1] is longer than the model's limit of 256"),
        ({"input": [101, *[5] * 255, 102]}, 400, "longer than the model's limit"),
        ({"input": [15339, 1917]}, 400, "this model's token ids, from 101 to 102"),
        ({"input": [[]]}, 400, "input[0] must be this model's token ids"),
        ({"input": [101, -1, 102]}, 400, "input[1] must be a token id"),
        ({"input": [101, 2**32, 102]}, 400, "input[1] must be a token id"),
        ({"input": "a", "dimensions": 385}, 400, "dimensions must be at most 384"),
        ({"input": "a", "dimensions": 0}, 400, "dimensions must be an integer of at least 1"),
        ({"input": "a", "Dimension": 8}, 400, "no field Dimension; write dimensions"),
        ({"input": "a", "normalize": False}, 400, "normalize would change the result"),
        ({"input": "a", "embedding_type": "binary"}, 400, "embedding_type would change"),
        ({"input": "a", "prompt_name": "other"}, 400, "no prompt named other; it has none"),
        ({"input": "a", "truncate": 5}, 400, "truncate must be true, false or a side"),
        ({"input": "a", "truncate_prompt_tokens": 1}, 400, "no room"),
        ({"input": TOO_LONG, "truncate": "START"}, 400, "can lose only a text's end"),
        ({"input": "a", "dimentions": 8}, 400, "no field dimentions; write dimensions"),
        ({"input": "a", "truncation_side": True}, 400, "must be left or right"),
        ({"input": [1] * 500_000 + [{}] * 8000}, 400, "longer than the model's limit"),
        ({"input": "a", "encoding_format": "int8"}, 400, "float or base64"),
        ({"input": "a", "model": 1}, 400, "model must be a string"),
        ({"input": " " * (9 << 20)}, 413, "larger than 8 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_refused_with_its_cause(server, body, status, cause):
    actual, answer = ask(server, body)
    assert actual == status
    assert cause in answer["error"]["message"]


def test_the_limit_holds_however_the_body_is_sent(server):
    large = b" " * (9 << 20)
    assert ask(server, iter([large]))[0] == 413
    assert ask(server, gzip.compress(large), headers={"Content-Encoding": "gzip"})[0] == 413


def test_curls_default_content_type_a_byte_order_mark_and_crlf_are_taken(server):
    body = b'\xef\xbb\xbf{\r\n"input": "a"' + b" " * 10_000 + b"}\r\n"
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert ask(server, body, headers=form) == ask(server, {"input": "a"})


def test_other_routes_and_protocols_are_refused_in_json(server):
    assert ask(server, {}, path="/v1/chat/completions")[0] == 404
    assert ask(server, method="GET")[0] == 405
    assert ask(server, b"", headers={"Content-Type": "multipart/form-data; boundary=a"})[0] == 415
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"hello\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_the_most_inputs_and_the_most_tokens_are_taken(server):
    assert len(embed(server, [[101, 102]] * 2048)) == 2048
    assert len(embed(server, [101, *[5] * 254, 102])) == 1


@pytest.mark.parametrize(("method", "path"), [("POST", "/nope"), ("PUT", "/health")])
def test_a_refused_body_is_not_taken_for_the_next_request(server, method, path):
    inner = b"GET /nope HTTP/1.1\r\n\r\n"
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request(method, path, headers={"Content-Length": str(len(inner))})
    time.sleep(0.1)
    connection.send(inner)
    assert "error" in json.load(connection.getresponse())
    connection.request("GET", "/health")
    assert connection.getresponse().status == 200


@pytest.mark.parametrize(
    "start", [b"POST /v1/embeddings HTTP/1.1\r\nRange: x", b"GET /health HTTP/1.1"]
)
def test_a_body_that_is_not_read_ends_the_connection(server, start):
    inner = b"GET /v1/models HTTP/1.1\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"%s\r\nContent-Length: %d\r\n\r\n%s" % (start, len(inner), inner))
        assert connection.makefile("rb").read().count(b"HTTP/1.1 ") == 1


def test_a_post_without_a_length_has_an_empty_body(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"POST /v1/embeddings HTTP/1.1\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 400"


def test_idle_connections_keep_no_one_out_and_a_crowd_is_asked_to_close(server):
    with ExitStack() as stack:
        for _ in range(850):
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        connection = http.client.HTTPConnection("127.0.0.1", server.port)
        connection.request("GET", "/health")
        response = connection.getresponse()
        assert (response.status, response.headers["Connection"]) == (200, "close")


def test_a_client_that_leaves_harms_no_one(server, alone):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request("POST", "/v1/embeddings", json.dumps({"input": ["a"] * 200}))
    connection.close()
    assert embed(server, TEXTS[2]).tobytes() == alone[2].tobytes()


@pytest.mark.parametrize(
    "field", [{"truncate": True}, {"truncate": "END"}, {"truncate_prompt_tokens": -1}], ids=str
)
def test_a_request_may_ask_for_truncation(server, alone, field):
    assert embed(server, TOO_LONG, extra_body=field).tobytes() == alone[-1].tobytes()


def test_a_request_may_set_a_lower_limit(server):
    cut = embed(server, "one two three", extra_body={"truncate_prompt_tokens": 4})
    assert cut.tobytes() == embed(server, "one two").tobytes()


def test_truncation_is_asked_for_by_name(alone):
    with serving("--truncate") as server:
        assert embed(server, TOO_LONG).tobytes() == alone[-1].tobytes()
        assert ask(server, {"input": TOO_LONG, "truncate": False})[0] == 400


@pytest.mark.parametrize(
    "start",
    [
        b"POST /v1/embeddings HTTP/1.1\r\nX: ",
        b"POST /v1/embeddings HTTP/1.1\r\nContent-Length: 999\r\n\r\n",
    ],
)
def test_a_request_that_trickles_in_gets_a_408_and_loses_its_connection(start):
    with serving("--request-timeout", 1) as server:
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(start)
            for _ in range(900):
                if select.select([connection], [], [], 0.07)[0]:
                    break
                connection.sendall(b" ")
            response = http.client.HTTPResponse(connection)
            response.begin()
            assert response.status == 408
            assert "--request-timeout" in json.load(response)["error"]["message"]
            with suppress(ConnectionResetError):
                assert connection.recv(1) == b""
        # The clock does not run while a request waits for the model.
        assert len(embed(server, HEAVY)) == len(HEAVY)


def test_an_api_key_guards_all_but_health(monkeypatch):
    monkeypatch.setenv("JAGGED_API_KEY", "s3cret")
    with serving() as server:
        for key in ("", "Bearer s3cre", "Bearer s3creT", "Bearer s3cret2", "s3cret"):
            headers = {"Authorization": key}
            assert ask(server, {"input": "a"}, headers=headers)[0] == 401
            assert ask(server, {}, path="/v1/rerank", headers=headers)[0] == 401
        assert ask(server, b" " * (9 << 20))[0] == 401
        for path in ("/v1/models", "/metrics"):
            assert ask(server, None, "GET", path)[0] == 401
        assert health(server)["texts"] == 0
        with client_of(server, "s3cret") as client:
            assert len(client.embeddings.create(model="any", input="a").data) == 1
    monkeypatch.setenv("JAGGED_API_KEY", "")
    with pytest.raises(RuntimeError, match="not empty"):
        run("jagged-serve", "--model", download(MINILM), "--port", 0)


def test_prometheus_reads_the_metrics():
    with serving() as server:
        ask(server, {"input": ["hello", "hello there"]})
        ask(server, {"input": 7})
        ask(server, None, "GET", '/a"b')
        connection = http.client.HTTPConnection("127.0.0.1", server.port)
        connection.request("GET", "/metrics")
        families = text_string_to_metric_families(connection.getresponse().read().decode())
    samples = {(x.name, *x.labels.values()): x.value for family in families for x in family.samples}
    assert {
        key[1:]: count for key, count in samples.items() if key[0] == "jagged_requests_total"
    } == {
        ("/v1/embeddings", "200"): 1,
        ("/v1/embeddings", "400"): 1,
        ("other", "404"): 1,
    }
    assert samples["jagged_request_duration_seconds_count", "/v1/embeddings"] == 2
    expected = {"tokens_total": 7, "batch_tokens_sum": 7, "batch_texts_sum": 2, "queue_tokens": 0}
    assert {name: samples["jagged_" + name,] for name in expected} == expected


def test_a_full_queue_answers_429_and_then_recovers():
    with serving("--queue", 1, "--threads", 1) as server, ThreadPoolExecutor() as pool:
        heavy = start_heavy_request(server, pool)
        with pytest.raises(openai.RateLimitError, match="the queue is full") as refusal:
            embed(server, "a")
        assert refusal.value.response.headers["Retry-After"] == "1"
        assert len(heavy.result()) == len(HEAVY)
        assert len(embed(server, "a")) == 1


def test_sigterm_finishes_what_was_accepted():
    flags = ["--threads", 1, "--shutdown-timeout", 600]
    with serving(*flags) as server, ThreadPoolExecutor() as pool:
        heavy = start_heavy_request(server, pool)
        server.process.send_signal(signal.SIGTERM)
        assert not heavy.done()
        assert len(heavy.result()) == len(HEAVY)
        assert server.process.wait(timeout=30) == 0


@pytest.mark.parametrize("resets", [False, True])
def test_the_work_of_a_client_that_has_left_is_dropped(server, resets):
    before = health(server)["texts"]
    connection = start_endless_request(server)
    connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", resets, 0))
    connection.close()
    wait_for_requests(server, 0)
    assert health(server)["texts"] - before < 2048


def test_a_request_that_outlasts_the_deadline_gets_a_503():
    with serving("--threads", 1, "--shutdown-timeout", 0) as server:
        connection = start_endless_request(server)
        server.process.send_signal(signal.SIGTERM)
        response = connection.getresponse()
        assert response.status == 503
        assert "stopping" in json.load(response)["error"]["message"]
        assert server.process.wait(timeout=60) == 1


def test_a_slow_client_cannot_keep_the_server_from_stopping():
    with serving("--shutdown-timeout", 1) as server:
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(
                b"POST /v1/embeddings HTTP/1.1\r\n"
                b"Content-Length: 1000\r\nExpect: 100-continue\r\n\r\n"
            )
            assert connection.recv(12) == b"HTTP/1.1 100"
            server.process.send_signal(signal.SIGTERM)

            def send_slowly():
                for _ in range(999):
                    connection.sendall(b" ")
                    time.sleep(0.1)

            with pytest.raises(ConnectionError):
                send_slowly()
        assert server.process.wait(timeout=60) == 0


def test_a_second_signal_ends_the_server_at_once():
    with serving("--threads", 1, "--shutdown-timeout", 600) as server:
        connection = start_endless_request(server)
        server.process.send_signal(signal.SIGINT)
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(timeout=60) - 128 in (signal.SIGINT, signal.SIGTERM)
        connection.close()


@pytest.mark.parametrize("ranges", ["bytes=0-9", "bytes=0-1,5-9", "bytes=-5", "bytes=999999-"])
def test_a_range_header_is_ignored(server, ranges):
    headers = {"Range": ranges}
    for body in ({"input": "a"}, {"input": 7}):
        assert ask(server, body, headers=headers) == ask(server, body)
    for path in ("/health", "/nope"):
        assert ask(server, None, "GET", path, headers) == ask(server, None, "GET", path)


def test_a_malformed_range_header_is_named(server):
    status, answer = ask(server, None, "GET", "/health", {"Range": "bytes=0-1,9-5"})
    assert status == 416
    assert "Range header" in answer["error"]["message"]


def test_a_port_that_is_taken_is_an_error(server):
    with pytest.raises(RuntimeError, match=f"cannot listen on port {server.port} of 127.0.0.1"):
        run("jagged-serve", "--model", download(MINILM), "--port", server.port)
