"""Data sets, samplers and the loader, under the names of torch.utils.data; image data sets and augmentations."""

from framework.data.augmentations import Compose, Normalize, RandomCrop, RandomHorizontalFlip
from framework.data.collate import default_collate, default_convert
from framework.data.datasets import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    random_split,
)
from framework.data.images import ImageFolder
from framework.data.loader import DataLoader
from framework.data.published import CIFAR10, MNIST, FashionMNIST
from framework.data.samplers import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from framework.data.workers import get_worker_info

__all__ = [
    "CIFAR10", "MNIST", "BatchSampler", "ChainDataset", "Compose", "ConcatDataset", "DataLoader", "Dataset",
    "DistributedSampler", "FashionMNIST", "ImageFolder", "IterableDataset", "Normalize", "RandomCrop",
    "RandomHorizontalFlip", "RandomSampler", "Sampler", "SequentialSampler", "Subset", "SubsetRandomSampler",
    "TensorDataset", "WeightedRandomSampler", "default_collate", "default_convert", "get_worker_info", "random_split",
]  # fmt: skip
