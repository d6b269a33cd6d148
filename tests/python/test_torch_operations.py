"""jagged.torch's custom operations, against plain PyTorch and under its machinery."""

import inspect
import subprocess
import sys
from itertools import pairwise, product

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint
from torch_support import (
    assert_all_nan,
    assert_same_with_gradients,
    attention,
    check_offsets_late,
    offsets,
    operations_run_by,
    tracked,
)

import jagged
import jagged.torch as jt
from jagged.torch import _attention, _faults

CU_Q, CU_K = offsets(3, 0, 5, 2, 1), offsets(4, 2, 5, 0, 7)
PAIRS = 3 * 4 + 5 * 5 + 7


def key_ranges():
    keys = CU_K.diff().repeat_interleave(CU_Q.diff())
    return (torch.rand(11, 2, 2) * (keys[:, None, None] + 1)).long().sort().values


OPTIONS = {
    "plain": dict,
    "causal": lambda: {"causal": True, "scale": 0.7},
    "top_left": lambda: {"causal": True, "alignment": "top_left"},
    "window": lambda: {"window": (1, 2), "softcap": 1.5},
    "alibi_slopes": lambda: {"alibi_slopes": torch.rand(4).requires_grad_(), "window": (2, None)},
    "sinks": lambda: {"sinks": tracked(4), "alibi_slopes": torch.rand(4)},
    "key_ranges": lambda: {"key_ranges": key_ranges()},
    "relative_bias": lambda: {"relative_bias": tracked(5, 4).T, "alignment": "after_keys"},
    "bias": lambda: {"bias": tracked(PAIRS, 4)},
    "one_bias_for_all_heads": lambda: {"bias": tracked(PAIRS, 1), "relative_bias": tracked(4, 3)},
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)
    torch.compiler.reset()


def qkv(queries=11, keys=18):
    return tracked(queries, 4, 8), tracked(keys, 2, 8), tracked(keys, 2, 6)


def learned(options):
    return [x for x in options.values() if getattr(x, "requires_grad", False)]


def reference_maxsim(q, d, cu_q, cu_d):
    queries, documents = ([x[a:b] for a, b in pairwise(cu)] for x, cu in ((q, cu_q), (d, cu_d)))
    return torch.stack([torch.stack([(x @ y.T).amax(1).sum() for y in documents]) for x in queries])


# Each takes q, k, v and both offsets.
CALLS = {
    "varlen_attention": lambda *x: jt.varlen_attention(*x, causal=True, scale=0.5, window=(3, 0)),
    "pointwise_attention": lambda *x: jt.pointwise_attention(*x, causal=True),
    "maxsim": lambda q, k, v, cu_q, cu_k: jt.maxsim(q[:, 0], k[:, 0] * v[:, 0, :1], cu_q, cu_k),
}
every_operation = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
FULL_Q, FULL_K = offsets(3, 6, 2), offsets(4, 5, 9)


def test_importing_jagged_does_not_import_torch():
    script = "import sys, jagged; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@pytest.mark.parametrize("name", OPTIONS)
def test_attention_and_its_lse_match_pytorch(name):
    inputs, options = qkv(), OPTIONS[name]()
    found = jt.varlen_attention(*inputs, CU_Q, CU_K, **options, return_lse=True)
    expected = attention(*inputs, CU_Q, CU_K, **options)
    assert_same_with_gradients(found, expected, [*inputs, *learned(options)])


@pytest.mark.parametrize("name", [name for name in OPTIONS if name != "sinks"])
def test_pointwise_attention_matches_pytorch(name):
    inputs, options = qkv(), OPTIONS[name]()
    found = jt.pointwise_attention(*inputs, CU_Q, CU_K, **options)
    expected, _ = attention(*inputs, CU_Q, CU_K, pointwise=True, **options)
    assert_same_with_gradients(found, expected, [*inputs, *learned(options)])


def test_the_lse_alone_has_a_gradient():
    q, k, v = qkv()
    _, found = jt.varlen_attention(q, k, v, FULL_Q, FULL_K, return_lse=True)
    assert_same_with_gradients(found, attention(q, k, v, FULL_Q, FULL_K)[1], [q, k])


