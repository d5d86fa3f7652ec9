"""The steps of workloads.py in JAX with Optax, under `jax.jit`: a peer to time against."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from benchmarks.workloads import Arrays, images, tokens

Pair = tuple[Array, Array]  # a weight and a bias
Workload = tuple[Any, Callable[..., Array], Any, Arrays]  # parameters, forward pass, optimizer and one batch

rng = np.random.default_rng(0)


def weight(*shape: int) -> Array:
    return jnp.asarray(rng.standard_normal(shape, dtype=np.float32) / np.sqrt(np.prod(shape[:-1]), dtype=np.float32))


def dense_params(*shape: int) -> Pair:
    return weight(*shape), jnp.zeros(shape[-1])


def norm_params(size: int) -> Pair:
    return jnp.ones(size), jnp.zeros(size)


def dense(params: Pair, x: Array) -> Array:
    return x @ params[0] + params[1]


def conv(kernel: Array, x: Array, stride: int = 1) -> Array:
    pad = [(kernel.shape[0] // 2,) * 2] * 2
    return lax.conv_general_dilated(x, kernel, (stride, stride), pad, dimension_numbers=("NHWC", "HWIO", "NHWC"))


def norm(params: Pair, x: Array, axes: int | tuple[int, ...]) -> Array:
    return (x - x.mean(axes, keepdims=True)) * lax.rsqrt(x.var(axes, keepdims=True) + 1e-5) * params[0] + params[1]


def perceptron(sizes: list[int], activation: Callable[[Array], Array], batch: int) -> Workload:
    def forward(params: Any, x: Array) -> Array:
        for layer in params[:-1]:
            x = activation(dense(layer, x))
        return dense(params[-1], x)

    params = [dense_params(a, b) for a, b in pairwise(sizes)]
    return params, forward, optax.adam(1e-3), images(rng, batch, sizes[0])


def tiny() -> Workload:
    return perceptron([16, 64, 64, 10], jnp.tanh, 32)


def mlp() -> Workload:
    return perceptron([784, 512, 512, 10], jax.nn.relu, 128)


def cnn(batch: int = 64) -> Workload:
    def forward(params: Any, x: Array) -> Array:
        for kernel, bias in params[:2]:
            x = lax.reduce_window(
                jax.nn.relu(conv(kernel, x) + bias), -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"
            )
        return dense(params[3], jax.nn.relu(dense(params[2], x.reshape(len(x), -1))))

    params = [dense_params(3, 3, 1, 32), dense_params(3, 3, 32, 64), dense_params(3136, 128), dense_params(128, 10)]
    return params, forward, optax.adam(1e-3), images(rng, batch, 28, 28, 1)


def resnet(training: bool = True, batch: int = 64) -> Workload:
    plan = [(16, 16, 1)] * 3 + [(16, 32, 2)] + [(32, 32, 1)] * 2 + [(32, 64, 2)] + [(64, 64, 1)] * 2

    def unit_params(size: int, c_in: int, c_out: int) -> tuple[Array, Pair]:
        return weight(size, size, c_in, c_out), norm_params(c_out)

    def unit(params: tuple[Array, Pair], x: Array, stride: int = 1) -> Array:
        x = conv(params[0], x, stride)
        # At inference the stored statistics fold into the scale and the shift.
        return norm(params[1], x, (0, 1, 2)) if training else x * params[1][0] + params[1][1]

    def forward(params: Any, x: Array) -> Array:
        stem, blocks, head = params
        x = jax.nn.relu(unit(stem, x))
        for (first, second, skip), (_, _, stride) in zip(blocks, plan, strict=True):
            x = jax.nn.relu(unit(second, jax.nn.relu(unit(first, x, stride))) + (unit(skip, x, stride) if skip else x))
        return dense(head, x.mean((1, 2)))

    blocks = [(unit_params(3, a, b), unit_params(3, b, b), unit_params(1, a, b) if s > 1 else None) for a, b, s in plan]
    optimizer = optax.chain(optax.add_decayed_weights(5e-4), optax.sgd(0.01, 0.9))
    return (unit_params(3, 3, 16), blocks, dense_params(64, 10)), forward, optimizer, images(rng, batch, 32, 32, 3)


def gpt(width: int = 128, heads: int = 4, depth: int = 4, length: int = 64, batch: int = 12) -> Workload:
    def forward(params: Any, ids: Array) -> Array:
        token, position, blocks, last, head = params
        x = token[ids] + position
        for norm1, qkv, mix, norm2, up, down in blocks:
            parts = jnp.split(dense(qkv, norm(norm1, x, -1)), 3, axis=2)
            q, k, v = (part.reshape(*ids.shape, heads, -1) for part in parts)
            x = x + dense(mix, jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape))
            x = x + dense(down, jax.nn.gelu(dense(up, norm(norm2, x, -1)), approximate=False))
        return dense(head, norm(last, x, -1))

    blocks = [
        (
            norm_params(width),
            dense_params(width, 3 * width),
            dense_params(width, width),
            norm_params(width),
            dense_params(width, 4 * width),
            dense_params(4 * width, width),
        )
        for _ in range(depth)
    ]
    params = weight(65, width), weight(length, width), blocks, norm_params(width), dense_params(width, 65)
    return params, forward, optax.adamw(1e-3), tokens(rng, batch, length)


def lstm(length: int = 50, batch: int = 32, width: int = 128) -> Workload:
    def forward(params: Any, ids: Array) -> Array:
        token, cells, head = params
        x = token[ids.T]
        for inward, recurrent in cells:

            def tick(state: Pair, projected: Array, recurrent: Pair = recurrent) -> tuple[Pair, Array]:
                i, f, g, o = jnp.split(projected + dense(recurrent, state[0]), 4, axis=1)
                c = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
                h = jax.nn.sigmoid(o) * jnp.tanh(c)
                return (h, c), h

            x = lax.scan(tick, (jnp.zeros((len(ids), width)),) * 2, dense(inward, x))[1]
        return dense(head, x.swapaxes(0, 1))

    cells = [(dense_params(width, 4 * width), dense_params(width, 4 * width)) for _ in range(2)]
    return (weight(65, width), cells, dense_params(width, 65)), forward, optax.adam(1e-3), tokens(rng, batch, length)


WORKLOADS: dict[str, Callable[..., Workload]] = {
    **{define.__name__: define for define in (tiny, mlp, cnn, resnet, gpt, lstm)},
    # The models of sweep.py that the definitions above can express.
    "mlp-odd": partial(perceptron, [301, 777, 333, 10], jax.nn.relu, 37),
    "mlp-batch1": partial(perceptron, [784, 512, 512, 10], jax.nn.relu, 1),
    "mlp-batch1280": partial(perceptron, [784, 512, 512, 10], jax.nn.relu, 1280),
    "cnn-batch7": partial(cnn, batch=7),
    "gpt-long": partial(gpt, width=96, heads=3, depth=2, length=512, batch=2),
    "lstm-long": partial(lstm, length=500, batch=5),
    # Those of large.py.
    "tiny-large": partial(perceptron, [16, 64, 64, 10], jnp.tanh, 1 << 18),
    "mlp-large": partial(perceptron, [784, 4096, 4096, 10], jax.nn.relu, 8192),
    "cnn-large": partial(cnn, batch=2048),
    "resnet-large": partial(resnet, batch=1024),
    "gpt-large": partial(gpt, width=768, heads=12, depth=6, length=512, batch=16),
    "lstm-large": partial(lstm, width=1024, length=128, batch=256),
}


def training_step(name: str) -> tuple[Callable[..., Array], Arrays]:
    """A function that runs one step on a batch and waits for it, and a sample batch."""
    params, forward, optimizer, arrays = WORKLOADS[name]()
    state = params, optimizer.init(params)

    def loss_of(params: Any, inputs: Array, targets: Array) -> Array:
        return optax.softmax_cross_entropy_with_integer_labels(forward(params, inputs), targets).mean()

    def update(state: Any, inputs: Array, targets: Array) -> tuple[Any, Array]:
        loss, grads = jax.value_and_grad(loss_of)(state[0], inputs, targets)
        changes, moments = optimizer.update(grads, state[1], state[0])
        return (optax.apply_updates(state[0], changes), moments), loss

    compiled = jax.jit(update, donate_argnums=0)

    def step(inputs: Array, targets: Array) -> Array:
        nonlocal state
        state, loss = compiled(state, inputs, targets)
        jax.block_until_ready(state)
        return loss

    return step, arrays


def inference(name: str) -> tuple[Callable[..., Array], Arrays]:
    """A function that runs the model on inputs and waits for it, and a sample batch."""
    params, forward, _, arrays = resnet(training=False) if name == "resnet" else WORKLOADS[name]()
    compiled = jax.jit(partial(forward, params))  # As constants, the weights can be folded.
    return lambda inputs: compiled(inputs).block_until_ready(), arrays
