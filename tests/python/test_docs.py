"""The docs' Python code runs, their links lead somewhere, and their list of operations is true."""

import re
from pathlib import Path

import pytest
import torch

import jagged

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TABLE = (ROOT / "docs/reference/operations.md").read_text()

FLOATS = {torch.float32, torch.float16, torch.bfloat16}
INTEGERS = {torch.int32, torch.int64}
KINDS = {"floats": FLOATS, "integers": INTEGERS, "bool": {torch.bool}}
KINDS["computable"] = FLOATS | INTEGERS | {torch.bool}
KINDS["all"] = KINDS["computable"] | {torch.int8, torch.uint8, torch.int16}
CLAIMS = {
    name: set().union(*(KINDS[kind] for kind in dtypes.split(", ")))
    for names, dtypes in re.findall(r"\| (`.*`) \| (.*) \| CPU", TABLE)
    for name in re.findall(r"`(\w+)`", names)
}

# Each operation's arguments, where x is [2, j, 2, 2] with lengths 2 and 2, and d is dense.
CALLS = {
    "scaled_dot_product_attention scaled_dot_product_attention_with_lse clamp": "x, x, x",
    "pointwise_attention": "x, x, x",
    "merge_attention": "*[scaled_dot_product_attention_with_lse(x, x, x)] * 2",
    "append_kv": "PagedKV(clone(d), clone(d), view(arange(2), (2, 1)), x.ragged()), x, x",
    "linear matmul": "x, d[0][0]",
    "maxsim": "flatten(x, 2), flatten(x, 2)",
    "pairwise_matmul": "x, x",
    "nested_tensor": "[x, x]",
    "nested_from_padded nested_narrow": "d, [x.ragged(), Ragged.from_lengths([1, 2, 0, 1])]",
    "pack_weight quantize_weight": "d[0][0]",
    "add sub mul div floor_divide remainder pow minimum maximum eq ne lt le gt ge copy_": "x, x",
    "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor": "x, x",
    "where": "x == x, x, x",
    "rotary_embedding": "x, rotary_frequencies(2)",
    "cumsum softmax log_softmax topk unsqueeze prepend_token append_token full_like": "x, 1",
    "split split_by_tokens": "x, 1",
    "cross_entropy cross_entropy_per_token": "x, zeros_like(select(x, 3, 0), DType.int64)",
    "embedding embedding_bag": "select(select(x, 3, 0), 2, 0), ones((2, 2))",
    "cat stack": "[x, x], 2",
    "flip chunk": "d, 1",
    "gather": "x, 2, zeros_like(x, DType.int64)",
    "masked_fill": "x, ones_like(x, DType.boolean), 1",
    "bucketize": "x, d[0, 0, 0]",
    "conv1d": "x[..., 0], d[0]",
    "binary_cross_entropy_with_logits": "x, x",
    "uniform normal sample": "x, [1, 2]",
    "dropout": "x, 0.5, [1, 2]",
    "from_sequences": "[d, d]",
    "index_select": "x, 0, [0]",
    "index_add": "d, 0, [0, 1], d",
    "masked_select": "x, position_ids(x) > 0",
    "split_sequences split_with_sizes": "x, [1, 1]",
    "view reshape expand": "x, x.shape",
    "flatten": "x, 2",
    "unflatten": "x, 2, (1, 2)",
    "squeeze": "unsqueeze(x, 2), 2",
    "transpose select slice": "x, 2, 1",
    "permute": "x, (0, 2, 1, 3)",
    "narrow from_padded": "d, [1, 2]",
    "from_padded_mask": "d, padding_mask(x.ragged())",
    "from_dense": "d",
    "to": "x, DType.float32",
}
ARGUMENTS = {name: arguments for names, arguments in CALLS.items() for name in names.split()}


def accepts(name, dtype):
    x = jagged.from_dense(torch.ones(2, 2, 2, 2, dtype=dtype))
    names = {"x": x, "d": jagged.to_dense(x)}
    try:
        eval(f"{name}({ARGUMENTS.get(name, 'x')})", vars(jagged) | names)
    except jagged.InvalidArgument:
        return False
    return True


@pytest.mark.parametrize("name", CLAIMS)
def test_an_operation_takes_the_dtypes_that_the_table_says(name):
    assert {dtype for dtype in KINDS["all"] if accepts(name, dtype)} == CLAIMS[name]


def test_the_table_has_every_operation():
    others = [
        "compile",
        "context",
        "device",
        "export",
        "factories",
        "function",
        "gradients",
        "onnx",
        "safetensors",
        "streams",
        "sym_int",
        "trace",
        "vmap",
    ]
    declared = set()
    for header in (ROOT / "include/jagged").glob("*.h"):
        if header.stem not in others:
            pattern = r"^(?:[A-Za-z][\w:<>]* |JAGGED_[A-Z]+ARY\()(\w+)[(,]"
            declared.update(re.findall(pattern, header.read_text(), re.MULTILINE))
    assert len(declared) > 100
    assert declared <= set(re.findall(r"`(\w+)`", TABLE))


def python_blocks(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    # test_guides.py, test_cuda.py and `make check-spark` run the others.
    if page.parent.name == "guides":
        return []
    return [block for block in blocks if "torch.cuda" not in block and "pyspark" not in block]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name
)
def test_python_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for block in python_blocks(page):
        exec(block, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", line).replace(" ", "-") for line in headings]
