"""Train two convolutions with pooling on Fashion-MNIST, through fw.compile."""

import argparse
import sys
from pathlib import Path

from tqdm import tqdm

import framework as fw
import layers as nn
import optim
from framework.data import DataLoader, FashionMNIST

MEAN, STD = 0.286, 0.353  # of the training images' pixels, in [0, 1]


def make_model() -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),  # (batch, 32, 28, 28)
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 64, 3, padding=1),  # (batch, 64, 14, 14)
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),  # (batch, 64 * 7 * 7)
        nn.Dropout(0.25),
        nn.Linear(64 * 7 * 7, 256),
        nn.ReLU(),
        nn.Dropout(0.4),
        nn.Linear(256, 10),
    )


def train(model: nn.Module, batches: DataLoader, epochs: int, device: fw.device) -> None:
    criterion = nn.CrossEntropyLoss(label_smoothing=0.05)
    optimizer = optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = optim.lr_scheduler.OneCycleLR(optimizer, max_lr=3e-3, total_steps=epochs * len(batches))

    @fw.compile
    def step(images: fw.Tensor, labels: fw.Tensor) -> fw.Tensor:
        loss = criterion(model((images - MEAN) / STD), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()  # The new rate is an argument of the compiled program, so nothing is rebuilt.
        return loss

    model.train()
    for epoch in range(1, epochs + 1):
        progress, total = tqdm(batches, desc=f"epoch {epoch}/{epochs}"), 0.0
        for count, (images, labels) in enumerate(progress, start=1):
            total += step(images.to(device), labels.to(device)).item()
            progress.set_postfix(loss=f"{total / count:.4f}", refresh=False)


def accuracy(model: nn.Module, batches: DataLoader, device: fw.device) -> float:
    @fw.compile
    def count_correct(images: fw.Tensor, labels: fw.Tensor) -> fw.Tensor:
        return (model((images - MEAN) / STD).argmax(1) == labels).sum()

    model.eval()
    with fw.no_grad():
        correct = sum(count_correct(images.to(device), labels.to(device)).item() for images, labels in batches)
    return correct / len(batches.dataset)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        default=Path("/usr/share/datasets/fashion-mnist"),
        metavar="DIR",
        help="folder of the four IDX files (default: %(default)s, from Debian's dataset-fashion-mnist)",
    )
    parser.add_argument("--download", action="store_true", help="fetch the files into DIR if they are missing")
    parser.add_argument("--epochs", type=int, default=10, help="passes over the data (default: %(default)s)")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda[:n] or opencl[:n]")
    parser.add_argument("--seed", type=int, default=0, help="of the weights, the order and dropout (default: 0)")
    options = parser.parse_args()
    if options.epochs < 1:
        parser.error(f"--epochs must be at least 1, got {options.epochs}")

    try:
        fw.manual_seed(options.seed)
        device = fw.device(options.device)
        model = make_model().to(device)
        train_set, test_set = (
            FashionMNIST(options.data, train=part, download=options.download) for part in (True, False)
        )
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")

    train(model, DataLoader(train_set, batch_size=128, shuffle=True), options.epochs, device)
    print(f"test accuracy {accuracy(model, DataLoader(test_set, batch_size=250), device):.4f}")


if __name__ == "__main__":
    main()
