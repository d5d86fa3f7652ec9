"""Time data loading, checkpoints, ONNX, indexing, sorting and random numbers beside PyTorch, small and large.

Run it as `python -m benchmarks.features [WORD...]`. Each library has a process of its own, and they take turns.
"""

import argparse
import os
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import Process

MODULES = {
    "fusegrad": ("framework", "layers", "framework.data"),
    "torch": ("torch", "torch.nn", "torch.utils.data"),
}
Job = Callable[[], object]


@dataclass
class Library:
    is_torch: bool
    fw: Any
    nn: Any
    data: Any

    def floats(self, *shape: int) -> Any:
        return self.fw.tensor(np.random.default_rng(0).standard_normal(shape, np.float32))

    def indices(self, below: int, count: int) -> Any:
        return self.fw.tensor(np.random.default_rng(1).integers(below, size=count))

    def epoch(self, dataset: Any, batch: int, workers: int = 0) -> Job:
        options = {"num_workers": workers, "multiprocessing_context": "fork"} if workers else {}
        loader = self.data.DataLoader(dataset, batch, shuffle=True, **options)
        return lambda: sum(1 for _ in loader)


def tensor_dataset(lib: Library, samples: int, width: int) -> Job:
    return lib.epoch(lib.data.TensorDataset(lib.floats(samples, width), lib.indices(10, samples)), 64)


def own_dataset(lib: Library, samples: int, width: int, workers: int = 0) -> Job:
    """A data set as users write one, which gives a sample at a time."""
    rows = lib.floats(samples, width)

    class Rows:
        def __len__(self) -> int:
            return samples

        def __getitem__(self, index: int) -> tuple[Any, int]:
            return rows[index], index % 10

    return lib.epoch(Rows(), 64, workers)


def array_dataset(lib: Library, samples: int, width: int) -> Job:
    return lib.epoch([(row, 1) for row in lib.floats(samples, width).numpy()], 64)


def augmentations(lib: Library, batch: int, side: int) -> Job:
    """Crop, flip and normalize. PyTorch gets batched tensor code, which needs no loop over the images."""
    fw, data, images = lib.fw, lib.data, lib.floats(batch, 3, side, side)
    if not lib.is_torch:
        steps = [data.RandomCrop(side, 4), data.RandomHorizontalFlip(), data.Normalize(0.5, 0.25)]
        return partial(data.Compose(steps), images)

    def augment() -> Any:
        windows = lib.nn.functional.pad(images, (4, 4, 4, 4)).unfold(2, side, 1).unfold(3, side, 1)
        cropped = windows[fw.arange(batch), :, fw.randint(9, (batch,)), fw.randint(9, (batch,))]
        return (fw.where(fw.rand(batch, 1, 1, 1) < 0.5, cropped.flip(-1), cropped) - 0.5) / 0.25

    return augment


