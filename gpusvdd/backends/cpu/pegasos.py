"""The sequential steps of one pack of kernel Pegasos. The twin of kernels/pegasos.cu."""

from typing import Any

from gpusvdd.backends.cpu.jit import loop


@loop
def walk(gram: Any, margins: Any, signs: Any, thresholds: Any, step: float, hits: Any) -> None:
    for i in range(len(hits)):
        if signs[i] * margins[i] < thresholds[i]:
            hits[i], line = 1.0, gram[i]
            for j in range(len(hits)):
                margins[j] += step * signs[i] * line[j]
