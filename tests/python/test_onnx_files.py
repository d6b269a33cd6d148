"""What load_onnx makes of a file's names, functions and external data, and what it refuses."""

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import jagged

X = jagged.from_sequences([torch.tensor([[1.0, 2], [3, 4]]), torch.tensor([[5.0, 6]])])


@pytest.fixture
def write(tmp_path):
    def write(graph, functions="", opset=18, weights=(), **saving):
        imports = f'opset_import: ["" : {opset}, "local" : 1]'
        model = onnx.parser.parse_model(f"<ir_version: 10, {imports}> g {graph} {functions}")
        model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights)
        onnx.save(model, tmp_path / "model.onnx", **saving)
        return tmp_path / "model.onnx"

    return write


def lists(x):
    return [torch.from_dlpack(x[i]).tolist() for i in range(x.shape[0])]


def running_sum(dimensions, axis):
    return f"""(float[{dimensions}] x) => (float[{dimensions}] y) <int64 axis = {{{axis}}}>
        {{ y = CumSum(x, axis) }}"""


@pytest.mark.parametrize(
    ("dimensions", "axis", "options"),
    [
        ("batch_size, T, 2", 1, {}),
        ("T, Batch, 2", 0, {}),
        ("1, T, 2", 1, {}),
        ("s7, s3, 2", 0, {"batch_dimensions": "s3"}),
        ("?, ?, 2", 1, {"batch_dimensions": "#0"}),
        ("T, 2", 0, {"sequence_dimensions": ["T"]}),
        ("batch, T, D", 1, {"sequence_dimensions": "T"}),
    ],
)
def test_dimensions_by_name_or_option(write, dimensions, axis, options):
    y = jagged.load_onnx(write(running_sum(dimensions, axis)), **options)(X)["y"]
    assert lists(y) == [[[1, 2], [4, 6]], [[5, 6]]]


@pytest.mark.parametrize("dimensions", ["s7, s3, 2", "N, 2", "batch, T, D"])
def test_a_dimension_in_doubt_is_not_guessed(write, dimensions):
    with pytest.raises(jagged.FileError, match=rf"is f32\[{dimensions}\].*batch_dimensions"):
        jagged.load_onnx(write(running_sum(dimensions, 0)))


def test_rows_shared_inputs_and_chosen_outputs(write):
    path = write("""(float[batch, T, 2] x, float[batch, 2] row, float[2] all)
        => (float[batch, 2] y, float[batch, T, T] pairs) <int64[1] axes = {1}> {
            total = ReduceSum<keepdims = 0>(x, axes)
            y = Sum(total, row, all)
            pairs = Einsum<equation = "bid,bjd->bij">(x, x)
        }""")
    with pytest.raises(jagged.FileError, match="pairs has two sequence dimensions"):
        jagged.load_onnx(path)
    model = jagged.load_onnx(path, outputs="y")
    rows, shared = torch.tensor([[0.0, 0], [10, 10]]), np.array([100, 200], np.float32)
    assert lists(model(x=X, row=rows, all=shared)["y"]) == [[104, 206], [115, 216]]
    with pytest.raises(jagged.InvalidArgument, match=r"x must be a JaggedTensor .* from_padded"):
        model(torch.ones(2, 2, 2), rows, shared)
    with pytest.raises(jagged.InvalidArgument, match="the input 'all' is missing"):
        model(X, rows)


def test_int8_takes_a_tied_head_and_leaves_tables_of_positions_exact(write):
    words = torch.randn(1024, 64).numpy()
    masks = np.triu(np.full((1024, 64), -np.inf, np.float32))
    path = write(
        """(int64[batch, T] input_ids, int64[batch, T] position_ids)
        => (float[batch, T, 1024] logits, float[batch, T, 64] mask) {
            x = Gather(words, input_ids)
            head = Transpose<perm = [1, 0]>(words)
            logits = MatMul(x, head)
            mask = Gather(masks, position_ids)
        }""",
        weights=[("words", words), ("masks", masks)],
    )
    ids = jagged.from_sequences([torch.tensor([5, 1023]), torch.tensor([0])])
    expected = torch.from_numpy(words[[5, 1023, 0]] @ words.T)
    for weights, error in [(None, 1e-6), ("int8", 0.02)]:
        model = jagged.load_onnx(path, weights=weights)
        outputs = model(ids, ids)
        logits = torch.from_dlpack(outputs["logits"].values())
        assert (logits - expected).norm() < error * expected.norm()
        assert np.array_equal(outputs["mask"].values().numpy(), masks[[5, 1023, 0]])
    assert "linear.int8" in [node.operation for node in model.traces()[0].nodes]


