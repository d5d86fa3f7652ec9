"""Random numbers. A generator's whole state is one tensor, so that a compiled step draws new numbers on every call."""

from __future__ import annotations

import math
import operator
import os
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from framework import dtypes
from framework import math as M
from framework.devices import Blob, Device, Layout
from framework.dtypes import DType
from framework.math.blobs import BlobFunction
from framework.math.records import Primitive
from framework.tensors.arguments import DeviceLike, Ints, Value, device_of, new_shape
from framework.tensors.conversion import cast, checked_number
from framework.tensors.creation import Options, like, make, options_like
from framework.tensors.fusing import fused
from framework.tensors.in_place import copy_
from framework.tensors.sorting import searchsorted, topk
from framework.tensors.type_info import finfo, iinfo
from framework.tensors.views import broadcast_shapes

if TYPE_CHECKING:
    from framework.tensors.tensor import Tensor

__all__ = [
    "Generator", "bernoulli", "get_rng_state", "initial_seed", "manual_seed", "multinomial", "normal", "rand",
    "rand_like", "randint", "randint_like", "randn", "randn_like", "randperm", "seed", "set_rng_state",
]  # fmt: skip

_STATE_BYTES = 16
_MOST_SORTED = 4096  # a longer permutation is shuffled on the host, which is quicker than sorting random keys


def _fresh_seed() -> int:
    return int.from_bytes(os.urandom(8), "little")


def _start(seed: int) -> np.ndarray:
    """The state [seed, offset] at the start of a seed's stream."""
    seed = operator.index(seed)
    if not -(2**63) <= seed < 2**64:
        raise ValueError(f"a seed must fit in 64 bits, got {seed}")
    return np.array([seed % 2**64, 0], np.uint64).view(np.int64)


class Generator:
    """A stream of random numbers on one device. One seed gives the same numbers on every device."""

    def __init__(self, device: DeviceLike = "cpu") -> None:
        self.device = device_of(device)
        self.state: Tensor = M.upload(_start(0), self.device)

    def get_state(self) -> Tensor:
        """A copy of the state, as bytes on the CPU."""
        return M.upload(np.array(M.download(self.state)).view(np.uint8), Device("cpu"))

    def initial_seed(self) -> int:
        """The seed that the stream started from."""
        return int(M.download(self.state)[0]) % 2**64

    def manual_seed(self, seed: int) -> Generator:
        """Restart the stream from a seed."""
        M.assign(self.state, M.upload(_start(seed), self.device))
        return self

    def seed(self) -> int:
        """Restart the stream from an unpredictable seed, and return that."""
        return self.manual_seed(_fresh_seed()).initial_seed()

    def set_state(self, new_state: Tensor) -> Generator:
        """Go back to a state from `get_state`."""
        if getattr(new_state, "dtype", None) is not dtypes.uint8 or new_state.shape != (_STATE_BYTES,):
            raise RuntimeError(f"a random state is the {_STATE_BYTES} bytes that get_state returned, got {new_state!r}")
        M.assign(self.state, M.upload(np.array(M.download(new_state)).view(np.int64), self.device))
        return self


_defaults: dict[Device, Generator] = {}
_default_seed = _fresh_seed()  # for the devices that have not drawn a number yet


def default_generator(device: Device) -> Generator:
    """The generator that serves a device when a call names none."""
    device = device.ctx.device
    if device not in _defaults:
        generator = Generator(device)
        generator.state = M.upload(_start(_default_seed), device)  # not a write, which a failed step would undo
        _defaults[device], device.ctx.random_state = generator, generator.state  # Blob-level calls draw from it too
    return _defaults[device]


BlobFunction.start_stream = default_generator


def state_for(generator: Generator | None, device: Device) -> Tensor:
    """The state that a random math function on `device` takes and advances."""
    if generator is None:
        return (_defaults.get(device) or default_generator(device)).state
    if generator.device.ctx is not device.ctx:
        raise RuntimeError(f"a generator on {generator.device} cannot draw on {device}; use Generator('{device}')")
    return generator.state


def manual_seed(seed: int) -> Generator:
    """Restart the default generators of all devices from a seed, and return the CPU's."""
    global _default_seed
    default_generator(Device("cpu"))
    for generator in _defaults.values():
        generator.manual_seed(int(seed))
    _default_seed = int(seed)
    return default_generator(Device("cpu"))


def seed() -> int:
    """Restart the default generators from an unpredictable seed, and return that."""
    return manual_seed(_fresh_seed()).initial_seed()


def initial_seed() -> int:
    """The seed of the CPU's default generator."""
    return default_generator(Device("cpu")).initial_seed()


