"""The five rules by which a file keeps its meaning."""

import datetime
import uuid
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest

import latentia as lt
from latentia.data.files import chunks


def noted(function, *arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        found = function(*arguments, **options)
    return found, [str(warning.message) for warning in caught]


@pytest.fixture
def read(tmp_path):
    """Gives the columns of some text, and keeps the notes in `read.notes`."""

    def read(text, /, **options):
        (tmp_path / "t.csv").write_text(text, encoding="utf-8")
        table, read.notes = noted(lt.read, tmp_path / "t.csv", **options)
        return table.to_pydict()

    return read


def lines(*rows):
    return "".join(f"{row}\n" for row in rows)


def workbook(path, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path := path / "t.xlsx")
    return noted(lt.read, path)[0].to_pydict()


def scanned(path, **options):
    parts, _ = noted(lambda: lt.scan(path, **options).partitions.run())
    return pa.concat_tables(parts, promote_options="permissive").to_pydict()


def test_a_workbooks_numbers_take_no_decimal_mark(tmp_path):
    found = workbook(tmp_path, ["a", "b"], [1.125, "1,5"], [2.375, "2,25"], [0.1 + 0.2, 3.125])
    assert found == {"a": [1.125, 2.375, pytest.approx(0.3, abs=1e-15)], "b": [1.5, 2.25, 3.125]}


def test_a_workbooks_errors_are_missing_and_its_durations_no_dates(tmp_path):
    hours = [datetime.timedelta(hours=n) for n in (1.5, 26, 3)]
    found = workbook(tmp_path, ["a", "took"], *zip([1, "#SPILL!", 2], hours, strict=True))
    assert found == {"a": [1, None, 2], "took": ["1:30:00", "26:00:00", "3:00:00"]}


def test_parquet_keeps_its_types(tmp_path):
    key, columns = uuid.UUID(int=7), {"code": ["1,5", "NA"], "big": [2**62 + 1, None]}
    keys = pa.array([key.bytes] * 2, pa.uuid())
    pq.write_table(pa.table(columns | {"key": keys}), tmp_path / "t.parquet")
    assert lt.read(tmp_path / "t.parquet").to_pydict() == columns | {"key": [str(key)] * 2}


def test_ticked_boxes_are_no_decimals_and_change_no_neighbour(read):
    boxes = ["1,3", "2", "2,4", "1,2", "1,3", "3,4"]
    found = read(lines("boxes,x", *(f'"{cell}",1.{i}00' for i, cell in enumerate(boxes))))
    assert found == {"boxes": boxes, "x": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5]}


@pytest.mark.parametrize(
    "cells", [["NA", "-", "EU"], ["AA", "Aa", "aa"], ["250.1", "250.10"], ["0E8", "0E9"]]
)
def test_declared_text_is_taken_as_written(cells, read):
    text = lines("n,a", *(f"{i},{cell}" for i, cell in enumerate(cells)))
    assert read(text, text=["a"])["a"] == cells


def test_only_a_rare_spelling_joins_the_usual_one(read):
    rows = zip(["Male"] * 19 + ["MALE"], ["AA", "Aa"] * 10, strict=True)
    found = read(lines("sex,gene", *map(",".join, rows)), header=1)
    assert (set(found["sex"]), set(found["gene"])) == ({"Male"}, {"AA", "Aa"})
    assert sum('"MALE" as "Male"' in note for note in read.notes) == 1


def test_codes_with_leading_zeros_and_a_point_stay_codes(read):
    codes = ["008.45", "038.9", "250.00", "042"]
    assert read(lines("n,icd", *(f"{i},{c}" for i, c in enumerate(codes))))["icd"] == codes


def test_subtotals_are_left_out_with_one_note(read):
    rows = "North,3,10", "North,4,20", "North Total,7,30", "South,5,1", "South,6,2"
    found = read(lines("region,a,b", *rows, "South Total,11,3", "Grand Total,18,33"))
    assert found["a"] == [3, 4, 5, 6]
    assert sum("2 subtotals" in note for note in read.notes) == 1


@pytest.mark.parametrize("answer", ["All", "Average", "Total knee"])
def test_an_answer_that_adds_up_by_chance_is_no_subtotal(answer, read):
    rng = np.random.default_rng(0)
    rows = (f"{rng.choice([answer, 'Other'])},{a},{b}" for a, b in rng.integers(1, 4, (300, 2)))
    assert len(read(lines("kind,a,b", *rows))["a"]) == 300


