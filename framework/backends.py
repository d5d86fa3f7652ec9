"""The switches that training scripts set: those of `torch.backends`, and two of `torch` itself.

They are speed hints, or ask for the determinism that always holds here, so setting one changes nothing.
"""

from types import SimpleNamespace

cuda = SimpleNamespace(matmul=SimpleNamespace(allow_tf32=False))
cudnn = SimpleNamespace(
    allow_tf32=False, benchmark=False, deterministic=True, enabled=False, is_available=lambda: False
)
mps = SimpleNamespace(is_available=lambda: False, is_built=lambda: False)


def set_float32_matmul_precision(precision: str) -> None:
    """Allow coarser float32 products. They keep their full precision, which every level allows."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(f"precision must be 'highest', 'high' or 'medium', got {precision!r}")


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Ask for results that repeat from run to run, as they always do."""
