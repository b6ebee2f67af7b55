"""Solving pools: to the gap that each problem asks for, in arithmetic fine enough to show it."""

import math
from dataclasses import replace

import numpy as np

from gpusvdd.backends.protocol import Batch
from gpusvdd.backends.space import ERROR_FLOOR, SQUARED, Array, Points
from gpusvdd.partitions.piece import join
from gpusvdd.solver.pool import Pool, boundary_level
from gpusvdd.solver.problem import OneClass
from gpusvdd.solver.progress import is_shown, report
from gpusvdd.solver.steps import Watch, new_batch, take_steps

NOISE_SHARE = 0.25  # Rounding may take this share of the gap allowed; beyond it, the arithmetic is refined.
ROUGHEST = 4e-4  # No row's kernel values may be rougher than this, however far it is from the boundary.


class _PoolWatch(Watch):
    """Takes its stop from the problem as the level settles, and leaves the last figures in `pool`."""

    def __init__(self, pool: Pool) -> None:
        super().__init__(math.nan, math.nan, pool.steps_left)
        self.pool, self.first_gap = pool, 0.0
        backend, gaussian = pool.piece.backend, pool.space.gaussian
        self.diagonal = 1.0 if gaussian else float(abs(backend.diagonal(pool.piece.points(pool.space))).mean())

    def goes_on(self, highest: float, lowest: float, energy: float, steps: float) -> bool:
        pool, problem, level = self.pool, self.pool.problem, boundary_level(highest, lowest)
        if not math.isfinite(energy):
            raise ValueError("The kernel overflows on this data. Scale the columns, or lower gamma or degree.")
        scale = problem.scale(pool.space, level, energy, self.diagonal)
        self.noise = ERROR_FLOOR[pool.space.dtype] * problem.magnitude(pool.space, level, self.diagonal, 0.0)
        self.stop = max((1 - NOISE_SHARE) * problem.tol * scale, self.noise, 1e-300)
        self.first_gap = self.first_gap or highest - lowest
        if super().goes_on(highest, lowest, energy, steps):
            if is_shown():
                done = math.log(self.first_gap / self.best) / max(math.log(self.first_gap / self.stop), 1e-9)
                report(f"solving on {len(pool.piece):,} rows", min(done, 1.0))
            return True
        self.pool = replace(
            pool, highest=highest, lowest=lowest, energy=energy, scale=scale, steps=pool.steps + int(steps)
        )
        return False


def _lay_out(pools: list[Pool], points: Points) -> Batch:
    backend, space, xp = pools[0].piece.backend, pools[0].space, pools[0].piece.backend.xp
    lines = []
    for pool in pools:
        linear = pool.problem.linear(pool.piece, space)
        gradient = pool.kernel_sums() + linear if pool.gradient is None else pool.gradient
        lines.append((pool.beta, gradient, *pool.problem.box(pool.piece), linear))
    vectors = [xp.concatenate(line) for line in zip(*lines, strict=True)]
    starts = np.array([0, *(len(pool.piece) for pool in pools)]).cumsum()
    return new_batch(backend, points, starts, vectors, xp.zeros(len(pools), np.int64), pools[0].problem.busy_share)


def _estimate_rounding(pool: Pool, norms: Array, diagonal: float) -> None:
    """Set the pool's `reach`, and its `noise` from the rows near the boundary."""
    backend, level = pool.piece.backend, pool.level
    exposed = norms * (abs(pool.gradient - level) <= 10 * ROUGHEST * pool.scale + abs(pool.highest - level))
    if pool.space.form == SQUARED and isinstance(pool.problem, OneClass):
        # A row's difference from itself is exact. A lone far row is on the boundary by that term alone.
        exposed *= backend.xp.minimum((pool.gradient - pool.beta) / level, 1.0) ** 2
    figures = norms.max(keepdims=True), exposed.max(keepdims=True), (pool.beta**2).sum(keepdims=True)
    reach, boundary_reach, beta_squares = backend.to_host(backend.xp.concatenate(figures)).tolist()
    magnitude = pool.problem.magnitude(pool.space, level, diagonal, math.sqrt(beta_squares))
    pool.reach, pool.noise = max(pool.reach, reach), pool.space.error(boundary_reach) * magnitude


def _descend(pools: list[Pool], points: Points) -> list[Pool]:
    """Solve pools that share a space."""
    backend, batch, watches = pools[0].piece.backend, _lay_out(pools, points), [_PoolWatch(pool) for pool in pools]
    take_steps(backend, batch, dict(enumerate(watches)))
    for watch, start, end in zip(watches, batch.starts[:-1].tolist(), batch.starts[1:].tolist(), strict=True):
        watch.pool.beta, watch.pool.gradient = batch.beta[start:end], batch.gradient[start:end]
        _estimate_rounding(watch.pool, batch.points.norms[start:end], watch.diagonal)
    return [watch.pool for watch in watches]


def _too_rough(pool: Pool) -> bool:
    allowed = pool.problem.tol * pool.scale
    stalled = pool.gap > pool.problem.tol and pool.steps_left > 0
    return stalled or pool.noise > NOISE_SHARE * allowed or pool.space.error(pool.reach) > ROUGHEST


def solve_pools(pools: list[Pool]) -> list[Pool]:
    """Solve each problem on its pool alone, moving to finer arithmetic wherever rounding could hide a violation."""
    pools, waiting = list(pools), list(range(len(pools)))
    while waiting:
        first = pools[waiting[0]]
        alike = [index for index in waiting if pools[index].space.precision == first.space.precision]
        group = alike[: first.piece.backend.batch_limit]
        unsolved, space = [pools[index] for index in group], first.space
        points = join([pool.piece for pool in unsolved]).points(space)
        error = space.error(float(points.norms.max()))
        if error > 1 and not space.finer:
            raise ValueError(
                "A value is too far from the others for a sparse matrix, whose distances come from dot products. "
                "Remove fill values such as 1e20, scale the columns, or pass a dense array."
            )
        hopeless = space.finer is not None and error > ROUGHEST
        for index, pool in zip(group, unsolved if hopeless else _descend(unsolved, points), strict=True):
            if pool.space.finer and (hopeless or _too_rough(pool)):
                pools[index] = pool.in_space(pool.space.finer)
            else:
                pools[index] = pool
                waiting.remove(index)
    return pools
