"""Each tensor function gives PyTorch's values, types and gradients, across its options."""

import numpy as np
import pytest

from tests.parity.compare import both_refuse, compare_source, floats

ARRAYS = {
    "x": floats(3, 4),
    "y": floats(3, 4, seed=1),
    "p": floats(3, 4, low=0.1, high=0.9),  # inside the domain of every function
    "v": floats(4),
    "w": floats(3),
    "s": floats(),
    "c": floats(2, 3, 4),
    "b": floats(2, 4, 3),
    "sq": floats(4, 4),
    "img": floats(2, 3, 2, 2),
    "d": floats(3, 4, dtype=np.float64),
    "none": floats(0, 4),
    "odd": np.array([[0, np.nan, np.inf, -np.inf], [-1.5, 2.5, 0.5, 1], [1, 1, -2, -2]], np.float32),
    "ties": np.array([[2, 7, 7, 2], [0, 0, 0, 0], [3, 1, 3, -1]], np.float32),
    "n": np.array([[3, -7, 0, 5], [2, 2, -1, 9], [4, 0, 6, -3]]),
    "u": np.array([200, 100, 3, 0], np.uint8),
    "m": np.array([[1, 0, 0, 1], [0, 0, 0, 0], [1, 1, 0, 1]], bool),
    "i": np.array([2, 0, 2]),
    "j": np.array([3, -1, 0]),
    "picks": np.array([[0, 2, 2, 1], [1, 1, 0, 2]]),
    "perm": np.array([[3, 0], [1, 2], [0, 1]]),
}

UNARY = """abs acos asin asinh atan atanh ceil cos cosh erf exp exp2 expm1 floor frac log log10 log1p log2 logit neg
reciprocal relu round rsqrt sigmoid sign sin sinh sqrt square tan tanh trunc""".split()
BINARY = "add div fmod mul pow remainder sub".split()
COMPARISONS = "eq ge gt le lt ne logical_and logical_or logical_xor floor_divide".split()
REDUCTIONS = "sum mean amax amin logsumexp var std".split()

POINTWISE = [
    *(f"fw.{name}(p), p.{name}()" for name in UNARY),
    *(f"z = p * 1; z.{name}_(); z" for name in UNARY if name not in ("asinh", "atanh")),
    *(f"fw.{name}(p, v), p.{name}(1.5)" for name in BINARY),
    *(f"z = p * 1; z.{name}_(v); z" for name in "add atan2 div mul pow sub".split()),
    "fw.acosh(p + 1), fw.hypot(x, v), fw.logaddexp(x * 90, v), fw.deg2rad(x), fw.rad2deg(x)",
    "fw.logaddexp(x, x), fw.atan2(x, v)",
    "fw.maximum(x, v), fw.minimum(x, v), fw.max(x, y), fw.min(x, other=y), x.max(y)",
    "x.add(v, alpha=2), fw.sub(x, y, alpha=0.5), n.add(n, alpha=3)",
    "(x * 1).add_(y, alpha=-0.1), (x * 1).sub_(2, alpha=3)",
    "x.addcmul(y, v, value=0.3), fw.addcdiv(x, y, p), (x * 1).addcmul_(y, y), (x * 1).addcdiv_(y, p, value=-2)",
    "x.lerp(y, 0.3), fw.lerp(x, v, p), (x * 1).lerp_(y, 0.9)",
    "x.clamp(-1, 0.5), x.clamp(min=0), fw.clip(x, max=y), n.clamp(0, 3)",
    "n.clamp(0.5), x.clamp_min(0.1), x.clamp_max(0)",
    "(x * 1).clamp_(-1, 1), (x * 1).clamp_(min=0.2), x.clamp(1, -1)",
    "n.div(2), n.div(-2, rounding_mode='floor'), n.div(2, rounding_mode='trunc'), n % 3, n // 2, fw.fmod(n, 3)",
    "2 - x, 1 / p, 2**x, x**2, -x, +x, abs(x), fw.pow(2, x), np.float64(2) * x, x + np.int64(1)",
    "x + d, n * 0.5, n + u, m * x, m + m, x * s.double(), n * s, n.exp(), u.sqrt(), n**2",
    "z = x * 1; z += v; z -= 1; z *= y; z /= p; z **= 2; z",
    "z = n.clone(); z //= 2; z %= 3; z |= 4; z &= 7; z ^= 1; z <<= 2; z >>= 1; z",
    "n & 3, m | (n > 2), m ^ True, ~m, ~n, n << 2, fw.bitwise_not(u), fw.bitwise_and(n, u)",
    "fw.round(x * 100, decimals=-1), x.round(decimals=2), fw.logit(x, eps=0.1)",
    "fw.nan_to_num(odd), odd.nan_to_num(1.0, 9.0, -8.0), fw.nan_to_num(n)",
    "fw.xlogy(p, p + 1), fw.xlogy(ties, ties.abs()).detach()",
    "fw.where(m, x, y), fw.where(m, x, 0), fw.where(m, 1, 0), fw.where(m, 1.0, n), x.where(m[0], s), fw.where(m)",
]

