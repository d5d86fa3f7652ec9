"""Train a small CNN on scikit-learn's handwritten digits, which need no download. `make demo` runs this."""

import argparse

from sklearn.datasets import load_digits

import framework as fw
import layers as nn
import layers.functional as F
import optim
from framework.data import DataLoader, TensorDataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=15, help="passes over the data (default: %(default)s)")
    epochs = parser.parse_args().epochs
    fw.manual_seed(0)

    digits = load_digits()
    images = fw.tensor(digits.images / 16, dtype=fw.float32).unsqueeze(1)  # (1797, 1, 8, 8), in [0, 1]
    labels = fw.tensor(digits.target, dtype=fw.int64)  # (1797,)
    train, test = fw.randperm(len(labels)).split(1440)
    batches: DataLoader = DataLoader(TensorDataset(images[train], labels[train]), batch_size=32, shuffle=True)

    model = nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),  # (batch, 16, 8, 8)
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),  # (batch, 32, 8, 8)
        nn.ReLU(),
        nn.MaxPool2d(2),  # (batch, 32, 4, 4)
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 10),
    )
    optimizer = optim.Adam(model.parameters(), lr=3e-3)

    @fw.compile  # Forward, backward and the update become one program.
    def step(inputs: fw.Tensor, targets: fw.Tensor) -> fw.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(inputs), targets)
        loss.backward()
        optimizer.step()
        return loss

    for epoch in range(1, epochs + 1):
        total = sum(step(inputs, targets).item() for inputs, targets in batches)
        print(f"epoch {epoch:2}  loss {total / len(batches):.4f}")

    with fw.no_grad():
        correct = model(images[test]).argmax(1) == labels[test]
    print(f"test accuracy {correct.float().mean():.4f}")


if __name__ == "__main__":
    main()
