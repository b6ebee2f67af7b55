"""Elementary functions of vectors."""

import math
from typing import Any

from numba import types
from numba.extending import overload

from gpusvdd.backends.cpu.jit import INLINE_OPTIONS, inline
from gpusvdd.backends.cpu.vector import biased_exponent, filled, fma, if_less, minimum, raise_exponent
from gpusvdd.backends.space import EXP2, POWER

LN2 = math.log(2)
# 2^f on [-1/2, 1/2], highest power first: a minimax fit within 1e-7, and Taylor's series within 5e-18.
_EXP2_32 = (
    0.001326472721362066,
    0.009671512812492618,
    0.05550733744824879,
    0.24022242082677517,
    0.6931469775973303,
    1.0,
)
_EXP2_64 = tuple(LN2**k / math.factorial(k) for k in range(13, -1, -1))
# log(m) = 2 atanh(s) with s = (m - 1) / (m + 1), as a series in s^2.
_ATANH_32, _ATANH_64 = (tuple(2 / (2 * k + 1) for k in range(terms - 1, -1, -1)) for terms in (3, 10))


def exp2(t: Any) -> Any:
    """2^t; exactly 0 far below 1, since denormal numbers are slow."""


@overload(exp2, jit_options=INLINE_OPTIONS, strict=False)
def _exp2(t: Any) -> Any:
    single = t.dtype == types.float32
    series, rounder, cutoff = (_EXP2_32, 1.5 * 2**23, -80.0) if single else (_EXP2_64, 1.5 * 2**52, -900.0)

    def compute(t: Any) -> Any:
        whole = t + rounder  # Leaves round(t) in the lowest bits.
        fraction = t - (whole - rounder)
        power = filled(t, series[0])
        for k in range(1, len(series)):
            power = fma(power, fraction, series[k])
        return if_less(cutoff, t, raise_exponent(power, whole), 0.0)

    return compute


def log(x: Any) -> Any:
    """The natural logarithm of a positive number."""


@overload(log, jit_options=INLINE_OPTIONS, strict=False)
def _log(x: Any) -> Any:
    single = x.dtype == types.float32
    series, rounder, bias = (_ATANH_32, 1.5 * 2**23, 127.0) if single else (_ATANH_64, 1.5 * 2**52, 1023.0)

    def compute(x: Any) -> Any:
        exponent = biased_exponent(x * math.sqrt(2.0)) - bias
        mantissa = raise_exponent(x, rounder - exponent)
        s = (mantissa - 1.0) / (mantissa + 1.0)
        square, ratio = s * s, filled(x, series[0])
        for k in range(1, len(series)):
            ratio = fma(ratio, square, series[k])
        return fma(exponent, LN2, s * ratio)

    return compute


@inline
def _any_kernel(t: Any, function: int, degree: int) -> Any:
    if function == EXP2:
        return exp2(t)
    if function == POWER:
        power = filled(t, 1.0)
        for _ in range(degree):
            power = power * t
        return power
    return 1.0 - 2.0 / (1.0 + exp2(minimum(t * (2 / LN2), 900.0)))


def kernel(t: Any, function: int, degree: int) -> Any:
    """The kernel function of its argument. Only the Gaussian kernel ever runs in float32."""


@overload(kernel, jit_options=INLINE_OPTIONS, strict=False)
def _kernel(t: Any, function: Any, degree: Any) -> Any:
    if t.dtype == types.float32:
        return lambda t, function, degree: exp2(t)
    return lambda t, function, degree: _any_kernel(t, function, degree)
