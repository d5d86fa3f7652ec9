"""Fine-tune a ResNet-18 that was trained on ImageNet to sort a folder of images, with one subfolder for each class."""

import argparse
import random
import sys
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image, ImageDraw
from tqdm import tqdm

import framework as fw
import layers as nn
import layers.functional as F
import optim
from framework.data import DataLoader, ImageFolder, Normalize, RandomHorizontalFlip, random_split

REPOSITORY = "timm/resnet18.a1_in1k"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet's channels, as the weights expect


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x: fw.Tensor) -> fw.Tensor:
        return F.relu(self.bn2(self.conv2(F.relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet18(nn.Module):
    """The members have the names that the published weights use."""

    def __init__(self, width: int = 64, classes: int = 1000) -> None:
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width)
        self.layer1 = nn.Sequential(Block(width, width, 1), Block(width, width, 1))
        self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(size, 2 * size, 2), Block(2 * size, 2 * size, 1))
            for size in (width, 2 * width, 4 * width)
        )
        self.fc = nn.Linear(8 * width, classes)

    def forward(self, x: fw.Tensor) -> fw.Tensor:  # (batch, 3, 224, 224)
        x = F.max_pool2d(F.relu(self.bn1(self.conv1(x))), 3, 2, 1)  # (batch, 64, 56, 56)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))  # (batch, 512, 7, 7)
        return self.fc(x.mean((2, 3)))


def pretrained(weights: Path | None = None) -> ResNet18:
    from huggingface_hub import hf_hub_download

    model = ResNet18()
    model.load_state_dict(fw.load(weights or hf_hub_download(REPOSITORY, "model.safetensors")))
    return model


def draw_shapes(folder: Path, count: int) -> Path:
    """Make a small data set, for those who bring none."""
    chance = random.Random(0)
    for name, corners in {"circle": 60, "square": 4, "triangle": 3}.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            dark, light = (tuple(chance.randrange(low, low + 100) for _ in "RGB") for low in (0, 156))
            circle = chance.randint(80, 144), chance.randint(80, 144), chance.randint(40, 80)  # x, y, radius
            image = Image.new("RGB", (224, 224), light)
            ImageDraw.Draw(image).regular_polygon(circle, corners, rotation=chance.randrange(360), fill=dark)
            image.save(folder / name / f"{number}.png")
    return folder


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, metavar="DIR", help="the images (default: shapes, drawn into OUT)")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--weights", type=Path, metavar="FILE", help=f"safetensors (default: download {REPOSITORY})")
    start.add_argument("--quick", action="store_true", help="a narrow random network on small images; no download")
    parser.add_argument("--epochs", type=int, help="passes over the data (default: 3, or 2 with --quick)")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cuda[:n] or opencl[:n]")
    parser.add_argument("--seed", type=int, default=0, help="of all random numbers (default: 0)")
    parser.add_argument("--out", type=Path, default="runs/finetune_resnet", help="for results (default: %(default)s)")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint in OUT")
    options = parser.parse_args()
    if options.epochs is None:
        options.epochs = 2 if options.quick else 3
    if options.epochs < 1:
        parser.error(f"--epochs must be at least 1, got {options.epochs}")
    return options


def main(options: argparse.Namespace) -> None:
    fw.manual_seed(options.seed)
    device = fw.device(options.device)
    folder = options.data or draw_shapes(options.out / "shapes", 10 if options.quick else 40)
    images = ImageFolder(folder, size=32 if options.quick else 224)
    if len(images.classes) < 2:
        raise ValueError(f"{folder} has only the class {images.classes[0]!r}; it needs a subfolder for each of several")
    held_out = max(len(images) // 5, 1)
    train_set, test_set = random_split(images, [len(images) - held_out, held_out], fw.Generator().manual_seed(0))

    model = ResNet18(width=4) if options.quick else pretrained(options.weights)
    model.fc = nn.Linear(model.fc.in_features, len(images.classes))
    # Evaluation mode keeps ImageNet's batch statistics, which are better than those of a few small batches.
    model.to(device).eval()
    body = [parameter for name, parameter in model.named_parameters() if not name.startswith("fc.")]
    optimizer = optim.AdamW([{"params": body, "lr": 3e-5}, {"params": model.fc.parameters(), "lr": 3e-3}])
    normalize, flip = Normalize(MEAN, STD), RandomHorizontalFlip()

    @fw.compile
    def step(inputs: fw.Tensor, labels: fw.Tensor) -> fw.Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(model(normalize(flip(inputs))), labels)
        loss.backward()
        optimizer.step()
        return loss

    @fw.compile
    @fw.no_grad()
    def count_correct(inputs: fw.Tensor, labels: fw.Tensor) -> fw.Tensor:
        return (model(normalize(inputs)).argmax(1) == labels).sum()

    checkpoint = options.out / "checkpoint.safetensors"
    history: list[tuple[float, float]] = []  # the loss and the accuracy of each epoch
    if options.resume:
        saved = fw.load(checkpoint, map_location="cpu")
        if saved["classes"] != images.classes:
            raise ValueError(f"{checkpoint} is for the classes {saved['classes']}, but {folder} has {images.classes}")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        history = saved["history"]
    options.out.mkdir(parents=True, exist_ok=True)

    for epoch in range(len(history) + 1, options.epochs + 1):
        fw.manual_seed(options.seed + epoch)  # so that a resumed run draws the same numbers
        batches = tqdm(DataLoader(train_set, 16, shuffle=True), desc=f"epoch {epoch}/{options.epochs}", leave=False)
        losses = [step(inputs.to(device), labels.to(device)).item() for inputs, labels in batches]
        correct = sum(count_correct(x.to(device), y.to(device)).item() for x, y in DataLoader(test_set, 16))
        history.append((sum(losses) / len(losses), correct / held_out))
        print(f"epoch {epoch:2}  loss {history[-1][0]:.4f}  accuracy {history[-1][1]:.4f}", flush=True)
        states = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        fw.save({"classes": images.classes, "history": history, **states}, checkpoint)

    axes = Figure(figsize=(6, 3.5), layout="constrained").subplots()
    axes.plot(range(1, len(history) + 1), history, marker=".", label=["training loss", "held-out accuracy"])
    axes.set(xlabel="epoch")
    axes.locator_params(axis="x", integer=True)
    axes.legend()
    axes.figure.savefig(options.out / "curves.png")
    print(f"test accuracy {history[-1][1]:.4f}")


if __name__ == "__main__":
    try:
        main(parse_options())
    except (ImportError, OSError, RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
