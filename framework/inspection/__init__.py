"""Tools that show what a model and its training do."""

from framework.inspection.layer_table import summary
from framework.inspection.pictures import draw
from framework.inspection.profiler import profile
from framework.inspection.tensorboard import adapt_tensorboardx

__all__ = ["draw", "profile", "summary"]

adapt_tensorboardx()