def get_rng_state(device: DeviceLike = "cpu") -> Tensor:
    """The state of a device's default generator."""
    return default_generator(device_of(device)).get_state()


def set_rng_state(new_state: Tensor, device: DeviceLike = "cpu") -> None:
    """Put a device's default generator back to a state from `get_rng_state`."""
    default_generator(device_of(device)).set_state(new_state)


def _require(valid: Any, message: str) -> None:
    """Refuse an argument unless `valid`, a bool or a tensor of them, holds throughout. Reads nothing on the host."""
    if isinstance(valid, M.Operand):
        M.check_range(cast(valid, dtypes.int64), 1, 2, RuntimeError, message)  # type: ignore[arg-type]
    elif not valid:
        raise RuntimeError(message)


def _require_integers(dtype: DType, low: int, high: int) -> None:
    """Refuse a type in which some integers in [low, high) would wrap around or be rounded."""
    if dtype is dtypes.int64 and -(2**63) <= low and high <= 2**63:
        return
    if dtype.is_floating_point:
        least, most = -2 / finfo(dtype).eps, 2 / finfo(dtype).eps
    else:
        least, most = (0, 1) if dtype is dtypes.bool_ else ((limits := iinfo(dtype)).min, limits.max)
    _require(least <= low and high - 1 <= most, f"{dtype.name} cannot hold all integers in [{low}, {high})")


def _draw(
    function: Any, first: Value, second: Value, shape: Any, generator: Generator | None, options: Options
) -> Tensor:
    def build(dtype: DType, device: Device) -> Tensor:
        _require(dtype.is_floating_point, f"this distribution needs a floating-point type, got {dtype.name}")
        return function(state_for(generator, device), first, second, tuple(shape), dtype)

    return make(build, **options)


@fused
def _flip_coins(state: Tensor, chance: Tensor, *, shape: tuple[int, ...], dtype: DType) -> Tensor:
    _require((chance >= 0) & (chance <= 1), "bernoulli needs chances from 0 to 1")
    return M.Bernoulli(state, chance, shape, dtype)


@fused
def _draw_integers(state: Tensor, low: Tensor, count: Tensor, *, shape: tuple[int, ...], dtype: DType) -> Tensor:
    return cast(M.RandomBits(state, shape) % count + low, dtype)


@fused
def _draw_categories(state: Tensor, weights: Tensor, *, count: int, replacement: bool) -> Tensor:
    weights = cast(weights, dtypes.arithmetic_type(weights.dtype))
    total = weights.sum(-1)
    valid = (weights.amin(-1) >= 0) & (total > 0) & (total < math.inf)
    _require(valid, "multinomial needs finite weights that are not negative, and not all zero in a row")
    if replacement:
        edges = weights.cumsum(-1)
        shares = 1 - M.Uniform(state, 0.0, 1.0, (*total.shape, count), weights.dtype)  # never 0
        return searchsorted(edges, shares * edges[..., -1:])
    # Each category waits an exponential time at the rate of its weight, and they are drawn in order of arrival.
    waits = -M.Log(M.Uniform(state, 0.0, 1.0, tuple(weights.shape), weights.dtype))
    return topk(M.Where(weights > 0, weights / waits, -1), count).indices


def _shuffled_layout(key: Layout, *, count: int) -> Layout:
    return Layout(key.ctx, dtypes.int64, (count,))


_Shuffled = Primitive(_shuffled_layout, "Shuffled")


@_Shuffled.lowers
def _lower_shuffled(graph: Any, call: Any, key: Any) -> Any:
    """A host step. NumPy promises that RandomState's numbers never change, unlike Generator's."""
    ctx, (count,) = call.ctx, call.attributes

    def shuffle(key: Blob, order: Blob) -> None:
        numbers = np.random.RandomState(np.random.PCG64(ctx.read(key).tolist())).permutation(count)
        ctx.write(order.storage, numbers, order.offset * numbers.itemsize)

    result = graph.new(dtypes.int64, (count,))
    graph.host(shuffle, [key], [result])
    return result


def bernoulli(input: Tensor, p: Value | None = None, *, generator: Generator | None = None) -> Tensor:
    """Ones with chance `p`, or with the chance in each element of `input`, and otherwise zeros."""
    chance = input if p is None else p
    chance = M.detach(chance) if isinstance(chance, M.Operand) else chance
    return _flip_coins(state_for(generator, input.device), chance, shape=input.blob.layout.shape, dtype=input.dtype)


