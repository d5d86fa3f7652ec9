"""`Module` and `Parameter`, which the compiler and ONNX need as well as the layers."""

from framework.module.module import ROLES, Module, Parameter

__all__ = ["ROLES", "Module", "Parameter"]
