"""What is left of a solved pool: the support vectors and a few figures, on the host."""

import warnings
from dataclasses import dataclass

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpusvdd.backends.space import Space
from gpusvdd.partitions import Handle, Partitions
from gpusvdd.partitions.duplicates import Distinct
from gpusvdd.partitions.piece import Piece
from gpusvdd.partitions.sampling import to_host
from gpusvdd.solver.pool import Pool


@dataclass
class Solution:
    """A solved problem on the host, its rows in the order of the input."""

    space: Space
    support: Piece
    coef: np.ndarray
    terms: tuple[np.ndarray, np.ndarray]  # Places in `support`, and their coefficients before repeats shared them.
    level: float
    inside: float
    energy: float
    gap: float
    steps: int

    @classmethod
    def of(cls, pool: Pool, distinct: Distinct | None = None) -> "Solution":
        piece, coef = pool.support()
        ids, whole_coef = piece.backend.to_host(piece.ids), piece.backend.to_host(coef)
        if distinct:
            piece, coef = distinct.spread(piece, coef, pool.problem.bound)
        order = piece.backend.xp.argsort(piece.ids)
        support, coef = to_host(piece.take(order)), piece.backend.to_host(coef[order])
        terms = support.ids.searchsorted(ids), whole_coef
        return cls(pool.space, support, coef, terms, pool.level, pool.inside, pool.energy, pool.gap, pool.steps)


def _solutions(pools: list[Pool], distinct: Distinct | None) -> list[Solution]:
    return [Solution.of(pool, distinct) for pool in pools]


def fetch_solutions(parts: Partitions, pools: Handle, distinct: Distinct | None = None) -> list[Solution]:
    return parts.fetch(parts.call(_solutions, pools, distinct))


def warn_unless_converged(gap: float, tol: float, steps: int) -> None:
    if gap > tol:
        warnings.warn(
            f"The solver stopped after {steps} steps with a KKT gap of {gap:.2g}, above the {tol:.2g} asked for. "
            "Raise tol (or max_iter, if it is set), scale the columns, or choose a less extreme gamma.",
            ConvergenceWarning,
            stacklevel=4,
        )