def test_all_queries_can_share_one_sequence_of_keys():
    inputs, bias = qkv(), tracked(11 * 18, 1)
    found = jt.varlen_attention(*inputs, CU_Q, offsets(18), bias=bias)
    expected, _ = attention(*inputs, CU_Q, offsets(18), bias=bias)
    assert_same_with_gradients(found, expected, [*inputs, bias])


def test_maxsim_matches_pytorch():
    q, d = tracked(9, 8), tracked(14, 8)
    cu_q, cu_d = offsets(3, 0, 4, first=1), offsets(2, 5, 1, 4)
    expected = reference_maxsim(q, d, cu_q, cu_d)
    assert_same_with_gradients(jt.maxsim(q, d, cu_q, cu_d), expected, [q, d])

    # The first document is in no query's list.
    found = jt.maxsim(q, d, cu_q, cu_d, cu_documents=offsets(2, 0, 1, first=1))
    expected = reference_maxsim(q, d, cu_q, cu_d)[[0, 0, 0, 2], range(4)] * torch.arange(4).sign()
    assert_same_with_gradients(found, expected, [q, d])

    expected = reference_maxsim(q.detach(), d, cu_q, cu_d)
    assert_same_with_gradients(jt.maxsim(q.detach(), d, cu_q, cu_d), expected, [d])


@pytest.mark.parametrize("first", [0, 2])
@pytest.mark.parametrize("pointwise", [False, True])
def test_tokens_in_no_sequence_give_zeros_and_reach_nothing(first, pointwise):
    cu = offsets(3, 4, first=first)
    inputs, options = qkv(11, 11), {"bias": tracked(25, 4), "relative_bias": tracked(4, 3)}
    expected, _ = attention(*inputs, cu, cu, pointwise, **options)
    is_spare = (torch.arange(11) < first) | (torch.arange(11) >= cu[-1])
    spoiled = [x + torch.where(is_spare, torch.nan, 0)[:, None, None] for x in inputs]
    attend = jt.pointwise_attention if pointwise else jt.varlen_attention
    found = attend(*spoiled, cu, cu, **options)
    assert not found[is_spare].any()
    assert_same_with_gradients(found, expected, [*inputs, *learned(options)])


@every_operation
@pytest.mark.parametrize(("tokens", "lengths"), [(0, ()), (0, (0, 0)), (3, (0,))])
def test_empty_batches(call, tokens, lengths):
    inputs, cu = qkv(tokens, tokens), offsets(*lengths)
    output = call(*inputs, cu, cu)
    gradients = torch.autograd.grad(output.sum(), inputs)
    assert [x.shape for x in gradients] == [x.shape for x in inputs]
    assert not any(x.any() for x in (output, *gradients))


@every_operation
def test_any_strides(call):
    inputs = qkv()
    strided = [x.permute(2, 0, 1).contiguous().permute(1, 2, 0) for x in inputs]
    every_other = FULL_Q.repeat_interleave(2)[::2]
    expected, found = call(*inputs, FULL_Q, FULL_K), call(*strided, every_other, FULL_K)
    assert torch.equal(found, expected)
    transposed = torch.randn(expected.shape[::-1]).permute(*reversed(range(expected.dim())))
    for cotangent in (transposed, torch.tensor(2.0).expand(expected.shape)):
        torch.testing.assert_close(
            torch.autograd.grad(found, inputs, cotangent, retain_graph=True),
            torch.autograd.grad(expected, inputs, cotangent.contiguous(), retain_graph=True),
        )


@pytest.mark.parametrize("name", CALLS)
def test_each_pass_runs_once(name, tmp_path):
    def step():
        CALLS[name](*qkv(), FULL_Q, FULL_K).sum().backward()

    # A backward kernel has its operation's name, and maxsim has one for each operand.
    runs = operations_run_by(step, tmp_path).count(name.replace("varlen", "scaled_dot_product"))
    assert runs == (3 if name == "maxsim" else 2)


