"""Progress while a fit runs, and the helper that shortens the first one."""

import os
import subprocess
import sys

import pytest
from support import groups
from typer.testing import CliRunner

import latentia as lt
from latentia.cli import compiling
from latentia.cli.app import make_app
from latentia.fitting import progress


@pytest.mark.parametrize(
    ("verbose", "is_terminal", "patience", "is_shown"),
    [
        ("auto", True, 0, True),
        ("auto", True, 600, False),
        ("auto", False, 0, False),
        (0, True, 0, False),
    ],
)
def test_progress_shows_unasked_only_in_a_long_fit_on_a_terminal(
    verbose, is_terminal, patience, is_shown, monkeypatch, capsys
):
    monkeypatch.setattr(progress, "PATIENCE", patience)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    lt.GaussianMixture(2, verbose=verbose).fit(groups([[0], [3]], 50)[0])
    out, err = capsys.readouterr()
    assert not out
    assert bool(err) == is_shown


FIRST_FIT = """
import subprocess, numpy as np, latentia as lt
helpers, start = [], subprocess.Popen
subprocess.Popen = lambda *a, **k: helpers.append(start(*a, **k)) or helpers[-1]
X = np.random.default_rng(0).normal(size=(300, 2))
for _ in range(2):
    fit = lt.GaussianMixture(1, covariance_type="diag", n_jobs=2).fit(X)
    own = [h for h in helpers if "latentia.fitting.precompile" in h.args]
    print(len(own), all(h.poll() is not None for h in own), np.allclose(fit.means_, X.mean(0)))
print(fit.covariances_.tobytes().hex())
"""


def test_only_a_fit_that_compiles_has_a_helper_and_its_cache_serves_another_processor(tmp_path):
    def run(**variables):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), **variables}
        return subprocess.check_output(
            [sys.executable, "-c", FIRST_FIT], env=environment, text=True
        ).splitlines()

    *lines, first_bits = run()
    assert lines == ["1 True True"] * 2
    # Another name with the same features stands in for another model of processor.
    assert run(NUMBA_CPU_NAME="another") == ["0 True True"] * 2 + [first_bits]


def test_the_compile_command_fits_every_kind_of_table_for_a_model(monkeypatch):
    fitted, fit_table = [], compiling.fit_table
    monkeypatch.setattr(compiling, "_SHAPES", [(200, 4, 2)])
    monkeypatch.setattr(compiling, "_WIDE_SHAPES", [])
    monkeypatch.setattr(compiling, "fit_table", lambda *job: fitted.append(job) or fit_table(*job))
    result = CliRunner().invoke(
        make_app(), ["compile", "kmeans", "items", "bayesian", "regression"]
    )
    assert result.exit_code == 0
    assert {definition.command for definition, *_ in fitted} == {
        "kmeans",
        "items",
        "bayesian",
        "regression",
    }
    assert {str(X.dtype) for _, X, _ in fitted} >= {"float32", "float64"}
