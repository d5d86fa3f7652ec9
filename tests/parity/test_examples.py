"""The examples' models, small and random, give PyTorch's results on the same weights."""

import numpy as np
import pytest
import torch

import framework as fw
from benchmarks.generation import first_logits
from benchmarks.time_to_accuracy import augment_in_torch
from benchmarks.under_torch import load_example


def twins(name, make):
    """The example and its model, under fusegrad and under PyTorch."""
    for package in ("matplotlib", "PIL", "tokenizers"):
        pytest.importorskip(package)
    examples = load_example(name, torch=False), load_example(name, torch=True)
    ours, theirs = map(make, examples)
    theirs.load_state_dict({key: torch.tensor(value.numpy()) for key, value in ours.state_dict().items()})
    return zip(examples, (ours, theirs), strict=True)


def test_resnet():
    images = np.random.rand(2, 3, 40, 40).astype(np.float32)
    pairs = twins("finetune_resnet", lambda example: example.ResNet18(width=4, classes=5).eval())
    ours, theirs = (model(example.fw.tensor(images)).detach().numpy() for example, model in pairs)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_gpt2():
    pairs = twins("gpt2", lambda example: example.GPT2(example.TINY | {"vocab_size": 4000}))
    np.testing.assert_allclose(*(first_logits(example, model, "cpu") for example, model in pairs), atol=1e-4)


def test_the_benchmarks_augmentation_makes_the_same_images_as_the_examples():
    images = np.arange(1, 17, dtype=np.float32).reshape(1, 1, 4, 4).repeat(500, 0)
    ours = fw.data.RandomHorizontalFlip()(fw.data.RandomCrop(4, padding=1)(fw.tensor(images)))
    theirs = augment_in_torch(1, torch.tensor(images))
    np.testing.assert_array_equal(np.unique(ours.numpy(), axis=0), np.unique(theirs.numpy(), axis=0))
