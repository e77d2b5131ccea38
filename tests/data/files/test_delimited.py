"""A text file, however it was saved or typed, gives the table of a clean one."""

import csv
import re
import warnings

import pandas as pd
import pytest
from support import PENGUINS

import latentia as lt
from latentia.data.files.cells import MAX_COLUMNS, Options
from latentia.data.files.interpreter import Blanks
from latentia.data.files.reader import parse_files

CLEAN = PENGUINS.read_text()
FRAME = pd.read_csv(PENGUINS)
NAMES, BODY = CLEAN.split("\n", 1)


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            return lt.read(tmp_path / "t.csv", **options).to_pydict()

    return read


FORMS = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "lined up": FRAME.to_string(index=False),
    "decimal commas": FRAME.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "spaces and decimal commas": FRAME.to_csv(index=False, sep=" ", decimal=",", na_rep="NA"),
    "all quoted": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "blank before quotes": FRAME.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", ", "),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n") + "\x1a",
    "old mac": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "double-spaced": CLEAN.replace("\n", "\n\n"),
    "rows of separators": CLEAN.replace("\n", "\n,,,,,,,\n  \n", 5),
    "last separator": CLEAN.replace("\n", ",\n"),
    "last separator in rows": NAMES + "\n" + BODY.replace("\n", ",\n"),
    "last separator in header": NAMES + ",\n" + BODY,
    "some last separators": NAMES + "\n" + BODY.replace(",2007\n", ",2007,\n", 3),
    "title": "Pingüinos, 2007 to 2009\n\n" + CLEAN,
    "padded title": "Penguins,,,,,,,\nRows:,,344,,,,,\n" + CLEAN,
    "comments": "# exported\n# by: me, today\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "groups of names": "Where,,Size,,,,Other,\n" + CLEAN,
    "units row": NAMES + "\n,,mm,mm,mm,g,,\n" + BODY,
    "total": CLEAN + "Total,,15021.3,5865.7,68713,1437000,,\n",
    "summary rows": CLEAN + "\nMean,,43.9,17.2,201,4202,,\nSD,,5.5,2,14,802,,\n",
    "source": CLEAN + "\nSource: Gorman, Williams, Fraser\nAll birds were adults\n",
    "row count": CLEAN + "(344 rows)\n",
    "fence": "```csv\n" + CLEAN + "```\n",
    "two files in one": CLEAN.replace("\nGentoo", f"\n{NAMES}\nGentoo", 1),
    "thousands": re.sub(r",(\d)(\d{3}),", r',"\1,\2",', CLEAN),
    "european thousands": re.sub(
        r";(\d)(\d{3});", r";\1.\2;", CLEAN.replace(",", ";").replace(".", ",")
    ),
    "units in cells": re.sub(r",(\d{4}),", r",\1 g,", CLEAN),
    "letter case": CLEAN.replace("Adelie", " ADELIE ", 9).replace("Dream", "dream.", 2),
    "missing values": CLEAN.replace("NA", "#N/A", 3).replace(",NA", ",null", 3),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(form, read):
    assert read(FORMS[form]) == read(CLEAN)


def test_the_clean_table_is_what_pandas_reads():
    pd.testing.assert_frame_equal(lt.read(PENGUINS).to_pandas(), FRAME)


def test_without_a_header_the_columns_are_numbered(read):
    assert read(BODY) == {f"x{a}": cells for a, cells in enumerate(read(CLEAN).values())}


SMALL = [
    ("a\n1\n2\n", {"a": [1, 2]}),
    ("1.5\n2.5\n", {"x0": [1.5, 2.5]}),
    ("Weights\nmass\nNA\n1\n2\n", {"mass": [None, 1, 2]}),
    ("mass\n1,5\n2,25\n3\n4,5\n", {"mass": [1.5, 2.25, 3, 4.5]}),
    ('mass\n"1,500"\n"2,250"\n', {"mass": [1500, 2250]}),
    ("mass\n1 500\n2 250\n", {"mass": [1500, 2250]}),
    ("city\nNew York\nSan Jose\n", {"city": ["New York", "San Jose"]}),
    ("a,b\n1,2\n", {"a": [1], "b": [2]}),
    ("1,2\n30,45\n50,61\n", {"x0": [1, 30, 50], "x1": [2, 45, 61]}),
    ("Birds, by size\na,b\n1,2\n3,4\n", {"a": [1, 3], "b": [2, 4]}),
    ("a,b\nmm,kg\n1,2\n3,4\n5,6\n", {"a": [1, 3, 5], "b": [2, 4, 6]}),
    ("a,b,c\n1,2\n3,4\n5,6,7\n8,9\n", {"a": [1, 3, 5, 8], "b": [2, 4, 6, 9], "c": [None, None, 7, None]}),
    ("u,NA,NA\nv,1,2\nw,3,4\n", {"x0": ["u", "v", "w"], "x1": [None, 1, 3], "x2": [None, 2, 4]}),
    ("2019,2020\n5312,4100\n7001,3050\n", {"2019": [5312, 7001], "2020": [4100, 3050]}),
    ("0,1\n0.5,1.5\n2.5,3.5\n", {"0": [0.5, 2.5], "1": [1.5, 3.5]}),
    (",a\n0,1.5\n1,2.5\n", {"x0": [0, 1], "a": [1.5, 2.5]}),
    ('"a" "b"\n"1" 5 6\n"2" 7 8\n', {"x0": [1, 2], "a": [5, 7], "b": [6, 8]}),
    ("# a b\n1.5 2\n3.5 4\n", {"a": [1.5, 3.5], "b": [2, 4]}),
    ("a,a,\n1,2,3\n4,5,6\n", {"a": [1, 4], "a (2)": [2, 5], "x2": [3, 6]}),
    ("tags,n\nu;v,1\nw;x,2\n", {"tags": ["u;v", "w;x"], "n": [1, 2]}),
    ("n;tags\n1;u,v,w\n2;x,y,z\n", {"n": [1, 2], "tags": ["u,v,w", "x,y,z"]}),
    ('n, who\n1, "Li, A"\n2, "Bo, C"\n', {"n": [1, 2], "who": ["Li, A", "Bo, C"]}),
    ('n,t\n1,"u\nv"\n2,5" nail\n', {"n": [1, 2], "t": ["u\nv", '5" nail']}),
    ("pet,size\ncat,big\ndog,big\n", {"pet": ["cat", "dog"], "size": ["big", "big"]}),
    ("who,n\nAl,1\nBo,2\nCy,\n", {"who": ["Al", "Bo", "Cy"], "n": [1, 2, None]}),
    ("g,n\nGood,1\nGood,2\nAverage,3\n", {"g": ["Good", "Good", "Average"], "n": [1, 2, 3]}),
    ("a,b\n1,2\n# pause\n3,4\n5,6\n", {"a": [1, 3, 5], "b": [2, 4, 6]}),
    ("| a | b |\n|---|---|\n| 1 | 2 |\n| 3 | 4 |\n", {"a": [1, 3], "b": [2, 4]}),
    ("a,b\n1,2\n3\n4\n5\n", {"a": [1, 3, 4, 5], "b": [2, None, None, None]}),
    ("of,x\nmin,1\nmax,2\n", {"of": ["min", "max"], "x": [1, 2]}),
    ("c,n\n#f00,1\n#0f0,2\n", {"c": ["#f00", "#0f0"], "n": [1, 2]}),
]  # fmt: skip


