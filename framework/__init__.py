"""fusegrad: a deep-learning framework with PyTorch's names. `import framework as fw` stands for `import torch`."""

# The order of the imports is that of the framework's rows: later ones use what earlier ones have defined.
# ruff: noqa: F401, F403, I001

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from framework.registry import Arg, FunctionRegEntry, ParamFieldInfo, Registry
from framework.dtypes import bfloat16, float16, float32, float64, get_default_dtype, int8, int16, int32, int64
from framework.dtypes import DType as dtype, bool_ as bool, promote_types, uint8
from framework.dtypes import float16 as half, float32 as float, float64 as double
from framework.dtypes import int16 as short, int32 as int, int64 as long
from framework.value_info import TensorType, ValueInfo
from framework.devices import Device as device, get_default_device, get_num_threads, set_default_device, set_num_threads
from framework import math
from framework.math import set_default_dtype
from framework.tensors import Size, Tensor
from framework.tensors.public import publish as _publish
from framework.tensors.conversion import *
from framework.tensors.creation import *
from framework.tensors.joining import *
from framework.tensors.pointwise import *
from framework.tensors.printing import *
from framework.tensors.products import *
from framework.tensors.random import *
from framework.tensors.reductions import *
from framework.tensors.selection import *
from framework.tensors.sorting import *
from framework.tensors.type_info import *
from framework.tensors.views import *
from framework.autograd import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from framework import accelerator, amp, autograd, backends, cuda, linalg
from framework.amp import GradScaler, autocast, get_autocast_dtype, is_autocast_enabled
from framework.backends import set_float32_matmul_precision, use_deterministic_algorithms
from framework.module import Module, Parameter
from framework.jit import compile
from framework.checkpoint import load, save
from framework.inspection import draw, profile, summary
from framework import data, distributed, distributions

from numpy import e, inf, nan, newaxis, pi

__version__ = "0.1.0.dev0"

is_floating_point = Tensor.is_floating_point
numel = Tensor.numel

_publish(_import_module(__name__))

_ELSEWHERE = {
    "nn": "for torch.nn, write `import layers as nn` and use nn",
    "optim": "for torch.optim, write `import optim` and use optim",
    "utils": "for torch.utils.data, write `from framework import data` and use data",
}

if _TYPE_CHECKING:
    from framework import onnx
else:

    def __getattr__(name: str) -> object:
        """Import `fw.onnx` when it is first used, and say where PyTorch's subpackages are."""
        if name != "onnx":
            hint = f"; {_ELSEWHERE[name]}" if name in _ELSEWHERE else ""
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}{hint}")
        return _import_module(f"{__name__}.{name}")
