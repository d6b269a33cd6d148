"""Late interaction on packed tensors, as a custom operation."""

from typing import Any

import torch
from torch import Tensor

import jagged
from jagged import JaggedTensor, NestedTensor, Ragged, _core
from jagged.torch._custom_op import autocast, check_rank, check_transforms, refuse_second_derivative
from jagged.torch._exchange import move_to_torch, on_current_stream
from jagged.torch._faults import offset_faults, poison_with_nan


def _batch(values: Tensor, offsets: Tensor) -> JaggedTensor:
    return JaggedTensor(values, Ragged.from_offsets(offsets))


@torch.library.custom_op("jagged::maxsim", mutates_args=())
def _maxsim_op(
    q: Tensor, d: Tensor, cu_seqlens_q: Tensor, cu_seqlens_d: Tensor, cu_documents: Tensor | None
) -> Tensor:
    with on_current_stream(q.device):
        queries, documents = _batch(q, cu_seqlens_q), _batch(d, cu_seqlens_d)
        if cu_documents is None:
            scores = move_to_torch(jagged.maxsim(queries, documents))
        else:
            groups = Ragged.from_offsets(cu_documents.cpu())
            by_query = jagged.maxsim(queries, NestedTensor(documents, groups))
            scores = move_to_torch(by_query, JaggedTensor(q.new_empty(len(documents)), groups))
        poison_with_nan([scores], offset_faults((q, cu_seqlens_q), (d, cu_seqlens_d)))
        return scores


@torch.library.custom_op("jagged::maxsim_backward", mutates_args=())
def _backward_op(
    of_scores: Tensor,
    wanted: list[bool],
    q: Tensor,
    d: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_d: Tensor,
    cu_documents: Tensor | None,
) -> list[Tensor]:
    """The gradients of those of q and d that are wanted."""
    with on_current_stream(q.device):
        queries, documents = _batch(q, cu_seqlens_q), _batch(d, cu_seqlens_d)
        cotangent: jagged.Tensor | JaggedTensor = jagged.Tensor(of_scores)
        groups = None
        if cu_documents is not None:
            cotangent = _batch(of_scores, cu_documents.cpu())
            own = NestedTensor(documents, cotangent.ragged())
            documents, groups = own.innermost(), own.ragged()
        gradients = _core._maxsim_gradients(queries, documents, groups, cotangent, wanted)
        found = zip(gradients, (queries, documents), strict=True)
        results = [
            move_to_torch(gradient, like) for gradient, like in found if gradient is not None
        ]
        poison_with_nan(results, offset_faults((q, cu_seqlens_q), (d, cu_seqlens_d)))
        return results


@_maxsim_op.register_fake
def _empty_scores(
    q: Tensor, d: Tensor, cu_seqlens_q: Tensor, cu_seqlens_d: Tensor, cu_documents: Tensor | None
) -> Tensor:
    queries, documents = cu_seqlens_q.shape[0] - 1, cu_seqlens_d.shape[0] - 1
    shape = (queries, documents) if cu_documents is None else (documents,)
    return q.new_empty(shape, dtype=torch.float32)


@_backward_op.register_fake
def _empty_gradients(of_scores: Tensor, wanted: list[bool], *inputs: Tensor) -> list[Tensor]:
    return [x.new_empty(x.shape) for x, is_wanted in zip(inputs, wanted, strict=False) if is_wanted]


def _save(ctx: Any, inputs: tuple[Tensor | None, ...], output: Tensor) -> None:  # noqa: ANN401
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, of_scores: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
    wanted = list(ctx.needs_input_grad[:2])
    gradients = iter(_backward_op(of_scores, wanted, *ctx.saved_tensors))
    return *(next(gradients) if is_wanted else None for is_wanted in wanted), None, None, None


_maxsim_op.register_autograd(_backward, setup_context=_save)
_backward_op.register_autograd(lambda *_: refuse_second_derivative("maxsim"))


def maxsim(
    q: Tensor,
    d: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_d: Tensor,
    *,
    cu_documents: Tensor | None = None,
) -> Tensor:
    """The sum, over a query's tokens, of the largest product with a token of the document.

    The queries q and the documents d are [tokens, features], and the scores f32[queries,
    documents]. With cu_documents, query i meets only documents cu_documents[i] to
    cu_documents[i + 1], and the scores are f32[documents].
    """
    check_rank("maxsim", "[tokens, features]", 2, q=q, d=d)
    check_rank("maxsim", "[B + 1]", 1, cu_seqlens_q=cu_seqlens_q, cu_seqlens_d=cu_seqlens_d)
    check_transforms("maxsim", q, d)
    scores: Tensor = _maxsim_op(autocast(q), autocast(d), cu_seqlens_q, cu_seqlens_d, cu_documents)
    return scores
