"""Raw rows as the tiles need them, dense or sparse. The twin of `prepare` in kernels/rows.cu."""

from typing import Any

import numpy as np
from numba import njit
from scipy import sparse

from gpusvdd.backends.cpu.jit import loop, require
from gpusvdd.backends.cpu.rows import frozen, in_runs
from gpusvdd.backends.cpu.threads import claimed, spread
from gpusvdd.backends.cpu.vector import at
from gpusvdd.backends.space import LARGEST, Array, Points, Space


@njit(fastmath={"reassoc"}, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _squared_length(values: Any, count: int) -> float:
    norm = 0.0
    for c in range(count):
        norm += np.float64(values[c]) * np.float64(values[c])
    return norm


@loop
def _prepare_dense(tickets: Any, X: Any, frame: Any, largest: float, values: Any, norms: Any) -> None:
    (n, d), run = X.shape, frame.shape[1]
    origin, factor, height = at(frame, 0), at(frame, run), run // d
    for task in claimed(at(tickets, 0)):
        first, count = task * height, min(height, n - task * height)
        rows, out = at(X, first * d), at(values, first * d)
        for k in range(count * d):
            out[k] = min(max((rows[k] - origin[k]) * factor[k], -largest), largest)
        for i in range(count):
            at(norms, first)[i] = _squared_length(at(out, i * d), d)


@loop
def _count_off_origin(tickets: Any, X: Any, frame: Any, counts: Any) -> None:
    d, origin = X.shape[1], at(frame, 0)
    for i in claimed(at(tickets, 0)):
        row, count = at(X, i * d), 0
        for c in range(d):
            count += row[c] != origin[c]
        at(counts, i)[0] = count


@loop
def _prepare_sparse(tickets: Any, X: Any, frame: Any, largest: float, stored: Any, norms: Any) -> None:
    d = X.shape[1]
    origin, factor, starts = at(frame, 0), at(frame, d), at(stored[2], 0)
    for i in claimed(at(tickets, 0)):
        row, count = at(X, i * d), starts[i + 1] - starts[i]
        out, indices, found, c = at(stored[0], starts[i]), at(stored[1], starts[i]), 0, 0
        while found < count:
            indices[found] = c
            found += row[c] != origin[c]
            c += 1
        for k in range(count):
            c = indices[k]
            out[k] = min(max((row[c] - origin[c]) * factor[c], -largest), largest)
        at(norms, i)[0] = _squared_length(out, count)


def _prepare_wide(X: Any, space: Space) -> tuple[Any, np.ndarray]:
    X = X if sparse.issparse(X) else sparse.csr_array(X)
    if space.is_shifted:
        X = sparse.csr_array(X) - sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(space.origin[None])
    data = (X.data * space.factor[X.indices]).clip(-LARGEST[space.dtype], LARGEST[space.dtype]).astype(space.dtype)
    owners = np.arange(X.shape[0]).repeat(X.indptr[1:] - X.indptr[:-1])
    norms = np.bincount(owners, np.square(data, dtype=np.float64), X.shape[0]).astype(np.float64)
    return sparse.csr_array((data, X.indices, X.indptr), X.shape), norms


def prepare(X: Array, space: Space) -> Points:
    require(space.origin.shape == space.factor.shape == X.shape[1:])
    if space.wide:
        values, norms = _prepare_wide(X, space)
        return Points(space, values, norms, space.terms(values, norms, np))
    X = frozen(X.toarray() if sparse.issparse(X) else X)
    n, largest = len(X), LARGEST[space.dtype]
    norms, cost = np.empty(n), X.size * 0.4 + 4 * n
    if space.sparse:
        frame, starts = np.array([space.origin, space.factor]), np.zeros(n + 1, np.int64)
        spread(lambda tickets: _count_off_origin(tickets, X, frame, starts[1:]), n, cost / 2)
        np.cumsum(starts, out=starts)
        stored = np.empty(starts[-1], space.dtype), np.empty(starts[-1], np.int32), starts
        spread(lambda tickets: _prepare_sparse(tickets, X, frame, largest, stored, norms), n, 2 * cost)
        values = sparse.csr_matrix(stored, X.shape)
    else:
        frame, values = in_runs(space.origin, space.factor, n), np.empty(X.shape, space.dtype)
        runs = -(-X.size // frame.shape[1])
        spread(lambda tickets: _prepare_dense(tickets, X, frame, largest, values, norms), runs, cost)
    return Points(space, values, norms, space.terms(values, norms, np))
