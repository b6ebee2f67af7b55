"""`gpusvdd fit`: survey the columns, prepare them, fit, and say what was done."""

import ast
import os
import sys
from contextlib import ExitStack
from functools import partial
from operator import add
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.base import is_classifier, is_outlier_detector

import gpusvdd
from gpusvdd.app import holdout, inputs
from gpusvdd.app.options import FitOptions, Method, Reading
from gpusvdd.app.terminal import counted, progress, say
from gpusvdd.io import cells, libsvm, model_file, tables
from gpusvdd.io.libsvm import SparsePreparation
from gpusvdd.io.pieces import Pieces
from gpusvdd.io.preparation import Preparation
from gpusvdd.io.survey import Survey, survey
from gpusvdd.io.table_model import TableModel

ESTIMATORS = {
    Method.svdd: "SVDD",
    Method.bagged: "BaggedSVDD",
    Method.entropy: "EntropySVDD",
    Method.lof: "SubsampledLOF",
    Method.spheres: "SVDDClassifier",
    Method.svc: "CascadeSVC",
    Method.kmedians: "GridKMedians",
}


def run(reading: Reading, out: str, options: FitOptions) -> None:
    inputs.check_device(options.device, reading.cluster)
    estimator = _estimator(options)
    if reading.cluster and options.method in (Method.entropy, Method.spheres):
        raise ValueError(f"--method {options.method} runs on one machine. Leave out --cluster.")
    sources = tables.find(reading.patterns, reading.encoding, reading.decimal)
    inputs.check_output(out, [source.url for source in sources])
    if os.path.isdir(out):
        raise ValueError(f"{out} is a folder. --out names the model's file.")
    with ExitStack() as stack:
        pieces: Pieces
        if reading.cluster:
            heading, parts = inputs.on_workers(sources)
            stack.enter_context(inputs.connected(reading.cluster))
            pieces = parts.map(tables.Source.whole)
        else:
            with progress("Reading", sum(source.size() for source in sources)) as advance:
                pieces = Pieces(tables.read_all(sources, advance))
            heading = pieces.items[0].schema.empty_table()
        model = _fit(estimator, heading, pieces, options)
    model_file.save(model, out)
    say(f"Saved {out}.")


def _estimator(options: FitOptions) -> Any:
    estimator = getattr(gpusvdd, ESTIMATORS[options.method])(device=options.device, verbose=sys.stderr.isatty())
    known = estimator.get_params()
    share = "contamination" if options.method == Method.lof else "nu"
    for flag, name, value in (("--nu", share, options.nu), ("--checkpoint", "checkpoint", options.checkpoint)):
        if value is not None:
            if name not in known:
                raise ValueError(f"{flag} does not apply to --method {options.method}.")
            estimator.set_params(**{name: value})
    if options.false_alarm_rate and not is_outlier_detector(estimator):
        raise ValueError(f"--false-alarm-rate does not apply to --method {options.method}.")
    for setting in options.settings:
        name, equals, text = setting.partition("=")
        if not equals or name not in known:
            raise ValueError(f"--set {setting} must be NAME=VALUE, with one of these names: {', '.join(known)}.")
        estimator.set_params(**{name: _literal(text)})
    return estimator


