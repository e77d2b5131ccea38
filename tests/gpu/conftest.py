"""The fused kernels run on a GPU, or on the CPU under Triton's interpreter, which is chosen on import."""

import os

import pytest

from latentia.kernels import device_rows

IS_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


@pytest.fixture
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


@pytest.fixture
def triton(torch):
    return pytest.importorskip("triton", reason="Triton is not installed")


@pytest.fixture
def compiler(triton):
    if IS_INTERPRETED:
        pytest.skip("the interpreter compiles nothing")
    return triton


@pytest.fixture
def gpu(torch):
    if not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return "cuda"


@pytest.fixture
def put(torch, triton, monkeypatch):
    """Takes an array to where the fused kernels run, none of which has been tried yet."""
    if not (IS_INTERPRETED or torch.cuda.is_available()):
        pytest.skip("there is no GPU, and TRITON_INTERPRET is not 1")
    monkeypatch.setattr(device_rows, "_VERDICTS", {})
    return lambda X: torch.tensor(X, device="cpu" if IS_INTERPRETED else "cuda")
