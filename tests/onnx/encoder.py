"""A one-layer BERT in the pieces and the opset in which exporters wrote all-MiniLM-L6-v2."""

import numpy as np

from tests.onnx.runtime import parsed, real

TEXT = """
encoder (int64[batch, length] input_ids, int64[batch, length] attention_mask) => (float[batch, length, 8] states) {
    one = Constant <value = float {1}> ()
    two = Constant <value = float {2}> ()
    half = Constant <value = float {0.5}> ()
    root = Constant <value = float {1.4142135}> ()
    lowest = Constant <value = float {-10000}> ()
    epsilon = Constant <value = float {1e-12}> ()
    first = Constant <value = int64[1] {0}> ()
    second = Constant <value = int64[1] {1}> ()
    heads = Constant <value = int64[2] {2, 4}> ()
    rest = Constant <value = int64[1] {-1}> ()
    sizes = Shape(input_ids)
    length = Gather(sizes, second)
    places = Slice(positions, first, length)
    words = Gather(vocabulary, input_ids)
    x = Add(words, places)
    mask = Unsqueeze <axes = [1, 2]> (attention_mask)
    seen = Cast <to = 1> (mask)
    hidden = Sub(one, seen)
    penalty = Mul(hidden, lowest)
    product = MatMul(x, weight)
    projected = Add(bias, product)
    split_shape = Concat <axis = 0> (sizes, heads)
    split = Reshape(projected, split_shape)
    queries = Transpose <perm = [0, 2, 1, 3]> (split)
    keys = Transpose <perm = [0, 2, 3, 1]> (split)
    scores = MatMul(queries, keys)
    masked = Add(scores, penalty)
    chances = Softmax <axis = 3> (masked)
    mixed = MatMul(chances, queries)
    joined = Transpose <perm = [0, 2, 1, 3]> (mixed)
    joined_shape = Concat <axis = 0> (sizes, rest)
    y = Reshape(joined, joined_shape)
    scaled = Div(y, root)
    mass = Erf(scaled)
    gate = Add(mass, one)
    twice = Mul(y, gate)
    z = Mul(twice, half)
    mean = ReduceMean <axes = [-1]> (z)
    centred = Sub(z, mean)
    squares = Pow(centred, two)
    variance = ReduceMean <axes = [-1]> (squares)
    padded = Add(variance, epsilon)
    spread = Sqrt(padded)
    standard = Div(centred, spread)
    stretched = Mul(standard, gain)
    states = Add(stretched, shift)
}
"""


def encoder():
    shapes = {"vocabulary": (20, 8), "positions": (16, 8), "weight": (8, 8), "bias": (8,), "gain": (8,), "shift": (8,)}
    return parsed(TEXT, 11, **{name: real(*shape) / 2 for name, shape in shapes.items()})


def sentences(count, length):
    mask = np.arange(length) < np.random.randint(1, length + 1, (count, 1))
    return {"input_ids": np.random.randint(0, 20, (count, length)), "attention_mask": mask.astype(np.int64)}
