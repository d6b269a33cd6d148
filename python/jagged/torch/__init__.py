"""jagged's operations on PyTorch's tensors, under its autograd and torch.compile."""

import torch

from jagged.torch._attention import pointwise_attention, varlen_attention
from jagged.torch._differentiable import Batch, differentiable
from jagged.torch._flash import (
    flash_attn_varlen_func,
    flash_attn_varlen_kvpacked_func,
    flash_attn_varlen_qkvpacked_func,
)
from jagged.torch._maxsim import maxsim

__all__ = [
    "Batch",
    "differentiable",
    "flash_attn_varlen_func",
    "flash_attn_varlen_kvpacked_func",
    "flash_attn_varlen_qkvpacked_func",
    "maxsim",
    "pointwise_attention",
    "register_with_transformers",
    "varlen_attention",
]


def register_with_transformers() -> None:
    """Lets transformers' models take attn_implementation="jagged"."""
    # Not at the top: transformers is optional, and takes seconds to import.
    from transformers import AttentionInterface, AttentionMaskInterface

    from jagged.torch._transformers import attention_forward
    from jagged.torch._transformers_mask import make_mask

    AttentionInterface.register("jagged", attention_forward)
    # A mask's sizes depend on data, and it is made once for all layers.
    AttentionMaskInterface.register("jagged", torch.compiler.disable(make_mask))
