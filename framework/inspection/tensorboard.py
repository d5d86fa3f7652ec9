"""Lets tensorboardX's `SummaryWriter` take tensors, whichever library is imported first.

tensorboardX knows tensors only by the names of a few libraries, and has no way to register another. So its `add_`
methods are wrapped once it is imported. Every other argument reaches them as it was.
"""

import functools
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from framework.dtypes import bfloat16, float16
from framework.tensors import Tensor, joining

WRITER_MODULE = "tensorboardX.writer"


def _as_arrays(value: Any) -> Any:
    if isinstance(value, Tensor):
        return (value.detach().float() if value.dtype in (bfloat16, float16) else value).numpy(force=True)
    if type(value) is dict:
        return {key: _as_arrays(item) for key, item in value.items()}
    return type(value)(map(_as_arrays, value)) if type(value) in (list, tuple) else value


def _taking_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(method)(lambda *args, **kwargs: method(*_as_arrays(args), **_as_arrays(kwargs)))


def _taking_lists(add_images: Callable[..., None]) -> Callable[..., None]:
    """tensorboardX would stack a list of images with PyTorch."""

    @functools.wraps(add_images)
    def stacking(
        self: Any, tag: str, img_tensor: Any, global_step: Any = None, walltime: Any = None, dataformats: str = "NCHW"
    ) -> None:
        if isinstance(img_tensor, list) and any(isinstance(image, Tensor) for image in img_tensor):
            img_tensor, dataformats = joining.stack(img_tensor), "N" + dataformats.upper().removeprefix("N")
        add_images(self, tag, img_tensor, global_step, walltime, dataformats)

    return stacking


def _adapt(module: ModuleType) -> None:
    writer = module.SummaryWriter
    for name in [name for name in vars(writer) if name.startswith("add_")]:
        setattr(writer, name, _taking_tensors(getattr(writer, name)))
    writer.add_images = _taking_lists(writer.add_images)


class _AdaptingFinder:
    """Finds the writer's module as Python would, and adapts it after it has run."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec: Any = PathFinder.find_spec(name, path) if name == WRITER_MODULE else None
        if spec is not None:
            run = spec.loader.exec_module

            def run_and_adapt(module: ModuleType) -> None:
                run(module)
                if module.__name__ == WRITER_MODULE:  # a zip file's loader serves its other modules too
                    _adapt(module)

            spec.loader.exec_module = run_and_adapt
        return spec  # type: ignore[no-any-return]


def adapt_tensorboardx() -> None:
    if WRITER_MODULE in sys.modules:
        _adapt(sys.modules[WRITER_MODULE])
    else:
        sys.meta_path.insert(0, _AdaptingFinder())
