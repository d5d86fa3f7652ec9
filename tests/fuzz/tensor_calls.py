"""Random calls of the public tensor functions, as lines of Python that run under fusegrad and PyTorch alike.

A template names the tensors x, y and z (alike), v (a vector), w (a matrix), s (0-d), m (a mask), i (indices of x's
rank) and j (a vector of indices), and has holes in braces. Most of what is drawn fits x; some is wrong or extreme.
"""

import copy
import pickle
import re
from dataclasses import dataclass
from math import prod
from random import Random

import numpy as np
from hypothesis import note, settings
from hypothesis import strategies as st

FLOATS = ["float32", "float64", "float16", "bfloat16"]
DTYPES = ["float32"] * 6 + ["int64", "bool", "uint8", "int8", "int16", "int32", *FLOATS]
EXTENTS = [1, 1, 2, 2, 3, 3, 3, 4, 5, 17]
ODD_SHAPES = [(0,), (2, 0), (0, 3, 2), (1,) * 9, (2, 1, 2, 1, 2, 1, 2), (40_001,), (3, 9001), (4099, 5)]
LAYOUTS = ["dense", "dense", "reversed", "stepped", "offset", "expanded"]
WILD = ["2**40", "2**62", "2**63", "-2**63", "-2**70", "-1", "0", "1.5", "nan", "None", "'1'", "[]"]
CLEAR = (RuntimeError, ValueError, TypeError, IndexError, OverflowError, MemoryError)
MOST_COMPARED = 1 << 22  # elements; of a larger view only the shape is compared

