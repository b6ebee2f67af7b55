"""The local outlier factor, against small random samples."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from gpusvdd.backends import CPU
from gpusvdd.backends.protocol import Backend
from gpusvdd.backends.space import Array
from gpusvdd.estimators.detector import Detector, weighted_squares
from gpusvdd.estimators.parameters import Rule, number, one_of, whole
from gpusvdd.estimators.training import Training
from gpusvdd.partitions.moments import moments, standardisation
from gpusvdd.partitions.piece import Piece, as_dense
from gpusvdd.partitions.sampling import fetch_rows
from gpusvdd.solver.lof import Samples, Scorer, draw_samples
from gpusvdd.solver.progress import report

MOST_SAMPLE_VALUES = 1 << 28
CHUNK_VALUES = 1 << 21  # Of prepared rows and their sums, at a time.


def _indices(piece: Piece, samples: Samples, scorer: Scorer | None = None) -> np.ndarray:
    scorer, indices = scorer or Scorer(piece.backend, samples), np.empty(len(piece))
    stored = piece.X.size // max(len(piece), 1) if samples.wide else piece.X.shape[1]
    step = 64 + CHUNK_VALUES * (1 if piece.backend is CPU else 32) // (stored + 6 * len(samples.reach))
    for start in range(0, len(piece), step):
        report("scoring rows", start / len(piece))
        indices[start : start + step] = piece.backend.to_host(scorer.index(piece.X[start : start + step]))
    return indices


class SubsampledLOF(Detector):
    """A row's outlier index is its mean local outlier factor against `n_rounds` random samples.

    An index near 1 is normal; higher is sparser than the rows nearby. `score_samples` is minus the index.

    Parameters
    ----------
    n_neighbors : capped at one less than the sample. Rows tied with the last neighbour count too.
    sample_size, n_rounds : rows in a sample, and samples.
    metric : "euclidean", "manhattan" or "cosine".
    sampling : "uniform", or "weighted" to draw first the rows drawn least so far.
    scoring : "all" scores every row against every sample. "sampled", the published rule, gives a training row the
        mean of its LOF within the samples that drew it.
    floor : no k-distance counts as less than this share of the sample's median one, so repeats are harmless.
        With 0 and one round on all rows, the index is exact LOF.
    contamination : the share of training rows that `predict` flags.
    standardize, device, random_state, verbose : as in `SVDD`.

    Attributes
    ----------
    outlier_index_ : (rows,) of the training rows.
    offset_ : the threshold on `score_samples`.
    n_neighbors_ : the number used.

    Examples
    --------
    >>> X = np.vstack([np.random.default_rng(0).normal(size=(500, 2)), [[8, 8]]])
    >>> SubsampledLOF().fit(X).top(1).tolist()
    [500]
    """

    _rules: ClassVar[Mapping[str, Rule]] = {
        "n_neighbors": whole(1),
        "sample_size": whole(2),
        "n_rounds": whole(1, 10_000),
        "metric": one_of("euclidean", "manhattan", "cosine"),
        "sampling": one_of("uniform", "weighted"),
        "scoring": one_of("all", "sampled"),
        "floor": number(0, ends="[)"),
        "contamination": number(0, 0.5, "(]"),
    }

    def __init__(
        self,
        n_neighbors: int = 20,
        *,
        sample_size: int = 256,
        n_rounds: int = 10,
        metric: str = "euclidean",
        sampling: str = "uniform",
        scoring: str = "all",
        floor: float = 0.5,
        contamination: float = 0.05,
        standardize: bool = True,
        device: str = "auto",
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self._store(locals())

    n_neighbors: int
    sample_size: int
    n_rounds: int
    metric: str
    sampling: str
    scoring: str
    floor: float
    contamination: float
    standardize: bool

    def _fit_work(self, rows: int, columns: int) -> float:
        return rows * self.n_rounds * min(rows, self.sample_size) * (columns + 30.0)

    def _row_work(self) -> float:
        return self._reference_count() * (self.n_features_in_ + 30.0)

    def _row_scratch(self) -> int:
        return 96 + 40 * len(self._samples["reach"])

    def _reference_count(self) -> int:
        return self._samples["reach"].size

    def _keeps_sparse(self, backend: Backend) -> bool:
        return backend is CPU and bool(self._samples["wide"])

    def _frame(self, training: Training) -> tuple[np.ndarray, np.ndarray, bool]:
        """The origin, the unit of each column, and whether the rows stay sparse about that origin."""
        stats, cosine = moments(training.parts), self.metric == "cosine"
        if self.standardize:
            origin, deviation = standardisation(training.parts, stats)
        else:
            # No index depends on a common unit, nor, angles aside, on the origin. Float32 does.
            origin = np.zeros(training.columns) if cosine else stats.typical
            deviation = np.full(
                training.columns, math.sqrt((stats.variance + (stats.mean - origin) ** 2).mean()) or 1.0
            )
        wide = stats.is_sparse and stats.is_thin and self.metric != "manhattan" and not (cosine and self.standardize)
        return stats.sparse_origin if wide and not cosine else origin, deviation, wide

    def fit(self, X: Any, y: Any = None) -> Self:
        """Draw the samples from `X` and give each of its rows an index. `y` is ignored."""
        with self._fitting(X) as training:
            size = min(self.sample_size, training.rows)
            rounds = 1 if size == training.rows else self.n_rounds
            drawn = draw_samples(
                training.rows, size, rounds, self.sampling == "weighted", np.random.default_rng(self._seed())
            )
            drawn = drawn.repeat(2, axis=1) if size == 1 else drawn
            origin, deviation, wide = self._frame(training)
            if not wide and drawn.size * training.columns > MOST_SAMPLE_VALUES:
                raise ValueError(
                    f"The samples would hold over {MOST_SAMPLE_VALUES:,} values. Lower n_rounds or sample_size. "
                    "Sparse rows stay sparse only with metric='euclidean', or with 'cosine' and standardize=False."
                )
            rows = fetch_rows(training.parts, training.lengths, drawn.ravel()).X
            self.n_neighbors_ = min(int(self.n_neighbors), drawn.shape[1] - 1)
            blank = (np.zeros(drawn.shape, np.float32) for _ in range(2))
            samples = Samples(
                self.metric, origin, deviation, self.n_neighbors_, wide, rows if wide else as_dense(rows), *blank
            )
            backend = CPU if training.whole is None else training.whole.backend
            scorer = Scorer(backend, samples)
            scorer.learn(self.floor)
            self._samples = vars(samples)
            here = None if training.whole is None else scorer
            self.outlier_index_ = np.concatenate(training.parts.gather(_indices, samples, here))
            # The threshold serves `predict`, which scores against every sample whatever `scoring` says.
            self.offset_ = -float(np.quantile(self.outlier_index_, 1 - self.contamination))
            if self.scoring == "sampled":
                distinct, places = np.unique(drawn.ravel(), return_inverse=True)
                self.outlier_index_[distinct] = np.bincount(places, scorer.index_within()) / np.bincount(places)
                self._warn_of_undrawn(len(distinct), training.rows, size)
        return self

    def _warn_of_undrawn(self, drawn: int, rows: int, size: int) -> None:
        if drawn < rows:
            warnings.warn(
                f"{1 - drawn / rows:.1%} of the rows were never drawn, and were scored as with scoring='all'. "
                f"Drawing all takes about {math.ceil(rows / size * math.log(rows))} rounds, or "
                f"{math.ceil(rows / size)} with sampling='weighted'.",
                stacklevel=3,
            )

    def top(self, count: int) -> np.ndarray:
        """The places of the `count` training rows of highest index, highest first."""
        self._check_fitted()
        if not whole(0).allows(count):
            raise ValueError(f"top needs a whole number from 0 up. Got {count!r}.")
        return np.argsort(-self.outlier_index_, kind="stable")[:count]

    def _build_scorer(self, backend: Backend) -> Scorer:
        return Scorer(backend, Samples(**self._samples))

    def _scores(self, backend: Backend, X: Array, enough: float = math.inf) -> Array:
        return -self._cached(backend, self._build_scorer).index(X)

    def _contributions(self, backend: Backend, X: Array) -> Array:
        xp, scorer = backend.xp, self._cached(backend, self._build_scorer)
        x, Z = as_dense(scorer.prepare(X).values).astype(np.float64), scorer.points.values.astype(np.float64)
        if self._samples["metric"] == "manhattan":
            gaps: Array = sum(abs(x[:, column, None] - Z[:, column]) for column in range(Z.shape[1]))
        else:
            gaps = (Z * Z).sum(axis=1) - 2 * x @ Z.T
        gaps = gaps.reshape(len(x), *scorer.reach.shape)
        last = self.n_neighbors_ - 1
        is_near = (gaps <= xp.partition(gaps, last, axis=2)[:, :, last, None]).reshape(len(x), -1)
        return weighted_squares(x, Z, is_near / is_near.sum(axis=1, keepdims=True), xp)
