"""The loop that makes every trainer exact: solve on the candidates, scan all rows, add the violators."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpusvdd.backends.space import Array
from gpusvdd.partitions import Handle, Partitions
from gpusvdd.partitions.piece import Piece, join
from gpusvdd.solver.expansion import Expansion
from gpusvdd.solver.pool import Pool
from gpusvdd.solver.problem import OneClass, Problem
from gpusvdd.solver.progress import report
from gpusvdd.solver.smo import solve_pools

NEAR_MISS = 0.03  # Rows this close to violating, relative to the problem's scale, join the pool too.
FEWEST = 1024  # A round may always add this many rows, and otherwise at most doubles the pool.


@dataclass
class Boundary:
    """What a scan needs of a solved pool."""

    problem: Problem
    model: Expansion
    rise_below: float  # A zero coefficient that can rise is suspect when its gradient is below this.
    fall_above: float
    ids: Array  # Of the pool's rows.
    limit: int


@dataclass
class Suspects:
    piece: Piece
    gradient: Array
    violation: Array
    reach: float

    def __sizeof__(self) -> int:
        return self.piece.__sizeof__()

    def worst(self, limit: int) -> "Suspects":
        if len(self.piece) <= limit:
            return self
        rows = self.piece.backend.xp.argsort(-self.violation)[:limit]
        return Suspects(self.piece.take(rows), self.gradient[rows], self.violation[rows], self.reach)


def _boundary(pool: Pool, part_count: int) -> Boundary:
    ends = [end for end in (pool.highest, pool.lowest) if math.isfinite(end)] or [0.0]
    margin = NEAR_MISS * pool.scale
    limit = max(FEWEST, min(len(pool.piece), 4 * len(pool.piece) // part_count))
    return Boundary(pool.problem, pool.expansion(), max(ends) + margin, min(ends) - margin, pool.piece.ids, limit)


def _boundaries(pools: list[Pool], part_count: int) -> list[Boundary | None]:
    return [None if pool.finished else _boundary(pool, part_count) for pool in pools]


def _scan(piece: Piece, boundary: Boundary) -> Suspects:
    """The rows of `piece`, whose ids ascend, that are outside the pool and violate the KKT conditions or nearly do."""
    xp, model, problem = piece.backend.xp, boundary.model, boundary.problem
    points, outside = piece.points(model.space), xp.ones(len(piece) + 1, bool)
    places = xp.minimum(xp.searchsorted(piece.ids, boundary.ids), len(piece) - 1)
    outside[xp.where(piece.ids[places] == boundary.ids, places, len(piece))] = False
    one_class = isinstance(problem, OneClass)
    gradient = model.exact_below(boundary.rise_below if one_class else math.inf, piece.X, points, outside[:-1])
    gradient += problem.linear(piece, model.space)
    violation = boundary.rise_below - gradient
    if not one_class:
        violation = xp.where(problem.box(piece)[1] > 0, violation, gradient - boundary.fall_above)
    rows = xp.flatnonzero((violation > 0) & outside[:-1])
    return Suspects(piece.take(rows), gradient[rows], violation[rows], float(points.norms.max())).worst(boundary.limit)


def _scan_part(pieces: list[Piece], boundaries: list[Boundary | None]) -> list[Suspects | None]:
    pairs = zip(pieces, boundaries, strict=True)
    return [_scan(piece, boundary) if boundary and len(piece) else None for piece, boundary in pairs]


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
        stuck = after.gap > after.problem.tol
        pools[index] = replace(after, scanned=stuck or (same_space and after.steps == before.steps))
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
        scans = parts.map(_scan_part, parts.call(_boundaries, pools, len(parts)))
        pools = parts.merge(_absorb, scans, pools)
    return pools
