"""Models that the compiler is not tuned to, in the form of workloads.py: `python -m benchmarks --suites sweep`."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.workloads import Workload, cnn, gpt, images, lstm


def perceptron(fw: Any, nn: Any, F: Any, optim: Any, rng: Generator, sizes: list[int], batch: int) -> Workload:
    stages = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    model = nn.Sequential(*stages[:-1])
    return model, optim.Adam(model.parameters(), lr=1e-3), images(rng, batch, sizes[0])


def depthwise(fw: Any, nn: Any, F: Any, optim: Any, rng: Generator) -> Workload:
    """MobileNet's separable convolutions."""

    def unit(c_in: int, c_out: int, size: int, stride: int = 1, groups: int = 1) -> Any:
        convolution = nn.Conv2d(c_in, c_out, size, stride, size // 2, groups=groups, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(c_out), nn.ReLU6())

    model = nn.Sequential(unit(3, 24, 3))
    for c_in, c_out, stride in [(24, 48, 1), (48, 96, 2), (96, 96, 1), (96, 192, 2)]:
        model.extend([unit(c_in, c_in, 3, stride, groups=c_in), unit(c_in, c_out, 1)])
    model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(192, 10)])
    return model, optim.SGD(model.parameters(), lr=0.01, momentum=0.9), images(rng, 24, 3, 32, 32)


def strided(fw: Any, nn: Any, F: Any, optim: Any, rng: Generator) -> Workload:
    """A GAN's discriminator: large kernels that halve the image."""
    model = nn.Sequential()
    for c_in, c_out, size in [(3, 20, 7), (20, 40, 5), (40, 80, 4), (80, 160, 3)]:
        model.extend([nn.Conv2d(c_in, c_out, size, 2, (size - 1) // 2), nn.LeakyReLU(0.2)])
    model.extend([nn.Flatten(), nn.Linear(160 * 4 * 4, 10)])
    return model, optim.RMSprop(model.parameters(), lr=1e-4), images(rng, 30, 3, 64, 64)


def transposed(fw: Any, nn: Any, F: Any, optim: Any, rng: Generator) -> Workload:
    """A decoder that labels every pixel."""

    class Decoder(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.body = nn.Sequential()
            for c_in, c_out in pairwise([96, 64, 32, 16]):
                self.body.extend([nn.ConvTranspose2d(c_in, c_out, 4, 2, 1), nn.GroupNorm(4, c_out), nn.SiLU()])
            self.head = nn.Conv2d(16, 10, 1)

        def forward(self, x: Any) -> Any:
            return self.head(self.body(x)).permute(0, 2, 3, 1)

    model = Decoder()
    arrays = images(rng, 20, 96, 4, 4)[0], rng.integers(0, 10, (20, 32, 32))
    return model, optim.Adam(model.parameters(), lr=1e-3), arrays


def embedding(fw: Any, nn: Any, F: Any, optim: Any, rng: Generator) -> Workload:
    """A table of 200,000 rows, of which a step reads 1 in 50."""
    model = nn.Sequential(nn.Embedding(200_000, 48), nn.Flatten(), nn.Linear(16 * 48, 96), nn.ReLU(), nn.Linear(96, 10))
    arrays = rng.integers(0, 200_000, (256, 16)), rng.integers(0, 10, 256)
    return model, optim.Adam(model.parameters(), lr=1e-3), arrays


def in_float64(define: Callable[..., Workload]) -> Callable[..., Workload]:
    def define_double(*modules: Any) -> Workload:
        model, optimizer, (inputs, targets) = define(*modules)
        return model.double(), optimizer, (inputs.astype(np.float64), targets)

    return define_double


SWEEP: dict[str, Callable[..., Workload]] = {
    "mlp-odd": partial(perceptron, sizes=[301, 777, 333, 10], batch=37),
    "mlp-batch1": partial(perceptron, sizes=[784, 512, 512, 10], batch=1),
    "mlp-batch1280": partial(perceptron, sizes=[784, 512, 512, 10], batch=1280),
    "cnn-batch7": partial(cnn, batch=7),
    "cnn-float64": in_float64(partial(cnn, batch=32)),
    "depthwise": depthwise,
    "strided": strided,
    "transposed": transposed,
    "gru": partial(lstm, cell="GRU", length=20, batch=48),
    "lstm-long": partial(lstm, length=500, batch=5),
    "gpt-long": partial(gpt, width=96, heads=3, depth=2, length=512, batch=2),
    "embedding": embedding,
}
