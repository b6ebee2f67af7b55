"""What SVDD and the one-class SVM share: a single kernel expansion, fitted exactly."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpusvdd.backends import CPU
from gpusvdd.backends.protocol import Backend
from gpusvdd.backends.space import SQUARED, Array, Space
from gpusvdd.estimators.detector import Detector, weighted_squares
from gpusvdd.estimators.spaces import space_state
from gpusvdd.estimators.training import Training
from gpusvdd.partitions.duplicates import Distinct
from gpusvdd.partitions.piece import as_dense, row_numbers
from gpusvdd.solver.bags import Bagging, merge_bags, solve_bags
from gpusvdd.solver.expansion import Expansion
from gpusvdd.solver.problem import OneClass
from gpusvdd.solver.smo import ROUGHEST
from gpusvdd.solver.solution import Solution, fetch_solutions, warn_unless_converged
from gpusvdd.solver.start import solve


class OneClassMachine(Detector):
    nu: float
    support_vectors_: Any
    dual_coef_: Any

    def _fit_work(self, rows: int, columns: int) -> float:
        return rows * (300 + 3 * self.nu**2 * rows) * (columns + 10)

    def _row_work(self) -> float:
        return len(self._terms[0]) * (self.n_features_in_ + 10.0)

    def _reference_count(self) -> int:
        return len(self._terms[0])

    def _keeps_sparse(self, backend: Backend) -> bool:
        return backend is CPU and bool(self._space["wide"])

    def _solve(self, training: Training, problem: OneClass, space: Space, seed: int) -> Solution:
        if training.whole is None:
            bags = solve_bags(training.parts, Bagging(problem, space, training.total_weight, seed))
            return fetch_solutions(training.parts, merge_bags(training.parts, bags, problem, "exact"))[0]
        distinct = Distinct(training.whole.with_weight_only())
        return Solution.of(solve([problem], [distinct.piece], space, seed)[0], distinct)

    def _keep(self, solution: Solution, lengths: list[int], tol: float) -> None:
        warn_unless_converged(solution.gap, tol, solution.steps)
        # Scoring uses the solver's own terms. Adding up thousands of repeats again would round past the threshold.
        self._space, self._terms = space_state(solution.space), solution.terms
        self.support_ = row_numbers(solution.support.ids, lengths)
        self.support_vectors_ = solution.support.X.astype(np.float64, copy=False)
        self.kkt_gap_, self.n_iter_ = solution.gap, solution.steps

    def _build_expansion(self, backend: Backend) -> Expansion:
        rows, coef = self._terms
        return Expansion(
            backend, Space(**self._space), backend.asarray(self.support_vectors_[rows]), backend.asarray(coef)
        )

    def _sums(self, backend: Backend, X: Array, enough: float = math.inf) -> tuple[Expansion, Any, Array]:
        """The expansion, the prepared rows, and their sums, which are exact up to `enough`."""
        model = self._cached(backend, self._build_expansion)
        points = backend.prepare(X, model.space)
        if math.isinf(enough) or len(points) < 1000:
            return model, points, model(points)
        return model, points, model.exact_below(enough * (1 + 2 * ROUGHEST), X, points)

    def _build_references(self, backend: Backend) -> tuple[Array, Array, Array, Array]:
        """For explanations: an origin, the deviations, the standardised support vectors, and their coefficients."""
        origin, deviation = self._space["origin"], self._space["deviation"]
        Z, coef = self.support_vectors_[self._terms[0]], self._terms[1]
        if self._space["kernel"] == "linear":
            Z, coef = np.asarray(coef @ Z).reshape(1, -1), np.ones(1)
        plain = replace(Space.of_distance(origin, deviation, SQUARED, "float64"), wide=self._space["wide"])
        return tuple(backend.asarray(array) for array in (origin, deviation, CPU.prepare(Z, plain).values, coef))

    def _contributions(self, backend: Backend, X: Array) -> Array:
        xp, (origin, deviation, Z, coef) = backend.xp, self._cached(backend, self._build_references)
        x, gamma = (as_dense(X) - origin) / deviation, self._space["gamma"]
        # |x|^2 is the same for every support vector, so the softmax does not need it.
        logits = 2 * gamma * x @ Z.T + (xp.log(coef) - gamma * (Z * Z).sum(axis=1))
        weights = xp.exp(xp.maximum(logits - logits.max(axis=1, keepdims=True), -600.0))
        return weighted_squares(x, Z, weights / weights.sum(axis=1, keepdims=True), xp)
