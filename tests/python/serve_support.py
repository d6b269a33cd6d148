"""Two clients of jagged-serve: OpenAI's, and plain HTTP."""

import http.client
import json

import numpy as np
import openai


def client_of(server, key="unused"):
    url = f"http://127.0.0.1:{server.port}/v1"
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(base_url=url, api_key=key, max_retries=0, http_client=direct)


def embed(server, texts, model="any", **options):
    with client_of(server) as client:
        answer = client.embeddings.create(model=model, input=texts, **options)
    assert [item.index for item in answer.data] == list(range(len(answer.data)))
    return np.array([item.embedding for item in answer.data], np.float32)


def ask(server, body=None, method="POST", path="/v1/embeddings", headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.request(
        method, path, json.dumps(body) if isinstance(body, dict) else body, headers or {}
    )
    response = connection.getresponse()
    return response.status, json.load(response)
