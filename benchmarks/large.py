"""Streamed files, online EM and Dask. The files go in the temporary folder, and need 6 GB there."""

import itertools
import re
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.harness import clusters, installed, isolated, table, timed

D, K, MILLION = 8, 5, 1_000_000


def write(path, millions):
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    X, _ = clusters(MILLION, D, K, apart=12.0)
    schema = pa.schema([(f"c{a}", pa.float64()) for a in range(D)])
    writer = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    with writer(path, schema) as file:
        for seed in range(millions):
            rows = X + 0.3 * np.random.default_rng(seed).normal(size=X.shape)
            file.write_table(pa.table(list(rows.round(5).T), schema=schema))


def command(*arguments):
    """The seconds that a command takes, and the peak resident megabytes of its process."""
    from typer.testing import CliRunner

    from latentia.cli.app import make_app

    start = time.perf_counter()
    result = CliRunner().invoke(make_app(), list(map(str, arguments)))
    assert result.exit_code == 0, result.output
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return f"{time.perf_counter() - start:.1f}", f"{int(peak) / 1024:.0f}"


def at_each_step(X, meter, n_jobs=None):
    """The median rise of a meter in one step of a fit, so that reading and starting do not count."""
    import latentia as lt
    from latentia.engine.result import Settings
    from latentia.fitting.definition import Definition

    readings = []
    settings = Settings(1, "plain", 0, 9, lambda _: readings.append(meter()))
    with mock.patch.object(Definition, "settings", return_value=settings):
        lt.GaussianMixture(K, n_jobs=n_jobs, random_state=0).fit(X)
    return float(np.median(np.diff(readings)))


def pass_time(X, n_jobs=None):
    return at_each_step(X, time.perf_counter, n_jobs)


def passes(path):
    import pyarrow.parquet

    import latentia as lt

    def read():
        return sum(map(len, pyarrow.parquet.ParquetFile(path).iter_batches(2**18)))

    return timed(read)[0], pass_time(lt.read(path)), pass_time(lt.scan(path))


def streaming(options):
    def rows(folder):
        fit = "-k", K, "--covariance", "full", "--save", folder / "model"
        isolated(write, warm := folder / "warm.parquet", 1)
        isolated(command, "fit", warm, *fit)
        for name, millions in (("csv", 4), ("parquet", 4), ("parquet", 40)):
            isolated(write, path := folder / f"table.{name}", millions)
            fitting = isolated(command, "fit", path, *fit)
            output = folder / f"groups.{name}"
            predicting = isolated(command, "predict", folder / "model", path, "--output", output)
            output.unlink()
            yield name, millions, *fitting, *predicting

    with tempfile.TemporaryDirectory() as folder:
        header = "Format", "Million rows", "`fit`, s", "Peak MB", "`predict`, s", "Peak MB"
        table(f"Streamed commands: {D} columns, {K} full Gaussians", header, rows(Path(folder)))
        isolated(write, path := Path(folder) / "table.parquet", 8)
        reading, computing, streamed = isolated(passes, path)
    shown = [f"{t:.3f}" for t in (reading, computing, streamed)]
    header = "Reading alone", "Computing alone", "Streamed", "Over the slower"
    slower = f"{streamed / max(reading, computing):.2f}x"
    table("Seconds for a pass over 8 million rows of Parquet", header, [[*shown, slower]])


def one_epoch(name, apart):
    import latentia as lt

    X, _ = clusters(2 * MILLION, D, K, apart=apart)
    kind, unit = getattr(lt, name), len(X) if name == "KMeans" else 1
    best = kind(K, random_state=0).fit(X).score(X)
    epoch = kind(K, solver="online", max_iter=1, random_state=0).fit(X)
    by_hand = kind(K, random_state=0)
    for rows in np.array_split(X, 200):
        by_hand.partial_fit(rows)
    return [f"{(best - fitted.score(X)) / unit:.1e}" for fitted in (epoch, by_hand)]


def online(options):
    jobs = itertools.product(("GaussianMixture", "KMeans"), (3.0, 6.0))
    header = "Model", "Deviations apart", '`solver="online"`', "`partial_fit`, 200 batches"
    title = "Objective a row short of the full fit, after one pass over 2 million rows"
    table(title, header, ([*job, *isolated(one_epoch, *job)] for job in jobs))


def on_cluster(n_parts, size):
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    def loopback():
        return int(re.search(r"lo:\s*(\d+)", Path("/proc/net/dev").read_text())[1])

    def part(_):
        return clusters(size, D, K)[0]

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster):
        X = da.empty((n_parts * size, D), chunks=(size, D)).map_blocks(part, dtype=float).persist()
        wait(X)
        pass_time(X)
        took, moved = pass_time(X), at_each_step(X, loopback)
    alone = pass_time(clusters(n_parts * size, D, K)[0], n_jobs=2)
    overhead = (took - alone) / n_parts * 1e3
    return f"{took:.3f}", f"{alone:.3f}", f"{overhead:.1f}", f"{moved / n_parts / 1e3:.1f}"


def dask(options):
    if not installed("distributed"):
        return
    jobs = [(8, 1000), (64, 1000), (8, MILLION), (32, MILLION // 4)]
    header = "Partitions", "Rows in each", "Pass, s", "In memory, s", "Overhead a partition, ms"
    title = f"A pass on 2 Dask workers of one thread: {D} columns, {K} full Gaussians"
    rows = ([*job, *isolated(on_cluster, *job)] for job in jobs)
    table(title, (*header, "Kilobytes sent a partition"), rows)
