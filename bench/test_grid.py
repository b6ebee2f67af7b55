"""Shapes that nothing was tuned to: every estimator beside its fastest peer, and through every interface.

A gain under 1 is a cell to fix. Where the peer would take minutes, the cell has our time alone.
"""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import svm
from sklearn.cluster import KMeans
from sklearn.neighbors import LocalOutlierFactor

import gpusvdd
from bench.data import mixture
from gpusvdd.app.inputs import LOOPBACK

pytestmark = pytest.mark.filterwarnings("ignore:Duplicate values")


def normal(rows, columns):
    return np.random.default_rng(0).normal(size=(rows, columns))


def thin(rows, columns, density):
    return sparse.random_array((rows, columns), density=density, format="csr", rng=np.random.default_rng(0))


DATA = {
    "100x5": lambda: normal(100, 5),
    "300x1": lambda: normal(300, 1),
    "500x64": lambda: normal(500, 64),
    "1000x10": lambda: normal(1000, 10),
    "200x5000": lambda: normal(200, 5000),
    "2000x5000": lambda: normal(2000, 5000),
    "10000x1": lambda: normal(10_000, 1),
    "8000x12": lambda: mixture(8000, 12)[0],
    "float32 fortran": lambda: np.asfortranarray(mixture(8000, 40, dtype=np.float32)[0]),
    "sparse 5000x5000": lambda: thin(5000, 5000, 0.004),
    "sparse 3000x200000": lambda: thin(3000, 200_000, 0.0002),
    "heavy tails": lambda: np.random.default_rng(0).standard_t(1.5, (8000, 12)),
    "far clusters": lambda: normal(8000, 12) + 1e4 * (np.arange(8000) % 3)[:, None],
    "near duplicates": lambda: normal(100, 12).repeat(80, axis=0) + normal(8000, 12) / 1e6,
}
ONE_CLASS = [
    *((data, {"nu": 0.1}) for data in DATA),
    *(("8000x12", {"nu": nu}) for nu in (0.001, 0.5, 0.9)),
    *(("8000x12", {"nu": 0.1, "gamma": gamma}) for gamma in (1e-4, 1.0, 30.0)),
    *(
        (data, {"nu": 0.1, "kernel": kernel})
        for data in ("8000x12", "sparse 5000x5000")
        for kernel in ("linear", "poly", "sigmoid")
    ),
    ("far clusters", {"nu": 0.1, "gamma": 0.1}),
]
TWO_CLASS = [
    *((data, {}) for data in DATA),
    *(("8000x12", options) for options in ({"C": 0.01}, {"C": 300}, {"gamma": 5.0})),
    *(("8000x12", {"kernel": kernel}) for kernel in ("linear", "poly", "sigmoid")),
]


def noisy_labels(X):
    score = X @ normal(1, X.shape[1])[0]
    return (score > np.median(score)) ^ (np.arange(X.shape[0]) % 20 == 0)


def compare(race, ours, theirs, X, y=None, method="decision_function"):
    fit, peer_fit = race.ours(lambda: ours.fit(X, y), budget=0.5)[0], race.peer(lambda: theirs.fit(X, y), budget=0.5)[0]
    gains = {}
    for name, batch in [("batch_gain", X[:2000]), ("one_row_gain", X[:1])]:
        times = [race.peer(lambda m=m, batch=batch: getattr(m, method)(batch), budget=0.3)[0] for m in (theirs, ours)]
        gains[name] = times[0] / times[1]
    race.record(fit_s=fit, fit_gain=peer_fit / fit, **gains)


@pytest.mark.parametrize(("data", "options"), ONE_CLASS, ids=str)
def test_one_class(race, data, options):
    compare(race, gpusvdd.OneClassSVM(**options), svm.OneClassSVM(**options), DATA[data]())


@pytest.mark.parametrize(("data", "options"), TWO_CLASS, ids=str)
def test_classifier(race, data, options):
    X = DATA[data]()
    compare(race, gpusvdd.CascadeSVC(**options), svm.SVC(**options), X, noisy_labels(X))


@pytest.mark.parametrize("data", [name for name in DATA if name != "sparse 3000x200000"])
def test_lof(race, data):
    compare(race, gpusvdd.SubsampledLOF(), LocalOutlierFactor(novelty=True, n_jobs=-1), DATA[data]())


@pytest.mark.parametrize("data", [name for name in DATA if name != "sparse 3000x200000"])
def test_kmedians(race, data):
    compare(race, gpusvdd.GridKMedians(3), KMeans(3, n_init=4, random_state=0), DATA[data](), method="predict")


@pytest.mark.parametrize(
    "name", ["SVDD", "BaggedSVDD", "EntropySVDD", "SVDDClassifier", "SubsampledLOF", "GridKMedians"]
)
def test_ten_million_rows(race, rows, name):
    X, y = mixture(rows(10**7), 6, dtype=np.float32)
    model = getattr(gpusvdd, name)(**({"nu": 0.001} if "SVDD" in name else {}))
    fit = race.peer(lambda: model.fit(X, y), runs=1)[0]
    race.record(fit_s=fit, predict_s=race.ours(lambda: model.predict(X), budget=0)[0])


METHODS = {
    "svdd": "SVDD",
    "bagged": "BaggedSVDD",
    "lof": "SubsampledLOF",
    "svc": "CascadeSVC",
    "kmedians": "GridKMedians",
}


@pytest.fixture(scope="module")
def client():
    from distributed import Client

    with Client(n_workers=2, threads_per_worker=1, **LOOPBACK) as client:
        yield client


@pytest.mark.parametrize("count", [1000, 400_000])
@pytest.mark.parametrize("method", METHODS)
def test_interfaces(race, rows, client, tmp_path, method, count):
    """Seconds from Parquet files to a model, and on to scores. The command line's include starting Python."""
    import dask.dataframe as dd

    X, y = mixture(rows(count), 10)
    frame, kind = (
        pd.DataFrame(X).add_prefix("x").assign(**({"y": y % 2} if method == "svc" else {})),
        getattr(gpusvdd, METHODS[method]),
    )
    dd.from_pandas(frame, npartitions=4).to_parquet(tmp_path / "rows", write_index=False)

    def fit(read):
        table = read(tmp_path / "rows")
        return kind().fit(table.drop(columns="y"), table["y"]) if method == "svc" else kind().fit(table)

    def command(*words):
        subprocess.run([sys.executable, "-m", "gpusvdd", *map(str, words)], check=True, capture_output=True)

    files, columns, label = f"{tmp_path}/rows/*.parquet", list(frame)[:10], ["--label", "y"] * (method == "svc")
    seconds, model = race.ours(lambda: fit(pd.read_parquet), budget=1)
    jobs = {
        "dask_fit": lambda: fit(dd.read_parquet),
        "command_fit": lambda: command("fit", files, "--out", tmp_path / "model", "--method", method, *label),
        "import_score": lambda: (
            model.decision_function(frame[columns]) if method != "kmedians" else model.predict(frame)
        ),
        "dask_score": lambda: model.predict(dd.read_parquet(tmp_path / "rows", columns=columns)).compute(),
        "command_score": lambda: command("score", tmp_path / "model", files, "--out", tmp_path / "scores.csv"),
    }
    race.record(import_fit=seconds, **{name: race.peer(job, runs=2, budget=2)[0] for name, job in jobs.items()})