def test_a_stray_quote_is_named(read):
    with pytest.raises(ValueError, match="stray quote on line 3"):
        read(lines("name,x", "a,1", '"b,2', "c,3", "d,4", 'e",5', "f,6", "g,7"))


def test_two_currencies_are_not_one_number(read):
    assert read(lines("n,cost", "1,$5", "2,€6", "3,$7"))["cost"] == ["$5", "€6", "$7"]
    assert "not one number" in read.notes[0]


def test_an_empty_row_between_readings_is_a_step(read):
    assert read(lines("a,b", "1,2", "3,4", ",", "5,6", ","))["a"] == [1, 3, None, 5]


@pytest.mark.parametrize("late", ["007", "2,5", "word"])
def test_a_scan_reads_early_chunks_as_the_last_demands(late, read, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "BYTES", 400)
    cells = ["1.250" if late == "2,5" else "12"] * 200 + [late] * 300
    whole = read(lines("n;a", *(f"{i};{cell}" for i, cell in enumerate(cells))))
    assert scanned(tmp_path / "t.csv") == whole
    assert whole["a"][0] == (1250 if late == "2,5" else "12")


def test_a_folder_as_pipelines_write_it(tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2.5, 3.5], "y": [None, None, "b"]}, index=[7, 3, 9])
    for site, rows in {"a": frame[:2], "b": frame[:0], "c": frame[2:]}.items():
        (tmp_path / f"site={site}").mkdir()
        rows.to_parquet(tmp_path / f"site={site}" / "part.parquet")
    (tmp_path / "~$open.xlsx").write_bytes(b"lock")
    expected = {"x": [1.5, 2.5, 3.5], "y": [None, None, "b"], "site": ["a", "a", "c"]}
    assert lt.read(tmp_path).to_pydict() == scanned(tmp_path) == expected


def test_codes_for_no_answer(read):
    text = lines("age,debt", *(f"{20 + i},{i}" for i in range(20)), "-99,-99", "-99,.a")
    assert read(text)["age"][-1] == -99
    assert any('--missing "age=-99"' in note for note in read.notes)
    assert read(text, missing=[-99])["debt"][-2:] == [None, None]
    found = read(text, missing={"age": -99})
    assert (found["age"][-2], found["debt"][-2]) == (None, -99)


def test_a_survey_tools_rows_of_wording_and_json(read):
    header = (
        "Q1,Q2",
        "How old are you?,Your city",
        '"{""ImportId"":""Q1""}","{""ImportId"":""Q2""}"',
    )
    assert read(lines(*header, "31,Oslo", "45,Rome")) == {"Q1": [31, 45], "Q2": ["Oslo", "Rome"]}


def test_a_question_that_spans_its_items(read):
    found = read(
        lines("Id,Rate us,,Rate them,", ",Price,Speed,Price,Speed", "1,2,3,4,5", "2,1,1,2,2")
    )
    assert [*found] == [
        "Id",
        "Rate us: Price",
        "Rate us: Speed",
        "Rate them: Price",
        "Rate them: Speed",
    ]


@pytest.mark.parametrize("ending", ["sav", "dta"])
def test_value_labels_keep_their_order_through_a_fit(ending, tmp_path):
    frame = pd.DataFrame({"mood": [3, 1, 2, 2] * 5, "x": np.arange(20.0)})
    write = getattr(pyreadstat, f"write_{ending}")
    labels = {"mood": {1: "low", 2: "middle", 3: "high"}}
    write(frame, str(tmp_path / f"t.{ending}"), variable_value_labels=labels)
    table = lt.read(tmp_path / f"t.{ending}")
    assert table["mood"].to_pylist()[:2] == ["high", "low"]
    shares = lt.Mixture(1).fit(table).distributions_["categorical"]
    assert list(shares.levels["mood"]) == ["low", "middle", "high"]


def test_spss_declares_its_missing_values(tmp_path):
    frame = pd.DataFrame({"x": [1.5, -99, 2]})
    pyreadstat.write_sav(frame, str(tmp_path / "t.sav"), missing_ranges={"x": [-99]})
    assert lt.read(tmp_path / "t.sav")["x"].to_pylist() == [1.5, None, 2]


def test_one_column_with_spaces(read):
    assert read(lines("annual income", "67 261", "980", "1 204 000")) == {
        "annual income": [67261, 980, 1204000]
    }
    with pytest.raises(ValueError, match="one column or several"):
        read(lines("annual income", "67 261", "54 980"))


def test_a_long_cell_and_a_path_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "t.csv").write_text(lines("x,note", f"1,{'a' * 300_000}", "2,b"))
    assert len(lt.read("~/t.csv")["note"][0].as_py()) == 300_000
