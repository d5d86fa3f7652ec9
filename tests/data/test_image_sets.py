"""The readers of published data sets and of image folders, and downloads from a local server."""

import functools
import gzip
import hashlib
import http.server
import struct
import tarfile
import threading

import numpy as np
import pytest

import framework as fw
from framework import data
from framework.data import downloads

PIXELS, LABELS = np.arange(3 * 4 * 5, dtype=np.uint8).reshape(3, 4, 5) * 4, np.array([9, 0, 3], np.uint8)
IMAGES_FILE, LABELS_FILE = "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"


def idx(array):
    return struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape) + array.tobytes()


def write_mnist(folder, packed=True):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in ((IMAGES_FILE, idx(PIXELS)), (LABELS_FILE, idx(LABELS))):
        (folder / (name + ".gz" * packed)).write_bytes(gzip.compress(content) if packed else content)


@pytest.mark.parametrize(("subfolder", "packed"), [("", True), ("", False), ("FashionMNIST/raw", True)])
def test_idx_files(subfolder, packed, tmp_path):
    write_mnist(tmp_path / subfolder, packed)
    dataset = data.FashionMNIST(str(tmp_path), train=False)
    assert (dataset.data.dtype, dataset.targets.dtype) == (fw.uint8, fw.int64)
    assert (dataset.data.tolist(), dataset.targets.tolist()) == (PIXELS.tolist(), LABELS.tolist())
    [(images, labels)] = data.DataLoader(dataset, 3)
    np.testing.assert_allclose(images.numpy(), PIXELS[:, None] / 255, rtol=1e-6)
    assert labels.tolist() == LABELS.tolist() and fw.equal(dataset[2][0], images[2]) and dataset[2][1] == 3


def test_transforms_see_each_sample(tmp_path):
    write_mnist(tmp_path)
    dataset = data.MNIST(tmp_path, False, transform=fw.flatten, target_transform=lambda label: label + 1)
    [(images, labels)] = data.DataLoader(dataset, 3)
    assert images.shape == (3, 20) and labels.tolist() == [10, 1, 4]
    with pytest.raises(TypeError, match="transform= by name"):
        data.MNIST(tmp_path, False, fw.flatten)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (IMAGES_FILE, b"", "is cut off"),
        (IMAGES_FILE, idx(PIXELS)[:-1], "is cut off"),
        (IMAGES_FILE, idx(PIXELS) + b"\0", "longer than it declares"),
        (IMAGES_FILE, struct.pack(">4I", 0x803, 2**31, 28, 28), "over the limit"),
        (IMAGES_FILE, struct.pack(">4I", 0x803, 0, 2**32 - 1, 2**32 - 1), "over the limit"),
        (IMAGES_FILE, b"<html>Not found</html>", "not an IDX file"),
        (IMAGES_FILE + ".gz", gzip.compress(idx(PIXELS))[:-4], "is cut off"),
        (IMAGES_FILE + ".gz", gzip.compress(idx(PIXELS))[:-8] + bytes(8), "damaged"),
        (IMAGES_FILE + ".gz", idx(PIXELS), "not gzipped"),
        (LABELS_FILE, idx(LABELS[:2]), "3 images, and 2 labels"),
        (LABELS_FILE, idx(LABELS + 1), "labels up to 10"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_idx_files_name_the_cause(name, content, message, tmp_path):
    write_mnist(tmp_path)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=message):
        data.MNIST(tmp_path, train=False)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="train-images-idx3-ubyte.gz.*download=True"):
        data.MNIST(tmp_path)


