"""Tensors go to tensorboardX, and their values come back from its files."""

import io
import struct
import subprocess
import sys

import numpy as np
import pytest

import framework as fw

events = pytest.importorskip("tensorboardX.proto.event_pb2")
Image = pytest.importorskip("PIL.Image")


@pytest.fixture
def writer(tmp_path):
    from tensorboardX import SummaryWriter

    with SummaryWriter(str(tmp_path)) as writer:
        yield writer


def written(writer, folder):
    """The step and the value of each summary. A record is a length, a checksum, an event and another checksum."""
    writer.close()
    [path] = folder.glob("events.*")
    file, found = io.BytesIO(path.read_bytes()), []
    while header := file.read(12):
        event = events.Event.FromString(file.read(struct.unpack("<Q4x", header)[0] + 4)[:-4])
        found += [(event.step, value) for value in event.summary.value]
    return found


@pytest.mark.parametrize("dtype", [fw.float32, fw.float64, fw.bfloat16, fw.float16], ids=str)
def test_scalars_and_histograms(dtype, writer, tmp_path):
    weight = fw.tensor([1, 2, 2, 3], dtype=dtype, requires_grad=True)
    writer.add_scalar("loss", weight.sum(), fw.tensor(7))
    writer.add_histogram("weight", values=weight, global_step=8)
    writer.add_scalars("ends", {"first": weight[0], "last": weight[-1]}, 9)
    (step, loss), (_, histogram) = written(writer, tmp_path)
    assert (step, loss.tag, loss.simple_value) == (7, "loss", 8)
    assert [getattr(histogram.histo, name) for name in ("min", "max", "num", "sum_squares")] == [1, 3, 4, 18]
    assert [(step, value.simple_value) for step, value in written(writer, tmp_path / "ends/last")] == [(9, 3)]


@pytest.mark.parametrize("imports", ["framework, tensorboardX", "tensorboardX, framework"])
def test_either_library_may_be_imported_first(imports, writer, tmp_path):
    script = f"import {imports}\nwith tensorboardX.SummaryWriter('run') as w: w.add_scalar('x', framework.tensor(3.0))"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert [value.simple_value for _, value in written(writer, tmp_path / "run")] == [3]


def test_images(writer, tmp_path):
    pixels = fw.randint(2, (2, 3, 4, 5)).float().requires_grad_()
    writer.add_image("one", pixels[0])
    writer.add_images("all", pixels)
    writer.add_images("listed", list(pixels), dataformats="CHW")
    one, *grids = (Image.open(io.BytesIO(value.image.encoded_image_string)) for _, value in written(writer, tmp_path))
    expected = 255 * pixels.detach().numpy().transpose(0, 2, 3, 1)
    assert np.array_equal(one, expected[0])
    assert [np.array_equal(grid, np.hstack(expected)) for grid in grids] == [True, True]


def test_embeddings(writer, tmp_path):
    points = fw.arange(6.0, requires_grad=True).reshape(3, 2)
    writer.add_embedding(points, metadata=fw.tensor([4, 5, 6]), label_img=fw.ones(3, 1, 2, 2, requires_grad=True))
    folder = tmp_path / "00000/default"
    assert np.loadtxt(folder / "tensors.tsv").tolist() == points.tolist()
    assert (folder / "metadata.tsv").read_text() == "4\n5\n6\n"
    assert Image.open(folder / "sprite.png").getpixel((0, 0)) == (255, 255, 255)


def test_precision_and_recall(writer, tmp_path):
    scores = fw.tensor([0.1, 0.6, 0.55, 0.9], requires_grad=True)
    writer.add_pr_curve("curve", fw.tensor([0, 0, 1, 1]), scores, num_thresholds=3)
    [(_, curve)] = written(writer, tmp_path)
    precision, recall = np.reshape(curve.tensor.float_val, (6, 3))[4:, 1]  # at the threshold 0.5
    assert (precision, recall) == pytest.approx((2 / 3, 1))
