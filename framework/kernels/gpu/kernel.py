"""From an algorithm to the C source of a GPU kernel."""

from __future__ import annotations

from math import prod
from typing import Any, NamedTuple

from framework.dtypes import DType, bool_, float32, float64, int32, int64
from framework.kernels.algorithm import Algorithm, IndexMap, Size, Sizes
from framework.kernels.builder import Value
from framework.kernels.c import Array, CBuilder, Dialect, in_memory, indented, type_name
from framework.kernels.gpu.contraction import Tiles, plan_tiles
from framework.kernels.gpu.grid import Grid, Limits
from framework.kernels.gpu.rows import Rows, plan_rows

_NUMBERS = {float64: "f64_from_bits({})", float32: "f32_from_bits((i32){})", int64: "{}", bool_: "(u8){}"}


class GPUKernel(NamedTuple):
    """All that decides a kernel's source.

    What changes between launches comes in 64-bit words: one for each pointer, then the guard's, then the sizes.
    A pointer's word is its address, or for those in `numbers` the value itself. The words are an argument, or if
    `tabled` lie in device memory. A `guarded` kernel does nothing unless the int64 at its guard is zero.
    Where each address needs a buffer argument, the `pooled` pointers share one.
    """

    algorithm: Algorithm
    schedule: Rows | Tiles
    index_type: DType
    numbers: frozenset[int]
    guarded: bool
    words: int
    tabled: bool
    pooled: frozenset[int]

    @property
    def addressed(self) -> list[int]:
        """The words that are addresses which the kernel uses."""
        algorithm = self.algorithm
        used = (algorithm.loaded | algorithm.written) - self.numbers
        count = len(algorithm.dtypes)
        return [pointer for pointer in range(count) if pointer in used] + [count] * self.guarded

    @property
    def buffers(self) -> list[int]:
        """Those of the addresses that bring a buffer argument."""
        sharing = [pointer for pointer in self.addressed if pointer in self.pooled][1:]
        return [pointer for pointer in self.addressed if pointer not in sharing]

    def render(self, symbol: str, dialect: Dialect) -> str:
        builder, algorithm, written = CBuilder(self.index_type), self.algorithm, self.algorithm.written
        names, dtypes = [*algorithm.pointer_names(), "guardPtr"], [*algorithm.dtypes, int64]
        word = "table[start + {}]" if self.tabled else "words.at[{}]"
        operands: list[Any] = [Array(builder, *each) for each in zip(names, dtypes, strict=True)]
        parameters, opening, buffers = [], [], self.buffers
        for pointer in self.addressed:
            name, const = names[pointer], "const " * (pointer not in written)
            kind, address = f"GLOBAL {const}{type_name(in_memory(dtypes[pointer]))}*", word.format(pointer)
            if dialect.buffers:
                buffer, access = ("pool", "") if pointer in self.pooled else (f"{name}Buffer", const)
                parameters += [f"GLOBAL {access}u8* RESTRICT {buffer}"] * (pointer in buffers)
                address = f"{buffer} + {address}"
            opening.append(f"{kind} RESTRICT {name} = ({kind})({address});")
        opening += ["if (*guardPtr) return;"] * self.guarded
        for pointer in sorted(self.numbers):
            operands[pointer] = builder.emit(_NUMBERS[dtypes[pointer]].format(word.format(pointer)), dtypes[pointer])

        def bind(number: Any) -> Value | int:
            if not isinstance(number, Size):
                return int(number)
            return builder.emit(word.format(len(algorithm.dtypes) + self.guarded + number.position), self.index_type)

        bound: Any = [IndexMap(pointer, bind(at), tuple(map(bind, strides))) for pointer, at, strides in algorithm.maps]  # type: ignore[arg-type]
        extents: Any = tuple(map(bind, algorithm.extents))
        self.schedule.write(Grid(builder, algorithm._replace(extents=extents, maps=tuple(bound)), operands))
        parameters.append("GLOBAL const i64* RESTRICT table, i64 start" if self.tabled else f"{symbol}_Words words")
        return "\n".join(
            [
                f"typedef struct {{ i64 at[{self.words}]; }} {symbol}_Words;",
                f"KERNEL({self.schedule.threads}) {symbol}({', '.join(parameters)}) {{",
                *indented(opening + builder.scopes[0].lines),
                "}\n",
            ]
        )


def _index_type(algorithm: Algorithm) -> DType:
    """GPUs divide and multiply 64-bit integers slowly, so those are kept for the kernels that need them."""
    extents, kept = algorithm.extents, algorithm.kept
    reaches = [
        abs(offset) + sum(abs(stride) * extent for stride, extent in zip(strides, extents, strict=True))
        for _, offset, strides in algorithm.maps
    ]
    return int32 if max(prod(extents[:kept]), prod(extents[kept:]), *reaches) < 2**31 - 2**16 else int64


def schedule(
    algorithm: Algorithm,
    limits: Limits,
    fixed: bool,
    numbers: frozenset[int],
    temporaries: frozenset[int],
    guarded: bool,
) -> tuple[GPUKernel, list[int], int]:
    """The kernel, its sizes, and how many work-groups to launch. Unless `fixed`, it serves other shapes too."""
    plan = plan_tiles(algorithm, limits, fixed) if algorithm.kind == "contract" else plan_rows(algorithm, limits)
    sizes = Sizes(fixed)
    lifted, pointers = sizes.lift_algorithm(algorithm), len(algorithm.dtypes) + guarded
    words = pointers + len(sizes.values)
    tabled = 8 * (words + pointers) > limits.argument_bytes
    pooled = temporaries if tabled else frozenset()  # they all lie in the arena
    kernel = GPUKernel(lifted, plan, _index_type(algorithm), numbers, guarded, words, tabled, pooled)
    return kernel, sizes.values, plan.groups(algorithm)
