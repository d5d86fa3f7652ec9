"""The processor that kernels are built for."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache

from framework.dtypes import DType, arithmetic_type


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int  # vector registers

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86")

    def lanes(self, dtype: DType) -> int:
        """Elements to a vector. Narrow types follow float32, with which they mostly mix."""
        return self.vector_bytes // max(4, arithmetic_type(dtype).itemsize)


@cache
def host_target() -> Target:
    """This machine's processor. FUSEGRAD_VECTOR_BITS (128 or 256) asks for narrower vectors than it has."""
    import llvmlite.binding as llvm

    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    bits = 512 if features.get("avx512vl") else 256 if features.get("avx2") else 128
    asked = os.environ.get("FUSEGRAD_VECTOR_BITS") or "512"
    if asked not in ("128", "256", "512"):
        raise ValueError(f"FUSEGRAD_VECTOR_BITS must be 128, 256 or 512, got {asked!r}")
    cpu = llvm.get_host_cpu_name()
    if int(asked) < bits:
        bits, cpu = int(asked), "haswell"
        features.update({name: False for name in features if name.startswith(("avx512", "avx10", "amx", "evex"))})
    x86_before_avx512 = triple.startswith("x86") and bits < 512
    return Target(triple, cpu, features.flatten(), bits // 8, 16 if x86_before_avx512 else 32)