WITHOUT_GRADIENT = [
    *(f"fw.{name}(n, j[:, None]  + 5), ties.{name}(2 + ties * 0)" for name in COMPARISONS),
    "odd.isnan(), fw.isinf(odd), fw.isfinite(odd), fw.isposinf(odd), fw.isneginf(odd), n.isinf(), m.isfinite()",
    "fw.logical_not(odd), odd.round(), odd.bool(), (x * 9).long(), (x * 9).int(), m.float(), x.half(), x.bfloat16()",
    "fw.isclose(odd, odd), fw.isclose(odd, odd, equal_nan=True), x.isclose(y, 0.5, 0.1), fw.isclose(odd, -odd)",
    "fw.allclose(x, x + 1e-9), fw.allclose(x, y), fw.equal(x, x)",
    "x.equal(x[:2]), fw.equal(odd, odd), fw.equal(none, none)",
    "z = x.clone(); fw.maximum(z, y, out=z); fw.max(z, p, out=z); fw.add(z, 1, out=z); fw.exp(z, out=z); z",
    "z = fw.empty(3, 4); fw.mm(x, sq, out=z); z",
    "x.clone().gt_(0), x.clone().zero_(), n.clone().fill_(2.7)",
    "x.clone().fill_(s), n.clone().copy_(v), x.clone().copy_(n)",
    "x * np.ones(4, np.float32), x + np.ones(4), np.exp(x), x @ np.ones(4, np.float32)",
    "x == None, x != None, 7 in ties, 8 in ties, len(x), list(v), reversed(v), sum([x, y])",
    "odd.max(1), odd.min(0), odd.argmax(1), odd.median(1).values",
    "odd.nansum(0), odd[1:].nanmean(), fw.nanmean(odd[:, :2], 1)",
    "odd.sort(1), odd.argsort(1, True)[:2], odd.topk(2).values, odd.topk(1)[0], odd.topk(1, largest=False)[0]",
    "m.any(), m.all(), m.any(1), m.all(0, keepdim=True), x.all(), none.any(), none.all(), fw.any(n, dim=(0, 1))",
    "fw.count_nonzero(n), n.count_nonzero(1), n.nonzero(), fw.nonzero(m, as_tuple=True), s.nonzero(), none.nonzero()",
    "fw.unique(n), ties.unique(return_inverse=True, return_counts=True), fw.unique(m, dim=1, return_inverse=True)",
    "fw.bincount(i), i.bincount(w, minlength=5), fw.bincount(i, w.double()), fw.bincount(i[:0])",
    "z = ties.sort().values; fw.searchsorted(z, ties), fw.searchsorted(z, ties, right=True), fw.searchsorted(z[0], 7)",
    "fw.bucketize(x, v.sort().values), fw.bucketize(n, fw.tensor([0, 2, 5]), right=True, out_int32=True)",
    "u.any(), u.all(), u.all(0, True), n.addcmul(n, n, value=2.0), fw.repeat_interleave(i.int()), none.median()",
    "fw.hypot(x * 1e30, v * 1e30), fw.hypot(x * 1e-30, v * 1e-30) * 1e30, fw.hypot(odd, odd.flip(1).roll(1))",
    "(2.0 ** fw.arange(-99, 99)).log2().floor(), fw.tensor([1e3, 1e6, 1e9]).log10().floor()",
    "s.median(0), s.kthvalue(1), s.quantile(0.5, 0), s.index_select(0, i[1:2]), s.index_fill(0, i[1:2], 2)",
    "(x * 900).half().round(decimals=2)",
    "z = s.expand(2, 3); z.zero_(); z.fill_(2); z",
    "x.half().mean(), (x * 3000).half().norm(), fw.full((70000,), 2.0).half().mean()",
]