UNARY = """abs acos acosh asin asinh atan atanh bitwise_not ceil cos cosh erf exp exp2 expm1 floor frac log log10 log1p
log2 logical_not logit nan_to_num neg reciprocal relu round rsqrt sigmoid sign sin sinh sqrt square tan tanh trunc"""
BINARY = """add atan2 bitwise_and bitwise_or bitwise_xor div eq floor_divide fmod ge gt le logical_and logical_or
logical_xor lt mul ne pow remainder sub"""
OPERATORS = "+ - * / // % ** & | ^ << >>"
TEMPLATES = {
    "pointwise": """
        fw.{unary}(x) | x.{unary}_() | fw.{binary}(x, y) | x.{binary}_(y) | x.{binary}({number})
        x {operator} y | x {operator} {number} | {number} {operator} x | x {operator}= y; x | x {operator}= {number}; x
        fw.deg2rad(x), fw.rad2deg(x) | x.isnan(), x.isinf(), x.isfinite(), fw.isposinf(x), fw.isneginf(x)
        x.maximum(y), x.minimum(y) | x.max(y), x.min(y) | fw.hypot(x, y) | x.logaddexp(y) | x.xlogy(y) | -x | ~x
        fw.bitwise_left_shift(x, y), fw.bitwise_right_shift(x, y) | x.div{_}(y, rounding_mode={rounding})
        x.add{_}(y, alpha={number}) | x.sub{_}(y, alpha={number}) | x.addcmul{_}(y, z, value={number})
        x.addcdiv{_}(y, z, value={number}) | x.lerp{_}(y, {number}) | x.lerp{_}(y, z) | x.clamp{_}({number}, {number})
        x.clamp{_}(y, z) | x.clamp_min{_}({number}) | x.clamp_max{_}(y) | x.round{_}(decimals={offset})
        x.logit{_}(0.25) | x.nan_to_num{_}({number}, {number}, {number}) | x.isclose(y, 0.5, 0.25, {flag})
        x.allclose(y, 0.5, 0.25), x.equal(y) | fw.where(m, x, y) | x.where(m, {number}) | fw.mul(y, y, out=x)
    """,
    "reductions": """
        x.sum({dims}, {flag}) | x.sum() | x.sum({dim}, dtype={dtype}) | x.mean({dims}, {flag}) | x.mean()
        x.prod({dim}, {flag}) | x.prod() | x.amax({dims}, {flag}) | x.amin({dims}) | x.max({dim}, {flag}) | x.min({dim})
        x.max(), x.min() | x.argmax({dim}, {flag}) | x.argmin({dim}) | x.argmax(), x.argmin() | x.all({dims}, {flag})
        x.any({dims}) | x.any(), x.all() | x.count_nonzero({dims}) | x.cumsum{_}({dim}) | x.cumprod{_}({dim})
        x.softmax({dim}) | x.log_softmax({dim}) | x.logsumexp({dims}, {flag}) | x.nansum({dims}) | x.nanmean({dims})
        x.norm({order}, {dims}, {flag}) | x.var({dims}, correction={flag} * 2) | x.std({dims}, {flag}, {flag})
        fw.var_mean(x, {dims}) | fw.std_mean(x) | fw.linalg.vector_norm(x, {order}, {dims})
        fw.linalg.norm(x, 1, {dims}) | fw.linalg.matrix_norm(x, -inf, ({dim}, {dim}), {flag}) | x.trace()
    """,
    "sorting": """
        x.sort(dim={dim}, descending={flag}, stable=True) | x.argsort(dim={dim}, descending={flag}, stable=True)
        x.topk({count}, {dim}, {flag}).values | x.kthvalue({count}, {dim}, {flag}).values | x.median()
        x.median({dim}, {flag})[0] | x.quantile({fraction}, {dim}, {flag}, interpolation={interpolation})
        x.quantile({fraction}) | x.unique(return_inverse={flag}, return_counts={flag}) | j.bincount(v)
        x.nan_to_num().unique(dim={dim}, return_inverse={flag}, return_counts={flag}) | j.bincount(minlength={count})
        fw.searchsorted(x.sort().values, y, right={flag}) | fw.bucketize(x, v.sort().values, right={flag})
    """,
    "products": """
        x @ w | x.matmul(v)
        x @ y.mT | v @ x.mT | x.mm(w) | x.mv(v) | x.bmm(y.mT) | v.dot(v) | v.outer(x.flatten()[:9])
        s.addmm(x, w, beta={number}, alpha={number}) | (x @ w).addmm_(x, w) | s.baddbmm(x, y.mT, beta={number})
        fw.tensordot(x, w, {count}) | fw.tensordot(x, y, ([{dim}], [{dim}])) | fw.cdist(x, y, {order})
        fw.einsum({equation}, x, y) | fw.einsum('...i,ij->j...', x, w) | fw.einsum('...ii->i', x)
    """,
    "views": """
        x.view({reshape}) | x.reshape({reshape}) | x.view_as(y) | x.reshape_as(y) | x.flatten({dim}, {dim}) | x.ravel()
        x.unflatten({dim}, ({count}, -1)) | x.permute({permutation}) | x.transpose{_}({dim}, {dim}) | x.t{_}() | x.mT
        x.movedim({dim}, {dim}) | x.movedim({dims}, {dims}) | x.squeeze{_}({dims}) | x.squeeze() | x.unsqueeze{_}({dim})
        x.expand({expansion}) | x.broadcast_to({expansion}) | y.expand_as(x) | fw.broadcast_tensors(x, y, m)
        fw.broadcast_shapes(x.shape, {shape}) | x.narrow({dim}, {offset}, {count}) | x.select({dim}, {offset})
        x.split({count}, {dim}) | x.split([1, {count}], {dim}) | x.chunk({count}, {dim}) | x.unbind({dim})
        x.tensor_split({count}, {dim}) | x.tensor_split([{offset}, {offset}], {dim}) | x.unfold({dim}, {count}, {count})
        x.diagonal({offset}, {dim}, {dim}) | fw.meshgrid(v, s, v, indexing='xy') | x.size({dim}), x.numel(), len(x)
        x.flatten().clone().as_strided(({count}, {count}), ({count}, {count}), {count})
        x.diagonal(0, {dim}, {dim}).mul_(2) | x.narrow({dim}, {offset}, {count}).zero_() | x.unbind({dim})[0].shape
    """,
    "joining": """
        fw.cat([x, y, x], {dim}) | fw.cat([x]) | fw.stack([x, y], {dim}) | fw.hstack([x, y]) | fw.vstack([x, y])
        fw.column_stack([x, y]) | x.diag({offset}) | x.diag_embed({offset}, {dim}, {dim}) | x.diff({count}, {dim})
        x.diff(1, {dim}, y, z) | fw.flip(x, [{dim}, {dim}]) | x.flip({dim}) | x.repeat({expansion}) | x.tile({shape})
        x.repeat_interleave({count}, {dim}) | x.repeat_interleave({count}) | x.repeat_interleave(j, {dim})
        fw.repeat_interleave(j) | x.roll({offset}, {dim}) | x.roll({offset}) | x.rot90({offset}, ({dim}, {dim}))
        x.tril{_}({offset}) | x.triu{_}({offset})
    """,
    "selection": """
        x.gather({dim}, i) | x.take(i) | x.take_along_dim(i, {dim}) | x.index_select({dim}, j) | x.masked_select(m)
        x.scatter{_}({dim}, i, y) | x.scatter{_}({dim}, i, {number}) | x.scatter_add{_}({dim}, i, y)
        x.scatter_reduce{_}({dim}, i, y, {reduction}, include_self={flag}) | x.index_fill{_}({dim}, j, {number})
        d = {dim}; x.index_add{_}(d, j, y.index_select(d, j), alpha=2) | x.index_add{_}({dim}, j, y)
        d = {dim}; x.index_copy{_}(d, j, y.index_select(d, j)) | x.masked_fill{_}(m, {number}) | x.masked_fill{_}(m, s)
        x.masked_scatter{_}(m, y) | x.nonzero(as_tuple={flag}) | x.argwhere() | fw.where(m)
        x.index_put{_}((j,), s, {flag}) | x.index_put{_}((j, j), y[j, j], {flag}) | x.index_put{_}((m,), s, {flag})
    """,
    "indexing": """
        x[{index}] | x[{index}] | x[{index}] | x[{index}] = {number}; x | x[{index}] = s; x | x[{index}] = y; x
        k = np.s_[{index}]; x[k] = y[k]; x | x[{index}] += 1; x | x[m] | x[m] = y[m]; x | x[j] | x[i] | x[{offset}]
        x[1:] = x[:-1].clone(); x | list(x[:9]) | reversed(x) | {number} in x
    """,
    "creation": """
        fw.zeros({shape}, dtype={dtype}) | fw.ones({shape}) | fw.empty({shape}).shape | fw.eye({count}, {count})
        fw.full({shape}, {number}) | fw.full({shape}, {number}, dtype={dtype}) | fw.arange({number}, {number}, {number})
        fw.arange({count}, dtype={dtype}) | fw.linspace({offset}, {offset}, {count})
        fw.tensor([{number}, {number}]) | fw.tensor([[{number}], [2]], dtype={dtype}) | fw.as_tensor(x, dtype={dtype})
        fw.zeros_like(x), fw.ones_like(x), fw.empty_like(x).shape | fw.full_like(x, {number}) | x.new_ones({shape})
        x.new_full({shape}, {number}) | x.new_tensor({number}) | x.new_zeros({shape}), x.new_empty(2).shape
        x.to({dtype}) | x.type_as(y) | x.clone(), x.detach() | x.contiguous(memory_format=fw.channels_last)
        x.copy_(y) | x.fill_({number}) | x.fill_(s) | x.zero_() | x.item() | x.tolist() | bool(x) | float(x)
        copy.deepcopy(x.detach()) | pickle.loads(pickle.dumps(x.detach())) | bool(repr(x))
        fw.logspace(-1, {offset}, {count}) | x.half(), x.bfloat16(), x.double(), x.cpu(), x.new(2, {count}).shape
        m.byte(), m.char(), m.short(), m.int(), m.long(), m.type({dtype}) | fw.is_tensor(x), x.is_floating_point()
        fw.from_numpy(x.detach().numpy()) | fw.from_dlpack(x.detach()) | x.contiguous().is_contiguous()
    """,
    "random": """
        fw.rand({shape}, dtype={dtype}).shape | fw.randn({shape}).shape | fw.rand_like(x).shape, fw.randn_like(x).shape
        fw.randint({offset}, {count}, {shape}, dtype={dtype}).shape | fw.randint_like(x, {count}).shape
        fw.randperm({count}).sort().values | x.abs().multinomial({count}, {flag}).shape | (x * 0).bernoulli()
        x.bernoulli_({fraction}).fill_(1) | x.uniform_({number}, {number}).fill_(1) | x.random_({count}).fill_(1)
        x.normal_({number}, {number}).fill_(1) | x.exponential_({number}).fill_(1) | fw.normal(x, y.abs()).shape
    """,
}
TEMPLATES = {
    group: [template.strip() for line in text.strip().splitlines() for template in line.split(" | ")]
    for group, text in TEMPLATES.items()
}


