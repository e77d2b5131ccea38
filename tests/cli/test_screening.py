"""The column rules, on columns like those of real tables."""

import numpy as np
import pandas as pd
import pytest

from latentia.data.files.cells import Options
from latentia.data.files.reader import parse_files
from latentia.fitting.screening import family_for, reason_to_ignore

N = 240
rng = np.random.default_rng(0)
SCALE = ["I do not agree at all", "I have no view on it", "I agree with all of it"]
COLUMNS = [
    ("n", np.arange(N), "a counter"),
    ("rank", np.arange(N, 0, -1), "a counter"),
    ("visit", np.concatenate([np.arange(1, n) for n in (2, 5, 3, 8, 7) * 12]), "a counter"),
    ("Sample Number", np.tile(np.arange(1, 720, 6), 2), "a counter"),
    ("", rng.permutation(9999)[:N], "an unnamed index"),
    ("Unnamed: 0", rng.permutation(9999)[:N], "an unnamed index"),
    ("case", rng.permutation(N) + 1000, "an identifier"),
    ("CustomerID", rng.integers(10**5, 10**6, N), "an identifier"),
    ("zip code", rng.integers(10**4, 10**5, N), "an identifier"),
    ("email", [f"u{i}@example.org" for i in range(N)], "an identifier"),
    ("tag", [f"{i * 7:05d}" for i in range(N)], "an identifier"),
    ("town", [f"t{i % 110}" for i in range(N)], "an identifier"),
    ("site", ["north"] * N, "a constant"),
    ("unused", [""] * N, "empty"),
    ("review", [f"it came {i} days too late" for i in range(N)], "free text"),
    ("remark", ["no blood was taken"] * 5 + ["the nest was empty"] + [""] * (N - 6), "free text"),
    ("day", pd.date_range("2024-01-01", periods=N).strftime("%d/%m/%Y"), "a date"),
    ("Order Date", rng.integers(45000, 45400, N), "a date"),
    ("created_at", rng.integers(17 * 10**8, 18 * 10**8, N), "a date"),
    ("lead", [f"{x:.3f}" if x > 0.2 else "<0.2" for x in rng.random(N)], "numbers mixed with text"),
    ("rating", rng.integers(1, 6, N), "categorical"),
    ("sorted rating", np.sort(rng.integers(0, 11, N)), "categorical"),
    ("arm", [0, 1] * (N // 2), "categorical"),
    ("store_id", rng.integers(1, 5, N), "categorical"),
    ("answer", [SCALE[0]] + SCALE[1:] * (N // 2 - 1) + [SCALE[1]], "categorical"),
    ("sorted age", np.sort(rng.integers(18, 90, N)), "gaussian"),
    ("sorted height", np.sort(rng.integers(0, N, N)), "gaussian"),
    ("sorted salary", np.sort(rng.choice(60000, N, replace=False)) + 20000, "gaussian"),
    ("phone minutes", rng.integers(0, 900, N), "gaussian"),
    ("uric acid", rng.integers(200, 500, N), "gaussian"),
    ("quality index", np.sort(rng.integers(0, 500, N)), "gaussian"),
    ("days since date", rng.integers(0, 400, N), "gaussian"),
]


@pytest.mark.parametrize(("name", "cells", "use"), COLUMNS, ids=[c[0] for c in COLUMNS])
def test_a_column_gets_its_use(name, cells, use, tmp_path):
    pd.DataFrame({name: cells, "y": np.arange(N) / 7}).to_csv(tmp_path / "t.csv", index=False)
    reading = parse_files([tmp_path / "t.csv"], Options())
    meaning = next(iter(reading.columns.values()))
    reason = reason_to_ignore(reading.cells.headings[0], meaning, is_first=True)
    assert (reason or family_for(meaning.values)).startswith(use)