CREATION = [
    "fw.zeros(2, 3), fw.ones((2,), dtype=fw.int32), fw.zeros(size=[np.int64(2), 0]), fw.ones(()), fw.empty(0, 2)",
    "fw.full((2,), 1), fw.full([2], 1.5), fw.full((1, 2), True)",
    "fw.full((2,), 3, dtype=fw.float64), fw.zeros(2, dtype=bool)",
    "fw.arange(4), fw.arange(2, 9, 3), fw.arange(5, 0, -2)",
    "fw.arange(0), fw.arange(3, dtype=fw.float32), fw.arange(end=2)",
    "fw.arange(0, 1, 0.1), fw.arange(2.5), fw.arange(np.int64(3)), fw.arange(i[0]), fw.arange(1, 0, -0.25)",
    "fw.linspace(0, 1, 5), fw.linspace(3, -1, steps=1)",
    "fw.linspace(0, 9, 4, dtype=fw.long), fw.logspace(-2, 1, 4, base=2)",
    "fw.eye(3), fw.eye(2, 4, dtype=fw.bool), fw.eye(0)",
    "fw.tensor(1), fw.tensor([1, 2.5]), fw.tensor([[True], [False]])",
    "fw.tensor([]), fw.tensor([[], []]), fw.tensor(range(3))",
    "fw.tensor([np.float64(1), 2.0]), fw.tensor([np.float32(1), 2.0])",
    "fw.tensor(np.float64(2)), fw.tensor([np.int32(1)])",
    "fw.tensor([1.7, -2.7], dtype=fw.int64), fw.tensor(np.arange(3, dtype=np.uint16), dtype=fw.int32)",
    "fw.tensor([True, 2])",
    "fw.tensor([s, s]), fw.tensor([v[:1], v[1:2]]), fw.tensor([[i[0], 1]])",
    "fw.as_tensor([1, 2]), fw.as_tensor(n, dtype=fw.float32)",
    "fw.Tensor([1, 2]), fw.Tensor(2, 0), fw.Tensor()",
    "fw.FloatTensor(np.eye(2)), fw.LongTensor([1, 2]), fw.BoolTensor([1, 0])",
    "fw.Tensor(3).shape, fw.LongTensor(x.shape).shape, x.new(2, 5).shape, n.new([1, 2])",
    "fw.zeros_like(n), fw.ones_like(x, dtype=fw.int8), fw.full_like(n, 2.9)",
    "fw.full_like(x, fill_value=1), fw.empty_like(c).shape",
    "fw.zeros_like(c.permute(2, 0, 1)).stride(), fw.ones_like(v.expand(3, 4)).stride(), fw.randn_like(x.T).stride()",
    "d.new_zeros(2), n.new_ones((1, 2)), x.new_full((2,), 3), d.new_tensor([1, 2]), x.new_zeros(2, dtype=fw.bool)",
    "x.to(fw.float64), x.to('cpu', fw.int32), n.to(d), x.to(dtype=fw.bool)",
    "x.type(fw.LongTensor), n.type(fw.float32), n.type_as(d)",
    "x.to(fw.float32) is x, x.to(x, copy=True) is x, x.cpu() is x",
    "x.contiguous() is x, x.float() is x, x.T.clone().stride()",
    "z = img.to(memory_format=fw.channels_last); z, z.stride()",
    "z = img.to(memory_format=fw.channels_last); z.is_contiguous(memory_format=fw.channels_last), z.is_contiguous()",
    "isinstance(x, fw.FloatTensor), isinstance(n, fw.FloatTensor)",
    "x.type().split('.')[1], x.type('torch.DoubleTensor')",
    "x.size(), x.size(-1), x.shape[1:].numel(), x.dim()",
    "x.numel(), x.stride(0), x.element_size(), x[1].storage_offset()",
    "x.tolist(), s.item(), i[0].item(), m[0, 0].item(), float(s), int(s * 9), f'{s:.3f}', f'{i[0]}', [5, 6, 7][i[0]]",
    *(
        f"z = fw.finfo(fw.{name}); z.bits, z.max, z.min, z.eps / z.tiny, z.eps / z.resolution"
        for name in ("float16", "bfloat16", "float32")
    ),
    "fw.iinfo(fw.int8).min, fw.iinfo(fw.uint8).max, fw.iinfo(fw.int64).max",
]

