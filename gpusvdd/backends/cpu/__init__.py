"""The CPU backend: NumPy arrays, and Numba loops on all allowed threads."""

from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from gpusvdd.backends.cpu import cells as byte_cells
from gpusvdd.backends.cpu import endings, equal_rows, lof, moments, pegasos, prepare, rows, smo
from gpusvdd.backends.cpu.panels import Selection, panel_lanes
from gpusvdd.backends.cpu.threads import aligned, forget_thread_limit, scratch, spread
from gpusvdd.backends.cpu.tiles import sweep
from gpusvdd.backends.protocol import Backend, Batch, Moves
from gpusvdd.backends.space import DOT, Array, Points, Space

MIRROR_BLOCK = 1024  # Rows whose terms are added in the tiles' own precision.


def _state(batch: Batch) -> tuple[np.ndarray, ...]:
    vectors = batch.beta, batch.gradient, batch.lower, batch.upper, batch.linear
    return batch.starts, *vectors, batch.members, batch.sizes, batch.steps


class CpuBackend(Backend):
    name = "cpu"
    xp = np
    working_set = 1024
    batch_limit = 32

    all_within = staticmethod(rows.all_within)
    moments = staticmethod(moments.moments)
    first_equal = staticmethod(equal_rows.first_equal)
    prepare = staticmethod(prepare.prepare)
    lof_within = staticmethod(partial(lof.lof, None))
    lof = staticmethod(lof.lof)
    medians = staticmethod(byte_cells.medians)

    def activate(self) -> AbstractContextManager[Any]:
        forget_thread_limit()
        return nullcontext()

    def asarray(self, array: Array, dtype: Any = None) -> Array:
        if not isinstance(array, np.ndarray):
            if sparse.issparse(array):
                return array if dtype in (None, array.dtype) else array.astype(dtype)
            array = array.get() if hasattr(array, "__cuda_array_interface__") else array
        if isinstance(array, np.ndarray) and array.size > 50_000 and array.ndim == 2 and array.dtype == dtype:
            array = array if array.flags.c_contiguous else rows.in_c_order(array)
        return np.asarray(array, dtype, order="C")

    def to_host(self, array: Array) -> Array:
        return array

    def group_sums(self, X: Array, weight: Array, groups: Array, count: int) -> Array:
        out = np.zeros((count, X.shape[1]))
        rows.group_sums(rows.frozen(X), weight, groups, out)
        return out

    def kernel_sum(self, x: Points, z: Points, coef: Array, only: Array | None = None) -> Array:
        out = np.zeros(len(x))
        listed = None if only is None else Selection.lists(only.astype(np.int32)[None], np.array([len(only)]))
        sweep(endings.Sum(out), x, z, coef.reshape(1, -1), listed)
        return out if only is None else out[only]

    def self_sum(self, z: Points, coef: Array) -> Array:
        """Each kernel value off the diagonal blocks serves both its rows."""
        if len(z) < 8 * MIRROR_BLOCK:
            return self.kernel_sum(z, z, coef)
        out, firsts = np.zeros(len(z)), np.arange(0, len(z), MIRROR_BLOCK)
        counts, coefs = np.minimum(MIRROR_BLOCK, len(z) - firsts), np.resize(coef, (len(firsts), MIRROR_BLOCK))
        blocks = Selection.ranges(firsts, counts)
        sweep(endings.Sum(out), z, z, coefs, blocks, blocks)
        for apart in range(1, len(firsts)):
            mirror = np.zeros((len(firsts) - apart, MIRROR_BLOCK), z.space.dtype)
            later, earlier = (
                Selection.ranges(firsts[apart:], counts[apart:]),
                Selection.ranges(firsts[:-apart], counts[:-apart]),
            )
            sweep(endings.MirroredSum(out, coef, mirror), z, z, coefs, later, earlier, divisible=False)
            out[: mirror.size] += mirror.ravel()
        return out

    def nearest(self, x: Points, z: Points) -> tuple[Array, Array]:
        found = endings.Nearest(np.zeros(len(x), np.int64), np.full(len(x), -np.inf, x.space.dtype))
        sweep(found, x, z)
        return found

    def entropy(self, x: Points, z: Points, coef: Array, offsets: Array, scales: Array) -> Array:
        dtype, out = x.space.dtype, np.zeros((2, len(x)))
        padded = np.pad(offsets, (0, panel_lanes(dtype))).astype(dtype)
        sweep(endings.Entropy(out, padded, scales.astype(dtype)), x, z, coef.reshape(1, -1))
        return out

    def select(self, batch: Batch, live: np.ndarray) -> np.ndarray:
        summary, state = np.empty((len(live), 4)), _state(batch)
        room = batch.longest + smo.UNWANTED + 1

        def job(tickets: Any) -> None:
            smo.select(tickets, live, state, summary, scratch("select", room, "int32"))

        spread(job, len(live), 2 * batch.longest * len(live))
        return summary

    def gram(self, batch: Batch, live: np.ndarray) -> Array:
        width, members = batch.members.shape[1], Selection.lists(batch.members[live], batch.sizes[live])
        out = aligned(len(live) * width * width, batch.points.space.dtype).reshape(-1, width, width)
        sweep(endings.Gram(out), batch.points, batch.points, None, members, members)
        return out

    def smo(self, batch: Batch, live: np.ndarray, gram: Array, targets: np.ndarray, max_steps: int) -> Moves:
        shape, state, dtype = gram.shape[:2], _state(batch), batch.points.space.dtype
        moves = np.empty(shape, np.int32), np.empty(shape), np.empty(len(live), np.int32)

        def job(tickets: Any) -> None:
            work, box = scratch("smo", 4 * shape[1], dtype), scratch("box", 3 * shape[1], "float64")
            smo.smo(tickets, live, state, gram, (targets, max_steps), moves, work, box)

        spread(job, len(live), gram.size / 4)
        return Moves(*moves)

    def update(self, batch: Batch, live: np.ndarray, moves: Moves) -> None:
        firsts = batch.starts[live]
        own = Selection.ranges(firsts, batch.starts[live + 1] - firsts)
        sweep(
            endings.Sum(batch.gradient),
            batch.points,
            batch.points,
            moves.changes,
            own,
            Selection.lists(moves.rows, moves.counts),
        )

    def pegasos_pack(self, pack: Points, margins: Array, signs: Array, thresholds: Array, step: float) -> Array:
        size, lanes = len(pack), panel_lanes(pack.space.dtype)
        gram, hits = np.empty((1, size, -(-size // lanes) * lanes), pack.space.dtype), np.zeros(size)
        sweep(endings.Gram(gram), pack, pack)
        pegasos.walk(gram[0], margins.copy(), signs, thresholds, step, hits)
        return hits

    def to_cells(self, X: Array, low: np.ndarray, factor: np.ndarray, n_cells: int) -> Array:
        return byte_cells.to_cells(X, low, factor, n_cells)

    def histograms(self, cells: Array, weight: Array, groups: Array, count: int, n_cells: int) -> Array:
        return byte_cells.histograms(cells, weight, groups, count, n_cells)

    def _cell_values(self, cells: Array, dtype: str) -> tuple[Any, np.ndarray]:
        values = cells.astype(dtype)
        return values, np.einsum("ij,ij->i", values, values)

    def cell_points(self, cells: np.ndarray, n_cells: int) -> Points:
        """Cells as rows for the tiles, in a type that holds every squared distance exactly."""
        d = cells.shape[1]
        dtype = "float32" if d * n_cells**2 < 2**23 else "float64"
        space = Space.of_distance(np.zeros(d), np.ones(d), DOT, dtype)
        values, norms = self._cell_values(cells, dtype)
        return Points(space, values, norms, space.terms(values, norms, np))

    def nearest_cell(self, cells: Array, centres: Array, n_cells: int, squared: bool) -> tuple[Array, Array]:
        if not squared:
            return byte_cells.nearest_manhattan(cells, centres, n_cells)
        where, cost, step = np.empty(len(cells), np.int64), np.empty(len(cells)), 1 + (1 << 22) // cells.shape[1]
        z = self.cell_points(centres, n_cells)
        for part in (slice(start, start + step) for start in range(0, len(cells), step)):
            x = self.cell_points(cells[part], n_cells)
            where[part], peak = self.nearest(x, z)
            cost[part] = (peak + x.terms) * 2
        return where, np.abs(cost)

    def seed_costs(self, candidates: Points, x: Points, weight: Array, costs: Array, commit: bool) -> Array:
        """For each candidate, `sum_i weight_i min(costs_i, distance_i^2 / 2)`; with `commit`, `costs` takes the minima.

        `costs` has the rows' type and room for a panel more. Seeding works on a small sample, so no GPU twin exists.
        """
        out = np.zeros(len(candidates))
        sweep(endings.SeedCost(out, costs, commit), candidates, x, weight.reshape(1, -1))
        return out
