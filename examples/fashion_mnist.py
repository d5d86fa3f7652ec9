"""Train two convolutions with pooling and batch norm on Fashion-MNIST, through fw.compile."""

import argparse
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from tqdm import tqdm

import framework as fw
import layers as nn
import optim
from framework.data import Compose, DataLoader, FashionMNIST, RandomCrop, RandomHorizontalFlip, Subset

MEAN, STD = 0.286, 0.353  # of the training images' pixels, in [0, 1]
BATCH = 128
SHIFT = 1  # pixels that a training image may move by


def make_model() -> nn.Module:
    # Pooling comes first, which leaves the norm and the rectifier a quarter of the work.
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1, bias=False),  # (batch, 32, 28, 28)
        nn.MaxPool2d(2),
        nn.BatchNorm2d(32),
        nn.ReLU(),
        nn.Conv2d(32, 128, 3, padding=1, bias=False),  # (batch, 128, 14, 14)
        nn.MaxPool2d(2),
        nn.BatchNorm2d(128),
        nn.ReLU(),
        nn.Flatten(),  # (batch, 128 * 7 * 7)
        nn.Dropout(0.15),
        nn.Linear(128 * 7 * 7, 256, bias=False),
        nn.BatchNorm1d(256),
        nn.ReLU(),
        nn.Dropout(0.15),
        nn.Linear(256, 10),
    )


class Trainer:
    """A model with all that trains it."""

    def __init__(self, model: nn.Module, augment: Callable[[fw.Tensor], fw.Tensor], steps: int) -> None:
        self.model, self.augment = model, augment
        self.criterion = nn.CrossEntropyLoss(label_smoothing=0.1)
        self.optimizer = optim.AdamW(model.parameters(), weight_decay=0.1, fused=True)
        self.schedule = optim.lr_scheduler.OneCycleLR(
            self.optimizer, max_lr=4e-3, total_steps=steps, pct_start=0.15, anneal_strategy="linear"
        )
        self.parts: dict[str, Any] = {"model": model, "optimizer": self.optimizer, "schedule": self.schedule}
        self.step, self.count_correct = fw.compile(self._step), fw.compile(self._count_correct)

    def _step(self, images: fw.Tensor, labels: fw.Tensor) -> fw.Tensor:
        self.optimizer.zero_grad()
        loss = self.criterion(self.model((self.augment(images) - MEAN) / STD), labels)
        loss.backward()
        self.optimizer.step()
        return loss

    def _count_correct(self, images: fw.Tensor, labels: fw.Tensor) -> fw.Tensor:
        return (self.model((images - MEAN) / STD).argmax(1) == labels).sum()

    def train(self, batches: Iterable[Any], device: fw.device) -> float:
        """Make one pass, and return its mean loss."""
        self.model.train()
        losses = []
        for images, labels in batches:
            losses.append(self.step(images.to(device), labels.to(device)).item())
            self.schedule.step()  # The new rate is an argument of the compiled program, so nothing is rebuilt.
        return sum(losses) / len(losses)

    def accuracy(self, batches: Iterable[Any], device: fw.device) -> float:
        self.model.eval()
        correct = total = 0
        with fw.no_grad():
            for images, labels in batches:
                correct += self.count_correct(images.to(device), labels.to(device)).item()
                total += len(labels)
        return correct / total


def plot(history: dict[str, list[float]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.5), layout="constrained")
    for axes, (name, values) in zip(figure.subplots(1, 2), history.items(), strict=True):
        axes.plot(range(1, len(values) + 1), values, marker=".")
        axes.set(xlabel="epoch", ylabel=name)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    figure.savefig(path)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        default=Path("/usr/share/datasets/fashion-mnist"),
        metavar="DIR",
        help="folder of the four IDX files (default: %(default)s, from Debian's dataset-fashion-mnist)",
    )
    parser.add_argument("--download", action="store_true", help="fetch the files into DIR if they are missing")
    parser.add_argument("--epochs", type=int, help="passes over the data (default: 30, or 1 with --quick)")
    parser.add_argument("--quick", action="store_true", help="use the first 2,560 training and 500 test images")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda[:n] or opencl[:n]")
    parser.add_argument("--seed", type=int, default=0, help="of the weights, the order and dropout (default: 0)")
    parser.add_argument("--out", type=Path, default="runs/fashion_mnist", help="for results (default: %(default)s)")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint in OUT")
    options = parser.parse_args()
    if options.epochs is None:
        options.epochs = 1 if options.quick else 30
    if options.epochs < 1:
        parser.error(f"--epochs must be at least 1, got {options.epochs}")
    return options


def main(options: argparse.Namespace) -> None:
    fw.manual_seed(options.seed)
    device = fw.device(options.device)
    sets: list[Any] = [FashionMNIST(options.data, train=part, download=options.download) for part in (True, False)]
    if options.quick:
        sets = [Subset(part, range(min(len(part), most))) for part, most in zip(sets, (2560, 500), strict=True)]
    batches: DataLoader = DataLoader(sets[0], min(BATCH, len(sets[0])), shuffle=True, drop_last=True)
    test_batches: DataLoader = DataLoader(sets[1], batch_size=250)

    steps = options.epochs * len(batches)
    augment = Compose([RandomCrop(28, padding=SHIFT), RandomHorizontalFlip()])
    trainer = Trainer(make_model().to(device), augment, steps)
    history: dict[str, list[float]] = {"training loss": [], "test accuracy": []}

    checkpoint = options.out / "checkpoint.safetensors"
    if options.resume:
        saved = fw.load(checkpoint, map_location="cpu")
        if saved["steps"] != steps:
            raise ValueError(f"{checkpoint} is of {saved['steps']} steps, not {steps}; give the same --epochs and data")
        for name, part in trainer.parts.items():
            part.load_state_dict(saved[name])
        fw.set_rng_state(saved["random"])
        fw.set_rng_state(saved["device random"], device)
        history = saved["history"]
    options.out.mkdir(parents=True, exist_ok=True)

    for epoch in range(len(history["test accuracy"]) + 1, options.epochs + 1):
        loss = trainer.train(tqdm(batches, desc=f"epoch {epoch}/{options.epochs}", leave=False), device)
        accuracy = trainer.accuracy(test_batches, device)
        print(f"epoch {epoch:2}  loss {loss:.4f}  accuracy {accuracy:.4f}", flush=True)
        history["training loss"].append(loss)
        history["test accuracy"].append(accuracy)
        states = {name: part.state_dict() for name, part in trainer.parts.items()}
        states |= {"random": fw.get_rng_state(), "device random": fw.get_rng_state(device)}
        fw.save({"steps": steps, "history": history, **states}, checkpoint)

    plot(history, options.out / "curves.png")
    print(f"test accuracy {history['test accuracy'][-1]:.4f}")


if __name__ == "__main__":
    try:
        main(parse_options())
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
