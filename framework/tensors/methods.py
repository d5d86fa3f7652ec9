"""The tensor functions, bound as methods. They are listed one by one so that editors and type checkers see them."""

from framework import dtypes
from framework import math as M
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
from framework.tensors.in_place import into_input, overwriting, reshaping, updating
from framework.tensors.public import publish


class Methods(M.Operand):
    """The base class of `Tensor`."""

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
    split = views.split_method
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
    index_add, index_add_ = selection.index_add, into_input(selection.index_add)
    index_copy, index_copy_ = selection.index_copy, into_input(selection.index_copy)
    index_fill, index_fill_ = selection.index_fill, into_input(selection.index_fill)
    index_select = selection.index_select
    masked_fill, masked_fill_ = selection.masked_fill, overwriting(selection.masked_fill)
    masked_scatter, masked_scatter_ = selection.masked_scatter, overwriting(selection.masked_scatter)
    masked_select = selection.masked_select
    nonzero = selection.nonzero
    scatter, scatter_ = selection.scatter, into_input(selection.scatter)
    scatter_add, scatter_add_ = selection.scatter_add, into_input(selection.scatter_add)
    scatter_reduce, scatter_reduce_ = selection.scatter_reduce, overwriting(selection.scatter_reduce)
    take = selection.take
    take_along_dim = selection.take_along_dim
    where = selection.where_method
    index_put, index_put_ = indexing.index_put, indexing.index_put_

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


publish(Methods)
