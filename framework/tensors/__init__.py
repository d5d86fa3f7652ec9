"""`Tensor` and the functions that PyTorch's users know, as a thin layer that parses arguments for the math layer."""

from framework.tensors.size import Size
from framework.tensors.tensor import Tensor

__all__ = ["Size", "Tensor"]