@every_operation
def test_the_backward_pass_needs_only_the_saved_tensors(call):
    inputs = qkv()
    expected = torch.autograd.grad(call(*inputs, FULL_Q, FULL_K).sum(), inputs)
    scratch = [x.clone() for x in (*inputs, FULL_Q, FULL_K)]
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach().clone(), lambda x: x):
        output = call(*scratch)
    loss = output.sum()
    for x in (*scratch, output):
        x.data.zero_()
    call(*qkv(), offsets(11), offsets(18))
    assert all(map(torch.equal, torch.autograd.grad(loss, inputs), expected))


@every_operation
def test_offsets_that_change_before_the_backward_pass_are_an_error(call):
    cu = FULL_Q.clone()
    loss = call(*qkv(), cu, FULL_K).sum()
    cu[1] = 2
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@every_operation
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(call, reentrant):
    inputs = qkv()
    expected = torch.autograd.grad(call(*inputs, FULL_Q, FULL_K).square().sum(), inputs)
    checkpoint(call, *inputs, FULL_Q, FULL_K, use_reentrant=reentrant).square().sum().backward()
    assert all(map(torch.equal, (x.grad for x in inputs), expected))


@every_operation
def test_a_second_derivative_is_an_error(call):
    inputs = qkv()
    loss = call(*inputs, FULL_Q, FULL_K).sum()
    (gradient,) = torch.autograd.grad(loss, inputs[0], create_graph=True)
    with pytest.raises(jagged.Error, match="no second derivative"):
        (loss + gradient.square().sum()).backward()


@pytest.mark.filterwarnings("ignore:`torch.jit.script`")
@every_operation
def test_a_tangent_is_an_error(call):
    q, k, v = (x.detach() for x in qkv())
    with forward_ad.dual_level(), pytest.raises(jagged.InvalidArgument, match="has a tangent"):
        call(forward_ad.make_dual(q, q), k, v, FULL_Q, FULL_K)
    with pytest.raises(jagged.InvalidArgument, match="has a tangent"):
        torch.func.jvp(lambda q: call(q, k, v, FULL_Q, FULL_K), (q,), (q,))


@every_operation
def test_torch_funcs_grad_is_an_error(call):
    q, k, v = (x.detach() for x in qkv())
    with pytest.raises(jagged.InvalidArgument, match=r"torch\.func; for gradients, use backward"):
        torch.func.grad(lambda q: call(q, k, v, FULL_Q, FULL_K).sum())(q)


def test_autocast_casts_the_operands_and_not_the_biases():
    inputs, sinks = qkv(), tracked(4)
    with torch.autocast("cpu", torch.bfloat16):
        found = jt.varlen_attention(*inputs, CU_Q, CU_K, sinks=sinks)
        scores = jt.maxsim(inputs[0][:, 0], inputs[1][:, 0], FULL_Q, FULL_K)
    rounded = [x.bfloat16() for x in inputs]
    expected = jt.varlen_attention(*rounded, CU_Q, CU_K, sinks=sinks)
    assert found.dtype == torch.bfloat16
    assert_same_with_gradients(found, expected, [*inputs, sinks])
    assert torch.equal(scores, jt.maxsim(rounded[0][:, 0], rounded[1][:, 0], FULL_Q, FULL_K))


def test_opcheck():
    def attention_arguments(sinks):
        # Spare tokens, and a bias in 16 bits, take the other ways out.
        biases = tracked(4), sinks, tracked(4, 3), tracked(PAIRS, 4).bfloat16().detach()
        biases[3].requires_grad_()
        return *qkv(12), *biases, CU_Q, CU_K, None, 0.5, True, "top_left", 3, None, 9.0

    ops = torch.ops.jagged
    torch.library.opcheck(ops.varlen_attention, attention_arguments(tracked(4)))
    torch.library.opcheck(ops.pointwise_attention, attention_arguments(None))
    for groups in (None, offsets(1, 0, 2)):
        arguments = tracked(11, 8), tracked(18, 8), FULL_Q, FULL_K, groups
        torch.library.opcheck(ops.maxsim, arguments)


