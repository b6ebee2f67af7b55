"""Working-set SMO on the rows of each pool, with many problems advancing together.

Each outer step chooses a working set, forms its Gram matrix, runs SMO on that, and updates the
gradient with the changed coefficients. It waits for the device once, to read the gaps.
"""

import math
from dataclasses import replace
from itertools import count

import numpy as np

from gpusvdd.backends.protocol import Batch
from gpusvdd.backends.space import ERROR_FLOOR
from gpusvdd.partitions.piece import join
from gpusvdd.solver.pool import Pool, boundary_level
from gpusvdd.solver.progress import report

INNER_SHARE = 0.03  # A working set is solved to this share of the outer gap.
WIDTH = 4  # A working set starts at this multiple of the root of its pool's size.
WIDEN_AFTER = 6
INNER_STEPS = 20  # Most SMO steps in a working set, per row of it.
NOISE_SHARE = 0.25  # Rounding may take this share of the gap allowed; beyond it, the arithmetic is refined.
ROUGHEST = 2e-3  # No row's kernel values may be rougher than this, however far it is from the boundary.


class _Watch:
    """Decides when one problem's outer steps end."""

    def __init__(self, pool: Pool) -> None:
        self.pool, self.first_gap, self.best_gap, self.idle = pool, math.nan, math.inf, 0
        backend, gaussian = pool.piece.backend, pool.space.gaussian
        self.diagonal = 1.0 if gaussian else float(abs(backend.diagonal(pool.piece.points(pool.space))).mean())

    def target(self, highest: float, lowest: float, energy: float, steps: float) -> float | None:
        """The gap to which to solve the next working set, or None when there is to be none."""
        pool, problem = self.pool, self.pool.problem
        if not math.isfinite(energy):
            raise ValueError("The kernel overflows on this data. Scale the columns, or lower gamma or degree.")
        gap, level = highest - lowest, boundary_level(highest, lowest)
        scale = problem.scale(pool.space, level, energy, self.diagonal)
        noise = ERROR_FLOOR[pool.space.dtype] * problem.magnitude(pool.space, level, self.diagonal, 0.0)
        stop = max((1 - NOISE_SHARE) * problem.tol * scale, noise)
        self.first_gap = gap if math.isnan(self.first_gap) else self.first_gap
        self.best_gap, self.idle = (gap, 0) if gap < self.best_gap else (self.best_gap, self.idle + 1)
        stalled = self.idle > 200 + len(pool.piece) // 8
        if gap > stop and pool.steps + steps < problem.max_steps and not stalled:
            done = math.log(self.first_gap / self.best_gap) / max(math.log(self.first_gap / stop), 1e-9)
            report(f"solving on {len(pool.piece):,} rows", min(done, 1.0))
            return max(stop / 2, INNER_SHARE * gap)
        self.pool = replace(pool, highest=highest, lowest=lowest, energy=energy, scale=scale)
        self.pool.steps += int(steps)
        return None


def _lay_out(pools: list[Pool]) -> Batch:
    backend, space, xp = pools[0].piece.backend, pools[0].space, pools[0].piece.backend.xp
    lines = []
    for pool in pools:
        linear, gradient = pool.problem.linear(pool.piece, space), pool.gradient
        if gradient is None:
            gradient = pool.kernel_sums() + linear
        lines.append((pool.beta, gradient, *pool.problem.box(pool.piece), linear))
    beta, gradient, lower, upper, linear = (xp.concatenate(line) for line in zip(*lines, strict=True))
    lengths = [len(pool.piece) for pool in pools]
    width = min(backend.working_set, 64 * -(-int(WIDTH * math.sqrt(max(lengths))) // 64))
    points, starts = join([pool.piece for pool in pools]).points(space), np.cumsum([0, *lengths])
    members, sizes = xp.zeros((len(pools), width), np.int32), xp.zeros(len(pools), np.int32)
    return Batch(points, starts, beta, gradient, lower, upper, linear, members, sizes, xp.zeros(len(pools), np.int64))


def _descend(pools: list[Pool]) -> list[Pool]:
    """Solve pools that share a space."""
    backend, batch, watches = pools[0].piece.backend, _lay_out(pools), [_Watch(pool) for pool in pools]
    live = np.arange(len(pools))
    for step in count(1):
        # Narrow working sets are cheapest while few rows are free. Slow progress means that many are.
        if step % WIDEN_AFTER == 0 and (
            room := min(batch.members.shape[1], backend.working_set - batch.members.shape[1])
        ):
            batch.members = backend.xp.concatenate([batch.members, batch.members[:, :room]], axis=1)
        summary = backend.select(batch, live).tolist()
        targets = {p: watches[p].target(*line) for p, line in zip(live.tolist(), summary, strict=True)}
        live = np.array([p for p, target in targets.items() if target is not None], np.int64)
        if not len(live):
            break
        steps_left = pools[0].problem.max_steps - pools[0].steps - summary[0][3]
        max_steps = int(max(1, min(INNER_STEPS * batch.members.shape[1], steps_left)))
        goals = np.array([target for target in targets.values() if target is not None])
        backend.update(batch, live, backend.smo(batch, live, backend.gram(batch, live), goals, max_steps))

    for watch, start, end in zip(watches, batch.starts[:-1].tolist(), batch.starts[1:].tolist(), strict=True):
        pool, norms, xp = watch.pool, batch.points.norms[start:end], backend.xp
        pool.beta, pool.gradient = batch.beta[start:end], batch.gradient[start:end]
        near = abs(pool.gradient - pool.level) <= 2 * ROUGHEST * pool.scale + abs(pool.highest - pool.level)
        figures = xp.stack([norms.max(), (norms * near).max(), (pool.beta * pool.beta).sum()])
        reach, boundary_reach, beta_squares = backend.to_host(figures).tolist()
        magnitude = pool.problem.magnitude(pool.space, pool.level, watch.diagonal, math.sqrt(beta_squares))
        pool.reach, pool.noise = max(pool.reach, reach), pool.space.error(boundary_reach) * magnitude
    return [watch.pool for watch in watches]


def _too_rough(pool: Pool) -> bool:
    allowed = pool.problem.tol * pool.scale
    stalled = pool.gap > pool.problem.tol and pool.steps < pool.problem.max_steps
    return stalled or pool.noise > NOISE_SHARE * allowed or pool.space.error(pool.reach) > ROUGHEST


def solve_pools(pools: list[Pool]) -> list[Pool]:
    """Solve each problem on its pool alone, moving to finer arithmetic wherever rounding could hide a violation."""
    pools, waiting = list(pools), list(range(len(pools)))
    while waiting:
        first = pools[waiting[0]]
        alike = [index for index in waiting if pools[index].space.precision == first.space.precision]
        group = alike[: first.piece.backend.batch_limit]
        for index, pool in zip(group, _descend([pools[index] for index in group]), strict=True):
            if pool.space.finer and _too_rough(pool):
                pools[index] = pool.in_space(pool.space.finer)
            else:
                pools[index] = pool
                waiting.remove(index)
    return pools
