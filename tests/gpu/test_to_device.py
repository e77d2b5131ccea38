"""`device=`, with array-api-strict's second device standing for the GPU."""

import subprocess
import sys

import array_api_strict
import numpy as np
import pandas as pd
import pytest
from support import groups
from typer.testing import CliRunner

import latentia as lt
from latentia.cli.app import make_app
from latentia.data import devices, to_device
from latentia.data.files import chunks
from latentia.fitting import prediction
from latentia.kernels.device_rows import DeviceRows

X = groups([[0, 0, 0], [6, 0, 1], [0, 6, 2]], 8000)[0]
TABLE = pd.DataFrame(X, columns=list("abc"))


@pytest.fixture
def sent(monkeypatch):
    def send(cells, device):
        sizes.append(len(cells))
        return array_api_strict.asarray(cells.copy(), device=array_api_strict.Device("device1"))

    sizes = []
    monkeypatch.setattr(to_device, "_sent", send)
    monkeypatch.setattr(to_device, "_free_bytes", lambda device: 2**36)
    for module in to_device, prediction:
        monkeypatch.setattr(module, "why_no_gpu", lambda device: "")
    return sizes


@pytest.mark.parametrize("model", [lt.KMeans, lt.GaussianMixture, lt.BayesianGaussianMixture])
@pytest.mark.parametrize("source", ["frame", "scan"])
@pytest.mark.parametrize("fits", [True, False])
def test_rows_go_whole_or_in_pieces(sent, monkeypatch, tmp_path, model, source, fits):
    monkeypatch.setattr(chunks, "CELLS", 9000)
    TABLE.to_parquet(path := tmp_path / "rows.parquet")
    table = TABLE if source == "frame" else lt.scan(path)
    if not fits:
        monkeypatch.setattr(to_device, "_free_bytes", lambda device: 3e6)
    fitted = model(3, random_state=0, device="cuda").fit(table)
    assert sum(sent) % len(X) == 0
    assert (sum(sent) <= 2 * len(X)) if fits else (0 < max(sent) < len(X) / 4)
    assert sent
    expected = model(3, random_state=0).fit(table)
    assert fitted.score(TABLE) == pytest.approx(expected.score(TABLE), rel=1e-6)
    np.testing.assert_array_equal(fitted.predict(TABLE), expected.predict(TABLE))


def test_a_model_from_a_gpu_runs_without_one(sent, monkeypatch, tmp_path):
    fitted = lt.GaussianMixture(3, random_state=0, device="cuda").fit(X)
    fitted.save(path := tmp_path / "model.npz")
    labels = fitted.predict(X)
    monkeypatch.undo()
    np.testing.assert_array_equal(lt.load(path).predict(X), labels)


@pytest.mark.parametrize(("device", "message"), [("cuda:99", "needs a GPU"), ("gpu", "must be")])
def test_a_device_that_is_not_there_is_refused(device, message):
    with pytest.raises(ValueError, match=message):
        lt.KMeans(2, device=device).fit(X)


def test_a_fit_on_the_cpu_imports_neither_triton_nor_pytorch():
    code = (
        "import sys, latentia as lt; X = [[0.0], [1], [5], [6]]; lt.KMeans(2).fit(X); "
        "lt.GaussianMixture(2, device='cpu').fit(X); print({'torch', 'triton'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_an_array_in_the_processors_memory_goes_to_the_gpu_too(sent):
    lt.KMeans(3, random_state=0, device="cuda").fit(array_api_strict.asarray(X))
    assert sent == [len(X)]


def test_a_device_without_float64_is_fitted_on_the_host(monkeypatch):
    monkeypatch.setattr(devices, "has_float64", lambda X: False)
    monkeypatch.setattr(DeviceRows, "__init__", None)
    cells = array_api_strict.asarray(
        X.astype(np.float32), device=array_api_strict.Device("device1")
    )
    chances = lt.GaussianMixture(3, random_state=0).fit(cells).predict_proba(cells)
    assert (chances.device, chances.dtype) == (cells.device, array_api_strict.float32)


def test_a_full_card_is_one_line_from_the_command(sent, monkeypatch, tmp_path):
    def full(cells, device):
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(to_device, "_sent", full)
    TABLE.to_csv(path := tmp_path / "rows.csv", index=False)
    result = CliRunner().invoke(make_app(), ["fit", str(path), "-k", "2", "--device", "cuda"])
    assert "too little free memory" in result.stderr
