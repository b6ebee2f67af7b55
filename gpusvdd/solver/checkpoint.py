"""Solved bags on disk. A file's name is a digest of its bag's rows and problem, so no other job can reuse it."""

import hashlib
from dataclasses import astuple, replace

import numpy as np
from scipy import sparse

from gpusvdd import storage
from gpusvdd.backends.space import Space
from gpusvdd.partitions.piece import Piece
from gpusvdd.solver.pool import Pool
from gpusvdd.solver.problem import Problem

_FIGURES = ("steps", "highest", "lowest", "energy", "scale", "noise", "reach")


class Checkpoint:
    """The place of one bag, whose ids ascend."""

    def __init__(self, folder: str, problem: Problem, space: Space, bag: Piece) -> None:
        self.problem, self.space, self.bag = problem, space, bag
        X, digest = bag.backend.to_host(bag.X), hashlib.sha256(repr(problem).encode())
        rows = (X.data, X.indices, X.indptr) if sparse.issparse(X) else (X,)
        for item in (*astuple(space), *rows, bag.backend.to_host(bag.weight)):
            array = np.ascontiguousarray(item)
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(array.data if array.dtype.kind != "U" else array.tobytes())
        self.path = f"{folder.rstrip('/')}/bag-{digest.hexdigest()[:40]}.npz"

    def read(self) -> Pool | None:
        """The solved bag, unless it is missing or half written."""
        try:
            header, arrays = storage.read(self.path)
        except (FileNotFoundError, storage.DamagedFileError):
            return None
        space = replace(self.space, dtype=header["dtype"], form=header["form"], sparse=header["sparse"])
        figures = dict(zip(_FIGURES, arrays["figures"].tolist(), strict=True))
        figures["steps"] = int(figures["steps"])
        return Pool(
            self.problem, space, self.bag.take(arrays["rows"]), self.bag.backend.asarray(arrays["beta"]), **figures
        )

    def write(self, pool: Pool) -> None:
        backend, space = self.bag.backend, pool.space
        arrays = {
            "rows": backend.to_host(backend.xp.searchsorted(self.bag.ids, pool.piece.ids)),
            "beta": backend.to_host(pool.beta),
            "figures": np.array([getattr(pool, name) for name in _FIGURES]),
        }
        storage.write(
            self.path, {"kind": "bag", "dtype": space.dtype, "form": space.form, "sparse": space.sparse}, arrays
        )
