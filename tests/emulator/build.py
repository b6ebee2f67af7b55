"""Turn CUDA source into a library for the CPU with g++, cached by content."""

import functools
import hashlib
import re
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
CACHE = HERE.parents[1] / ".emulator_cache"

COMMON = ("-std=c++17", "-fPIC", "-march=native", "-fvisibility=hidden", "-fno-strict-aliasing", "-fno-math-errno")
FAST = ("-O2",)
# Hoisting a load out of a loop would show the checker an access that the source does not make.
CHECKED = (
    *("-O1", "-g1", "-fno-tree-loop-im"),
    *("-fsanitize=thread,alignment,bounds-strict", "--param=tsan-instrument-func-entry-exit=0"),
)
RUNTIME = ("-O2",)

# Only names and launch bounds are read from the text. The compiler supplies the parameters.
BOUNDS = r"__launch_bounds__\s*(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))"
KERNEL = re.compile(rf"__global__(?:\s|void\b|{BOUNDS})+(\w+)\s*\(")


class BuildError(Exception):
    pass


def run(*command, text=None) -> str:
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    if result.returncode:
        raise BuildError(result.stderr)
    return result.stdout


@functools.cache
def _toolchain() -> list[str]:
    """All that a build depends on besides its input: the compiler, the processor and the emulator itself."""
    files = ("build.py", "cuda.h", "runtime.h", "scheduler.cpp", "checker.cpp")
    return [run("g++", *COMMON, "-dM", "-E", "-xc++", "-", text=""), *((HERE / name).read_text() for name in files)]


def _cached(key, make) -> Path:
    path = CACHE / hashlib.sha256(repr((key, _toolchain())).encode()).hexdigest()[:32]
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:  # other processes may be building the same file
            make(Path(folder) / "output")
            (Path(folder) / "output").replace(path)
    return path


def _runtime_object(name: str) -> Path:
    return _cached((name, RUNTIME), lambda path: run("g++", *COMMON, *RUNTIME, "-c", HERE / name, "-o", path))


def build(source: str, options: tuple[str, ...], checked: bool) -> Path:
    """Return the library for `source`. Of NVRTC's `options`, only the macros mean anything here."""
    macros = [option for option in options if option.startswith(("-D", "-U"))]

    def make(path):
        kernels = KERNEL.findall(run("g++", *macros, "-E", "-P", "-xc++", "-", text=source))
        exports = "".join(f"\nEMU_EXPORT({name}, {bounds or '()'})" for bounds, name in kernels)
        flags = (*COMMON, *(CHECKED if checked else FAST), *macros, "-include", HERE / "cuda.h")
        code = path.with_suffix(".o")
        run("g++", *flags, "-c", "-xc++", "-", "-o", code, text=f'#line 1 "kernel.cu"\n{source}{exports}')
        # Linked apart from compiling, so that the sanitizers' own libraries stay out.
        runtime = map(_runtime_object, ("scheduler.cpp", "checker.cpp"))
        run("g++", "-shared", "-Wl,-z,defs,-z,noexecstack", code, *runtime, "-o", path)

    return _cached((source, macros, checked, RUNTIME), make)
