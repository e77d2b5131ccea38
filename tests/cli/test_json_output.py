"""`--output`, and the paths that a command may write."""

import csv
import os
from pathlib import Path

import pandas as pd
import pytest
from support import PENGUINS, penguins

from latentia.cli import fitting

THREE = "-k 3 --covariance full"


def rows(path, separator=","):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=separator))


def test_every_row_and_cell_is_kept(run):
    table = pd.read_csv(PENGUINS, dtype=str, keep_default_na=False)
    table.insert(0, "tag", [f"{i:05d}" for i in range(len(table))])
    table.loc[0, ["island", "bill_length_mm", "sex"]] = ['"Big", old', "39.10", " MALE "]
    table.loc[5] = ""
    table.to_csv("t.csv", index=False)
    run(f"fit t.csv {THREE} -o out.csv")
    written = rows("out.csv")
    assert [row[:-2] for row in written] == rows("t.csv")
    assert (written[0][-2:], written[6][-2:]) == (["cluster", "probability"], ["", ""])


def test_semicolons_and_decimal_commas_are_kept(run):
    penguins().to_csv("t.csv", index=False, sep=";", decimal=",")
    run(f"fit t.csv {THREE} --ignore species,island -o out.csv")
    assert [row[:-2] for row in rows("out.csv", ";")] == rows("t.csv", ";")
    assert pd.read_csv("out.csv", sep=";", decimal=",").probability.between(1 / 3, 1).all()


def test_parquet_keeps_its_types(run):
    (table := penguins()).to_parquet("t.parquet")
    run(f"fit t.parquet {THREE} -o out.parquet")
    written = pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(written[table.columns], table)
    assert set(written.cluster) == {0, 1, 2}


def test_an_existing_cluster_column_stays(run):
    penguins().assign(cluster="mine").to_csv("t.csv", index=False)
    assert "cluster_2" in run(f"fit t.csv {THREE} -o out.csv").stderr
    written = pd.read_csv("out.csv")
    assert (set(written.cluster), set(written.cluster_2)) == ({"mine"}, {0, 1, 2})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o penguins.csv", "would replace an input"),
        ("--save ./link.csv", "would replace an input"),
        ("-o out.csv --save out.csv", "would replace the file of --output"),
        ("-o no/out.csv", "does not exist"),
        ("--report .", "is a folder"),
    ],
)
def test_a_bad_path_is_refused_before_anything_is_read(flags, message, run, monkeypatch):
    Path("link.csv").symlink_to("penguins.csv")
    monkeypatch.delattr(fitting, "Input")
    assert message in run(f"fit penguins.csv {flags}", status=1).stderr
    assert Path("penguins.csv").read_bytes() == PENGUINS.read_bytes()


def test_a_dash_is_not_taken_for_a_file_name(run):
    run(f"fit penguins.csv {THREE} -o -", status=2)
    assert not Path("-").exists()


def test_a_full_disk_leaves_the_old_output(run, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    Path("out.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", fail)
    assert (
        "out.csv: No space" in run(f"fit penguins.csv {THREE} -o out.csv --force", status=1).stderr
    )
    assert (Path("out.csv").read_text(), sorted(os.listdir())) == (
        "old",
        ["out.csv", "penguins.csv"],
    )