def image_folder(lib: Library, count: int, stored: int, size: int) -> Job:
    """JPEG files, scaled to `size`. PyTorch gets them through Pillow too."""
    from PIL import Image, ImageOps

    paths = [Path(f"images-{stored}", str(number % 2), f"{number}.jpg") for number in range(count)]
    blotches = Image.fromarray(np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8))
    picture = blotches.resize((stored * 4 // 3, stored))
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        picture.save(path)

    class Files:
        def __len__(self) -> int:
            return count

        def __getitem__(self, index: int) -> tuple[Any, int]:
            image = ImageOps.fit(Image.open(paths[index]).convert("RGB"), (size, size), Image.Resampling.BILINEAR)
            return lib.fw.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().float().div(255), index % 2

    return lib.epoch(Files() if lib.is_torch else lib.data.ImageFolder(f"images-{stored}", size=size), 32)


def save(lib: Library, tensors: int, elements: int, flush: bool = True) -> Job:
    """`fw.save` always flushes its file to the disk. `flush` says whether PyTorch has to."""
    state = {f"layer{number}.weight": lib.fw.full((elements,), 0.5) for number in range(tensors)}

    def write() -> None:
        lib.fw.save(state, "checkpoint")
        if lib.is_torch and flush:
            with open("checkpoint", "rb+") as file:
                os.fsync(file.fileno())

    return write


def load(lib: Library, tensors: int, elements: int) -> Job:
    save(lib, tensors, elements)()
    return partial(lib.fw.load, "checkpoint")


def onnx_export(lib: Library, depth: int, width: int) -> Job:
    """PyTorch uses the faster of its two exporters."""
    blocks = [layer for _ in range(depth) for layer in (lib.nn.Linear(width, width), lib.nn.ReLU())]
    options = {"dynamo": False} if lib.is_torch else {}
    model, inputs = lib.nn.Sequential(*blocks).eval(), (lib.floats(8, width),)
    return partial(lib.fw.onnx.export, model, inputs, "model.onnx", **options)


def onnx_load(lib: Library, depth: int, width: int) -> Job:
    """Load a file and call it once. PyTorch cannot, so ONNX Runtime stands in."""
    onnx_export(lib, depth, width)()
    inputs = lib.floats(8, width)

    def run_session() -> Any:
        session = import_module("onnxruntime").InferenceSession("model.onnx")
        return session.run(None, {session.get_inputs()[0].name: inputs.numpy()})

    return run_session if lib.is_torch else lambda: lib.fw.onnx.load("model.onnx")(inputs)


def on_matrix(operation: Callable[[Any, Any, Any], object]) -> Callable[..., Job]:
    """A case of `operation(fw, matrix, row numbers)`."""
    return lambda lib, rows, width: partial(operation, lib.fw, lib.floats(rows, width), lib.indices(rows, rows))


EPOCHS = "{:,} samples of {:,}", (1024, 16), (20_000, 784)
FOLDERS = "{} files, side {} to {}", (256, 32, 32), (64, 375, 224), (16, 2000, 224)
CHECKPOINTS = "{:,} tensors of {:,}", (10, 1000), (2000, 1000), (100, 500_000)
NETWORKS = "{} layers of {}", (2, 32), (24, 512)
MATRICES = "{:,} x {:,}", (16, 16), (2048, 1024)

# By name: what makes the job, how to word its sizes, and the sizes.
CASES: dict[str, tuple[Any, ...]] = {
    "Data: epoch of a TensorDataset": (tensor_dataset, *EPOCHS),
    "Data: epoch of single tensors": (own_dataset, *EPOCHS),
    "Data: epoch of single arrays": (array_dataset, *EPOCHS),
    "Data: epoch with 2 workers": (partial(own_dataset, workers=2), *EPOCHS, (1024, 3 * 128 * 128)),
    "Data: eager augmentations": (augmentations, "{} images of side {}", (32, 32), (64, 224)),
    "Data: epoch of an image folder": (image_folder, *FOLDERS),
    "Checkpoint: save, both flushing": (save, *CHECKPOINTS),
    "Checkpoint: save, PyTorch not flushing": (partial(save, flush=False), *CHECKPOINTS),
    "Checkpoint: load": (load, *CHECKPOINTS),
    "ONNX: export": (onnx_export, *NETWORKS),
    "ONNX: load and call, beside ONNX Runtime": (onnx_load, *NETWORKS),
    "Indexing: `x[3]`": (on_matrix(lambda fw, x, rows: x[3]), *MATRICES[:2]),
    "Indexing: `x[1:, ::2].clone()`": (on_matrix(lambda fw, x, rows: x[1:, ::2].clone()), *MATRICES),
    "Indexing: `x[rows]`": (on_matrix(lambda fw, x, rows: x[rows]), *MATRICES),
    "Indexing: `x[x > 0]`": (on_matrix(lambda fw, x, rows: x[x > 0]), *MATRICES),
    "Indexing: `x[rows] = 1`": (on_matrix(lambda fw, x, rows: x.__setitem__(rows, 1.0)), *MATRICES),
    "Sorting: `sort` of rows": (on_matrix(lambda fw, x, rows: x.sort()), *MATRICES),
    "Sorting: `argsort` of all": (on_matrix(lambda fw, x, rows: x.flatten().argsort()), *MATRICES),
    "Sorting: `topk(5)`": (on_matrix(lambda fw, x, rows: x.topk(5)), *MATRICES),
    "Random: `rand`": (on_matrix(lambda fw, x, rows: fw.rand(x.shape)), *MATRICES),
    "Random: `randn`": (on_matrix(lambda fw, x, rows: fw.randn(x.shape)), *MATRICES),
    "Random: `randint`": (on_matrix(lambda fw, x, rows: fw.randint(1000, x.shape)), *MATRICES),
    "Random: `randperm`": (on_matrix(lambda fw, x, rows: fw.randperm(x.numel())), *MATRICES),
    "Random: `multinomial`": (on_matrix(lambda fw, x, rows: fw.multinomial(x.abs(), 1)), *MATRICES),
}


@cache
def library(name: str) -> Library:
    warnings.simplefilter("ignore")  # PyTorch's exporter has much to say
    return Library(name == "torch", *map(import_module, MODULES[name]))


def best_seconds(name: str, case: str, size: tuple[int, ...], seconds: float, folder: str) -> float:
    """The shortest of at least three calls, after one that builds the kernels."""
    os.chdir(folder)
    job = CASES[case][0](library(name), *size)
    job()
    times, end = list[float](), time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < 3:
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD", help="only the cases whose names hold one of these")
    parser.add_argument("--seconds", type=float, default=0.4, help="for each figure (default: %(default)s)")
    options = parser.parse_args()
    chosen = [case for case in CASES if any(word.lower() in case.lower() for word in options.words or [""])]
    print("| Feature | Size | fusegrad (ms) | PyTorch (ms) | Speed-up |\n| --- | --- | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder, Process() as ours, Process() as theirs:
        for case in chosen:
            _, wording, *sizes = CASES[case]
            for size in sizes:
                own, peer = (
                    1e3 * process.submit(best_seconds, name, case, size, options.seconds, folder).result()
                    for name, process in zip(MODULES, (ours, theirs), strict=True)
                )
                print(f"| {case} | {wording.format(*size)} | {own:.4g} | {peer:.4g} | {peer / own:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
