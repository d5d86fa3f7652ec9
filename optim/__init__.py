"""Optimizers and learning-rate schedules, under the names of torch.optim."""

from optim import lr_scheduler, swa_utils
from optim.first_order import SGD, Adadelta, Adagrad, Adam, Adamax, AdamW, RMSprop
from optim.lbfgs import LBFGS
from optim.optimizer import Optimizer

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Optimizer",
    "RMSprop",
    "lr_scheduler",
    "swa_utils",
]
