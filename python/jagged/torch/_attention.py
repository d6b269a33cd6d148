"""Attention on packed tensors, as custom operations."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

import jagged
from jagged import AttentionResult, InvalidArgument, JaggedTensor, NestedTensor, Ragged, _core
from jagged.torch._custom_op import (
    autocast,
    check_pair,
    check_rank,
    check_transforms,
    refuse_second_derivative,
)
from jagged.torch._exchange import move_to_torch, on_current_stream
from jagged.torch._faults import are_bad_ranges, is_checked_late, offset_faults, poison_with_nan

Window = tuple[int | None, int | None]


class _Arguments(NamedTuple):
    """Those of both operations, in the order of _SCHEMA."""

    q: Tensor
    k: Tensor
    v: Tensor
    alibi_slopes: Tensor | None
    sinks: Tensor | None
    relative_bias: Tensor | None
    bias: Tensor | None
    cu_seqlens_q: Tensor
    cu_seqlens_k: Tensor
    key_ranges: Tensor | None
    scale: float | None
    causal: bool
    alignment: str
    window_left: int | None
    window_right: int | None
    softcap: float | None


_SCHEMA = (
    "Tensor q, Tensor k, Tensor v, Tensor? alibi_slopes, Tensor? sinks, Tensor? relative_bias, "
    "Tensor? bias, Tensor cu_seqlens_q, Tensor cu_seqlens_k, Tensor? key_ranges, float? scale, "
    "bool causal, str alignment, SymInt? window_left, SymInt? window_right, float? softcap"
)
# How many of the first arguments are q, k and v; can have gradients; and are tensors.
_OPERANDS, _DIFFERENTIABLE, _TENSORS = 3, 7, 10


def _pair_bias(bias: Tensor, queries: Ragged, keys: Ragged) -> NestedTensor:
    """Each sequence's matrix of queries by keys follows that of the one before."""
    query_counts, key_counts = queries.lengths().numpy(), keys.lengths().numpy()
    if len(key_counts) == 1:
        key_counts = key_counts.repeat(len(query_counts))
    if len(key_counts) != len(query_counts):
        raise InvalidArgument(
            f"attention: cu_seqlens_q has {len(query_counts)} sequences, but cu_seqlens_k has "
            f"{len(key_counts)}; give the keys as many, or one for all"
        )
    rows = Ragged.from_lengths(key_counts.repeat(query_counts))
    if len(bias) != rows.num_tokens():
        raise InvalidArgument(
            f"attention: bias has {len(bias)} rows, but the sequences have {rows.num_tokens()} "
            "pairs of a query and a key; give it one row for each"
        )
    return NestedTensor(JaggedTensor(bias, rows), queries.packed())


def _in_jagged(x: _Arguments) -> tuple[JaggedTensor, JaggedTensor, JaggedTensor, dict[str, Any]]:
    """The query, the key, the value and the options."""

    def ragged(offsets: Tensor) -> Ragged:
        # The shape of a bias depends on the lengths.
        return Ragged.from_offsets(offsets if x.bias is None else offsets.cpu())

    queries = ragged(x.cu_seqlens_q)
    keys = queries if x.cu_seqlens_k is x.cu_seqlens_q else ragged(x.cu_seqlens_k)
    options = {
        "scale": x.scale,
        "causal": x.causal,
        "alignment": x.alignment,
        "window": (x.window_left, x.window_right),
        "softcap": x.softcap,
        "alibi_slopes": x.alibi_slopes,
        "sinks": x.sinks,
        "relative_bias": x.relative_bias,
        "key_ranges": None if x.key_ranges is None else JaggedTensor(x.key_ranges, queries),
        "bias": None if x.bias is None else _pair_bias(x.bias, queries, keys),
    }
    return JaggedTensor(x.q, queries), JaggedTensor(x.k, keys), JaggedTensor(x.v, keys), options


def _faults(x: _Arguments, k: JaggedTensor, key_ranges: JaggedTensor | None) -> list[Tensor]:
    faults = offset_faults((x.q, x.cu_seqlens_q), (x.k, x.cu_seqlens_k), (x.v, x.cu_seqlens_k))
    if key_ranges is not None and is_checked_late(key_ranges):
        faults.append(are_bad_ranges(key_ranges, k))
    return faults


