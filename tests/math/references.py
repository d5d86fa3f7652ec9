"""Plain NumPy forms of the math functions that NumPy lacks, written for clarity and not for speed."""

import itertools
import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

erf = np.vectorize(math.erf, otypes=[float])


class UnspecifiedError(Exception):
    """The math layer promises no particular result for these arguments."""


def optional(x, otherwise=0):
    return otherwise if x is None else x


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def softmax(x, axis):
    grown = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return grown / grown.sum(axis, keepdims=True)


def _replaced(values, axis, value):
    return (*values[:axis], value, *values[axis + 1 :])


def _clamped(index, x, axis):
    if not x.shape[axis]:
        raise UnspecifiedError
    return np.clip(index, 0, x.shape[axis] - 1)


def gather(x, index, axis):
    return np.take_along_axis(x, _clamped(index, x, axis), axis)


def take(x, index, axis):
    return np.take(x, _clamped(index, x, axis), axis)


def scatter(x, index, source, axis, mode):
    combine = {"set": lambda old, new: new, "add": np.add, "max": np.maximum, "min": np.minimum}[mode]
    result = x.copy()
    index, source, _ = np.broadcast_arrays(_clamped(index, x, axis), source, np.empty(_replaced(x.shape, axis, 1)))
    for place in np.ndindex(index.shape):
        target = _replaced(place, axis, index[place])
        result[target] = combine(result[target], source[place])
    return result


def as_strided(x, shape, strides, offset):
    return x.ravel()[offset + sum(step * at for step, at in zip(strides, np.indices(shape), strict=True))]


def assign(target, source):
    target = target.copy()
    target[...] = source
    return target


def pad(x, v, widths):
    """A negative width crops."""
    if not widths:
        return x
    padded = np.pad(x, np.maximum(widths, 0), constant_values=v)
    return padded[
        tuple(slice(max(-a, 0), max(n + min(b, 0), 0)) for (a, b), n in zip(widths, padded.shape, strict=True))
    ]


def windows(x, axis, size, step, dilation):
    found = sliding_window_view(x, (size - 1) * dilation + 1, axis)[..., ::dilation]
    return found[(slice(None),) * axis + (slice(None, None, step),)]


def arg_sort(x, axis, descending, count):
    keys = np.where(np.isnan(x), 0, x), np.isnan(x)
    order = np.lexsort([-1.0 * key for key in keys] if descending else keys, axis)
    return order[(slice(None),) * axis + (slice(count),)]


def search_sorted(rows, x, right):
    if (np.diff(rows) < 0).any():
        raise UnspecifiedError
    return (np.less_equal if right else np.less)(rows[..., None, :], x[..., None]).sum(-1)


def variance(x, axes, correction, root):
    squares = (x - x.mean(axes, keepdims=True)) ** 2
    count = math.prod(x.shape[axis] for axis in axes)
    return (squares.sum(axes, keepdims=True) / np.maximum(count - correction, 0)) ** (0.5 if root else 1)


def vector_norm(x, axes, order):
    if order == 0:
        return (x != 0).sum(axes, keepdims=True)
    if math.isinf(order):
        return (np.max if order > 0 else np.min)(abs(x), axes, keepdims=True)
    return (abs(x) ** order).sum(axes, keepdims=True) ** (1 / order)


def _padded(x, padding, fill=0.0):
    return pad(x, fill, [(0, 0), (0, 0), *padding])


def _taps(size, kernel, stride, dilation):
    """Each place in the window, with the index that picks what it meets in a padded (N, C, *size) array."""
    counts = [(n - d * (k - 1) - 1) // s + 1 for n, k, s, d in zip(size, kernel, stride, dilation, strict=True)]
    for tap in itertools.product(*map(range, kernel)):
        runs = zip(tap, dilation, counts, stride, strict=True)
        yield (..., *tap), (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in runs))


def _split(x, axis, groups):
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def conv(x, weight, bias, stride, padding, dilation, groups):
    x, weight = _padded(x, padding), _split(weight, 0, groups)
    taps = _taps(x.shape[2:], weight.shape[3:], stride, dilation)
    result = sum(np.einsum("ngi...,goi->ngo...", _split(x[met], 1, groups), weight[tap]) for tap, met in taps)
    result = result.reshape(len(x), groups * result.shape[2], *result.shape[3:])
    return result if bias is None else result + bias.reshape(-1, *[1] * len(stride))


