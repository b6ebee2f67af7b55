"""A classifier made of one expansion for each pair of classes, laid out and scored as scikit-learn's SVC."""

from itertools import combinations
from typing import Any

import numpy as np
from scipy import sparse

from gpusvdd.backends import CPU
from gpusvdd.backends.protocol import Backend
from gpusvdd.backends.space import Array, Space
from gpusvdd.estimators.classifier import Classifier
from gpusvdd.estimators.spaces import space_state
from gpusvdd.partitions.duplicates import Distinct
from gpusvdd.partitions.piece import Piece, as_dense, join, row_numbers, take_rows
from gpusvdd.solver.expansion import Expansion
from gpusvdd.solver.solution import Solution


def merged_expansion(backend: Backend, space: Space, Z: Array, coef: np.ndarray) -> Expansion:
    """An expansion on `backend`, with equal rows as one term."""
    piece = Distinct(Piece(CPU, Z, coef, np.zeros(len(coef), np.int32), np.arange(len(coef)))).piece
    return Expansion(backend, space, backend.asarray(piece.X), backend.asarray(piece.weight))


class OneVsOne(Classifier):
    kernel: str
    decision_function_shape: str

    def _row_work(self) -> float:
        return len(self.support_) * (self.n_features_in_ + 10.0)

    def _row_scratch(self) -> int:
        return 96 + 24 * len(self.intercept_)

    def _keeps_sparse(self, backend: Backend) -> bool:
        return backend is CPU and bool(self._space["wide"])

    def _adopt(self, solutions: list[Solution], present: np.ndarray, lengths: list[int]) -> None:
        """Lay the pairs' coefficients out as LIBSVM does: support vectors by class, a line for each other class."""
        found, count = join([solution.support for solution in solutions]), len(present)
        _, firsts, places = np.unique(found.ids, return_index=True, return_inverse=True)
        order = np.argsort(found.labels[firsts], kind="stable")
        support, columns = found.take(firsts[order]), np.argsort(order)[places]
        pairs = np.array(list(combinations(range(count), 2))).repeat([len(s.coef) for s in solutions], axis=0)
        lines = np.where(found.labels == present[pairs[:, 0]], pairs[:, 1] - 1, pairs[:, 0])
        # With two classes scikit-learn turns the signs, so that a positive score means the second class.
        sign = -1.0 if count == 2 else 1.0
        self.dual_coef_ = np.zeros((count - 1, len(support)))
        self.dual_coef_[lines, columns] = sign * np.concatenate([solution.coef for solution in solutions])
        self.intercept_ = self._biases = -sign * np.array([solution.level for solution in solutions])
        self.support_, self.support_vectors_ = (
            row_numbers(support.ids, lengths),
            support.X.astype(np.float64, copy=False),
        )
        self.n_support_ = np.bincount(np.searchsorted(present, support.labels), minlength=count).astype(np.int32)
        if sparse.issparse(self.support_vectors_):
            self.dual_coef_ = type(self.support_vectors_)(self.dual_coef_)
        self._space = space_state(max((solution.space for solution in solutions), key=lambda space: space.precision))
        self.n_iter_ = np.array([solution.steps for solution in solutions])
        if self.kernel == "linear":
            self.intercept_ = self._biases - self.coef_ @ self._space["mean"]

    def _pair_terms(self) -> list[tuple[Array, np.ndarray]]:
        """Each pair's support vectors and coefficients."""
        coef, ends, terms = as_dense(self.dual_coef_), np.cumsum([0, *self.n_support_]), []
        for first, second in combinations(range(len(self.classes_)), 2):
            rows = np.r_[ends[first] : ends[first + 1], ends[second] : ends[second + 1]]
            own = coef[np.where(rows < ends[first + 1], second - 1, first), rows]
            terms.append((take_rows(self.support_vectors_, rows[own != 0]), own[own != 0]))
        return terms

    @property
    def coef_(self) -> np.ndarray:
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        return np.stack([coef @ Z for Z, coef in self._pair_terms()])

    def _build_expansions(self, backend: Backend) -> list[Expansion]:
        space = Space(**self._space)
        return [merged_expansion(backend, space, Z, coef) for Z, coef in self._pair_terms()]

    def _pair_scores(self, backend: Backend, X: Array) -> Array:
        """(pairs, rows)"""
        models = self._cached(backend, self._build_expansions)
        points = backend.prepare(X, models[0].space)
        sums = backend.xp.stack([model(points) for model in models])
        if not (points.space.gaussian or bool(backend.xp.isfinite(sums).all())):
            raise ValueError(f"The kernel overflows on X, whose largest value is {float(abs(X).max()):g}.")
        sums += backend.asarray(self._biases)[:, None]
        return sums

    def _by_class(self, backend: Backend, for_first: Array, for_second: Array) -> Array:
        """(classes, rows): the sum of what each pair gives its two classes, added in order whatever the batch."""
        count, start = len(self.classes_), 0
        sums = backend.xp.zeros((count, for_first.shape[1]), for_first.dtype)
        for first in range(count - 1):
            own = slice(start, start := start + count - 1 - first)
            sums[first] += for_first[own].sum(axis=0) if sums.dtype.kind == "i" else for_first[own].cumsum(axis=0)[-1]
            sums[first + 1 :] += for_second[own]
        return sums

    def _votes(self, backend: Backend, scores: Array) -> Array:
        wins = (scores > 0).astype(np.int16)
        return self._by_class(backend, wins, 1 - wins)

    def _decisions(self, backend: Backend, X: Array) -> Array:
        scores = self._pair_scores(backend, X)
        if len(self.classes_) == 2:
            return scores[0]
        if self.decision_function_shape == "ovo":
            return scores.T
        votes, sums = self._votes(backend, scores), self._by_class(backend, scores, -scores)
        return (votes + sums / (3 * (abs(sums) + 1))).T

    def _class_numbers(self, backend: Backend, X: Array) -> Array:
        scores = self._pair_scores(backend, X)
        # A tie goes to the first class, as in LIBSVM.
        winners = scores[0] >= 0 if len(self.classes_) == 2 else self._votes(backend, scores).argmax(axis=0)
        return winners.astype(np.int64)

    def decision_function(self, X: Any) -> Any:
        """(rows,) for two classes, positive for the second. Else (rows, classes), or (rows, pairs) under "ovo"."""
        return self._by_rows(X, self._decisions)
