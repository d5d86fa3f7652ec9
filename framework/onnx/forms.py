"""The ONNX form of each math function: it takes the writer, the result, the operands and the attributes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf, prod
from string import ascii_lowercase
from typing import Any

import numpy as np

from framework.dim import larger, smaller, varies
from framework.dtypes import int32, int64
from framework.math.pointwise import Elementwise
from framework.math.views import replaced
from framework.onnx.errors import ExportError
from framework.onnx.formulas import widened, write_elementwise
from framework.onnx.operators.recurrent import GATE_ORDERS
from framework.onnx.rewrites import REWRITES
from framework.onnx.sizes import least
from framework.onnx.writer import Value, Writer, same

Sizes = tuple[Any, ...]
Form = Callable[..., Any]

FIRST_RESULT_ONLY = ("MaxPool", "Normalize")  # Their other results come from their definitions.


def _fits_channels(x: Any, vector: Any) -> bool:
    return vector is None or same((1,) * (len(x.shape) - len(vector.shape)) + vector.shape, _one_per_channel(x))


def _one_per_channel(x: Any) -> Sizes:
    return 1, *x.shape[1:2], *(1,) * (len(x.shape) - 2)


def has_form(function: Any, operands: Sequence[Any], attributes: dict[str, Any]) -> bool:
    """Whether this call is written whole."""
    if function.name == "Normalize":
        rank, axes = operands[0].ndim, attributes["axes"]
        return bool(axes) and axes == tuple(range(rank - len(axes), rank)) and isinstance(operands[3], float)
    if function.name == "NormalizeBy":
        return all(_fits_channels(operands[0], x) for x in operands[1:5]) and isinstance(operands[5], float)
    return function.name not in REWRITES and (function.name in _FORMS or bool(function.onnx))


def write(w: Writer, function: Any, results: list[Value], operands: list[Any], attributes: dict[str, Any]) -> list[str]:
    """Write one call, and give the names of its results."""
    names: str | list[str]
    if isinstance(function, Elementwise):
        names = write_elementwise(w, function, results[0], operands)
    elif function.name in _FORMS:
        names = _FORMS[function.name](w, results[0], *operands, **attributes)
    elif function.onnx:
        inputs = [x if x is None or isinstance(x, Value) else w.typed(x, results[0].dtype) for x in operands]
        names = w.several(len(results), function.onnx, *inputs, **attributes)
    else:
        raise ExportError(f"the math function {function.name} has no ONNX form; write that part in other functions")
    return [names] if isinstance(names, str) else names


def _reduction(op: str) -> Form:
    def form(w: Writer, out: Value, x: Value, axes: Sizes) -> str:
        wide = widened(x.dtype)
        return w.cast(w.op(op, w.typed(x, wide), w.vector(axes), noop_with_empty_axes=1), wide, out.dtype)

    return form


def _mean(w: Writer, out: Value, x: Value, axes: Sizes) -> str:
    """ReduceMean may give 0 for no elements, which a division by 0 turns into NaN."""
    count = prod(x.shape[axis] for axis in axes)
    mean = _reduction("ReduceMean")(w, out, x, axes)
    return mean if least(count) > 0 else w.op("Div", mean, w.typed(smaller(count, 1), out.dtype))


def _along(op: str) -> Form:
    return lambda w, out, x, axis: w.op(op, w.typed(x, widened(x.dtype)), axis=axis)


def _sort(w: Writer, out: Value, x: Value, axis: int, descending: bool, count: Any) -> str:
    wanted = w.vector([out.shape[axis]])
    return w.several(2, "TopK", w.typed(x, widened(x.dtype)), wanted, axis=axis, largest=int(descending))[1]


def _running_sum(w: Writer, out: Value, x: Value, axis: int) -> str:
    wide = widened(x.dtype)
    return w.cast(w.op("CumSum", w.typed(x, wide), w.constant(axis, int64)), wide, out.dtype)


def _reshape(w: Writer, out: Value, x: Value, shape: Sizes) -> str:
    out.reshaped_from = x
    return w.reshape(x, shape)


def _slice(w: Writer, out: Value, x: Value, axis: int, start: Any, count: Any, step: int) -> str:
    end = start + count * step
    if not varies(step) and step < 0:  # counted from the back, because there is no other way to say "before the first"
        end -= x.shape[axis]
    elif same([end], [x.shape[axis]]):
        end = 2**62
    return w.op("Slice", x, w.vector([start]), w.vector([end]), w.vector([axis]), w.vector([step]))


def _flat(widths: Sequence[Sizes]) -> list[Any]:
    return [before for before, _ in widths] + [after for _, after in widths]


def _pad(w: Writer, out: Value, x: Value, fill: Any, widths: Sequence[Sizes]) -> str:
    return w.op("Pad", x, w.vector(_flat(widths)), w.typed(fill, x.dtype))


def _gather(w: Writer, out: Value, x: Value, index: Value, axis: int) -> str:
    source = w.expand(x, x.dtype, replaced(out.shape, axis, x.shape[axis]))
    return w.op("GatherElements", source, w.expand(index, int64, out.shape), axis=axis)


def _scatter(w: Writer, out: Value, x: Value, index: Value, source: Any, axis: int, mode: str) -> str:
    count = index.shape[axis]
    if same([count], [1]) and isinstance(source, Value) and len(source.shape) >= len(x.shape) - axis:
        count = source.shape[axis - len(x.shape)]
    shape, reduction = replaced(x.shape, axis, count), "none" if mode == "set" else mode
    operands = w.expand(index, int64, shape), w.expand(source, x.dtype, shape)
    return w.op("ScatterElements", x, *operands, axis=axis, reduction=reduction)


def _contract(w: Writer, out: Value, a: Value, b: Value, axes: Sizes) -> str:
    """As an Einsum without the axes that are always 1, since runtimes differ on broadcasting those."""
    kept = [[axis for axis, size in enumerate(x.shape) if not same([size], [1])] for x in (a, b, out)]
    first, second, result = ("".join(ascii_lowercase[axis] for axis in each) for each in kept)
    operands = [w.reshape(x, [x.shape[axis] for axis in each]) for x, each in zip((a, b), kept, strict=False)]
    return w.reshape(w.op("Einsum", *operands, equation=f"{first},{second}->{result}"), out.shape)


def _linear(w: Writer, out: Value, x: Value, weight: Value, bias: Value | None) -> str:
    if len(x.shape) == 2 and x.dtype.is_floating_point:
        return w.op("Gemm", x, weight, bias, transB=1)
    product = w.op("MatMul", x, w.transpose(weight.name, (1, 0)))
    return product if bias is None else w.op("Add", product, bias)


def _conv(w: Writer, out: Value, *operands: Any, stride: Sizes, padding: Any, dilation: Sizes, groups: int) -> str:
    x, weight, bias = operands
    source, pads = _padded(w, x, 0, padding, (inf,) * len(stride))
    window = {"kernel_shape": weight.shape[2:], "strides": stride, "pads": pads, "dilations": dilation}
    return w.op("Conv", source, weight, bias, group=groups, **window)


def _conv_transpose(
    w: Writer, out: Value, *operands: Any, stride: Sizes, padding: Any, dilation: Sizes, groups: int, size: Sizes
) -> str:
    x, weight, bias = operands
    axes = zip(x.shape[2:], weight.shape[2:], stride, dilation, padding, size, strict=True)
    cropped = [(n - 1) * s + (k - 1) * d + 1 - pair[0] - wanted for n, k, s, d, pair, wanted in axes]
    pads = [before for before, _ in padding] + [larger(each, 0) for each in cropped]
    window = {"kernel_shape": weight.shape[2:], "strides": stride, "pads": pads, "dilations": dilation}
    extra = [larger(-each, 0) for each in cropped]
    return w.op("ConvTranspose", x, weight, bias, group=groups, output_padding=extra, **window)


def _padded(w: Writer, x: Value, fill: float, padding: Sequence[Sizes], limits: Sizes) -> tuple[str, list[Any]]:
    """An input and the `pads` to go with it. Those must be fixed, and for pooling smaller than the window."""
    if all(
        not varies(width) and 0 <= width < limit for pair, limit in zip(padding, limits, strict=True) for width in pair
    ):
        return x.name, _flat(padding)
    return _pad(w, x, x, fill, [(0, 0), (0, 0), *padding]), [0] * 2 * len(padding)


def _max_pool(w: Writer, out: Value, x: Value, kernel: Sizes, stride: Sizes, padding: Any, dilation: Sizes) -> str:
    source, pads = _padded(w, x, -inf, padding, kernel)
    return w.op("MaxPool", source, kernel_shape=kernel, strides=stride, pads=pads, dilations=dilation)


def _sum_pool(w: Writer, out: Value, x: Value, kernel: Sizes, stride: Sizes, padding: Any) -> str:
    source, pads = _padded(w, x, 0, padding, kernel)
    means = w.op("AveragePool", source, kernel_shape=kernel, strides=stride, pads=pads, count_include_pad=1)
    return w.op("Mul", means, w.constant(prod(kernel), x.dtype))


def _factors(w: Writer, x: Value, shape: Sizes, weight: Value | None, bias: Value | None) -> list[str]:
    """A norm's weight and bias in this shape, with ones and zeros for those that are absent."""
    return [
        w.expand(neutral, x.dtype, shape) if given is None else w.cast(w.reshape(given, shape), given.dtype, x.dtype)
        for given, neutral in ((weight, 1), (bias, 0))
    ]