def _literal(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false", "none") else text)
    except (ValueError, SyntaxError):
        return text


def _fit(estimator: Any, heading: pa.Table, pieces: Pieces, options: FitOptions) -> TableModel:
    label = options.label or (libsvm.LABEL if libsvm.holds(heading) else None)
    label = label and cells.find_columns(heading, [label])[0]
    if is_classifier(estimator) and not label:
        raise ValueError(f"--method {options.method} needs --label, one of {cells.listed(heading.column_names)}.")
    with progress("Preparing", None):
        if libsvm.holds(heading):
            model, encoded = _prepare_sparse(estimator, pieces, options)
        else:
            model, encoded = _prepare(estimator, heading, pieces, label, options)
    if options.false_alarm_rate:
        return holdout.fit_and_calibrate(model, pieces, encoded, options.false_alarm_rate)
    rows = encoded.map(model.preparation.transform).stack()
    estimator.fit(rows, _classes(pieces, label) if label and is_classifier(estimator) else None)
    return model


def _prepare_sparse(estimator: Any, pieces: Pieces, options: FitOptions) -> tuple[TableModel, Pieces]:
    if options.pca or options.ignore or options.number or options.category:
        raise ValueError("LIBSVM data is fitted as it is, without --pca, --ignore, --number or --category.")
    preparation = SparsePreparation.fit(pieces)
    say(f"Read {counted(pieces.reduce(len, add), 'row')} of {counted(preparation.width, 'sparse feature')}.")
    return TableModel(estimator, preparation), pieces.map(preparation.encode)


def _prepare(
    estimator: Any, heading: pa.Table, pieces: Pieces, label: str | None, options: FitOptions
) -> tuple[TableModel, Pieces]:
    ignored, numbers, categories = (
        cells.find_columns(heading, sorted(set(names))) for names in (options.ignore, options.number, options.category)
    )
    left_out = dict.fromkeys(ignored, "--ignore") | ({label: "the label"} if label else {})
    found = survey(pieces, left_out, numbers, categories)
    if not found.rows:
        raise ValueError(f"{cells.origin(heading, 'source')} holds no rows.")
    if not found.numeric and not found.categories:
        reasons = ", ".join(f"{name!r} is {reason}" for name, reason in list(found.left_out.items())[:12])
        raise ValueError(f"No column of {cells.origin(heading, 'source')} can be fitted: {reasons}.")
    had_gaps = np.array([found.census[name].gaps > 0 for name in (*found.numeric, *found.categories)])
    preparation = Preparation(found.numeric, found.categories, had_gaps)
    encoded = pieces.map(preparation.encode)
    preparation = preparation.fit(encoded, scale=options.method == Method.svc, n_components=options.pca)
    if preparation.scaled and "standardize" in estimator.get_params():
        estimator.set_params(standardize=False)
    _report(found, preparation)
    return TableModel(estimator, preparation, found.time), encoded


def _report(found: Survey, preparation: Preparation) -> None:
    say(f"Read {counted(found.rows, 'row')}.")
    if found.numeric:
        say(f"Numbers: {cells.listed(found.numeric, 40)}.")
    for name, known in found.categories.items():
        say(f"Categories in {name!r}: {cells.listed(known, 8)}.")
    for name, reason in found.left_out.items():
        say(f"Left out {name!r}: {reason}.")
    for name in preparation.columns:
        if (census := found.census[name]).gaps:
            treatment = "a category of their own" if name in found.categories else "the column's mean"
            say(f"Filled {counted(census.gaps, 'gap')} in {name!r} with {treatment} (first at {census.first_gap}).")
    if constant := np.compress(preparation.deviation == 0, preparation.columns).tolist():
        say(f"Constant in training: {cells.listed(constant)}.")
    if preparation.components is not None:
        say(f"Reduced to {counted(preparation.width, 'component')}.")


def _classes(pieces: Pieces, label: str) -> Any:
    """The labels: numbers if all are (+1 and 1.0 are one class), else text."""
    dtype = pieces.reduce(partial(_label_type, label=label), np.promote_types)
    return pieces.map(partial(_labels, label=label, dtype=dtype)).stack()


def _label_type(table: pa.Table, label: str) -> np.dtype:
    values = cells.parse_numbers(cells.labels(table, label), cells.origin(table, "decimal"))[0]
    return np.dtype(object if not np.isfinite(values).all() else float if (values % 1).any() else int)


def _labels(table: pa.Table, label: str, dtype: np.dtype) -> np.ndarray:
    return (
        cells.labels(table, label).to_numpy() if dtype.hasobject else cells.numbers(table, [label])[:, 0].astype(dtype)
    )
