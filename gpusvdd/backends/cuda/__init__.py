"""The CUDA backend: CuPy arrays, and the RawKernels in kernels/. Data stays on the device."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np
from scipy import sparse

from gpusvdd.backends.cuda.kernels import C_NAMES, Defines, launch
from gpusvdd.backends.protocol import Backend, Batch, DeviceMemoryError, Moves
from gpusvdd.backends.space import LARGEST, Array, Points, Space

THREADS = 256
TILE = {"float32": 128, "float64": 64}  # As in tile.cuh.
CHUNK = 1024  # As in sums.cu.
BUSY_BLOCKS = 512  # With fewer blocks than this, a large card idles.
LONGEST_LAUNCH = 2e12  # Multiply-adds. Python sees Ctrl-C only between launches.
DISTANCE_VALUES = 1 << 23  # A block of LOF distances should stay in the second-level cache.
UPLOAD_VALUES = 1 << 23
_FLOAT: Defines = (("REAL", "float"),)


def probe() -> str | None:
    """Why CuPy cannot run our kernels here, or None if it can."""
    try:
        if not cupy.cuda.runtime.getDeviceCount():
            return "CUDA finds no GPU"
        cupy.arange(2).sum()  # Needs NVRTC, which a bare driver lacks.
    except Exception as error:  # CuPy raises unrelated types for a missing driver, library or header.
        return f"CuPy cannot use a GPU ({str(error).strip()})"
    return None


def card_names() -> list[str]:
    runtime = cupy.cuda.runtime
    return [runtime.getDeviceProperties(number)["name"].decode() for number in range(runtime.getDeviceCount())]


def card_bytes() -> int:
    return int(cupy.cuda.Device().mem_info[1])


def _blocks(items: int, per_block: int = THREADS) -> int:
    return -(-items // per_block)


def _real(space: Space) -> Defines:
    return (("REAL", C_NAMES[space.dtype]),)


def _tiled(space: Space) -> Defines:
    return (*_real(space), ("FORM", space.form), ("FUNCTION", space.function))


def _raw(X: Array) -> Defines:
    return (("RAW", C_NAMES[X.dtype.name]),)


def _side(points: Points) -> tuple[Array, Array, int]:
    return points.values, points.terms, len(points)


def _on_device(batch: Batch, live: np.ndarray) -> tuple[Array, Array]:
    """The batch's starts and its live problems, uploaded only when they change."""
    cache = batch.cache
    if "starts" not in cache:
        cache["starts"] = cupy.asarray(batch.starts)
    if not np.array_equal(cache.get("live", ()), live):
        cache["live"], cache["live_here"] = live, cupy.asarray(live)
    return cache["starts"], cache["live_here"]


