"""What `latentia fit` prints by default, and its help."""

import re

import numpy as np
import pandas as pd


def headings(text):
    return [line for line in text.splitlines() if line[:1].strip()]


def test_the_answer_comes_first_and_a_wide_table_fills_one_screen(run):
    rng = np.random.default_rng(0)
    kind = rng.integers(3, size=600)
    table = pd.DataFrame(rng.normal(size=(600, 30))).add_prefix("noise")
    table["telling"] = rng.normal(10 * kind)
    table["shop"] = rng.choice(list("abcdefgh"), 600)
    table.assign(site="Anvers").to_csv("t.csv", index=False)
    brief = run("fit t.csv -k 1..4 --covariance diag").stdout
    assert headings(brief) == [
        "Mixture of 3 groups",
        "Groups",
        "Profiles",
        "Choice by BIC",
        "How far to trust it",
        "Your table",
    ]
    assert len(brief.splitlines()) < 50
    assert "high telling" in brief
    assert 'Left out: "site" (a constant)' in brief
    details = run("fit t.csv -k 1..4 --covariance diag --details").stdout
    assert details.startswith("Mixture of 3 groups")
    assert "noise29" in details


def test_help_has_headings_with_the_everyday_flags_first(run):
    text = run("fit --help").stdout
    sections = dict(re.findall(r"^(\w[^\n]*):\n((?:  .*\n)+)", text, re.MULTILINE))
    assert list(sections)[:2] == ["Arguments", "Everyday"]
    assert "--report" in sections["Everyday"]
    assert "--lags" in sections["Series"]
    flags = re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.MULTILINE)
    assert len(flags) == len(set(flags)) > 60
