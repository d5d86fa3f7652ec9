"""ONNX's operators, written in Tensor and math functions. Importing them fills the registry's kind "onnx"."""

from framework.onnx.operators import arithmetic, control, indexing, networks, recurrent, reductions, resize, shapes

__all__ = ["arithmetic", "control", "indexing", "networks", "recurrent", "reductions", "resize", "shapes"]
