"""Every gradient rule against PyTorch's autograd, one sequence at a time, in float64."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from test_attention import in_pytorch
from torch.nn.utils.rnn import pad_sequence

import jagged

J = jagged
LENGTHS = [3, 1, 70, 0, 5]
FILLED = [3, 1, 70, 5]
PICKS = [2, 0, 2, 3]


def draw(lengths):
    """x, y and p (positive) are [B, j, 2, 6]; the rest are dense or integers."""
    torch.manual_seed(0)

    def tokens(make):
        return [make(n) for n in lengths]

    return {
        "x": tokens(lambda n: torch.randn(n, 2, 6)),
        "y": tokens(lambda n: torch.randn(n, 2, 6)),
        "p": tokens(lambda n: torch.rand(n, 2, 6) + 0.5),
        "ids": tokens(lambda n: torch.randint(5, (n,))),
        "w": torch.randn(6),
        "b": torch.randn(5),
        "m": torch.randn(5, 6),
        "each": torch.randn(len(lengths), 6, 3),
        "heads": torch.rand(2) / 4,
        "f": torch.rand(2) / 8,
    }


def with_holes(sequences):
    fill = torch.nan if sequences[0].is_floating_point() else -7
    return J.narrow(pad_sequence(sequences, True, fill), list(map(len, sequences)))


def per_sequence(function):
    def run(a):
        def part(name, i):
            whole = getattr(a, name)
            return whole[i] if isinstance(whole, list) or name == "each" else whole

        return [
            function(SimpleNamespace(**{name: part(name, i) for name in vars(a)}))
            for i in range(len(a.x))
        ]

    return run


def stacked(function):
    return lambda a: torch.stack(per_sequence(function)(a))


def rotated(a):
    angles = (torch.arange(len(a.x))[:, None] * a.f)[:, None]
    u, v, rest = a.x.split(2, -1)
    turned = [u * angles.cos() - v * angles.sin(), v * angles.cos() + u * angles.sin()]
    return torch.cat([*turned, rest], -1)


def attention(options):
    """With the log-sum-exp as one more feature. `options` reads the arguments."""

    def in_jagged(a):
        output, lse = J.scaled_dot_product_attention_with_lse(
            a.x, J.slice(a.y, 2, 0, 1), J.slice(a.p, 2, 0, 1), **options(a)
        )
        return J.cat([output, J.unsqueeze(lse, -1)], -1)

    def in_torch(a):
        parts = (x.transpose(0, 1) for x in (a.x, a.y[:, :1], a.p[:, :1]))
        output, lse = in_pytorch(*parts, **options(a))
        return torch.cat([output, lse[..., None]], -1).transpose(0, 1)

    return in_jagged, per_sequence(in_torch)


def merged(a):
    head, tail = J.slice(a.y, 1, 0, 2), J.slice(a.y, 1, 2)
    parts = (J.scaled_dot_product_attention_with_lse(a.x, part, part) for part in (head, tail))
    return J.merge_attention(*parts).output


def same(function):
    """For what both libraries spell alike."""
    return partial(function, J), per_sequence(partial(function, torch))


def convolved(lib, a, x):
    depthwise = lib.conv1d(x, a.m.transpose(0, 1)[:, None], a.w, padding=2, groups=6)
    return lib.conv1d(depthwise, a.m.view(5, 6, 1).expand(5, 6, 9), a.b, stride=2, padding=4)


def bags(mode):
    return (
        lambda a: J.embedding_bag(a.ids, a.m, mode=mode),
        stacked(lambda a: F.embedding_bag(a.ids, a.m, torch.tensor([0]), mode=mode)[0]),
    )


ACTIVATIONS = {
    "relu": F.relu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "silu": F.silu,
}
OF_ANY = "neg abs sign relu floor ceil round trunc exp expm1 sin cos erf tanh sigmoid clone"
OF_POSITIVE = "log log1p sqrt rsqrt reciprocal"
OF_TWO = "add sub mul div remainder minimum maximum"

RULES = {
    **{n: same(lambda lib, a, n=n: getattr(lib, n)(a.x)) for n in OF_ANY.split()},
    **{n: same(lambda lib, a, n=n: getattr(lib, n)(a.p)) for n in OF_POSITIVE.split()},
    **{n: same(lambda lib, a, n=n: getattr(lib, n)(a.x * a.w, a.p)) for n in OF_TWO.split()},
    **{
        f"linear_with_{n}": (
            lambda a, n=n: J.linear(a.x, a.m, a.b, activation=n),
            per_sequence(lambda a, f=f: f(F.linear(a.x, a.m, a.b))),
        )
        for n, f in ACTIVATIONS.items()
    },
    "activations": (
        lambda a: J.silu(a.x) + J.gelu(a.y) + J.gelu(a.p, approximate="tanh"),
        per_sequence(lambda a: F.silu(a.x) + F.gelu(a.y) + F.gelu(a.p, approximate="tanh")),
    ),
    "pow": same(lambda lib, a: lib.pow(a.p, a.x) + a.y**3 + 2**a.y),
    "kinks": same(
        lambda lib, a: lib.maximum(a.x, a.x * 1) + lib.abs(a.y - a.y * 1) + lib.relu(a.p * 0)
    ),
    "where_and_clamp": same(
        lambda lib, a: lib.where(a.x > 0, a.y, a.w) + lib.clamp(a.x, -a.p, a.p)
    ),
    "views": same(
        lambda lib, a: lib.select(lib.transpose(lib.unflatten(a.x, -1, (3, 2)), -1, -3), -2, 1)
    ),
    "cat": same(lambda lib, a: lib.cat([a.x, a.y, a.x], -1)),
    "softmax": same(
        lambda lib, a: lib.softmax(a.x, -1) + lib.log_softmax(a.y, -2) + lib.softmax(a.p, -3)
    ),
    "cumsum": (
        lambda a: J.cumsum(a.x, -1) + J.cumsum(a.y, 1),
        per_sequence(lambda a: a.x.cumsum(-1) + a.y.cumsum(0)),
    ),
    "reductions_of_features": (
        lambda a: J.sum(a.x, -1) + J.mean(a.y, -1) + J.max(a.p, -1) * J.min(a.x, -1),
        per_sequence(lambda a: a.x.sum(-1) + a.y.mean(-1) + a.p.amax(-1) * a.x.amin(-1)),
    ),
    "reductions_of_sequences": (
        lambda a: J.sum(a.x, 1) + J.mean(a.y, 1) * J.max(a.p, 1),
        stacked(lambda a: a.x.sum(0) + a.y.mean(0) * a.p.amax(0)),
    ),
    "reductions_of_all": (
        lambda a: J.mean(a.x) * J.min(a.y),
        lambda a: torch.cat(a.x).mean() * torch.cat(a.y).min(),
    ),
    "topk": same(lambda lib, a: lib.topk(a.x, 2, -1)[0]),
    "softplus": (
        lambda a: J.softplus(a.x) + J.logsigmoid(a.y) + J.softplus(a.p, 3, 2),
        per_sequence(lambda a: F.softplus(a.x) + F.logsigmoid(a.y) + F.softplus(a.p, 3, 2)),
    ),
    "sort_gather_flip": same(
        lambda lib, a: (
            a.x.sort(-3).values
            + a.y.gather(-3, a.p.argsort(-3)).flip(-3, -1)
            + a.p.gather(-1, a.y.argsort(-1))
        )
    ),
    "replacing": same(lambda lib, a: a.x.masked_fill(a.y > 0, 2).nan_to_num()),
    "stack_and_chunk": same(lambda lib, a: lib.stack([*a.x.chunk(2, -1), a.y[..., 1::2]], -2)),
    "statistics": same(
        lambda lib, a: (
            a.x.var(-1)
            + a.y.std(-1)
            + a.p.logsumexp(-1)
            + a.x.relu().prod(-1)
            + (a.p * (a.p > 0.6)).prod(-1)
            + a.y.mean((-1, -2), keepdim=True)[..., 0]
        )
    ),
    "reductions_of_tokens": (
        lambda a: a.x.var((0, 1)) + a.y.logsumexp((1, 2)).sum(0) + a.p.sum(0)[0],
        lambda a: (
            torch.cat(a.x).var(0) + sum(y.logsumexp((0, 1)) for y in a.y) + sum(p[0] for p in a.p)
        ),
    ),
    "padding_idx": (
        lambda a: J.embedding(a.ids, a.m, padding_idx=-2),
        per_sequence(lambda a: F.embedding(a.ids, a.m, padding_idx=-2)),
    ),
    "binary_cross_entropy": (
        lambda a: J.binary_cross_entropy_with_logits(a.x, a.p - 0.5, reduction="none"),
        per_sequence(
            lambda a: F.binary_cross_entropy_with_logits(a.x, a.p - 0.5, reduction="none")
        ),
    ),
    "conv1d": (
        lambda a: convolved(J, a, a.x[:, :, 0].transpose(1, 2)).transpose(1, 2),
        per_sequence(lambda a: convolved(F, a, a.x[:, 0].T).T),
    ),
    "norms": (
        lambda a: J.layer_norm(a.x, a.w, a.m[0]) + J.rms_norm(a.y, a.w) + J.normalize(a.p),
        per_sequence(
            lambda a: (
                F.layer_norm(a.x, (6,), a.w, a.m[0])
                + F.rms_norm(a.y, (6,), a.w, 1e-5)
                + F.normalize(a.p, dim=-1)
            )
        ),
    ),
    "rotary_embedding": (lambda a: J.rotary_embedding(a.x, a.f), per_sequence(rotated)),
    "linear_packed": (
        lambda a: J.linear(a.x, J.pack_weight(a.m)),
        per_sequence(lambda a: F.linear(a.x, a.m)),
    ),
    "matmul": same(lambda lib, a: a.x @ lib.transpose(a.m, 0, 1) @ a.b),
    "matmul_dense": (lambda a: a.m @ a.each, lambda a: a.m @ a.each),
    "matmul_per_sequence": same(lambda lib, a: lib.select(a.x, -2, 0) @ a.each),
    "matmul_over_tokens": (
        lambda a: J.transpose(J.flatten(a.x, 2), 1, 2) @ J.flatten(a.y, 2),
        stacked(lambda a: a.x.flatten(1).T @ a.y.flatten(1)),
    ),
    "embedding": (lambda a: J.embedding(a.ids, a.m), per_sequence(lambda a: a.m[a.ids])),
    **{f"embedding_bag_{mode}": bags(mode) for mode in ("sum", "mean", "max")},
    "end_tokens": (
        lambda a: J.first_token(a.x) * J.last_token(a.y),
        stacked(lambda a: a.x[0] * a.y[-1]),
    ),
    "index_select": (
        lambda a: J.index_select(J.index_select(a.x, -1, PICKS), 0, PICKS),
        lambda a: [a.x[i][..., PICKS] for i in PICKS],
    ),
    "index_add": (
        lambda a: J.index_add(a.m, 0, PICKS, J.slice(a.m * a.w, 0, 1)),
        lambda a: a.m.index_add(0, torch.tensor(PICKS), (a.m * a.w)[1:]),
    ),
    "cat_of_batches": (lambda a: J.cat([a.x, a.y]), lambda a: a.x + a.y),
    "cat_of_sequences": (
        lambda a: J.append_token(J.cat([a.x, J.slice(a.y, 1, 1)], 1), a.w),
        per_sequence(lambda a: torch.cat([a.x, a.y[1:], a.w.expand(1, 2, 6)])),
    ),
    "masked_select": (
        lambda a: J.masked_select(a.x, a.ids > 1),
        per_sequence(lambda a: a.x[a.ids > 1]),
    ),
    "padding": (lambda a: J.to_padded(a.x) * a.w, lambda a: pad_sequence(a.x, True) * a.w),
    "from_padded": (
        lambda a: J.from_padded(J.to_padded(a.x) * a.w, a.x.ragged()),
        per_sequence(lambda a: a.x * a.w),
    ),
    "from_sequences": (lambda a: J.from_sequences([a.m, a.m[1:3]]), lambda a: [a.m, a.m[1:3]]),
    "one_sequence": (lambda a: a.x[2], lambda a: a.x[2]),
    "cross_entropy": (
        lambda a: J.cross_entropy(J.select(a.x, 2, 0), a.ids, ignore_index=3),
        lambda a: F.cross_entropy(torch.cat(a.x)[:, 0], torch.cat(a.ids), ignore_index=3),
    ),
    "attention": attention(lambda _: {}),
    "attention_in_a_window": attention(lambda _: {"causal": True, "window": (9, 0), "scale": 0.3}),
    "attention_with_softcap": attention(lambda _: {"softcap": 1.5, "window": (None, 2)}),
    "attention_with_alibi": attention(lambda a: {"alibi_slopes": a.heads}),
    "attention_with_sinks": attention(lambda a: {"sinks": a.heads, "causal": True}),
    "merge_attention": (
        merged,
        per_sequence(
            lambda a: in_pytorch(*(x.transpose(0, 1) for x in (a.x, a.y, a.y)))[0].transpose(0, 1)
        ),
    ),
}
# For an empty sequence, PyTorch has no value here, or another.
WITHOUT_EMPTY = {"reductions_of_sequences", "end_tokens", "reductions_of_tokens", "conv1d"}


def map_parts(function, x):
    return list(map(function, x)) if isinstance(x, list | jagged.JaggedTensor) else function(x)


def joined(x):
    return torch.cat(x) if isinstance(x, list) else x


@pytest.mark.parametrize("kernels", ["tuned", "reference"])
@pytest.mark.parametrize("name", RULES)
def test_rule(name, kernels):
    ours, theirs = RULES[name]
    drawn = draw(FILLED if name in WITHOUT_EMPTY else LENGTHS)
    floats = {
        k: map_parts(lambda x: x.double().requires_grad_(), x)
        for k, x in drawn.items()
        if k != "ids"
    }
    expected = theirs(SimpleNamespace(**drawn | floats))
    cotangent = map_parts(lambda x: torch.randn(x.shape), expected)
    (joined(expected) * joined(cotangent)).sum().backward()

    arguments = {k: with_holes(x) if isinstance(x, list) else x for k, x in drawn.items()}
    with jagged.Context(threads=2, kernels=kernels):
        result, pullback = jagged.vjp(lambda a: ours(SimpleNamespace(**a)), arguments)
        (gradients,) = pullback(with_holes(cotangent) if isinstance(cotangent, list) else cotangent)

    def assert_close(actual, wanted):
        actual, wanted = joined(map_parts(torch.from_dlpack, actual)), joined(wanted).float()
        torch.testing.assert_close(
            actual, wanted, rtol=0, atol=1e-5 * max(1, float(wanted.abs().max()))
        )

    assert_close(result, map_parts(torch.detach, expected))
    assert gradients["ids"] is None
    for key, x in floats.items():
        assert_close(
            gradients[key],
            map_parts(lambda x: x.grad if x.grad is not None else torch.zeros(x.shape), x),
        )
