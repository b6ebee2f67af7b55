"""The candidate rows of one problem, and the solver's state on them."""

import math
from dataclasses import dataclass, replace

from gpusvdd.backends.space import Array, Space
from gpusvdd.partitions.piece import Piece
from gpusvdd.solver.expansion import Expansion
from gpusvdd.solver.problem import Problem

SAFETY = 4  # A threshold lies this many rounding errors under the boundary, so that devices agree.


def boundary_level(highest: float, lowest: float) -> float:
    """The gradient on the boundary. Either end is infinite when no coefficient can move its way."""
    ends = [end for end in (highest, lowest) if math.isfinite(end)]
    return sum(ends) / max(len(ends), 1)


@dataclass(eq=False)
class Pool:
    problem: Problem
    space: Space
    piece: Piece
    beta: Array  # Feasible; every row outside the pool has 0.
    gradient: Array | None = None
    complete: bool = False  # No row lies outside the pool, or none is to be considered.
    scanned: bool = False  # The last scan of the other rows changed nothing.
    reach: float = 0.0  # The largest squared length of any prepared row seen.
    steps: int = 0
    # These describe the last solve.
    highest: float = math.nan
    lowest: float = math.nan
    energy: float = math.nan  # b'Kb
    scale: float = math.nan
    noise: float = math.nan  # The gradient's rounding error on the boundary.

    def __sizeof__(self) -> int:
        return self.piece.__sizeof__() + 16 * len(self.piece)

    @property
    def level(self) -> float:
        return boundary_level(self.highest, self.lowest)

    @property
    def gap(self) -> float:
        """The KKT gap, in the units of the problem's `tol`."""
        return max(self.highest - self.lowest, 0.0) / self.scale

    @property
    def inside(self) -> float:
        """Every row below its upper bound has a gradient above this, on any device."""
        return min(self.level, self.lowest) - SAFETY * self.noise

    @property
    def finished(self) -> bool:
        return self.complete or self.scanned

    def support(self) -> tuple[Piece, Array]:
        rows = self.piece.backend.xp.flatnonzero(self.beta)
        return self.piece.take(rows), self.beta[rows]

    def expansion(self) -> Expansion:
        piece, coef = self.support()
        return Expansion(piece.backend, self.space, piece.X, coef)

    def in_space(self, space: Space) -> "Pool":
        return replace(self, space=space, gradient=None, scanned=False, reach=0.0)
