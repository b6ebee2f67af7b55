"""SVDD by Map/Reduce over bags."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from gpusvdd.backends import CPU
from gpusvdd.backends.space import Space
from gpusvdd.estimators.parameters import AUTO, Rule, one_of, whole
from gpusvdd.estimators.svdd import SVDD
from gpusvdd.estimators.training import Training
from gpusvdd.partitions import InMemory
from gpusvdd.partitions.duplicates import Distinct
from gpusvdd.partitions.sampling import sample_rows
from gpusvdd.solver.bags import Bagging, merge_bags, solve_bags
from gpusvdd.solver.expansion import Expansion
from gpusvdd.solver.problem import OneClass
from gpusvdd.solver.solution import Solution, fetch_solutions

BAG_ROWS, MOST_BAGS = 10_000, 128
SAMPLE_ROWS = 20_000


def _widened(solution: Solution, problem: OneClass, training: Training, seed: int) -> Solution:
    """Grow a sphere that was fitted to some rows only, until at most `nu` of a sample of all rows lies outside."""
    sample, space = sample_rows(training.parts, training.total_weight, SAMPLE_ROWS, seed), solution.space
    model = Expansion(CPU, space, solution.support.X, solution.coef)
    gradient = model(sample.points(space)) + problem.linear(sample, space)
    order = np.argsort(gradient)
    outside = int(np.searchsorted(sample.weight[order].cumsum() * problem.bound, 1.0))
    lowered = max(solution.level - gradient[order[min(outside, len(order) - 1)]], 0.0)
    return replace(solution, level=solution.level - lowered, inside=solution.inside - lowered)


class BaggedSVDD(SVDD):
    """`SVDD` from the support vectors of disjoint bags, which are solved side by side, in memory or on a cluster.

    Parameters
    ----------
    n_bags : how many random bags. On a cluster each partition is a bag, or is cut into several if this asks for more.
    merge : "exact" refines the union of the bags' support vectors against all rows, and gives `SVDD`'s optimum.
        "one-pass" stops before that scan. "containment" is the published rule, which keeps only the support
        vectors inside exactly one bag's sphere. For those two, `kkt_gap_` concerns the merged rows alone, and the
        radius is raised until about `nu` of all rows, at most, lie outside.
    checkpoint : a folder or fsspec URL. Solved bags are kept there, and the same job run again starts from them.

    The others are `SVDD`'s.

    Attributes
    ----------
    bags_ : each bag's `SVDD`, after a fit in memory.
    bag_of_ : (rows,) each row's bag, or -1 where its weight is 0, after a fit in memory.
    """

    _rules: ClassVar[Mapping[str, Rule]] = {
        "n_bags": whole(1) | AUTO,
        "merge": one_of("exact", "one-pass", "containment"),
    }

    def __init__(
        self,
        nu: float = 0.05,
        *,
        n_bags: int | str = "auto",
        merge: str = "exact",
        checkpoint: str | os.PathLike[str] | None = None,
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

    n_bags: Any
    merge: str
    checkpoint: Any

    def _solve(self, training: Training, problem: OneClass, space: Space, seed: int) -> Solution:
        parts, distinct = training.parts, None
        if training.whole is None:
            count = 1 if self.n_bags == "auto" else math.ceil(self.n_bags / len(parts))
            # Partitions are often sorted. The scan makes up for that; without one, the bags must be alike.
            parts = parts if self.merge == "exact" else parts.shuffled(seed)
        else:
            rows = piece = training.whole.with_weight_only()
            if self.merge == "exact":
                distinct = Distinct(rows)
                piece = distinct.piece
            automatic = min(math.ceil(len(piece) / BAG_ROWS), MOST_BAGS)
            parts, count = InMemory(piece), min(automatic if self.n_bags == "auto" else self.n_bags, len(piece))
        folder = None if self.checkpoint is None else os.fspath(self.checkpoint)
        if folder is not None and "://" not in folder:
            folder = os.path.abspath(os.path.expanduser(folder))  # A worker has its own working directory.
        plan = Bagging(problem, space, training.total_weight, seed, count, folder)
        bags = solve_bags(parts, plan)
        if training.whole is not None:
            self.bags_ = [SVDD._from_solution(self, Solution.of(bag), training.lengths) for bag in bags[0]]
            dealt = piece.backend.asarray(plan.deal(piece))
            self.bag_of_ = training.per_row(rows, distinct.per_row(dealt) if distinct else dealt, -1)
        solution = fetch_solutions(parts, merge_bags(parts, bags, problem, self.merge), distinct)[0]
        return solution if self.merge == "exact" else _widened(solution, problem, training, seed)
