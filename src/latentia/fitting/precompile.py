"""Speeds up the first fit after an install, by compiling the passes' kernels in a second process.

Meanwhile the first process makes a start.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from latentia import kernels
from latentia.data.batch import Batch, with_cells
from latentia.data.partitioned import row_sets
from latentia.engine.abilities import has
from latentia.engine.thread_pool import Pool
from latentia.fitting.dataset import Dataset
from latentia.fitting.definition import Definition, Problem
from latentia.models.abilities import Precompiles

_SAMPLE_ROWS = 512  # of the sample that shows which kernels the table needs


@contextlib.contextmanager
def precompiling(
    definition: Definition, data: Dataset, problem: Problem, pool: Pool
) -> Iterator[None]:
    """Start a helper process if a kernel turns out not to be in the cache, and end it with the fit."""
    rows = data.counted
    if not has(problem.model, Precompiles) or not isinstance(rows, Batch):
        yield
        return

    def start_helper() -> None:
        if pool.size == 1 or not _can_start_python() or not isinstance(rows.X, np.ndarray):
            return
        sample = row_sets.sample(rows, _SAMPLE_ROWS)
        # Without a helper, this process simply compiles everything.
        with contextlib.suppress(OSError, pickle.PicklingError, AttributeError, TypeError):
            job = pickle.dumps((definition, problem.layout, with_cells(sample, sample.X)))
            folder = stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            helper = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
            feeder = threading.Thread(target=helper.communicate, args=(job,))
            feeder.start()
            stack.callback(feeder.join)
            stack.callback(helper.kill)
            stack.enter_context(kernels.compiler.shared_compilation(folder))

    with contextlib.ExitStack() as stack, kernels.compiler.on_first_miss(start_helper):
        yield


def _can_start_python() -> bool:
    """Whether `sys.executable` is Python. In an application that embeds Python, it is the application."""
    return Path(sys.executable or "").name.lower().startswith("python") and not getattr(
        sys, "frozen", False
    )


def _precompile(folder: str) -> None:
    definition, layout, sample = pickle.load(sys.stdin.buffer)
    with kernels.compiler.shared_compilation(folder):
        definition.model(layout).precompile(with_cells(sample, sample.X))


if __name__ == "__main__":
    _precompile(sys.argv[1])
