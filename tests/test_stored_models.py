"""Model files of each released format keep opening, and give the answers that they gave.

To add files for a new format, run `python -m tests.test_stored_models`. Never rewrite the old ones.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gpusvdd
from gpusvdd import storage
from tests.estimators import ESTIMATORS, outputs, table

FOLDER = Path(__file__).with_name("models")
X, Y = table(80)
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(mode=np.array(["idle", "run"])[Y])


def answers(model):
    return outputs(model, FRAME if hasattr(model, "preparation") else X)


def write_current_format():
    folder = FOLDER / f"format-{storage.FORMAT_VERSION}"
    folder.mkdir(parents=True)
    models = {kind.__name__: kind().fit(X, Y) for kind in ESTIMATORS}
    models["calibrated"] = gpusvdd.SVDD(kernel="poly").fit(X).calibrate(X + 0.1, 0.1)
    models["sparse"] = gpusvdd.OneClassSVM().fit(sparse.csr_array(X * (X > 2.5)))
    for name, model in models.items():
        gpusvdd.save(model, folder / f"{name}.model")
    command = [sys.executable, "-m", "gpusvdd", "fit", "-", "--pca", "3", "--out", folder / "table.model"]
    subprocess.run(command, input=FRAME.to_csv(index=False), text=True, check=True)
    np.savez(folder / "answers.npz", **{path.stem: answers(gpusvdd.load(path)) for path in folder.glob("*.model")})


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/*.model")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_opens_and_scores_as_it_did(path):
    with np.load(path.with_name("answers.npz")) as expected:
        assert_allclose(answers(gpusvdd.load(path)), expected[path.stem], rtol=1e-4, atol=1e-4)


def test_the_current_format_has_a_file_of_every_estimator():
    stored = {path.stem for path in (FOLDER / f"format-{storage.FORMAT_VERSION}").glob("*.model")}
    assert stored >= {kind.__name__ for kind in ESTIMATORS}


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_arrays_of_the_wrong_size_never_reach_the_unchecked_loops(kind, tmp_path):
    """Each array in turn is cut short or narrowed, with valid checksums. The process must survive."""
    gpusvdd.save(kind().fit(X, Y), tmp_path / "model")
    header, arrays = storage.read(tmp_path / "model")
    refusals = 0
    for name, array in arrays.items():
        for cut in (array[:1], array[..., :1], array[..., :0]) if array.ndim else ():
            storage.write(tmp_path / "altered", header, arrays | {name: cut})
            try:
                with np.errstate(all="ignore"):
                    answers(gpusvdd.load(tmp_path / "altered"))
            except (ValueError, IndexError, ZeroDivisionError):
                refusals += 1
    assert refusals


if __name__ == "__main__":
    write_current_format()
