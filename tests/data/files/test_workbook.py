import datetime

import openpyxl
import pytest

import latentia as lt
from latentia.data.files import xlsx_read

TABLE = [["a", "b"], [1, 2], [3, 4], [5, 6]]


def save(folder, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(folder / "t.xlsx")
    return folder / "t.xlsx"


@pytest.mark.parametrize(
    "values",
    [
        [1.234567e-15, -3e-300, 0.0],
        [0.123456789012345, 5.000000000001, 123456.789012345],
        [1.5e20, 2.5e18, 3e25],
        [True, False, None],
        ["007", "012", "130"],
        [datetime.datetime(2024, 2, day, 9, 30) for day in (1, 2, 3)],
    ],
)
def test_cells_keep_their_values(values, tmp_path):
    path = save(tmp_path, data=[["n", "a"], *enumerate(values)])
    assert lt.read(path)["a"].to_pylist() == values


def test_numbers_as_text_and_errors_among_numbers(tmp_path):
    path = save(tmp_path, data=[["n", "a"], *enumerate([1.5, " 2.5", "#DIV/0!", "n/a"])])
    assert lt.read(path)["a"].to_pylist() == [1.5, 2.5, None, None]


def test_a_title_and_a_total_are_left_out(tmp_path):
    path = save(tmp_path, data=[[], ["Sales"], [], *TABLE, [], ["Total", 12]])
    for header in (None, 4):
        with pytest.warns(UserWarning, match="Total 12"):
            assert lt.read(path, header=header).to_pydict() == {"a": [1, 3, 5], "b": [2, 4, 6]}


def test_the_first_sheet_with_a_table_is_read_unless_another_is_named(tmp_path):
    notes = [["About"], ["these"], ["data"]]
    path = save(tmp_path, notes=notes, hidden=TABLE, data=TABLE, more=[["c"], [7]])
    with pytest.warns(UserWarning, match='Read the sheet "data"; --sheet'):
        assert lt.read(path).column_names == ["a", "b"]
    for sheet in ("MORE", 4, "4"):
        assert lt.read(path, sheet=sheet).to_pydict() == {"c": [7]}
    with pytest.raises(ValueError, match='did you mean "data"'):
        lt.read(path, sheet="dta")


def test_an_empty_sheet(tmp_path):
    with pytest.raises(ValueError, match='"data" is empty'):
        lt.read(save(tmp_path, data=[]))


def test_limits_are_checked_before_any_sheet_is_loaded(tmp_path, monkeypatch):
    book = openpyxl.load_workbook(path := save(tmp_path, data=TABLE))
    book.active["XFD100000"] = 1
    book.save(path)
    monkeypatch.delattr(xlsx_read.fastexcel, "read_excel")
    with pytest.raises(ValueError, match="spans 100,000 rows by 16,384 columns"):
        lt.read(path)
    monkeypatch.setattr(xlsx_read, "MAX_UNPACKED", 1000)
    with pytest.raises(ValueError, match=r"unpacks to .* the limit is 1,000"):
        lt.read(path)
