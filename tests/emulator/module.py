"""Launch CUDA kernels on NumPy arrays, refusing any launch that a GPU would refuse or misread."""

import ctypes
import functools
import re
import threading
from ctypes import POINTER, c_bool, c_char, c_char_p, c_int, c_size_t, c_uint, c_uint8, c_void_p

import numpy as np

from .build import build, run

MAX_THREADS = 1024
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_PARAMETERS = 64
STACK_BYTES = 64 * 1024 + 320  # not a power of two, or all stacks would compete for the same cache lines

_stacks = np.empty(MAX_THREADS * STACK_BYTES, np.uint8)
_one_launch_at_a_time = threading.Lock()


class KernelFault(Exception):
    """A kernel did something whose result CUDA leaves undefined."""


def _struct(**fields):
    return type("Struct", (ctypes.Structure,), {"_fields_": list(fields.items())})


_Parameter = _struct(kind=c_char, bytes=c_uint8, pointer=c_bool, writable=c_bool)
_Kernel = _struct(call=c_void_p, max_threads=c_int, count=c_int, parameters=_Parameter * MAX_PARAMETERS)
_Region = _struct(name=c_char_p, start=c_void_p, bytes=c_size_t, shared=c_bool, writable=c_bool)
_Launch = _struct(
    call=c_void_p,
    arguments=c_void_p,
    regions=POINTER(_Region),
    stacks=c_void_p,
    stack_bytes=c_size_t,
    region_count=c_uint,
    threads=c_uint,
    grid=c_uint * 3,
    fault_offset=c_size_t,
    fault=c_char * 512,
)


class Module:
    """A compiled source. With `checked`, every access to memory is watched, which is much slower."""

    def __init__(self, source: str, options: tuple[str, ...] = (), checked: bool = False):
        self._lines = source.splitlines()
        self._path = build(source, options, checked)
        self._library = ctypes.CDLL(str(self._path))
        symbols = re.findall(r": (\w+) +(\w+) TLS +\w+ +\w+ +\d+ (.+)", run("readelf", "-sWC", self._path))
        places = {name: (int(offset, 16), int(size, 0)) for offset, size, name in symbols}
        origin, _ = places.pop("emu_shared_origin")
        self._shared = [_Region(name.encode(), at - origin, size, True, True) for name, (at, size) in places.items()]

    def kernel(self, name: str):
        try:
            return _Kernel.in_dll(self._library, f"emu_kernel_{name}")
        except ValueError:
            raise LookupError(f"the source has no kernel named {name}") from None

    def launch(self, name: str, grid: tuple[int, ...], block: tuple[int, ...], arguments) -> None:
        """Run a kernel. Pointers take C-contiguous arrays, or `numpy.uint64(0)` for null."""
        kernel = self.kernel(name)
        _check_shape(name, grid, block, min(kernel.max_threads, MAX_THREADS))
        if len(arguments) != kernel.count:
            raise TypeError(f"{name} takes {kernel.count} arguments, not {len(arguments)}")
        words, regions = np.zeros(MAX_PARAMETERS, np.uint64), list(self._shared)
        for at, (value, parameter) in enumerate(zip(arguments, kernel.parameters, strict=False)):
            label = f"argument {at} of {name}"
            words[at] = (_pointer if parameter.pointer else _scalar)(label, value, parameter)
            if isinstance(value, np.ndarray):
                regions.append(_Region(label.encode(), int(words[at]), value.nbytes, False, parameter.writable))
        launch = _Launch(
            call=kernel.call,
            arguments=words.ctypes.data,
            regions=(_Region * len(regions))(*regions),
            stacks=_stacks.ctypes.data,
            stack_bytes=STACK_BYTES,
            region_count=len(regions),
            threads=block[0],
            grid=(*grid, 1, 1)[:3],
        )
        with _one_launch_at_a_time:
            self._library.emu_launch(ctypes.byref(launch))
        if launch.fault:
            raise KernelFault(f"{name}: {launch.fault.decode()}{self._source_at(launch.fault_offset)}")

    def _source_at(self, offset: int) -> str:
        calls = run("addr2line", "-i", "-e", self._path, hex(offset)) if offset else ""
        numbers = [int(number) for number in re.findall(r"kernel\.cu:(\d+)", calls)]
        return "".join(f"\n  line {n}: {self._lines[n - 1].strip()}" for n in numbers if 0 < n <= len(self._lines))


load = functools.cache(Module)


def _check_shape(name, grid, block, max_threads):
    if not all(isinstance(sizes, tuple) and 1 <= len(sizes) <= 3 for sizes in (grid, block)):
        raise TypeError(f"{name}: the grid and the block must be tuples of one to three sizes")
    if not all(1 <= size <= limit for size, limit in zip(grid, MAX_GRID, strict=False)):
        raise ValueError(f"{name}: the grid {grid} must be between (1, 1, 1) and {MAX_GRID}")
    if not 1 <= block[0] <= max_threads or any(size != 1 for size in block[1:]):
        raise ValueError(f"{name}: the block {block} must be one row of 1 to {max_threads} threads")


def _dtype(parameter):
    return np.dtype(f"{parameter.kind.decode()}{parameter.bytes}")


def _pointer(label, value, parameter) -> int:
    if isinstance(value, np.uint64) and value == 0:
        return 0
    # Not None: older releases of CuPy hand the driver no value at all for it.
    if not isinstance(value, np.ndarray):
        raise TypeError(f"{label} must be an array, or numpy.uint64(0) for null, not {value!r}")
    if parameter.kind != b"V" and value.dtype != _dtype(parameter):
        raise TypeError(f"{label} must hold {_dtype(parameter)}, not {value.dtype}")
    if not value.flags.c_contiguous:
        raise TypeError(f"{label} must be C-contiguous")
    return value.ctypes.data if value.size else 0  # CuPy allocates nothing for an empty array


def _scalar(label, value, parameter) -> int:
    passed = np.asarray(value)  # Python numbers go in as 64 bits, as they do in CuPy
    if isinstance(value, np.ndarray) or passed.ndim or passed.dtype != _dtype(parameter):
        raise TypeError(f"{label} must be a {_dtype(parameter)} scalar, not {type(value).__name__}")
    return int.from_bytes(passed.tobytes(), "little")