@torch.library.custom_op(
    "jagged::varlen_attention", mutates_args=(), schema=f"({_SCHEMA}) -> (Tensor, Tensor)"
)
def _softmax_op(*arguments: Any) -> tuple[Tensor, Tensor]:  # noqa: ANN401
    x = _Arguments(*arguments)
    with on_current_stream(x.q.device):
        q, k, v, options = _in_jagged(x)
        output, lse = jagged.scaled_dot_product_attention_with_lse(q, k, v, **options)
        results = move_to_torch(output, q), move_to_torch(lse, q)
        poison_with_nan(results, _faults(x, k, options["key_ranges"]))
        return results


@torch.library.custom_op(
    "jagged::pointwise_attention", mutates_args=(), schema=f"({_SCHEMA}) -> Tensor"
)
def _pointwise_op(*arguments: Any) -> Tensor:  # noqa: ANN401
    x = _Arguments(*arguments)
    with on_current_stream(x.q.device):
        q, k, v, options = _in_jagged(x)
        output = move_to_torch(jagged.pointwise_attention(q, k, v, **options), q)
        poison_with_nan([output], _faults(x, k, options["key_ranges"]))
        return output


@torch.library.custom_op(
    "jagged::attention_backward",
    mutates_args=(),
    schema="(Tensor of_output, Tensor? of_lse, Tensor? output, Tensor? lse, bool[] wanted, "
    f"{_SCHEMA}) -> Tensor[]",
)
def _backward_op(
    of_output: Tensor,
    of_lse: Tensor | None,
    output: Tensor | None,
    lse: Tensor | None,
    wanted: list[bool],
    *arguments: Any,  # noqa: ANN401
) -> list[Tensor]:
    """The gradients of q, k, v and the wanted options. Pointwise attention gives no output."""
    x = _Arguments(*arguments)
    with on_current_stream(x.q.device):
        q, k, v, options = _in_jagged(x)

        def batch(values: Tensor) -> JaggedTensor:
            return JaggedTensor(values, q.ragged())

        gradients = _core._attention_gradients(
            q,
            k,
            v,
            None if output is None or lse is None else AttentionResult(batch(output), batch(lse)),
            batch(of_output),
            None if of_lse is None else batch(of_lse),
            wanted,
            **options,
        )
        rows = None if x.bias is None else options["bias"].innermost()
        like = q, k, v, None, None, None, rows
        results = [
            move_to_torch(gradient, like[i]).to(arguments[i].dtype)
            for i, gradient in zip(_with_gradients(wanted), gradients, strict=True)
        ]
        poison_with_nan(results, _faults(x, k, options["key_ranges"]))
        return results


def _with_gradients(wanted: Sequence[bool]) -> list[int]:
    """The indices of the arguments whose gradients the backward operation gives."""
    return [i for i, is_wanted in enumerate([True] * _OPERANDS + list(wanted)) if is_wanted]


@_pointwise_op.register_fake
def _empty_output(q: Tensor, k: Tensor, v: Tensor, *_: object) -> Tensor:
    return q.new_empty(*q.shape[:2], v.shape[2])