def _normalize(w: Writer, out: Value, x: Value, weight: Any, bias: Any, eps: float, axes: Sizes) -> str:
    size, given = x.shape[axes[0] :], [each for each in (weight, bias) if each is not None]
    is_per_element = all(same(each.shape, size) for each in given)
    if axes[0] == 2 and not (is_per_element and (given or len(axes) == 1)):
        op, shape, attributes = "InstanceNormalization", x.shape[1:2], {}
        takes_factors = all(_fits_channels(x, each) for each in given)
    else:
        op, shape, attributes, takes_factors = "LayerNormalization", size, {"axis": -len(axes)}, is_per_element
    if takes_factors:
        return w.op(op, x, *_factors(w, x, shape, weight, bias), epsilon=eps, **attributes)
    result = w.op(op, x, *_factors(w, x, shape, None, None), epsilon=eps, **attributes)
    result = result if weight is None else w.op("Mul", result, w.typed(weight, x.dtype))
    return result if bias is None else w.op("Add", result, w.typed(bias, x.dtype))


def _batch_norm(w: Writer, out: Value, x: Value, mean: Any, variance: Any, weight: Any, bias: Any, eps: float) -> str:
    factors = [*_factors(w, x, x.shape[1:2], weight, bias), *_factors(w, x, x.shape[1:2], mean, variance)]
    return w.op("BatchNormalization", x, *factors, epsilon=eps)