def conv_transpose(x, weight, bias, stride, padding, dilation, groups, size):
    axes = zip(x.shape[2:], weight.shape[2:], stride, dilation, strict=True)
    whole = [max(n - 1, 0) * s + (k - 1) * d + 1 for n, k, s, d in axes]
    result = np.zeros((len(x), weight.shape[1] * groups, *whole))
    for tap, met in _taps(whole, weight.shape[2:], stride, dilation) if x.size else ():
        part = np.einsum("ngi...,gio->ngo...", _split(x, 1, groups), _split(weight, 0, groups)[tap])
        result[met] += part.reshape(result[met].shape)
    result = _padded(result, [(-pair[0], pair[0] + n - had) for pair, n, had in zip(padding, size, whole, strict=True)])
    return result if bias is None else result + bias.reshape(-1, *[1] * len(stride))


def conv_weight_gradient(x, grad, stride, padding, dilation, groups, kernel):
    x, result = _padded(x, padding), np.zeros((grad.shape[1], x.shape[1] // groups, *kernel))
    for tap, met in _taps(x.shape[2:], kernel, stride, dilation):
        seen = x[met][(..., *map(slice, grad.shape[2:]))]
        flat = [_split(each.reshape(*each.shape[:2], math.prod(each.shape[2:])), 1, groups) for each in (grad, seen)]
        result[tap] = np.einsum("ngop,ngip->goi", *flat).reshape(result.shape[:2])
    return result


def pooled(x, fill, kernel, stride, padding, dilation):
    """The windows' elements, along a new first axis."""
    x = _padded(x, padding, fill)
    return np.stack([x[met] for _, met in _taps(x.shape[2:], kernel, stride, dilation)])


def max_pool(x, **window):
    found = pooled(x, -np.inf, **window)
    if (found.max(0) == -np.inf).any():
        raise UnspecifiedError  # a window that sees only padding has no position
    return found.max(0), found.argmax(0)


def attention(query, key, value, mask, scale, causal):
    scores = query @ key.swapaxes(-1, -2) * scale + optional(mask)
    weights = softmax(np.where(np.tri(*scores.shape[-2:]) >= causal, scores, -np.inf), -1)
    return weights @ value, weights


def normalize(x, weight, bias, eps, axes):
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    return normalize_by(x, mean, variance, weight, bias, eps), mean, variance


def normalize_by(x, mean, variance, weight, bias, eps):
    return (x - mean) / np.sqrt(variance + eps) * optional(weight, 1) + optional(bias)


def track_statistics(old_mean, old_variance, mean, variance, momentum, factor):
    pairs = (old_mean, mean), (old_variance, variance * factor)
    return tuple((1 - momentum) * old + momentum * new.mean(0).reshape(old.shape) for old, new in pairs)


def class_shares(chances, target):
    """Labels or class weights, as rows that add up to 1."""
    if target.dtype.kind == "i" and target.shape in (chances.shape[:1], (len(chances), 1)):
        return np.eye(chances.shape[1])[target.ravel()]
    return target / target.sum(1, keepdims=True)


def cross_entropy(chances, target):
    if (chances <= 0).any():
        raise UnspecifiedError  # the floor under a logarithm depends on the type
    return -(class_shares(chances, target) * np.log(chances)).sum(1)


def softmax_cross_entropy(logits, target, ignore_index, reduction):
    counts = target != ignore_index
    if (counts & ((target < 0) | (target >= logits.shape[1]))).any() or not logits.shape[1]:
        raise UnspecifiedError
    losses = -np.log(softmax(logits, 1))[np.arange(len(target)), target * counts] * counts
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / counts.sum()}[reduction]


def _recur(cell, x, states, w_ih, w_hh, b_ih, b_hh, active, reverse):
    outputs = np.zeros((len(x), *states[0].shape))
    for time in range(len(x))[:: -1 if reverse else 1]:
        fresh = cell(x[time] @ w_ih.T + optional(b_ih), states[0] @ w_hh.T + optional(b_hh), *states)
        runs = True if active is None else active[time]
        states = [np.where(runs, new, old) for new, old in zip(fresh, states, strict=True)]
        outputs[time] = states[0]
    return outputs, *states


def gru(x, h0, *rest, reverse):
    def cell(given, recalled, h):
        reset, keep, _ = np.split(sigmoid(given + recalled), 3, 1)
        return [keep * h + (1 - keep) * np.tanh(np.split(given, 3, 1)[2] + reset * np.split(recalled, 3, 1)[2])]

    return _recur(cell, x, [h0], *rest, reverse)


def lstm(x, h0, c0, *rest, reverse):
    def cell(given, recalled, h, c):
        admit, forget, fresh, emit = np.split(given + recalled, 4, 1)
        c = sigmoid(forget) * c + sigmoid(admit) * np.tanh(fresh)
        return sigmoid(emit) * np.tanh(c), c

    return _recur(cell, x, [h0, c0], *rest, reverse)


def rnn(x, h0, *rest, reverse, nonlinearity):
    squash = np.tanh if nonlinearity == "tanh" else lambda x: np.maximum(x, 0)
    return _recur(lambda given, recalled, h: [squash(given + recalled)], x, [h0], *rest, reverse)


def philox(counter, key):
    """Philox4x32-10 on Python integers: four words from a counter of four and a key of two."""
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(0xD2511F53 * counter[0], 2**32), divmod(0xCD9E8D57 * counter[2], 2**32)
        counter = high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0
        key = (key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32
    return counter


def random_bits(state, shape):
    """For each element the first 64 bits of Philox, with the seed as its key and (index, offset) as its counter."""
    seed, offset = (divmod(int(word) % 2**64, 2**32)[::-1] for word in state)
    words = [philox((index, 0, *offset), seed) for index in range(math.prod(shape))]
    return np.array([low + (high << 32) for low, high, *_ in words], np.uint64).reshape(shape)


def uniform(state, shape, dtype="float32"):
    steps = 2 ** {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}[dtype]
    return random_bits(state, shape) % steps / steps


def gaussian(state, shape):
    bits = random_bits(state, shape)
    return np.sqrt(-2 * np.log((bits % 2**31 + 0.5) / 2**31)) * np.cos(np.pi * ((bits >> 32) % 2**31) / 2**31)


# An update returns the new values of the operands that it may change, in their order.


def _slope(param, grad, decay, maximize):
    return (-grad if maximize else grad) + optional(decay) * param


def adadelta(param, grad, step, square, delta_square, lr, rho, eps, decay, maximize):
    grad = _slope(param, grad, decay, maximize)
    square = rho * square + (1 - rho) * grad**2
    delta = grad * np.sqrt(delta_square + eps) / np.sqrt(square + eps)
    return param - lr * delta, step + 1, square, rho * delta_square + (1 - rho) * delta**2


def adagrad(param, grad, step, total, lr, lr_decay, eps, decay, maximize):
    grad = _slope(param, grad, decay, maximize)
    return param - lr / (1 + step * lr_decay) * grad / (np.sqrt(total + grad**2) + eps), step + 1, total + grad**2


def adamax(param, grad, step, mean, peak, lr, beta1, beta2, eps, decay, maximize):
    grad = _slope(param, grad, decay, maximize)
    mean, peak = beta1 * mean + (1 - beta1) * grad, np.maximum(beta2 * peak, abs(grad) + eps)
    return param - lr * mean / (1 - beta1 ** (step + 1)) / peak, step + 1, mean, peak


def adam(param, grad, step, mean, square, peak, lr, beta1, beta2, eps, decay, decoupled, maximize):
    grad = _slope(param, grad, None if decoupled else decay, maximize)
    mean, square = beta1 * mean + (1 - beta1) * grad, beta2 * square + (1 - beta2) * grad**2
    peak = np.maximum(optional(peak, square), square)
    move = mean / (1 - beta1 ** (step + 1)) / (np.sqrt(peak / (1 - beta2 ** (step + 1))) + eps)
    return param - lr * (move + decoupled * optional(decay) * param), step + 1, mean, square, peak


def rmsprop(param, grad, step, square, mean, velocity, lr, alpha, eps, momentum, decay, maximize):
    grad = _slope(param, grad, decay, maximize)
    square, mean = alpha * square + (1 - alpha) * grad**2, 0 if mean is None else alpha * mean + (1 - alpha) * grad
    velocity = momentum * optional(velocity) + grad / (np.sqrt(square - mean**2) + eps)
    return param - lr * velocity, step + 1, square, mean, velocity


def sgd(param, grad, step, velocity, lr, momentum, dampening, decay, nesterov, maximize):
    grad = _slope(param, grad, decay, maximize)
    if velocity is None:
        return param - lr * grad, step, None
    velocity = momentum * velocity + (1 - dampening * (optional(step, 1) != 0)) * grad
    return param - lr * (grad + momentum * velocity if nesterov else velocity), optional(step) + 1, velocity