VIEWS = [
    "c.view(6, 4), c.view(-1), c.reshape((4, -1)), c.transpose(0, 2).reshape(-1), s.view(1, 1), fw.reshape(c, [2, 12])",
    "c.view(np.int64(2), -1), x.view_as(x.T), x.T.reshape_as(x), none.view(-1, 2), x.ravel(), c.reshape(shape=(24,))",
    "c.flatten(), c.flatten(1), fw.flatten(c, 0, 1), s.flatten(), c.unflatten(-1, (2, -1)), none.flatten()",
    "c.permute(2, 0, 1), c.permute((0, -1, 1)), fw.permute(c, dims=(1, 0, 2)), c.transpose(-1, 0)",
    "x.T, c.mT, x.t(), v.t()",
    "c.movedim(0, -1), fw.movedim(c, (0, 1), (2, 0)), c.swapaxes(0, 1)",
    "z = x[None, :, None]; z.squeeze(), z.squeeze(0), z.squeeze(1), z.squeeze((0, 2))",
    "z = x[None, :, None]; s.squeeze(), s.squeeze(0), z.squeeze(axis=2)",
    "x.unsqueeze(0), x.unsqueeze(-1), fw.unsqueeze(s, 0), fw.unsqueeze(x, axis=1)",
    "v.expand(3, 4), w[:, None].expand(2, -1, 4), s.expand_as(x)",
    "fw.broadcast_to(v, (2, 4)), fw.broadcast_tensors(v, w[:, None])",
    "x.split(3, 1), x.split([1, 0, 2]), fw.split(x, 9), x.chunk(3, -1), x.chunk(2), none.split(2), none.chunk(2)",
    "x.unbind(), c.unbind(-1), x.tensor_split(3, 1), x.tensor_split([1, 3], 1), x.narrow(1, -3, 2), c.select(1, -1)",
    "c.unfold(2, 2, 1), x.unfold(0, 2, 2), x.diagonal(), c.diagonal(1, 1, 2), c.diagonal(-1, 2, 0), x.diagonal(9)",
    "x.as_strided((2, 2), (1, 2), 1), fw.meshgrid(v, w, indexing='ij'), fw.meshgrid([v, w, v], indexing='xy')",
    "z = x * 1; z.transpose_(0, 1); z.unsqueeze_(0); z.mul_(2); z.squeeze_(); z.t_(); z",
    "z = x * 1; r = z[0]; z.t_(); z.mul_(z + 1); r, z",
    "z = x * 1; r = z[1:]; r.t_(); r.mul_(3); r, z",
]

