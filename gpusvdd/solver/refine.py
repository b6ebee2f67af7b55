"""The loop that makes every trainer exact: solve on the candidates, scan all rows, add the violators."""

import math
from collections.abc import Sequence
from dataclasses import replace

from gpusvdd.partitions import Handle, Partitions
from gpusvdd.partitions.piece import join
from gpusvdd.solver.pool import Pool
from gpusvdd.solver.progress import report
from gpusvdd.solver.scan import FEWEST, Suspects, boundaries, scan_part
from gpusvdd.solver.smo import solve_pools


def _extended(pool: Pool, found: list[Suspects]) -> Pool:
    xp = pool.piece.backend.xp
    gradient, violation = xp.concatenate([s.gradient for s in found]), xp.concatenate([s.violation for s in found])
    new = Suspects(join([s.piece for s in found]), gradient, violation, max(s.reach for s in found))
    new = new.worst(max(FEWEST, len(pool.piece)))
    return replace(
        pool,
        piece=join([pool.piece, new.piece]),
        beta=xp.concatenate([pool.beta, xp.zeros(len(new.piece))]),
        gradient=xp.concatenate([pool.gradient, new.gradient]),
        reach=max(pool.reach, new.reach),
    )


def _absorb(scans: Sequence[list[Suspects | None]], pools: list[Pool]) -> list[Pool]:
    """Add the suspects and solve again. If that moves nothing, the pool's optimum is everyone's."""
    pools, open_ = list(pools), [index for index, pool in enumerate(pools) if not pool.finished]
    grown = [_extended(pools[index], [found for scan in scans if (found := scan[index])]) for index in open_]
    for index, before, after in zip(open_, grown, solve_pools(grown), strict=True):
        same_space = after.space.precision == before.space.precision
        stalled = len(after.piece) == len(pools[index].piece) and after.gap > after.problem.tol
        # By Cauchy and Schwarz, no row's Gaussian sum moves further than the model does in kernel space.
        moved = float(((after.beta - before.beta) * (after.gradient - before.gradient)).sum())
        travelled = before.travelled + 1.01 * math.sqrt(abs(moved)) + after.noise
        pools[index] = replace(
            after, scanned=same_space and (after.steps == before.steps or stalled), travelled=travelled
        )
    return pools


def _all_finished(pools: list[Pool]) -> bool:
    return all(pool.finished for pool in pools)


def refine(parts: Partitions, pools: Handle) -> Handle:
    """Solve each pool's problem on all rows. A part of `parts` is a list of pieces, one for each pool.

    The results meet the KKT conditions within `tol` on every row, however the candidates were chosen,
    unless their `gap` says otherwise. Rows are added and never dropped, so the loop ends.
    """
    pools = parts.call(solve_pools, pools)
    while not parts.fetch(parts.call(_all_finished, pools)):
        report("checking every row", 0.9)
        scans = parts.map(scan_part, parts.call(boundaries, pools, len(parts)))
        pools = parts.merge(_absorb, scans, pools)
    return pools
