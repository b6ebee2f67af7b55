"""Support vector data description."""

import math
from typing import Any, Self

import numpy as np

from gpusvdd.backends.protocol import Backend
from gpusvdd.backends.space import Array, Points
from gpusvdd.estimators.one_class import OneClassMachine
from gpusvdd.estimators.spaces import kernel_space
from gpusvdd.solver.problem import OneClass
from gpusvdd.solver.solution import Solution

FARTHEST = 1e290  # Stands for a squared distance that overflows.


def sphere_problem(nu: float, C: float | None, total_weight: float, tol: float) -> OneClass:
    if C is not None and C * total_weight < 1 - 1e-12:
        raise ValueError(f"C={C:g} admits no solution: it must be at least 1 / total weight = {1 / total_weight:g}.")
    return OneClass(bound=1 / (nu * total_weight) if C is None else float(C), tol=tol)


class SVDD(OneClassMachine):
    """The smallest sphere in kernel space that leaves at most a share `nu` of the rows outside.

    Parameters
    ----------
    nu : the most that may be flagged of the training weight, in (0, 1].
    C : if given, replaces `nu` as `1 / (nu * total weight)`. `C >= 1` is the hard sphere.
    kernel : "rbf", "linear" or "poly".
    gamma : a number; "scale", one over the number of varying columns (or, without `standardize`, over the sum of
        their variances); "mean-distance", `1 / (2 s^2)` with `s` the mean distance between rows; or "auto", one
        over the number of columns.
    degree, coef0 : of the polynomial kernel, `(gamma x.z + coef0)^degree`.
    standardize : learn each column's mean and deviation, ignoring wild values, and apply them in every method.
    tol : the relative KKT gap at which the fit stops.
    device : "auto", "cpu", "cuda" or "cuda:N".
    random_state : seeds the starting point. The optimum does not depend on it.
    verbose : show a progress bar.

    Attributes
    ----------
    support_ : (m,) the support vectors' rows in the input.
    support_vectors_ : (m, columns), in the input's units.
    dual_coef_ : (1, m), summing to 1.
    radius_ : of the sphere, in kernel space.
    offset_ : the threshold on `score_samples`: the logarithm of the kernel sum for "rbf", else minus the squared
        distance to the centre.
    center_ : (columns,), for the linear kernel.
    gamma_, kkt_gap_, n_iter_ : the `gamma` used, the gap reached, and the SMO steps taken.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(1000, 2))
    >>> SVDD(nu=0.05).fit(X).predict([[0.0, 0.0], [6.0, 6.0]]).tolist()
    [1, -1]
    """

    def __init__(
        self,
        nu: float = 0.05,
        *,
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

    C: float | None
    kernel: str
    standardize: bool
    tol: float

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit on the rows of `X`. `y` is ignored; a weight of 2 acts as the row given twice."""
        with self._fitting(X, sample_weight) as training:
            seed = self._seed()
            space, self.gamma_ = kernel_space(self, training, bool(self.standardize), seed)
            problem = sphere_problem(self.nu, self.C, training.total_weight, training.tightened(self.tol))
            self._adopt(self._solve(training, problem, space, seed), training.lengths)
        return self

    def _adopt(self, solution: Solution, lengths: list[int]) -> None:
        self._keep(solution, lengths, self.tol)
        self.dual_coef_, self._energy = solution.coef[None], solution.energy
        gaussian = solution.space.gaussian
        self.radius_ = math.sqrt(max(gaussian + solution.energy - 2 * solution.level, 0.0))
        self.offset_ = math.log(max(solution.inside, 1e-300)) if gaussian else 2 * solution.inside - solution.energy
        if self.kernel == "linear":
            self.center_ = np.asarray(solution.coef @ self.support_vectors_).reshape(-1)

    @staticmethod
    def _from_solution(owner: Any, solution: Solution, lengths: list[int]) -> "SVDD":
        """A fitted SVDD with the parameters and columns of `owner`, which solved it as one of several."""
        shared: dict[str, Any] = {name: value for name, value in vars(owner).items() if name in _PARAMETERS}
        sphere = SVDD(**shared)
        sphere.__dict__.update({name: vars(owner)[name] for name in _INHERITED if name in vars(owner)}, _cache={})
        sphere._adopt(solution, lengths)
        return sphere

    def _squared_distances(self, backend: Backend, X: Array) -> Array:
        return self._squares_of(backend, *self._sums(backend, X)[1:])

    def _squares_of(self, backend: Backend, points: Points, sums: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            squares = backend.xp.maximum(backend.diagonal(points) - 2 * sums + self._energy, 0.0)
        return backend.xp.fmin(squares, FARTHEST)

    def _distances(self, backend: Backend, X: Array) -> Array:
        return backend.xp.sqrt(self._squared_distances(backend, X))

    def _scores(self, backend: Backend, X: Array, enough: float = math.inf) -> Array:
        if self._space["kernel"] != "rbf":
            return -self._squared_distances(backend, X)
        model, points, sums = self._sums(backend, X, math.exp(enough))
        return model.log(points, sums)

    def distance(self, X: Any) -> Any:
        """(rows,): the distance to the sphere's centre, in kernel space."""
        return self._by_rows(X, self._distances)


_PARAMETERS = frozenset(vars(SVDD()))
_INHERITED = ("n_features_in_", "feature_names_in_", "gamma_")
