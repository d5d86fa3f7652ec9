"""From an algorithm to the LLVM source of `void Kernel(args, first_item, end_item)`."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

from framework.dtypes import int64
from framework.kernels.algorithm import Algorithm, IndexMap, Size, Sizes
from framework.kernels.builder import Value
from framework.kernels.cpu.contraction import Contraction, plan_contraction
from framework.kernels.cpu.loops import Loops, plan_loops
from framework.kernels.cpu.nest import Nest
from framework.kernels.cpu.target import Target
from framework.kernels.llvm import POINTER, LLVMBuilder


class CPUKernel(NamedTuple):
    """All that decides a kernel's source. Its argument block holds pointers, then `ahead` addresses, then sizes."""

    algorithm: Algorithm
    schedule: Loops | Contraction
    ahead: tuple[int, ...]  # for each stretch of memory that later kernels need: the cache lines to fetch in each tile

    def render(self, symbol: str) -> str:
        builder = LLVMBuilder()
        block, names = Value(builder, "%args", POINTER), self.algorithm.pointer_names()
        pointers = [Value(builder, "%" + name, POINTER) for name in names]
        for position, pointer in enumerate(pointers):
            builder.line(f"{pointer.text} = load ptr, ptr {builder.address(block, int64, [position]).text}")

        def bind(sizes: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(
                builder.load(
                    builder.address(block, int64, [len(names) + len(self.ahead) + size.position]), int64, pure=True
                )
                if isinstance(size, Size)
                else size
                for size in sizes
            )

        maps = tuple(
            IndexMap(found.pointer, bind((found.offset,))[0], bind(found.strides)) for found in self.algorithm.maps
        )
        nest = Nest(builder, self.algorithm._replace(extents=bind(self.algorithm.extents), maps=maps), pointers)
        for position, lines in enumerate(bind(self.ahead), len(names)):
            start = builder.emit(f"load ptr, ptr {builder.address(block, int64, [position]).text}", POINTER)
            nest.ahead.append((builder.variable(start), lines))
        schedule = self.schedule._replace(blocks=bind(self.schedule.blocks))
        with builder.loop(Value(builder, "%first", int64), Value(builder, "%end", int64)) as item:
            nest.enter_item(item, schedule.order, schedule.blocks)
            schedule.write(nest)
        return builder.function(f"@{symbol}(ptr %args, i64 %first, i64 %end)")


class Scheduled(NamedTuple):
    kernel: CPUKernel
    sizes: list[int]
    items: int


def schedule(algorithm: Algorithm, target: Target, fixed: bool, ahead: tuple[int, ...] = ()) -> Scheduled:
    """Choose how to walk through `algorithm`. Unless `fixed`, the kernel serves other shapes too.

    A contraction leaves the memory bus idle, so it can fetch stretches of `ahead` bytes for the kernels after it.
    """
    plan = (plan_contraction if algorithm.kind == "contract" else plan_loops)(algorithm, target, fixed)
    items = prod(-(-algorithm.extents[axis] // plan.blocks[axis]) for axis in plan.order)
    sizes = Sizes(fixed)
    lines = plan.lines_per_tile(algorithm, ahead) if isinstance(plan, Contraction) else ()
    kernel = CPUKernel(
        sizes.lift_algorithm(algorithm), plan._replace(blocks=sizes.lift(plan.blocks)), sizes.lift(lines)
    )
    return Scheduled(kernel, sizes.values, items)
