"""Column moments. The twin of `moments` in kernels/rows.cu."""

from typing import Any

import numpy as np
from scipy import sparse

from gpusvdd.backends.cpu.jit import loop
from gpusvdd.backends.cpu.rows import BLOCK, frozen
from gpusvdd.backends.cpu.threads import claimed, spread
from gpusvdd.backends.cpu.vector import (
    REGISTER_BYTES,
    at,
    filled,
    fma,
    if_less,
    lanes_of,
    load,
    load_doubles,
    maximum,
    minimum,
    store,
)
from gpusvdd.backends.space import Array


@loop
def _moments(tickets: Any, X: Any, tail: Any, weights: Any, limits: Any, out: Any) -> None:
    """A vector's lanes are neighbouring columns. It may reach into the next row, so the last rows come padded."""
    (n, d), width = X.shape, out.shape[2]
    lanes, unpadded = lanes_of(at(out, 0)), n - (len(tail) - REGISTER_BYTES) // d
    for block in claimed(at(tickets, 0)):
        for c in range(0, d, lanes):
            centre, low, high = load(at(limits, c), 0), load(at(limits, c), width), load(at(limits, c), 2 * width)
            mass = sums = squares = filled(centre, 0.0)
            least, most = mass + np.inf, mass - np.inf
            for i in range(n * block // len(out), n * (block + 1) // len(out)):
                value = load_doubles(at(X, i * d) if i < unpadded else at(tail, (i - unpadded) * d), c)
                share = if_less(value, np.inf, at(weights, i)[0], 0.0)  # A gap has none.
                share = if_less(value, low, 0.0, if_less(high, value, 0.0, share))
                offset = if_less(0.0, share, value - centre, 0.0)
                mass, sums, squares = mass + share, fma(share, offset, sums), fma(share * offset, offset, squares)
                least = if_less(0.0, share, minimum(value, least), least)
                most = if_less(0.0, share, maximum(value, most), most)
            for line, figure in enumerate((mass, sums, squares, least, most)):
                store(at(out, c), (5 * block + line) * width, figure)


def _sparse_moments(X: Any, weight: np.ndarray, centre: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    d, column, value = X.shape[1], X.indices, X.data.astype(np.float64)
    share = np.repeat(weight, np.diff(X.indptr))
    has_zeros = (np.bincount(column, minlength=d) < X.shape[0]) & (low <= 0) & (high >= 0)
    zeros = np.where(has_zeros, weight.sum() - np.bincount(column, share, d), 0.0)
    inside = (value >= low[column]) & (value <= high[column])
    column, value, share = column[inside], value[inside], share[inside]
    offset = value - centre[column]
    sums = [np.bincount(column, share * offset**power, d) + zeros * (-centre) ** power for power in range(3)]
    least, most = np.where(has_zeros, 0.0, np.inf), np.where(has_zeros, 0.0, -np.inf)
    np.minimum.at(least, column, value)
    np.maximum.at(most, column, value)
    return np.stack([*sums, least, most])


def moments(X: Array, weight: np.ndarray, centre: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    if sparse.issparse(X):
        return _sparse_moments(X, weight, centre, low, high)
    (n, d), spare = X.shape, np.zeros(REGISTER_BYTES, X.dtype)
    blocks, limits = np.empty((1 + min(X.size // BLOCK, n // 64), 5, d + len(spare))), np.zeros((3, d + len(spare)))
    limits[:, :d] = centre, low, high
    arguments = (
        frozen(X),
        frozen(np.concatenate([X[-1 - len(spare) // d :].ravel(), spare])),
        frozen(weight),
        limits,
        blocks,
    )
    spread(lambda tickets: _moments(tickets, *arguments), len(blocks), n * (d / 5 + 1))
    blocks = blocks[:, :, :d]
    return np.vstack([blocks[:, :3].sum(axis=0), blocks[:, 3].min(axis=0), blocks[:, 4].max(axis=0)])