class CudaBackend(Backend):
    working_set = 1024
    batch_limit = 264  # Two problems for each multiprocessor of a large card; their Gram matrices take 1 GB.

    def __init__(self, number: int | None = None) -> None:
        count = cupy.cuda.runtime.getDeviceCount()
        self.number = cupy.cuda.runtime.getDevice() if number is None else number
        if self.number >= count:
            raise RuntimeError(f"device='cuda:{number}' does not exist: this machine has {count} GPU(s).")
        self.name, self.xp = f"cuda:{self.number}", cupy

    def __reduce__(self) -> tuple[Any, ...]:
        return CudaBackend, (self.number,)

    @contextmanager
    def activate(self) -> Iterator[None]:
        with cupy.cuda.Device(self.number) as device:
            try:
                yield
            except MemoryError as error:
                # Importing cuDF swaps in RMM's allocator, which raises a plain MemoryError.
                if not isinstance(error, cupy.cuda.memory.OutOfMemoryError) and "bad_alloc" not in str(error):
                    raise
                raise DeviceMemoryError(self.name, device.mem_info[1]) from error

    def asarray(self, array: Array, dtype: Any = None) -> Array:
        is_sparse = sparse.issparse(array)
        if not (is_sparse or (isinstance(array, np.ndarray) and array.size > UPLOAD_VALUES)):
            return cupy.asarray(array, dtype, order="C")
        # CuPy would pin a host copy of the whole array, and keep that buffer.
        out = cupy.empty(array.shape, dtype or array.dtype)
        step = 1 + UPLOAD_VALUES * len(out) // max(out.size, 1)
        for start in range(0, len(out), step):
            part = array[start : start + step]
            out[start : start + step] = cupy.asarray(part.toarray() if is_sparse else part)
        return out

    def to_host(self, array: Array) -> Array:
        return cupy.asnumpy(array)

    def all_within(self, X: Array, limit: float) -> bool:
        return not X.size or float(cupy.maximum(X.max(), -X.min())) < limit

    def moments(self, X: Array, weight: Array, centre: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        (n, d), across = X.shape, min(X.shape[1], THREADS)
        down, groups = THREADS // across, _blocks(d, across)
        blocks = min(_blocks(n, 16 * down), _blocks(2 * BUSY_BLOCKS, groups))
        lines, limits = cupy.empty((blocks * down, 5, d)), cupy.asarray(np.array([centre, low, high]))
        launch("rows.moments", _FLOAT + _raw(X), (blocks, groups), THREADS, X, weight, n, d, across, limits, lines)
        merged = lines[:, :3].sum(axis=0), lines[:, 3:4].min(axis=0), lines[:, 4:].max(axis=0)
        return cupy.asnumpy(cupy.concatenate(merged))

    def first_equal(self, X: Array, labels: Array) -> Array:
        words, n = X.view(np.uint32), len(X)
        bits = (2 * n).bit_length()
        table, slots = cupy.full(1 << bits, -1, np.int32), cupy.empty(n, np.int64)
        defines = (*_FLOAT, ("RAW", "float"))
        launch("rows.match_rows", defines, (_blocks(n),), THREADS, words, labels, n, words.shape[1], bits, table, slots)
        return table[slots].astype(np.int64)

    def group_sums(self, X: Array, weight: Array, groups: Array, count: int) -> Array:
        out = cupy.zeros((count, X.shape[1]))
        cupy.add.at(out, groups, X * weight[:, None])
        return out

    def prepare(self, X: Array, space: Space) -> Points:
        (n, d), frame = X.shape, cupy.asarray(np.array([space.origin, space.factor]))
        values, norms, lanes = cupy.empty((n, d), space.dtype), cupy.empty(n), min(32, 1 << (d - 1).bit_length())
        arguments = X, n, d, lanes, frame, LARGEST[space.dtype], values, norms
        launch("rows.prepare", _real(space) + _raw(X), (_blocks(n * lanes),), THREADS, *arguments)
        return Points(space, values, norms, space.terms(values, norms, cupy))

    def kernel_sum(self, x: Points, z: Points, coef: Array, only: Array | None = None) -> Array:
        x = x if only is None else x[only]
        space, columns, tile, out = x.space, x.values.shape[1], TILE[x.space.dtype], cupy.empty(len(x))
        shared, chunks = (*_side(z), coef, columns, space.degree), _blocks(len(z), CHUNK)
        if chunks > 1 and len(x) < BUSY_BLOCKS * tile and chunks * len(x) <= 1 << 26 and chunks < 1 << 16:
            parts = cupy.empty((chunks, len(x)))
            launch(
                "sums.kernel_sum",
                _tiled(space),
                (_blocks(len(x), tile), chunks),
                THREADS,
                *_side(x),
                *shared,
                CHUNK,
                parts,
            )
            launch("sums.add_chunks", _tiled(space), (_blocks(len(x)),), THREADS, parts, chunks, len(x), out)
            return out
        step = max(4 * BUSY_BLOCKS * tile, int(LONGEST_LAUNCH / (len(z) * (columns + 4))))
        for start in range(0, len(x), step):
            if start:
                cupy.cuda.Device().synchronize()
            part, target = x[start : start + step], out[start : start + step]
            launch(
                "sums.kernel_sum",
                _tiled(space),
                (_blocks(len(part), tile),),
                THREADS,
                *_side(part),
                *shared,
                len(z),
                target,
            )
        return out

    def nearest(self, x: Points, z: Points) -> tuple[Array, Array]:
        where, peak = cupy.empty(len(x), np.int64), cupy.empty(len(x), x.space.dtype)
        grid = (_blocks(len(x), TILE[x.space.dtype]),)
        launch("pairs.nearest", _tiled(x.space), grid, THREADS, *_side(x), *_side(z), x.values.shape[1], where, peak)
        return where, peak

    def entropy(self, x: Points, z: Points, coef: Array, offsets: Array, scales: Array) -> Array:
        space, tile, out = x.space, TILE[x.space.dtype], cupy.empty((2, len(x)))
        padded = (cupy.concatenate([line, cupy.zeros(tile)]).astype(space.dtype) for line in (offsets, scales))
        arguments = *_side(x), *_side(z), coef, x.values.shape[1], space.degree, *padded, out
        launch("sums.entropy", _tiled(space), (_blocks(len(x), tile),), THREADS, *arguments)
        return out

    def select(self, batch: Batch, live: np.ndarray) -> np.ndarray:
        if "codes" not in batch.cache:
            batch.cache["codes"] = cupy.zeros(len(batch.beta), np.int16)
        summary, vectors = (
            cupy.empty((len(live), 4)),
            (batch.beta, batch.gradient, batch.lower, batch.upper, batch.linear),
        )
        arguments = *_on_device(batch, live), *vectors, batch.steps, batch.members, batch.sizes, batch.cache["codes"]
        launch("smo.select_sets", _real(batch.points.space), (len(live),), batch.members.shape[1], *arguments, summary)
        return cupy.asnumpy(summary)

    def _gram(self, points: Points, live: Array, members: Array, sizes: Array) -> Array:
        space, width = points.space, members.shape[1]
        out, tiles = cupy.empty((len(live), width, width), space.dtype), _blocks(width, TILE[space.dtype])
        arguments = points.values, points.terms, live, members, sizes, width, points.values.shape[1], space.degree
        launch("pairs.gram", _tiled(space), (tiles, tiles, len(live)), THREADS, *arguments, out)
        return out

    def gram(self, batch: Batch, live: np.ndarray) -> Array:
        return self._gram(batch.points, _on_device(batch, live)[1], batch.members, batch.sizes)

    def smo(self, batch: Batch, live: np.ndarray, gram: Array, targets: np.ndarray, max_steps: int) -> Moves:
        shape = gram.shape[:2]
        moves = Moves(cupy.empty(shape, np.int32), cupy.empty(shape), cupy.empty(len(live), np.int32))
        reads = batch.gradient, batch.lower, batch.upper, batch.members, batch.sizes
        arguments = _on_device(batch, live)[1], gram, cupy.asarray(targets), max_steps, *reads, batch.beta, batch.steps
        launch("smo.smo", _real(batch.points.space), (len(live),), shape[1], *arguments, *moves)
        return moves

    def update(self, batch: Batch, live: np.ndarray, moves: Moves) -> None:
        points, space = batch.points, batch.points.space
        grid = _blocks(int(np.diff(batch.starts)[live].max()), TILE[space.dtype]), len(live)
        sizes = moves.rows.shape[1], points.values.shape[1], space.degree
        arguments = points.values, points.terms, *_on_device(batch, live), *moves, *sizes, batch.gradient
        launch("sums.update", _tiled(space), grid, THREADS, *arguments)

    def pegasos_pack(self, pack: Points, margins: Array, signs: Array, thresholds: Array, step: float) -> Array:
        size, hits = len(pack), cupy.empty(len(pack))
        width = 32 * _blocks(size, 32)
        members = cupy.arange(width, dtype=np.int32).reshape(1, width)
        gram = self._gram(pack, cupy.zeros(1, np.int64), members, cupy.full(1, size, np.int32))
        launch(
            "pegasos.pegasos_pack",
            _real(pack.space),
            (1,),
            width,
            gram,
            width,
            size,
            margins,
            signs,
            thresholds,
            step,
            hits,
        )
        return hits

    def lof(self, x: Points, samples: Points, reach: Array, density: Array, neighbors: int, take_root: bool) -> Array:
        space, (rounds, size), tile = x.space, reach.shape, TILE[x.space.dtype]
        out = cupy.empty((3, rounds, len(x)), space.dtype)
        stride = tile * min(_blocks(len(x), tile), max(8, DISTANCE_VALUES // len(samples) // tile))
        gaps, defines = cupy.empty((len(samples), stride), space.dtype), (*_real(space), ("NEIGHBORS", neighbors))
        for start in range(0, len(x), stride):
            part = x[start : start + stride]
            grid = _blocks(len(part), tile), _blocks(len(samples), tile)
            launch(
                "pairs.distances",
                _tiled(space),
                grid,
                THREADS,
                *_side(samples),
                *_side(part),
                x.values.shape[1],
                stride,
                gaps,
            )
            arguments = gaps, stride, len(part), size, take_root, reach, density, len(x), out.reshape(-1)[start:]
            launch("lof.lof", defines, (_blocks(len(part), 128), rounds), 128, *arguments)
        return out

    def to_cells(self, X: Array, low: np.ndarray, factor: np.ndarray, n_cells: int) -> Array:
        (n, d), frame = X.shape, cupy.asarray(np.array([low, factor]))
        cells = cupy.empty((n, 4 * _blocks(d, 4)), np.uint8)
        arguments = X, n, d, cells.shape[1], frame, n_cells - 1, cells
        launch("cells.to_cells", _FLOAT + _raw(X), (_blocks(cells.size),), THREADS, *arguments)
        return cells

    def nearest_cell(self, cells: Array, centres: Array, n_cells: int, squared: bool) -> tuple[Array, Array]:
        n, where, cost = len(cells), cupy.empty(len(cells), np.int64), cupy.empty(len(cells))
        arguments = cells.view(np.uint32), n, centres.view(np.uint32), len(centres), cells.shape[1] // 4, squared
        launch("cells.nearest_cell", (*_FLOAT, ("RAW", "float")), (_blocks(n),), THREADS, *arguments, where, cost)
        return where, cost

    def histograms(self, cells: Array, weight: Array, groups: Array, count: int, n_cells: int) -> Array:
        out, firsts = cupy.zeros((cells.shape[1], count * n_cells), np.int32), groups * n_cells
        for column in range(cells.shape[1]):
            cupy.add.at(out[column], firsts + cells[:, column], weight)
        return out.reshape(-1, count, n_cells).transpose(1, 0, 2)
