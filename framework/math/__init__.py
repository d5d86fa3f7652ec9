"""The math layer: every computation, on every device, is one of these functions."""

# ruff: noqa: F401, F403
from types import ModuleType as _ModuleType

from framework.kernels.expr import Expr, cast, const, fma, library, maximum, minimum, select, unary
from framework.kernels.functions import erf, exp, expm1, log, log1p, sigmoid, tanh
from framework.math.arithmetic import *
from framework.math.attention import Attention
from framework.math.blas import DGMM, GEMM, GEMV, Amax, Amin, Asum, Axpy, Dot, GEMMBatched, Nrm2, Scale
from framework.math.blends import AddProduct, AddQuotient, AddScaled, LogAddExp
from framework.math.collectives import AllGather, AllReduce, Broadcast
from framework.math.convolution import Conv, ConvTranspose, ConvWeightGradient
from framework.math.copies import CastCopy, Concat, Empty, Iota, Pad, Set, Transform
from framework.math.dispatch import set_default_dtype, state
from framework.math.history import Node, Saved, attach, history_of, hooks_of, needs_grad
from framework.math.host import Transfer, download, expose, share, upload
from framework.math.indexing import Gather, Scatter, ScatterInto, Take, check_range
from framework.math.neurons import ELU, BinaryCrossEntropy, HardTanh, LeakyReLU
from framework.math.normalization import LogSoftMax, Normalize, SoftMax, SoftMaxBackward, SoftmaxCrossEntropy
from framework.math.operand import Operand, detach
from framework.math.pointwise import elementwise
from framework.math.pooling import MaxPool, SumPool
from framework.math.products import Contract, Linear, MatMul
from framework.math.random import Bernoulli, Gaussian, RandomBits, Uniform
from framework.math.records import composite
from framework.math.recurrent import GRU, LSTM, RNN
from framework.math.reductions import ArgMax, ArgMin, ArgSort, CumProd, CumSum, Max, Min, Prod, Sum
from framework.math.rows import ComputeCrossEntropy, RowMax, SoftmaxCrossEntropyBwd
from framework.math.statistics import CountNonzero, LogSumExp, Mean, SearchSorted, Variance, VectorNorm
from framework.math.training import DropoutMask, NormalizeBy, TrackStatistics
from framework.math.updates import AdadeltaUpdate, AdagradUpdate, AdamaxUpdate, AdamUpdate, RMSpropUpdate, SGDUpdate
from framework.math.views import AsStrided, Expand, Permute, Reshape, Slice, Split, Windows, reshape
from framework.math.writes import Assign, assign, update

__all__ = [name for name, value in globals().items() if name[0] != "_" and not isinstance(value, _ModuleType)]
