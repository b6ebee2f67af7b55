"""A table in pieces, here or on a Dask cluster, so that preparation is written once as maps and small merges."""

from collections.abc import Callable, Iterable
from functools import reduce
from operator import itemgetter
from typing import Any

import numpy as np
from scipy import sparse


def joined(*arrays: Any) -> Any:
    return sparse.vstack(arrays, format="csr") if sparse.issparse(arrays[0]) else np.concatenate(arrays)


class Pieces:
    """Pieces in memory."""

    def __init__(self, items: Iterable[Any]) -> None:
        self.items = list(items)

    def __len__(self) -> int:
        return len(self.items)

    def map(self, function: Callable[..., Any], *others: Iterable[Any]) -> "Pieces":
        """New pieces: `function` of each piece, and of the matching item of each of `others`."""
        return Pieces(map(function, self.items, *others))

    def reduce(self, function: Callable[[Any], Any], merge: Callable[[Any, Any], Any]) -> Any:
        """`function` of each piece, merged in order."""
        return reduce(merge, map(function, self.items))

    def stack(self) -> Any:
        """The pieces as one array, for an estimator."""
        return joined(*self.items)


class DaskPieces(Pieces):
    """Pieces that workers make when they need them. The items are `dask.delayed` values."""

    def map(self, function: Callable[..., Any], *others: Iterable[Any]) -> "DaskPieces":
        from dask import delayed

        return DaskPieces(map(delayed(function, pure=True), self.items, *others))

    def reduce(self, function: Callable[[Any], Any], merge: Callable[[Any, Any], Any]) -> Any:
        from dask import delayed

        level, pair = self.map(function).items, delayed(merge, pure=True)
        while len(level) > 1:
            level = [reduce(pair, level[at : at + 2]) for at in range(0, len(level), 2)]
        return level[0].compute()

    def stack(self) -> Any:
        import dask.array as da

        like = DaskPieces(self.items[:1]).map(itemgetter(slice(0))).items[0].compute()
        shape = (np.nan, *like.shape[1:])
        return da.concatenate([da.from_delayed(item, shape, like.dtype, meta=like) for item in self.items])
