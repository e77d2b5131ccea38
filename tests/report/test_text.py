import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from latentia.data.formatting import count, escape_controls, listed, number, percent
from latentia.fitting.description import Section
from latentia.report.text import as_text


@pytest.mark.parametrize(
    ("value", "scale", "written"),
    [(4201.75, 800, "4,202"), (43.922, 5, "43.92"), (-1e-9, 1, "0.00"), (math.nan, 1, "-")],
)
def test_a_number_has_the_digits_that_its_scale_needs(value, scale, written):
    assert number(value, scale) == written


@given(st.floats(-1e100, 1e100), st.floats(1e-6, 1e3))
def test_a_number_is_right_to_a_hundredth_of_its_scale(value, share):
    scale = share * (abs(value) + 1e-100)
    assert abs(float(number(value, scale).replace(",", "")) - value) <= 0.01 * scale


def test_small_words():
    assert [*map(percent, (0.5, 0.064, 0.998, -1e-17))] == ["50%", "6.4%", "99.8%", "0%"]
    assert [count(n, "row") for n in (1, 2.5, 1000 + 1e-9)] == ["1 row", "2.5 rows", "1,000 rows"]
    assert [listed("a"), listed("abc")] == ["a", "a, b and c"]


def test_control_characters_are_spelt_out():
    assert (
        escape_controls("é\x1b[2J\r\n\x9b\u202e\u2028\uffff")
        == r"é\x1b[2J\r\n\x9b\u202e\u2028\uffff"
    )


def test_wide_characters_line_up():
    lines = as_text(Section("", ["name", "n"], [["企鹅", "1"], ["penguin", "22"]])).splitlines()
    assert len({cell_len(line) for line in lines[1:]}) == 1


def test_a_wide_table_folds_and_loses_no_cell():
    cells = [f"cell{j:06d}" for j in range(30)]
    lines = as_text(Section("", ["", *cells], [["long " * 12 + "name", *cells]])).splitlines()
    assert max(map(len, lines)) <= 100
    assert all("\n".join(lines).count(cell) == 2 for cell in cells)
    blocks = lines[1:].count("") + 1
    assert sum(line.endswith("name") for line in lines) == blocks > 1
