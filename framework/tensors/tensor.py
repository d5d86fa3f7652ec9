"""The `Tensor` class: its place in autograd, its Python protocols, and the tensor functions bound as methods."""

from __future__ import annotations

import builtins
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self, overload

import numpy as np

from framework import dtypes
from framework import math as M
from framework.autograd import derivatives, hooks
from framework.tensors import (
    conversion,
    creation,
    exchange,
    in_place,
    indexing,
    joining,
    pointwise,
    printing,
    products,
    random,
    reductions,
    selection,
    sorting,
    views,
)
from framework.tensors.arguments import DeviceLike, Ints, axis_of
from framework.tensors.in_place import overwriting, reshaping, updating
from framework.tensors.size import Size


class Tensor(M.Operand):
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
    def size(self, dim: builtins.int) -> builtins.int: ...

    def size(self, dim: builtins.int | None = None) -> Size | builtins.int:
        """The shape, or the size of one dim."""
        shape = self.blob.layout.shape
        if dim is None:
            return Size(shape)
        if not shape:
            raise IndexError(f"a 0-d tensor has no dim {dim}")
        return shape[axis_of(dim, len(shape))]

    def stride(self, dim: builtins.int | None = None) -> Any:
        """How many elements apart the neighbours along each dim, or along one, lie in memory."""
        strides = self.blob.layout.strides
        return strides if dim is None else strides[axis_of(dim, len(strides))]

    def storage_offset(self) -> builtins.int:
        return self.blob.offset

    def dim(self) -> builtins.int:
        return len(self.blob.layout.shape)

    def numel(self) -> builtins.int:
        return self.blob.layout.numel

    def element_size(self) -> builtins.int:
        return self.dtype.itemsize

    def is_floating_point(self) -> builtins.bool:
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
    def requires_grad(self) -> builtins.bool:
        return M.needs_grad(self)

    @requires_grad.setter
    def requires_grad(self, wanted: builtins.bool) -> None:
        self.requires_grad_(wanted)

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Self:
        """Have backward passes compute this leaf's gradient, or stop them doing so."""
        if not isinstance(requires_grad, builtins.bool):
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
    def is_leaf(self) -> builtins.bool:
        return M.history_of(self) is None

    @property
    def retains_grad(self) -> builtins.bool:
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
            self.blob, self._base = source.blob, None

    def detach_(self) -> Self:
        """Forget this tensor's history."""
        self._node, self._index, self._requires_grad, self._base = None, 0, False, None
        return self

    def backward(
        self,
        gradient: Tensor | None = None,
        retain_graph: builtins.bool | None = None,
        create_graph: builtins.bool = False,
        inputs: Any = None,
    ) -> None:
        """Add this tensor's gradient with respect to each leaf, or to each of `inputs`, to that one's `.grad`."""
        derivatives.backward((self,), (gradient,), retain_graph, create_graph, inputs)

    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> hooks.RemovableHandle:
        """Call `hook(gradient)` in each backward pass. A tensor that it returns replaces the gradient."""
        return hooks.register(self, hook)

    retain_grad = hooks.retain_grad

    # Python's protocols

    def __len__(self) -> builtins.int:
        shape = self.blob.layout.shape
        if not shape:
            raise TypeError("a 0-d tensor has no length")
        return shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        # Row by row for plain data, so that a long tensor costs nothing up front; all at once for one joint gradient.
        rows = range(len(self))
        return iter(self.unbind()) if self.requires_grad else map(self.__getitem__, rows)

    def __reversed__(self) -> Tensor:
        return self.flip(0)

    def __contains__(self, element: Any) -> builtins.bool:
        return builtins.bool(self.eq(element).any())

    def __float__(self) -> builtins.float:
        return builtins.float(exchange.as_number(self))

    def __int__(self) -> builtins.int:
        return builtins.int(exchange.as_number(self))

    def __pos__(self) -> Self:
        return self

    def __matmul__(self, other: Any) -> Tensor:
        return products.matmul(self, creation.tensor(other, device=self.device) if type(other) is np.ndarray else other)

    def __rmatmul__(self, other: Any) -> Tensor:
        return creation.as_tensor(other, device=self.device) @ self

    __abs__ = pointwise.abs
    __array__ = exchange.as_array
    __array_wrap__ = exchange.wrap_array
    __bool__ = exchange.as_bool
    __copy__ = exchange.shallow_copy
    __deepcopy__ = exchange.deep_copy
    __dlpack__ = exchange.dlpack
    __dlpack_device__ = exchange.dlpack_device
    __format__ = printing.formatted
    __getitem__ = indexing.get_item
    __index__ = exchange.as_index
    __reduce_ex__ = exchange.pickled
    __repr__ = printing.describe
    __setitem__ = indexing.set_item

    __iadd__ = updating(M.Add)
    __iand__ = bitwise_and_ = updating(M.BitwiseAnd)
    __ifloordiv__ = floor_divide_ = updating(M.FloorDiv)
    __ilshift__ = updating(M.ShiftLeft)
    __imod__ = remainder_ = updating(M.Remainder)
    __imul__ = mul_ = updating(M.EltwiseMult)
    __ior__ = bitwise_or_ = updating(M.BitwiseOr)
    __ipow__ = pointwise.pow_
    __irshift__ = updating(M.ShiftRight)
    __isub__ = updating(M.Sub)
    __itruediv__ = updating(M.Div)
    __ixor__ = bitwise_xor_ = updating(M.BitwiseXor)

    # Types, devices and the host

    bfloat16 = conversion.cast_method(dtypes.bfloat16)
    bool = conversion.cast_method(dtypes.bool_)
    byte = conversion.cast_method(dtypes.uint8)
    char = conversion.cast_method(dtypes.int8)
    double = conversion.cast_method(dtypes.float64)
    float = conversion.cast_method(dtypes.float32)
    half = conversion.cast_method(dtypes.float16)
    int = conversion.cast_method(dtypes.int32)
    long = conversion.cast_method(dtypes.int64)
    short = conversion.cast_method(dtypes.int16)
    type = conversion.type_
    clone = conversion.clone
    contiguous = conversion.contiguous
    cpu = conversion.cpu
    cuda = conversion.cuda
    detach = conversion.detach
    is_contiguous = conversion.is_contiguous
    to = conversion.to
    type_as = conversion.type_as
    item = exchange.item
    numpy = exchange.numpy
    tolist = exchange.tolist

    # New tensors of this type and device, and filling

    new = creation.new_method(creation.from_sizes_or_data)
    new_empty = creation.new_method(creation.empty)
    new_full = creation.new_method(creation.full)
    new_ones = creation.new_method(creation.ones)
    new_tensor = creation.new_method(creation.tensor)
    new_zeros = creation.new_method(creation.zeros)
    copy_ = in_place.copy_
    fill_ = in_place.fill_
    zero_ = in_place.zero_
    bernoulli = random.bernoulli
    bernoulli_ = random.bernoulli_
    exponential_ = random.exponential_
    multinomial = random.multinomial
    normal_ = random.normal_
    random_ = random.random_
    uniform_ = random.uniform_

    # Views

    as_strided = views.as_strided
    broadcast_to = views.broadcast_to
    chunk = views.chunk
    diagonal = views.diagonal
    expand = views.expand
    expand_as = views.expand_as
    flatten = views.flatten
    moveaxis = views.moveaxis
    movedim = views.movedim
    narrow = views.narrow
    permute = views.permute
    ravel = views.ravel
    reshape = views.reshape
    reshape_as = views.reshape_as
    select = views.select
    squeeze, squeeze_ = views.squeeze, reshaping(views.squeeze)
    swapaxes = views.swapaxes
    t, t_ = views.t, reshaping(views.t)
    tensor_split = views.tensor_split
    transpose, transpose_ = views.transpose, reshaping(views.transpose)
    unbind = views.unbind
    unflatten = views.unflatten
    unfold = views.unfold
    unsqueeze, unsqueeze_ = views.unsqueeze, reshaping(views.unsqueeze)
    view = views.view
    view_as = views.view_as

    def split(self, split_size: Ints, dim: builtins.int = 0) -> tuple[Tensor, ...]:
        """`fw.split`, whose size has another name in PyTorch's method."""
        return views.split(self, split_size, dim)

    # Rearranging and selecting

    diag = joining.diag
    diag_embed = joining.diag_embed
    diff = joining.diff
    flip = joining.flip
    repeat = joining.repeat
    repeat_interleave = joining.repeat_interleave
    roll = joining.roll
    rot90 = joining.rot90
    tile = joining.tile
    trace = joining.trace
    tril, tril_ = joining.tril, overwriting(joining.tril)
    triu, triu_ = joining.triu, overwriting(joining.triu)
    argwhere = selection.argwhere
    gather = selection.gather
    index_add, index_add_ = selection.index_add, overwriting(selection.index_add)
    index_copy, index_copy_ = selection.index_copy, overwriting(selection.index_copy)
    index_fill, index_fill_ = selection.index_fill, overwriting(selection.index_fill)
    index_select = selection.index_select
    masked_fill, masked_fill_ = selection.masked_fill, overwriting(selection.masked_fill)
    masked_scatter, masked_scatter_ = selection.masked_scatter, overwriting(selection.masked_scatter)
    masked_select = selection.masked_select
    nonzero = selection.nonzero
    scatter, scatter_ = selection.scatter, overwriting(selection.scatter)
    scatter_add, scatter_add_ = selection.scatter_add, overwriting(selection.scatter_add)
    scatter_reduce, scatter_reduce_ = selection.scatter_reduce, overwriting(selection.scatter_reduce)
    take = selection.take
    take_along_dim = selection.take_along_dim
    index_put, index_put_ = indexing.index_put, indexing.index_put_

    def where(self, condition: Tensor, other: Any) -> Tensor:
        """This tensor where the condition holds, and `other` elsewhere."""
        return selection.where(condition, self, other)

    # Elementwise

    abs, abs_ = pointwise.abs, pointwise.abs_
    acos, acos_ = pointwise.acos, overwriting(pointwise.acos)
    acosh, acosh_ = pointwise.acosh, overwriting(pointwise.acosh)
    add, add_ = pointwise.add, pointwise.add_
    addcdiv, addcdiv_ = pointwise.addcdiv, pointwise.addcdiv_
    addcmul, addcmul_ = pointwise.addcmul, pointwise.addcmul_
    allclose = pointwise.allclose
    asin, asin_ = pointwise.asin, overwriting(pointwise.asin)
    asinh, asinh_ = pointwise.asinh, overwriting(pointwise.asinh)
    atan, atan_ = pointwise.atan, overwriting(pointwise.atan)
    atan2, atan2_ = pointwise.atan2, overwriting(pointwise.atan2)
    atanh, atanh_ = pointwise.atanh, overwriting(pointwise.atanh)
    bitwise_and = pointwise.bitwise_and
    bitwise_not, bitwise_not_ = pointwise.bitwise_not, overwriting(pointwise.bitwise_not)
    bitwise_or = pointwise.bitwise_or
    bitwise_xor = pointwise.bitwise_xor
    ceil, ceil_ = pointwise.ceil, overwriting(pointwise.ceil)
    clamp, clamp_ = pointwise.clamp, pointwise.clamp_
    clamp_max, clamp_max_ = pointwise.clamp_max, pointwise.clamp_max_
    clamp_min, clamp_min_ = pointwise.clamp_min, pointwise.clamp_min_
    cos, cos_ = pointwise.cos, overwriting(pointwise.cos)
    cosh, cosh_ = pointwise.cosh, overwriting(pointwise.cosh)
    div, div_ = pointwise.div, pointwise.div_
    eq, eq_ = pointwise.eq, overwriting(pointwise.eq)
    equal = pointwise.equal
    erf, erf_ = pointwise.erf, overwriting(pointwise.erf)
    exp, exp_ = pointwise.exp, pointwise.exp_
    exp2, exp2_ = pointwise.exp2, overwriting(pointwise.exp2)
    expm1, expm1_ = pointwise.expm1, overwriting(pointwise.expm1)
    floor, floor_ = pointwise.floor, overwriting(pointwise.floor)
    floor_divide = pointwise.floor_divide
    fmod, fmod_ = pointwise.fmod, overwriting(pointwise.fmod)
    frac, frac_ = pointwise.frac, overwriting(pointwise.frac)
    ge, ge_ = pointwise.ge, overwriting(pointwise.ge)
    gt, gt_ = pointwise.gt, overwriting(pointwise.gt)
    isclose = pointwise.isclose
    isfinite = pointwise.isfinite
    isinf = pointwise.isinf
    isnan = pointwise.isnan
    le, le_ = pointwise.le, overwriting(pointwise.le)
    lerp, lerp_ = pointwise.lerp, pointwise.lerp_
    log, log_ = pointwise.log, pointwise.log_
    log10, log10_ = pointwise.log10, overwriting(pointwise.log10)
    log1p, log1p_ = pointwise.log1p, overwriting(pointwise.log1p)
    log2, log2_ = pointwise.log2, overwriting(pointwise.log2)
    logaddexp = pointwise.logaddexp
    logical_and, logical_and_ = pointwise.logical_and, overwriting(pointwise.logical_and)
    logical_not, logical_not_ = pointwise.logical_not, overwriting(pointwise.logical_not)
    logical_or, logical_or_ = pointwise.logical_or, overwriting(pointwise.logical_or)
    logical_xor, logical_xor_ = pointwise.logical_xor, overwriting(pointwise.logical_xor)
    logit, logit_ = pointwise.logit, overwriting(pointwise.logit)
    lt, lt_ = pointwise.lt, overwriting(pointwise.lt)
    maximum = pointwise.maximum
    minimum = pointwise.minimum
    mul = pointwise.mul
    nan_to_num, nan_to_num_ = pointwise.nan_to_num, overwriting(pointwise.nan_to_num)
    ne, ne_ = pointwise.ne, overwriting(pointwise.ne)
    neg, neg_ = pointwise.neg, overwriting(pointwise.neg)
    pow, pow_ = pointwise.pow, pointwise.pow_
    reciprocal, reciprocal_ = pointwise.reciprocal, overwriting(pointwise.reciprocal)
    relu, relu_ = pointwise.relu, pointwise.relu_
    remainder = pointwise.remainder
    round, round_ = pointwise.round, overwriting(pointwise.round)
    rsqrt, rsqrt_ = pointwise.rsqrt, overwriting(pointwise.rsqrt)
    sigmoid, sigmoid_ = pointwise.sigmoid, pointwise.sigmoid_
    sign, sign_ = pointwise.sign, overwriting(pointwise.sign)
    sin, sin_ = pointwise.sin, overwriting(pointwise.sin)
    sinh, sinh_ = pointwise.sinh, overwriting(pointwise.sinh)
    sqrt, sqrt_ = pointwise.sqrt, pointwise.sqrt_
    square, square_ = pointwise.square, overwriting(pointwise.square)
    sub, sub_ = pointwise.sub, pointwise.sub_
    tan, tan_ = pointwise.tan, overwriting(pointwise.tan)
    tanh, tanh_ = pointwise.tanh, pointwise.tanh_
    trunc, trunc_ = pointwise.trunc, overwriting(pointwise.trunc)
    xlogy = pointwise.xlogy
    clip, clip_ = pointwise.clamp, pointwise.clamp_
    divide, multiply, subtract, true_divide = pointwise.div, pointwise.mul, pointwise.sub, pointwise.div

    # Reductions, order and products

    all = reductions.all
    amax = reductions.amax
    amin = reductions.amin
    any = reductions.any
    argmax = reductions.argmax
    argmin = reductions.argmin
    count_nonzero = reductions.count_nonzero
    cumprod, cumprod_ = reductions.cumprod, overwriting(reductions.cumprod)
    cumsum, cumsum_ = reductions.cumsum, overwriting(reductions.cumsum)
    log_softmax = reductions.log_softmax
    logsumexp = reductions.logsumexp
    max = reductions.max
    mean = reductions.mean
    min = reductions.min
    nanmean = reductions.nanmean
    nansum = reductions.nansum
    norm = reductions.norm
    prod = reductions.prod
    softmax = reductions.softmax
    std = reductions.std
    sum = reductions.sum
    var = reductions.var
    argsort = sorting.argsort
    bincount = sorting.bincount
    kthvalue = sorting.kthvalue
    median = sorting.median
    quantile = sorting.quantile
    sort = sorting.sort
    topk = sorting.topk
    unique = sorting.unique
    addmm, addmm_ = products.addmm, overwriting(products.addmm)
    baddbmm = products.baddbmm
    bmm = products.bmm
    dot = products.dot
    matmul = products.matmul
    mm = products.mm
    mv = products.mv
    outer = products.outer


M.Operand.result_type = Tensor
