"""The `Tensor` class: an array's shape, its place in autograd, and how Python's built-in functions see it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self, overload

import numpy as np

from framework import dtypes
from framework import math as M
from framework.autograd import derivatives, hooks
from framework.tensors import creation, exchange, products, views
from framework.tensors.arguments import DeviceLike, axis_of
from framework.tensors.methods import Methods
from framework.tensors.size import Size


class Tensor(Methods):
    """An array on one device that can remember how it was computed.

    Make one with `fw.tensor`, `fw.zeros` and the like. As in PyTorch, `Tensor(2, 3)` is an unset tensor of that shape
    and `Tensor([2, 3])` holds those numbers, both in the default floating-point type.
    """

    __array_priority__ = 1000  # so that `array * tensor` and `np.float32(2) * tensor` come to us

    def __init__(self, *sizes_or_data: Any, device: DeviceLike = None) -> None:
        made = creation.from_sizes_or_data(*sizes_or_data, dtype=dtypes.get_default_dtype(), device=device)
        vars(self).update(vars(made))

    # Shape and place

    @property
    def shape(self) -> Size:
        return Size(self.blob.layout.shape)

    @overload
    def size(self, dim: None = None) -> Size: ...

    @overload
    def size(self, dim: int) -> int: ...

    def size(self, dim: int | None = None) -> Size | int:
        """The shape, or the size of one dim."""
        shape = self.blob.layout.shape
        if dim is None:
            return Size(shape)
        if not shape:
            raise IndexError(f"a 0-d tensor has no dim {dim}")
        return shape[axis_of(dim, len(shape))]

    def stride(self, dim: int | None = None) -> Any:
        """How many elements apart the neighbours along each dim, or along one, lie in memory."""
        strides = self.blob.layout.strides
        return strides if dim is None else strides[axis_of(dim, len(strides))]

    def storage_offset(self) -> int:
        return self.blob.offset

    def dim(self) -> int:
        return len(self.blob.layout.shape)

    def numel(self) -> int:
        return self.blob.layout.numel

    def element_size(self) -> int:
        return self.dtype.itemsize

    def is_floating_point(self) -> bool:
        return self.dtype.is_floating_point

    def pin_memory(self) -> Self:
        """A speed hint that changes nothing here."""
        return self

    ndimension = dim
    nelement = numel
    itemsize = property(element_size)
    nbytes = property(lambda self: self.numel() * self.element_size())
    is_cpu = property(lambda self: self.device.type == "cpu")
    is_cuda = property(lambda self: self.device.type == "cuda")
    is_sparse = False

    @property
    def T(self) -> Tensor:
        """The dims in reverse order."""
        return M.Permute(self, tuple(range(self.ndim))[::-1])

    @property
    def mT(self) -> Tensor:
        """The last two dims swapped."""
        if self.ndim == 1:
            raise RuntimeError(f"mT needs a matrix or a batch of them, got shape {tuple(self.shape)}")
        return views.transpose(self, -2, -1) if self.ndim else self

    # Autograd

    @property
    def requires_grad(self) -> bool:
        return M.needs_grad(self)

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        self.requires_grad_(wanted)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Have backward passes compute this leaf's gradient, or stop them doing so."""
        if not isinstance(requires_grad, bool):
            raise TypeError(f"requires_grad must be True or False, got {requires_grad!r}")
        if requires_grad and not self.dtype.is_floating_point:
            raise RuntimeError(f"only a floating-point tensor can require grad, got {self.dtype.name}")
        if self.is_leaf:
            self._requires_grad = requires_grad
        elif not requires_grad:
            raise RuntimeError("a computed tensor cannot stop requiring grad; use detach() to get one that does not")
        return self

    @property
    def grad_fn(self) -> M.Node | None:
        return M.history_of(self)

    @property
    def is_leaf(self) -> bool:
        return M.history_of(self) is None

    @property
    def retains_grad(self) -> bool:
        return not self.is_leaf and hooks.RETAIN in M.hooks_of(self)

    @property
    def grad(self) -> Any:
        """The gradient that backward passes have accumulated: a Tensor, or None before the first."""
        if self._grad is None and self._node is not None and not self.retains_grad:
            warnings.warn("only a leaf keeps its .grad; call retain_grad() before backward()", stacklevel=2)
        return self._grad

    @grad.setter
    def grad(self, grad: Tensor | None) -> None:
        if grad is not None:
            if not isinstance(grad, Tensor):
                raise TypeError(f"a gradient is a Tensor or None, got {type(grad).__name__}")
            wanted, found = ((each.blob.layout.shape, each.dtype, each.device) for each in (self, grad))
            if wanted != found:
                raise RuntimeError(f"a gradient needs its tensor's shape, type and device {wanted}, got {found}")
        self._grad = grad

    @grad.deleter
    def grad(self) -> None:
        self._grad = None

    @property
    def data(self) -> Tensor:
        """The same memory, outside autograd. Assigning to it swaps the memory and keeps the tensor's identity."""
        return M.detach(self, counted=False)

    @data.setter
    def data(self, source: Tensor) -> None:
        if not isinstance(source, Tensor):
            raise TypeError(f".data takes a Tensor, got {type(source).__name__}")
        if self._requires_grad and not source.dtype.is_floating_point:
            raise RuntimeError(f"a tensor that requires grad needs floating-point data, got {source.dtype.name}")
        if source.blob is not self.blob:
            if (tape := M.state().tape) is not None:
                tape.before_rebinding(self)
            self.blob, self._base = source.blob, None

    def detach_(self) -> Self:
        """Forget this tensor's history."""
        self._node, self._index, self._requires_grad, self._base = None, 0, False, None
        return self

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Any = None,
    ) -> None:
        """Add this tensor's gradient with respect to each leaf, or to each of `inputs`, to that one's `.grad`."""
        derivatives.backward((self,), (gradient,), retain_graph, create_graph, inputs)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> hooks.RemovableHandle:
        """Call `hook(gradient)` in each backward pass. A tensor that it returns replaces the gradient."""
        return hooks.register(self, hook)

    retain_grad = hooks.retain_grad

    # Python's protocols

    def __len__(self) -> int:
        shape = self.blob.layout.shape
        if not shape:
            raise TypeError("a 0-d tensor has no length")
        return shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        # Row by row for plain data, so that a long tensor costs nothing up front; all at once for one joint gradient.
        rows = range(len(self))
        return iter(self.unbind()) if self.requires_grad else map(self.__getitem__, rows)

    def __reversed__(self) -> Tensor:
        return self.flip(0) if self.ndim else self

    def __contains__(self, element: Any) -> bool:
        return bool(self.eq(element).any())

    def __float__(self) -> float:
        return float(exchange.as_number(self))

    def __int__(self) -> int:
        return int(exchange.as_number(self))

    def __pos__(self) -> Self:
        return self

    def __matmul__(self, other: Any) -> Tensor:
        return products.matmul(self, creation.tensor(other, device=self.device) if type(other) is np.ndarray else other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return creation.as_tensor(other, device=self.device) @ self


M.Operand.result_type = Tensor
