"""scikit-learn's OneClassSVM, on this library's solver."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.utils import Tags

from gpusvdd.backends.blocks import BlockBackend
from gpusvdd.backends.protocol import Backend
from gpusvdd.backends.space import Array, Space
from gpusvdd.estimators.one_class import OneClassMachine
from gpusvdd.estimators.parameters import CALLABLE, FLAG, POSITIVE, Rule, number, one_of, whole
from gpusvdd.estimators.spaces import kernel_space
from gpusvdd.estimators.training import Training
from gpusvdd.partitions.piece import Piece, as_dense
from gpusvdd.partitions.sampling import to_host
from gpusvdd.solver.problem import OneClass
from gpusvdd.solver.solution import Solution
from gpusvdd.solver.start import solve

TOL_SHARE = 0.1  # scikit-learn's default tol is 1e-3, and the relative gap sought is 1e-4.


class OneClassSVM(OneClassMachine):
    """The one-class SVM, with `sklearn.svm.OneClassSVM`'s parameters, defaults, attributes and score scale.

    `tol` is relative: the fit stops at a KKT gap of `tol / 10` of the boundary's level. `shrinking` and
    `cache_size` are accepted and have no effect. Rows on the boundary are inside, so at most `nu` of the training
    weight is flagged. `device`, `random_state` and `verbose` are as in `SVDD`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> OneClassSVM(nu=0.05).fit(X).predict([[0.0, 0.0], [6.0, 6.0]]).tolist()
    [1, -1]
    """

    _rules: ClassVar[Mapping[str, Rule]] = {
        "kernel": one_of("rbf", "linear", "poly", "sigmoid", "precomputed") | CALLABLE,
        "gamma": one_of("scale", "auto", "mean-distance") | number(0, ends="[)"),
        "coef0": number(-math.inf),
        "shrinking": FLAG,
        "cache_size": POSITIVE,
        "max_iter": whole(-1),
    }

    def __init__(
        self,
        *,
        kernel: str | Callable[[Any, Any], Any] = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        tol: float = 1e-3,
        nu: float = 0.5,
        shrinking: bool = True,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self._store(locals())

    kernel: Any
    tol: float
    max_iter: int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    @property
    def _has_own_kernel(self) -> bool:
        return self.kernel == "precomputed" or callable(self.kernel)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit on the rows of `X`, or on their square kernel matrix if `kernel="precomputed"`. `y` is ignored."""
        with self._fitting(X, sample_weight) as training:
            seed, total = self._seed(), training.total_weight
            tol, max_steps = TOL_SHARE * self.tol, math.inf if self.max_iter < 0 else self.max_iter
            problem = OneClass(
                bound=1 / (self.nu * total), tol=training.tightened(tol), max_steps=max_steps, sphere=False
            )
            if self._has_own_kernel:
                solution, self.gamma_ = self._solve_on_blocks(training, problem, seed), 0.0
            else:
                space, self.gamma_ = kernel_space(self, training, None, seed)
                solution = self._solve(training, problem, space, seed)
            self._keep(solution, training.lengths, tol)
            self._total = self.nu * total
            self.support_ = self.support_.astype(np.int32 if training.rows < 2**31 else np.int64)
            self.dual_coef_ = self._total * solution.coef[None]
            if sparse.issparse(self.support_vectors_):
                self.dual_coef_ = type(self.support_vectors_)(self.dual_coef_)
            self.offset_ = np.array([self._total * solution.inside])
            self.fit_status_, self.shape_fit_ = int(solution.gap > tol), (training.rows, training.columns)
        return self

    def _solve_on_blocks(self, training: Training, problem: OneClass, seed: int) -> Solution:
        data, kernel = to_host(training.in_memory(self)), self.kernel
        X = data.X
        if callable(kernel):
            backend = BlockBackend(lambda rows, columns: as_dense(kernel(X[rows], X[columns])))
        elif sparse.issparse(X) or X.shape[0] != X.shape[1]:
            raise ValueError(f"Precomputed matrix must be a square, dense matrix. Input is {X.shape[0]}x{X.shape[1]}.")
        else:
            backend = BlockBackend(lambda rows, columns: X[np.ix_(rows, columns)])
        places = np.arange(len(data))
        piece = Piece(backend, places[:, None], data.weight, data.labels, places).with_weight_only()
        # The block backend ignores the space. This one asks for float64, and promises nothing of the kernel.
        space = Space("sigmoid", 1.0, np.zeros(1), np.ones(1), np.zeros(1))
        solution = Solution.of(solve([problem], [piece], space, seed)[0])
        support = data.take(solution.support.ids)
        return replace(solution, support=support if callable(kernel) else replace(support, X=np.empty((0, 0))))

    @property
    def intercept_(self) -> np.ndarray:
        return -self.offset_

    @property
    def n_support_(self) -> np.ndarray:
        return np.array([len(self.support_)], np.int32)

    @property
    def coef_(self) -> Any:
        if self.kernel != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        return self.dual_coef_ @ self.support_vectors_

    def _scores(self, backend: Backend, X: Array, enough: float = math.inf) -> Array:
        if not self._has_own_kernel:
            scores = self._sums(backend, X, enough / self._total)[2] * self._total
            # A row on which the kernel overflows is as far out as a row can be.
            return scores if self._space["kernel"] == "rbf" else backend.xp.fmax(scores, -np.finfo(np.float64).max)
        X = backend.to_host(X)
        block = self.kernel(X, self.support_vectors_) if callable(self.kernel) else X[:, self.support_]
        return backend.asarray((np.asarray(as_dense(block)) * as_dense(self.dual_coef_)[0]).sum(axis=1))

    def _contributions(self, backend: Backend, X: Array) -> Array:
        if self._has_own_kernel:
            raise ValueError("explain needs a built-in kernel, since it must know how columns enter it.")
        return super()._contributions(backend, X)

    def _set_threshold(self, threshold: float) -> None:
        if self.kernel == "rbf" and threshold <= 0:
            raise ValueError(
                "Too many calibration rows score exactly 0, being far from every support vector, so no threshold "
                "gives this rate. Lower gamma, or use SVDD, whose scores keep far rows in order."
            )
        self.offset_ = np.array([threshold])