def bernoulli_(input: Tensor, p: Value = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with ones with chance `p`, and otherwise zeros."""
    return copy_(input, bernoulli(input, p, generator=generator))


def exponential_(input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with waiting times between events of rate `lambd`."""
    _require(lambd > 0, f"exponential_ needs a positive rate, got {lambd}")
    uniform = _draw(M.Uniform, 0.0, 1.0, input.shape, generator, options_like(input, {}))
    return copy_(input, M.Log1p(-uniform) / -lambd)


def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Draw indices into each row, with chances in proportion to its weights."""
    if input.ndim not in (1, 2) or not input.dtype.is_floating_point or not input.shape[-1]:
        raise RuntimeError(f"multinomial takes rows of float weights, got {input.dtype.name} {tuple(input.shape)}")
    if num_samples < 1 or (num_samples > input.shape[-1] and not replacement):
        raise RuntimeError(f"cannot draw {num_samples} of {input.shape[-1]} categories with {replacement=}")
    state = state_for(generator, input.device)
    return _draw_categories(state, M.detach(input), count=operator.index(num_samples), replacement=bool(replacement))


def normal(
    mean: Value = 0.0,
    std: Value = 1.0,
    size: Ints | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Normal numbers, in the given size or in that of the tensors `mean` and `std`. No gradient reaches those."""
    _require(std >= 0, "normal needs a standard deviation that is not negative")
    tensors: list[Any] = [each for each in (mean, std) if isinstance(each, M.Operand)]
    if bool(tensors) == (size is not None):
        raise TypeError("normal takes either a size, or a tensor as its mean or std")
    if not tensors:
        return _draw(M.Gaussian, mean, std, new_shape((size,)), generator, options)
    shape = broadcast_shapes(*(each.shape for each in tensors))
    noise = _draw(M.Gaussian, 0.0, 1.0, shape, generator, options_like(tensors[0], options))
    return M.detach(noise * std + mean)


def normal_(input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with normal numbers."""
    return copy_(input, normal(float(mean), float(std), input.shape, generator=generator, **options_like(input, {})))


def rand(
    *sizes: Ints, size: Ints | None = None, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Uniform numbers in [0, 1)."""
    return _draw(M.Uniform, 0.0, 1.0, new_shape(sizes, size), generator, options)


def randint(
    low: Any = 0, high: Any = None, size: Any = None, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Uniform integers in [low, high). `randint(high, size)` starts at 0."""
    if high is None:
        low, high = 0, low
    elif size is None:
        low, high, size = 0, low, high
    if not isinstance(size, (tuple, list)):
        raise TypeError(f"randint takes its size as a tuple, such as randint(0, 10, (3,)); got {size!r}")
    low, high, shape = operator.index(low), operator.index(high), new_shape((size,))
    _require(0 < high - low < 2**63, f"randint needs low below high, by less than 2**63; got {low} and {high}")

    def build(dtype: DType, device: Device) -> Tensor:
        if not dtype.is_floating_point:
            _require_integers(dtype, low, high)
        return _draw_integers(state_for(generator, device), low, high - low, shape=shape, dtype=dtype)

    return make(build, dtypes.int64, **options)


def randint_like(input: Tensor, low: int = 0, high: int | None = None, **options: Any) -> Tensor:
    """`randint` with the shape, element type and device of `input`."""
    return randint(low, high, input.shape, **options_like(input, options))  # type: ignore[arg-type]


def randn(
    *sizes: Ints, size: Ints | None = None, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Standard normal numbers."""
    return _draw(M.Gaussian, 0.0, 1.0, new_shape(sizes, size), generator, options)


def random_(input: Tensor, low: int, to: int | None = None, *, generator: Generator | None = None) -> Tensor:
    """Fill with uniform integers in [low, to), or, given one bound, from 0 to below that."""
    return copy_(input, randint_like(input, low, to, generator=generator))


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """The integers from 0 to n - 1 in random order."""

    def build(dtype: DType, device: Device) -> Tensor:
        _require_integers(dtype, 0, n)
        state, (count,) = state_for(generator, device), new_shape((n,))
        if count > _MOST_SORTED:
            return cast(_Shuffled(M.RandomBits(state, (4,)), count), dtype)
        return cast(M.ArgSort(M.RandomBits(state, (count,)), 0, False), dtype)

    return make(build, dtypes.int64, **options)


def uniform_(input: Tensor, low: float = 0.0, to: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with uniform numbers in [low, to)."""
    _require(0 <= to - low < math.inf, f"uniform_ needs finite bounds in order, got {low} and {to}")
    low, to = (checked_number(float(bound), input.dtype) for bound in (low, to))
    return copy_(input, _draw(M.Uniform, low, to, input.shape, generator, options_like(input, {})))


rand_like = like(rand)
randn_like = like(randn)
