"""The one loop over pairs of rows. Each primitive gives it a different ending.

Rows of `z` are staged in panels: a panel holds one column of a few registers' worth of rows,
then the next column. Four rows of `x` meet a panel in registers, and the ending consumes their
pair values from the first-level cache. The chunks of `z` depend on `z` alone, so a row's
result never depends on its batch or on the number of threads.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba.extending import overload

from gpusvdd.backends.cpu.jit import INLINE_OPTIONS, helper, inline, loop, require
from gpusvdd.backends.cpu.threads import aligned, claimed, scratch, slice_count, spread
from gpusvdd.backends.cpu.vector import (
    PANEL_BYTES,
    PANEL_REGISTERS,
    absolute,
    at,
    fma,
    lanes_of,
    load_panel,
    minus_square,
    store,
)
from gpusvdd.backends.space import DOT, SQUARED, Points

TILE_ROWS = 4
STRIP, STRIP_ROWS = 1024, 64  # A wider panel outgrows the cache, so each strip of columns meets many rows in turn.
ROW_BLOCK = 1024  # Rows of x that share one staging of a chunk.
CHUNK_BYTES = 24_000  # A staged chunk should stay in the first-level cache.
LONGEST_CHUNK = 512  # An ending sums this many values in float32 at most.
_NO_INDICES, _NO_STARTS = np.empty(0, np.int32), np.empty(0, np.int64)
_NO_LIST, _NO_COEFS, _ZERO = np.empty((1, 0), np.int32), np.empty((1, 0)), np.zeros(1, np.int64)


class Selection(NamedTuple):
    """For each problem, `counts[p]` rows: those in `listed[p]`, or, with no list, those from `firsts[p]` on."""

    listed: np.ndarray
    firsts: np.ndarray
    counts: np.ndarray

    @classmethod
    def ranges(cls, firsts: np.ndarray, counts: np.ndarray) -> "Selection":
        return cls(_NO_LIST, firsts, counts)

    @classmethod
    def lists(cls, listed: np.ndarray, counts: np.ndarray) -> "Selection":
        return cls(listed, np.zeros(len(counts), np.int64), counts.astype(np.int64))

    @classmethod
    def all_of(cls, points: Points) -> "Selection":
        return cls(_NO_LIST, _ZERO, np.array([len(points)]))


class _Rows(NamedTuple):
    """One problem's rows, as pointers."""

    values: Any
    indices: Any
    starts: Any
    terms: Any
    columns: int
    sparse: bool
    listed: Any
    has_list: bool
    first: int


class Line(NamedTuple):
    """What an ending gets: one row of `x` against one chunk of `z`, padded with repeats whose coefficient is 0."""

    problem: int
    position: int
    row: int
    start: int
    width: int
    pairs: Any  # pair(x, z_j) + term(z_j)
    coef: Any
    term: Any
    function: int
    degree: int


def finish(ending: Any, line: Line) -> None:
    """Compiles to the `finish` method of the named tuple `ending`."""


@overload(finish, jit_options=INLINE_OPTIONS, strict=False)
def _finish(ending: Any, line: Any) -> Any:
    return ending.instance_class.finish


@inline
def view(arrays: Any, selection: Any, problem: int) -> _Rows:
    values, indices, starts, terms, columns = arrays
    listed, firsts, _ = selection
    width = listed.shape[1]
    return _Rows(
        at(values, 0),
        at(indices, 0),
        at(starts, 0),
        at(terms, 0),
        columns,
        len(starts) > 0,
        at(listed, problem * width),
        width > 0,
        firsts[problem],
    )


@inline
def _row(rows: _Rows, position: int) -> int:
    return rows.listed[position] if rows.has_list else rows.first + position


