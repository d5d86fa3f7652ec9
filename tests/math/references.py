"""Plain NumPy forms of the math functions that NumPy lacks, written for clarity and not for speed."""

import itertools
import math

import numpy as np

erf = np.vectorize(math.erf, otypes=[float])


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def softmax(x, axis):
    grown = np.exp(x - x.max(axis, keepdims=True))
    return grown / grown.sum(axis, keepdims=True)


def scatter(x, index, source, axis, mode):
    combine = {"set": lambda old, new: new, "add": np.add, "max": max, "min": min}[mode]
    result = x.copy()
    index, source = np.broadcast_arrays(index, source)
    for place in np.ndindex(index.shape):
        target = (*place[:axis], index[place], *place[axis + 1 :])
        result[target] = combine(result[target], source[place])
    return result


def _padded(x, padding, fill=0.0):
    return np.pad(x, [(0, 0), (0, 0), *padding], constant_values=fill)


def _taps(size, kernel, stride, dilation):
    """Each place in the window, with the index that picks what it meets in a padded (N, C, *size) array."""
    counts = [(n - d * (k - 1) - 1) // s + 1 for n, k, s, d in zip(size, kernel, stride, dilation, strict=True)]
    for tap in itertools.product(*map(range, kernel)):
        runs = zip(tap, dilation, counts, stride, strict=True)
        yield (..., *tap), (..., *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, n, s in runs))


def _split(x, axis, groups):
    return x.reshape(*x.shape[:axis], groups, -1, *x.shape[axis + 1 :])


def conv(x, weight, bias, stride, padding, dilation, groups):
    x, weight = _padded(x, padding), _split(weight, 0, groups)
    taps = _taps(x.shape[2:], weight.shape[3:], stride, dilation)
    result = sum(np.einsum("ngi...,goi->ngo...", _split(x[met], 1, groups), weight[tap]) for tap, met in taps)
    result = result.reshape(len(x), -1, *result.shape[3:])
    return result if bias is None else result + bias.reshape(-1, *[1] * len(stride))


def conv_transpose(x, weight, bias, stride, padding, dilation, groups, size):
    result = _padded(np.zeros((len(x), weight.shape[1] * groups, *size)), padding)
    for tap, met in _taps(result.shape[2:], weight.shape[2:], stride, dilation):
        part = np.einsum("ngi...,gio->ngo...", _split(x, 1, groups), _split(weight, 0, groups)[tap])
        result[met] += part.reshape(len(x), -1, *x.shape[2:])
    result = result[(..., *(slice(before, before + n) for (before, _), n in zip(padding, size, strict=True)))]
    return result if bias is None else result + bias.reshape(-1, *[1] * len(stride))


def conv_weight_gradient(x, grad, stride, padding, dilation, groups, kernel):
    x, result = _padded(x, padding), np.zeros((grad.shape[1], x.shape[1] // groups, *kernel))
    for tap, met in _taps(x.shape[2:], kernel, stride, dilation):
        flat = [_split(each.reshape(*each.shape[:2], -1), 1, groups) for each in (grad, x[met])]
        result[tap] = np.einsum("ngop,ngip->goi", *flat).reshape(result.shape[:2])
    return result


def pooled(x, fill, kernel, stride, padding, dilation):
    """The windows' elements, along a new first axis."""
    x = _padded(x, padding, fill)
    return np.stack([x[met] for _, met in _taps(x.shape[2:], kernel, stride, dilation)])


def max_pool(x, **window):
    found = pooled(x, -np.inf, **window)
    return found.max(0), found.argmax(0)


def attention(query, key, value, mask, scale, causal):
    scores = query @ key.swapaxes(-1, -2) * scale + (0 if mask is None else mask)
    weights = softmax(np.where(np.tri(*scores.shape[-2:]) >= causal, scores, -np.inf), -1)
    return weights @ value, weights


def normalize(x, weight, bias, eps, axes):
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    return (x - mean) / np.sqrt(variance + eps) * weight + bias, mean, variance


def softmax_cross_entropy(logits, target, ignore_index, reduction):
    counts = target != ignore_index
    losses = -np.log(softmax(logits, 1))[np.arange(len(target)), target * counts] * counts
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / counts.sum()}[reduction]


def _recur(cell, x, states, w_ih, w_hh, b_ih, b_hh, active, reverse):
    outputs = np.zeros((len(x), *states[0].shape))
    for time in range(len(x))[:: -1 if reverse else 1]:
        fresh = cell(x[time] @ w_ih.T + b_ih, states[0] @ w_hh.T + b_hh, *states)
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


def uniform(state, shape):
    return random_bits(state, shape) % 2**24 / 2**24


def gaussian(state, shape):
    bits = random_bits(state, shape)
    return np.sqrt(-2 * np.log((bits % 2**31 + 0.5) / 2**31)) * np.cos(np.pi * ((bits >> 32) % 2**31) / 2**31)


# An update returns the new values of the operands that it changes, in their order.


def adadelta(param, grad, step, square, delta_square, lr, rho, eps, decay, maximize):
    grad = grad + decay * param
    square = rho * square + (1 - rho) * grad**2
    delta = grad * np.sqrt((delta_square + eps) / (square + eps))
    return param - lr * delta, step + 1, square, rho * delta_square + (1 - rho) * delta**2


def adagrad(param, grad, step, total, lr, lr_decay, eps, decay, maximize):
    grad = grad + decay * param
    return param - lr / (1 + step * lr_decay) * grad / (np.sqrt(total + grad**2) + eps), step + 1, total + grad**2


def adamax(param, grad, step, mean, peak, lr, beta1, beta2, eps, decay, maximize):
    grad = grad + decay * param
    mean, peak = beta1 * mean + (1 - beta1) * grad, np.maximum(beta2 * peak, abs(grad) + eps)
    return param - lr * mean / (1 - beta1 ** (step + 1)) / peak, step + 1, mean, peak


def adam(param, grad, step, mean, square, peak, lr, beta1, beta2, eps, decay, decoupled, maximize):
    grad = grad + decay * param
    mean, square = beta1 * mean + (1 - beta1) * grad, beta2 * square + (1 - beta2) * grad**2
    peak = np.maximum(peak, square)
    move = mean / (1 - beta1 ** (step + 1)) / (np.sqrt(peak / (1 - beta2 ** (step + 1))) + eps)
    return param - lr * move, step + 1, mean, square, peak


def rmsprop(param, grad, step, square, mean, velocity, lr, alpha, eps, momentum, decay, maximize):
    grad = grad + decay * param
    square, mean = alpha * square + (1 - alpha) * grad**2, alpha * mean + (1 - alpha) * grad
    velocity = momentum * velocity + grad / (np.sqrt(square - mean**2) + eps)
    return param - lr * velocity, step + 1, square, mean, velocity


def sgd(param, grad, step, velocity, lr, momentum, dampening, decay, nesterov, maximize):
    velocity = momentum * velocity + (1 - dampening) * (grad + decay * param)
    return param - lr * velocity, step + 1, velocity