@_softmax_op.register_fake
def _empty_output_and_lse(q: Tensor, k: Tensor, v: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return _empty_output(q, k, v), q.new_empty(q.shape[:2], dtype=torch.float32)


@_backward_op.register_fake
def _empty_gradients(*arguments: Any) -> list[Tensor]:  # noqa: ANN401
    _of_output, _of_lse, _output, _lse, wanted, *inputs = arguments
    return [inputs[i].new_empty(inputs[i].shape) for i in _with_gradients(wanted)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor | tuple[Tensor, ...]) -> None:  # noqa: ANN401
    results = output if isinstance(output, tuple) else (None, None)
    ctx.save_for_backward(*results, *inputs[:_TENSORS])
    ctx.settings = inputs[_TENSORS:]
    ctx.set_materialize_grads(False)


def _backward(
    ctx: Any,  # noqa: ANN401
    of_output: Tensor | None,
    of_lse: Tensor | None = None,
) -> tuple[Tensor | None, ...]:
    output, lse, *tensors = ctx.saved_tensors
    if of_output is None:
        of_output = _empty_output(*tensors).zero_()
    wanted = list(ctx.needs_input_grad[_OPERANDS:_DIFFERENTIABLE])
    found = _backward_op(of_output, of_lse, output, lse, wanted, *tensors, *ctx.settings)
    gradients = dict(zip(_with_gradients(wanted), found, strict=True))
    return tuple(map(gradients.get, range(len(_Arguments._fields))))


_softmax_op.register_autograd(_backward, setup_context=_save)
_pointwise_op.register_autograd(_backward, setup_context=_save)
_backward_op.register_autograd(lambda *_: refuse_second_derivative("attention"))


def _sides(operation: str, window: Window | None) -> Window:
    if window is None:
        return None, None
    check_pair(operation, "window", window)
    return window


def _prepared(operation: str, x: _Arguments) -> _Arguments:
    check_rank(operation, "[tokens, heads, head size]", 3, q=x.q, k=x.k, v=x.v)
    check_rank(operation, "[B + 1]", 1, cu_seqlens_q=x.cu_seqlens_q, cu_seqlens_k=x.cu_seqlens_k)
    if x.key_ranges is not None:
        check_rank(operation, "[query tokens, ranges, 2]", 3, key_ranges=x.key_ranges)
    if x.bias is not None:
        check_rank(operation, "[pairs, heads or 1]", 2, bias=x.bias)
    check_transforms(operation, x.q, x.k, x.v, x.alibi_slopes, x.sinks, x.relative_bias, x.bias)
    # The dispatcher would read such a tensor as a number, and drop its gradient.
    for name, number in (("scale", x.scale), ("softcap", x.softcap)):
        if isinstance(number, Tensor):
            raise TypeError(
                f"{operation}: {name} must be a Python number, not a tensor; it gets no gradient, "
                "so multiply q by a scale that is learned"
            )
    return x._replace(q=autocast(x.q), k=autocast(x.k), v=autocast(x.v))


def varlen_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    alignment: str = "bottom_right",
    window: Window | None = None,
    softcap: float | None = None,
    alibi_slopes: Tensor | None = None,
    sinks: Tensor | None = None,
    key_ranges: Tensor | None = None,
    relative_bias: Tensor | None = None,
    bias: Tensor | None = None,
    return_lse: bool = False,
) -> Any:  # noqa: ANN401 (return_lse decides)
    """Attention within each sequence of q, k and v, which are [tokens, heads, head size].

    Sequence i is tokens cu_seqlens[i] to cu_seqlens[i + 1], and tokens in none give zeros. The
    options are those of jagged.scaled_dot_product_attention, with key_ranges as [query tokens,
    ranges, 2] and bias as [pairs, heads or 1]. With return_lse it gives the output and each query's
    log-sum-exp, f32[tokens, heads].
    """
    left, right = _sides("varlen_attention", window)
    tensors = q, k, v, alibi_slopes, sinks, relative_bias, bias, cu_seqlens_q, cu_seqlens_k
    arguments = _Arguments(*tensors, key_ranges, scale, causal, alignment, left, right, softcap)
    output, lse = _softmax_op(*_prepared("varlen_attention", arguments))
    return (output, lse) if return_lse else output


def pointwise_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    *,
    causal: bool = False,
    scale: float | None = None,
    alignment: str = "bottom_right",
    window: Window | None = None,
    softcap: float | None = None,
    alibi_slopes: Tensor | None = None,
    key_ranges: Tensor | None = None,
    relative_bias: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    """HSTU's attention, the sum of silu(score) * v, with the arguments of varlen_attention."""
    left, right = _sides("pointwise_attention", window)
    tensors = q, k, v, alibi_slopes, None, relative_bias, bias, cu_seqlens_q, cu_seqlens_k
    arguments = _Arguments(*tensors, key_ranges, scale, causal, alignment, left, right, softcap)
    return cast(Tensor, _pointwise_op(*_prepared("pointwise_attention", arguments)))