def test_the_backward_operation_checks_what_it_is_given():
    q, k, v = (x.detach() for x in qkv())
    output, lse = jt.varlen_attention(q, k, v, CU_Q, CU_K, return_lse=True)
    inputs = q, k, v, *[None] * 4, CU_Q, CU_K, None, None, False, "top_left", None, None, None
    for saved in [(q, None, output, lse), (output, None, output, lse[:, :1])]:
        with pytest.raises(jagged.InvalidArgument, match="does not have the type of the result"):
            torch.ops.jagged.attention_backward(*saved, [False] * 4, *inputs)
    with pytest.raises(jagged.InvalidArgument, match=r"the cotangent must be f32\[3, 3\]"):
        torch.ops.jagged.maxsim_backward(lse, [True] * 2, q[:, 0], k[:, 0], FULL_Q, FULL_K, None)


def many_operations(q, k, v, cu_q, cu_k, sinks, longest):
    output, lse = jt.varlen_attention(q, k, v, cu_q, cu_k, sinks=sinks, return_lse=True)
    flash = jt.flash_attn_varlen_func(q, k, v, cu_q, cu_k, longest, longest, causal=True)
    return output * flash, lse, *(call(q, k, v, cu_q, cu_k) for call in CALLS.values())


def one_operation(q, k, v, cu_q, cu_k, sinks, longest):
    """Anything beside it would have inductor wait for a C++ compiler."""
    return jt.varlen_attention(q, k, v, cu_q, cu_k, sinks=sinks, causal=True, return_lse=True)


@pytest.mark.parametrize(
    ("backend", "model"), [("aot_eager", many_operations), ("inductor", one_operation)]
)
@torch._dynamo.config.patch(error_on_recompile=True)
def test_one_compilation_serves_all_lengths(backend, model):
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    for lengths in [(3, 9, 1, 7), (15, 2), (1, 1, 4, 6, 2, 9, 3)]:
        inputs, sinks = qkv(sum(lengths), sum(lengths) + len(lengths)), tracked(4)
        cu = offsets(*lengths), offsets(*(n + 1 for n in lengths))
        arguments = *inputs, *cu, sinks, max(lengths) + 1
        assert_same_with_gradients(compiled(*arguments), model(*arguments), [*inputs, sinks])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"q": torch.ones(1, 11, 4, 8)}, r"q must be \[tokens, heads, head size\], not \[1, 11"),
        ({"cu_seqlens_q": [0, 11]}, "cu_seqlens_q must be a torch.Tensor, not a list"),
        ({"cu_seqlens_q": offsets(3, 0, 5, 2, 9)}, "19"),
        ({"cu_seqlens_q": offsets(3, -1, 5, 2, 1)}, "offsets"),
        ({"cu_seqlens_q": CU_Q.float().requires_grad_()}, "i32 or i64"),
        ({"scale": torch.nn.Parameter(torch.tensor(1.0))}, "scale must be a Python number"),
        ({"bias": torch.ones(PAIRS + 1, 1)}, f"bias has {PAIRS + 1} rows.* {PAIRS} pairs"),
        ({"window": 2}, r"window must be a pair \(left, right\), not 2"),
        ({"window": 0}, "window must be a pair"),
        ({"window": (-1, 0)}, "leave an unbounded side unset"),
        ({"v": torch.ones(18, 2, 6).double()}, "float64"),
    ],
)
def test_a_wrong_call_names_its_cause(changes, message):
    arguments = dict(zip("qkv", qkv(), strict=True), cu_seqlens_q=CU_Q, cu_seqlens_k=CU_K)
    with pytest.raises((TypeError, jagged.InvalidArgument), match=message):
        jt.varlen_attention(**arguments | changes)


def test_flash_attentions_signature():
    parameters = inspect.signature(jt.flash_attn_varlen_func).parameters.values()
    assert ", ".join(str(x.replace(annotation=x.empty)) for x in parameters) == (
        "q, k, v, cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k, dropout_p=0.0, "
        "softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, alibi_slopes=None, "
        "deterministic=False, return_attn_probs=False, block_table=None"
    )


