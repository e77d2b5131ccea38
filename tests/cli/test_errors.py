"""How a real process starts and ends."""

import os
import signal
import subprocess
import sys

import pytest
from support import PENGUINS

COMMAND = [sys.executable, "-c", "from latentia.cli.app import main; main()"]
FIT = ["fit", str(PENGUINS), "-k", "3", "--covariance", "full"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and pipes")


def latentia(*arguments):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, check=False)


def complaints(text):
    return [line for line in text.splitlines() if not line.startswith("Compiling")]


def imports_of(arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}, done.stdout


@pytest.mark.parametrize(
    ("arguments", "heavy"), [(["--help"], {"numpy", "pyarrow"}), (["fit", "--help"], {"numba"})]
)
def test_help_has_examples_and_imports_nothing_heavy(arguments, heavy):
    imported, text = imports_of(arguments)
    assert "typer" in imported
    assert not (heavy | {"sklearn"}) & imported
    assert "latentia fit penguins.csv" in text


def test_a_fit_never_imports_scikit_learn(tmp_path):
    written = [
        f"--{flag}={tmp_path / name}"
        for flag, name in [("report", "r.html"), ("save", "m"), ("output", "o.csv")]
    ]
    imported, _ = imports_of(
        ["fit", str(PENGUINS), "-k1..2", "--covariance=diag", "--standard-errors", *written]
    )
    assert {"numba", "matplotlib"} <= imported
    assert "sklearn" not in imported


def test_a_pipe_gets_no_progress_bar():
    done = latentia(*FIT)
    assert (done.returncode, complaints(done.stderr)) == (0, [])
    assert "\x1b" not in done.stdout


def test_a_missing_file_is_one_line(tmp_path):
    done = latentia("fit", path := str(tmp_path / "no.csv"))
    assert (done.returncode, done.stderr) == (1, f"error: {path}: No such file or directory\n")


def test_bad_usage_is_status_2():
    done = latentia("fit", "--colums", "a")
    assert done.returncode == 2
    assert "--columns" in done.stderr


@posix
def test_a_closed_pipe_ends_quietly():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, *FIT], stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert (done.returncode, complaints(done.stderr)) == (141, [])


@posix
def test_ctrl_c_ends_quietly_and_writes_nothing(tmp_path):
    os.mkfifo(source := tmp_path / "in.csv")
    process = subprocess.Popen(
        [*COMMAND, "fit", source, "-k", "1..40", "-o", tmp_path / "out.csv"],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a runner may ignore it
    )
    source.write_bytes(PENGUINS.read_bytes())  # returns only once the command is at work
    process.send_signal(signal.SIGINT)
    errors = process.communicate()[1]
    assert (process.returncode, complaints(errors)) == (130, [])
    assert list(tmp_path.iterdir()) == [source]
