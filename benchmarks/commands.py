"""What a user of the command line waits for, from the start of the process to its end."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import clusters, isolated, ratio, table, timed

PENGUINS = str(Path(__file__).parent.parent / "examples" / "penguins.csv")
MEASURES = "bill_length_mm,bill_depth_mm,flipper_length_mm,body_mass_g"
MAIN_JOB = "fit", PENGUINS, "--columns", MEASURES, "-k", "3", "--covariance", "full"


def run(*arguments, **environment):
    command = [Path(sys.executable).with_name("latentia"), *arguments]
    start = time.perf_counter()
    subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
    return time.perf_counter() - start


def warm(*arguments):
    return min(run(*arguments) for _ in range(3))


def reading(library, path):
    import pyarrow.csv

    import latentia as lt

    return timed(lambda: (lt.read if library == "latentia" else pyarrow.csv.read_csv)(path))[:1]


def commands(options):
    def rows(folder):
        yield "The main job, compiling", f"{run(*MAIN_JOB, NUMBA_CACHE_DIR=folder):.1f} s"
        yield "The main job again", f"{warm(*MAIN_JOB):.1f} s"
        yield "`--help`", f"{warm('--help'):.2f} s"
        yield "The penguins with no flags", f"{warm('fit', PENGUINS):.1f} s"
        path, names = f"{folder}/table.csv", ",".join("abcdefghij")
        np.savetxt(
            path, clusters(10**6, 10, 5, apart=6.0)[0], "%.5f", ",", header=names, comments=""
        )
        yield (
            "A CSV of 1,000,000 rows and 10 columns, `-k 5`",
            f"{warm('fit', path, '-k', '5'):.1f} s",
        )
        ours, theirs = (isolated(reading, library, path) for library in ("latentia", "pyarrow"))
        yield "`lt.read` of it, over PyArrow's time", ratio(ours, theirs)

    with tempfile.TemporaryDirectory() as folder:
        table("Commands", ("Job", "Time"), rows(folder))
