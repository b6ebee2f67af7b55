"""What all estimators share: how a fit begins, and how rows are scored."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from functools import partial
from numbers import Integral
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import validate_data

from gpusvdd.backends import CPU, choose, gpu_obstacle, on_gpu
from gpusvdd.backends.protocol import Backend, DeviceMemoryError
from gpusvdd.backends.space import Array
from gpusvdd.estimators import inputs
from gpusvdd.estimators.parameters import Rule, check_parameters
from gpusvdd.estimators.training import Training, backend_for, read_training
from gpusvdd.solver.progress import progress_bar

RowFunction = Callable[[Backend, Array], Array]
LARGEST_CPU_CHUNK = 32 << 20  # Bytes. Larger chunks only fall out of the cache.


class Estimator(BaseEstimator):
    """Fitted state is plain host data, so it pickles and saves anywhere. `_cache` holds what a device made of it."""

    _rules: ClassVar[Mapping[str, Rule]] = {}
    device: str
    random_state: Any
    verbose: bool
    n_features_in_: int

    def _store(self, arguments: dict[str, Any]) -> None:
        """Keep a constructor's `locals()` as they came, as scikit-learn asks."""
        self.__dict__.update({name: value for name, value in arguments.items() if name != "self"})

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_cache" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        return state | {"_cache": {}} if "_cache" in state else state

    def _seed(self) -> int:
        seed = self.random_state
        return int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31))

    def _cached(self, backend: Backend, build: Callable[[Backend], Any]) -> Any:
        key = backend.name, build.__name__
        if key not in self._cache:
            self._cache[key] = build(backend)
        return self._cache[key]

    def _fit_work(self, rows: int, columns: int) -> float:
        """Roughly the multiply-adds of a fit, by which "auto" chooses a device."""
        return 1000.0 * rows * (columns + 10)

    def _row_work(self) -> float:
        """Roughly the multiply-adds of scoring one row."""
        raise NotImplementedError

    @contextmanager
    def _fitting(self, X: Any, sample_weight: Any = None, y: Any = None) -> Iterator[Training]:
        """Validate, and yield the data in pieces. If the fit fails, the estimator is left as it was."""
        check_parameters(self, self._rules)
        before = dict(vars(self))
        # A float16 or int8 parameter would drag the arithmetic down to its own width.
        narrow = {name: value for name, value in before.items() if isinstance(value, np.generic) and name[-1] != "_"}
        try:
            self.__dict__.update({name: value.item() for name, value in narrow.items()})
            for name in before:
                if name.endswith("_") and not name.startswith("_"):
                    delattr(self, name)
            if (names := inputs.column_names(X)) is not None:
                self.feature_names_in_ = names
            with (
                progress_bar(type(self).__name__, bool(self.verbose)),
                read_training(X, y, sample_weight, self.device, self._fit_work) as training,
            ):
                self.n_features_in_ = training.columns
                self._cache: dict[Any, Any] = {}
                yield training
            self.__dict__.update(narrow)
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call 'fit' first.")

    def _matrix_to_score(self, X: Any, min_rows: int) -> Array:
        matrix, fitted_names = inputs.as_matrix(X, min_rows), getattr(self, "feature_names_in_", None)
        names = inputs.column_names(X)
        if not inputs.same_names(names, fitted_names) or matrix.shape[1] != self.n_features_in_:
            inputs.check_same_columns(names, fitted_names)
            self._compare_columns(X, matrix, names)
        return matrix

    def _compare_columns(self, X: Any, matrix: Array, names: inputs.Names) -> None:
        """scikit-learn's errors and warnings. It knows no GPU frames, so it gets an empty stand-in."""
        import pandas as pd

        validate_data(
            self, pd.DataFrame(np.empty((0, matrix.shape[1])), columns=names), reset=False, skip_check_array=True
        )

    def _by_rows(self, X: Any, function: RowFunction, min_rows: int = 1) -> Any:
        """`function` of the rows of `X`, in chunks that fit `working_memory`; lazily for a Dask collection."""
        self._check_fitted()
        if inputs.is_dask(X):
            from gpusvdd.estimators.lazy import lazily

            frozen = copy(self)  # The scores must be this fit's, whenever they are computed.
            scorer = partial(frozen._by_rows, function=getattr(frozen, function.__name__), min_rows=0)
            return lazily(X, scorer, self._by_rows_sample(function))
        X, names = self._matrix_to_score(X, min_rows), getattr(self, "feature_names_in_", None)
        rows, columns = X.shape
        if not rows:
            return self._by_rows_sample(function)[:0]
        backend = backend_for(X, self._scoring_device(), rows * self._row_work())
        home = choose("auto", data=X) if on_gpu(X) else CPU
        budget = min(get_config()["working_memory"] * 2**20, LARGEST_CPU_CHUNK if backend is CPU else math.inf)
        stored = X.nnz / rows if sparse.issparse(X) and self._keeps_sparse(backend) else columns
        result, start, step = None, 0, max(1, int(budget // (24 * stored + self._row_scratch())))
        while start < rows:
            try:
                with backend.activate():
                    chunk = X if step >= rows else X[start : start + step]
                    chunk = function(backend, inputs.as_floats(chunk, backend, names, start))
            except DeviceMemoryError:
                if step == 1:
                    raise
                step = min(step, rows) // 2 or 1
                continue
            with home.activate():
                chunk = home.asarray(chunk)
                if step >= rows:
                    return chunk
                result = home.xp.empty((rows, *chunk.shape[1:]), chunk.dtype) if result is None else result
                result[start : start + step] = chunk
            start += step
        return result

    def _row_scratch(self) -> int:
        """Bytes that scoring takes for each row, besides copies of it."""
        return 96

    def _by_rows_sample(self, function: RowFunction) -> np.ndarray:
        """The result for one made-up row, which shows the type and shape of any result."""
        return function(CPU, np.zeros((1, self.n_features_in_)))

    def _keeps_sparse(self, backend: Backend) -> bool:
        return False

    def _scoring_device(self) -> str:
        """A model that was fitted on a GPU still scores where there is none."""
        if self.device not in ("auto", "cpu"):
            check_parameters(self, self._rules)
        return "cpu" if self.device.startswith("cuda") and gpu_obstacle() else self.device