@dataclass
class Argument:
    """A tensor's values, and how they lie in memory."""

    shape: tuple
    dtype: str
    layout: str
    seed: int
    bounds: tuple | None = None  # of indices
    special: bool = False  # whether it has zeros, ties and the type's extremes

    def values(self):
        shape = (1, *self.shape[1:]) if self.layout == "expanded" and self.shape and self.shape[0] else self.shape
        random, count = np.random.default_rng(self.seed), prod(shape)
        if self.bounds:
            return random.integers(*self.bounds, shape)
        if self.dtype == "bool":
            return random.random(shape) < 0.5
        if self.dtype in FLOATS:
            values = (random.permutation(count) + random.uniform(0.1, 0.4)) * 4 / max(count, 1) - random.uniform(0, 2)
            odd = [0, 0, 1, -1, np.nan, np.inf, -np.inf]
        else:
            values = random.integers(0 if self.dtype == "uint8" else -4, 6, count)
            odd = [0, np.iinfo(self.dtype).max]
        if self.special:
            values = np.where(random.random(count) < 0.4, random.choice(odd, count), values)
        return values.reshape(shape)

    def tensor(self, lib, device="cpu", clean=False):
        values, layout = np.asarray(self.values()), "dense" if clean else self.layout
        if layout != "expanded":
            values = np.broadcast_to(values, self.shape)
        if layout in ("stepped", "offset"):
            values = np.stack([np.zeros_like(values), values], -1 if layout == "stepped" else 0)
        made = lib.tensor((values.T if layout == "reversed" else values).copy()).to(getattr(lib, self.dtype)).to(device)
        if layout == "reversed":
            return made.permute(tuple(range(made.ndim))[::-1])
        if layout == "expanded":
            return made.expand(self.shape)
        return made if layout == "dense" else made.select(-1 if layout == "stepped" else 0, 1)