JOINING = [
    "fw.cat([x, y]), fw.cat((x, d), -1), fw.cat([x, none])",
    "fw.cat([fw.tensor([]), x], 1), fw.concatenate([n, x], axis=1)",
    "fw.stack([x, y]), fw.stack((x, y), -1), fw.stack([s, s]), fw.stack([v], axis=1)",
    "fw.hstack([v, w]), fw.hstack([x, y]), fw.vstack([v, x]), fw.column_stack([w, x])",
    "x.repeat(2, 1), v.repeat(2, 1, 2), s.repeat(3), x.repeat((0, 2)), x.tile(2), fw.tile(v, (2, 2))",
    "x.repeat_interleave(2), x.repeat_interleave(3, 1), x.repeat_interleave(i, dim=0), fw.repeat_interleave(i)",
    "w.repeat_interleave(i, output_size=4), x.repeat_interleave(i[:1], 1)",
    "x.flip(0), x.flip(0, 1), fw.flip(c, dims=[-1]), none.flip(0), x.flip([])",
    "x.roll(1), x.roll(-5, 1), fw.roll(c, (1, 2), (0, 2)), x.roll(3, 0), none.roll(1, 0)",
    "x.tril(), x.triu(1), c.tril(-1), m.triu(), n.tril(), odd.triu(2), (x * 1).tril_()",
    "v.diag(), v.diag(-2), fw.diag(x), x.diag(1), fw.diag_embed(x, 1), fw.diag_embed(x, 0, 0, 2), sq.trace()",
    "x.diff(), x.diff(2, 0), fw.diff(v, prepend=w), m.diff()",
]

REDUCING = [
    *(f"fw.{name}(c, 1), c.{name}((0, -1), keepdim=True), c.{name}(axis=2, keepdims=True)" for name in REDUCTIONS),
    "c.sum(), c.mean(), c.amax(), c.max(), c.min(), c.prod()",
    "c.var(), c.std(), c.norm(), c.sum(None, True), c.mean([])",
    "s.sum(), s.sum(0), s.mean(-1), s.max(0), s.argmax()",
    "s.softmax(0), s.cumsum(0), s.sort(), s.logsumexp(0), s.topk(1)",
    "none.sum(), none.sum(0), none.mean(0), none.prod(0), none.amax(1), none.logsumexp(0), none.norm()",
    "m.sum(), u.sum(), n.sum(1), u.cumsum(0)",
    "u.prod(), n.sum(dtype=fw.float32), n.mean(dtype=fw.float64), n.logsumexp(1)",
    "x.prod(1), ties.prod(0, keepdim=True), x.cumsum(1), x.cumprod(0), ties.cumprod(1), m.cumsum(-1)",
    "ties.max(), ties.amax(1), ties.max(1), ties.min(dim=0, keepdim=True), ties.max(1).values, n.max(), m.max()",
    "ties.argmax(), ties.argmin(1), c.argmax(-1, keepdim=True), c.argmin(keepdim=True), fw.argmax(x, axis=0)",
    "x.var(1, unbiased=False), x.var(False), x.std(0, False, True), x.var(dim=1, correction=2), ties.std(1)",
    "fw.var_mean(x, 1), fw.std_mean(x), fw.var_mean(x, dim=0, correction=0, keepdim=True)",
    *(f"ties.norm({p}, 1), fw.linalg.vector_norm(c, {p}, (0, 2), keepdim=True)" for p in (1, 2, 3, "inf", "-inf")),
    "x.norm(0.5), x.norm(-1, 0), ties.norm(0, 1).detach(), fw.norm(x, 'fro'), x.norm(dtype=fw.float64)",
    "fw.linalg.norm(c), fw.linalg.norm(x, 1), fw.linalg.norm(c, inf, (2, 1))",
    "fw.linalg.norm(x, 1, axis=1), fw.linalg.norm(v, 3)",
    "fw.linalg.matrix_norm(c), fw.linalg.matrix_norm(c, -1, keepdim=True)",
    "x.softmax(0), fw.log_softmax(c, -1), n.softmax(1, dtype=fw.float32), (x * 500).logsumexp(1)",
    "x.sort(), c.sort(1, descending=True), ties.sort(stable=True, dim=1, descending=True), x.argsort(0)",
    "x.topk(2), x.topk(1, 0), x.topk(3, largest=False), x.topk(0)",
    "x.kthvalue(2), x.median(), x.median(1), x.median(0, True)",
    "x.quantile(0.3), x.quantile(0.5, 1, True), fw.quantile(c, fw.tensor([0.1, 1.0]), dim=1)",
    *(f"x.quantile(0.4, 1, interpolation='{way}')" for way in ("lower", "higher", "nearest", "midpoint")),
]

