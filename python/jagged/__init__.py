"""Jagged tensors and fast variable-length attention.

The names mirror the C++ API, with options as keywords. Wherever a Tensor is expected, a NumPy array
or a PyTorch tensor is used in place, through DLPack.
"""

import builtins as _builtins
import copyreg as _copyreg
import os as _os

from jagged import _core
from jagged._core import *  # noqa: F403
from jagged._function import Function as Function
from jagged._function import export_function as export_function
from jagged._function import inspect_onnx as inspect_onnx
from jagged._function import load_function as load_function
from jagged._function import load_onnx as load_onnx
from jagged._gradients import Pullback as Pullback
from jagged._gradients import ValueAndGrad as ValueAndGrad
from jagged._gradients import value_and_grad as value_and_grad
from jagged._gradients import vjp as vjp
from jagged._lists import from_sequences as from_sequences
from jagged._lists import nested_tensor as nested_tensor
from jagged._lists import tensor as tensor
from jagged._operation import Operation as Operation
from jagged._torch_nested import from_torch_nested as from_torch_nested
from jagged._torch_nested import to_torch_nested as to_torch_nested
from jagged._tracing import Program as Program
from jagged._tracing import compile as compile
from jagged._tracing import examine as examine
from jagged._tracing import trace as trace
from jagged._vmap import vmap as vmap

# A star import must not bring the submodules: `torch` would replace PyTorch.
__all__ = [_name for _name in dir() if not _name.startswith("_")]

# nanobind's functions do not pickle by name, as Python's do. A DataLoader that spawns its workers
# pickles its collate_fn, and deepcopy of a treedef copies the functions that it holds.
_copyreg.pickle(type(_core.cat), lambda function: function.__qualname__)

# As for NumPy and PyTorch, a cluster or a launcher limits a process's threads with this variable.
_asked = _os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
_threads = int(_asked) if _asked.isdecimal() else 0
_core.set_num_threads(_builtins.min(_threads or len(_os.sched_getaffinity(0)), 1024))