@pytest.mark.parametrize("packed", [False, True])
def test_cifar(packed, tmp_path):
    class Small(data.CIFAR10):
        file_shape = (2, 3073)

    planes, folder = np.random.randint(0, 256, (10, 3, 32, 32), np.uint8), tmp_path / "cifar-10-batches-bin"
    folder.mkdir()
    records = np.hstack([np.arange(10, dtype=np.uint8)[:, None], planes.reshape(10, -1)])
    for number, part in enumerate(np.split(records, 5), 1):
        (folder / f"data_batch_{number}.bin").write_bytes(part.tobytes())
    (folder / "test_batch.bin").write_bytes(records[0].tobytes())
    if packed:
        with tarfile.open(tmp_path / "cifar-10-binary.tar.gz", "w:gz") as archive:
            archive.add(folder, folder.name)
        folder.rename(tmp_path / "elsewhere")
    dataset = Small(tmp_path)
    [(images, labels)] = data.DataLoader(dataset, 10)
    np.testing.assert_allclose(images.numpy(), planes / 255, rtol=1e-6)
    assert labels.tolist() == list(range(10)) and dataset.data.shape == (10, 32, 32, 3)
    with pytest.raises(ValueError, match="test_batch.bin.*cut off"):
        Small(tmp_path, train=False)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A kind of MNIST that is published on a local server, in the folder `served.folder`."""
    monkeypatch.setenv("no_proxy", "*")
    write_mnist(tmp_path / "server")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "server")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        class Served(data.MNIST):
            folder, url = tmp_path / "server", f"http://127.0.0.1:{server.server_port}/"
            checksums = {path.name: hashlib.md5(path.read_bytes()).hexdigest() for path in folder.iterdir()}

        yield Served
        server.shutdown()


def test_a_download_shows_progress_and_is_repeated_only_for_a_damaged_file(served, tmp_path, capsys):
    assert served(tmp_path, False, download=True).data.tolist() == PIXELS.tolist()
    assert f"{IMAGES_FILE}.gz: 100%" in capsys.readouterr().err
    (served.folder / f"{IMAGES_FILE}.gz").unlink()
    (tmp_path / "MNIST/raw" / f"{LABELS_FILE}.gz").write_bytes(b"damaged")
    assert served(tmp_path, False, download=True).targets.tolist() == LABELS.tolist()


@pytest.mark.parametrize("fault", ["checksum", "404", "limit"])
def test_a_failed_download_leaves_no_file(fault, served, tmp_path, monkeypatch):
    source = served.folder / f"{IMAGES_FILE}.gz"
    {
        "checksum": lambda: source.write_bytes(source.read_bytes()[:-1]),
        "404": source.unlink,
        "limit": lambda: monkeypatch.setattr(downloads, "MAX_DOWNLOAD_BYTES", 10),
    }[fault]()
    with pytest.raises(OSError, match=f"Cannot download .*{fault}"):
        served(tmp_path, False, download=True)
    assert not list((tmp_path / "MNIST/raw").iterdir())


def test_a_folder_of_images_as_people_have_them(tmp_path):
    Image = pytest.importorskip("PIL.Image")
    for folder in ("chat noir/more", "Dog", ".ipynb_checkpoints", "__MACOSX", "Dog/.thumbnails"):
        (tmp_path / folder).mkdir(parents=True)
    for stray in ("labels.csv", "Dog/Thumbs.db", "Dog/._a.JPG", "Dog/.thumbnails/a.png"):
        (tmp_path / stray).write_text("not an image")
    turned = Image.Exif()
    turned[0x0112] = 6  # shown after a quarter turn clockwise
    Image.fromarray(np.array([[0, 51, 255]], np.uint8)).save(tmp_path / "Dog/a.PNG", exif=turned)
    Image.new("L", (2, 2), 51).save(tmp_path / "Dog/b.JPG")
    Image.new("RGBA", (2, 2), (0, 255, 0, 51)).save(tmp_path / "chat noir/é.png")
    Image.new("I;16", (2, 2), 51 * 257).save(tmp_path / "chat noir/more/deep.png")
    dataset = data.ImageFolder(tmp_path)
    assert dataset.class_to_idx == {"Dog": 0, "chat noir": 1} and dataset.targets == [0, 0, 1, 1]
    expected = [
        np.tile([[0], [0.2], [1]], (3, 1, 1)),
        *[np.full((3, 2, 2), 0.2)] * 2,
        np.tile([[[0.8]], [[1]], [[0.8]]], (2, 2)),
    ]
    for (image, _), pixels in zip(dataset, expected, strict=True):
        np.testing.assert_allclose(image.numpy(), pixels.astype(np.float32), atol=1e-6, strict=True)
    [(images, _)] = data.DataLoader(data.ImageFolder(tmp_path, size=(4, 6)), 4)
    assert images.shape == (4, 3, 4, 6)


def test_bad_image_folders_name_the_cause(tmp_path):
    pytest.importorskip("PIL")
    with pytest.raises(FileNotFoundError, match="no subfolders"):
        data.ImageFolder(tmp_path)
    (tmp_path / "cat").mkdir()
    with pytest.raises(FileNotFoundError, match=r"no images in \['cat'\]"):
        data.ImageFolder(tmp_path)
    (tmp_path / "cat/broken.png").write_text("not an image")
    with pytest.raises(ValueError, match="broken.png"):
        data.ImageFolder(tmp_path)[0]


def test_links_back_and_split_accents_change_no_label(tmp_path):
    Image = pytest.importorskip("PIL.Image")
    for name in ("e\u0301lan", "zebra"):
        (tmp_path / name).mkdir()
        Image.new("L", (2, 2)).save(tmp_path / name / "a.jfif", "JPEG")
        (tmp_path / name / "itself").symlink_to(".")
        (tmp_path / name / "all").symlink_to("..")
    dataset = data.ImageFolder(tmp_path)
    assert dataset.classes == ["zebra", "\xe9lan"] and dataset.targets == [0, 1]


def test_a_large_photo_is_turned_and_scaled_alike_in_a_batch_and_alone(tmp_path):
    Image = pytest.importorskip("PIL.Image")
    (tmp_path / "a").mkdir()
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.linear_gradient("L").resize((512, 256)).save(tmp_path / "a/photo.jpg", exif=turned, quality=95)
    dataset = data.ImageFolder(tmp_path, size=(32, 16))
    [(images, labels)] = data.DataLoader(dataset)
    np.testing.assert_allclose(images[0].numpy(), np.tile(np.arange(15.5, 0, -1) / 16, (3, 32, 1)), atol=0.01)
    assert fw.equal(images[0], dataset[0][0]) and labels.tolist() == [0]


@pytest.mark.parametrize(("mode", "kind"), [("F", "TIFF"), ("I", "TIFF"), ("L", "EPS")])
def test_images_that_would_be_misread_or_run_a_program_are_refused(mode, kind, tmp_path):
    Image = pytest.importorskip("PIL.Image")
    (tmp_path / "a").mkdir()
    Image.new(mode, (2, 2), 1).save(tmp_path / "a/scan.tif", kind)
    with pytest.raises(ValueError, match="scan.tif.*(no fixed white|cannot identify)"):
        data.ImageFolder(tmp_path)[0]