PRODUCTS = [
    "x @ sq, x @ v, w @ x, v @ v, c @ b, c @ sq, c @ v, v @ b, x @ b, c[:, None] @ b, n @ n.T",
    "x.mm(sq), fw.bmm(c, b), x.mv(v), v.dot(v), fw.outer(v, w), none @ sq, none.T @ none",
    "fw.addmm(v, x, sq), fw.addmm(odd, x, sq, beta=0).detach(), fw.baddbmm(w, c, b, beta=0.5, alpha=2)",
    "fw.tensordot(c, b, 0), fw.tensordot(c, x), fw.tensordot(c, b, ([1, 0], [2, 0]))",
    "fw.cdist(x, y), fw.cdist(c, sq, p=1), fw.cdist(x, x), fw.cdist(c, x, 3), fw.cdist(x, c, 0.5), fw.cdist(x, y, inf)",
    "fw.einsum('ij,jk->ik', x, sq), fw.einsum('ij,jk', [x, sq])",
    "fw.einsum('bij, bjk -> bki', c, b), fw.einsum('ji', x)",
    "fw.einsum('ii', sq), fw.einsum('ii->i', sq), fw.einsum('ij->', x)",
    "fw.einsum('i,j->ij', v, w), fw.einsum(',i', s, v)",
    "fw.einsum('...ij,...jk->...ik', c, sq), fw.einsum('...j,j', c, v)",
    "fw.einsum('i...->i', c), fw.einsum('aB,aB->Ba', x, y)",
    "fw.einsum('i,ij,jk,k->', w, x, sq, v), fw.einsum('ij,kl->i', x, sq), fw.einsum('ij,ij->i', x, y[:, :1])",
]

SELECTING = [
    "x.gather(0, picks), x.gather(1, picks), fw.gather(x, -1, perm), x.gather(0, picks[:, :1]), v.gather(0, i[0])",
    "x.index_select(0, i), x.index_select(-1, i.int()), x.index_select(1, i[0]), x.take(picks), x.take(j)",
    "x.take_along_dim(picks[:1], 1), fw.take_along_dim(x, i)",
    "x.scatter(1, perm, y[:, :2]), x.scatter(1, perm[:2], 5)",
    "x.scatter(1, perm, value=1.5), (x * 1).scatter_(1, perm, y[:, 2:])",
    "x.scatter_add(0, picks, y[:2]), (x * 1).scatter_add_(1, picks, y[1:]), n.scatter_add(1, picks, n)",
    *(
        f"x.scatter_reduce(0, picks, y[:2], '{way}'), x.scatter_reduce(0, picks, y[:2], '{way}', include_self=False)"
        for way in ("sum", "mean", "amax", "amin")
    ),
    "x.index_add(0, i, y), (x * 1).index_add_(1, i, y[:, :3], alpha=2)",
    "x.index_copy(0, i[:2], y[:2]), x.index_fill(1, j, 2)",
    "x.masked_fill(m, -inf), x.masked_fill(m[0], s), n.masked_fill(m, 2.5)",
    "(x * 1).masked_fill_(m, 0), v.masked_fill(m, 1)",
    "x.masked_scatter(m, y), x.index_put((i[:2],), v), fw.Tensor(x), (x * 1).mul_(other=y), x.split(split_size=2)",
    "x.rot90(), x.rot90(2), fw.rot90(c, -1, (1, 2))",
    "x.masked_select(m), v.masked_select(m), m.masked_fill(m, 0)",
]