def test_flash_attentions_options():
    inputs, slopes = qkv(), torch.rand(4)
    found, lse, probabilities = jt.flash_attn_varlen_func(
        *inputs, CU_Q, CU_K, 5, 7, 0.0, 0.3, False, (-1, 1), 2.0, slopes, True, True
    )
    options = {"scale": 0.3, "window": (None, 1), "softcap": 2.0, "alibi_slopes": slopes}
    expected, expected_lse = attention(*inputs, CU_Q, CU_K, **options)
    assert_same_with_gradients(found, expected, inputs)
    torch.testing.assert_close(lse, expected_lse.nan_to_num(neginf=torch.inf).T)
    assert probabilities.numel() == 0


def test_flash_attentions_packed_forms():
    x, options = tracked(11, 3, 4, 8), {"causal": True, "window_size": (2, 0)}
    for found in (
        jt.flash_attn_varlen_qkvpacked_func(x, CU_Q, 5, **options),
        jt.flash_attn_varlen_kvpacked_func(x[:, 0], x[:, 1:], CU_Q, CU_Q, 5, 5, **options),
    ):
        expected, _ = attention(*x.unbind(1), CU_Q, CU_Q, window=(2, 0))
        assert_same_with_gradients(found, expected, [x])
    with pytest.raises(jagged.InvalidArgument, match=r"kv must be \[tokens, 2,"):
        jt.flash_attn_varlen_kvpacked_func(x[:, 0], x, CU_Q, CU_Q, 5, 5)


@pytest.mark.parametrize(
    ("name", "value"),
    [("dropout_p", 0.1), ("block_table", torch.zeros(5, 1)), ("alibi_slopes", torch.ones(5, 4))],
)
def test_what_flash_attention_has_and_we_lack_is_named(name, value):
    with pytest.raises(jagged.InvalidArgument, match=f"flash_attn_varlen_func: {name}"):
        jt.flash_attn_varlen_func(*qkv(), CU_Q, CU_K, 5, 7, **{name: value})


def test_flash_attention_has_keys_for_each_sequence():
    with pytest.raises(jagged.InvalidArgument, match="has 6 offsets, but cu_seqlens_k has 2"):
        jt.flash_attn_varlen_func(*qkv(), CU_Q, offsets(18), 5, 18)


BAD_OFFSETS = {
    "decreasing": offsets(3, -1, 9),
    "negative": offsets(3, 6, 2, first=-1),
    "past the end": offsets(3, 6, 3),
    "wrapping around": torch.tensor([0, 2**31 - 1, -2, 11], dtype=torch.int32),
}


@every_operation
@pytest.mark.parametrize("bad", BAD_OFFSETS.values(), ids=BAD_OFFSETS)
def test_bad_offsets_that_are_checked_late_give_nan(call, bad, monkeypatch):
    check_offsets_late(monkeypatch, 11)
    inputs = qkv(11, 11)
    for cu_q, cu_k in [(bad, FULL_Q), (FULL_Q, bad), (bad, bad)]:
        output = call(*inputs, cu_q, cu_k)
        of_q, of_k = torch.autograd.grad(output, inputs[:2], torch.ones_like(output))
        assert_all_nan(output, of_q[:, 0], of_k[:, 0])


@every_operation
@pytest.mark.parametrize("cu", [FULL_Q, offsets(3, 0, 4, first=2), offsets()])
def test_good_offsets_that_are_checked_late_change_nothing(call, cu, monkeypatch):
    inputs = qkv(11, 11)
    expected = call(*inputs, cu, cu)
    check_offsets_late(monkeypatch, 11)
    assert_same_with_gradients(call(*inputs, cu, cu), expected, inputs)


def test_bad_key_ranges_that_are_checked_late_give_nan(monkeypatch):
    check_offsets_late(monkeypatch, 18)
    inputs, options = qkv(), {"key_ranges": key_ranges(), "sinks": tracked(4)}
    found = jt.varlen_attention(*inputs, CU_Q, CU_K, **options, return_lse=True)
    assert_same_with_gradients(found, attention(*inputs, CU_Q, CU_K, **options), inputs)

    # The CPU's kernel refuses ranges that are really bad.
    monkeypatch.setattr(_attention, "are_bad_ranges", lambda *_: torch.tensor(True))
    output, lse = jt.varlen_attention(*inputs, CU_Q, CU_K, **options, return_lse=True)
    assert_all_nan(output, lse, *torch.autograd.grad(output.sum(), [*inputs, options["sinks"]]))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(("cu_k", "counts"), [(offsets(1, 2), [1, 2]), (offsets(2), [2, 2])])
