import shutil

import pytest
from support import PENGUINS
from typer.testing import CliRunner

from latentia.cli.app import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in a folder that holds penguins.csv, and checks its exit status."""
    shutil.copy(PENGUINS, tmp_path)
    monkeypatch.chdir(tmp_path)

    def run(line, *more, status=0, stdin=None):
        result = CliRunner().invoke(app, [*line.split(), *more], stdin, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
