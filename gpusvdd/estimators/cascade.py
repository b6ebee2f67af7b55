"""The supervised model: a cascade SVM."""

import math
from collections.abc import Mapping
from itertools import combinations
from typing import Any, ClassVar, Self

import numpy as np

from gpusvdd.backends.space import Space
from gpusvdd.estimators.labels import required
from gpusvdd.estimators.one_vs_one import OneVsOne
from gpusvdd.estimators.parameters import AUTO, NONE, POSITIVE, Rule, instance, number, one_of, whole
from gpusvdd.estimators.spaces import kernel_space
from gpusvdd.estimators.training import Training
from gpusvdd.partitions import Handle, InMemory, Partitions
from gpusvdd.partitions.duplicates import Distinct
from gpusvdd.partitions.piece import Piece
from gpusvdd.solver.cascade import Cascade, last_pools, run_cascade
from gpusvdd.solver.pegasos import EPOCHS, FEWEST_STEPS, Schedule, finish_by_pegasos
from gpusvdd.solver.problem import Problem, TwoClass
from gpusvdd.solver.refine import refine
from gpusvdd.solver.solution import fetch_solutions, warn_unless_converged
from gpusvdd.solver.start import solve

PART_ROWS = 4096  # For n_parts="auto", where the cascade is not just a way to the exact optimum.
PAIRS_AT_ONCE = 256  # Each pair of classes copies its rows, so pairs take turns.
MOST_CLASSES = 2000
Pair = tuple[int, int]


def _class_weighted(piece: Piece, factors: np.ndarray) -> Piece:
    return piece.weighted(piece.weight * piece.backend.asarray(factors)[piece.labels]).with_weight_only()


def _pair_views(piece: Piece, pairs: list[Pair]) -> list[Piece]:
    return [piece.where((piece.labels == first) | (piece.labels == second)) for first, second in pairs]


def _sizes(pieces: list[Piece]) -> list[tuple[int, float]]:
    return [(len(piece), float(piece.weight.sum())) for piece in pieces]


