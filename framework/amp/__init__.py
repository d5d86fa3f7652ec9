"""Mixed precision: `autocast` chooses the type of each call, and `GradScaler` keeps float16 gradients in range."""

from framework.amp.casting import autocast, get_autocast_dtype, is_autocast_enabled
from framework.amp.scaling import GradScaler

__all__ = ["GradScaler", "autocast", "get_autocast_dtype", "is_autocast_enabled"]
