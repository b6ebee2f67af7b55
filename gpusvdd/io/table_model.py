"""An estimator together with the preparation of its table: what `gpusvdd fit` saves."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from sklearn.base import is_classifier, is_outlier_detector

from gpusvdd.io import cells, libsvm, tables
from gpusvdd.io.libsvm import SparsePreparation
from gpusvdd.io.preparation import Preparation

_KEPT_COLUMNS = 5
_NAMED_COLUMNS = 3
_SHARES_AT_ONCE = 1 << 20


class Blame(NamedTuple):
    """The leading columns of some rows and their shares, largest first: two (rows, at most 5) arrays."""

    columns: np.ndarray
    shares: np.ndarray


@dataclass(frozen=True)
class TableModel:
    """Scores a table as the command line does: columns are found by name, and cells may be text.

    `estimator` takes prepared rows, without column names. `time` is the column of time stamps, if there was one.
    """

    estimator: Any
    preparation: Preparation | SparsePreparation
    time: str | None = None

    @classmethod
    def of(cls, model: Any) -> "TableModel":
        """`model` itself, or a bare estimator's wrapping. Columns that had no names are x0, x1, ..."""
        if isinstance(model, cls):
            return model
        if not hasattr(model, "n_features_in_"):
            raise ValueError(f"This {type(model).__name__} has not been fitted.")
        nameless = copy(model)
        names = vars(nameless).pop("feature_names_in_", cells.positional_names(model.n_features_in_))
        return cls(nameless, Preparation(list(names)))

    @property
    def columns(self) -> list[str]:
        """The names of the columns that it needs."""
        return self.preparation.columns

    @property
    def categories(self) -> dict[str, list[str]]:
        """The known values of each categorical column."""
        return self.preparation.categories

    @property
    def detects(self) -> bool:
        return is_outlier_detector(self.estimator)

    def results(self, table: Any, explain: bool = False) -> dict[str, np.ndarray]:
        """The columns that `gpusvdd score` adds to an Arrow table, a frame or a matrix.

        These are "score" and "outlier", with "reasons" if `explain`; or "prediction"; or "cluster".
        """
        model, encoded = self.encode(table)
        results = model.judge(encoded)
        if explain and self.detects:
            flagged = results["score"] < 0
            results["reasons"] = model.reasons(model.blame(encoded[flagged]), flagged)
        return results

    def decision_function(self, table: Any) -> np.ndarray:
        """A detector's scores: negative is outside."""
        if not self.detects:
            raise ValueError(f"{type(self.estimator).__name__} is not an outlier detector. Use predict.")
        return self.results(table)["score"]

    def predict(self, table: Any) -> np.ndarray:
        """+1 inside and -1 outside; or the class; or the cluster."""
        first = next(iter(self.results(table).values()))
        return np.where(first < 0, -1, 1) if self.detects else first

    def encode(self, table: Any) -> tuple["TableModel", Any]:
        """The model to use for this table, and the table's cells as numbers for the methods below."""
        table = table if isinstance(table, pa.Table) else tables.from_memory(table)
        model, own = self, self.preparation
        # A bare estimator was perhaps fitted on what scikit-learn read from a LIBSVM file.
        if isinstance(own, Preparation) and own.mean is None and libsvm.holds(table):
            model = TableModel(self.estimator, SparsePreparation(1, own.width))
        return model, model.preparation.encode(table)

    def judge(self, encoded: Any) -> dict[str, np.ndarray]:
        rows = self.preparation.transform(encoded)
        if self.detects:
            scores = self.estimator.decision_function(rows).astype(float) if rows.shape[0] else np.empty(0)
            faulty = self.preparation.faulty(encoded)
            scores[faulty] = np.minimum(scores[faulty], 0) - 1
            return {"score": scores, "outlier": (scores < 0).astype(np.int8)}
        name, known = (
            ("prediction", self.estimator.classes_) if is_classifier(self.estimator) else ("cluster", np.arange(0))
        )
        return {name: self.estimator.predict(rows) if rows.shape[0] else known[:0]}

    def _shares(self, encoded: Any) -> Iterator[np.ndarray]:
        step = max(1, _SHARES_AT_ONCE // max(encoded.shape[1], self.preparation.width))
        for start in range(0, encoded.shape[0], step):
            rows = encoded[start : start + step]
            yield self.preparation.blame(rows, self.estimator.explain(self.preparation.transform(rows)))

    def blame(self, encoded: Any) -> Blame:
        kept = min(_KEPT_COLUMNS, encoded.shape[1])
        columns, shares = [np.empty((0, kept), np.intp)], [np.empty((0, kept))]
        for block in self._shares(encoded):
            columns.append(np.argsort(-block, axis=1, kind="stable")[:, :kept].copy())
            shares.append(np.take_along_axis(block, columns[-1], axis=1))
        return Blame(np.vstack(columns), np.vstack(shares))

    def reasons(self, blame: Blame, flagged: np.ndarray) -> np.ndarray:
        """For each flagged row, the columns with at least a third of the leading column's share."""
        leading = np.where(3 * blame.shares >= blame.shares[:, :1], blame.columns, -1)[:, :_NAMED_COLUMNS]
        distinct, which = np.unique(leading, axis=0, return_inverse=True)
        names = {column: self.preparation.name(column) for column in np.unique(distinct[distinct >= 0])}
        texts = ["; ".join(names[column] for column in columns if column >= 0) for columns in distinct]
        reasons = np.full(len(flagged), "", dtype=object)
        reasons[flagged] = np.array(texts, dtype=object)[which.ravel()]
        return reasons