@pytest.mark.parametrize("use", ["Sin", "Cos", "Softmax"])
def test_int8_leaves_angles_and_masks_exact_whatever_their_input_is_called(write, use):
    path = write(
        f"""(int64[batch, T] steps) => (float[batch, T, 64] y) {{
            rows = Gather(table, steps)
            turned = Neg(rows)
            y = {use}(turned)
        }}""",
        weights=[("table", (torch.randn(1024, 64) * 100).numpy())],
    )
    steps = jagged.from_sequences([torch.tensor([5, 1023]), torch.tensor([0])])
    exact, int8 = (jagged.load_onnx(path, weights=w)(steps)["y"] for w in (None, "int8"))
    assert int8.tolist() == exact.tolist()


def test_einsum_becomes_attention(write):
    path = write("""(float[batch, T, 2, 4] x) => (float[batch, T, 2, 4] y) {
        scores = Einsum<equation = "bqhd,bkhd->bhqk">(x, x)
        weights = Softmax(scores)
        y = Einsum<equation = "...hqk,...khd->...qhd">(weights, x)
    }""")
    x = jagged.from_sequences([torch.randn(3, 2, 4), torch.randn(5, 2, 4)])
    expected = jagged.scaled_dot_product_attention(x, x, x, scale=1)
    found = jagged.load_onnx(path)(x)["y"]
    torch.testing.assert_close(torch.from_dlpack(found[1]), torch.from_dlpack(expected[1]))
    assert "1 x 2 heads of 4" in jagged.inspect_onnx(path)


def test_local_functions_with_attributes_and_branches(write):
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    functions = f"""
        {header} Scale <by: float = 2.0> (x) => (y) {{
            factor = Constant<value_float: float = @by>()
            y = Mul(x, factor)
        }}
        {header} Twice (x) => (y) {{ a = local.Scale(x)  y = local.Scale<by = 5.0>(a) }}"""
    graph = """(float[batch, T, 2] x) => (float[batch, T, 2] y) <int64[1] two = {2}> {
        width = Shape<start = -1>(x)
        fits = Equal(width, two)
        y = If(fits) <then_branch = a () => (float[] z) { z = local.Twice(x) },
                      else_branch = b () => (float[] z) { z = Neg(x) }>
    }"""
    assert lists(jagged.load_onnx(write(graph, functions))(X)["y"])[1] == [[50, 60]]
    endless = f"{header} Twice (x) => (y) {{ y = local.Twice(x) }}"
    with pytest.raises(jagged.FileError, match="past the limit of 32 levels"):
        jagged.load_onnx(write(graph, endless))


def test_a_loop_is_right_and_shown(write):
    path = write("""(float[batch, T, 2] x) => (float[batch, 1, 2] y) <int64[1] k = {1}> {
        [largest] y, places = TopK<axis = 1>(x, k)
    }""")
    assert lists(jagged.load_onnx(path)(X)["y"]) == [[[3, 4]], [[5, 6]]]
    assert "1 x topk has no rule for this case; first at largest" in jagged.inspect_onnx(path)


