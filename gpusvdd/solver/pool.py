"""The candidate rows of one problem, and the solver's state on them."""

import math
from dataclasses import dataclass, field, replace
from secrets import token_hex

from gpusvdd.backends.space import Array, Space
from gpusvdd.partitions.piece import Piece
from gpusvdd.solver.expansion import Expansion
from gpusvdd.solver.problem import Problem

MANY_TERMS = 8192  # From here on, the support vectors' own sums are worth computing apart.
MOST_STEPS = 3e7  # An ill-conditioned problem could otherwise run for days before it is reported.
SAFETY = 4  # A threshold lies this many rounding errors under the boundary, so that devices agree.


def _new_name() -> str:
    return token_hex(16)


def boundary_level(highest: float, lowest: float) -> float:
    """The gradient on the boundary. Either end is infinite when no coefficient can move its way."""
    return highest if math.isinf(lowest) else lowest if math.isinf(highest) else (highest + lowest) / 2


@dataclass(eq=False)
class Pool:
    problem: Problem
    space: Space
    piece: Piece
    beta: Array  # Feasible; every row outside the pool has 0.
    gradient: Array = None  # Computed when first needed.
    complete: bool = False  # No row lies outside the pool, or none is to be considered.
    scanned: bool = False  # The last scan of the other rows changed nothing.
    reach: float = 0.0  # The largest squared length of any prepared row seen.
    steps: int = 0
    course: str = field(default_factory=_new_name)  # Names this pool's run of models in one arithmetic.
    travelled: float = 0.0  # The length of that run, in kernel space.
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
        """The KKT gap, rounding included, in the units of the problem's `tol`. One distinct row is exact."""
        return max(self.highest - self.lowest + self.noise * (self.reach > 0 and len(self.piece) > 1), 0.0) / self.scale

    @property
    def inside(self) -> float:
        """Every row below its upper bound has a gradient above this, on any device."""
        return min(self.level, self.lowest) - SAFETY * self.noise

    @property
    def steps_left(self) -> float:
        return min(self.problem.max_steps, MOST_STEPS + 1000 * len(self.piece)) - self.steps

    @property
    def finished(self) -> bool:
        return self.complete or self.scanned

    def support(self) -> tuple[Piece, Array]:
        rows = self.piece.backend.xp.flatnonzero(self.beta != 0)
        return self.piece.take(rows), self.beta[rows]

    def expansion(self) -> Expansion:
        piece, coef = self.support()
        return Expansion(piece.backend, self.space, piece.X, coef)

    def kernel_sums(self) -> Array:
        """`K beta`"""
        if not bool(self.beta.any()):
            return self.beta * 0.0
        xp, model, points = self.piece.backend.xp, self.expansion(), self.piece.points(self.space)
        if len(model.z) < MANY_TERMS:
            return model(points)
        sums, others = xp.empty(len(points)), xp.flatnonzero(self.beta == 0)
        sums[others], sums[xp.flatnonzero(self.beta != 0)] = (
            model(points, others),
            model.backend.self_sum(model.z, model.coef),
        )
        return sums

    def in_space(self, space: Space) -> "Pool":
        return replace(self, space=space, gradient=None, scanned=False, reach=0.0, course=_new_name())
