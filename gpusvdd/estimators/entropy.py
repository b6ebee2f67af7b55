"""SVDD on the rows of highest entropy."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from gpusvdd.backends.space import Space
from gpusvdd.estimators.parameters import AUTO, FLAG, NONE, SHARE, Rule, number, whole
from gpusvdd.estimators.svdd import SVDD
from gpusvdd.estimators.training import Training
from gpusvdd.partitions.duplicates import Distinct
from gpusvdd.solver.entropy import entropy_deficit, outermost, solve_reduced
from gpusvdd.solver.problem import OneClass
from gpusvdd.solver.solution import Solution

ANCHORS = 2000


def share_to_keep(keep: Any, nu: float) -> float:
    return min(1.0, max(0.25, 2 * nu)) if keep == "auto" else float(keep)


class EntropySVDD(SVDD):
    """`SVDD` that starts from the rows whose kernel distances to the others have the highest entropy.

    Parameters
    ----------
    keep : the share of the weight to keep; "auto" is `max(0.25, 2 nu)`.
    tau : if given, keep the rows with `H >= H_max - tau (H_max - H_min)` instead, as published. Either way, rows
        are added by entropy until the problem is feasible.
    n_anchors : measure against this many sampled rows; None for all of them, at quadratic cost.
    exact : refine against the dropped rows, which gives `SVDD`'s optimum. Without it, `kkt_gap_` concerns the
        kept rows alone.

    The others are `SVDD`'s.

    Attributes
    ----------
    entropy_ : (rows,) each row's entropy; NaN where its weight is 0.
    kept_ : the kept rows' places in the input.
    """

    _rules: ClassVar[Mapping[str, Rule]] = {
        "keep": SHARE | AUTO,
        "tau": number(0, 1, "[]") | NONE,
        "n_anchors": whole(2) | NONE,
        "exact": FLAG,
    }

    def __init__(
        self,
        nu: float = 0.05,
        *,
        keep: float | str = "auto",
        tau: float | None = None,
        n_anchors: int | None = ANCHORS,
        exact: bool = True,
        C: float | None = None,
        kernel: str = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        standardize: bool = True,
        tol: float = 1e-4,
        device: str = "auto",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self._store(locals())

    keep: Any
    tau: float | None
    n_anchors: int | None
    exact: bool

    def _solve(self, training: Training, problem: OneClass, space: Space, seed: int) -> Solution:
        distinct = Distinct(training.in_memory(self).with_weight_only())
        piece = distinct.piece
        deficit, ceiling = entropy_deficit(piece, space, self.n_anchors, seed)
        share = share_to_keep(self.keep, 1 / (problem.bound * training.total_weight))
        rows = outermost(piece, deficit, problem, share, self.tau)
        is_kept = piece.backend.xp.zeros(len(piece), bool)
        is_kept[rows] = True
        self.entropy_ = training.per_row(distinct.whole, distinct.per_row(ceiling - deficit), np.nan)
        self.kept_ = np.flatnonzero(training.per_row(distinct.whole, distinct.per_row(is_kept), False))
        kept = piece.take(rows)
        return Solution.of(solve_reduced([problem], [piece if self.exact else kept], [kept], space, seed)[0], distinct)
