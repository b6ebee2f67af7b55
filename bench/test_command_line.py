"""`gpusvdd score` on a large CSV file beside Arrow reading and rewriting it, and the time of `gpusvdd --help`.

The file has 1,000 MB, or GPUSVDD_BENCH_MB. Every time is that of a whole process, with its imports.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

MEGABYTES = int(os.environ.get("GPUSVDD_BENCH_MB", 1000))
COMMAND = Path(sys.executable).with_name("gpusvdd")
REWRITE = """
import sys, pyarrow.csv as csv
with csv.open_csv(sys.argv[1]) as reader, csv.CSVWriter(sys.argv[2], reader.schema) as writer:
    for batch in reader:
        writer.write_batch(batch)
"""


def measured(*command):
    """Seconds, and peak memory in megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


@pytest.fixture
def folder(tmp_path):
    """A model of 20,000 rows of a time stamp and 16 sensors, and a log that repeats those rows."""
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.normal(50, 10, (20_000, 16)).round(4)).add_prefix("sensor")
    log.insert(0, "time", pd.date_range("2024-01-01", periods=len(log), freq="s"))
    log.to_csv(tmp_path / "train.csv", index=False)
    header, _, rows = (tmp_path / "train.csv").read_bytes().partition(b"\n")
    with open(tmp_path / "log.csv", "wb") as file:
        file.write(header + b"\n")
        while file.tell() < MEGABYTES * 1e6:
            file.write(rows)
    measured(COMMAND, "fit", tmp_path / "train.csv", "--out", tmp_path / "model", "--nu", 0.01)
    measured(COMMAND, "score", tmp_path / "model", tmp_path / "train.csv")  # compiles, if that is still to do
    yield tmp_path
    for path in tmp_path.iterdir():
        path.unlink()


def test_score_a_large_file(benchmark, folder):
    rewrite, _ = measured(sys.executable, "-c", REWRITE, folder / "log.csv", folder / "out.csv")
    (folder / "out.csv").unlink()
    command = COMMAND, "score", folder / "model", folder / "log.csv", "--out", folder / "out.csv"
    seconds, peak = benchmark.pedantic(measured, command, rounds=1)
    benchmark.extra_info.update(megabytes=MEGABYTES, rewrite_seconds=rewrite, ratio=seconds / rewrite, peak_mb=peak)
    print(f"\nscore {seconds:.1f} s, rewrite {rewrite:.1f} s, ratio {seconds / rewrite:.2f}, peak {peak:.0f} MB")
    assert (folder / "out.csv").stat().st_size > (folder / "log.csv").stat().st_size
    assert peak < 1000


def test_help(benchmark):
    shown = benchmark.pedantic(subprocess.check_output, ([COMMAND, "--help"],), rounds=10, warmup_rounds=1)
    assert b"score" in shown
