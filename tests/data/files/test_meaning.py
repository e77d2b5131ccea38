"""What a column of text is taken to mean."""

import csv
import datetime
import warnings

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import latentia as lt
from latentia.data.files.cells import Options
from latentia.data.files.reader import parse_files


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("meaning") / "t.csv"


def save(path, cells):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("n", "a"), *enumerate(cells)])
    return path


def column(path, cells, **options):
    return lt.read(save(path, cells), header=1, separator=",", **options)["a"].to_pylist()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", " 2 ", "", "n/a", "None", "#DIV/0!"], [1, 2, None, None, None, None]),
        (["1e-3", "+2", ".5", "NaN"], [0.001, 2, 0.5, None]),
        (["1,234.5", "12,34,567", "1'000", "1\u202f000"], [1234.5, 1234567, 1000, 1000]),
        (["1.234,5", "0,25", "1,5E+3"], [1234.5, 0.25, 1500]),
        (["$5", "-$6.50", "7 $", "8"], [5, -6.5, 7, 8]),
        (["(5)", "6-", "\u22127"], [-5, -6, -7]),
        (["\uff13\uff19\uff0e\uff11", "2"], [39.1, 2]),
        (["5 kg", "6.5kg", ""], [5, 6.5, None]),
        (["12A", "13A"], ["12A", "13A"]),
        (["007", "120"], ["007", "120"]),
        (["12345678901234567890", "1"], ["12345678901234567890", "1"]),
        (["TRUE", "false", ""], [True, False, None]),
        (["Yes", "yes ", "Yes", "None"], ["Yes", "Yes", "Yes", "None"]),
        (["caf\u00e9", "caf\u00e9", "cafe\u0301"], ["caf\u00e9"] * 3),
        (["2024-02-01", "NA"], [datetime.date(2024, 2, 1), None]),
        (["01/02/2024", "02/02/2024"], ["01/02/2024", "02/02/2024"]),
        (["", "NA"], [None, None]),
    ],
)
def test_cells_mean_what_their_author_meant(cells, values, path):
    assert column(path, cells) == values


@pytest.mark.parametrize(
    "date",
    ["2024/2/1", "1.2.2024", "02-01-24", "1 Feb 2024", "February 1st, 2024", "1-Feb-24", "9:30 pm"],
)
def test_dates_are_known_in_any_spelling(date, path):
    assert parse_files([save(path, [date] * 3)], Options()).columns["a"].is_date


@pytest.mark.parametrize("typo", ["38oo", "0x1F", "1,5", "5 lb"])
def test_one_typo_among_many_rows_is_named(typo, path):
    cells = [f"{i}.5" for i in range(2000)]
    cells[1234] = typo
    with pytest.raises(ValueError, match=f'column "a", row 1234: "{typo}" is not a number'):
        column(path, cells)
    assert column(path, cells, text=["a"]) == cells


def test_many_words_among_numbers_make_text_and_a_warning(path):
    with pytest.warns(UserWarning, match='read as text: 25% of its cells, such as "many"'):
        assert column(path, ["1", "2", "3", "many"] * 5)[:4] == ["1", "2", "3", "many"]


def test_a_long_column_that_is_nearly_empty_is_still_typed(path):
    assert column(path, [""] * 20_001 + ["2.5"] + [""] * 20_000)[20_001] == 2.5


@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=20))
def test_floats_come_back_exactly(path, values):
    assert column(path, map(repr, values)) == values


PIECES = [*"0123456789.,-+eE$%() '\"\u2212\uff11", "NA", "inf", "true", "kg", "000", "2024-01-0"]
CELLS = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)


@settings(max_examples=300)
@given(
    st.lists(CELLS | st.text(max_size=4), min_size=1, max_size=6), st.sampled_from([None, *".,"])
)
def test_any_cells_give_a_column_or_name_a_cell(path, cells, decimal):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        try:
            outcome = len(column(path, cells, decimal=decimal))
        except ValueError as error:
            outcome = str(error)
    assert outcome == len(cells) or 'column "a", row' in outcome or "--encoding" in outcome


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*PIECES, *"\n\n\n\r,,;\t#a", "Total"]), max_size=40).map("".join))
def test_any_text_gives_a_table_or_a_value_error(path, text):
    path.write_bytes(text.encode())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        try:
            outcome = lt.read(path).num_rows
        except ValueError as error:
            outcome = type(error).__name__
    assert outcome in ("ValueError", "CellError") or outcome > 0