@helper
def stage(z: _Rows, start: int, used: int, width: int, panels: Any, keep: bool) -> None:
    """Copy a chunk into panels. With `keep` false, put back the zeros that sparse staging relies on."""
    lanes = PANEL_REGISTERS * lanes_of(panels)
    for j in range(width):
        row, target = _row(z, start + min(j, used - 1)), at(panels, j // lanes * lanes * z.columns + j % lanes)
        if z.sparse:
            for k in range(z.starts[row], z.starts[row + 1]):
                target[z.indices[k] * lanes] = z.values[k] if keep else 0
        else:
            source = at(z.values, row * z.columns)
            for k in range(z.columns):
                target[k * lanes] = source[k]


@inline
def _fill_tile(tile: Any, columns: Any, form: int, panel: Any, before: Any, out: Any, width: int) -> None:
    """Add the pair values of four rows and a panel, over a range of columns, to the four vectors `before`."""
    (x0, x1, x2, x3), (a, b, c, d), lanes = tile, before, PANEL_REGISTERS * lanes_of(panel)
    if form == DOT:
        for k in columns:
            z = load_panel(panel, k * lanes)
            a, b, c, d = fma(z, x0[k], a), fma(z, x1[k], b), fma(z, x2[k], c), fma(z, x3[k], d)
    elif form == SQUARED:
        for k in columns:
            z = load_panel(panel, k * lanes)
            a, b = minus_square(a, z - x0[k]), minus_square(b, z - x1[k])
            c, d = minus_square(c, z - x2[k]), minus_square(d, z - x3[k])
    else:
        for k in columns:
            z = load_panel(panel, k * lanes)
            a, b = a - absolute(z - x0[k]), b - absolute(z - x1[k])
            c, d = c - absolute(z - x2[k]), d - absolute(z - x3[k])
    store(out, 0, a)
    store(out, width, b)
    store(out, 2 * width, c)
    store(out, 3 * width, d)


@helper
def fill(x: _Rows, position: int, count: int, form: int, panels: Any, terms: Any, width: int, out: Any) -> None:
    """`out[r * width + j] = pair(x_r, z_j) + terms[j]` for `count` rows. `out` has room for whole tiles."""
    lanes = PANEL_REGISTERS * lanes_of(panels)
    if x.sparse:
        for r in range(count):
            row = _row(x, position + r)
            for j in range(0, width, lanes):
                panel, a = at(panels, j * x.columns), load_panel(terms, j)
                for k in range(x.starts[row], x.starts[row + 1]):
                    a = fma(load_panel(panel, x.indices[k] * lanes), x.values[k], a)
                store(out, r * width + j, a)
        return
    for strip in range(0, x.columns, STRIP):
        columns, step = range(strip, min(strip + STRIP, x.columns)), width if strip else 0
        for r in range(0, count, TILE_ROWS):
            tile = (
                at(x.values, _row(x, position + r) * x.columns),
                at(x.values, _row(x, position + min(r + 1, count - 1)) * x.columns),
                at(x.values, _row(x, position + min(r + 2, count - 1)) * x.columns),
                at(x.values, _row(x, position + min(r + 3, count - 1)) * x.columns),
            )
            for j in range(0, width, lanes):
                target = at(out, r * width + j)
                source = target if strip else at(terms, j)
                before = (
                    load_panel(source, 0),
                    load_panel(source, step),
                    load_panel(source, 2 * step),
                    load_panel(source, 3 * step),
                )
                _fill_tile(tile, columns, form, at(panels, j * x.columns), before, target, width)


@loop
def _sweep(tickets: Any, kind: Any, left: Any, right: Any, coefs: Any, ending: Any, staging: Any, work: Any) -> None:
    form, function, degree, chunk, staged, slices = kind
    terms, coef, pairs = at(work, 0), at(work, chunk), at(work, 2 * chunk)
    lanes, height = PANEL_REGISTERS * lanes_of(pairs), STRIP_ROWS if left[0][4] > STRIP else TILE_ROWS
    for task in claimed(at(tickets, 0)):
        problem, part = task // slices, task % slices
        x, z = view(left[0], left[1], problem), view(right[0], right[1], problem)
        n, m = left[1][2][problem], right[1][2][problem]
        weights, stop = at(coefs, problem * coefs.shape[1]), n * (part + 1) // slices
        for block in range(n * part // slices, stop, ROW_BLOCK):
            end = min(block + ROW_BLOCK, stop)
            for start in range(0, m, chunk):
                used = min(chunk, m - start)
                width = (used + lanes - 1) // lanes * lanes
                panels = at(staging, start * z.columns if staged else 0)
                if not staged:
                    stage(z, start, used, width, panels, not staged)
                for j in range(width):
                    terms[j] = z.terms[_row(z, start + min(j, used - 1))]
                    coef[j] = 0.0 if j >= used else weights[start + j] if coefs.shape[1] else 1.0
                for position in range(block, end, height):
                    count = min(height, end - position)
                    fill(x, position, count, form, panels, terms, width, pairs)
                    for r in range(count):
                        row, values = _row(x, position + r), at(pairs, r * width)
                        term = x.terms[row]
                        finish(
                            ending, Line(problem, position + r, row, start, width, values, coef, term, function, degree)
                        )
                if z.sparse:
                    stage(z, start, used, width, panels, not z.sparse)


def arrays_of(points: Points) -> tuple[Any, ...]:
    if "arrays" not in points.cache:
        values = points.values
        if isinstance(values, np.ndarray):
            stored = values.reshape(-1), _NO_INDICES, _NO_STARTS
        else:
            stored = values.data, values.indices.astype(np.int32, copy=False), values.indptr.astype(np.int64)
        points.cache["arrays"] = (*stored, points.terms, values.shape[1])
    return points.cache["arrays"]


@loop
def _stage_all(arrays: Any, selection: Any, width: int, panels: Any) -> None:
    stage(view(arrays, selection, np.intp(0)), np.intp(0), selection[2][0], width, at(panels, 0), width > 0)


def _panels(z: Points, lanes: int) -> np.ndarray:
    """All of a dense `z`, staged once: a model meets many batches."""
    if "panels" not in z.cache:
        width = -(-len(z) // lanes) * lanes
        panels = aligned(width * z.values.shape[1], z.space.dtype)
        _stage_all(arrays_of(z), tuple(Selection.all_of(z)), width, panels)
        z.cache["panels"] = panels
    return z.cache["panels"]


@cache
def panel_lanes(dtype: Any) -> int:
    return PANEL_BYTES // np.dtype(dtype).itemsize


def sweep(
    ending: Any,
    x: Points,
    z: Points,
    coefs: np.ndarray | None = None,
    x_rows: Selection | None = None,
    z_rows: Selection | None = None,
    divisible: bool = True,
) -> None:
    """Feed `ending` every pair of rows: of all `x` and `z`, or of each problem's selection of them.

    Unless `divisible`, one thread does all of a problem.
    """
    space, columns = x.space, x.values.shape[1]
    require(z.values.shape[1] == columns and z.values.dtype == x.values.dtype)
    require(z_rows is not None or coefs is None or coefs.size == len(z))
    dense, lanes = isinstance(x.values, np.ndarray), panel_lanes(space.dtype)
    chunk = min(LONGEST_CHUNK, lanes * max(1, CHUNK_BYTES // (columns * PANEL_BYTES)))
    staged = _panels(z, lanes) if dense and z_rows is None else None
    x_rows, z_rows = x_rows or Selection.all_of(x), z_rows or Selection.all_of(z)
    x_counts = x_rows.counts.tolist()
    pairs = sum(n * (m + lanes // 2) for n, m in zip(x_counts, z_rows.counts.tolist(), strict=True))
    cost = pairs * ((columns if dense else 3 * len(x.values.data) / max(len(x), 1)) + 12) * 0.55 / lanes
    problems = len(x_rows.counts)
    # Each slice stages z again, so it needs a fair number of rows.
    slices = -(-slice_count(cost, sum(x_counts) // 64) // problems) if divisible else 1
    kind = space.form, space.function, space.degree, chunk, staged is not None, slices
    left, right = (arrays_of(x), tuple(x_rows)), (arrays_of(z), tuple(z_rows))
    weights = _NO_COEFS if coefs is None else coefs

    def job(tickets: Any) -> None:
        staging = scratch("panels" if dense else "zeros", chunk * columns, space.dtype) if staged is None else staged
        work = scratch("tile", (2 + STRIP_ROWS) * LONGEST_CHUNK, space.dtype)
        _sweep(tickets, kind, left, right, weights, ending, staging, work)

    spread(job, problems * slices, cost)