def _cross_entropy(w: Writer, out: Value, logits: Value, target: Value, **attributes: Any) -> str:
    return w.op("SoftmaxCrossEntropyLoss", logits, w.typed(target, int64), **attributes)


def _recurrence(op: str, **fixed: Any) -> Form:
    def form(w: Writer, out: Value, x: Value, *operands: Any, reverse: bool, nonlinearity: str = "") -> list[str]:
        *firsts, w_ih, w_hh, b_ih, b_hh, active = operands
        hidden, zero = w_hh.shape[1], w.vector([0])
        rows = np.arange(w_hh.shape[0]).reshape(-1, hidden)[np.argsort(GATE_ORDERS[op])].ravel()

        def gates(stacked: Value | None) -> str:
            source = w.expand(0, x.dtype, rows.shape) if stacked is None else stacked
            return w.op("Unsqueeze", w.op("Gather", source, w.constant(rows, int64)), zero)

        bias = (b_ih or b_hh) and w.op("Concat", gates(b_ih), gates(b_hh), axis=1)
        lengths = active and w.op("ReduceSum", w.typed(active, int32), w.vector([0, 2]), keepdims=0)
        inputs = x, gates(w_ih), gates(w_hh), bias, lengths, *(w.op("Unsqueeze", first, zero) for first in firsts)
        attributes = fixed | {"hidden_size": hidden, "direction": "reverse" if reverse else "forward"}
        attributes |= {"activations": [nonlinearity.title()]} if nonlinearity else {}
        output, *lasts = w.several(1 + len(firsts), op, *inputs, **attributes)
        output, lasts = w.op("Squeeze", output, w.vector([1])), [w.op("Squeeze", last, zero) for last in lasts]
        # Past the end of a sequence ONNX gives zeros, and the math layer the state that it carries.
        return [w.op("Where", active, output, firsts[0] if reverse else lasts[0]) if active else output, *lasts]

    return form


_FORMS: dict[str, Form] = {
    "ArgMax": _along("ArgMax"),
    "ArgMin": _along("ArgMin"),
    "ArgSort": _sort,
    "CastCopy": lambda w, out, x, dtype: w.typed(x, dtype),
    "Concat": lambda w, out, *parts, axis: w.op("Concat", *parts, axis=axis),
    "Contract": _contract,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "CumSum": _running_sum,
    "Empty": lambda w, out, shape, dtype, device: w.expand(0, dtype, shape),
    "Expand": lambda w, out, x, shape: w.expand(x, x.dtype, shape),
    "Gather": _gather,
    "GRU": _recurrence("GRU", linear_before_reset=1),
    "Iota": lambda w, out, count, device: w.op("Range", *(w.typed(bound, int64) for bound in (0, count, 1))),
    "Linear": _linear,
    "LogSoftMax": _along("LogSoftmax"),
    "LSTM": _recurrence("LSTM"),
    "MatMul": lambda w, out, a, b: w.op("MatMul", a, b),
    "Max": _reduction("ReduceMax"),
    "MaxPool": _max_pool,
    "Mean": _mean,
    "Min": _reduction("ReduceMin"),
    "Normalize": _normalize,
    "NormalizeBy": _batch_norm,
    "Number": lambda w, out, number, device: w.typed(number, out.dtype),
    "Pad": _pad,
    "Permute": lambda w, out, x, order: w.transpose(x.name, order),
    "Prod": _reduction("ReduceProd"),
    "Reshape": _reshape,
    "RNN": _recurrence("RNN"),
    "Scatter": _scatter,
    "Set": lambda w, out, number, shape, dtype, device: w.expand(number, dtype, shape),
    "Slice": _slice,
    "SoftMax": _along("Softmax"),
    "SoftmaxCrossEntropy": _cross_entropy,
    "Split": lambda w, out, x, axis, sizes: w.several(len(sizes), "Split", x, w.vector(sizes), axis=axis),
    "Sum": _reduction("ReduceSum"),
    "SumPool": _sum_pool,
    "Take": lambda w, out, x, index, axis: w.op("Gather", x, w.typed(index, int64), axis=axis),
    "Transform": lambda w, out, x: x.name,
}
