"""Passes over raw rows: moments, equal rows, and preparation. The twin of kernels/rows.cu."""

from typing import Any

import numpy as np
from numba import njit
from scipy import sparse

from gpusvdd.backends.cpu.jit import loop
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
from gpusvdd.backends.space import LARGEST, Array, Points, Space

BLOCK = 1 << 15  # Values in a task. Fixed, so that sums do not depend on the number of threads.


def frozen(array: np.ndarray) -> np.ndarray:
    """A read-only view: Numba would compile a loop again for each kind of array."""
    view = array.view()
    view.flags.writeable = False
    return view


@loop
def _flag_beyond(tickets: Any, values: Any, limit: float, flag: Any) -> None:
    for block in claimed(at(tickets, 0)):
        count, part = 0, at(values, block * BLOCK)
        for k in range(min(BLOCK, len(values) - block * BLOCK)):
            count += not abs(part[k]) < limit
        if count:
            flag[0] = True


def all_within(X: Array, limit: float) -> bool:
    values, flag = frozen(X.data if sparse.issparse(X) else X).reshape(-1), np.zeros(1, bool)
    spread(lambda tickets: _flag_beyond(tickets, values, limit, flag), -(-len(values) // BLOCK), len(values) / 6)
    return not flag[0]


@loop
def group_sums(X: Any, weight: Any, groups: Any, out: Any) -> None:
    n, d = X.shape
    for i in range(n):
        row, total, share = at(X, i * d), at(out, at(groups, i)[0] * d), at(weight, i)[0]
        for c in range(d):
            total[c] += share * row[c]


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
                beyond = maximum(low - value, value - high)
                share, offset = if_less(0.0, beyond, 0.0, at(weights, i)[0]), value - centre
                mass, sums, squares = mass + share, fma(share, offset, sums), fma(share * offset, offset, squares)
                least, most = (
                    if_less(0.0, beyond, least, minimum(value, least)),
                    if_less(0.0, beyond, most, maximum(value, most)),
                )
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


@loop
def _copy_in_tiles(tickets: Any, X: Any, out: Any) -> None:
    n, d = X.shape
    for block in claimed(at(tickets, 0)):
        for first in range(0, d, 16):
            for i in range(block * 256, min(block * 256 + 256, n)):
                row = at(out, i * d)
                for c in range(first, min(first + 16, d)):
                    row[c] = X[np.uintp(i), np.uintp(c)]


def in_c_order(X: np.ndarray) -> np.ndarray:
    """Frames hold their columns together, and NumPy's own copy of such data misses the cache at every value."""
    out = np.empty(X.shape, X.dtype)
    spread(lambda tickets: _copy_in_tiles(tickets, frozen(X), out), -(-len(X) // 256), X.size)
    return out


@loop
def _hash_rows(tickets: Any, words: Any, labels: Any, multipliers: Any, hashes: Any) -> None:
    width, factors = words.shape[1], at(multipliers, 0)
    for i in claimed(at(tickets, 0)):
        row, mixed = at(words, i * width), np.uint64(at(labels, i)[0]) * factors[width]
        for c in range(width):
            mixed += np.uint64(row[c]) * factors[c]
        at(hashes, i)[0] = (mixed ^ (mixed >> np.uint64(29))) * factors[width]


@loop
def _match_rows(words: Any, labels: Any, hashes: Any, slots: Any, shift: int, out: Any) -> None:
    width, table, codes, mask = words.shape[1], at(slots, 0), at(hashes, 0), len(slots) - 1
    for i in range(len(hashes)):
        slot, row = np.int64(codes[i] >> np.uint64(shift)), at(words, i * width)
        while table[slot] >= 0:
            if codes[table[slot]] == codes[i]:
                other, same = at(words, table[slot] * width), at(labels, table[slot])[0] == at(labels, i)[0]
                for c in range(width):
                    same &= row[c] == other[c]
                if same:
                    break
            slot = (slot + 1) & mask
        if table[slot] < 0:
            table[slot] = i
        at(out, i)[0] = table[slot]


_MULTIPLIERS = np.random.default_rng(0).integers(2**63, size=1021, dtype=np.uint64) * np.uint64(2) + np.uint64(1)


def first_equal(X: np.ndarray, labels: np.ndarray) -> np.ndarray:
    words, labels, n = frozen(X.view(np.uint32)), frozen(labels), len(X)
    hashes, multipliers = np.empty(n, np.uint64), np.resize(_MULTIPLIERS, words.shape[1] + 1)
    spread(lambda tickets: _hash_rows(tickets, words, labels, multipliers, hashes), n, words.size * 0.2 + 3 * n)
    bits = (3 * n).bit_length()
    out = np.empty(n, np.int64)
    _match_rows(words, labels, hashes, np.full(1 << bits, -1, np.int32), 64 - bits, out)
    return out


@njit(fastmath={"reassoc"}, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _squared_length(values: Any, count: int) -> float:
    norm = 0.0
    for c in range(count):
        norm += np.float64(values[c]) * np.float64(values[c])
    return norm


@loop
def _prepare_dense(tickets: Any, X: Any, frame: Any, largest: float, values: Any, norms: Any) -> None:
    d = X.shape[1]
    origin, factor = at(frame, 0), at(frame, d)
    for i in claimed(at(tickets, 0)):
        row, out = at(X, i * d), at(values, i * d)
        for c in range(d):
            out[c] = min(max((row[c] - origin[c]) * factor[c], -largest), largest)
        at(norms, i)[0] = _squared_length(out, d)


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
    if space.wide:
        values, norms = _prepare_wide(X, space)
        return Points(space, values, norms, space.terms(values, norms, np))
    X = frozen(X.toarray() if sparse.issparse(X) else X)
    n, frame, largest = len(X), np.array([space.origin, space.factor]), LARGEST[space.dtype]
    norms, cost = np.empty(n), X.size * 0.4 + 4 * n
    if space.sparse:
        starts = np.zeros(n + 1, np.int64)
        spread(lambda tickets: _count_off_origin(tickets, X, frame, starts[1:]), n, cost / 2)
        np.cumsum(starts, out=starts)
        stored = np.empty(starts[-1], space.dtype), np.empty(starts[-1], np.int32), starts
        spread(lambda tickets: _prepare_sparse(tickets, X, frame, largest, stored, norms), n, 2 * cost)
        values = sparse.csr_matrix(stored, X.shape)
    else:
        values = np.empty(X.shape, space.dtype)
        spread(lambda tickets: _prepare_dense(tickets, X, frame, largest, values, norms), n, cost)
    return Points(space, values, norms, space.terms(values, norms, np))