@dataclass
class Call:
    source: str
    arguments: dict

    def run(self, lib, tensors):
        statements, _, expression = self.source.rpartition("; ")
        scope = {"fw": lib, "np": np, "copy": copy, "pickle": pickle, "inf": np.inf, "nan": np.nan, **tensors}
        exec(statements, scope)
        return eval(expression, scope)


class _Drawing:
    """Fills the holes of one template, around the shape and type of x."""

    def __init__(self, random):
        self.random, self.pick = random, random.choice
        self.shape = self.pick(ODD_SHAPES) if self.rarely(8) else self.any_shape()
        self.rank, self.dtype = len(self.shape), self.pick(DTYPES)

    def rarely(self, odds=14):
        return self.random.randrange(odds) == odds - 1

    def any_shape(self):
        return tuple(self.pick(EXTENTS) for _ in range(self.pick([2, 2, 1, 3, 3, 4, 0])))

    def integer(self, low, high):
        return self.pick(WILD) if self.rarely() else str(self.random.randint(low, high))

    def dim(self):
        rank = max(self.rank, 1) + self.rarely()
        return self.integer(-rank, rank - 1)

    def sizes(self, sizes):
        return f"[{', '.join(self.pick(WILD) if self.rarely(30) else str(size) for size in sizes)}]"

    def index_part(self):
        bounds = [self.pick(["", self.integer(-3, 4)]) for _ in range(2)]
        parts = [self.integer(-2, 1), ":".join(bounds), f"{':'.join(bounds)}:{self.integer(1, 3)}", ":", "None", "..."]
        tensors = ["j", "j", "j[:, None]", "i", "m", "m.any(-1)", "[0, -1]", "True", "j.sum() * 0"]
        return self.pick([*parts, *parts, *tensors])

    def hole(self, name):
        pick, shape = self.pick, self.shape
        choices = {
            "_": ["", "_"],
            "unary": UNARY.split(),
            "binary": BINARY.split(),
            "operator": OPERATORS.split(),
            "flag": ["False", "True"],
            "rounding": ["'floor'", "'trunc'", "None", "'up'"],
            "dtype": [f"fw.{dtype}" for dtype in DTYPES],
            "order": ["2", "1", "3", "0", "0.5", "-1", "inf", "-inf"],
            "fraction": ["0.3", "0", "1", "0.5", "1.5", "nan"],
            "interpolation": ["'linear'", "'lower'", "'higher'", "'nearest'", "'midpoint'"],
            "reduction": ["'sum'", "'mean'", "'amax'", "'amin'"],
            "equation": ["'...,...'", "'...i,...i'", "'ij,kj'", "'i...,j...->ij'", "'ijk,ijl->lk'", "'ii,ij->j'"],
            "number": ["2", "1", "0", "-3", "0.5", "-1.25", "True", "300", "1e30", "inf", "2**40", pick(WILD)],
        }
        drawn = {
            "dim": self.dim,
            "dims": lambda: pick([self.dim(), self.dim(), f"({self.dim()}, {self.dim()})"]),
            "count": lambda: self.integer(0, 3),
            "offset": lambda: self.integer(-3, 3),
            "shape": lambda: self.sizes(self.any_shape()),
            "reshape": lambda: self.sizes(
                pick([shape[::-1], (-1,), (*shape[:1], 1, -1), (prod(shape[:2]), *shape[2:])])
            ),
            "permutation": lambda: self.sizes(self.random.sample(range(self.rank), self.rank)),
            "expansion": lambda: self.sizes([2, *(pick([size, size, -1, 3]) for size in shape)]),
            "index": lambda: ", ".join(self.index_part() for _ in range(self.random.randint(1, max(self.rank, 1)))),
        }
        return f"{pick(choices[name])}" if name in choices else drawn[name]()

    def argument(self, name):
        shape, dtype, bounds, last = self.shape, self.dtype, None, self.shape[-1:] or (2,)
        if name in "yzm" and self.rarely(4):
            shape = self.pick([shape[1:], (*shape[:-1], 1), ()])
        shape = {"v": last, "w": (*last, 3), "s": (), "j": (self.pick([2, 3, 1, 0]),)}.get(name, shape)
        if name in "ij":
            dtype, bounds = self.pick(["int64"] * 4 + ["int32"]), (0, max(min(self.shape, default=1), 1))
            shape = tuple(min(size, self.pick([2, 3, 99])) for size in shape)
            if self.rarely(6):
                bounds = self.pick([(-1, 1), (-20, 20), (2**31 - 9, 2**31 - 1)])
        dtype = "bool" if name == "m" else dtype
        if name != "x" and self.rarely():
            shape = self.pick([self.any_shape(), (0,)])
        if name != "x" and self.rarely(8 if name in "yzs" else 25):
            dtype = self.pick(DTYPES)
        return Argument(shape, dtype, self.pick(LAYOUTS), self.random.randrange(99), bounds, self.rarely(5))


