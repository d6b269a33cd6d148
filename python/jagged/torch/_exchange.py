"""How tensors and streams pass between PyTorch and jagged."""

import contextlib
import threading
from collections.abc import Iterator
from typing import cast

import torch
from torch.utils.dlpack import from_dlpack

import jagged
from jagged import DType, JaggedTensor, Tensor, _core


class _StreamContexts(threading.local):
    """A context serves one thread at a time, and autograd has threads of its own."""

    def __init__(self) -> None:
        self.by_stream: dict[tuple[torch.device, int], jagged.Context] = {}


_contexts = _StreamContexts()


def _stream_context(device: torch.device) -> contextlib.AbstractContextManager[object]:
    stream = torch.cuda.current_stream(device).cuda_stream
    if jagged.current_stream(device) == stream:
        return contextlib.nullcontext()
    if (device, stream) not in _contexts.by_stream:
        _contexts.by_stream[device, stream] = jagged.Context(device=device, stream=stream)
    return _contexts.by_stream[device, stream]


@contextlib.contextmanager
def on_current_stream(device: torch.device) -> Iterator[None]:
    """Inside it, jagged's work on a GPU goes to PyTorch's current stream."""
    if device.type != "cuda":
        yield
        return
    with _stream_context(device):
        # PyTorch's users never call jagged.synchronize, which would raise it.
        _core._raise_known_fault(str(device))
        yield


def _sizes(x: Tensor) -> tuple[int, ...]:
    return cast(tuple[int, ...], x.shape)


def copy_to_torch(x: object, like: object = None) -> torch.Tensor:
    """A contiguous tensor that PyTorch owns.

    A batch's sequences go where those of `like` lie in its values, and the holes are zeros.
    """
    assert isinstance(x, Tensor | JaggedTensor)
    dtype = torch.bool if x.dtype == DType.boolean else getattr(torch, x.dtype.name)
    if isinstance(x, Tensor):
        result = torch.empty(_sizes(x), dtype=dtype, device=x.device)
        jagged.copy_(result, x)
        return result
    assert isinstance(like, JaggedTensor)
    shape = len(like.values()), *_sizes(x.values())[1:]
    # Asking a GPU whether there are holes would wait for it.
    is_full = like.ragged().device == "cpu" and not like.has_holes()
    result = (torch.empty if is_full else torch.zeros)(shape, dtype=dtype, device=x.device)
    jagged.copy_(JaggedTensor(result, like.ragged()), x)
    return result


def move_to_torch(x: object, like: object = None) -> torch.Tensor:
    """As `copy_to_torch`, for a result that nothing else refers to, so that its memory can be kept.

    On a GPU it is still copied: only PyTorch's allocator follows its streams and its graphs.
    """
    assert isinstance(x, Tensor | JaggedTensor)
    if x.device != "cpu" or (isinstance(like, JaggedTensor) and like.has_holes()):
        return copy_to_torch(x, like)
    return from_dlpack(x.values() if isinstance(x, JaggedTensor) else x).contiguous()
