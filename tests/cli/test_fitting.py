"""`latentia fit` and its flags."""

import json
from pathlib import Path

import pandas as pd
import pytest
from support import MEASURES, PENGUINS, PENGUINS_BEST, groups, penguins

THREE = "-k 3 --covariance full"
FOUR = f"{THREE} --columns {','.join(MEASURES)}"


@pytest.fixture
def fit(run):
    return lambda line, *more, **how: json.loads(run(f"fit --json {line}", *more, **how).stdout)


def test_json_has_the_known_optimum(fit):
    found = fit(f"penguins.csv {FOUR} --compare species")
    assert found["log_likelihood"] == pytest.approx(PENGUINS_BEST, abs=0.01)
    assert (found["model"], found["n_rows"], found["status"]) == ("mixture", 344, "converged")
    assert found["columns"] == dict.fromkeys(MEASURES, "gaussian")
    assert found["ignored"]["species"] == "used by --compare"
    assert found["bic"] > -2 * found["log_likelihood"]
    assert sum(found["weights"]) == pytest.approx(1)
    assert found["adjusted_rand_index"] > 0.9


def test_text_shows_the_decisions_and_the_groups(run):
    penguins().assign(site="Anvers").to_csv("t.csv")
    lines = [
        " ".join(line.split()) for line in run(f"fit t.csv {THREE} --details").stdout.splitlines()
    ]
    assert {"x0 ignored: an unnamed index", "site ignored: a constant"} <= set(lines)
    assert {"year categorical", "body_mass_g gaussian", "Groups"} <= set(lines)


def test_standard_input_gives_the_same_fit(fit):
    assert fit(f"- {FOUR}", stdin=PENGUINS.read_text()) == fit(f"penguins.csv {FOUR}")


def test_reading_flags_reach_the_reader(fit):
    penguins().to_csv("t.txt", sep=":", decimal=",", encoding="utf-16", index=False)
    found = fit(f"t.txt {FOUR} --separator : --decimal , --encoding utf-16 --header 1")
    assert found["log_likelihood"] == pytest.approx(PENGUINS_BEST, abs=0.01)


def test_bic_chooses_within_a_range(fit):
    pd.DataFrame(groups([[0, 0], [9, 9]], 80)[0], columns=["a", "b"]).to_csv("t.csv", index=False)
    found = fit("t.csv -k 1..3 --covariance full")
    assert (found["n_components"], len(found["selection"])) == (2, 3)


def test_family_and_ignore_override_the_rules(fit):
    found = fit(f"penguins.csv {THREE} --ignore SEX,island --family flipper_length_mm=poisson")
    assert found["columns"]["flipper_length_mm"] == "poisson"
    assert set(found["ignored"]) == {"sex", "island"}


def test_a_weight_counts_as_copies(fit):
    penguins().assign(w=2).to_csv("t.csv", index=False)
    found = fit(f"t.csv {FOUR} --weights w")
    assert found["log_likelihood"] == pytest.approx(2 * PENGUINS_BEST, abs=0.02)


def test_a_few_labels_name_the_groups(run):
    table = penguins()
    table.assign(species=table.species.where(table.index % 10 == 0)).to_csv("t.csv", index=False)
    run(f"fit t.csv {FOUR} --labels species -o out.csv")
    right = pd.read_csv("out.csv").cluster == table.species
    assert right[::10].all()
    assert right.mean() > 0.95


def test_kmeans_standardizes_and_leaves_out_text(fit):
    penguins().to_csv("t.csv", index=False)
    line = "t.csv --model kmeans -k 3 --ignore year"
    found = fit(line)
    assert (list(found["columns"]), found["bic"]) == (MEASURES, None)
    assert "standardized" in " ".join(found["notes"])
    assert fit(f"{line} --no-standardize")["inertia"] > 1000 * found["inertia"]


def test_a_typo_names_its_cell_and_the_way_out_works(run, fit):
    Path("t.csv").write_text(PENGUINS.read_text().replace(",3800,", ",38oo,", 1))
    assert 'column "body_mass_g", row 2: "38oo"' in run(f"fit t.csv {THREE}", status=1).stderr
    assert "body_mass_g" in fit(f"t.csv {THREE} --ignore body_mass_g")["ignored"]


def test_a_total_row_is_left_out_and_told(fit):
    Path("t.csv").write_text(PENGUINS.read_text() + "Total,,15021.3,5865.7,68713,1437000,,\n")
    found = fit(f"t.csv {FOUR}")
    assert found["n_rows"] == 344
    assert "Total" in found["notes"][0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--ignore yaer", 'did you mean "year"'),
        ("--columns body_mass", 'did you mean "body_mass_g"'),
        ("--compare specie", 'did you mean "species"'),
        ("--family year=poison", 'did you mean "poisson"'),
        ("--family year", "COLUMN=NAME"),
        ("--covariance ful", 'did you mean "full"'),
        ("-k 0", "-k"),
        ("-k 5..2", "-k"),
        ("--model kmeans -k 2 --covariance full", "does not take it"),
        ("-o out.ods", ".parquet"),
    ],
)
def test_bad_usage(flags, message, run):
    assert message in run(f"fit penguins.csv {flags}", status=2).stderr


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", "", "empty"),
        ("a,b\n1,2\n", "", "1 row"),
        ("a,b\n1,2\n3,inf\n4,5\n2,2\n", "", 'column "b", row 2'),
        ("a,b\n1.5,u\n2.5,v\n3.5,u\n", "--family b=gamma", '"b"'),
        ("a,w\n1.5,1\n2.5,-1\n3.5,1\n", "--weights w", "weight"),
    ],
)
def test_bad_data_gets_one_line(text, flags, message, run):
    Path("t.csv").write_text(text)
    result = run(f"fit t.csv -k 2 --covariance full {flags}", status=1)
    assert message in result.stderr.splitlines()[-1]
    assert not result.stdout


def test_a_column_of_lists_is_ignored_or_refused(run, fit):
    penguins().assign(tags=[["a"]] * 342).to_parquet("t.parquet")
    assert fit(f"t.parquet {THREE}")["ignored"] == {"tags": "not single values"}
    assert "list" in run(f"fit t.parquet {THREE} --compare tags", status=1).stderr


def test_control_characters_never_reach_the_terminal(run):
    table = penguins().rename(columns={"sex": "s\x1b[2Jex"}).replace({"Dream": "Dr\x07eam"})
    table.to_csv("t.csv", index=False)
    shown = run(f"fit t.csv {THREE}").output + run("fit t.csv --ignore sex", status=2).output
    assert "Jex" in shown
    assert not {"\x1b", "\x07"} & set(shown)


@pytest.mark.parametrize(("flag", "strength"), [("auto", 1), ("none", 0), ("2.5", 2.5)])
def test_the_prior_is_a_flag_and_is_reported(run, flag, strength):
    line = f"fit penguins.csv -k 9 --covariance full --columns {','.join(MEASURES)} --effort quick"
    found = json.loads(run(f"{line} --prior {flag} --json").stdout)
    assert (found["prior"], bool(found["prior_reason"])) == (strength, bool(strength))
    assert ("prior" in run(f"{line} --prior {flag} --report page.html").stdout) == bool(strength)
    assert ("prior" in Path("page.html").read_text()) == bool(strength)