@pytest.mark.parametrize(("text", "table"), SMALL)
def test_small_tables(text, table, read):
    assert read(text) == table


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (" \n,,\n", "empty"),
        ("a,b\n", "no rows"),
        ("a,b\n1,2\n3,4,5\n6,7\n8,9\n", "line 3 has 3 cells where the others have 2"),
        ("a,b\n1.5,2,3\n2.5,5,6\n", "header on line 1 has 2 cells.*--header"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "header on line 1 has 2 cells, but most rows have 4"),
        ("a,b\n1,2\n3,4\n5,6\n7x,\n", '"7x" is not a number'),
        ("a b c\n" + "1 2 3\n" * 9 + "4   6\n", "line 11 has 2 cells"),
        ("a,b\n" + "1,u\n" * 5 + '2,"v\n3,w\n', "quote on line 7 is never closed"),
        ("a,b\n" + "u,1\n" * 5 + '"v,2\nw,3\n', "quote on line 7 is never closed"),
        ("a;b\n1.500;2\n2.250;3\n", '"1.500" may have decimals or thousands.*--decimal'),
        ("a;b;c\n1.500;2,5;1.5\n2.250;3,5;2.5\n", "--decimal"),
        ("1.5,2x\n3.5,4\n5.5,6\n7.5,8\n", '"2x" is not a number'),
        ("a,b\nabout 3,2\n3,4\n5,6\n7,8\n", '"about 3" is not a number'),
        ("a,b\né,1\n".encode("cp1252"), "line 2 is not utf-8.*--encoding"),
        ("a,b\n1,2\n".encode("utf-16"), "--encoding"),
    ],
)
def test_a_refusal_names_the_cause(text, message, read):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_too_many_columns(read):
    with pytest.raises(ValueError, match="the limit is 20,000"):
        read(("1," * MAX_COLUMNS + "1\n") * 3)


def test_options_settle_what_is_in_doubt(read):
    assert read("a;b\n1.500;2\n", decimal=",")["a"] == [1500]
    assert read("a;b\n1.500;2\n", decimal=".")["a"] == [1.5]
    assert read("t\n1,2\n3,4\n", header=2, separator="comma") == {"1": [3], "2": [4]}
    assert read("a,b\nu,v\n", header=0) == {"x0": ["a", "u"], "x1": ["b", "v"]}
    assert read("a:b\n1:2\n", separator=":") == {"a": [1], "b": [2]}
    assert read("é,b\nü,1\n".encode("utf-16"), encoding="utf-16") == {"é": ["ü"], "b": [1]}


@pytest.mark.parametrize(
    "option", [{"encoding": "klingon"}, {"separator": "::"}, {"decimal": ";"}, {"header": 99}]
)
def test_a_bad_option_is_named(option, read):
    with pytest.raises(ValueError, match=next(iter(option))):
        read("a,b\n1,2\n", **option)


@pytest.mark.parametrize(
    ("text", "note"),
    [
        (FORMS["total"], 'row 345 \\("Total'),
        ("a,b,c\n1,2,3\n4,5\n6,7,8\n", "Short rows: 1.*line 3"),
    ],
    ids=["total", "short"],
)
def test_what_was_left_out_or_padded_is_told(text, note, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    with pytest.warns(UserWarning, match=note):
        lt.read(tmp_path / "t.csv")


@pytest.mark.parametrize("text", ["a,b\n1,1\n,\n3,3\n,\n", "a\n1\n\n3\n\n"])
def test_blank_rows_within_a_series_can_be_kept(text, tmp_path):
    (tmp_path / "t.csv").write_text(text)
    reading = parse_files([tmp_path / "t.csv"], Options(), Blanks.STEPS)
    assert reading.columns["a"].values.to_pylist() == [1, None, 3]
