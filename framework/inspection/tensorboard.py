"""tensorboardX's `SummaryWriter`, taking this framework's tensors. Its own takes only those that it knows by name."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from framework.dtypes import bfloat16, float16
from framework.tensors import Tensor

try:
    import tensorboardX
except ImportError as error:
    raise ImportError("SummaryWriter needs tensorboardX: pip install 'fusegrad[tensorboard]'") from error


def _as_arrays(value: Any) -> Any:
    if isinstance(value, Tensor):
        return (value.detach().float() if value.dtype in (bfloat16, float16) else value).numpy(force=True)
    if isinstance(value, dict):
        return {key: _as_arrays(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_as_arrays, value))
    return value


def _taking_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def converting(*args: Any, **kwargs: Any) -> Any:
        return method(*_as_arrays(args), **_as_arrays(kwargs))

    return converting


class SummaryWriter(tensorboardX.SummaryWriter):
    """Writes TensorBoard's event files. Every `add_` method takes tensors, of any type and on any device."""

    @_taking_tensors
    def add_images(
        self, tag: str, img_tensor: Any, global_step: Any = None, walltime: Any = None, dataformats: str = "NCHW"
    ) -> None:
        if isinstance(img_tensor, list):  # tensorboardX would stack them with PyTorch
            img_tensor, dataformats = np.stack(img_tensor), "N" + dataformats.upper().removeprefix("N")
        super().add_images(tag, img_tensor, global_step, walltime, dataformats)


for _name, _method in vars(tensorboardX.SummaryWriter).items():
    if _name.startswith("add_") and _name not in vars(SummaryWriter):
        setattr(SummaryWriter, _name, _taking_tensors(_method))
