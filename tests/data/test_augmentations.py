"""Augmentations draw for each image apart, and give the same batch compiled as eager."""

import numpy as np
import pytest

import framework as fw
from framework import data

IMAGE = np.arange(1, 25, dtype=np.float32).reshape(2, 3, 4)


def copies(count):
    return fw.tensor(np.tile(IMAGE, (count, 1, 1, 1)))


def test_crops_are_all_the_windows_of_the_padded_image():
    padded = np.pad(IMAGE, ((0, 0), (1, 1), (2, 2)), constant_values=-1)
    windows = {padded[:, top : top + 3, left : left + 5].tobytes() for top in range(3) for left in range(4)}
    crops = data.RandomCrop((3, 5), padding=(2, 1), fill=-1)(copies(200)).numpy()
    assert {crop.tobytes() for crop in crops} == windows


def test_one_image_of_bytes_is_cropped_and_flipped():
    result = data.Compose([data.RandomCrop((3, 4)), data.RandomHorizontalFlip(1)])(fw.tensor(IMAGE.astype(np.uint8)))
    assert result.dtype == fw.uint8 and result.tolist() == IMAGE[..., ::-1].tolist()


def test_flips_come_at_their_rate():
    images = data.RandomHorizontalFlip(0.25)(copies(1000)).tolist()
    flipped = images.count(IMAGE[..., ::-1].tolist())
    assert flipped == pytest.approx(250, abs=55) and images.count(IMAGE.tolist()) == 1000 - flipped


def test_normalize():
    result = data.Normalize((1, 2), 4)(copies(1))
    np.testing.assert_array_equal(result[0].numpy(), (IMAGE - [[[1]], [[2]]]) / 4)


def test_compiled_equals_eager():
    augment, runs = data.Compose([data.RandomCrop(3, 1), data.RandomHorizontalFlip(), data.Normalize(2, 4)]), []
    for function in (fw.compile(augment), augment):
        fw.manual_seed(1)
        runs.append([function(copies(8)).tolist() for _ in range(3)])
    assert runs[0] == runs[1] and runs[0][1] != runs[0][2]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: data.RandomCrop(4)(copies(1)), "Cannot crop"),
        (lambda: data.RandomCrop(4, (1, 2, 3, 4)), "one integer or two"),
        (lambda: data.RandomHorizontalFlip(2), "between 0 and 1"),
        (lambda: data.RandomHorizontalFlip()(fw.ones(3, 4)), "C, H, W"),
        (lambda: data.Normalize(0, (1, 0)), "must not be 0"),
        (lambda: data.Normalize((0, 0, 0), 1)(copies(1)), "3 channels"),
        (lambda: data.Normalize(0, 1)(copies(1).long()), "got int64"),
    ],
)
def test_bad_arguments_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()
