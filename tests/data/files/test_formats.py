"""Formats other than plain text, standard input, and several files."""

import decimal
import gzip
import io
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from support import PENGUINS

import latentia as lt

FRAME = pd.read_csv(PENGUINS)
WRITERS = {
    "t.CSV": lambda path: path.write_bytes(PENGUINS.read_bytes()),
    "t.csv.gz": lambda path: path.write_bytes(gzip.compress(PENGUINS.read_bytes())),
    "t.parquet": lambda path: FRAME.astype({"island": "category"}).to_parquet(path),
    "t.xlsx": lambda path: FRAME.to_excel(path, index=False, startrow=2, startcol=1),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_table_from_a_file_or_a_pipe(name, tmp_path, monkeypatch):
    WRITERS[name](path := tmp_path / name)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    assert lt.read(path).to_pydict() == lt.read("-").to_pydict() == lt.read(PENGUINS).to_pydict()


@pytest.mark.parametrize("name", ["t.csv.gz", "t.parquet", "t.xlsx"])
def test_a_cut_file_is_named(name, tmp_path):
    WRITERS[name](path := tmp_path / name)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(ValueError, match=name):
        lt.read(path)


def test_parquet_numbers_become_floats_with_nulls(tmp_path):
    table = pa.table({"a": [1.5, float("nan")], "b": [decimal.Decimal("0.30"), None]})
    pyarrow.parquet.write_table(table, tmp_path / "t.pq")
    assert lt.read(tmp_path / "t.pq").to_pydict() == {"a": [1.5, None], "b": [0.3, None]}


@pytest.mark.parametrize(
    ("array", "table"),
    [
        (np.array([[1, 2], [3, 4]], ">f8"), {"x0": [1, 3], "x1": [2, 4]}),
        (np.array([1, np.nan], np.float16), {"x0": [1, None]}),
        (np.array([(1, 2.5)], [("a", "i4"), ("b", "f8")]), {"a": [1], "b": [2.5]}),
    ],
)
def test_arrays(array, table, tmp_path):
    np.save(tmp_path / "t.npy", array)
    assert lt.read(tmp_path / "t.npy").to_pydict() == table


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.zeros((2, 2, 2)), "shape"), (np.array([{}]), "pickle"), (np.zeros((1, 20_001)), "limit")],
)
def test_arrays_that_are_no_table(array, message, tmp_path):
    np.save(tmp_path / "t.npy", array)
    with pytest.raises(ValueError, match=message):
        lt.read(tmp_path / "t.npy")


def test_another_format_says_what_to_save_as(tmp_path):
    with pytest.raises(ValueError, match="save it as CSV"):
        lt.read(tmp_path / "t.xls")


def test_several_files_are_matched_by_name(tmp_path):
    paths = [tmp_path / name for name in ("a.csv", "b.parquet", "c.csv", "d.csv")]
    paths[0].write_text(FRAME[:100].to_csv(index=False).replace("\n", ",\n"))
    FRAME[100:200].iloc[:, ::-1].rename(columns=str.upper).to_parquet(paths[1], index=False)
    paths[2].write_text(FRAME[200:300].to_csv(index=False, sep=";") + "Total;;1;2;3;4;;\n")
    FRAME[300:].to_csv(paths[3], index=False, header=False)
    with pytest.warns(UserWarning, match="c.csv: Left out"):
        assert lt.read(paths).to_pydict() == lt.read(PENGUINS).to_pydict()


def test_files_with_other_columns_are_refused(tmp_path):
    FRAME.drop(columns="sex").to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(ValueError, match='only one has "sex"'):
        lt.read([PENGUINS, tmp_path / "t.csv"])
