"""Attention on packed tensors in plain PyTorch and float64, to hold jagged.torch to."""

import json
from itertools import pairwise
from types import SimpleNamespace

import torch

import jagged
from jagged.torch import _attention, _faults, _maxsim


def offsets(*lengths, first=0):
    return torch.tensor([first, *lengths]).cumsum(0).int()


def tracked(*shape):
    return torch.randn(shape).requires_grad_()


def scores_of(q, k, options, key_ranges, bias):
    """[H, queries, keys] for one sequence."""
    k = k.repeat_interleave(q.shape[1] // k.shape[1], 1)
    scores = torch.einsum("ihd,jhd->hij", q, k) * options.get("scale", q.shape[2] ** -0.5)
    if cap := options.get("softcap"):
        scores = cap * torch.tanh(scores / cap)
    first = {"bottom_right": len(k) - len(q), "top_left": 0, "after_keys": len(k)}
    j = torch.arange(len(k))
    ahead = j - torch.arange(len(q))[:, None] - first[options.get("alignment", "bottom_right")]
    if (slopes := options.get("alibi_slopes")) is not None:
        scores = scores - slopes[:, None, None] * ahead.abs()
    if (table := options.get("relative_bias")) is not None:
        reach = table.shape[1] // 2
        scores = scores + table[:, reach + ahead.clamp(-reach, reach)]
    if bias is not None:
        scores = scores + bias.unflatten(0, ahead.shape).permute(2, 0, 1)
    left, right = (1 << 30 if x is None else x for x in options.get("window", (None, None)))
    visible = (-left <= ahead) & (ahead <= (0 if options.get("causal") else right))
    if key_ranges is not None:
        visible &= ((key_ranges[..., :1] <= j) & (j < key_ranges[..., 1:])).any(1)
    return scores, visible


def attention(q, k, v, cu_q, cu_k, pointwise=False, key_ranges=None, bias=None, **options):
    """The output and the log-sum-exp."""
    q, k, v = q.double(), k.double(), v.double().repeat_interleave(q.shape[1] // k.shape[1], 1)
    output, lse = q.new_zeros(*q.shape[:2], v.shape[2]), q.new_zeros(q.shape[:2])
    key_spans = list(pairwise(cu_k.tolist())) * (len(cu_q) - 1 if len(cu_k) == 2 else 1)
    for (a, b), (c, d) in zip(pairwise(cu_q.tolist()), key_spans, strict=True):
        own_bias = None
        if bias is not None:
            own_bias, bias = bias[: (b - a) * (d - c)], bias[(b - a) * (d - c) :]
        own_ranges = None if key_ranges is None else key_ranges[a:b]
        scores, visible = scores_of(q[a:b], k[c:d], options, own_ranges, own_bias)
        if pointwise:
            weights = torch.nn.functional.silu(scores) * visible
        else:
            # Far below any score, but finite, so that a query without keys has a gradient of 0.
            sinks = options.get("sinks", torch.full(q.shape[1:2], -1e4)).double()
            logits = [scores.where(visible, -torch.inf), sinks[:, None, None].expand(-1, b - a, 1)]
            total = torch.cat(logits, 2).logsumexp(2)
            weights = (logits[0] - total[..., None]).exp()
            lse[a:b] = total.where(total > -1e4, -torch.inf).T
        output[a:b] = torch.einsum("hij,jhd->ihd", weights, v[c:d])
    return output.float(), lse.float()


def assert_same_with_gradients(found, expected, inputs):
    """Each is a tensor or a tuple of them."""
    found, expected = ((x,) if isinstance(x, torch.Tensor) else x for x in (found, expected))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)
    cotangents = [torch.randn_like(x) * x.isfinite() for x in expected]
    gradients = (torch.autograd.grad(x, inputs, cotangents) for x in (found, expected))
    torch.testing.assert_close(*gradients, atol=3e-5, rtol=1e-5)


def check_offsets_late(monkeypatch, tokens):
    """Has the CPU skip a batch with bad offsets and raise nothing, as a GPU does."""

    def from_offsets(cu):
        is_valid = cu.tolist() == sorted(cu.tolist()) and cu[0] >= 0 and cu[-1] <= tokens
        return jagged.Ragged.from_offsets(cu * is_valid)

    for module in (_attention, _maxsim):
        monkeypatch.setattr(module, "Ragged", SimpleNamespace(from_offsets=from_offsets))
    for module in (_attention, _faults):
        monkeypatch.setattr(module, "is_checked_late", lambda _: True)


def assert_all_nan(*tensors):
    assert all(x.isnan().all() for x in tensors)


def operations_run_by(function, folder):
    with jagged.Context() as context:
        context.start_profile()
        function()
    context.write_profile(folder / "profile.json")
    events = json.loads((folder / "profile.json").read_text())["traceEvents"]
    return [event["name"] for event in events if event["ph"] == "X"]