INDEXES = """
1 | -1, 2 | ... | () | None | 1:, ::2 | :, -2:, 1 | ..., 0 | None, ..., None, 1:3 | 5: | :, 2:1
np.int64(1), np.int32(2): | i[1] | i[1], :, j | :, i | ..., j | :, i, j | i[1:2], :, j | :, picks | :, i[:, None], j[:2]
[1, 0] | :, [0, 2], [1, -1] | :, np.array([[0], [2]]) | [] | 0, :, j | :, None, i, None, j | :, i.int() | range(2), 1
:, m | 1, m | ..., m[0] | :, m[:, 0], 1: | :, m[:, 0], j[1:] | c > 0 | c > 9 | [True, False] | :, m.numpy() | True
False | 0, True
"""
INDEXES = [index.strip() for line in INDEXES.strip().splitlines() for index in line.split("|")]
ASSIGNMENTS = [
    "z = x * 1; z[0] = v; z[:, 1] = w; z[1:, 2:] = s; z[2] = y[None, :1]; z",
    "z = x * 1; z[i[:2]] = y[:2]; z[:, i[1:]] = w[:, None]; z[i[:2], j[1:]] = v[:2]; z",
    "z = c * 1; z[[1, 0], :, j[1:]] = y[:2, :3]; z[:, m] = v[:1]; z[0][m] = c[1][m]; z",
    "z = x * 1; z[0] += v; z[:, 1] *= w; z[m] -= 1; z[i[:2]] /= p[:2]; z",
    "z = fw.zeros(3, 4); z[1] = v; z[m] = s; z",
    "z = n.clone(); z[0] = 2.7; z[m] = -1.5; z[1] = v.detach(); z[i] += 1; z",
    "z = x * 1; z.T[1] = w; z.view(-1)[::5] = 0; z.diagonal().mul_(w); z",
    "(x * 1).index_put_((i, j), w, accumulate=True), (x * 1).index_put_((i[:2],), v)",
]

SECOND_ORDER = [
    "x.norm(dim=1), x.std(0), x.logsumexp(1), x.var(), x.mean(0) ** 2, x.prod(1), x.cumprod(1)",
    "x[i] ** 2, x[m] ** 3, x.gather(0, picks).exp(), x.scatter_add(0, picks, y[:2]) ** 2, x.sort().values ** 2",
    "fw.hypot(x, v), fw.stack([x, y], 1) ** 2",
    "fw.einsum('ij,kj->ik', x, x), fw.cat([x, y]).roll(1).sin(), x.flip(0).repeat(1, 2) ** 2, x.addcdiv(y, p)",
]

