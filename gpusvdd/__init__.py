"""Exact kernel anomaly detection at scale, on CPUs and GPUs."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Names resolve on first use, because importing scikit-learn takes about a second.
_HOMES = {
    "SVDD": "estimators.svdd",
    "OneClassSVM": "estimators.one_class_svm",
    "BaggedSVDD": "estimators.bagged",
    "EntropySVDD": "estimators.entropy",
    "SVDDClassifier": "estimators.sphere_classifier",
    "CascadeSVC": "estimators.cascade",
    "SubsampledLOF": "estimators.lof",
    "GridKMedians": "estimators.kmedians",
    "save": "io.model_file",
    "load": "io.model_file",
}
_MODULES = ("metrics", "plot")
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*_HOMES, *_MODULES, "__version__"]
