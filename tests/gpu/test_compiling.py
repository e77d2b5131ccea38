"""Each launch becomes a compilation for a card, with the arguments that it really has. Nothing runs."""

import re
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
from kernels.cases import Job

from latentia.kernels.device_rows import FUSED_CARDS

SHARED = 227 * 1024  # the most shared memory that a program may have
SPILLED = 256  # bytes of a thread's registers; more would be felt


@pytest.fixture(params=FUSED_CARDS[:2], ids=["A100", "H100"])
def compiled(compiler, monkeypatch, request):
    from triton.backends.compiler import GPUTarget

    def instead(function, grid):
        return lambda *given, **options: found.append(function.warmup(*given, grid=grid, **options))

    found, driver = (
        [],
        SimpleNamespace(
            get_current_device=lambda: "none",
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", 10 * request.param[0], 32),
        ),
    )
    monkeypatch.setattr(compiler.JITFunction, "__getitem__", instead)
    monkeypatch.setattr(compiler.runtime.driver, "_active", driver)
    return found


@pytest.mark.parametrize(
    ("form", "d", "k", "launches"),
    [
        ("full", 2, 8, 1),
        ("full", 9, 16, 1),
        ("full", 4, 64, 1),
        ("full", 16, 16, 3),
        ("full", 64, 16, 3),
        ("diagonal", 32, 64, 3),
        ("diagonal", 128, 256, 3),
        ("centres", 2, 16, 1),
        ("centres", 16, 64, 1),
        ("centres", 31, 31, 1),
        ("centres", 128, 1024, 3),
        ("centres", 768, 4096, 3),
        ("centres", 77, 1, 3),
    ],
)
def test_a_pass_compiles_and_fits(torch, compiler, compiled, tmp_path, form, d, k, launches):
    from latentia.kernels.gpu.passes import Passes

    job, is_odd = Job(1024, d, k), d % 2
    X, weights, means, _ = job.draw("f8" if is_odd else "f4")
    passes, weights = Passes(torch.tensor(X)), torch.tensor(weights) if is_odd else None
    if form == "centres":
        passes.lloyd(weights, means)
    else:
        with np.errstate(all="ignore"):  # the sums are whatever the memory held
            passes.mixture(weights, means, job.gaussians("f8", form)[2][2], np.zeros(k))
    assert len(compiled) == launches
    for kernel in compiled:
        (cubin := tmp_path / "kernel.cubin").write_bytes(kernel.asm["cubin"])
        usage = subprocess.check_output(
            [compiler.knobs.nvidia.cuobjdump.path, "-res-usage", cubin], text=True
        )
        assert int(re.search(r"STACK:(\d+)", usage)[1]) <= SPILLED, kernel.name
        assert kernel.metadata.shared <= SHARED, kernel.name
        assert not re.search(r"(atom|red)\.\S*f(16|32|64)", kernel.asm["ptx"]), kernel.name