REFUSED = """
x.view(5, -1) | x.view(-1, -1) | x.view(-2, -6) | none.view(0, -1) | x.T.view(-1) | x.view(3.0, 4) | x.permute(0, 0)
x.transpose(0, 2) | x.unsqueeze(3) | x.expand(4, 4) | x.expand(4) | x.expand(-1, 3, 4) | x.split([1, 1]) | x.split(0)
c.t() | x.chunk(0) | x.narrow(0, 2, 2) | x.unfold(0, 4, 1) | x.flatten(1, 0) | v.mT | x.as_strided((9, 9), (9, 1))
s.size(0) | len(s) | x[3] | x[:, -5] | x[0, 0, 0] | x[::-1] | x[1.0] | x[v] | x[j] | x[m.T] | x[i, j[:2]] | x[[0, 3]]
x[-4 + i * 0] | s[0] | list(s) | x[0] = w; x | x[i] = w; x | x[m] = v; x | x[j] = 0; x | n.add_(0.5) | n.div_(2)
v.add_(x) | n.sqrt_() | v.masked_fill_(m, 0) | x + w | x @ x | x @ d.T | s @ s | c.mm(b) | c.bmm(b[:1]) | v.dot(w)
fw.outer(x, v) | x.item() | bool(x) | x.clamp() | x.sum(2) | x.sum((0, 0)) | n.mean() | n.std() | n.norm() | none.max()
x.topk(5) | x.kthvalue(0) | x.quantile(1.5) | fw.cat([x, c]) | fw.cat([x, x.T]) | fw.cat([s, s]) | fw.cat(x)
fw.cat([x, 1]) | fw.cat([]) | fw.stack([x, x.T]) | x.repeat(2) | x.gather(0, i) | x.gather(1, picks.T)
x.index_select(0, j) | x.masked_fill(n, 0) | x.scatter(1, perm, d) | x.index_add(0, i, y.T) | fw.where(n, x, y)
x.repeat_interleave(j, 0) | fw.bincount(j) | fw.bincount(n) | v.tril() | x.roll((1, 1), 0) | x.fill_(v)
fw.einsum('ij,ij', x, sq) | fw.einsum('i', x) | fw.einsum('ij->k', x) | fw.einsum('ij,j', x) | fw.einsum('i1', x)
fw.einsum('ii', x) | fw.zeros(-1) | fw.zeros(2.5) | fw.zeros(2, dtype='float32') | fw.arange(0, 1, 0) | fw.arange(3, 1)
fw.tensor([[1], [2, 3]]) | fw.tensor('1') | fw.tensor([x, x]) | fw.tensor([1], requires_grad=True) | fw.from_numpy([1])
fw.finfo(fw.int8) | x.sum(axes=0) | fw.multinomial(x, 1) | fw.multinomial(p * 0, 1) | fw.multinomial(p, 5)
fw.bernoulli(x) | fw.normal(0, -1, (2,)) | fw.randint(3, 3, (1,)) | fw.randint(0, 300, (1,), dtype=fw.uint8)
x.uniform_(1, 0) | x.requires_grad_().numpy() | x.requires_grad_().add_(1)
fw.full((1,), 300, dtype=fw.uint8) | u.fill_(256) | x.half().masked_fill(m, -1e9) | x.fill_(1e300)
n.add(n, alpha=0.5) | n.int().clamp(1, 2**40) | x.masked_fill(m, '1') | x.tril(0.5) | x.rot90(0, (0, 2))
x.round(decimals=0.5) | fw.tensordot(x, y, 2**62) | fw.randperm(5000, dtype=fw.half) | x.uniform_(0, inf)
fw.sum(np.ones(2)) | x.gather(0, [[0]]) | fw.einsum('i', [1.0]) | fw.exp(x, out=[]) | i.bincount(None, 2**62)
"""
REFUSED = [source.strip() for line in REFUSED.strip().splitlines() for source in line.split("|")]


@pytest.mark.parametrize("source", POINTWISE + VIEWS + JOINING + REDUCING + PRODUCTS + SELECTING + ASSIGNMENTS)
def test_values_and_gradients(source):
    compare_source(source, ARRAYS)


@pytest.mark.filterwarnings("ignore:__array_wrap__")  # PyTorch's own
@pytest.mark.parametrize("source", WITHOUT_GRADIENT + CREATION)
def test_values(source):
    compare_source(source, ARRAYS, order=0)


@pytest.mark.parametrize("index", INDEXES)
def test_index_reads_and_writes(index):
    compare_source(f"z = c * 1; z[{index}] = 2.5; c[{index}], z", ARRAYS)


@pytest.mark.parametrize("source", SECOND_ORDER)
def test_second_derivatives(source):
    compare_source(source, ARRAYS, order=2)


@pytest.mark.parametrize("source", REFUSED)
def test_bad_arguments_raise_what_pytorch_raises(source):
    both_refuse(source, ARRAYS)