def draw_call(random, group):
    drawing = _Drawing(random)
    source = re.sub(r"{(\w+)}", lambda hole: drawing.hole(hole[1]), random.choice(TEMPLATES[group]))
    names = sorted(set(re.findall(r"(?<![\w.'])[xyzvwsmij](?![\w'])", re.sub(r"'.*?'", "", source))))
    return Call(source, {name: drawing.argument(name) for name in names})


@st.composite
def calls(draw, group):
    """The strategy for the calls of one group of templates."""
    # A quick run keeps to the same few calls, whichever integers this version of Hypothesis favours.
    seed = draw(st.integers(0, 24 if settings().derandomize else 2**64))
    call = draw_call(Random(f"{group} {seed}"), group)
    note(call)
    return call


def plain(result):
    """Any nesting of tensors and numbers, as a list of (type name, shape, float64 or int64 values)."""
    if isinstance(result, (tuple, list)):
        return [("sequence", (len(result),), np.zeros(0)), *(leaf for part in result[:40] for leaf in plain(part))]
    if not hasattr(result, "detach"):
        return [(type(result).__name__, (), np.asarray(result))]
    dtype, shape, tensor = str(result.dtype).split(".")[-1], tuple(result.shape), result.detach()
    if not 0 < prod(shape) <= MOST_COMPARED:
        return [(dtype, shape, np.zeros(0))]
    tensor = tensor.cpu()
    return [(dtype, shape, (tensor.double() if dtype in FLOATS else tensor.long()).numpy().copy())]


def assert_same(found, wanted, call, what="result"):
    """Two results of `plain` agree, to the rounding of the narrowest floating-point type that is involved."""
    assert [leaf[:2] for leaf in found] == [leaf[:2] for leaf in wanted], f"the types and shapes of the {what}"
    dtypes = {leaf[0] for leaf in wanted} | {argument.dtype for argument in call.arguments.values()}
    tolerance = 6e-2 if "bfloat16" in dtypes else 1e-2 if "float16" in dtypes else 2e-4
    for (_, _, ours), (_, _, theirs) in zip(found, wanted, strict=True):
        if theirs.dtype.kind == "f":
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance * min(scale, 1e3), err_msg=what)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=what)
