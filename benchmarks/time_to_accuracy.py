"""Seconds that examples/fashion_mnist.py takes to reach a test accuracy, under fusegrad and under PyTorch.

The clock runs from the making of the model, so it covers building kernels and the test after every epoch. Each
framework has its own process, and fusegrad starts with an empty kernel cache. PyTorch runs channels-last, with the
fused optimizer, and both take their batches from tensors in memory.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

from benchmarks.under_torch import load_example
from framework.data import Compose, FashionMNIST, RandomCrop, RandomHorizontalFlip


def augment_in_torch(shift: int, images: Any) -> Any:
    """The example's crop and flip as one gather, with a draw for each image."""
    import torch

    count, size, device = len(images), images.shape[-1], images.device
    rows, columns = torch.randint(2 * shift + 1, (2, count, 1), device=device) + torch.arange(size, device=device)
    columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    places = rows[:, :, None] * (size + 2 * shift) + columns[:, None, :]
    return torch.nn.functional.pad(images, (shift,) * 4).flatten(1).gather(1, places.flatten(1)).view_as(images)


def race(name: str, options: argparse.Namespace) -> float | None:
    """The seconds to the target, or None if the last epoch ends below it."""
    example = load_example("fashion_mnist", name == "torch")
    fw, device = example.fw, example.fw.device(options.device)
    (images, labels), (test_images, test_labels) = (
        (fw.tensor(part.data.numpy())[:, None] / 255, fw.tensor(part.targets.tolist()))
        for part in (FashionMNIST(options.data, train=train) for train in (True, False))
    )
    steps = len(labels) // example.BATCH
    example.optim.AdamW(example.nn.Linear(1, 1).parameters())  # Both import more at a first optimizer: not timed.
    fw.manual_seed(options.seed)

    start = time.perf_counter()
    model = example.make_model().to(device)
    augment: Any = Compose([RandomCrop(28, padding=example.SHIFT), RandomHorizontalFlip()])
    if name == "torch":
        model, augment = model.to(memory_format=fw.channels_last), partial(augment_in_torch, example.SHIFT)
    trainer = example.Trainer(model, augment, options.epochs * steps)
    for epoch in range(1, options.epochs + 1):
        order = fw.randperm(len(labels))[: steps * example.BATCH].view(steps, -1)
        trainer.train(((images[picks], labels[picks]) for picks in order), device)
        accuracy = trainer.accuracy(zip(test_images.split(250), test_labels.split(250), strict=True), device)
        seconds = time.perf_counter() - start
        print(f"{name:8}  epoch {epoch}  accuracy {accuracy:.4f}  {seconds:6.1f} s", flush=True)
        if accuracy >= options.target:
            return seconds
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="/usr/share/datasets/fashion-mnist", help="folder of the four IDX files")
    parser.add_argument("--epochs", type=int, default=3, help="that the rate's schedule spans (default: %(default)s)")
    parser.add_argument("--target", type=float, default=0.916, help="test accuracy (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    seconds = []
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FUSEGRAD_CACHE_DIR"] = cache
        for name in ("fusegrad", "torch"):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                seconds.append(process.submit(race, name, options).result())
    ours, theirs = seconds
    if ours is None or theirs is None:
        raise SystemExit(f"Not both reached {options.target}; give more --epochs.")
    print(f"to {options.target}: fusegrad {ours:.1f} s, torch {theirs:.1f} s, ratio {theirs / ours:.2f}")


if __name__ == "__main__":
    main()