class CascadeSVC(OneVsOne):
    """A support vector classifier that solves parts of the data, merges their support vectors, and then finishes.

    Several classes are fitted one against one. `decision_function`, `support_`, `n_support_`, `dual_coef_`,
    `intercept_` and `coef_` mean what they mean in `sklearn.svm.SVC`.

    Parameters
    ----------
    C, kernel, gamma, degree, coef0, class_weight, tol, decision_function_shape : as in `sklearn.svm.SVC`.
        The kernel is "rbf", "linear", "poly" or "sigmoid".
    n_parts : how many stratified parts. "auto" is whatever is fastest on one machine, and the partitions on a cluster.
    n_layers : how many times to merge in pairs. None is down to one part, or once before Pegasos.
    finish : "exact" refines against all rows, to the optimum. "pegasos" runs packed Pegasos from the mean of the last
        layer's models, for problems with too many support vectors for one solve. "none" solves the survivors alone.
    pack_size, n_packs, draw : Pegasos's rows in a pack (at most 1024), its packs ("auto" is three epochs, or
        8192 steps if that is more), and whether it draws from "all" rows or the cascade's "survivors".
    device, random_state, verbose : as in `SVDD`.

    Attributes
    ----------
    kkt_gap_ : the largest gap of any pair of classes; on the survivors alone for `finish="none"`, NaN for "pegasos".
    n_iter_ : each pair's steps.

    Examples
    --------
    >>> CascadeSVC().fit([[0, 0], [0, 1], [5, 5], [5, 6]], ["low", "low", "high", "high"]).predict([[4, 6]]).tolist()
    ['high']
    """

    _rules: ClassVar[Mapping[str, Rule]] = {
        "C": POSITIVE,
        "kernel": one_of("rbf", "linear", "poly", "sigmoid"),
        "gamma": one_of("scale", "auto", "mean-distance") | number(0, ends="[)"),
        "coef0": number(-math.inf),
        "n_parts": whole(1) | AUTO,
        "n_layers": whole(0) | NONE,
        "finish": one_of("exact", "pegasos", "none"),
        "pack_size": whole(1, 1024),
        "n_packs": whole(1) | AUTO,
        "draw": one_of("all", "survivors"),
        "class_weight": one_of("balanced", None) | instance("a dict from labels to weights", dict),
        "decision_function_shape": one_of("ovr", "ovo"),
    }

    def __init__(
        self,
        C: float = 1.0,
        *,
        kernel: str = "rbf",
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
        n_parts: int | str = "auto",
        n_layers: int | None = None,
        finish: str = "exact",
        pack_size: int = 256,
        n_packs: int | str = "auto",
        draw: str = "all",
        class_weight: Any = None,
        tol: float = 1e-3,
        decision_function_shape: str = "ovr",
        device: str = "auto",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self._store(locals())

    C: float
    n_parts: Any
    n_layers: int | None
    finish: str
    pack_size: int
    n_packs: Any
    draw: str
    class_weight: Any
    tol: float

    def _fit_work(self, rows: int, columns: int) -> float:
        return 0.3 * rows * rows * (columns + 10)

    def _class_factors(self, training: Training) -> np.ndarray:
        totals, labels = training.class_weights, training.classes.tolist()
        if self.class_weight == "balanced":
            return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1.0)
        given = self.class_weight or {}
        if (unknown := set(given) - set(labels)) and not set(labels) <= set(given):
            raise ValueError(f"class_weight names {sorted(unknown, key=str)}, but the classes are {labels}.")
        if not all(number(0, ends="[)").allows(factor) for factor in given.values()):
            raise ValueError(f"class_weight must hold finite numbers that are not negative. Got {given}.")
        return np.array([given.get(label, 1.0) for label in labels], np.float64)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit on the rows of `X` and their labels `y`."""
        with self._fitting(X, sample_weight, required(y, self)) as training:
            factors, seed = self._class_factors(training), self._seed()
            present = self._keep_classes(training, training.class_weights * factors)
            if not 2 <= len(present) <= MOST_CLASSES:
                raise ValueError(
                    f"y must hold 2 to {MOST_CLASSES} classes with any weight; got {len(present)} class(es)."
                )
            space, self.gamma_ = kernel_space(self, training, None, seed, any_origin=True)
            parts, distinct = training.parts.derive(_class_weighted, factors), None
            if isinstance(parts, InMemory):
                distinct = Distinct(parts.parts[0])
                parts = InMemory(distinct.piece)
            elif self.finish != "exact":
                parts = parts.shuffled(seed)  # Without a scan, the parts must be alike.
            pairs, solutions = list(combinations(present.tolist(), 2)), []
            for start in range(0, len(pairs), PAIRS_AT_ONCE):
                group = pairs[start : start + PAIRS_AT_ONCE]
                problems: list[Problem] = [
                    TwoClass(bound=float(self.C), tol=training.tightened(self.tol), positive=a) for a, _ in group
                ]
                pools = self._solve(parts.derive(_pair_views, group), problems, space, seed)
                solutions += fetch_solutions(parts, pools, distinct)
            self.class_weight_ = factors[present]
            self._adopt(solutions, present, training.lengths)
            self.kkt_gap_ = math.nan if self.finish == "pegasos" else max(solution.gap for solution in solutions)
            if self.kkt_gap_ >= 2 and not self.n_iter_.all():
                raise ValueError("The kernel's values are so large that rounding hides the classes. Scale the columns.")
            warn_unless_converged(self.kkt_gap_, self.tol, int(self.n_iter_.sum()))
        return self

    def _solve(self, views: Partitions, problems: list[Problem], space: Space, seed: int) -> Handle:
        cuts = 1 if self.n_parts == "auto" else math.ceil(self.n_parts / len(views))
        if isinstance(views, InMemory):
            if cuts == 1 and self.finish == "exact":
                return solve(problems, views.parts[0], space, seed)
            cuts = math.ceil(max(map(len, views.parts[0])) / PART_ROWS) if self.n_parts == "auto" else cuts
        plan = Cascade(problems, space, seed, cuts)
        default_layers = 1 if self.finish == "pegasos" else math.inf
        layers = run_cascade(views, plan, default_layers if self.n_layers is None else self.n_layers)
        if self.finish != "pegasos":
            return refine(views, views.merge(last_pools, layers, plan, self.finish == "none"))
        schedules = []
        for problem, (rows, weight) in zip(problems, np.sum(views.gather(_sizes), axis=0).tolist(), strict=True):
            packs = (
                math.ceil(max(EPOCHS * rows, FEWEST_STEPS) / self.pack_size) if self.n_packs == "auto" else self.n_packs
            )
            schedules.append(Schedule(problem, int(rows), weight, self.pack_size, packs, self.draw == "survivors"))
        return finish_by_pegasos(views, layers, schedules, plan.seed)