def test_external_data_must_be_whole_and_inside_the_folder(write, tmp_path):
    graph = "(float[batch, T, 2] x) => (float[batch, T, 2] y) { y = MatMul(x, w) }"
    weights = [("w", 2 * np.eye(2, dtype=np.float32))]
    path = write(graph, weights=weights, save_as_external_data=True, location="w", size_threshold=0)
    assert lists(jagged.load_onnx(path)(X)["y"])[1] == [[10, 12]]

    model = onnx.load(path, load_external_data=False)
    inner = tmp_path / "inner"
    inner.mkdir()
    (inner / "link").symlink_to(tmp_path / "w")
    (inner / "short").write_bytes(b"1234")
    for location, message in [
        ("../w", "not inside the model's folder"),
        (str(tmp_path / "w"), "not inside the model's folder"),
        ("link", "not inside the model's folder"),
        ("short", "cut short"),
        ("missing", "No such file"),
    ]:
        model.graph.initializer[0].external_data[0].value = location
        (inner / "model.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(jagged.FileError, match=message):
            jagged.load_onnx(inner / "model.onnx")


@pytest.mark.parametrize(
    ("attributes", "shape"),
    [
        ("pads = [1, 1]", (5, 4, 3)),
        ("pads = [3, 0], group = 4", (4, 1, 4)),
        ("pads = [2, 3], strides = [2], dilations = [2], group = 2", (6, 2, 3)),
        ('auto_pad = "SAME_LOWER"', (2, 4, 10)),
        ('auto_pad = "SAME_UPPER", strides = [3]', (2, 4, 4)),
    ],
)
def test_a_convolution_runs_on_the_batch(write, attributes, shape):
    rng = np.random.default_rng(0)
    path = write(
        f"""(float[batch, T, 4] x) => (float[] y) {{
            channels_first = Transpose<perm = [0, 2, 1]>(x)
            convolved = Conv<{attributes}>(channels_first, w, b)
            y = Transpose<perm = [0, 2, 1]>(convolved)
        }}""",
        weights=[("w", rng.random(shape, np.float32)), ("b", rng.random(shape[0], np.float32))],
    )
    sequences = [rng.random((length, 4), np.float32) for length in (7, 1, 30)]
    function = jagged.load_onnx(path)
    evaluator = ReferenceEvaluator(str(path))
    for found, x in zip(function(jagged.from_sequences(sequences))["y"], sequences, strict=True):
        np.testing.assert_allclose(found.numpy(), evaluator.run(None, {"x": x[None]})[0][0], 1e-5)
    assert not any("loop" in node.operation for node in function.traces()[0].nodes)


def test_all_that_is_unsupported_is_in_one_error(write):
    path = write("""(float[batch, T, 2] x, double[2] d) => (float[batch, T, 2] y) {
        [first] a = ConvTranspose(x, x)
        [second] b = ConvTranspose(a, a)
        [fused] c = local.Gelu(b)
        [odd] y = Relu<slope = 2>(c)
        unused = LSTM(x)
    }""")
    with pytest.raises(jagged.FileError) as raised:
        jagged.load_onnx(path)
    assert str(raised.value).split("\n")[1:] == [
        '  ConvTranspose: there is no such operator (node "first", node "second")',
        '  Relu: the attribute "slope" is unknown (node "odd")',
        '  local.Gelu: there is no such operator (node "fused")',
        '  there is no dtype for float64 (input "d")',
    ]


def test_each_node_that_fails_is_named(write):
    path = write("""(float[batch, T, 2] x, int64[3] shape) => (float[] y, float[] z) {
        [by_data] y = Reshape(x, shape)
        [no_axis] z = Softmax<axis = 7>(x)
    }""")
    with pytest.raises(jagged.FileError, match=r"(?s)depends on data.*by_data.*axis 7.*no_axis"):
        jagged.load_onnx(path)


def test_other_files_are_refused_by_name(write, tmp_path):
    graph = "(float[batch, T] x) => (uint8[] y) { y, s, z = DynamicQuantizeLinear(x) }"
    with pytest.raises(jagged.FileError, match="it is quantized"):
        jagged.load_onnx(write(graph))
    with pytest.raises(jagged.FileError, match="opset 9, and this library reads 11 to"):
        jagged.load_onnx(write(running_sum("batch, T", 1), opset=9))
    (tmp_path / "pointer").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(jagged.FileError, match="Git LFS pointer"):
        jagged.load_onnx(tmp_path / "pointer")
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(3 << 30)
    with pytest.raises(jagged.FileError, match="past the limit of 2 GiB"):
        jagged.load_onnx(tmp_path / "huge")


def test_integers_stay_exact(write):
    path = write("""(int64[batch, T] x) => (int64[batch, T] square, int64[batch] mean)
        <float two = {2}, int64[1] axes = {1}>
        { square = Pow(x, two)  mean = ReduceMean<keepdims = 0>(x, axes) }""")
    outputs = jagged.load_onnx(path)(
        x=jagged.from_sequences([torch.tensor([4097]), torch.tensor([-(2**24) - 1, -(2**24) - 2])])
    )
    assert lists(outputs["square"])[0] == [16785409]
    assert outputs["mean"].tolist() == [4097, -(2**24) - 1]


def test_an_input_that_does_not_fit_the_files_type_is_an_error(write):
    model = jagged.load_onnx(write("(int32[batch, T] x) => (int32[batch, T] y) { y = Neg(x) }"))
    assert lists(model(x=jagged.from_sequences([torch.tensor([5])]))["y"]) == [[-5]]
    with pytest.raises(ValueError, match="x, whose values must fit i32"):
        model(x=jagged.from_sequences([torch.tensor([2**32 + 5])]))
