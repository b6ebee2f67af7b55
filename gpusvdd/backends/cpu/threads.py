"""Spreading a compiled loop over threads.

Numba's `parallel=True` fights with BLAS threads and aborts under concurrent callers,
so the loops release the GIL and run on a plain pool.
"""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

# Costs are rough nanoseconds on one core.
WORTH_A_THREAD = 60_000
LONGEST_CALL = 20_000_000  # Python sees Ctrl-C only between calls.
_ALIGNMENT = 64
_local = threading.local()


@cache
def _blas() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="gpusvdd")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def thread_limit() -> int:
    """BLAS's current limit, which joblib, Dask and threadpoolctl lower in their workers."""
    return min((library.num_threads for library in _blas()), default=os.cpu_count() or 1)


def slice_count(cost: float) -> int:
    """Into how many calls to cut a job."""
    if cost < 2 * WORTH_A_THREAD:
        return 1
    threads = min(thread_limit(), int(cost // WORTH_A_THREAD))
    return threads * (1 + int(cost // (threads * LONGEST_CALL)))


def spread(job: Callable[[int, int], object], items: int, cost: float) -> None:
    """Call `job(first, last)` on ranges that cover `items`, side by side."""
    slices = min(items, slice_count(cost))
    if slices <= 1:
        job(0, items)
        return
    waiting = list(range(slices))

    def drain() -> None:
        while True:
            try:
                index = waiting.pop()
            except IndexError:
                return
            job(items * index // slices, items * (index + 1) // slices)

    others = [_pool().submit(drain) for _ in range(min(slices, thread_limit()) - 1)]
    try:
        drain()
    finally:
        waiting.clear()
        for other in others:
            if not other.cancel():
                other.result()


def aligned(count: int, dtype: Any, make: Callable[..., np.ndarray] = np.empty) -> np.ndarray:
    """An array that starts on a cache line."""
    padded = make(count + _ALIGNMENT, dtype)
    skip = -padded.__array_interface__["data"][0] % _ALIGNMENT // padded.itemsize
    return padded[skip : skip + count]


def scratch(purpose: str, count: int, dtype: Any) -> np.ndarray:
    """This thread's buffer of at least `count` items for `purpose`; zero when it is new."""
    buffer = _local.__dict__.get((purpose, dtype))
    if buffer is None or len(buffer) < count:
        buffer = _local.__dict__[purpose, dtype] = aligned(count, dtype, np.zeros)  # type: ignore[index]
    return buffer