def test_which_key_ranges_are_bad(cu_k, counts, dtype):
    k = jagged.JaggedTensor(torch.ones(3, 2, 8), jagged.Ragged.from_offsets(cu_k))
    for token, begin, end in product(range(3), range(-1, 4), range(-1, 4)):
        values = torch.zeros(3, 2, 2, dtype=dtype)
        values[token, 1] = torch.tensor([begin, end])
        # The last token is in no sequence.
        ranges = jagged.JaggedTensor(values, jagged.Ragged.from_offsets([0, 1, 2]))
        is_good = token == 2 or 0 <= begin <= end <= counts[token]
        assert _faults.are_bad_ranges(ranges, k) != is_good


@pytest.mark.cuda
@every_operation
def test_bad_offsets_on_a_gpu_give_nan_and_raise_in_a_later_call(call):
    with torch.cuda.stream(torch.cuda.Stream()):
        inputs = [x.detach().cuda() for x in qkv()]
        assert_all_nan(call(*inputs, offsets(3, -1, 9).cuda(), FULL_K.cuda()))
        torch.cuda.synchronize()
        with pytest.raises(jagged.InvalidArgument, match="offsets"):
            call(*inputs, FULL_Q, FULL_K)


@pytest.mark.cuda
@pytest.mark.parametrize("offsets_on", ["cpu", "cuda"])
def test_bad_key_ranges_on_a_gpu_give_nan_with_no_wait(offsets_on):
    with torch.cuda.stream(torch.cuda.Stream()):
        inputs = *(x.detach().cuda() for x in qkv()), CU_Q.to(offsets_on), CU_K.to(offsets_on)
        ranges = key_ranges().cuda()
        context = jagged.Context(device="cuda", stream=torch.cuda.current_stream().cuda_stream)
        with context:
            assert jt.varlen_attention(*inputs, key_ranges=ranges).isfinite().all()
            assert_all_nan(jt.varlen_attention(*inputs, key_ranges=ranges + 8))
            assert context.counters().synchronizations == 0
            with pytest.raises(jagged.InvalidArgument, match="key range"):
                jt.varlen_attention(*inputs)


@pytest.mark.cuda
@every_operation
@pytest.mark.parametrize("offsets_on", ["cpu", "cuda"])
def test_a_gpu_works_on_the_current_stream(call, offsets_on):
    inputs = qkv(13, 20)
    expected = call(*inputs, FULL_Q, FULL_K)
    expected = expected, *torch.autograd.grad(expected.square().sum(), inputs)
    with torch.cuda.stream(torch.cuda.Stream()):
        on_gpu = [x.detach().cuda().requires_grad_() for x in inputs]
        found = call(*on_gpu, FULL_Q.to(offsets_on), FULL_K.to(offsets_on))
        found = [x.cpu() for x in (found, *torch.autograd.grad(found.square().sum(), on_gpu))]
    torch.testing.assert_close(found, list(expected), atol=1e-4, rtol=1e-4)


@pytest.mark.cuda
def test_pytorch_can_capture_it_in_a_graph():
    """A capture fails on a wait, and misses any work on another stream."""
    q, k, v = (x.detach().cuda() for x in qkv(11, 11))
    cu, stream, graph = FULL_Q.cuda(), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        jt.varlen_attention(q, k, v, cu, cu)
    with torch.cuda.graph(graph, stream=stream):
        output = jt.varlen_attention(q, k, v, cu, cu)
    cu.copy_(offsets(1, 1, 7))
    graph.replay()
    expected, _ = attention(*(x.cpu() for x in (q, k, v, cu, cu)))
    torch.testing.assert_close(output.cpu(), expected, atol=1e-5, rtol=1e-5)
