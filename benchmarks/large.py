"""The six workloads at sizes that fill a big GPU: `python -m benchmarks --device cuda --suites large`."""

from collections.abc import Callable
from functools import partial

from benchmarks.sweep import perceptron
from benchmarks.workloads import Workload, cnn, gpt, lstm, resnet, tiny

LARGE: dict[str, Callable[..., Workload]] = {
    "tiny-large": partial(tiny, batch=1 << 18),
    "mlp-large": partial(perceptron, sizes=[784, 4096, 4096, 10], batch=8192),
    "cnn-large": partial(cnn, batch=2048),
    "resnet-large": partial(resnet, batch=1024),
    "gpt-large": partial(gpt, width=768, heads=12, depth=6, length=512, batch=16),
    "lstm-large": partial(lstm, width=1024, length=128, batch=256),
}
