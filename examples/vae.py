"""Train a variational autoencoder on small images, and save a grid of new ones."""

import argparse
import math
import sys
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from tqdm import tqdm

import framework as fw
import layers as nn
import layers.functional as F
import optim
from framework.data import MNIST, DataLoader, ImageFolder, TensorDataset

LATENT = 8
GRID = 10  # samples along each side
SPREAD = 0.15  # of a pixel around what the decoder says; the smaller, the more a faithful copy counts


class VAE(nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        pixels = math.prod(shape)
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(pixels, 256), nn.SiLU(), nn.Linear(256, 2 * LATENT))
        self.decoder = nn.Sequential(
            nn.Linear(LATENT, 256), nn.SiLU(), nn.Linear(256, pixels), nn.Sigmoid(), nn.Unflatten(1, shape)
        )

    def forward(self, images: fw.Tensor) -> fw.Tensor:
        """For each image, the error of its copy plus how far its code is from the prior: the negative ELBO."""
        mean, log_variance = self.encoder(images).chunk(2, dim=1)  # each (batch, LATENT)
        codes = mean + fw.randn_like(mean) * (log_variance / 2).exp()
        error = F.mse_loss(self.decoder(codes), images, reduction="none").flatten(1).sum(1) / (2 * SPREAD**2)
        divergence = (mean**2 + log_variance.exp() - log_variance - 1).sum(1) / 2
        return error + divergence


def read_images(folder: Path | None) -> Any:
    """A data set of (C, H, W) images in [0, 1], with labels that go unused."""
    if folder is None:
        digits = load_digits()
        return TensorDataset(fw.tensor(digits.images / 16, dtype=fw.float32)[:, None], fw.tensor(digits.target))
    return MNIST(folder) if any(folder.glob("train-images-idx3-ubyte*")) else ImageFolder(folder, size=32)


def save_grid(images: fw.Tensor, path: Path) -> None:
    framed = F.pad(images, (1, 1, 1, 1)).unflatten(0, (GRID, GRID))  # (rows, columns, C, H, W)
    sheet = framed.permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)  # (rows * H, columns * W, C)
    axes = Figure(figsize=(6, 6), layout="constrained").subplots()
    axes.imshow(sheet.cpu(), cmap="gray", vmin=0, vmax=1)
    axes.set_axis_off()
    axes.figure.savefig(path)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DIR",
        help="files in MNIST's format, or subfolders of images (default: scikit-learn's digits)",
    )
    parser.add_argument("--epochs", type=int, help="passes over the data (default: 100, or 3 with --quick)")
    parser.add_argument("--quick", action="store_true", help="a few epochs")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda[:n] or opencl[:n]")
    parser.add_argument("--seed", type=int, default=0, help="of all random numbers (default: 0)")
    parser.add_argument("--out", type=Path, default="runs/vae", help="for results (default: %(default)s)")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint in OUT")
    options = parser.parse_args()
    if options.epochs is None:
        options.epochs = 3 if options.quick else 100
    if options.epochs < 1:
        parser.error(f"--epochs must be at least 1, got {options.epochs}")
    return options


def main(options: argparse.Namespace) -> None:
    fw.manual_seed(options.seed)
    device = fw.device(options.device)
    dataset = read_images(options.data)
    model = VAE(tuple(dataset[0][0].shape)).to(device)
    optimizer = optim.Adam(model.parameters(), lr=2e-3)

    @fw.compile
    def step(images: fw.Tensor) -> fw.Tensor:
        optimizer.zero_grad()
        losses = model(images)
        losses.mean().backward()
        optimizer.step()
        return losses.sum()

    checkpoint = options.out / "checkpoint.safetensors"
    history: list[float] = []
    if options.resume:
        saved = fw.load(checkpoint, map_location="cpu")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        history = saved["history"]
    options.out.mkdir(parents=True, exist_ok=True)

    epochs = tqdm(range(len(history) + 1, options.epochs + 1), initial=len(history), total=options.epochs, leave=False)
    for epoch in epochs:
        fw.manual_seed(options.seed + epoch)  # so that a resumed run draws the same numbers
        total = sum(step(images.to(device)).item() for images, _ in DataLoader(dataset, 64, shuffle=True))
        history.append(total / len(dataset))
        epochs.set_postfix(loss=f"{history[-1]:.2f}", refresh=False)
        fw.save({"history": history, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, checkpoint)

    with fw.no_grad():
        save_grid(model.decoder(fw.randn(GRID * GRID, LATENT, device=device)), options.out / "samples.png")
    axes = Figure(figsize=(6, 3.5), layout="constrained").subplots()
    axes.plot(range(1, len(history) + 1), history)
    axes.set(xlabel="epoch", ylabel="loss of an image")
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    axes.figure.savefig(options.out / "curves.png")
    print(f"samples are in {options.out / 'samples.png'}\ntraining loss {history[-1]:.4f}")


if __name__ == "__main__":
    try:
        main(parse_options())
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
