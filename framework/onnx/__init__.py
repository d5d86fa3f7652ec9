"""Exchange models through ONNX: `export` writes one, and `load` reads one as a trainable Module."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from framework.onnx import operators
from framework.onnx.errors import ExportError, InvalidModelError, UnsupportedError
from framework.onnx.operators.entries import Host

if TYPE_CHECKING:
    from framework.onnx.exporter import export
    from framework.onnx.model import load

__all__ = ["ExportError", "Host", "InvalidModelError", "UnsupportedError", "export", "load", "operators"]

# Listing the operators must work without the onnx package, so what needs it is imported on first use.
_HOMES = {"backend": "backend", "export": "exporter", "load": "model"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if find_spec("onnx") is None:
        raise ModuleNotFoundError(f"fw.onnx.{name} needs the onnx package: pip install 'fusegrad[onnx]'", name="onnx")
    home = import_module(f"{__name__}.{_HOMES[name]}")
    return getattr(home, name, home)
