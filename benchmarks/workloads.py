"""The six training steps that the speed goals are stated on.

Each is written once against the API that this project shares with PyTorch.
`build(name, fw, nn, F, optim)` takes either framework's four modules and returns
`(model, step, batch)`; `step(*batch)` runs forward, backward and the update.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

Arrays = tuple[np.ndarray, np.ndarray]  # inputs and class labels
Workload = tuple[Any, Any, Arrays]  # model, optimizer and one batch


def images(rng: Generator, batch: int, *shape: int) -> Arrays:
    return rng.standard_normal((batch, *shape), dtype=np.float32), rng.integers(0, 10, batch)


def tokens(rng: Generator, batch: int, length: int) -> Arrays:
    return rng.integers(0, 65, (batch, length)), rng.integers(0, 65, (batch, length))


def tiny(fw: Any, nn: Any, F: Any, optim: Any, rng: Generator, batch: int = 32) -> Workload:
    """Bound by the framework's own overhead."""
    model = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 10))
    return model, optim.Adam(model.parameters(), lr=1e-3), images(rng, batch, 16)


def mlp(fw: Any, nn: Any, F: Any, optim: Any, rng: Generator) -> Workload:
    model = nn.Sequential(nn.Linear(784, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10))
    return model, optim.Adam(model.parameters(), lr=1e-3), images(rng, 128, 784)


def cnn(fw: Any, nn: Any, F: Any, optim: Any, rng: Generator, batch: int = 64) -> Workload:
    model = nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * 7 * 7, 128),
        nn.ReLU(),
        nn.Linear(128, 10),
    )
    return model, optim.Adam(model.parameters(), lr=1e-3), images(rng, batch, 1, 28, 28)


def resnet(fw: Any, nn: Any, F: Any, optim: Any, rng: Generator, batch: int = 64) -> Workload:
    """ResNet-20 on 32x32 images."""

    def conv_norm(c_in: int, c_out: int, size: int, stride: int) -> Any:
        return nn.Sequential(nn.Conv2d(c_in, c_out, size, stride, size // 2, bias=False), nn.BatchNorm2d(c_out))

    class Block(nn.Module):
        def __init__(self, c_in: int, c_out: int, stride: int) -> None:
            super().__init__()
            self.first, self.second = conv_norm(c_in, c_out, 3, stride), conv_norm(c_out, c_out, 3, 1)
            self.skip = nn.Identity() if stride == 1 else conv_norm(c_in, c_out, 1, stride)

        def forward(self, x: Any) -> Any:
            return F.relu(self.second(F.relu(self.first(x))) + self.skip(x))

    plan = [(16, 16, 1)] * 3 + [(16, 32, 2)] + [(32, 32, 1)] * 2 + [(32, 64, 2)] + [(64, 64, 1)] * 2
    model = nn.Sequential(
        conv_norm(3, 16, 3, 1),
        nn.ReLU(),
        *(Block(*sizes) for sizes in plan),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )
    return model, optim.SGD(model.parameters(), lr=0.01, momentum=0.9, weight_decay=5e-4), images(rng, batch, 3, 32, 32)


def gpt(
    fw: Any,
    nn: Any,
    F: Any,
    optim: Any,
    rng: Generator,
    width: int = 128,
    heads: int = 4,
    depth: int = 4,
    length: int = 64,
    batch: int = 12,
) -> Workload:
    class Block(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
            self.qkv, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

        def forward(self, x: Any) -> Any:
            parts = self.qkv(self.norm1(x)).split(width, dim=2)
            q, k, v = (part.reshape(*x.shape[:2], heads, -1).transpose(1, 2) for part in parts)
            attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            x = x + self.mix(attended.transpose(1, 2).reshape(x.shape))
            return x + self.mlp(self.norm2(x))

    class GPT(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.token, self.position = nn.Embedding(65, width), nn.Embedding(length, width)
            self.blocks = nn.Sequential(*(Block() for _ in range(depth)))
            self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 65)

        def forward(self, ids: Any) -> Any:
            x = self.token(ids) + self.position(fw.arange(ids.shape[1], device=ids.device))
            return self.head(self.norm(self.blocks(x)))

    model = GPT()
    return model, optim.AdamW(model.parameters(), lr=1e-3), tokens(rng, batch, length)


def lstm(
    fw: Any,
    nn: Any,
    F: Any,
    optim: Any,
    rng: Generator,
    cell: str = "LSTM",
    length: int = 50,
    batch: int = 32,
    width: int = 128,
) -> Workload:
    class CharModel(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.token, self.head = nn.Embedding(65, width), nn.Linear(width, 65)
            self.core = getattr(nn, cell)(width, width, num_layers=2, batch_first=True)

        def forward(self, ids: Any) -> Any:
            return self.head(self.core(self.token(ids))[0])

    model = CharModel()
    return model, optim.Adam(model.parameters(), lr=1e-3), tokens(rng, batch, length)


WORKLOADS: dict[str, Callable[..., Workload]] = {
    define.__name__: define for define in (tiny, mlp, cnn, resnet, gpt, lstm)
}


def loss_of(model: Any, F: Any) -> Callable[..., Any]:
    def loss(inputs: Any, targets: Any) -> Any:
        logits = model(inputs)
        return F.cross_entropy(logits.reshape(-1, logits.shape[-1]), targets.reshape(-1))

    return loss


def step_of(model: Any, optimizer: Any, F: Any) -> Callable[..., Any]:
    forward = loss_of(model, F)

    def step(inputs: Any, targets: Any) -> Any:
        optimizer.zero_grad()
        loss = forward(inputs, targets)
        loss.backward()
        optimizer.step()
        return loss

    return step


def build(name: str, fw: Any, nn: Any, F: Any, optim: Any) -> tuple[Any, Callable[..., Any], tuple[Any, ...]]:
    model, optimizer, arrays = WORKLOADS[name](fw, nn, F, optim, np.random.default_rng(0))
    return model, step_of(model, optimizer, F), tuple(fw.tensor(array) for array in arrays)
