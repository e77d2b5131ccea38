"""Each contender runs alone in a fresh process, under a memory cap and a timeout."""

import contextlib
import importlib.util
import multiprocessing
import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np

MEMORY_CAP = 16 * 2**30
TIMEOUT = 900


def isolated(function, *arguments, environment=None, memory_cap=MEMORY_CAP):
    """The function's result, or None if it failed, which is reported on standard error.

    CUDA reserves far more addresses than it uses, so a job on a GPU needs `memory_cap=None`.
    """
    before = dict(os.environ)
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    os.environ.update(environment or {})
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_serve, args=(sender, function, arguments, memory_cap))
    process.start()
    sender.close()
    os.environ.clear()
    os.environ.update(before)
    try:
        if receiver.poll(TIMEOUT):
            return receiver.recv()
        print(f"{function.__name__}{arguments} ran past {TIMEOUT} s", file=sys.stderr)
    except EOFError:
        print(f"{function.__name__}{arguments} failed", file=sys.stderr)
    finally:
        process.join(5)
        with contextlib.suppress(ProcessLookupError):  # its workers too
            os.killpg(process.pid, signal.SIGKILL)
    return None


def _serve(sender, function, arguments, memory_cap):
    os.setpgrp()
    if memory_cap:
        resource.setrlimit(resource.RLIMIT_DATA, (memory_cap, memory_cap))
    warnings.simplefilter("ignore")
    sender.send(function(*arguments))


def timed(call, seconds=3.0, most=7):
    """The best time of a call that is repeated for about `seconds`, twice at least; its result."""
    times = []
    while len(times) < 2 or (len(times) < most and sum(times[1:]) < seconds):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak(fit):
    """The most bytes that a fit holds at once, after another fit has loaded the kernels."""
    fit()
    tracemalloc.start()
    fit()
    return tracemalloc.get_traced_memory()[1]


def installed(package):
    return importlib.util.find_spec(package) is not None


def clusters(n, d, k, *, apart=4.0, dtype="float64", seed=0):
    """Unit Gaussians whose centres are typically `apart` deviations from each other."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(k, d)) * apart / np.sqrt(2 * d)
    z = rng.integers(k, size=n)
    return (centres[z] + rng.normal(size=(n, d))).astype(dtype), z


def ratio(peer, ours):
    return "-" if peer is None or ours is None else f"{peer[0] / ours[0]:.1f}x"


def seconds(result):
    return "-" if result is None else f"{result[0]:.3f}"


def gap(peer, ours):
    """The relative difference of two answers."""
    return "-" if peer is None or ours is None else f"{abs(peer[1] / ours[1] - 1):.0e}"


def table(title, header, rows):
    """Print Markdown, a row as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def in_r(script, cells):
    """The numbers that an R script prints, given `cells` as its data frame `rows`; None without R."""
    if not shutil.which("Rscript"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(data := Path(folder, "rows.csv"), cells, delimiter=",")
        (program := Path(folder, "job.R")).write_text(
            f"rows <- read.csv(commandArgs(TRUE)[1], header = FALSE, na.strings = 'nan')\n{script}"
        )
        return [float(word) for word in subprocess.check_output(["Rscript", program, data]).split()]
